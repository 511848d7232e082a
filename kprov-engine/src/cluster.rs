//! Opens a cluster: joins its state with its hypervisors, its distro and its API.

use std::sync::Arc;

use kprov_addons::AddonInstaller;
use kprov_core::{Error, Result};
use kprov_kubernetes::{ClusterApi, ClusterClient};
use kprov_model::distro::DistroCluster;

use crate::context::ClusterContext;
use crate::engine::Engine;
use crate::hypervisors::Observations;
use crate::selection::{self, Access, Request, Selection};
use crate::state::State;

/// What a command works on. The distro and the API client refer to the context, so they are not part of it.
pub struct Cluster {
    pub context: Arc<ClusterContext>,
    pub distro: Box<dyn DistroCluster>,
    pub api: Arc<dyn ClusterApi>,
    /// See [`Selection::implicit_selection`].
    pub implicit_selection: Option<Error>,
    client: Arc<ClusterClient>,
}

impl Cluster {
    pub fn new(engine: &Engine, selection: Selection, state: State, observations: Observations) -> Self {
        for observed in observations.values() {
            if let Some(warning) = observed
                .description
                .as_ref()
                .ok()
                .and_then(|found| found.warning.as_ref())
            {
                engine.report_warning(warning);
            }
        }
        let cache = engine.open_cache(&state.layout.mirrors);
        let bootstrapper = selection.spec.get_distro();
        let context = Arc::new(ClusterContext::new(
            state,
            selection.directory,
            observations,
            bootstrapper.clone(),
            cache,
            engine.shell.clone(),
        ));
        let distro = bootstrapper.open_cluster(context.clone());
        let client = Arc::new(ClusterClient::new(context.clone(), distro.get_api_profile()));
        let api = (engine.api_adapter)(client.clone());
        Self {
            context,
            distro,
            api,
            implicit_selection: selection.implicit_selection,
            client,
        }
    }

    /// Opens the cluster with the layout that the selected spec asks for. The state is not saved yet.
    pub async fn open_desired(engine: &Engine, mut selection: Selection, access: Access) -> Result<Self> {
        let (state, observations) = selection::resolve_desired_state(engine, &mut selection, access).await?;
        Ok(Self::new(engine, selection, state, observations))
    }

    /// Opens the cluster as it was last applied. For [`Access::Read`], not every hypervisor has to respond.
    pub async fn open_existing(engine: &Engine, request: &Request, access: Access) -> Result<Self> {
        let (selection, state) = selection::select_existing(engine, request, access)?;
        if access == Access::Write {
            return Self::open_with_state(engine, selection, state).await;
        }
        let observations = selection::observe_once(&selection).await;
        Ok(Self::new(engine, selection, state, observations))
    }

    /// Opens the cluster with `state`. Every hypervisor has to respond.
    pub async fn open_with_state(engine: &Engine, selection: Selection, state: State) -> Result<Self> {
        let observations = selection::observe_all(&selection).await?;
        Ok(Self::new(engine, selection, state, observations))
    }

    pub fn create_addon_installer(&self) -> Result<AddonInstaller> {
        AddonInstaller::for_cluster(self.client.clone(), self.context.profile())
    }
}
