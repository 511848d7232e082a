//! Plans the WireGuard overlay between machines on different segments.

use kprov_core::provider::{Capabilities, Reach};
use kprov_core::{Error, Result};
use kprov_model::layout::{Machine, Overlay};

use super::context::{ResolveContext, index_machines};
use super::segments::Segment;

/// Selects the hub: a machine that is reachable from every other segment, directly or through a published port.
pub fn select_overlay(
    machines: &[Machine],
    segments: &[Segment],
    egress: bool,
    context: &ResolveContext<'_>,
) -> Result<Overlay> {
    if !egress {
        let error = build_overlay_error(segments, "egress is disabled");
        return Err(error
            .fix("remove `network.egress`, or use one hypervisor")
            .at(["network", "egress"]));
    }

    let pinned_machines = index_machines(context.pinned);
    let pinned_overlay = context.pinned.and_then(|layout| layout.network.overlay.as_ref());
    let is_pinned_hub = |machine: &&Machine| pinned_overlay.is_some_and(|overlay| overlay.hub == machine.name);
    let candidates = machines.iter().filter(is_pinned_hub).chain(machines);

    let is_reachable = |hub: &&Machine| {
        let destination = context.get_capabilities(&hub.hypervisor);
        segments
            .iter()
            .filter(|segment| !segment.contains(hub))
            .all(|segment| can_connect(context.get_capabilities(&segment.hypervisors[0]), destination))
    };
    if let Some(hub) = candidates.clone().find(is_reachable) {
        return Ok(Overlay {
            hub: hub.name.clone(),
            published: false,
        });
    }

    for hub in candidates {
        // The interface for a published port is created with the machine, so an existing machine cannot get one.
        let is_new = !pinned_machines.contains_key(hub.name.as_str());
        let is_published = is_pinned_hub(&hub) && pinned_overlay.is_some_and(|overlay| overlay.published);
        if context.get_capabilities(&hub.hypervisor).publishes_at.is_some() && (is_new || is_published) {
            return Ok(Overlay {
                hub: hub.name.clone(),
                published: true,
            });
        }
    }
    Err(
        build_overlay_error(segments, "no machine is reachable from every hypervisor")
            .fix("use a routed network on one hypervisor, or add a machine on a hypervisor with a public address")
            .at(["hypervisors"]),
    )
}

fn build_overlay_error(segments: &[Segment], reason: &str) -> Error {
    let names: Vec<&str> = segments.iter().map(|segment| segment.hypervisors[0].as_str()).collect();
    let names = names.join(" and ");
    Error::bad_input(format!("cannot create the WireGuard overlay between {names}: {reason}"))
}

/// Returns whether the guests of `source` can open connections to the guests of `destination`.
fn can_connect(source: &Capabilities, destination: &Capabilities) -> bool {
    if !destination.creates_networks {
        return true;
    }
    match destination.reached_from {
        Reach::Anywhere => true,
        Reach::ThisHost => source.dials_from_this_host,
        Reach::Nowhere => false,
    }
}
