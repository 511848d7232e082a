//! Resolves the network: a subnet for each segment, and the addresses of each machine.

use std::collections::BTreeMap;

use ipnet::IpSub;
use kprov_core::net::AddressRange;
use kprov_core::{Error, Result};
use kprov_model::addons::LoadBalancerRequest;
use kprov_model::layout::{Endpoint, Machine, Network};

use super::address_plan::{AddressPlan, build_address_plan};
use super::context::ResolveContext;
use super::endpoint::reserve_endpoint;
use super::segments::{Segment, build_segments};
use super::{addresses, cidr_division, cidr_selection, overlay};
use crate::file::NetworkSettings;
use crate::spec::Spec;

const DEFAULT_DOMAIN: &str = "k8s.test";
/// The number of addresses at the top of a subnet that are left for service hosts.
const SERVICE_HOST_ADDRESS_COUNT: u32 = 8;
/// The size of the default LoadBalancer range, which is below the service hosts.
const LOAD_BALANCER_ADDRESS_COUNT: u32 = 32;

/// Assigns the addresses of `machines`. Returns the network, and `endpoint` with its address allocated.
pub fn resolve_network(
    spec: &Spec,
    mut endpoint: Endpoint,
    load_balancer: Option<&LoadBalancerRequest>,
    machines: &mut [Machine],
    context: &ResolveContext<'_>,
) -> Result<(Network, Endpoint), Vec<Error>> {
    let settings = &spec.file.network;
    let pinned = context.pinned.map(|layout| &layout.network);
    let mut segments = build_segments(settings, machines, context);
    if spec.hypervisors.len() > 1 {
        cidr_division::divide_cidr(settings, &mut segments, machines, pinned).map_err(|error| vec![error])?;
    }
    let cidrs = cidr_selection::select_cidrs(settings, &spec.profile, &segments, machines, context)?;
    let egress = settings.egress.or(pinned.map(|pinned| pinned.egress)).unwrap_or(true);

    let mut errors = Vec::new();
    let mut overlay = None;
    if segments.len() > 1 {
        match overlay::select_overlay(machines, &segments, egress, context) {
            Ok(selected) => overlay = Some(selected),
            Err(error) => errors.push(error),
        }
        errors.extend(validate_overlay_support(
            spec,
            endpoint,
            load_balancer,
            machines,
            &segments,
        ));
    }

    // Of the address settings, only `nameservers` applies to the segments after the first.
    let shared_settings = NetworkSettings {
        nameservers: settings.nameservers.clone(),
        ..NetworkSettings::default()
    };
    let mut subnets = BTreeMap::new();
    let mut load_balancers = Vec::new();
    for (index, (segment, cidr)) in segments.iter().zip(cidrs.nodes).enumerate() {
        let segment_settings = if index == 0 { settings } else { &shared_settings };
        let result = build_address_plan(segment_settings, cidr, segment).and_then(|mut plan| {
            let has_first_control_plane = segment.contains(&machines[0]);
            if has_first_control_plane {
                if let Some(request) = load_balancer {
                    load_balancers = reserve_load_balancer_ranges(request, plan.as_mut())
                        .map_err(|error| error.at(["addons", &request.addon, "addresses"]))?;
                }
                endpoint = reserve_endpoint(endpoint, plan.as_mut(), context.pinned)?;
            }
            Ok(plan)
        });
        let members = machines
            .iter_mut()
            .filter(|machine| segment.contains(machine))
            .collect();
        match result {
            Ok(Some(plan)) => {
                errors.extend(addresses::assign_addresses(members, &plan, context.pinned));
                for hypervisor in &segment.hypervisors {
                    subnets.insert(hypervisor.clone(), plan.subnet.clone());
                }
            }
            Ok(None) => errors.extend(addresses::reject_static_addresses(members)),
            Err(error) => errors.push(error),
        }
    }
    if let Err(error) = addresses::assign_pod_subnets(machines, cidrs.pods, context.pinned) {
        errors.push(error);
    }
    if !errors.is_empty() {
        return Err(errors);
    }

    let domain = settings.domain.as_ref().or(pinned.map(|pinned| &pinned.domain));
    let domain = domain.map_or(DEFAULT_DOMAIN, String::as_str);
    let zone = match pinned {
        Some(pinned) if pinned.domain == domain => pinned.zone.clone(),
        _ => format!("{}.{domain}", spec.name),
    };
    let network = Network {
        subnets,
        domain: domain.to_owned(),
        zone,
        pod_cidr: cidrs.pods,
        service_cidr: cidrs.services,
        egress,
        overlay,
        load_balancers,
        dhcp_range: settings.dhcp_range,
    };
    Ok((network, endpoint))
}

/// Returns an error for each feature that cannot work across several segments.
fn validate_overlay_support(
    spec: &Spec,
    endpoint: Endpoint,
    load_balancer: Option<&LoadBalancerRequest>,
    machines: &[Machine],
    segments: &[Segment],
) -> Vec<Error> {
    let build_arp_error = |members: &str| {
        Error::bad_input(format!(
            "the {members} are on several networks, and the WireGuard overlay does not carry ARP"
        ))
    };
    let mut errors = Vec::new();
    if matches!(endpoint, Endpoint::VirtualIp(_)) {
        errors.push(
            build_arp_error("machines")
                .fix("use `endpoint: haproxy`")
                .at(["endpoint"]),
        );
    }
    let has_node = |segment: &&Segment| {
        machines
            .iter()
            .any(|machine| machine.is_node() && segment.contains(machine))
    };
    if let Some(request) = load_balancer
        && segments.iter().filter(has_node).count() > 1
    {
        let error = build_arp_error("nodes").fix("put the nodes on one network");
        errors.push(error.at(["addons", &request.addon]));
    }
    if spec.profile.uses_ignition() {
        let message = format!("cannot configure the WireGuard overlay on {} nodes", spec.profile.name);
        let error = Error::bad_input(message).fix("put every hypervisor on one existing network");
        errors.push(error.at(["hypervisors"]));
    }
    errors
}

/// Reserves the requested ranges, or a default range, for Services of type LoadBalancer.
fn reserve_load_balancer_ranges(
    request: &LoadBalancerRequest,
    plan: Option<&mut AddressPlan>,
) -> Result<Vec<AddressRange>> {
    let mut ranges = request.addresses.clone();
    if ranges.is_empty() {
        let default_range = plan
            .as_deref()
            .and_then(find_default_load_balancer_range)
            .ok_or_else(|| {
                Error::bad_input("cannot allocate a range for LoadBalancer Services: no known range is free")
                    .fix("set `addresses` to a free range")
            })?;
        ranges.push(default_range);
    }
    if let Some(plan) = plan {
        for range in &ranges {
            plan.reserve_range(*range, "LoadBalancer Services")?;
        }
    }
    Ok(ranges)
}

fn find_default_load_balancer_range(plan: &AddressPlan) -> Option<AddressRange> {
    let assignable = plan.assignable_range?;
    let last = assignable.last.saturating_sub(SERVICE_HOST_ADDRESS_COUNT);
    let first = last.saturating_sub(LOAD_BALANCER_ADDRESS_COUNT - 1);
    if first <= assignable.first {
        return None;
    }
    Some(AddressRange { first, last })
}
