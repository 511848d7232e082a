//! The reconfiguration that completes a new clone. Its guest ID, controllers, NIC type and disk provisioning are kept.

use kprov_core::net::Mac;
use kprov_core::provider::{Firmware, MachineSize, MachineSpec};
use kprov_core::xml::Element;
use kprov_core::{Error, Result};

use crate::guestinfo;
use crate::vim::{ConfigSpec, DeviceChange};
use crate::vm::{Vm, get_capacity_gib, key};

/// The unit number that a SCSI controller occupies itself.
const CONTROLLER_UNIT: u32 = 7;
const SCSI_UNIT_COUNT: u32 = 16;

/// `backings` has one entry for the primary NIC, and then one for each additional network.
pub fn build_completion_spec(
    vm: &Vm,
    spec: &MachineSpec,
    backings: Vec<Element>,
    cores_per_socket: Option<u32>,
) -> Result<ConfigSpec> {
    let size = MachineSize {
        cpus: spec.cpus,
        memory_mib: spec.memory_mib,
        disk_gib: spec.disk_gib,
    };
    let mut config = build_resize_spec(vm, size, cores_per_socket)?;
    let nic_type = vm.list_nics().next().map_or("VirtualVmxnet3", |nic| &nic.xsi_type);
    config.devices.extend(vm.list_nics().cloned().map(DeviceChange::Remove));
    let macs = [spec.mac]
        .into_iter()
        .chain(spec.links.networks.iter().map(|(_, mac)| *mac));
    for (number, (mac, backing)) in (1..).zip(macs.zip(backings)) {
        config.devices.push(build_nic(-number, nic_type, backing, mac));
    }
    let (slots, disks): (Vec<String>, Vec<DeviceChange>) =
        build_extra_disks(vm, &spec.extra_disks_gib)?.into_iter().unzip();
    config.devices.extend(disks);

    config.extra_config = guestinfo::build_options(spec);
    config.extra_config.push((key::ADDED_DISKS.to_owned(), slots.join(" ")));
    config.extra_config.push((key::MAC.to_owned(), spec.mac.to_string()));
    if let Some(group) = &spec.spread_group {
        config.extra_config.push((key::GROUP.to_owned(), group.clone()));
    }
    config.uuid = Some(spec.machine.uuid().to_string());
    config.annotation = Some(format!("Part of the kprov cluster {}", spec.machine.owner.name));
    config.enable_disk_uuids = true;
    // If the VM has vApp options, cloud-init before 25.1 reads the OVF environment instead of guestinfo.
    config.remove_vapp_options = vm.has_vapp_options();
    config.switch_to_uefi = spec.firmware == Firmware::Uefi && vm.0.get_text("config.firmware") != "efi";
    Ok(config)
}

/// The spec carries the VM's `changeVersion`, so a repeated request cannot add a device twice.
pub fn build_resize_spec(vm: &Vm, size: MachineSize, cores_per_socket: Option<u32>) -> Result<ConfigSpec> {
    let disk = *vm
        .list_disks()
        .first()
        .ok_or_else(|| Error::failed(format!("{} has no disk", vm.0.name())))?;
    let mut devices = Vec::new();
    if get_capacity_gib(disk) < size.disk_gib as f64 {
        if disk.find("backing/parent").is_some() {
            return Err(Error::unsupported(format!(
                "cannot extend the disk of VM {}, which is a linked clone or has snapshots",
                vm.0.name()
            ))
            .fix("replace the machine with one from a new pool; with `clones: full`, disks can grow"));
        }
        let mut extended = disk.clone();
        extended.children.retain(|field| field.name != "capacityInBytes");
        let index = extended
            .children
            .iter()
            .position(|field| field.name == "capacityInKB")
            .unwrap_or_default();
        extended
            .children
            .splice(index..=index, build_capacity_fields(size.disk_gib));
        devices.push(DeviceChange::Edit(extended));
    }
    Ok(ConfigSpec {
        change_version: Some(vm.0.get_text("config.changeVersion").to_owned()).filter(|version| !version.is_empty()),
        cpus: Some(size.cpus),
        cores_per_socket: Some(
            cores_per_socket
                .filter(|cores| size.cpus.is_multiple_of(*cores))
                .unwrap_or(size.cpus),
        ),
        // vSphere needs a multiple of 4 MiB.
        memory_mib: Some(size.memory_mib.next_multiple_of(4)),
        devices,
        ..ConfigSpec::default()
    })
}

fn build_capacity_fields(gib: u64) -> [Element; 2] {
    [
        Element::new("capacityInKB").with_text(gib << 20),
        Element::new("capacityInBytes").with_text(gib << 30),
    ]
}

/// A new device needs a unique negative `key`.
fn build_nic(key: i32, nic_type: &str, backing: Element, mac: Mac) -> DeviceChange {
    let connectable = Element::new("connectable")
        .with_field("startConnected", true)
        .with_field("allowGuestControl", true)
        .with_field("connected", false);
    let nic = Element::new("device")
        .with_xsi_type(nic_type)
        .with_field("key", key)
        .with_child(backing)
        .with_child(connectable);
    DeviceChange::Add(nic.with_field("addressType", "manual").with_field("macAddress", mac))
}

/// Connects the NICs of `source` to `backing`, since their networks may not exist at the destination.
pub fn build_nic_changes(source: &Vm, backing: &Element) -> Vec<DeviceChange> {
    let mut changes = Vec::new();
    for mut nic in source.list_nics().cloned() {
        if let Some(current_backing) = nic.find_mut("backing") {
            *current_backing = backing.clone();
        }
        nic.children.retain(|field| field.name != "externalId");
        changes.push(DeviceChange::Edit(nic));
    }
    changes
}

/// Returns each new disk with its slot on the first disk's controller.
fn build_extra_disks(vm: &Vm, sizes_gib: &[u64]) -> Result<Vec<(String, DeviceChange)>> {
    let Some(system_disk) = vm.list_disks().first().copied() else {
        return Ok(Vec::new());
    };
    let controller = system_disk.get_text("controllerKey");
    let is_occupied = |unit: &u32| {
        vm.devices().iter().any(|device| {
            device.get_text("controllerKey") == controller && device.parse_value("unitNumber") == Some(*unit)
        })
    };
    let mut units = (0..SCSI_UNIT_COUNT).filter(|unit| *unit != CONTROLLER_UNIT && !is_occupied(unit));
    let mut disks = Vec::new();
    for (number, gib) in (100..).zip(sizes_gib) {
        let unit = units.next().ok_or_else(|| {
            Error::bad_input(format!(
                "{} has more disks than its SCSI controller has units",
                vm.0.name()
            ))
        })?;
        let backing = Element::new("backing")
            .with_xsi_type("VirtualDiskFlatVer2BackingInfo")
            .with_field("fileName", "")
            .with_field("diskMode", "persistent");
        let backing = backing.with_field(
            "thinProvisioned",
            system_disk.get_text("backing/thinProvisioned") != "false",
        );
        let disk = Element::new("device")
            .with_xsi_type("VirtualDisk")
            .with_field("key", -number)
            .with_child(backing)
            .with_field("controllerKey", controller);
        let disk = disk
            .with_field("unitNumber", unit)
            .with_children(build_capacity_fields(*gib));
        disks.push((
            vm.format_slot(controller, &unit.to_string()),
            DeviceChange::CreateDisk(disk),
        ));
    }
    Ok(disks)
}
