//! The VMs that `up` creates, as govc reports them, and the number of API requests.

use kprov_test_vsphere::{VCenter, list_devices};
use serde_json::json;

use crate::harness::{UP, assert_running, create_kprov, create_kprov_with_workers};

#[test]
fn machines_match_the_cluster_file_and_down_removes_everything() {
    let vcenter = VCenter::default();
    let before = vcenter.contents();
    let pools = json!({
        "control-plane": { "count": 3 },
        "worker": { "cpus": 2, "memory": "3G", "disk": "30G", "extra_disks": ["5G"] },
    });
    let kprov = create_kprov(
        &vcenter,
        json!({ "network": "DC0_DVPG0", "cores_per_socket": 1 }),
        pools,
    );
    kprov.run(UP);

    let worker = &vcenter.find_vms("lab-worker-1")[0];
    let hardware = &worker["Config"]["Hardware"];
    assert_eq!(
        [
            &hardware["NumCPU"],
            &hardware["NumCoresPerSocket"],
            &hardware["MemoryMB"]
        ],
        [2, 1, 3072]
    );
    assert_eq!(
        list_devices(worker)
            .filter_map(|disk| disk["CapacityInKB"].as_u64())
            .collect::<Vec<u64>>(),
        [30 << 20, 5 << 20]
    );
    assert_eq!(
        list_devices(worker)
            .filter(|nic| nic["Backing"]["Port"]["PortgroupKey"].is_string())
            .count(),
        1
    );
    assert_eq!(worker["Config"]["Flags"]["DiskUuidEnabled"], true);
    let rule = vcenter.govc(&["cluster.rule.ls", "-cluster", "DC0_C0"]);
    let members = vcenter.govc(&["cluster.rule.ls", "-cluster", "DC0_C0", "-name", rule.trim()]);
    assert_eq!(
        members
            .lines()
            .filter(|name| name.starts_with("lab-control-plane-"))
            .count(),
        3,
        "{members}"
    );

    kprov.run(&["snapshot", "save", "one"]);
    assert!(
        vcenter
            .govc(&["snapshot.tree", "-vm", "lab-worker-1"])
            .contains("kprov-one")
    );
    kprov.run(&["snapshot", "restore", "one", "--yes"]);
    kprov.run(&["down", "--yes"]);
    assert_eq!(vcenter.contents(), before);
    assert_eq!(vcenter.govc(&["cluster.rule.ls", "-cluster", "DC0_C0"]), "");
    assert_eq!(vcenter.govc(&["session.ls"]).matches("kprov").count(), 0);
    vcenter.assert_requests_match_schema();
}

#[test]
fn request_count_per_machine_is_bounded() {
    let [few, many] = [5, 50].map(|count| {
        let vcenter = VCenter::default();
        let kprov = create_kprov_with_workers(&vcenter, count - 1);
        kprov.run(UP);
        assert_running(&vcenter, count);
        let up_request_count = std::mem::take(&mut vcenter.lock_faults().requests).len();
        kprov.try_run(&["status"]);
        (up_request_count, vcenter.lock_faults().requests.len())
    });
    assert!(many.0 <= 8 * 50 && many.1 == few.1, "{few:?}, {many:?}");
}
