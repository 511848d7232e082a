//! The definitions of the small clusters that rules use.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::json;

use crate::guest::GuestFile;
use crate::id::{ImageId, Owner};
use crate::net::Mac;
use crate::provider::{BootData, CloudInit, Firmware, HostEntry, MachineRef, MachineSpec, NetworkSpec};

/// The maximum number of machines in a cluster. Their indexes start at 1.
pub(super) const MAX_MACHINES: u32 = 3;

#[derive(Clone, Debug)]
pub(super) struct TestCluster {
    pub owner: Owner,
    /// `None` where the backend creates no networks.
    pub cidr: Option<Ipv4Net>,
}

impl TestCluster {
    pub fn machine(&self, index: u32) -> MachineRef {
        MachineRef {
            owner: self.owner.clone(),
            name: format!("{}-m-{index}", self.owner.name),
        }
    }

    pub fn address(&self, index: u32) -> Option<Ipv4Addr> {
        self.cidr
            .map(|cidr| Ipv4Addr::from_bits(cidr.network().to_bits() + 10 + index))
    }

    pub fn build_network_spec(&self) -> NetworkSpec {
        let host = |index| {
            let hostname = self.machine(index).name;
            Some(HostEntry {
                mac: Mac::derived(self.owner.id, &hostname),
                address: self.address(index)?,
                hostname,
            })
        };
        NetworkSpec {
            owner: self.owner.clone(),
            cidr: self.cidr,
            domain: format!("{}.test", self.owner.id.short()),
            egress: self.cidr.is_none(),
            nameserver: None,
            hosts: (1..=MAX_MACHINES).filter_map(host).collect(),
        }
    }

    pub fn build_machine_spec(&self, index: u32, image: ImageId) -> MachineSpec {
        let machine = self.machine(index);
        let boot = CloudInit {
            instance_id: machine.uuid().to_string(),
            hostname: machine.name.clone(),
            user_data: format!("#cloud-config\n# {SPECIAL_CHARACTERS}\n{{}}\n"),
            network_config: json!({ "version": 2, "ethernets": {} }),
            files: vec![GuestFile::new("/etc/hostname", &machine.name)],
        };
        MachineSpec {
            mac: Mac::derived(self.owner.id, &machine.name),
            machine,
            image,
            cpus: 1,
            memory_mib: 128,
            disk_gib: 1,
            extra_disks_gib: Vec::new(),
            firmware: Firmware::Bios,
            boot: BootData::CloudInit(boot),
            spread_group: None,
            links: Default::default(),
            is_stock_image: false,
        }
    }
}

/// Text that breaks XML, an option string or a shell command unless it is escaped.
pub(super) const SPECIAL_CHARACTERS: &str = r#"<a b="c">&d, e='f' $g \ é"#;
