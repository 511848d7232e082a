//! A validated cluster file.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use kprov_core::{Error, Result};
use kprov_model::Bootstrapper;
use kprov_model::addons::{AddonCatalog, AddonConfig};
use kprov_model::distro::DistroProfile;
use kprov_model::layout::{HypervisorEntry, Mirrors, Role};
use serde_json::{Map, Value};

use crate::document::Document;
use crate::document::tree::Span;
use crate::file::ClusterFile;
use crate::names::DEFAULT_POOLS;
use crate::os::OsCandidates;

/// A validated cluster file, whose defaults are not yet filled in.
#[derive(Clone)]
pub struct Spec {
    pub(crate) name: String,
    pub(crate) file: ClusterFile,
    pub(crate) os_candidates: OsCandidates,
    pub(crate) hypervisors: Vec<(String, HypervisorEntry)>,
    pub(crate) addons: Map<String, Value>,
    pub(crate) addon_catalog: Arc<dyn AddonCatalog>,
    pub(crate) distro: Arc<dyn Bootstrapper>,
    pub(crate) profile: DistroProfile,
    pub(crate) distro_settings: Value,
    pub(crate) normalized: Value,
    pub(crate) document: Document,
    pub(crate) non_secret_spans: HashSet<Span>,
}

impl Spec {
    /// Returns the selected hypervisors with their names, in the file's order. There is at least one.
    pub fn list_hypervisors(&self) -> &[(String, HypervisorEntry)] {
        &self.hypervisors
    }

    /// Returns the download mirrors.
    pub fn get_mirrors(&self) -> Mirrors {
        self.file.mirrors.clone()
    }

    /// Returns the selected distro.
    pub fn get_distro(&self) -> Arc<dyn Bootstrapper> {
        self.distro.clone()
    }

    /// Returns the normalized file, for [`Document::from_stored`]. It contains any secret that was given as a literal.
    pub fn to_stored(&self) -> Value {
        self.normalized.clone()
    }

    /// Joins `errors`, whose keys start at the file's root, into one that shows the source position of each.
    pub fn explain_errors(&self, errors: Vec<Error>) -> Error {
        self.document.explain_errors(errors, &self.non_secret_spans)
    }

    /// Returns the add-ons and MachineSet pools for an external cluster, without validating them or reading their
    /// files. The default pools represent the cluster's existing machines, so they are omitted unless they autoscale.
    pub fn get_addon_config(&self) -> AddonConfig {
        let mut machine_set_pools = Vec::new();
        for (name, pool) in self.file.list_pools() {
            let is_additional = pool.autoscale.is_some() || !DEFAULT_POOLS.contains(&name);
            if self.profile.has_machine_api() && pool.get_role(name) == Role::Worker && is_additional {
                machine_set_pools.push(pool.to_machine_set_pool(name));
            }
        }
        AddonConfig {
            addons: self.addons.clone(),
            machine_set_pools,
        }
    }

    /// As [`Spec::get_addon_config`], and validates the result.
    pub fn resolve_external_addons(&self) -> Result<AddonConfig> {
        let config = self.get_addon_config();
        let errors = self.addon_catalog.validate(&self.profile, &config, None);
        if !errors.is_empty() {
            return Err(self.explain_errors(errors));
        }
        Ok(config)
    }
}

/// Omits the content, which may contain secrets.
impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spec").field("name", &self.name).finish_non_exhaustive()
    }
}
