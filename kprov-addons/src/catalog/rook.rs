//! Ceph on the extra disks of one pool, and on no other disks.

use std::time::Duration;

use async_trait::async_trait;
use kprov_core::{Error, Result};
use kprov_kubernetes::node_metadata::build_tolerations;
use kprov_kubernetes::objects::build_object;
use kprov_model::distro::ApiFlavor;
use kprov_model::layout::{Layout, Machine};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::chart_options::ChartOptions;
use super::registration::{AddonList, CatalogInput, Registration};
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::default_class::{DEFAULT_ANNOTATION, STORAGE_CLASS};
use crate::resource::{AddonResource, Chart};

pub const NAME: &str = "rook";
pub const BUCKET_CLASS: &str = "ceph-bucket";
const NAMESPACE: &str = "rook-ceph";
const ROOK_REPOSITORY: &str = "https://charts.rook.io/release";
const DRIVERS_REPOSITORY: &str = "https://ceph.github.io/ceph-csi-operator";
/// The version of the CSI operator within Rook 1.20.6.
const DRIVERS_VERSION: &str = "1.0.4";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1800);
const MAX_REPLICA_COUNT: usize = 3;

pub(super) const REGISTRATION: Registration = Registration::new(create_addons)
    .with_key::<RookSettings>(NAME, "Ceph, on a pool's extra disks.")
    .with_readiness(check_readiness);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct RookSettings {
    /// The pool whose extra disks Ceph uses. The default is every node that has any.
    pool: Option<String>,
    /// On an external cluster: the names of the Nodes.
    nodes: Vec<String>,
    /// On an external cluster: the blank disks of each node, such as `sdb`.
    devices: Vec<String>,
    /// Adds an S3 object store, with the StorageClass `ceph-bucket`.
    object_store: bool,
    #[serde(flatten)]
    options: ChartOptions,
}

struct Rook {
    settings: RookSettings,
    is_openshift: bool,
}

fn create_addons(input: &CatalogInput<'_>) -> Result<AddonList> {
    let is_openshift = input.flavor == ApiFlavor::OpenShift;
    input.create_if_configured(NAME, |settings| Rook { settings, is_openshift })
}

fn check_readiness(object: &Value) -> Option<bool> {
    let phase = &object["status"]["phase"];
    match object["kind"].as_str()? {
        "CephCluster" | "CephBlockPool" | "CephObjectStore" => Some(phase == "Ready"),
        "ObjectBucketClaim" => Some(phase == "Bound"),
        _ => None,
    }
}

impl RookSettings {
    fn list_machines<'a>(&'a self, layout: &'a Layout) -> impl Iterator<Item = &'a Machine> {
        layout
            .list_nodes()
            .filter(|node| self.pool.as_ref().is_none_or(|pool| *pool == node.pool) && !node.extra_disks_gib.is_empty())
    }

    /// Builds `storage.nodes` of the CephCluster.
    fn build_storage_nodes(&self, layout: Option<&Layout>) -> Vec<Value> {
        if let Some(layout) = layout {
            // Extra disks follow the boot disk, as virtio or SCSI. A volume that is attached later follows them.
            let build_node = |node: &Machine| {
                let last_letter = char::from(b'a' + node.extra_disks_gib.len() as u8);
                json!({ "name": node.hostname, "deviceFilter": format!("^[sv]d[b-{last_letter}]$") })
            };
            return self.list_machines(layout).map(build_node).collect();
        }
        if self.devices.is_empty() {
            return Vec::new();
        }
        let devices: Vec<Value> = self.devices.iter().map(|name| json!({ "name": name })).collect();
        self.nodes
            .iter()
            .map(|name| json!({ "name": name, "devices": devices }))
            .collect()
    }

    fn build_cluster_values(&self, layout: Option<&Layout>, replica_count: usize) -> Value {
        let machines = layout.into_iter().flat_map(|layout| self.list_machines(layout));
        let tolerations = build_tolerations(machines.flat_map(|node| &node.taints));
        // The chart's requests would not fit on small nodes. Its limits are unchanged.
        let resources = json!({ "requests": { "cpu": "100m", "memory": "512Mi" } });
        let global_config = json!({
            "osd_pool_default_size": replica_count.to_string(),
            "mon_warn_on_pool_no_redundancy": "false",
        });
        json!({
            "cephClusterSpec": {
                "mon": { "count": if replica_count == MAX_REPLICA_COUNT { 3 } else { 1 } },
                "mgr": { "count": 1 },
                "cephConfig": { "global": global_config },
                "placement": { "all": { "tolerations": tolerations } },
                "resources": { "mon": resources, "mgr": resources, "osd": resources },
                "storage": { "useAllNodes": false, "useAllDevices": false, "nodes": self.build_storage_nodes(layout) },
            },
            "cephBlockPools": [],
            "cephFileSystems": [],
            "cephObjectStores": [],
        })
    }

    /// Builds the Ceph pools and their StorageClasses.
    fn build_storage_objects(&self, replica_count: usize) -> Vec<Value> {
        let pool = json!({
            "failureDomain": "host",
            "replicated": { "size": replica_count, "requireSafeReplicaSize": replica_count > 1 },
        });
        let mut objects = vec![
            build_object(
                "ceph.rook.io/v1/CephBlockPool",
                NAMESPACE,
                "blocks",
                json!({ "spec": pool }),
            ),
            build_block_class(),
        ];
        if self.object_store {
            let store = json!({ "spec": {
                "metadataPool": pool,
                "dataPool": pool,
                "gateway": { "port": 80, "instances": 1 },
            } });
            let bucket_class = json!({
                "provisioner": format!("{NAMESPACE}.ceph.rook.io/bucket"),
                "parameters": { "objectStoreName": "objects", "objectStoreNamespace": NAMESPACE },
            });
            objects.push(build_object(
                "ceph.rook.io/v1/CephObjectStore",
                NAMESPACE,
                "objects",
                store,
            ));
            objects.push(build_object(STORAGE_CLASS, "", BUCKET_CLASS, bucket_class));
        }
        objects
    }
}

fn build_block_class() -> Value {
    let mut parameters = json!({
        "clusterID": NAMESPACE,
        "pool": "blocks",
        "imageFeatures": "layering",
        "csi.storage.k8s.io/fstype": "ext4",
    });
    for (operation, user) in [
        ("provisioner", "provisioner"),
        ("controller-expand", "provisioner"),
        ("controller-publish", "provisioner"),
        ("node-stage", "node"),
    ] {
        parameters[format!("csi.storage.k8s.io/{operation}-secret-name")] = format!("rook-csi-rbd-{user}").into();
        parameters[format!("csi.storage.k8s.io/{operation}-secret-namespace")] = NAMESPACE.into();
    }
    let fields = json!({
        "metadata": { "annotations": { DEFAULT_ANNOTATION: "true" } },
        "provisioner": format!("{NAMESPACE}.rbd.csi.ceph.com"),
        "allowVolumeExpansion": true,
        "parameters": parameters,
    });
    build_object(STORAGE_CLASS, "", "ceph-block", fields)
}

fn build_drivers_release<'a>() -> AddonResource<'a> {
    let values = json!({
        "operatorConfig": {
            "namespace": NAMESPACE,
            "driverSpecDefaults": { "imageSet": { "name": "rook-csi-operator-image-set-configmap" } },
        },
        "drivers": {
            // A driver's name must equal the provisioner of its StorageClass.
            "rbd": { "enabled": true, "name": format!("{NAMESPACE}.rbd.csi.ceph.com") },
            "cephfs": { "enabled": false },
            "nfs": { "enabled": false },
            "nvmeof": { "enabled": false },
        },
    });
    let chart = Chart::from_repository(DRIVERS_REPOSITORY, "ceph-csi-drivers", DRIVERS_VERSION);
    chart.into_release("ceph-csi-drivers", NAMESPACE, vec![values])
}

#[async_trait]
impl Addon for Rook {
    fn get_name(&self) -> &str {
        NAME
    }

    fn get_phase(&self) -> Phase {
        Phase::Platform
    }

    fn validate(&self, layout: Option<&Layout>) -> Result<()> {
        let settings = &self.settings;
        if layout.is_some() && !(settings.nodes.is_empty() && settings.devices.is_empty()) {
            return Err(Error::bad_input("`nodes` and `devices` are only for external clusters").fix("set `pool`"));
        }
        if !settings.build_storage_nodes(layout).is_empty() {
            return Ok(());
        }
        if layout.is_none() {
            let error = Error::bad_input("kprov cannot detect the blank disks of an external cluster");
            return Err(error.fix("set `nodes` and `devices`"));
        }
        Err(
            Error::bad_input("Ceph needs blank disks, and the selected nodes have none")
                .fix("name a pool of nodes that has `extra_disks`")
                .at(["pool"]),
        )
    }

    async fn render_resources<'a>(&'a self, context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        let settings = &self.settings;
        let layout = context.get_layout();
        let replica_count = settings.build_storage_nodes(layout).len().min(MAX_REPLICA_COUNT);
        let build_release = |name: &str, values: Vec<Value>| {
            let chart = settings.options.select_chart(ROOK_REPOSITORY, name, "v1.20.6");
            chart.into_release(name, NAMESPACE, values)
        };
        let operator_values = json!({ "hostpathRequiresPrivileged": self.is_openshift });
        let cluster_values = settings.build_cluster_values(layout, replica_count);
        let cluster_values = settings.options.resolve_values(cluster_values, context).await?;
        Ok(vec![
            AddonResource::new_privileged_namespace(NAMESPACE),
            build_release("rook-ceph", vec![operator_values]),
            build_drivers_release(),
            build_release("rook-ceph-cluster", cluster_values),
            AddonResource::Objects(settings.build_storage_objects(replica_count)),
        ])
    }

    fn get_timeout(&self) -> Option<Duration> {
        self.settings.options.get_timeout().or(Some(DEFAULT_TIMEOUT))
    }

    fn describe_data_loss(&self) -> Option<&'static str> {
        Some("all that Ceph stores")
    }
}
