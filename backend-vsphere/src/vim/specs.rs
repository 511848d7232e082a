//! The data objects in requests. Their fields are written in schema order, which vCenter requires.

use kprov_core::xml::Element;

use super::Ref;

/// A `VirtualMachineConfigSpec`. A field that has its default value changes nothing.
#[derive(Default)]
pub struct ConfigSpec {
    /// The change is rejected if the VM's configuration is no longer at this version.
    pub change_version: Option<String>,
    pub uuid: Option<String>,
    pub instance_uuid: Option<String>,
    pub annotation: Option<String>,
    pub enable_disk_uuids: bool,
    pub cpus: Option<u32>,
    pub cores_per_socket: Option<u32>,
    pub memory_mib: Option<u64>,
    pub devices: Vec<DeviceChange>,
    /// An empty value deletes its key.
    pub extra_config: Vec<(String, String)>,
    pub remove_vapp_options: bool,
    /// Without Secure Boot.
    pub switch_to_uefi: bool,
}

impl ConfigSpec {
    pub(super) fn to_element(&self, name: &str) -> Element {
        let build_option = |(key, value): &(String, String)| {
            Element::new("extraConfig")
                .with_field("key", key)
                .with_child(Element::new("value").with_text(value).with_xsi_type("xsd:string"))
        };
        let mut spec = Element::new(name)
            .with_fields("changeVersion", &self.change_version)
            .with_fields("uuid", &self.uuid)
            .with_fields("instanceUuid", &self.instance_uuid)
            .with_fields("annotation", &self.annotation);
        if self.enable_disk_uuids {
            spec = spec.with_child(Element::new("flags").with_field("diskUuidEnabled", true));
        }
        spec = spec
            .with_fields("numCPUs", self.cpus)
            .with_fields("numCoresPerSocket", self.cores_per_socket)
            .with_fields("memoryMB", self.memory_mib)
            .with_children(self.devices.iter().map(DeviceChange::to_element))
            .with_children(self.extra_config.iter().map(build_option));
        if self.switch_to_uefi {
            spec = spec.with_child(Element::new("bootOptions").with_field("efiSecureBootEnabled", false));
        }
        if self.remove_vapp_options {
            spec = spec.with_field("vAppConfigRemoved", true);
        }
        if self.switch_to_uefi {
            spec = spec.with_field("firmware", "efi");
        }
        spec
    }
}

/// A `VirtualDeviceConfigSpec`, with the whole `VirtualDevice`.
#[derive(Clone, Debug)]
pub enum DeviceChange {
    Add(Element),
    CreateDisk(Element),
    Edit(Element),
    /// A disk keeps its files.
    Remove(Element),
}

impl DeviceChange {
    fn to_element(&self) -> Element {
        let (operation, file_operation, device) = match self {
            Self::Add(device) => ("add", None, device),
            Self::CreateDisk(device) => ("add", Some("create"), device),
            Self::Edit(device) => ("edit", None, device),
            Self::Remove(device) => ("remove", None, device),
        };
        let change = Element::new("deviceChange")
            .with_field("operation", operation)
            .with_fields("fileOperation", file_operation);
        change.with_child(device.clone().with_name("device"))
    }
}

/// A `VirtualMachineCloneSpec`, for a VM that stays off.
pub struct CloneSpec {
    pub datastore: Ref,
    pub pool: Ref,
    pub host: Ref,
    /// The snapshot whose disks the clone shares. `None` copies the disks.
    pub linked_to: Option<Ref>,
    /// Moves NICs off networks that may not exist at the destination.
    pub nic_changes: Vec<DeviceChange>,
    pub config: ConfigSpec,
}

impl CloneSpec {
    pub(super) fn to_element(&self) -> Element {
        let disk_move_type = match self.linked_to {
            Some(_) => "createNewChildDiskBacking",
            None => "moveAllDiskBackingsAndDisallowSharing",
        };
        let location = Element::new("location")
            .with_child(self.datastore.to_element("datastore"))
            .with_field("diskMoveType", disk_move_type)
            .with_child(self.pool.to_element("pool"))
            .with_child(self.host.to_element("host"))
            .with_children(self.nic_changes.iter().map(DeviceChange::to_element));
        Element::new("spec")
            .with_child(location)
            .with_field("template", false)
            .with_child(self.config.to_element("config"))
            .with_field("powerOn", false)
            .with_children(self.linked_to.as_ref().map(|snapshot| snapshot.to_element("snapshot")))
    }
}

/// A `ClusterAntiAffinityRuleSpec`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// vCenter assigns it.
    pub key: Option<i32>,
    pub name: String,
    /// Sorted.
    pub vms: Vec<Ref>,
}

impl Rule {
    pub fn from_element(info: &Element) -> Self {
        let mut vms: Vec<Ref> = info.find_children("vm").filter_map(Ref::from_element).collect();
        vms.sort();
        Self {
            key: info.parse_value("key"),
            name: info.get_text("name").to_owned(),
            vms,
        }
    }
}

/// A `ClusterRuleSpec`.
#[derive(Clone, Debug)]
pub enum RuleChange {
    /// Adds a rule without a key, and edits one that has it.
    Put(Rule),
    Remove(i32),
}

impl RuleChange {
    pub(super) fn to_element(&self) -> Element {
        let change = Element::new("rulesSpec");
        match self {
            Self::Put(rule) => {
                let info = Element::new("info")
                    .with_xsi_type("ClusterAntiAffinityRuleSpec")
                    .with_fields("key", rule.key);
                let info = info
                    .with_field("enabled", true)
                    .with_field("name", &rule.name)
                    .with_field("userCreated", true);
                let operation = if rule.key.is_some() { "edit" } else { "add" };
                change
                    .with_field("operation", operation)
                    .with_child(info.with_children(rule.vms.iter().map(|vm| vm.to_element("vm"))))
            }
            Self::Remove(key) => change
                .with_field("operation", "remove")
                .with_child(Element::new("removeKey").with_text(key).with_xsi_type("xsd:int")),
        }
    }
}
