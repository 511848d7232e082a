//! The running cluster on which add-ons are installed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kprov_core::{Result, fs};
use kprov_kubernetes::kubeconfig::create_client_from_json;
use kprov_kubernetes::objects::ObjectClient;
use kprov_kubernetes::{ClusterClient, api};
use kprov_model::context::{Milestone, RuntimeContext};
use tokio::sync::OnceCell;

use crate::context::AddonContext;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_WAIT_TIMEOUT: Duration = Duration::from_secs(600);

/// How kprov reaches the API server.
pub enum Connection {
    Managed(Arc<ClusterClient>),
    External {
        kubeconfig: PathBuf,
        client: Box<ObjectClient>,
    },
}

pub struct TargetCluster {
    pub context: AddonContext,
    /// The cluster's private directory on this host.
    pub directory: PathBuf,
    connection: Connection,
    was_online: OnceCell<bool>,
}

impl TargetCluster {
    pub fn new(context: AddonContext, directory: PathBuf, connection: Connection) -> Self {
        Self {
            context,
            directory,
            connection,
            was_online: OnceCell::new(),
        }
    }

    /// Returns `None` for an external cluster.
    pub fn get_runtime_context(&self) -> Option<&dyn RuntimeContext> {
        match &self.connection {
            Connection::Managed(client) => Some(client.get_context().as_ref()),
            Connection::External { .. } => None,
        }
    }

    pub async fn get_object_client(&self) -> Result<&ObjectClient> {
        match &self.connection {
            Connection::Managed(client) => client.get_object_client().await,
            Connection::External { client, .. } => Ok(client),
        }
    }

    /// Returns whether the API server responded at the first call, which precedes the run's first step.
    pub async fn probe_api_server(&self) -> bool {
        let Connection::Managed(client) = &self.connection else {
            return true;
        };
        let context = client.get_context();
        // The probe has its own client, since the address of a stopped cluster may change when the cluster starts.
        let probe = async {
            let probe_client = create_client_from_json(client.build_operator_kubeconfig().await?).await?;
            api::send_raw_request(&probe_client, "/readyz", None).await
        };
        let is_online = async {
            let timeout = context.scale_timeout(PROBE_TIMEOUT);
            context.has_milestone(Milestone::Initialized)
                && matches!(tokio::time::timeout(timeout, probe).await, Ok(Ok(_)))
        };
        *self.was_online.get_or_init(|| is_online).await
    }

    /// Returns the path of a kubeconfig for Helm. For a managed cluster, it writes the file.
    pub async fn prepare_kubeconfig(&self) -> Result<PathBuf> {
        match &self.connection {
            Connection::External { kubeconfig, .. } => Ok(kubeconfig.clone()),
            Connection::Managed(client) => {
                let path = self.directory.join("helm-cache/kubeconfig");
                fs::write_private(&path, client.build_operator_kubeconfig().await?.to_string())?;
                Ok(path)
            }
        }
    }

    /// Returns `configured_timeout`, or else the default for one wait, which is scaled under emulation.
    pub fn resolve_timeout(&self, configured_timeout: Option<Duration>) -> Duration {
        match (configured_timeout, self.get_runtime_context()) {
            (Some(timeout), _) => timeout,
            (None, Some(context)) => context.scale_timeout(DEFAULT_WAIT_TIMEOUT),
            (None, None) => DEFAULT_WAIT_TIMEOUT,
        }
    }
}
