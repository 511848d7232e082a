//! Logging on OpenShift: the two operators, a LokiStack on object storage, and a forwarder to it.

use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_core::secret::Secret;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Error, Result};
use kprov_kubernetes::objects::{ObjectClient, ObjectRef, build_object, build_secret, is_condition_true};
use kprov_kubernetes::version::parse_components;
use kprov_model::distro::ApiFlavor;
use kprov_model::layout::Layout;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::node_pool::{NodePool, build_placement, find_node_pool};
use super::registration::{AddonList, CatalogInput, Registration};
use super::rook;
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::default_class::{DEFAULT_ANNOTATION, STORAGE_CLASS, has_annotation};
use crate::resource::AddonResource;
use crate::target::TargetCluster;

const NAME: &str = "logging";
const NAMESPACE: &str = "openshift-logging";
const MARKETPLACE_NAMESPACE: &str = "openshift-marketplace";
const CATALOG_SOURCE: &str = "operators.coreos.com/v1alpha1/CatalogSource";
const OPERATOR_GROUP: &str = "operators.coreos.com/v1/OperatorGroup";
const SUBSCRIPTION: &str = "operators.coreos.com/v1alpha1/Subscription";
const PACKAGE_MANIFEST: &str = "packages.operators.coreos.com/v1/PackageManifest";
const RED_HAT_CATALOG: &str = "redhat-operators";
const COMMUNITY_CATALOG: &str = "okderators";
/// The name of the LokiStack and of its Secret.
const STACK_NAME: &str = "logging-loki";
const BUCKET_CLAIM_NAME: &str = "loki-bucket";
const STACK_COMPONENTS: [&str; 8] = [
    "compactor",
    "distributor",
    "gateway",
    "indexGateway",
    "ingester",
    "querier",
    "queryFrontend",
    "ruler",
];
const LOG_TYPES: [&str; 2] = ["application", "infrastructure"];
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(super) const REGISTRATION: Registration = Registration::new(create_addons)
    .with_flavor(ApiFlavor::OpenShift)
    .with_key::<LoggingSettings>(NAME, "The logging operators, a LokiStack and a ClusterLogForwarder.")
    .with_readiness(check_readiness);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct LoggingSettings {
    /// The size of the LokiStack.
    #[schemars(extend("enum" = ["1x.demo", "1x.pico", "1x.extra-small", "1x.small", "1x.medium"]))]
    size: Option<String>,
    /// The StorageClass of Loki's volumes. The default is the cluster's.
    storage_class: Option<String>,
    /// The bucket in which Loki stores logs.
    s3: Option<S3Bucket>,
    /// `true` uses a bucket of Rook's object store instead of `s3`.
    rook: bool,
    /// The pool, or the `node-role.kubernetes.io/` label, of the nodes that Loki runs on.
    #[schemars(extend("format" = "dns-label"))]
    node_role: Option<String>,
    /// The operators' CatalogSource. The default is Red Hat's if the cluster has it, and otherwise OKDerators.
    #[schemars(extend("format" = "dns-label"))]
    catalog: Option<String>,
    /// The index image from which kprov creates the CatalogSource.
    catalog_image: Option<String>,
    /// The operators' channel, instead of their default channel.
    version: Option<String>,
    /// Merged into the LokiStack's `spec`.
    values: Map<String, Value>,
    /// The readiness timeout of each resource, in seconds.
    #[schemars(range(min = 1, max = 86400))]
    timeout: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
struct S3Bucket {
    #[schemars(url)]
    endpoint: String,
    bucket: String,
    region: Option<String>,
    access_key: Secret,
    secret_key: Secret,
}

struct Logging {
    settings: LoggingSettings,
    /// The pool that `node_role` names.
    pool: Option<NodePool>,
}

fn create_addons(input: &CatalogInput<'_>) -> Result<AddonList> {
    input.create_if_configured(NAME, |settings: LoggingSettings| Logging {
        pool: settings.node_role.as_ref().and_then(|role| find_node_pool(input, role)),
        settings,
    })
}

fn check_readiness(object: &Value) -> Option<bool> {
    match object["kind"].as_str()? {
        "Subscription" if object["apiVersion"] == "operators.coreos.com/v1alpha1" => {
            Some(object["status"]["installedCSV"].is_string())
        }
        "LokiStack" | "ClusterLogForwarder" => Some(is_condition_true(object, "Ready")),
        _ => None,
    }
}

#[async_trait]
impl Addon for Logging {
    fn get_name(&self) -> &str {
        NAME
    }

    fn get_phase(&self) -> Phase {
        Phase::Observability
    }

    fn validate(&self, layout: Option<&Layout>) -> Result<()> {
        let settings = &self.settings;
        if settings.s3.is_some() == settings.rook {
            return Err(Error::bad_input("Loki needs one object store").fix("set either `s3` or `rook: true`"));
        }
        let Some(layout) = layout else { return Ok(()) };
        let has_object_store = layout
            .addons
            .get(rook::NAME)
            .is_some_and(|rook| rook["object_store"] == true);
        if settings.rook && !has_object_store {
            return Err(Error::bad_input("Rook has no object store")
                .fix("add `rook: { object_store: true }` to `addons`")
                .at(["rook"]));
        }
        if let Some(role) = &settings.node_role
            && self.pool.is_none()
        {
            return Err(Error::bad_input(format!("there is no pool of nodes named {role}"))
                .fix(format!("add `pools.{role}`"))
                .at(["node_role"]));
        }
        Ok(())
    }

    async fn render_resources<'a>(&'a self, context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        let settings = &self.settings;
        let operator_inputs = json!([settings.catalog, settings.catalog_image, settings.version]);
        let mut resources = vec![AddonResource::defer(operator_inputs, move |target| {
            self.render_operators(target)
        })];
        if let Some(s3) = &settings.s3 {
            let storage = ObjectStorage {
                endpoint: s3.endpoint.clone(),
                bucket: s3.bucket.clone(),
                region: s3.region.clone(),
                access_key: context.resolve_secret(&s3.access_key).await?,
                secret_key: context.resolve_secret(&s3.secret_key).await?,
            };
            resources.push(storage.into_secret());
        } else {
            let fields = json!({ "spec": { "generateBucketName": "loki", "storageClassName": rook::BUCKET_CLASS } });
            let claim = build_object(
                "objectbucket.io/v1alpha1/ObjectBucketClaim",
                NAMESPACE,
                BUCKET_CLAIM_NAME,
                fields,
            );
            resources.push(AddonResource::from_object(claim));
            resources.push(AddonResource::defer(Value::Null, move |target| {
                self.render_rook_secret(target)
            }));
        }
        let placement = settings
            .node_role
            .as_ref()
            .map(|role| build_placement(role, self.pool.as_ref()));
        let stack_inputs = json!([settings.size, settings.storage_class, settings.values, placement]);
        resources.push(AddonResource::defer(stack_inputs, move |target| {
            self.render_stack(placement, target)
        }));
        resources.push(AddonResource::Objects(build_forwarder_objects()));
        Ok(resources)
    }

    fn get_timeout(&self) -> Option<Duration> {
        self.settings.timeout.map(Duration::from_secs)
    }

    fn describe_data_loss(&self) -> Option<&'static str> {
        Some("the logs that Loki holds")
    }
}

impl Logging {
    async fn render_operators<'a>(&'a self, target: &TargetCluster) -> Result<Vec<AddonResource<'a>>> {
        let client = target.get_object_client().await?;
        let (catalog, image) = self.select_catalog(client).await?;
        let mut resources = Vec::new();
        if let Some(image) = image {
            let fields = json!({ "spec": { "sourceType": "grpc", "image": image } });
            let source = build_object(CATALOG_SOURCE, MARKETPLACE_NAMESPACE, catalog, fields);
            resources.push(AddonResource::from_object(source));
        }
        for (package, namespace) in [
            ("loki-operator", "openshift-operators-redhat"),
            ("cluster-logging", NAMESPACE),
        ] {
            resources.push(AddonResource::new_namespace(namespace));
            resources.push(AddonResource::defer(Value::Null, move |target| {
                self.render_subscription(package, namespace, catalog, target)
            }));
        }
        Ok(resources)
    }

    /// Returns the name of the CatalogSource, and its image if kprov has to create it.
    async fn select_catalog(&self, client: &ObjectClient) -> Result<(&str, Option<String>)> {
        let settings = &self.settings;
        if settings.catalog.is_some() || settings.catalog_image.is_some() {
            let catalog = settings.catalog.as_deref().unwrap_or(COMMUNITY_CATALOG);
            return Ok((catalog, settings.catalog_image.clone()));
        }
        let red_hat_catalog = ObjectRef::new(CATALOG_SOURCE, MARKETPLACE_NAMESPACE, RED_HAT_CATALOG);
        if client.get(&red_hat_catalog).await?.is_some() {
            return Ok((RED_HAT_CATALOG, None));
        }
        let reference = ObjectRef::new("config.openshift.io/v1/ClusterVersion", "", "version");
        let cluster_version = client.get(&reference).await?.unwrap_or_default();
        let version = cluster_version["status"]["desired"]["version"]
            .as_str()
            .unwrap_or_default();
        let release_line: Vec<String> = parse_components(version).iter().take(2).map(u32::to_string).collect();
        let image = format!("quay.io/okderators/catalog-index:{}", release_line.join("."));
        Ok((COMMUNITY_CATALOG, Some(image)))
    }

    async fn render_subscription<'a>(
        &self,
        package: &str,
        namespace: &str,
        catalog: &str,
        target: &TargetCluster,
    ) -> Result<Vec<AddonResource<'a>>> {
        let client = target.get_object_client().await?;
        let selector = format!("catalog={catalog}");
        let poll = || async {
            let manifests = client.list(PACKAGE_MANIFEST, MARKETPLACE_NAMESPACE, &selector).await?;
            let manifest = manifests
                .iter()
                .find(|manifest| manifest["metadata"]["name"] == package);
            Ok(
                match manifest.and_then(|manifest| manifest["status"]["defaultChannel"].as_str()) {
                    Some(channel) => PollStatus::Ready(channel.to_owned()),
                    None => PollStatus::Pending(format!("the CatalogSource {catalog} has no package {package}")),
                },
            )
        };
        let timeout = target.resolve_timeout(self.get_timeout());
        let default_channel = wait_until(&format!("the package {package}"), timeout, POLL_INTERVAL, poll).await?;
        let mut objects = Vec::new();
        // OLM installs nothing in a namespace that has two OperatorGroups.
        let groups = client.list(OPERATOR_GROUP, namespace, "").await?;
        if groups.iter().all(|group| group["metadata"]["name"] == "kprov") {
            objects.push(build_object(OPERATOR_GROUP, namespace, "kprov", json!({ "spec": {} })));
        }
        let fields = json!({ "spec": {
            "name": package,
            "channel": self.settings.version.as_ref().unwrap_or(&default_channel),
            "source": catalog,
            "sourceNamespace": MARKETPLACE_NAMESPACE,
        } });
        objects.push(build_object(SUBSCRIPTION, namespace, package, fields));
        Ok(vec![AddonResource::Objects(objects)])
    }

    /// For an ObjectBucketClaim, Rook creates a ConfigMap and a Secret with the claim's name.
    async fn render_rook_secret<'a>(&self, target: &TargetCluster) -> Result<Vec<AddonResource<'a>>> {
        let client = target.get_object_client().await?;
        let poll = || async {
            let config_map = client
                .get(&ObjectRef::new("v1/ConfigMap", NAMESPACE, BUCKET_CLAIM_NAME))
                .await?;
            let secret = client
                .get(&ObjectRef::new("v1/Secret", NAMESPACE, BUCKET_CLAIM_NAME))
                .await?;
            Ok(match config_map.zip(secret) {
                Some(objects) => PollStatus::Ready(objects),
                None => PollStatus::Pending(format!(
                    "Rook has not created the ConfigMap and the Secret {BUCKET_CLAIM_NAME}"
                )),
            })
        };
        let timeout = target.resolve_timeout(self.get_timeout());
        let (config_map, secret) = wait_until("Loki's bucket", timeout, POLL_INTERVAL, poll).await?;
        let get_setting = |key: &str| config_map["data"][key].as_str().unwrap_or_default();
        let decode_credential = |key: &str| {
            let encoded = secret["data"][key].as_str().unwrap_or_default();
            let credential = String::from_utf8_lossy(&STANDARD.decode(encoded).unwrap_or_default()).into_owned();
            target.context.register_secret(&credential);
            credential
        };
        let storage = ObjectStorage {
            endpoint: format!("http://{}:{}", get_setting("BUCKET_HOST"), get_setting("BUCKET_PORT")),
            bucket: get_setting("BUCKET_NAME").to_owned(),
            region: None,
            access_key: decode_credential("AWS_ACCESS_KEY_ID"),
            secret_key: decode_credential("AWS_SECRET_ACCESS_KEY"),
        };
        Ok(vec![storage.into_secret()])
    }

    async fn render_stack<'a>(
        &self,
        placement: Option<Value>,
        target: &TargetCluster,
    ) -> Result<Vec<AddonResource<'a>>> {
        let settings = &self.settings;
        let classes = target.get_object_client().await?.list(STORAGE_CLASS, "", "").await?;
        let default_class = classes
            .iter()
            .find(|class| has_annotation(class, DEFAULT_ANNOTATION))
            .and_then(|class| class["metadata"]["name"].as_str());
        let Some(storage_class) = settings.storage_class.as_deref().or(default_class) else {
            let error = Error::failed("the cluster has no default StorageClass");
            return Err(error.fix("set `addons.logging.storage_class`"));
        };
        let mut spec = json!({
            "size": settings.size.as_deref().unwrap_or("1x.demo"),
            "storageClassName": storage_class,
            "storage": {
                "secret": { "name": STACK_NAME, "type": "s3" },
                "schemas": [{ "version": "v13", "effectiveDate": "2024-04-01" }],
            },
            "tenants": { "mode": "openshift-logging" },
        });
        if let Some(placement) = placement {
            for component in STACK_COMPONENTS {
                spec["template"][component] = placement.clone();
            }
        }
        json_patch::merge(&mut spec, &json!(settings.values));
        let stack = build_object(
            "loki.grafana.com/v1/LokiStack",
            NAMESPACE,
            STACK_NAME,
            json!({ "spec": spec }),
        );
        Ok(vec![AddonResource::from_object(stack)])
    }
}

/// A bucket, with its credentials resolved.
struct ObjectStorage {
    endpoint: String,
    bucket: String,
    region: Option<String>,
    access_key: String,
    secret_key: String,
}

impl ObjectStorage {
    fn into_secret<'a>(self) -> AddonResource<'a> {
        let mut data = vec![
            ("endpoint", self.endpoint),
            ("bucketnames", self.bucket),
            ("access_key_id", self.access_key),
            ("access_key_secret", self.secret_key),
        ];
        if let Some(region) = self.region {
            data.push(("region", region));
        }
        AddonResource::from_object(build_secret(NAMESPACE, STACK_NAME, data))
    }
}

fn build_forwarder_objects() -> Vec<Value> {
    let account = "collector";
    let build_binding = |role: String| {
        let fields = json!({
            "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role },
            "subjects": [{ "kind": "ServiceAccount", "namespace": NAMESPACE, "name": account }],
        });
        build_object(
            "rbac.authorization.k8s.io/v1/ClusterRoleBinding",
            "",
            &format!("kprov-{role}"),
            fields,
        )
    };
    let mut objects = vec![build_object("v1/ServiceAccount", NAMESPACE, account, json!({}))];
    for log_type in LOG_TYPES {
        objects.push(build_binding(format!("collect-{log_type}-logs")));
        objects.push(build_binding(format!("cluster-logging-write-{log_type}-logs")));
    }
    let fields = json!({ "spec": {
        "serviceAccount": { "name": account },
        "collector": { "tolerations": [{ "operator": "Exists" }] },
        "outputs": [{
            "name": "loki",
            "type": "lokiStack",
            "lokiStack": {
                "target": { "name": STACK_NAME, "namespace": NAMESPACE },
                "authentication": { "token": { "from": "serviceAccount" } },
            },
            "tls": { "ca": { "configMapName": "openshift-service-ca.crt", "key": "service-ca.crt" } },
        }],
        "pipelines": [{ "name": "all", "inputRefs": LOG_TYPES, "outputRefs": ["loki"] }],
    } });
    objects.push(build_object(
        "observability.openshift.io/v1/ClusterLogForwarder",
        NAMESPACE,
        "kprov",
        fields,
    ));
    objects
}
