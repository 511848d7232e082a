//! vSphere's cloud provider and CSI driver, with the hypervisor's credentials.

use std::time::Duration;

use async_trait::async_trait;
use kprov_core::provider::VspherePlatform;
use kprov_core::secret::MASK;
use kprov_core::{Context, Error, Result};
use kprov_kubernetes::objects::{build_object, build_secret};
use kprov_kubernetes::version::get_minor_version;
use kprov_model::context::RenderContext;
use kprov_model::distro::ApiFlavor;
use kprov_model::layout::{Layout, Role};
use kprov_model::storage::StateKey;
use kprov_model::template::render_template;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::chart_options::ChartOptions;
use super::registration::{Registration, box_addons};
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::default_class::{DEFAULT_ANNOTATION, STORAGE_CLASS};
use crate::resource::AddonResource;

/// The add-on's name, and its key under `addons`.
pub const NAME: &str = "vsphere";
const CSI_NAMESPACE: &str = "vmware-system-csi";
/// The ConfigMap that the cloud provider's charts mount by default.
const CONFIG_MAP: &str = "vsphere-cloud-config";
const PROVIDER_REPOSITORY: &str = "https://kubernetes.github.io/cloud-provider-vsphere";
const CSI_SOURCE_URL: &str = "https://raw.githubusercontent.com/kubernetes-sigs/vsphere-csi-driver";

pub(super) const REGISTRATION: Registration =
    Registration::new(|input| Ok(box_addons(input.parse_settings::<Vsphere>(NAME)?)))
        .with_flavor(ApiFlavor::Kubernetes)
        .with_key::<Vsphere>(NAME, "The cloud provider and the CSI driver.");

/// Returns whether every node is on the one vSphere hypervisor that [`VCenter::load`] describes.
pub fn is_hosting_all_nodes(layout: &Layout) -> bool {
    let hypervisor = &layout.get_first_control_plane().hypervisor;
    layout.hypervisors[hypervisor].platform.as_deref() == Some(VspherePlatform::NAME)
        && layout.list_nodes().all(|node| node.hypervisor == *hypervisor)
}

/// Fails unless [`is_hosting_all_nodes`] is true. `layout` is `None` for an external cluster.
pub fn validate_placement(layout: Option<&Layout>) -> Result<()> {
    if layout.is_some_and(is_hosting_all_nodes) {
        return Ok(());
    }
    let message = "the add-on vsphere needs a kprov-managed cluster, with every node on one vSphere hypervisor";
    Err(Error::bad_input(message).fix("remove `addons.vsphere`"))
}

/// The vCenter that hosts a cluster's nodes.
#[derive(Clone, Debug)]
pub struct VCenter {
    /// The backend's description of vCenter.
    pub platform: VspherePlatform,
    /// The inventory path of the nodes' template, if this command creates any machine from it.
    pub node_template: Option<String>,
}

impl VCenter {
    /// Queries the control planes' hypervisor. In a dry run, every string is the mask.
    pub async fn load(context: &dyn RenderContext) -> Result<Self> {
        let Some(response) = context.get_platform().await? else {
            return Ok(Self::new_masked());
        };
        let platform = VspherePlatform::deserialize(&response.details).context("reading vCenter's details")?;
        let node_template = response
            .node_image
            .map(|image| format!("{}{image}", platform.image_prefix));
        Ok(Self {
            platform,
            node_template,
        })
    }

    fn new_masked() -> Self {
        let mask = || MASK.to_owned();
        let platform = VspherePlatform {
            server: mask(),
            port: 443,
            user: mask(),
            password: mask(),
            insecure: false,
            thumbprint: mask(),
            datacenter: mask(),
            cluster: mask(),
            resource_pool: mask(),
            datastore: mask(),
            datastore_url: Some(mask()),
            network: mask(),
            folder: mask(),
            image_prefix: mask(),
        };
        Self {
            platform,
            node_template: Some(mask()),
        }
    }

    /// Returns the datastore's URL, which a StorageClass needs. It fails if vCenter reports none.
    pub fn get_datastore_url(&self) -> Result<&str> {
        let datastore = &self.platform.datastore;
        let url = self.platform.datastore_url.as_deref();
        url.ok_or_else(|| Error::failed(format!("vCenter reports no URL for the datastore {datastore}")))
    }

    /// Builds the cloud provider's Secret `secret_name`, and its ConfigMap with the settings under `file_name`.
    pub fn build_provider_objects(&self, secret_name: &str, file_name: &str) -> [Value; 2] {
        let platform = &self.platform;
        let server = platform.server.as_str();
        let thumbprint = if platform.insecure { "" } else { &platform.thumbprint };
        let settings = json!({
            "global": {
                "port": platform.port,
                "insecureFlag": platform.insecure,
                "thumbprint": thumbprint,
                "secretName": secret_name,
                "secretNamespace": "kube-system",
            },
            "vcenter": { server: { "server": server, "datacenters": [platform.datacenter] } },
        });
        // The mask is not valid in a Secret's key.
        let key_prefix = server.replace(MASK, "vcenter");
        let credentials = [
            (format!("{key_prefix}.username"), platform.user.clone()),
            (format!("{key_prefix}.password"), platform.password.clone()),
        ];
        let config_map = json!({ "data": { file_name: format!("{settings:#}\n") } });
        [
            build_secret("kube-system", secret_name, credentials),
            build_object("v1/ConfigMap", "kube-system", CONFIG_MAP, config_map),
        ]
    }

    /// Builds the CSI driver's Secret. The driver tags each volume with the cluster id in it, so that id is unique.
    pub fn build_driver_secret(&self, context: &dyn RenderContext, namespace: &str) -> Result<Value> {
        let platform = &self.platform;
        let generate_id = || Ok(format!("kprov-{}", kprov_pki::generate_password()));
        let cluster_id = StateKey::new_text("csi cluster id").load_or_create(context, generate_id)?;
        let tls_setting = if platform.insecure {
            r#"insecure-flag = "true""#.to_owned()
        } else {
            format!("thumbprint = {}", quote_ini_value(&platform.thumbprint))
        };
        let values = json!({
            "cluster_id": cluster_id,
            "tls_setting": tls_setting,
            "server": quote_ini_value(&platform.server),
            "port": platform.port,
            "user": quote_ini_value(&platform.user),
            "password": quote_ini_value(&platform.password),
            "datacenter": quote_ini_value(&platform.datacenter),
        });
        let config = render_template(include_str!("templates/csi-vsphere.conf"), values)?;
        Ok(build_secret(
            namespace,
            "vsphere-config-secret",
            [("csi-vsphere.conf", config)],
        ))
    }
}

fn quote_ini_value(value: &str) -> String {
    let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("\"{escaped}\"")
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Vsphere {
    /// The CSI driver's release, such as v3.7.3.
    #[schemars(extend("format" = "version"))]
    csi_version: Option<String>,
    #[serde(flatten)]
    options: ChartOptions,
}

impl Vsphere {
    fn build_driver_manifest<'a>(&self, layout: &Layout) -> AddonResource<'a> {
        let version = self.csi_version.as_deref().unwrap_or("3.7.3");
        // Each controller pod needs a control plane of its own.
        let replicas = layout.list_by_role(Role::ControlPlane).count().min(3);
        let fields = json!({ "spec": { "replicas": replicas } });
        let patch = build_object("apps/v1/Deployment", CSI_NAMESPACE, "vsphere-csi-controller", fields);
        AddonResource::RemoteManifest {
            url: format!("{CSI_SOURCE_URL}/v{version}/manifests/vanilla/vsphere-csi-driver.yaml"),
            patches: vec![patch],
        }
    }
}

#[async_trait]
impl Addon for Vsphere {
    fn get_name(&self) -> &str {
        NAME
    }

    fn get_phase(&self) -> Phase {
        Phase::CloudProvider
    }

    fn validate(&self, layout: Option<&Layout>) -> Result<()> {
        validate_placement(layout)
    }

    async fn render_resources<'a>(&'a self, context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        let Some(cluster) = context.get_cluster() else {
            return Ok(Vec::new());
        };
        let layout = cluster.get_layout();
        let vcenter = VCenter::load(cluster).await?;
        context.register_secret(&vcenter.platform.password);
        let chart_version = format!("1.{}.0", get_minor_version(&layout.software.version));
        let chart = self
            .options
            .select_chart(PROVIDER_REPOSITORY, "vsphere-cpi", &chart_version);
        // The chart's own settings would need zone tags, and its own Secret would put the password in the release.
        let base_values = json!({ "config": { "enabled": false, "name": CONFIG_MAP, "secret": { "create": false } } });
        let values = self.options.resolve_values(base_values, context).await?;
        let provider_objects = vcenter.build_provider_objects("vsphere-cloud-secret", "vsphere.conf");
        let storage_class = json!({
            "metadata": { "annotations": { DEFAULT_ANNOTATION: "true" } },
            "provisioner": "csi.vsphere.vmware.com",
            "allowVolumeExpansion": true,
            "parameters": { "datastoreurl": vcenter.get_datastore_url()? },
        });
        Ok(vec![
            AddonResource::Objects(provider_objects.into()),
            chart.into_release("vsphere-cpi", "kube-system", values),
            AddonResource::new_privileged_namespace(CSI_NAMESPACE),
            AddonResource::from_object(vcenter.build_driver_secret(cluster, CSI_NAMESPACE)?),
            self.build_driver_manifest(layout),
            AddonResource::from_object(build_object(STORAGE_CLASS, "", "vsphere", storage_class)),
        ])
    }

    fn get_timeout(&self) -> Option<Duration> {
        self.options.get_timeout()
    }

    fn describe_data_loss(&self) -> Option<&'static str> {
        None
    }
}
