//! The connection to one of kprov's clusters.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use kprov_core::Result;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_model::context::RuntimeContext;
use kprov_model::distro::{ApiProfile, CredentialsFn};
use kprov_model::layout::{API_PORT, Endpoint, Machine, Role};
use kprov_model::step::{Step, StepId, StepStatus, Verb};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::kubeconfig::{build_kubeconfig, create_client_from_json};
use crate::objects::ObjectClient;
use crate::{api, readiness};

const READYZ_CHECK_TIMEOUT: Duration = Duration::from_secs(10);
const READYZ_REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const READYZ_INTERVAL: Duration = Duration::from_millis(125);
const API_RESTART_TIMEOUT: Duration = Duration::from_secs(300);
const NODE_READY_TIMEOUT: Duration = Duration::from_secs(600);

/// A client for the API server of a cluster that kprov manages. It connects at first use, through the endpoint.
pub struct ClusterClient {
    context: Arc<dyn RuntimeContext>,
    profile: ApiProfile,
    objects: OnceCell<ObjectClient>,
    initial_nodes: OnceCell<HashMap<String, Node>>,
    initial_volumes: OnceCell<Result<Vec<PersistentVolume>>>,
}

impl ClusterClient {
    /// Creates a client without connecting.
    pub fn new(context: Arc<dyn RuntimeContext>, profile: ApiProfile) -> Self {
        Self {
            context,
            profile,
            objects: OnceCell::new(),
            initial_nodes: OnceCell::new(),
            initial_volumes: OnceCell::new(),
        }
    }

    /// Returns the cluster's context.
    pub fn get_context(&self) -> &Arc<dyn RuntimeContext> {
        &self.context
    }

    /// Returns the profile that the client was created with.
    pub fn get_profile(&self) -> &ApiProfile {
        &self.profile
    }

    /// Builds a kubeconfig with the operator credentials that works from this host.
    pub async fn build_operator_kubeconfig(&self) -> Result<Value> {
        self.build_kubeconfig(self.profile.operator_credentials).await
    }

    pub(crate) async fn build_kubeconfig(&self, get_credentials: CredentialsFn) -> Result<Value> {
        let context = self.context.as_ref();
        let layout = context.get_layout();
        let endpoint = SocketAddrV4::new(context.get_endpoint_address()?, API_PORT);
        let server = match layout.endpoint {
            Endpoint::Address(_) => SocketAddr::V4(endpoint),
            _ => context.forward_port(context.get_endpoint_machine()?, endpoint).await?,
        };
        let credentials = get_credentials(context)?;
        Ok(build_kubeconfig(
            &layout.name,
            &server.to_string(),
            &layout.get_api_hostname(),
            &credentials,
        ))
    }

    /// Returns the client for objects of any kind.
    pub async fn get_object_client(&self) -> Result<&ObjectClient> {
        let connect = || async {
            let client = create_client_from_json(self.build_operator_kubeconfig().await?).await?;
            Ok(ObjectClient::new(client))
        };
        self.objects.get_or_try_init(connect).await
    }

    /// Returns the underlying `kube` client.
    pub async fn get_kube_client(&self) -> Result<&Client> {
        Ok(self.get_object_client().await?.get_kube_client())
    }

    /// Returns the API of Nodes.
    pub async fn get_node_api(&self) -> Result<Api<Node>> {
        Ok(Api::all(self.get_kube_client().await?.clone()))
    }

    /// Returns a machine's Node as it was at the first call, so that the checks of all nodes share one request.
    pub async fn find_initial_node(&self, machine: &Machine) -> Result<Option<&Node>> {
        let list_nodes = || async {
            let nodes = api::list_objects(&self.get_node_api().await?, &ListParams::default()).await?;
            Result::<_>::Ok(nodes.into_iter().map(|node| (node.name_any(), node)).collect())
        };
        Ok(self
            .initial_nodes
            .get_or_try_init(list_nodes)
            .await?
            .get(&machine.hostname))
    }

    /// Returns the PersistentVolumes as of the first call. It does not retry, since the user is waiting for a prompt.
    pub(crate) async fn list_initial_volumes(&self) -> Result<&[PersistentVolume]> {
        let list_volumes = async || {
            let volumes: Api<PersistentVolume> = Api::all(self.get_kube_client().await?.clone());
            Ok(volumes
                .list(&ListParams::default())
                .await
                .map_err(api::convert_error)?
                .items)
        };
        self.initial_volumes
            .get_or_init(list_volumes)
            .await
            .as_deref()
            .map_err(Clone::clone)
    }

    /// Builds the step that awaits `wait` unless the API server of an initialized cluster is already ready.
    pub fn build_api_wait_step<'a>(&'a self, wait: impl Future<Output = Result<()>> + Send + 'a) -> Step<'a> {
        let check = async {
            let is_ready = matches!(self.poll_readyz(READYZ_CHECK_TIMEOUT).await, Ok(PollStatus::Ready(())));
            Ok(StepStatus::from_bool(is_ready, "kube-apiserver is not ready"))
        };
        Step::lossless(
            StepId::new(Verb::Wait, "cluster"),
            "kube-apiserver has to be ready",
            check,
            wait,
        )
    }

    /// Waits until kube-apiserver is ready. `timeout` and the polling interval are scaled under emulation.
    pub async fn wait_for_api(&self, timeout: Duration) -> Result<()> {
        let timeout = self.context.scale_timeout(timeout);
        let interval = self.context.scale_timeout(READYZ_INTERVAL);
        wait_until("kube-apiserver /readyz", timeout, interval, || {
            self.poll_readyz(READYZ_REQUEST_TIMEOUT)
        })
        .await
    }

    async fn poll_readyz(&self, timeout: Duration) -> Result<PollStatus<()>> {
        Ok(
            match api::get_with_timeout(self.get_kube_client().await?, "/readyz", timeout).await {
                Ok(_) => PollStatus::Ready(()),
                Err(error) => PollStatus::Pending(error.message.lines().next().unwrap_or_default().to_owned()),
            },
        )
    }

    /// Waits until a machine's Node is Ready, and returns the Node.
    ///
    /// A Node stays Ready for a while after its kubelet has stopped, so the status must come from the current boot, and
    /// from a kubelet of `kubelet_version` if that is given.
    pub async fn wait_for_node_ready(&self, machine: &Machine, kubelet_version: Option<&str>) -> Result<Node> {
        if machine.role == Role::ControlPlane {
            self.wait_for_api(API_RESTART_TIMEOUT).await?;
        }
        let name = &machine.hostname;
        let boot_id = self.context.get_guest_status(machine)?.boot_id;
        let check_node = |nodes: &BTreeMap<String, Node>| {
            let node = match readiness::find_ready_node(nodes, name, &boot_id) {
                PollStatus::Ready(node) => node,
                PollStatus::Pending(reason) => return Ok(PollStatus::Pending(reason)),
            };
            let reported_version = readiness::get_kubelet_version(node);
            if kubelet_version.is_some_and(|version| version != reported_version) {
                return Ok(PollStatus::Pending(format!(
                    "Node {name} still reports kubelet {reported_version}"
                )));
            }
            Ok(PollStatus::Ready(node.clone()))
        };
        let description = format!("Node {name} to be Ready");
        let timeout = self.context.scale_timeout(NODE_READY_TIMEOUT);
        api::watch_until(
            self.get_node_api().await?,
            api::select_by_name(name),
            &description,
            timeout,
            check_node,
        )
        .await
    }
}

impl fmt::Debug for ClusterClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ClusterClient({})", self.context.get_layout().name)
    }
}
