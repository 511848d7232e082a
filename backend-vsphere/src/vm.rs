//! A VM's properties, and its owner tag.

use kprov_core::id::Owner;
use kprov_core::provider::{MachineInfo, MachineRef, Power};
use kprov_core::xml::Element;

use crate::vim::{Object, Properties, Ref, unescape_name};

pub const PROPERTIES: Properties<'static> = &[(
    "VirtualMachine",
    &[
        "name",
        "config.instanceUuid",
        "config.changeVersion",
        "config.version",
        "config.firmware",
        "config.extraConfig",
        "config.hardware.device",
        "config.vAppConfig",
        "runtime.powerState",
        "guest.net",
        "snapshot",
    ],
)];

/// Keys in `extraConfig`. They lack the prefix `guestinfo`, so no guest reads or changes them.
pub mod key {
    /// The cluster's id and name, and the machine's name.
    pub const OWNER_TAG: &str = "kprov.stamp";
    /// The slots of the disks that came with the clone, and of those that kprov added.
    pub const CLONED_DISKS: &str = "kprov.cloned-disks";
    pub const ADDED_DISKS: &str = "kprov.added-disks";
    /// The MAC of the primary NIC. The last reconfiguration sets it, so a VM that has it is complete.
    pub const MAC: &str = "kprov.mac";
    /// The VM whose disks a linked clone shares.
    pub const PARENT: &str = "kprov.parent";
    pub const GROUP: &str = "kprov.group";
    pub const ALL: [&str; 6] = [OWNER_TAG, CLONED_DISKS, ADDED_DISKS, MAC, PARENT, GROUP];
}

const SNAPSHOT_PREFIX: &str = "kprov-";

pub fn format_owner_tag(machine: &MachineRef) -> String {
    format!("{} {} {}", machine.owner.id, machine.owner.name, machine.name)
}

pub fn format_snapshot_name(name: &str) -> String {
    format!("{SNAPSHOT_PREFIX}{name}")
}

#[derive(Clone, Debug)]
pub struct Vm(pub Object);

impl Vm {
    pub fn id(&self) -> &Ref {
        &self.0.id
    }

    /// Empty if it is not set.
    pub fn get_option(&self, key: &str) -> &str {
        self.0
            .get_items("config.extraConfig")
            .iter()
            .rfind(|option| option.get_text("key") == key)
            .map_or("", |option| option.get_text("value"))
    }

    /// `None` without an owner tag, and for a manual copy, which has the tag but another UUID.
    pub fn get_machine_ref(&self) -> Option<MachineRef> {
        let [id, cluster, name] = self.get_option(key::OWNER_TAG).split(' ').collect::<Vec<&str>>()[..] else {
            return None;
        };
        let machine = MachineRef {
            owner: Owner {
                id: id.parse().ok()?,
                name: cluster.to_owned(),
            },
            name: name.to_owned(),
        };
        if self.0.parse_value("config.instanceUuid") == Some(machine.uuid()) {
            Some(machine)
        } else {
            None
        }
    }

    pub fn is_complete(&self) -> bool {
        !self.get_option(key::MAC).is_empty()
    }

    pub fn power(&self) -> Power {
        match self.0.get_text("runtime.powerState") {
            "poweredOn" => Power::On,
            "suspended" => Power::Paused,
            _ => Power::Off,
        }
    }

    pub fn to_machine_info(&self) -> Option<MachineInfo> {
        let nics = self.0.get_items("guest.net").iter().filter(|nic| {
            nic.get_text("macAddress")
                .eq_ignore_ascii_case(self.get_option(key::MAC))
        });
        let addresses = nics
            .flat_map(|nic| nic.find_children("ipAddress"))
            .filter_map(|address| address.text.parse().ok());
        let mut addresses =
            addresses.filter(|address: &std::net::Ipv4Addr| !address.is_link_local() && self.power() == Power::On);
        let names = self
            .list_snapshots()
            .into_iter()
            .filter_map(|(name, _)| Some(name.strip_prefix(SNAPSHOT_PREFIX)?.to_owned()));
        Some(MachineInfo {
            machine: self.get_machine_ref()?,
            complete: self.is_complete(),
            power: self.power(),
            address: addresses.next(),
            snapshots: names.collect(),
        })
    }

    /// Lists the snapshots with their names, each before its children.
    pub fn list_snapshots(&self) -> Vec<(String, Ref)> {
        let mut trees: Vec<&Element> = self
            .0
            .find("snapshot")
            .into_iter()
            .flat_map(|info| info.find_children("rootSnapshotList"))
            .collect();
        let mut snapshots = Vec::new();
        while let Some(tree) = trees.pop() {
            if let Some(id) = tree.find("snapshot").and_then(Ref::from_element) {
                snapshots.push((unescape_name(tree.get_text("name")), id));
            }
            trees.extend(tree.find_children("childSnapshotList"));
        }
        snapshots
    }

    pub fn find_snapshot(&self, name: &str) -> Option<Ref> {
        self.list_snapshots()
            .into_iter()
            .find(|(full_name, _)| *full_name == format_snapshot_name(name))
            .map(|(_, id)| id)
    }

    pub fn devices(&self) -> &[Element] {
        self.0.get_items("config.hardware.device")
    }

    /// Lists the disks in slot order. The first is the boot disk.
    pub fn list_disks(&self) -> Vec<&Element> {
        let mut disks: Vec<&Element> = self
            .devices()
            .iter()
            .filter(|device| device.xsi_type == "VirtualDisk")
            .collect();
        disks.sort_by_key(|disk| {
            (
                disk.parse_value::<i32>("controllerKey"),
                disk.parse_value::<i32>("unitNumber"),
            )
        });
        disks
    }

    pub fn list_nics(&self) -> impl Iterator<Item = &Element> {
        self.devices()
            .iter()
            .filter(|device| device.find("addressType").or(device.find("macAddress")).is_some())
    }

    pub fn has_vapp_options(&self) -> bool {
        self.0.find("config.vAppConfig").is_some()
    }

    pub fn hardware_version(&self) -> u32 {
        self.0
            .get_text("config.version")
            .trim_start_matches("vmx-")
            .parse()
            .unwrap_or_default()
    }

    /// Returns a disk's slot: its controller and unit number, in a form that cloning preserves.
    pub fn get_slot(&self, disk: &Element) -> String {
        self.format_slot(disk.get_text("controllerKey"), disk.get_text("unitNumber"))
    }

    pub fn format_slot(&self, controller: &str, unit: &str) -> String {
        let controller = self
            .devices()
            .iter()
            .find(|device| device.get_text("key") == controller);
        controller.map_or(String::new(), |controller| {
            format!("{}{}:{unit}", controller.xsi_type, controller.get_text("busNumber"))
        })
    }

    /// Lists the disks that kprov did not create: those in another slot, outside the VM's directory, or first class
    /// disks, as CSI volumes are.
    pub fn list_foreign_disks(&self) -> Vec<&Element> {
        let owned_slots: Vec<&str> = [key::CLONED_DISKS, key::ADDED_DISKS]
            .iter()
            .flat_map(|key| self.get_option(key).split(' '))
            .collect();
        let get_directory = |disk: &Element| {
            disk.get_text("backing/fileName")
                .rsplit_once('/')
                .map(|(directory, _)| directory.to_owned())
        };
        let disks = self.list_disks();
        let vm_directory = disks
            .iter()
            .find(|disk| self.get_slot(disk) == owned_slots[0])
            .and_then(|first| get_directory(first));
        let is_owned = |disk: &&Element| {
            owned_slots.contains(&self.get_slot(disk).as_str())
                && get_directory(disk) == vm_directory
                && disk.find("vDiskId").is_none()
        };
        disks.iter().copied().filter(|disk| !is_owned(disk)).collect()
    }
}

pub fn get_capacity_gib(disk: &Element) -> f64 {
    disk.parse_value::<f64>("capacityInKB").unwrap_or_default() / f64::from(1 << 20)
}
