//! A whole cluster, from kprov's own image, with no cluster file.

use std::time::Duration;

use kprov_test_harness::Netns;
use kprov_test_vsphere::{Guests, VCenter};

#[test]
#[ignore = "needs root and QEMU, and takes minutes"]
fn cluster_on_vsphere() {
    let netns = Netns::default();
    netns.enter(|| {
        let vcenter = VCenter::default();
        let mut guests = Guests::new(&vcenter, &netns);
        let kprov = vcenter.kprov().with_wrapper(netns.wrapper());
        let mut up = kprov.command(&["--backend", "vsphere", "up"]).spawn().unwrap();
        while up.try_wait().unwrap().is_none() {
            guests.reconcile();
            std::thread::sleep(Duration::from_secs(2));
        }
        assert!(up.wait().unwrap().success());

        assert_eq!(kprov.list_ready_nodes().len(), 2);
        assert_eq!(kprov.json(&["plan"])["actions"], serde_json::json!([]));
        assert_eq!(kprov.run(&["ssh", "worker-1", "--", "cloud-id"]).stdout, "vmware\n");
        vcenter.assert_requests_match_schema();
        kprov.run(&["down", "--yes"]);
        assert!(
            vcenter
                .contents()
                .iter()
                .all(|path| path.contains("DC0_") || path.contains("kprov-images") || path == "/DC0/vm")
        );
    });
}
