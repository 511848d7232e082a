//! The rows that create machines with no OS.

use std::fs::File;
use std::os::unix::fs::FileExt;

use kprov_test_harness::{Kprov, Netns, build_tool_command, run};
use kprov_test_libvirt::Libvirtd;
use kprov_test_vsphere::{PASSWORD, TEMPLATE, VCenter};
use serde_json::json;

use crate::Bench;
use crate::kcli::Kcli;
use crate::measure::{measure_seconds, measure_time_and_memory, print_comparison, time_command};

const DELAY: [&str; 2] = ["-delay", "20"];
const BLANK: &str = "blank.raw";

impl Bench {
    /// Returns a cluster of `count` machines whose image has a size of `bytes` and halts immediately.
    pub fn create_blank_cluster(&self, count: usize, bytes: u64) -> Kprov {
        let plain = json!({ "role": "machine", "count": count - 1, "cpus": 1, "memory": "256M" });
        let pools = json!({ "worker": { "count": 0 }, "plain": plain });
        let kprov = self.create_kprov(&json!({
            "name": "lab",
            "os": format!("./{BLANK}"),
            "bake": false,
            "source": "packages",
            "network": { "egress": false },
            "pools": pools,
        }));
        let disk = File::create(kprov.dir().join(BLANK)).expect("the scratch directory is writable");
        // cli; hlt. A byte in each mebibyte keeps an upload from skipping it.
        let write_bytes = |content: &[u8], offset: u64| {
            disk.write_all_at(content, offset)
                .expect("the scratch directory is writable");
        };
        write_bytes(&[0xfa, 0xf4], 0);
        write_bytes(&[0x55, 0xaa], 510);
        for mebibytes in 1..=bytes >> 20 {
            write_bytes(&[1], (mebibytes << 20) - 1);
        }
        let cache = kprov.dir().join("cache");
        kprov.env("KPROV_CACHE", cache)
    }

    pub fn measure_libvirt(&self) {
        const COUNT: usize = 20;
        let libvirtd = Libvirtd::default();
        let count_running = || libvirtd.virsh("list --state-running --name").lines().count();
        let kprov = self.create_blank_cluster(COUNT, 1 << 20).in_namespace(&libvirtd.netns);
        kprov.run(&["--backend", "libvirt", "image", "build"]);

        let network =
            "<network><name>default</name><bridge stp='off'/><ip address='192.168.122.1' prefix='24'/></network>";
        let network = libvirtd.write("default.xml", network);
        let pool = "/var/lib/libvirt/images/default";
        libvirtd.virsh(&format!(
            "net-create {}; pool-create-as default dir --build --target {pool}",
            network.display()
        ));
        // kcli's threads race to find an image by its name, so it gets a path.
        let image = format!("{pool}/blank.qcow2");
        run(build_tool_command("qemu-img")
            .args(["convert", "-Oqcow2"])
            .args([kprov.dir().join(BLANK), libvirtd.file(&image)]));
        let machines = kprov.json(&["--backend", "libvirt", "validate"])["machines"].take();
        let settings = json!({ "image": image, "virttype": "qemu", "cpumodel": "Nehalem", "vnc": false });
        let client = json!({ "type": "kvm", "host": "127.0.0.1" });
        let kcli = Kcli::new(&libvirtd.netns, kprov.dir().join("kcli"), &client, &machines, &settings);

        let assert_running_count = |count: usize, duration: f64| {
            assert_eq!(count_running(), count);
            duration
        };
        let kcli_create = assert_running_count(COUNT, kcli.create());
        let kcli_delete = assert_running_count(0, kcli.delete());
        let up = assert_running_count(COUNT, time_command(&kprov, "--backend libvirt up --until machines"));
        print_comparison("20 VMs defined and started on libvirt, beside kcli", up, kcli_create);
        print_comparison(
            "20 VMs removed",
            assert_running_count(0, time_command(&kprov, "down --yes")),
            kcli_delete,
        );
    }

    pub fn measure_large_image(&self) {
        let libvirtd = Libvirtd::default();
        for backend in ["qemu", "libvirt"] {
            let kprov = self.create_blank_cluster(2, 10 << 30).in_namespace(&libvirtd.netns);
            let (duration, peak) = measure_time_and_memory(&kprov, &format!("--backend {backend} up --until machines"));
            println!("an image of 10 GiB on {backend}: {duration:.1} s, {peak} MB");
        }
    }

    pub fn measure_vsphere(&self) {
        for count in [50, 500] {
            let vcenter = VCenter::with_options(&DELAY);
            let kprov = self.create_kprov(&json!({
                "hypervisors": { "vsphere": vcenter.settings() },
                "network": { "pod_cidr": "100.72.0.0/14" },
                "pools": { "worker": { "count": count - 1 } },
            }));
            let (duration, peak) = measure_time_and_memory(&kprov, "up --until machines");
            let requests = vcenter.lock_faults().requests.len();
            print_comparison(
                &format!("{count} VMs on vcsim ({requests} requests, {peak} MB), beside govc"),
                duration,
                measure_govc(count),
            );
            if count == 50 {
                print_comparison("beside kcli", duration, measure_kcli_on_vcsim(&kprov, count));
            }
            println!(
                "status: {:.2} s; down: {:.2} s",
                time_command(&kprov, "status"),
                time_command(&kprov, "down --yes")
            );
        }
    }
}

/// Clones, sizes and starts VMs, ten at a time.
fn measure_govc(count: usize) -> f64 {
    let vcenter = &VCenter::with_options(&DELAY);
    let create_vm = |index: usize| {
        for command in [
            format!("vm.clone -vm {TEMPLATE} -on=false -pool DC0_C0/Resources -ds LocalDS_0 peer-{index}"),
            format!("vm.change -vm peer-{index} -c 2 -m 2048 -e guestinfo.metadata=e30="),
            format!("vm.power -on peer-{index}"),
        ] {
            vcenter.govc(&command.split(' ').collect::<Vec<&str>>());
        }
    };
    measure_seconds(|| {
        std::thread::scope(|scope| {
            for first_index in 0..10 {
                scope.spawn(move || {
                    for index in (first_index..count).step_by(10) {
                        create_vm(index);
                    }
                });
            }
        })
    })
}

/// kcli supports only port 443. Its cloud-init data is disabled, since vcsim cannot change a CD.
fn measure_kcli_on_vcsim(kprov: &Kprov, count: usize) -> f64 {
    let netns = Netns::default();
    let vcenter = netns.enter(|| VCenter::with_options(&[&DELAY[..], &["-l", "127.0.0.1:443", "-tls=true"]].concat()));
    let client = json!({
        "type": "vsphere", "host": "127.0.0.1", "user": "user", "password": PASSWORD,
        "datacenter": "DC0", "cluster": "DC0_C0", "pool": "LocalDS_0",
    });
    let settings = json!({ "image": TEMPLATE, "nets": ["DC0_DVPG0"], "cloudinit": false });
    let machines = kprov.json(&["validate"])["machines"].take();
    let duration = Kcli::new(&netns, kprov.dir().join("kcli"), &client, &machines, &settings).create();
    let mut find = vcenter.govc_command(&["find", "/", "-type", "m", "-runtime.powerState", "poweredOn"]);
    find.env("GOVC_URL", "https://127.0.0.1/sdk").env("GOVC_INSECURE", "1");
    assert_eq!(
        netns.enter(|| run(&mut find)).lines().count(),
        count,
        "kcli did not start every VM"
    );
    duration
}
