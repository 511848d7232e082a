//! Selects node, pod and Service CIDRs that overlap neither each other nor a CIDR in use.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kprov_core::Error;
use kprov_model::distro::DistroProfile;
use kprov_model::layout::Machine;

use super::address_plan::FIRST_MACHINE_OFFSET;
use super::context::ResolveContext;
use super::segments::Segment;
use crate::cidr::{cidrs_overlap, compute_pod_cidr_prefix, compute_prefix};
use crate::file::NetworkSettings;

/// The supernets of default node CIDRs. They cover each private block, and avoid the usual CIDRs of routers, container
/// engines and hypervisors.
const NODE_SUPERNETS: [Ipv4Net; 4] = [
    Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 200, 0), 21),
    Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 208, 0), 20),
    Ipv4Net::new_assert(Ipv4Addr::new(172, 28, 0, 0), 15),
    Ipv4Net::new_assert(Ipv4Addr::new(10, 208, 0, 0), 15),
];

pub struct ClusterCidrs {
    /// One for each segment. It is `None` if an existing network's DHCP server assigns the addresses.
    pub nodes: Vec<Option<Ipv4Net>>,
    pub pods: Ipv4Net,
    pub services: Ipv4Net,
}

#[derive(Clone, Copy)]
struct CidrRequest {
    /// The key under `network`.
    key: &'static str,
    specified: Option<Ipv4Net>,
    pinned: Option<Ipv4Net>,
    /// The host is expected to have a route to an existing network, so that is no conflict.
    is_existing_network: bool,
}

pub fn select_cidrs(
    settings: &NetworkSettings,
    profile: &DistroProfile,
    segments: &[Segment],
    machines: &[Machine],
    context: &ResolveContext<'_>,
) -> Result<ClusterCidrs, Vec<Error>> {
    let pinned = context.pinned.map(|layout| &layout.network);
    let pod_request = CidrRequest {
        key: "pod_cidr",
        specified: settings.pod_cidr,
        pinned: pinned.map(|network| network.pod_cidr),
        is_existing_network: false,
    };
    let service_request = CidrRequest {
        key: "service_cidr",
        specified: settings.service_cidr,
        pinned: pinned.map(|network| network.service_cidr),
        is_existing_network: false,
    };
    let node_requests = segments.iter().map(build_node_request);
    let requests: Vec<CidrRequest> = node_requests.chain([pod_request, service_request]).collect();
    let mut allocator = CidrAllocator::new(&requests, context);

    let services = allocator.select_cidr(service_request, profile.service_cidrs.iter().copied());
    let pod_prefix = compute_pod_cidr_prefix(machines.iter().filter(|machine| machine.is_node()).count());
    let widen_cidr = |cidr: &Ipv4Net| Ipv4Net::new_assert(cidr.addr(), cidr.prefix_len().min(pod_prefix)).trunc();
    let pods = allocator.select_cidr(pod_request, profile.pod_cidrs.iter().map(widen_cidr));
    let nodes = segments
        .iter()
        .map(|segment| allocator.select_cidr(build_node_request(segment), list_node_cidr_candidates(segment)))
        .collect();
    match (pods, services) {
        (Some(pods), Some(services)) if allocator.errors.is_empty() => Ok(ClusterCidrs { nodes, pods, services }),
        _ => Err(allocator.errors),
    }
}

fn build_node_request(segment: &Segment) -> CidrRequest {
    CidrRequest {
        key: "cidr",
        specified: segment.requested_cidr,
        pinned: segment.get_pinned_cidr(),
        is_existing_network: !segment.is_managed,
    }
}

fn list_node_cidr_candidates(segment: &Segment) -> impl Iterator<Item = Ipv4Net> {
    let prefix = compute_prefix(FIRST_MACHINE_OFFSET as usize + segment.machine_count + 2).min(24);
    NODE_SUPERNETS
        .into_iter()
        .filter_map(move |supernet| supernet.subnets(prefix).ok())
        .flatten()
}

struct CidrAllocator {
    /// The CIDRs that the host, the hypervisors and other clusters use.
    external_cidrs: Vec<Ipv4Net>,
    /// The cluster's CIDRs, each with its key under `network`.
    allocated_cidrs: Vec<(&'static str, Ipv4Net)>,
    errors: Vec<Error>,
}

impl CidrAllocator {
    /// Creates an allocator that has allocated the pinned and the specified CIDRs of `requests`.
    fn new(requests: &[CidrRequest], context: &ResolveContext<'_>) -> Self {
        let mut external_cidrs = context.taken_ranges.to_vec();
        for description in context
            .hypervisors
            .values()
            .filter_map(|info| info.description.as_ref())
        {
            external_cidrs.extend(&description.taken_ranges);
        }
        // A route shorter than /8 is a default route, or a VPN's half of one.
        external_cidrs.retain(|cidr| cidr.prefix_len() >= 8);
        external_cidrs.retain(|cidr| requests.iter().all(|request| request.pinned != Some(*cidr)));
        let mut allocator = Self {
            external_cidrs,
            allocated_cidrs: Vec::new(),
            errors: Vec::new(),
        };

        // Pinned CIDRs are first, so that an error refers to the CIDR that changed.
        for request in requests {
            if let Some(pinned) = request.pinned
                && request.specified.is_none_or(|specified| specified == pinned)
            {
                allocator.allocated_cidrs.push((request.key, pinned));
            }
        }
        for request in requests {
            if let Some(specified) = request.specified
                && request.pinned != Some(specified)
            {
                allocator.allocate_specified(specified, request);
            }
        }
        allocator
    }

    fn allocate_specified(&mut self, cidr: Ipv4Net, request: &CidrRequest) {
        if let Some(conflict) = self.describe_conflict(cidr, request) {
            let error = Error::bad_input(format!("{cidr} overlaps {conflict}"))
                .fix("change the CIDR, or omit the key to use a free default");
            self.errors.push(error.at(["network", request.key]));
        }
        self.allocated_cidrs.push((request.key, cidr));
    }

    /// Returns the specified or the pinned CIDR, or else allocates the first of `defaults` that has no conflict. An
    /// existing network has no default.
    fn select_cidr(&mut self, request: CidrRequest, mut defaults: impl Iterator<Item = Ipv4Net>) -> Option<Ipv4Net> {
        let fixed_cidr = request.specified.or(request.pinned);
        if fixed_cidr.is_some() || request.is_existing_network {
            return fixed_cidr;
        }
        let Some(cidr) = defaults.find(|cidr| self.describe_conflict(*cidr, &request).is_none()) else {
            let error = Error::bad_input("every default CIDR overlaps a range that is in use")
                .fix("set a CIDR that `ip route` does not list");
            self.errors.push(error.at(["network", request.key]));
            return None;
        };
        self.allocated_cidrs.push((request.key, cidr));
        Some(cidr)
    }

    /// Describes the first CIDR that `cidr` overlaps.
    fn describe_conflict(&self, cidr: Ipv4Net, request: &CidrRequest) -> Option<String> {
        if let Some((key, other)) = self
            .allocated_cidrs
            .iter()
            .find(|(_, other)| cidrs_overlap(cidr, *other))
        {
            return Some(format!("network.{key}, {other}"));
        }
        if request.is_existing_network {
            return None;
        }
        let other = self.external_cidrs.iter().find(|other| cidrs_overlap(cidr, **other))?;
        Some(format!("{other}, which the host or another cluster uses"))
    }
}
