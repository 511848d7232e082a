//! Internal snapshots in a machine's qcow2 disks, which are deleted with the machine.

use kprov_core::provider::{Power, Snapshot};
use kprov_core::xml::Element;
use kprov_core::{Context, Error, Result};
use virt::domain_snapshot::DomainSnapshot;
use virt::error::ErrorNumber;
use virt::storage_vol::StorageVol;
use virt::sys;

use crate::connection::{Host, LibvirtResultExt, XmlResultExt};
use crate::domain::Machine;
use crate::pool::Pool;
use crate::{firewall, names, qcow2};

/// libvirt always saves the memory of a running domain. This description marks a snapshot whose memory is not to be
/// resumed.
const DISKS_ONLY: &str = "Restore only the disks";

pub fn save_snapshot(host: &Host, snapshot: &Snapshot, with_memory: bool) -> Result<()> {
    let machine = Machine::get(host, &snapshot.machine)?;
    let name = &snapshot.machine.name;
    if find_snapshot(&machine, &snapshot.name)?.is_some() {
        return Ok(());
    }
    if let Some(disk) = find_foreign_disk(&machine.domain.get_xml_desc(0).parse_xml(name)?, snapshot) {
        return Err(Error::conflict(format!(
            "a snapshot of {name} would change {disk}, which kprov did not create"
        ))
        .fix(format!(
            "virsh detach-disk {} {disk} --persistent",
            snapshot.machine.uuid()
        )));
    }
    let mut definition = Element::new("domainsnapshot").with_field("name", names::format_snapshot_name(&snapshot.name));
    if !with_memory {
        definition = definition.with_field("description", DISKS_ONLY);
    }
    match DomainSnapshot::create_xml(&machine.domain, &definition.to_string(), 0) {
        Err(error) if error.code() == ErrorNumber::OperationUnsupported && error.message().contains("pflash") => {
            Err(Error::unsupported(format!(
                "this libvirt version cannot take an internal snapshot of domain {name}, which has UEFI firmware"
            ))
            .fix("create the cluster with `firmware: bios`"))
        }
        // A client that was killed may have requested the same snapshot.
        Err(_) if find_snapshot(&machine, &snapshot.name)?.is_some() => Ok(()),
        result => {
            result.with_operation(format_args!("saving a snapshot of {name}"))?;
            Ok(())
        }
    }
}

/// Returns the target name of a writable foreign disk. An internal snapshot includes every writable disk.
fn find_foreign_disk<'a>(domain: &'a Element, Snapshot { machine, .. }: &Snapshot) -> Option<&'a str> {
    let is_foreign = |disk: &&Element| {
        let volume = disk.find_value("source@file").and_then(|path| path.rsplit('/').next());
        let is_owned = volume.and_then(names::parse_volume_name) == Some((machine.owner.id, machine.name.clone()));
        !is_owned && disk.find_value("readonly").is_none()
    };
    domain
        .find_all("devices/disk")
        .into_iter()
        .find(is_foreign)?
        .find_value("target@dev")
}

/// Finds the snapshot, and fails unless it is complete in each of its disks.
pub fn find_verified(host: &Host, snapshot: &Snapshot) -> Result<(Machine, DomainSnapshot)> {
    let machine = Machine::get(host, &snapshot.machine)?;
    let name = &snapshot.machine.name;
    let build_not_found_error = || Error::not_found(format!("{name} has no snapshot `{}`", snapshot.name));
    let domain_snapshot = find_snapshot(&machine, &snapshot.name)?.ok_or_else(build_not_found_error)?;
    // An inactive pool hides its volumes.
    Pool::ensure_for_disks(host, &snapshot.machine.owner)?;
    let xml = domain_snapshot.get_xml_desc(0).parse_xml("a snapshot")?;
    let disks = xml
        .find_all("domain/devices/disk")
        .into_iter()
        .filter(|disk| disk.find_value("readonly").is_none());
    for path in disks.filter_map(|disk| disk.find_value("source@file")) {
        let volume = StorageVol::lookup_by_path(host, path).with_operation("looking up the volume");
        let verified = volume
            .and_then(|volume| qcow2::verify_snapshot(host, &volume, &names::format_snapshot_name(&snapshot.name)));
        verified.context(format_args!("verifying the snapshot {} in {path}", snapshot.name))?;
    }
    Ok((machine, domain_snapshot))
}

/// Leaves the machine in the power state that it was saved in, or off if the snapshot is of the disks only.
pub fn restore_snapshot(host: &Host, snapshot: &Snapshot) -> Result<()> {
    let (machine, domain_snapshot) = find_verified(host, snapshot)?;
    if domain_snapshot
        .get_xml_desc(0)
        .parse_xml("a snapshot")?
        .find_value("description")
        == Some(DISKS_ONLY)
    {
        return revert_disks(host, &machine, &domain_snapshot);
    }
    revert_machine(host, &machine, &domain_snapshot, 0)
}

pub fn restore_disks(host: &Host, snapshot: &Snapshot) -> Result<()> {
    let (machine, domain_snapshot) = find_verified(host, snapshot)?;
    revert_disks(host, &machine, &domain_snapshot)
}

fn revert_machine(host: &Host, machine: &Machine, domain_snapshot: &DomainSnapshot, flags: u32) -> Result<()> {
    // This also removes a later managed save image, which would not match the reverted disks.
    machine.set_power(Power::Off)?;
    domain_snapshot
        .revert(flags)
        .with_operation(format_args!("restoring a snapshot of {}", machine.reference.name))?;
    // The snapshot's domain definition may be older than the filters.
    firewall::attach_filters(host, machine)
}

/// libvirt reverts the disks alone only for a snapshot whose metadata says that the domain was off. Replacing the
/// metadata is not atomic, so it is done only when the memory does not load.
fn revert_disks(host: &Host, machine: &Machine, domain_snapshot: &DomainSnapshot) -> Result<()> {
    let xml = domain_snapshot
        .get_xml_desc(sys::VIR_DOMAIN_SNAPSHOT_XML_SECURE)
        .parse_xml("a snapshot")?;
    if xml.get_text("state") == "shutoff" {
        return revert_machine(host, machine, domain_snapshot, 0);
    }
    match revert_machine(host, machine, domain_snapshot, sys::VIR_DOMAIN_SNAPSHOT_REVERT_PAUSED) {
        Err(error) if !error.is_retryable() && !host.is_lost() => tracing::debug!("{error}"),
        reverted => return reverted.and_then(|()| machine.set_power(Power::Off)),
    }
    let mut offline_xml = xml.clone();
    if let Some(state) = offline_xml.find_mut("state") {
        state.text = "shutoff".to_owned();
    }
    if let Some(memory) = offline_xml.find_mut("memory") {
        *memory = Element::new("memory").with_attribute("snapshot", "no");
    }
    let define = |xml: &Element| {
        let result = DomainSnapshot::create_xml(
            &machine.domain,
            &xml.to_string(),
            sys::VIR_DOMAIN_SNAPSHOT_CREATE_REDEFINE,
        );
        result.with_operation("redefining a snapshot")
    };
    let undefine = |snapshot: &DomainSnapshot| {
        snapshot
            .delete(sys::VIR_DOMAIN_SNAPSHOT_DELETE_METADATA_ONLY)
            .with_operation("redefining a snapshot")
    };
    undefine(domain_snapshot)?;
    let reverted =
        define(&offline_xml).and_then(|offline| revert_machine(host, machine, &offline, 0).and(undefine(&offline)));
    // The original metadata is restored even if the revert failed.
    let redefined = define(&xml);
    reverted?;
    redefined?;
    Ok(())
}

pub fn delete_snapshot(host: &Host, snapshot: &Snapshot) -> Result<()> {
    let Some(machine) = Machine::find(host, &snapshot.machine)? else {
        return Ok(());
    };
    let Some(domain_snapshot) = find_snapshot(&machine, &snapshot.name)? else {
        return Ok(());
    };
    domain_snapshot
        .delete(0)
        .ignore_not_found(format_args!("deleting a snapshot of {}", snapshot.machine.name))?;
    Ok(())
}

fn find_snapshot(machine: &Machine, name: &str) -> Result<Option<DomainSnapshot>> {
    DomainSnapshot::lookup_by_name(&machine.domain, &names::format_snapshot_name(name), 0)
        .ignore_not_found("looking up a snapshot")
}
