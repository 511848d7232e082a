//! Resolves a spec into a layout. Each value is the specified one, or else the pinned one, or else a default.

mod address_plan;
mod addresses;
mod capacity;
mod cidr_division;
mod cidr_selection;
mod context;
mod endpoint;
mod errors;
mod implicit_pools;
mod local_files;
mod login;
mod machine_sets;
mod machines;
mod network;
mod overlay;
mod placement;
mod published_ports;
mod segments;

use std::collections::BTreeMap;

pub use context::{HypervisorInfo, ResolveContext};
use kprov_core::{Error, Result};
use kprov_model::addons::AddonConfig;
use kprov_model::layout::{HypervisorEntry, Layout, Machine, Role};

use crate::certificates::split_certificates;
use crate::software::build_software_request;
use crate::spec::Spec;

const DEFAULT_MAX_UNAVAILABLE: &str = "20%";

impl Spec {
    /// Fills in every default, and validates the result. The error is the result of [`Spec::explain_errors`].
    pub fn resolve(&self, context: &ResolveContext<'_>) -> Result<Layout> {
        resolve_layout(self, context).map_err(|errors| self.explain_errors(errors))
    }
}

fn resolve_layout(spec: &Spec, context: &ResolveContext<'_>) -> Result<Layout, Vec<Error>> {
    let file = &spec.file;
    let pinned = context.pinned;
    validate_distro_unchanged(spec, pinned).map_err(|error| vec![error])?;
    let software_request = build_software_request(file, &spec.os_candidates, &spec.profile, pinned);
    let requirements = spec.addon_catalog.get_requirements(&spec.profile, &spec.addons);
    let endpoint = endpoint::select_endpoint(spec, pinned).map_err(|error| vec![error])?;
    let expanded_file = implicit_pools::add_implicit_pools(spec, &requirements.services, endpoint);
    let mut machines = machines::build_machines(spec, &expanded_file, pinned);
    placement::place_machines(spec, &expanded_file, &mut machines, context);

    let mut errors = machines::validate_identities(spec, &machines);
    errors.extend(machine_sets::validate_pools(&expanded_file, &spec.profile));
    errors.extend(local_files::validate_images(
        file,
        &software_request.os,
        &machines,
        pinned,
    ));
    errors.extend(local_files::validate_registry_cas(file, pinned));
    if let Err(error) = login::validate_user(&file.login, pinned) {
        errors.push(error);
    }
    errors.extend(published_ports::validate_ports(spec, &machines, context));
    errors.extend(capacity::validate_hypervisors(spec, &machines, context));

    let load_balancer = requirements.load_balancer.as_ref();
    let network = network::resolve_network(spec, endpoint, load_balancer, &mut machines, context);
    let software = spec.distro.resolve_software(&software_request);
    if let Err(network_errors) = &network {
        errors.extend_from_slice(network_errors);
    }
    if let Err(error) = &software {
        errors.push(error.clone());
    }
    let (Ok((network, endpoint)), Ok(software)) = (network, software) else {
        return Err(errors);
    };

    let layout = Layout {
        name: spec.name.clone(),
        distro: spec.profile.name.to_owned(),
        software,
        os: software_request.os,
        bake: file.bake.or(pinned.map(|pinned| pinned.bake)).unwrap_or(true),
        network,
        endpoint,
        hypervisors: resolve_hypervisors(spec, context),
        max_unavailable: resolve_max_unavailable(file.max_unavailable.as_deref(), &machines),
        machines,
        login: login::resolve_login(&file.login, pinned),
        certificate_names: file.certificate_names.iter().map(|name| name.0.clone()).collect(),
        packages: file.packages.iter().map(|package| package.0.clone()).collect(),
        commands: file.commands.clone(),
        registries: file.registries.clone(),
        trusted_cas: file
            .trusted_cas
            .iter()
            .flat_map(|item| split_certificates(&item.0))
            .collect(),
        proxy: file.proxy.clone(),
        mirrors: file.mirrors.clone(),
        distro_settings: spec.distro_settings.clone(),
        addons: spec.addons.clone(),
        machine_set_pools: machine_sets::list_autoscaled_pools(file),
    };
    errors.extend(spec.distro.validate_layout(&layout));
    let addon_config = AddonConfig::from_layout(&layout);
    errors.extend(spec.addon_catalog.validate(&spec.profile, &addon_config, Some(&layout)));
    if !errors.is_empty() {
        return Err(errors);
    }
    Ok(layout)
}

fn validate_distro_unchanged(spec: &Spec, pinned: Option<&Layout>) -> Result<()> {
    if let Some(Layout { distro, .. }) = pinned
        && distro != spec.profile.name
    {
        let fix = format!("set `distro: {distro}`, or recreate the cluster with `kprov down` and `kprov up`");
        return Err(Error::immutable_value(distro, spec.profile.name)
            .fix(fix)
            .at(["distro"]));
    }
    Ok(())
}

fn resolve_hypervisors(spec: &Spec, context: &ResolveContext<'_>) -> BTreeMap<String, HypervisorEntry> {
    let mut entries = BTreeMap::from_iter(spec.hypervisors.clone());
    for (name, entry) in &mut entries {
        entry.platform = context.get_capabilities(name).platform.clone();
    }
    entries
}

/// Converts a number, or a percentage of the workers, to a count. It rounds down, to a minimum of 1.
fn resolve_max_unavailable(setting: Option<&str>, machines: &[Machine]) -> usize {
    let setting = setting.unwrap_or(DEFAULT_MAX_UNAVAILABLE);
    let number: usize = setting.trim_end_matches('%').parse().unwrap_or_default();
    if !setting.ends_with('%') {
        return number.max(1);
    }
    let worker_count = machines.iter().filter(|machine| machine.role == Role::Worker).count();
    (worker_count * number / 100).max(1)
}
