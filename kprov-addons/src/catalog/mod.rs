//! The available add-ons. Each is one module and one line of [`REGISTRATIONS`].

mod authentication;
mod autoscaler;
mod chart_options;
pub mod cni;
mod infra;
pub mod ingress;
mod loki;
mod machine_sets;
mod metallb;
pub mod metrics_server;
mod node_pool;
mod openshift_logging;
mod registration;
mod rook;
mod user_charts;
mod user_files;
mod user_manifests;
pub mod vsphere;

use kprov_core::{Error, Result};
use kprov_model::addons::{AddonCatalog, AddonConfig, AddonRequirements};
use kprov_model::distro::DistroProfile;
use kprov_model::layout::Layout;
use schemars::SchemaGenerator;
use serde_json::{Map, Value, json};

use self::registration::{AddonList, CatalogInput, Registration};
use crate::addon::Phase;

/// In the order of the keys in the schema of `addons`.
const REGISTRATIONS: &[Registration] = &[
    cni::REGISTRATION,
    vsphere::REGISTRATION,
    metallb::REGISTRATION,
    metrics_server::REGISTRATION,
    ingress::REGISTRATION,
    loki::REGISTRATION,
    authentication::REGISTRATION,
    machine_sets::REGISTRATION,
    autoscaler::REGISTRATION,
    infra::REGISTRATION,
    openshift_logging::REGISTRATION,
    rook::REGISTRATION,
    user_charts::REGISTRATION,
    user_manifests::REGISTRATION,
];

/// The built-in add-ons.
#[derive(Clone, Copy, Debug, Default)]
pub struct Catalog;

impl AddonCatalog for Catalog {
    fn get_schema(&self, profile: &DistroProfile) -> Value {
        let mut generator = SchemaGenerator::default();
        let mut properties = Map::new();
        for registration in REGISTRATIONS
            .iter()
            .filter(|registration| registration.supports(profile))
        {
            registration.add_schema(&mut generator, &mut properties);
        }
        json!({ "type": "object", "properties": properties, "$defs": generator.take_definitions(true) })
    }

    fn get_requirements(&self, profile: &DistroProfile, addons: &Map<String, Value>) -> AddonRequirements {
        let config = AddonConfig {
            addons: addons.clone(),
            machine_set_pools: Vec::new(),
        };
        let mut combined = AddonRequirements::default();
        // `validate` reports the settings that do not deserialize.
        for addon in try_create_addons(profile, &config, None)
            .into_iter()
            .flatten()
            .flatten()
        {
            let requirements = addon.get_requirements();
            combined.services.extend(requirements.services);
            combined.load_balancer = combined.load_balancer.or(requirements.load_balancer);
        }
        combined
    }

    fn validate(&self, profile: &DistroProfile, config: &AddonConfig, layout: Option<&Layout>) -> Vec<Error> {
        let mut errors = Vec::new();
        let mut addons = Vec::new();
        for result in try_create_addons(profile, config, layout) {
            match result {
                Ok(created_addons) => addons.extend(created_addons),
                Err(error) => errors.push(error),
            }
        }
        for (index, addon) in addons.iter().enumerate() {
            let name = addon.get_name();
            // The installer refuses to remove an add-on that has the pod network's name.
            let is_reserved = name == cni::NAME && addon.get_phase() != Phase::PodNetwork;
            let result = if is_reserved || addons[..index].iter().any(|other| other.get_name() == name) {
                Err(Error::bad_input(format!("another add-on has the name `{name}`")).fix("choose another name"))
            } else {
                addon.validate(layout)
            };
            if let Err(error) = result {
                errors.push(error.at(addon.get_key_path()));
            }
        }
        errors
    }
}

/// Creates the add-ons that kprov installs for `config`. `layout` is `None` for an external cluster.
pub fn create_addons(profile: &DistroProfile, config: &AddonConfig, layout: Option<&Layout>) -> Result<AddonList> {
    let mut addons = Vec::new();
    for result in try_create_addons(profile, config, layout) {
        addons.extend(result?);
    }
    Ok(addons)
}

/// Creates the add-ons that kprov installs on a managed cluster.
pub fn create_cluster_addons(profile: &DistroProfile, layout: &Layout) -> Result<AddonList> {
    create_addons(profile, &AddonConfig::from_layout(layout), Some(layout))
}

/// Returns one result for each registration that applies.
fn try_create_addons(profile: &DistroProfile, config: &AddonConfig, layout: Option<&Layout>) -> Vec<Result<AddonList>> {
    let input = CatalogInput {
        config,
        layout,
        flavor: profile.flavor,
    };
    REGISTRATIONS
        .iter()
        .filter(|registration| registration.supports(profile))
        // On an external cluster, no distro of kprov installs anything.
        .filter(|registration| layout.is_none() || !registration.is_self_managed(profile))
        .map(|registration| registration.create_addons(&input))
        .collect()
}

/// Returns whether a custom resource is ready, if an add-on defines its kind. The user's manifests may have one too.
pub fn check_custom_readiness(object: &Value) -> Option<bool> {
    REGISTRATIONS
        .iter()
        .find_map(|registration| registration.check_readiness(object))
}
