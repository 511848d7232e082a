//! Merges a selected spec into the cluster's state.

use kprov_core::{Provider, Result};
use kprov_model::layout::Layout;
use serde_json::Value;

use super::addresses;
use super::changes::validate_changes;
use super::observe::observe_all;
use super::request::Access;
use super::select::Selection;
use crate::engine::Engine;
use crate::hypervisors::{Observations, list_machines};
use crate::node_image::format_bake_name;
use crate::state::State;
use crate::teardown::delete_resources;

/// Observes the hypervisors, and returns the state that the spec asks for. The state is not saved yet.
pub async fn resolve_desired_state(
    engine: &Engine,
    selection: &mut Selection,
    access: Access,
) -> Result<(State, Observations)> {
    if let Some(stored) = &selection.stored {
        stored.require_finished()?;
    }
    let mut observations = observe_all(selection).await?;
    if let Some(stored) = &mut selection.stored {
        release_lost_ranges(stored, &mut observations, access).await?;
    }
    let spec = selection.spec.to_stored();
    let binding_state = selection
        .stored
        .as_ref()
        .filter(|stored| is_binding(stored, &spec, &observations));
    let layout = selection.resolve_layout(Some(&observations), binding_state.is_some())?;
    let layout = resolve_release(engine, selection, layout).await?;

    let mut state = if let Some(stored) = binding_state {
        let errors = validate_changes(stored, &layout, selection.spec.get_distro().as_ref(), &observations);
        if !errors.is_empty() {
            return Err(selection.spec.explain_errors(errors));
        }
        let mut state = stored.clone();
        state.set_desired_layout(spec, layout);
        state
    } else {
        if let (Some(stored), Access::Write) = (&selection.stored, access) {
            delete_resources(engine, &selection.directory, &stored.get_owner(), &observations).await?;
        }
        for observed in observations.values_mut() {
            observed.inventory = Default::default();
        }
        State::new(spec, layout)
    };
    for machine in &state.layout.machines {
        if let Ok(description) = &observations[&machine.hypervisor].description {
            state
                .hypervisors
                .entry(machine.hypervisor.clone())
                .or_insert_with(|| description.identity.clone());
        }
    }
    state.source = selection.source.clone().or(state.source);
    let conflicts = addresses::check_other_clusters(engine, &state, &observations)?;
    if let Some(error) = conflicts {
        return Err(selection.spec.explain_errors(vec![error]));
    }
    Ok((state, observations))
}

/// A first run that created no machine pins no default, and does not restrict changes.
fn is_binding(stored: &State, spec: &Value, observations: &Observations) -> bool {
    let bake_name = format_bake_name(&stored.layout.name);
    (stored.spec == *spec && !stored.layout.machines.is_empty())
        || stored.has_any_milestone()
        || list_machines(observations).any(|info| info.machine.name != bake_name)
}

/// Unpins each range that another network has taken, and deletes the incomplete network that was to use it.
async fn release_lost_ranges(stored: &mut State, observations: &mut Observations, access: Access) -> Result<()> {
    for hypervisor in addresses::unpin_lost_ranges(stored, observations) {
        let Some(observed) = observations.get_mut(&hypervisor) else {
            continue;
        };
        let networks = std::mem::take(&mut observed.inventory.networks);
        if !networks.is_empty() && access == Access::Write {
            observed.provider.delete_cluster(stored.get_owner()).await?;
        }
    }
    Ok(())
}

async fn resolve_release(engine: &Engine, selection: &Selection, mut layout: Layout) -> Result<Layout> {
    let release = selection
        .spec
        .get_distro()
        .resolve_release(&layout.software, &engine.open_cache(&layout.mirrors))
        .await;
    layout.software.version = release.map_err(|error| {
        error
            .during(format!("looking up the release for {}", layout.software.version))
            .fix("give a full version")
    })?;
    Ok(layout)
}
