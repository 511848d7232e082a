//! Partitions the addresses of a node subnet by purpose.

use std::net::Ipv4Addr;

use ipnet::{IpAdd, IpSub, Ipv4AddrRange, Ipv4Net};
use kprov_core::net::AddressRange;
use kprov_core::{Error, Result};
use kprov_model::layout::Subnet;

use super::segments::Segment;
use crate::file::NetworkSettings;

/// On a managed network, the lower addresses are the gateway, seven for the provider, and the bake address.
pub const FIRST_MACHINE_OFFSET: u32 = 10;

pub struct AddressPlan {
    pub subnet: Subnet,
    /// The addresses that a machine may have.
    pub allowed_range: AddressRange,
    /// The addresses that kprov assigns. It is `None` on an existing network whose `range` is no longer specified.
    pub assignable_range: Option<AddressRange>,
    /// The key under `network` that determines `assignable_range`.
    pub assignable_range_key: &'static str,
    /// The addresses that no machine may have, each with a description of its owner.
    reservations: Vec<(AddressRange, &'static str)>,
}

impl AddressPlan {
    fn new(
        subnet: Subnet,
        allowed_range: AddressRange,
        assignable_range: Option<AddressRange>,
        assignable_range_key: &'static str,
    ) -> Self {
        let reservations = vec![
            (build_single_address_range(subnet.gateway), "the gateway"),
            (build_single_address_range(subnet.bake_address), "the image build VM"),
        ];
        Self {
            subnet,
            allowed_range,
            assignable_range,
            assignable_range_key,
            reservations,
        }
    }

    /// Returns the owner of the reservation that contains `address`.
    pub fn find_owner(&self, address: Ipv4Addr) -> Option<&'static str> {
        let (_, owner) = self.reservations.iter().find(|(range, _)| range.contains(address))?;
        Some(owner)
    }

    pub fn reserve_address(&mut self, address: Ipv4Addr, owner: &'static str) -> Result<()> {
        self.reserve_range(build_single_address_range(address), owner)
    }

    pub fn reserve_range(&mut self, range: AddressRange, owner: &'static str) -> Result<()> {
        const FIX: &str = "choose free addresses on the node network";
        let range_text = if range.first == range.last {
            range.first.to_string()
        } else {
            range.to_string()
        };
        for (reserved, other_owner) in &self.reservations {
            if reserved.contains(range.first) || range.contains(reserved.first) {
                let message = format!("{range_text} conflicts with an address reserved for {other_owner}");
                return Err(Error::bad_input(message).fix(FIX));
            }
        }
        if !contains_range(self.allowed_range, range) {
            return Err(Error::bad_input(format!("{range_text} is not within {}", self.allowed_range)).fix(FIX));
        }
        self.reservations.push((range, owner));
        Ok(())
    }

    /// Returns the addresses that kprov may assign, in ascending order.
    pub fn list_assignable_addresses(&self) -> impl DoubleEndedIterator<Item = Ipv4Addr> + Clone {
        self.assignable_range
            .into_iter()
            .flat_map(|range| Ipv4AddrRange::new(range.first, range.last))
            .filter(|address| self.find_owner(*address).is_none() && !self.subnet.nameservers.contains(address))
    }
}

/// Returns `None` if there is no `cidr`, which means that an existing network's DHCP server assigns the addresses.
pub fn build_address_plan(
    settings: &NetworkSettings,
    cidr: Option<Ipv4Net>,
    segment: &Segment,
) -> Result<Option<AddressPlan>> {
    let pinned = segment
        .pinned_subnet
        .as_ref()
        .filter(|subnet| Some(subnet.cidr) == cidr);
    if settings.cidr.is_none()
        && pinned.is_none()
        && let Some(key) = find_key_requiring_cidr(settings, segment)
    {
        return Err(build_missing_cidr_error(key).at(["network", key]));
    }
    let Some(cidr) = cidr else { return Ok(None) };
    let result = if segment.is_managed {
        plan_managed_network(settings, cidr, pinned)
    } else {
        plan_existing_network(settings, cidr, pinned)
    };
    let mut plan = result.map_err(|error| error.at(["network"]))?;
    if let Some(range) = settings.dhcp_range {
        plan.reserve_range(range, "the DHCP range")
            .map_err(|error| error.at(["network", "dhcp_range"]))?;
    }
    Ok(Some(plan))
}

pub fn build_missing_cidr_error(key: &str) -> Error {
    Error::bad_input(format!("`{key}` needs network.cidr")).fix(format!("set `network.cidr`, or remove `{key}`"))
}

fn find_key_requiring_cidr(settings: &NetworkSettings, segment: &Segment) -> Option<&'static str> {
    if settings.range.is_some() {
        Some("range")
    } else if settings.dhcp_range.is_some() {
        Some("dhcp_range")
    } else if settings.gateway.is_some() {
        Some("gateway")
    } else if settings.nameservers.is_some() && !segment.is_managed {
        Some("nameservers")
    } else {
        None
    }
}

fn plan_managed_network(settings: &NetworkSettings, cidr: Ipv4Net, pinned: Option<&Subnet>) -> Result<AddressPlan> {
    let host_range = get_host_range(cidr);
    let gateway = host_range.first;
    if settings.gateway.is_some_and(|specified| specified != gateway) {
        let error = Error::bad_input(format!("on a network that kprov creates, the gateway is {gateway}"));
        return Err(error.fix("remove `gateway`").at(["gateway"]));
    }
    let allowed_range = AddressRange {
        first: cidr.network().saturating_add(FIRST_MACHINE_OFFSET),
        last: host_range.last,
    };
    validate_range(settings, allowed_range)?;
    let subnet = Subnet {
        cidr,
        gateway,
        nameservers: resolve_nameservers(settings, pinned),
        bake_address: cidr.network().saturating_add(FIRST_MACHINE_OFFSET - 1),
    };
    Ok(match settings.range {
        Some(range) => AddressPlan::new(subnet, allowed_range, Some(range), "range"),
        None => AddressPlan::new(subnet, allowed_range, Some(allowed_range), "cidr"),
    })
}

fn plan_existing_network(settings: &NetworkSettings, cidr: Ipv4Net, pinned: Option<&Subnet>) -> Result<AddressPlan> {
    let allowed_range = get_host_range(cidr);
    let gateway = settings
        .gateway
        .or(pinned.map(|subnet| subnet.gateway))
        .unwrap_or(allowed_range.first);
    if !allowed_range.contains(gateway) {
        let error = Error::bad_input(format!("{gateway} is not a host address in {cidr}"));
        return Err(error.fix("use the address of the network's router").at(["gateway"]));
    }
    validate_range(settings, allowed_range)?;
    let last_address = settings.range.map(|range| range.last);
    let Some(bake_address) = last_address.or(pinned.map(|subnet| subnet.bake_address)) else {
        let error = Error::bad_input("on an existing network, `cidr` needs a `range` of free addresses")
            .fix("add `range: FIRST-LAST`, or remove `cidr` to use the network's DHCP server");
        return Err(error.at(["cidr"]));
    };
    let nameservers = resolve_nameservers(settings, pinned);
    if bake_address == gateway || nameservers.contains(&bake_address) {
        let message = format!("the last address, {bake_address}, is the gateway or a DNS server");
        let fix = "end the range with a free address: the image build VM uses it";
        return Err(Error::bad_input(message).fix(fix).at(["range"]));
    }
    let subnet = Subnet {
        cidr,
        gateway,
        nameservers,
        bake_address,
    };
    Ok(AddressPlan::new(subnet, allowed_range, settings.range, "range"))
}

fn resolve_nameservers(settings: &NetworkSettings, pinned: Option<&Subnet>) -> Vec<Ipv4Addr> {
    let pinned = pinned.map(|subnet| &subnet.nameservers);
    settings.nameservers.as_ref().or(pinned).cloned().unwrap_or_default()
}

fn validate_range(settings: &NetworkSettings, allowed_range: AddressRange) -> Result<()> {
    if let Some(range) = settings.range
        && !contains_range(allowed_range, range)
    {
        let error = Error::bad_input(format!("{range} is not within {allowed_range}"));
        return Err(error.fix("change `range` or `cidr`").at(["range"]));
    }
    Ok(())
}

fn get_host_range(cidr: Ipv4Net) -> AddressRange {
    AddressRange {
        first: cidr.network().saturating_add(1),
        last: cidr.broadcast().saturating_sub(1),
    }
}

fn build_single_address_range(address: Ipv4Addr) -> AddressRange {
    AddressRange {
        first: address,
        last: address,
    }
}

fn contains_range(outer: AddressRange, inner: AddressRange) -> bool {
    outer.contains(inner.first) && outer.contains(inner.last)
}
