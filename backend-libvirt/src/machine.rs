//! Creating, resizing and deleting machines.
//!
//! The domain is defined first and undefined last. Its owner tag says `complete` only while all its volumes exist.

use kprov_core::id::ClusterId;
use kprov_core::provider::{BootData, MachineInfo, MachineRef, MachineSize, MachineSpec, Power};
use kprov_core::xml::Element;
use kprov_core::{Error, Result, seed};
use virt::domain::Domain;
use virt::sys;

use crate::connection::{Host, LibvirtResultExt, XmlResultExt};
use crate::domain::Machine;
use crate::hardware::{self, Hardware};
use crate::image::Image;
use crate::names::{self, VolumeRole};
use crate::pool::{self, Pool};
use crate::{accelerator, firewall, volume};

const GIB: u64 = 1 << 30;

pub fn ensure_machine(host: &Host, spec: &MachineSpec) -> Result<MachineInfo> {
    let reference = &spec.machine;
    let mut incomplete = None;
    if let Some(domain) = Machine::find_domain(host, reference)? {
        let Some(machine) = Machine::from_tagged_domain(domain)? else {
            let message = format!(
                "a foreign domain has the UUID of {}: {}",
                reference.name,
                reference.uuid()
            );
            return Err(Error::conflict(message));
        };
        if machine.complete {
            return machine.get_info(host);
        }
        machine.set_power(Power::Off)?;
        incomplete = Some(machine);
    }

    let image = Image::get(host, spec.image)?;
    let accelerator = accelerator::select_accelerator(host)?.accelerator;
    let consoles = Pool::ensure_for_consoles(host, &reference.owner)?;
    let disks = Pool::ensure_for_disks(host, &reference.owner)?;
    let path = |role: VolumeRole| {
        (if role == VolumeRole::Console { &consoles } else { &disks })
            .get_volume_path(&role.format_volume_name(reference))
    };
    let hardware = Hardware {
        spec,
        settings: &host.settings,
        accelerator,
        image: &image.backing,
        path: &path,
    };
    let domain = match incomplete {
        Some(machine) => define_domain(
            host,
            &hardware,
            &machine.domain.get_name().with_operation("reading a domain's name")?,
        )?,
        None => define_new_domain(host, &hardware)?,
    };

    // `delete_image` removes the image's link before it lists domains, so one of the two calls detects the other.
    if Image::get(host, spec.image)?.backing.path != image.backing.path {
        return Err(Error::unavailable(format!("the image {} was replaced", spec.image)));
    }
    create_disks(host, spec, &image, &disks)?;
    volume::replace_volume(
        &consoles.handle,
        &volume::build_raw_xml(&VolumeRole::Console.format_volume_name(reference), 0),
    )?;
    domain
        .set_autostart(host.settings.autostart)
        .with_operation(format_args!("setting autostart on domain {}", reference.name))?;
    let mut machine = Machine {
        domain,
        reference: reference.clone(),
        complete: false,
    };
    firewall::attach_filters(host, &machine)?;
    machine.set_complete(true)?;
    machine.get_info(host)
}

/// Defines the domain under the machine's name, or appends the cluster's short id if another domain has that name.
fn define_new_domain(host: &Host, hardware: &Hardware<'_>) -> Result<Domain> {
    let MachineRef { owner, name } = &hardware.spec.machine;
    define_domain(host, hardware, name).or_else(|error| {
        Domain::lookup_by_name(host, name)
            .ignore_not_found("looking up a domain")?
            .ok_or(error)?;
        define_domain(host, hardware, &format!("{name}-{}", owner.id.short()))
    })
}

fn define_domain(host: &Host, hardware: &Hardware<'_>, name: &str) -> Result<Domain> {
    Domain::define_xml(host, &hardware.build_domain_xml(name).to_string())
        .with_operation(format_args!("defining {name}"))
}

/// Replaces any volumes left by an earlier attempt or by a manually undefined domain.
fn create_disks(host: &Host, spec: &MachineSpec, image: &Image, pool: &Pool) -> Result<()> {
    let system = (image.capacity.max(spec.disk_gib * GIB), Some(&image.backing));
    let extras = spec.extra_disks_gib.iter().map(|gib| (gib * GIB, None));
    for (index, (bytes, backing)) in [system].into_iter().chain(extras).enumerate() {
        volume::replace_volume(
            &pool.handle,
            &volume::build_qcow2_xml(
                &VolumeRole::Disk(index).format_volume_name(&spec.machine),
                Some(bytes),
                backing,
            ),
        )?;
    }
    let (role, content) = match &spec.boot {
        BootData::CloudInit(data) => (VolumeRole::Seed, seed::iso(data)?),
        BootData::Ignition { config } => (VolumeRole::Ignition, config.clone().into_bytes()),
    };
    let boot_data = volume::replace_volume(
        &pool.handle,
        &volume::build_raw_xml(&role.format_volume_name(&spec.machine), content.len() as u64),
    )?;
    volume::upload_content(host, &boot_data, content.as_slice())
}

pub fn resize_machine(host: &Host, reference: &MachineRef, size: MachineSize) -> Result<()> {
    let machine = Machine::get(host, reference)?;
    let name = &reference.name;
    if machine.get_power()? != Power::Off {
        return Err(Error::conflict(format!(
            "cannot resize domain {name}: the domain is not shut off"
        )));
    }
    let disks = Pool::ensure_for_disks(host, &reference.owner)?;
    let disk = volume::find_volume(&disks.handle, &VolumeRole::Disk(0).format_volume_name(reference))?;
    let disk = disk.ok_or_else(|| Error::not_found(format!("the system disk of domain {name} does not exist")))?;
    if disk.get_info().with_operation("reading a disk's size")?.capacity < size.disk_gib * GIB {
        disk.resize(size.disk_gib * GIB, 0)
            .with_operation(format_args!("growing the disk of {name}"))?;
    }
    // libvirt's vCPU calls reject a count that does not match the topology, and cannot change the topology.
    let flags = sys::VIR_DOMAIN_XML_INACTIVE | sys::VIR_DOMAIN_XML_SECURE;
    let mut xml = machine.domain.get_xml_desc(flags).parse_xml(name)?;
    xml.children.retain(|child| child.name != "currentMemory");
    let replacements = [
        ("memory", hardware::build_memory(size.memory_mib)),
        ("vcpu", Element::new("vcpu").with_text(size.cpus)),
        ("cpu/topology", hardware::build_topology(size.cpus)),
    ];
    for (path, replacement) in replacements {
        if let Some(element) = xml.find_mut(path) {
            *element = replacement;
        }
    }
    Domain::define_xml(host, &xml.to_string()).with_operation(format_args!("resizing {name}"))?;
    Ok(())
}

pub fn delete_machine(host: &Host, reference: &MachineRef) -> Result<()> {
    let mut machine = Machine::find(host, reference)?;
    if let Some(machine) = &mut machine {
        machine.set_power(Power::Off)?;
        machine.set_complete(false)?;
    }
    for (_, pool) in pool::list_owned_pools(host)?
        .iter()
        .filter(|(owner, _)| owner.id == reference.owner.id)
    {
        pool::start_pool(pool)?;
    }
    delete_volumes(host, reference.owner.id, Some(&reference.name))?;
    let flags = sys::VIR_DOMAIN_UNDEFINE_NVRAM
        | sys::VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
        | sys::VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA;
    let Some(machine) = machine else { return Ok(()) };
    machine
        .domain
        .undefine_flags(flags)
        .ignore_not_found(format_args!("deleting {}", reference.name))?;
    Ok(())
}

/// Deletes the volumes of `machine`, or of all machines. Volumes are matched by name, never by attachment to a domain.
/// Every pool is searched, since the settings may have changed.
pub fn delete_volumes(host: &Host, cluster: ClusterId, machine: Option<&str>) -> Result<()> {
    // An inactive external pool lists no volumes although they exist, so this fails for one.
    if let Some(name) = &host.settings.external_pool
        && pool::find_pool(host, name)?.is_some()
    {
        Pool::find_external(host)?;
    }
    for pool in pool::list_active_pools(host)? {
        for (name, volume) in volume::list_volumes(&pool)? {
            if let Some((owner_id, machine_name)) = names::parse_volume_name(&name)
                && owner_id == cluster
                && machine.is_none_or(|name| name == machine_name)
            {
                volume::delete_volume(&volume)?;
            }
        }
    }
    Ok(())
}

/// The log is a volume, so it can be read from a remote host too.
pub fn read_console(host: &Host, reference: &MachineRef, max_bytes: u32) -> Result<String> {
    Machine::get(host, reference)?;
    let mut tail = Vec::new();
    let consoles = Pool::ensure_for_consoles(host, &reference.owner)?;
    if let Some(log) = volume::find_volume(&consoles.handle, &VolumeRole::Console.format_volume_name(reference))? {
        let end = volume::get_file_size(&log)?;
        volume::download_range(host, &log, end.saturating_sub(max_bytes.into())..end, &mut tail)?;
    }
    Ok(tail.utf8_chunks().map(|chunk| chunk.valid()).collect())
}
