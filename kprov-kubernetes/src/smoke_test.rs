//! The test that ends `up`: every node is Ready, and a new pod on the last node resolves a Service's name and downloads
//! 1 MiB from a pod on the first. That fills packets, and so detects a wrong MTU.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Service, ServiceAccount};
use kprov_core::wait::PollStatus;
use kprov_core::{Error, Result};
use kprov_model::context::RuntimeContext;
use kprov_model::distro::ApiProfile;
use kprov_model::layout::Machine;
use kprov_model::recipe::{Layer, WrappedImage};
use kprov_model::script::render_script;
use kprov_model::step::StepStatus;
use kube::api::{ListParams, LogParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::api;
use crate::client::ClusterClient;
use crate::readiness::{self, is_pod_ready};

/// The ConfigMap that records on which nodes, in which boots, the test last passed.
const RECORD_NAME: &str = "kprov-verified";
const SERVER_NAME: &str = "kprov-verify-server";
const CLIENT_NAME: &str = "kprov-verify-client";
const POD_LABEL: &str = "kprov/verify";
const TRANSFER_BYTES: u32 = 1 << 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(125);
const TIMEOUT: Duration = Duration::from_secs(150);

/// The BusyBox image of Kubernetes' own tests.
pub const PUBLISHED_BUSYBOX: &str = "registry.k8s.io/e2e-test-images/busybox:1.36.1-1";
/// The name of the image that [`build_wrapped_busybox`] describes.
pub const WRAPPED_BUSYBOX: &str = "localhost/kprov/busybox:debian-13";

/// Describes a BusyBox image that is built on the host, for nodes that reach no registry.
pub fn build_wrapped_busybox() -> WrappedImage {
    WrappedImage {
        name: WRAPPED_BUSYBOX.to_owned(),
        layers: vec![Layer::Userland],
        entrypoint: vec!["sh".to_owned()],
    }
}

pub(crate) struct SmokeTest<'a> {
    context: &'a dyn RuntimeContext,
    profile: &'a ApiProfile,
    client: &'a Client,
    nodes: Api<Node>,
    pods: Api<Pod>,
}

impl<'a> SmokeTest<'a> {
    pub async fn connect(cluster: &'a ClusterClient) -> Result<Self> {
        let client = cluster.get_kube_client().await?;
        Ok(Self {
            context: cluster.get_context().as_ref(),
            profile: cluster.get_profile(),
            client,
            nodes: Api::all(client.clone()),
            pods: api::get_system_api(client),
        })
    }

    pub async fn check(&self) -> Result<StepStatus> {
        let dns_pods: Api<Pod> = Api::namespaced(self.client.clone(), self.profile.dns_namespace);
        let dns_selector = ListParams::default().labels(self.profile.dns_selector);
        let config_maps = api::get_system_api::<ConfigMap>(self.client);
        let no_selector = ListParams::default();
        let (nodes, dns_pods, record) = tokio::try_join!(
            api::list_objects(&self.nodes, &no_selector),
            api::list_objects(&dns_pods, &dns_selector),
            api::get_object(&config_maps, RECORD_NAME)
        )?;
        let nodes = nodes.into_iter().map(|node| (node.name_any(), node)).collect();
        let digest = match self.compute_node_digest(&nodes)? {
            PollStatus::Ready(digest) => digest,
            PollStatus::Pending(reason) => return Ok(StepStatus::Pending(reason)),
        };
        if !dns_pods.iter().any(is_pod_ready) {
            return Ok(StepStatus::Pending("no DNS pod is Ready".to_owned()));
        }
        let has_passed = record.and_then(|record| record.data?.remove("nodes")) == Some(digest);
        Ok(StepStatus::from_bool(
            has_passed,
            "the smoke test has not run since the nodes booted or were upgraded",
        ))
    }

    pub async fn run(&self) -> Result<()> {
        let timeout = self.context.scale_timeout(TIMEOUT);
        let (digest, ()) = tokio::try_join!(self.wait_for_nodes(timeout), self.test_traffic(timeout))?;
        self.delete_test_objects().await?;
        let record = json!({ "data": { "nodes": digest } });
        api::apply_object(&api::get_system_api::<ConfigMap>(self.client), RECORD_NAME, record).await
    }

    /// Returns a digest of the release and of each Node's UID and boot id, once all Nodes are Ready.
    fn compute_node_digest(&self, nodes: &BTreeMap<String, Node>) -> Result<PollStatus<String>> {
        let layout = self.context.get_layout();
        let mut identity = layout.software.version.clone();
        for machine in layout.list_nodes() {
            let boot_id = self.context.get_guest_status(machine)?.boot_id;
            match readiness::find_ready_node(nodes, &machine.hostname, &boot_id) {
                PollStatus::Ready(node) => identity += &format!("{} {boot_id}\n", node.uid().unwrap_or_default()),
                PollStatus::Pending(reason) => return Ok(PollStatus::Pending(reason)),
            }
        }
        Ok(PollStatus::Ready(kprov_core::id::sha256(identity)))
    }

    async fn wait_for_nodes(&self, timeout: Duration) -> Result<String> {
        // A machine may have rebooted since SSH connected, which leaves the cached boot id stale.
        let nodes = api::list_objects(&self.nodes, &ListParams::default()).await?;
        let reported_ids: BTreeSet<&str> = nodes.iter().map(readiness::get_boot_id).collect();
        let may_be_stale = |machine: &&Machine| {
            self.context
                .get_guest_status(machine)
                .is_ok_and(|guest| !reported_ids.contains(guest.boot_id.as_str()))
        };
        let machines = self.context.get_layout().list_nodes().filter(may_be_stale);
        try_join_all(machines.map(|machine| self.context.refresh_guest_status(machine))).await?;
        let condition = |nodes: &BTreeMap<String, Node>| self.compute_node_digest(nodes);
        api::watch_until(
            self.nodes.clone(),
            Config::default(),
            "every Node to be Ready",
            timeout,
            condition,
        )
        .await
    }

    async fn test_traffic(&self, timeout: Duration) -> Result<()> {
        let layout = self.context.get_layout();
        let server_node = layout.get_first_control_plane();
        let client_node = layout.list_nodes().last().unwrap_or(server_node);
        self.delete_test_objects().await?;
        // A pod needs this ServiceAccount, and its controller is among the last to start.
        api::apply_object(
            &api::get_system_api::<ServiceAccount>(self.client),
            "default",
            json!({}),
        )
        .await?;

        let service = json!({
            "spec": { "selector": { POD_LABEL: SERVER_NAME }, "ports": [{ "port": 80, "targetPort": 8080 }] },
        });
        api::apply_object(&api::get_system_api::<Service>(self.client), SERVER_NAME, service).await?;
        let server = self.build_pod(SERVER_NAME, server_node, include_str!("scripts/smoke-test-server.sh"));
        let client = self.build_pod(CLIENT_NAME, client_node, include_str!("scripts/smoke-test-client.sh"));
        tokio::try_join!(
            api::apply_object(&self.pods, SERVER_NAME, server),
            api::apply_object(&self.pods, CLIENT_NAME, client)
        )?;

        let description = format!(
            "DNS and pod traffic from {} to {}",
            client_node.hostname, server_node.hostname
        );
        let result = api::watch_until(self.pods.clone(), Config::default(), &description, timeout, check_pods).await;
        let Err(error) = result else { return Ok(()) };
        let tail = LogParams {
            tail_lines: Some(3),
            ..LogParams::default()
        };
        let (server_log, client_log) =
            tokio::join!(self.pods.logs(SERVER_NAME, &tail), self.pods.logs(CLIENT_NAME, &tail));
        let logs = server_log.unwrap_or_default() + &client_log.unwrap_or_default();
        Err(error
            .output(&logs)
            .fix("see `kubectl get pods -n kube-system`; `kprov up` tries again"))
    }

    fn build_pod(&self, name: &str, node: &Machine, source: &str) -> Value {
        let url = format!("http://{SERVER_NAME}.kube-system.svc.cluster.local/data");
        let retry_seconds = self.context.scale_timeout(RETRY_INTERVAL).as_secs_f64().to_string();
        let byte_count = TRANSFER_BYTES.to_string();
        let variables = [
            ("URL", &*url),
            ("BYTE_COUNT", &byte_count),
            ("RETRY_SECONDS", &retry_seconds),
        ];
        let script = render_script(source, &variables);
        let container =
            json!({ "name": "main", "image": self.profile.smoke_test_image, "command": ["sh", "-c", script] });
        json!({
            "metadata": { "labels": { POD_LABEL: name } },
            "spec": {
                "nodeSelector": { "kubernetes.io/hostname": node.hostname },
                "tolerations": [{ "operator": "Exists" }],
                "restartPolicy": "Never",
                "automountServiceAccountToken": false,
                "dnsConfig": { "options": [{ "name": "timeout", "value": "1" }, { "name": "ndots", "value": "1" }] },
                "containers": [container],
            },
        })
    }

    async fn delete_test_objects(&self) -> Result<()> {
        let services = api::get_system_api::<Service>(self.client);
        tokio::try_join!(
            api::delete_object(&self.pods, SERVER_NAME),
            api::delete_object(&self.pods, CLIENT_NAME),
            api::delete_object(&services, SERVER_NAME)
        )?;
        Ok(())
    }
}

fn check_pods(pods: &BTreeMap<String, Pod>) -> Result<PollStatus<()>> {
    // The pod's phase changes only after its sandbox is deleted, which takes longer.
    if pods.get(CLIENT_NAME).and_then(get_exit_code) == Some(0) {
        return Ok(PollStatus::Ready(()));
    }
    let unready_pods = pods.iter().filter(|(_, pod)| !is_pod_ready(pod));
    let reasons: Vec<String> = unready_pods
        .map(|(name, pod)| format!("{name}: {}", get_unready_reason(pod)))
        .collect();
    let has_failed =
        |name: &&str| pods.get(*name).and_then(|pod| pod.status.as_ref()?.phase.as_deref()) == Some("Failed");
    if [CLIENT_NAME, SERVER_NAME].iter().any(has_failed) {
        return Err(Error::failed(reasons.join(", ")));
    }
    if reasons.is_empty() {
        return Ok(PollStatus::Pending(
            "every pod is Running, but the download does not complete".to_owned(),
        ));
    }
    Ok(PollStatus::Pending(reasons.join(", ")))
}

fn get_exit_code(pod: &Pod) -> Option<i32> {
    let container = pod.status.as_ref()?.container_statuses.as_ref()?.first()?;
    Some(container.state.as_ref()?.terminated.as_ref()?.exit_code)
}

fn get_unready_reason(pod: &Pod) -> &str {
    let reason = pod.status.as_ref().and_then(|status| {
        let mut containers = status.container_statuses.iter().flatten();
        let waiting = containers.find_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
        waiting
            .or(status.message.as_deref())
            .or(status.phase.as_deref().filter(|phase| *phase != "Running"))
    });
    reason.unwrap_or("not Ready")
}
