//! Groups hypervisors into layer 2 segments.

use ipnet::Ipv4Net;
use kprov_model::layout::{Machine, Subnet};

use super::context::ResolveContext;
use crate::file::NetworkSettings;

/// A network that kprov creates on one hypervisor, or the existing network that all other hypervisors share.
#[derive(Default)]
pub struct Segment {
    pub hypervisors: Vec<String>,
    /// Whether kprov creates the network.
    pub is_managed: bool,
    pub machine_count: usize,
    pub pinned_subnet: Option<Subnet>,
    /// `network.cidr`, or the segment's part of it.
    pub requested_cidr: Option<Ipv4Net>,
}

impl Segment {
    pub fn contains(&self, machine: &Machine) -> bool {
        self.hypervisors.contains(&machine.hypervisor)
    }

    pub fn get_pinned_cidr(&self) -> Option<Ipv4Net> {
        self.pinned_subnet.as_ref().map(|subnet| subnet.cidr)
    }

    /// Returns whether the pinned subnet is `cidr`, or is a managed subnet of `cidr`.
    pub fn is_pinned_within(&self, cidr: Ipv4Net) -> bool {
        self.get_pinned_cidr()
            .is_some_and(|pinned| pinned == cidr || self.is_managed && cidr.contains(&pinned))
    }
}

/// Returns the segments of `machines`. The first is the one that `settings` describes.
pub fn build_segments(settings: &NetworkSettings, machines: &[Machine], context: &ResolveContext<'_>) -> Vec<Segment> {
    let mut segments: Vec<Segment> = Vec::new();
    for machine in machines {
        let is_managed = context.get_capabilities(&machine.hypervisor).creates_networks;
        let index = segments
            .iter()
            .position(|segment| segment.contains(machine) || !is_managed && !segment.is_managed)
            .unwrap_or(segments.len());
        if index == segments.len() {
            segments.push(Segment {
                is_managed,
                ..Segment::default()
            });
        }
        let segment = &mut segments[index];
        segment.machine_count += 1;
        if !segment.contains(machine) {
            segment.hypervisors.push(machine.hypervisor.clone());
            if segment.pinned_subnet.is_none() {
                segment.pinned_subnet = context.pinned.and_then(|layout| layout.get_subnet(machine)).cloned();
            }
        }
    }
    segments.sort_by_key(|segment| {
        let matches_cidr = settings.cidr.is_some_and(|cidr| segment.is_pinned_within(cidr));
        let contains_range = segment
            .get_pinned_cidr()
            .is_some_and(|cidr| settings.range.is_some_and(|range| cidr.contains(&range.first)));
        (!matches_cidr, segment.is_managed, !contains_range)
    });
    segments[0].requested_cidr = settings.cidr;
    segments
}
