//! A domain that carries a cluster's owner tag in its metadata.

use std::net::Ipv4Addr;

use kprov_core::id::Owner;
use kprov_core::provider::{MachineInfo, MachineRef, Power};
use kprov_core::xml::Element;
use kprov_core::{Error, Result};
use virt::domain::Domain;
use virt::error::ErrorNumber;
use virt::sys;

use crate::connection::{Host, LibvirtResultExt, XmlResultExt};
use crate::names;

const NAMESPACE: &str = "urn:kprov:libvirt:1";
const METADATA: i32 = sys::VIR_DOMAIN_METADATA_ELEMENT as i32;
/// Any power state is at most two transitions from any other. More are needed only if another client changes the state
/// concurrently.
const MAX_POWER_TRANSITIONS: usize = 5;

/// Builds the `<metadata>` element of a new domain, with the owner tag.
pub fn build_metadata(machine: &MachineRef) -> Element {
    Element::new("metadata").with_child(build_owner_tag(
        Element::new("kprov:machine").with_attribute("xmlns:kprov", NAMESPACE),
        machine,
        false,
    ))
}

fn build_owner_tag(element: Element, machine: &MachineRef, complete: bool) -> Element {
    let MachineRef { owner, name } = machine;
    element
        .with_attribute("cluster-id", owner.id)
        .with_attribute("cluster", &owner.name)
        .with_attribute("name", name)
        .with_attribute("complete", complete)
}

fn parse_machine_ref(owner_tag: &Element) -> Option<MachineRef> {
    let owner = Owner {
        id: owner_tag.parse_value("@cluster-id")?,
        name: owner_tag.find_value("@cluster")?.to_owned(),
    };
    let name = owner_tag.find_value("@name")?.to_owned();
    Some(MachineRef { owner, name })
}

#[derive(Debug)]
pub struct Machine {
    pub domain: Domain,
    pub reference: MachineRef,
    pub complete: bool,
}

impl Machine {
    /// Lists the machines of all clusters.
    pub fn list_all(host: &Host) -> Result<Vec<Self>> {
        let domains = host.list_all_domains(0).with_operation("listing domains")?;
        domains
            .into_iter()
            .filter_map(|domain| Self::from_tagged_domain(domain).transpose())
            .collect()
    }

    pub fn find(host: &Host, machine: &MachineRef) -> Result<Option<Self>> {
        Ok(Self::find_domain(host, machine)?
            .map(Self::from_tagged_domain)
            .transpose()?
            .flatten())
    }

    pub fn get(host: &Host, machine: &MachineRef) -> Result<Self> {
        Self::find(host, machine)?.ok_or_else(|| build_not_found_error(machine))
    }

    /// Finds the domain that has the UUID of `machine`, with or without an owner tag.
    pub fn find_domain(host: &Host, machine: &MachineRef) -> Result<Option<Domain>> {
        Domain::lookup_by_uuid(host, machine.uuid()).ignore_not_found(format_args!("looking up {}", machine.name))
    }

    /// Returns `None` unless `domain` has an owner tag that matches its UUID.
    pub fn from_tagged_domain(domain: Domain) -> Result<Option<Self>> {
        let owner_tag = domain
            .get_metadata(METADATA, Some(NAMESPACE), 0)
            .parse_xml_if_found("a domain's metadata")?;
        let Some(owner_tag) = owner_tag else { return Ok(None) };
        let Some(reference) = parse_machine_ref(&owner_tag) else {
            return Ok(None);
        };
        // A manual copy has the owner tag, but another UUID.
        if domain.get_uuid().ok() != Some(reference.uuid()) {
            return Ok(None);
        }
        let complete = owner_tag.find_value("@complete") == Some("true");
        Ok(Some(Self {
            domain,
            reference,
            complete,
        }))
    }

    /// Updates the owner tag. The domain must be shut off.
    pub fn set_complete(&mut self, complete: bool) -> Result<()> {
        let owner_tag = build_owner_tag(Element::new("machine"), &self.reference, complete).to_string();
        let result = self
            .domain
            .set_metadata(METADATA, Some(&owner_tag), Some("kprov"), Some(NAMESPACE), 0);
        result.ignore_not_found(format_args!("updating the metadata of domain {}", self.reference.name))?;
        self.complete = complete;
        Ok(())
    }

    pub fn get_info(&self, host: &Host) -> Result<MachineInfo> {
        let power = self.get_power()?;
        let has_dynamic_address = power == Power::On && !host.settings.creates_networks();
        let address = if has_dynamic_address {
            self.find_address()?
        } else {
            None
        };
        Ok(MachineInfo {
            machine: self.reference.clone(),
            complete: self.complete,
            power,
            address,
            snapshots: self.list_snapshots()?,
        })
    }

    fn list_snapshots(&self) -> Result<Vec<String>> {
        let snapshots = self
            .domain
            .list_all_snapshots(0)
            .ignore_not_found("listing snapshots")?
            .unwrap_or_default();
        let mut snapshot_names: Vec<_> = snapshots
            .iter()
            .filter_map(|snapshot| names::parse_snapshot_name(&snapshot.get_name().ok()?))
            .collect();
        snapshot_names.sort();
        Ok(snapshot_names)
    }

    /// Looks up the machine's MAC in the DHCP leases, the guest agent and the host's ARP table.
    fn find_address(&self) -> Result<Option<Ipv4Addr>> {
        let xml = self
            .domain
            .get_xml_desc(0)
            .parse_xml_if_found(&self.reference.name)?
            .unwrap_or_default();
        let mac = xml.find_value("devices/interface/mac@address");
        let sources = [
            sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE,
            sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_AGENT,
            sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_ARP,
        ];
        Ok(sources
            .into_iter()
            // libvirt returns an error for a source that the domain does not have.
            .flat_map(|source| self.domain.interface_addresses(source, 0).unwrap_or_default())
            .filter(|interface| Some(interface.hwaddr.as_str()) == mac)
            .flat_map(|interface| interface.addrs)
            .filter_map(|address| address.addr.parse::<Ipv4Addr>().ok())
            .find(|address| !address.is_link_local()))
    }

    /// A domain that was undefined while running disappears when it stops, and counts as shut off.
    fn get_state(&self) -> Result<sys::virDomainState> {
        let state = self
            .domain
            .get_state()
            .ignore_not_found(format_args!("reading the state of {}", self.reference.name))?;
        Ok(state.map_or(sys::VIR_DOMAIN_SHUTOFF, |(state, _reason)| state))
    }

    pub fn get_power(&self) -> Result<Power> {
        self.get_state().map(convert_state)
    }

    pub fn set_power(&self, desired: Power) -> Result<()> {
        let domain = &self.domain;
        let name = &self.reference.name;
        for _ in 0..MAX_POWER_TRANSITIONS {
            let state = self.get_state()?;
            let result = match (convert_state(state), desired) {
                (Power::Off, Power::Off) => return self.remove_managed_save(),
                (power, _) if power == desired => return Ok(()),
                (_, Power::Off) => domain.destroy().map(|()| 0),
                (Power::Off, Power::On) => domain.create(),
                (Power::Off, Power::Paused) => domain.create_with_flags(sys::VIR_DOMAIN_START_PAUSED),
                (Power::On, _) => domain.suspend(),
                (Power::Paused, _) if state == sys::VIR_DOMAIN_PMSUSPENDED => domain.pm_wakeup(0),
                // A crashed guest cannot resume, so it is destroyed and then started again.
                (Power::Paused, _) => domain.resume().or_else(|error| match error.code() {
                    ErrorNumber::InternalError | ErrorNumber::OperationFailed => domain.destroy().map(|()| 0),
                    _ if state == sys::VIR_DOMAIN_CRASHED => domain.destroy().map(|()| 0),
                    _ => Err(error),
                }),
            };
            if let Err(error) =
                result.with_operation(format_args!("setting the power state of domain {name} to {desired}"))
                && self.get_state()? == state
            {
                return Err(add_start_help(error));
            }
        }
        Err(Error::failed(format!(
            "domain {name} is not {desired} after {MAX_POWER_TRANSITIONS} power state changes"
        ))
        .fix(format!("see `virsh domstate --reason {name}`")))
    }

    /// libvirt creates a managed save image when the host shuts down, and would resume from it.
    fn remove_managed_save(&self) -> Result<()> {
        let name = &self.reference.name;
        let has_image = self
            .domain
            .has_managed_save(0)
            .ignore_not_found(format_args!("looking up the managed save image of domain {name}"))?;
        if has_image == Some(true) {
            self.domain
                .managed_save_remove(0)
                .ignore_not_found(format_args!("removing the managed save image of domain {name}"))?;
        }
        Ok(())
    }
}

fn convert_state(state: sys::virDomainState) -> Power {
    match state {
        sys::VIR_DOMAIN_SHUTOFF => Power::Off,
        sys::VIR_DOMAIN_PAUSED | sys::VIR_DOMAIN_CRASHED | sys::VIR_DOMAIN_PMSUSPENDED => Power::Paused,
        _ => Power::On,
    }
}

fn build_not_found_error(machine: &MachineRef) -> Error {
    Error::not_found(format!(
        "cluster {} has no machine {}",
        machine.owner.name, machine.name
    ))
}

fn add_start_help(error: Error) -> Error {
    if error.message.contains("bridge-helper") {
        error.fix("add `allow BRIDGE` to /etc/qemu/bridge.conf, and make qemu-bridge-helper setuid root")
    } else if error.message.contains("Permission denied") {
        error.fix("give QEMU's user search permission on every directory in the path (chmod o+x), or change `pool_dir`")
    } else {
        error
    }
}
