//! The inputs of the resolver, other than the spec.

use std::collections::{BTreeMap, HashMap};

use ipnet::Ipv4Net;
use kprov_core::provider::{Capabilities, Hypervisor};
use kprov_model::layout::{Layout, Machine};

/// The environment in which a spec is resolved.
#[derive(Clone, Copy, Debug)]
pub struct ResolveContext<'a> {
    /// The layout of the existing cluster. A key that the spec omits keeps its value from this layout.
    pub pinned: Option<&'a Layout>,
    /// An entry for each of the spec's hypervisors, by name.
    pub hypervisors: &'a BTreeMap<String, HypervisorInfo>,
    /// The CIDRs that the host and other clusters use.
    pub taken_ranges: &'a [Ipv4Net],
}

/// What is known of one hypervisor.
#[derive(Clone, Debug, Default)]
pub struct HypervisorInfo {
    /// The features that its backend supports.
    pub capabilities: Capabilities,
    /// Its capacity and its CIDRs in use, or `None` if it was not contacted.
    pub description: Option<Hypervisor>,
}

impl ResolveContext<'_> {
    pub(super) fn get_capabilities(&self, hypervisor: &str) -> &Capabilities {
        &self.hypervisors[hypervisor].capabilities
    }
}

/// Returns the machines of `layout` by name.
pub fn index_machines(layout: Option<&Layout>) -> HashMap<&str, &Machine> {
    layout
        .iter()
        .flat_map(|layout| &layout.machines)
        .map(|machine| (machine.name.as_str(), machine))
        .collect()
}
