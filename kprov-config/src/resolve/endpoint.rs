//! Selects the control plane endpoint, and reserves its address.

use std::net::Ipv4Addr;

use kprov_core::{Error, Result};
use kprov_model::layout::{Endpoint, Layout, Service};

use super::address_plan::AddressPlan;
use crate::file::{EndpointKind, EndpointSetting};
use crate::spec::Spec;

/// A virtual IP that [`reserve_endpoint`] has yet to allocate.
const UNALLOCATED_VIRTUAL_IP: Endpoint = Endpoint::VirtualIp(Ipv4Addr::UNSPECIFIED);

pub fn select_endpoint(spec: &Spec, pinned: Option<&Layout>) -> Result<Endpoint> {
    let pinned = pinned.map(|layout| layout.endpoint);
    let control_plane_count = spec.file.count_control_planes();
    let requires_load_balancer = spec.profile.required_services.contains(&Service::Balancer);
    let endpoint = match spec.file.endpoint {
        Some(EndpointSetting::Address { address }) => Endpoint::Address(address),
        Some(EndpointSetting::VirtualIp { address }) => Endpoint::VirtualIp(address),
        Some(EndpointSetting::Named(EndpointKind::VirtualIp)) => match pinned {
            Some(endpoint @ Endpoint::VirtualIp(_)) => endpoint,
            _ => UNALLOCATED_VIRTUAL_IP,
        },
        Some(EndpointSetting::Named(EndpointKind::Direct)) if control_plane_count != 1 => {
            let message = format!("`direct` needs exactly 1 control plane, and the cluster has {control_plane_count}");
            return Err(Error::bad_input(message)
                .fix("use haproxy or floating")
                .at(["endpoint"]));
        }
        Some(EndpointSetting::Named(EndpointKind::Direct)) => Endpoint::Direct,
        Some(EndpointSetting::Named(EndpointKind::Haproxy)) => Endpoint::Haproxy,
        None => match pinned {
            Some(endpoint) if endpoint != Endpoint::Direct => endpoint,
            _ if control_plane_count == 1 && !requires_load_balancer => Endpoint::Direct,
            _ => Endpoint::Haproxy,
        },
    };
    Ok(endpoint)
}

/// Allocates a virtual IP if `endpoint` needs one, and reserves the endpoint's address in `plan`.
pub fn reserve_endpoint(
    mut endpoint: Endpoint,
    plan: Option<&mut AddressPlan>,
    pinned: Option<&Layout>,
) -> Result<Endpoint> {
    if endpoint == UNALLOCATED_VIRTUAL_IP {
        endpoint = Endpoint::VirtualIp(allocate_virtual_ip(plan.as_deref(), pinned)?);
    }
    let Some(plan) = plan else { return Ok(endpoint) };
    let address = match endpoint {
        Endpoint::VirtualIp(address) => address,
        // An external load balancer may be on another subnet.
        Endpoint::Address(address) if plan.subnet.cidr.contains(&address) => address,
        _ => return Ok(endpoint),
    };
    plan.reserve_address(address, "the control plane endpoint")
        .map_err(|error| error.at(["endpoint"]))?;
    Ok(endpoint)
}

fn allocate_virtual_ip(plan: Option<&AddressPlan>, pinned: Option<&Layout>) -> Result<Ipv4Addr> {
    let pinned_machines = pinned.map(|layout| layout.machines.as_slice()).unwrap_or_default();
    let is_free = |address: &Ipv4Addr| pinned_machines.iter().all(|machine| machine.address != Some(*address));
    plan.and_then(|plan| plan.list_assignable_addresses().rfind(is_free))
        .ok_or_else(|| {
            Error::bad_input("cannot allocate a virtual IP: no known address is free")
                .fix("set `endpoint: { floating: ADDRESS }`, with a free address on the node network")
                .at(["endpoint"])
        })
}
