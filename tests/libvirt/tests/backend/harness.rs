//! A provider under test, and small clusters to test it with.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use kprov_backend_libvirt::Libvirt;
use kprov_core::id::{ClusterId, ImageId, Owner};
use kprov_core::net::Mac;
use kprov_core::provider::{
    BootData, CloudInit, Config, DiskFormat, Firmware, HostEntry, ImageSpec, MachineRef, MachineSpec, NetworkSpec,
    Power,
};
use kprov_core::{Backend, Provider};
use kprov_test_harness::{Netns, wait_until};
use kprov_test_libvirt::Libvirtd;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

pub const NO_RESOURCES: [&str; 0] = [];
/// What a guest writes to its console when it has booted from [`Lab::write_boot_image`].
const BOOT_MESSAGE: &str = "booted from the image";

pub struct Harness<'a> {
    pub provider: Arc<dyn Provider>,
    libvirtd: &'a Libvirtd,
    client: &'a Netns,
    runtime: Runtime,
}

impl<'a> Harness<'a> {
    /// By default the provider connects to `libvirtd` and uses emulation. `settings` override that.
    pub fn new(libvirtd: &'a Libvirtd, settings: Value) -> Self {
        let mut merged = json!({ "uri": libvirtd.uri(), "accelerator": "tcg" });
        merged
            .as_object_mut()
            .unwrap()
            .extend(settings.as_object().unwrap().clone());
        let config = Config {
            settings: merged,
            data_dir: libvirtd.file("data"),
            cache_dir: libvirtd.file("cache"),
        };
        Self {
            provider: Libvirt.configure(config).unwrap(),
            libvirtd,
            client: &libvirtd.netns,
            runtime: Builder::new_current_thread().enable_all().build().unwrap(),
        }
    }

    pub fn with_client(self, client: &'a Netns) -> Self {
        Self { client, ..self }
    }

    pub fn run<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        self.client.enter(|| self.runtime.block_on(call))
    }

    #[track_caller]
    pub fn run_ok<T: Send>(&self, call: impl Future<Output = kprov_core::Result<T>> + Send) -> T {
        self.run(call).unwrap_or_else(|error| panic!("{error}"))
    }

    /// A disk whose boot sector writes to the serial port, and halts.
    pub fn write_boot_image(&self) -> ImageSpec {
        let mut disk = vec![0xba, 0xf8, 0x03]; // mov dx, 0x3f8
        disk.extend(BOOT_MESSAGE.bytes().flat_map(|byte| [0xb0, byte, 0xee])); // mov al, byte; out dx, al
        disk.extend([0xfa, 0xf4]); // cli; hlt
        disk.resize(1 << 20, 0);
        disk[510..512].copy_from_slice(&[0x55, 0xaa]);
        ImageSpec {
            id: get_image_id(),
            file: self.libvirtd.write("boot.raw", disk),
            format: DiskFormat::Raw,
        }
    }

    /// Creates the image, the cluster's network, and its first machine.
    #[track_caller]
    pub fn create_cluster(&self, cluster: &TestCluster) -> MachineRef {
        self.run_ok(self.provider.ensure_image(self.write_boot_image()));
        self.run_ok(self.provider.ensure_network(cluster.build_network_spec()));
        self.run_ok(self.provider.ensure_machine(cluster.build_machine_spec(1)))
            .machine
    }

    #[track_caller]
    pub fn boot_machine(&self, machine: &MachineRef) {
        self.run_ok(self.provider.set_power(machine.clone(), Power::On));
        let poll_console = || {
            self.run_ok(self.provider.console(machine.clone(), 100))
                .ends_with(BOOT_MESSAGE)
                .then_some(())
        };
        wait_until("the guest's boot message", Duration::from_secs(60), poll_console);
    }

    /// Deletes the machines and then the cluster, as `kprov down` does.
    #[track_caller]
    pub fn delete_cluster(&self, cluster: &TestCluster) {
        for info in self.run_ok(self.provider.inventory(Some(cluster.owner.id))).machines {
            self.run_ok(self.provider.delete_machine(info.machine));
        }
        self.run_ok(self.provider.delete_cluster(cluster.owner.clone()));
    }
}

pub fn get_image_id() -> ImageId {
    ImageId::of(&BOOT_MESSAGE)
}

/// A cluster whose CIDR is `10.SUBNET.0.0/24`.
pub struct TestCluster {
    pub owner: Owner,
    subnet: u8,
}

impl TestCluster {
    pub fn new(name: &str, subnet: u8) -> Self {
        Self {
            owner: Owner {
                id: ClusterId::random(),
                name: name.to_owned(),
            },
            subnet,
        }
    }

    /// The name of the cluster's network and of its disk pool.
    pub fn format_resource_name(&self) -> String {
        format!("kprov-{}-{}", self.owner.name, self.owner.id)
    }

    pub fn build_host_entry(&self, index: u8) -> HostEntry {
        let hostname = format!("{}-m-{index}", self.owner.name);
        HostEntry {
            mac: Mac::derived(self.owner.id, &hostname),
            address: Ipv4Addr::new(10, self.subnet, 0, 10 + index),
            hostname,
        }
    }

    pub fn build_network_spec(&self) -> NetworkSpec {
        let cidr = format!("10.{}.0.0/24", self.subnet).parse().ok();
        NetworkSpec {
            owner: self.owner.clone(),
            cidr,
            domain: "k8s.test".into(),
            egress: true,
            nameserver: None,
            hosts: vec![self.build_host_entry(1)],
        }
    }

    pub fn build_machine_spec(&self, index: u8) -> MachineSpec {
        let HostEntry { hostname, mac, .. } = self.build_host_entry(index);
        MachineSpec {
            machine: MachineRef {
                owner: self.owner.clone(),
                name: hostname.clone(),
            },
            image: get_image_id(),
            cpus: 1,
            memory_mib: 64,
            disk_gib: 1,
            extra_disks_gib: Vec::new(),
            firmware: Firmware::Bios,
            mac,
            boot: BootData::CloudInit(CloudInit {
                instance_id: hostname.clone(),
                hostname,
                user_data: "#cloud-config\n".into(),
                network_config: json!({}),
                files: Vec::new(),
            }),
            spread_group: None,
            links: Default::default(),
            is_stock_image: false,
        }
    }
}
