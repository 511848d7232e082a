//! Whether a namespace contains anything that its deletion would destroy.

use kprov_kubernetes::objects::ObjectClient;
use kube::Api;
use kube::api::{DynamicObject, ListParams};
use kube::discovery::{Discovery, Scope, verbs};

/// The kinds that controllers generate in a namespace.
const GENERATED_KINDS: [&str; 7] = [
    "Event",
    "Lease",
    "Endpoints",
    "PodMetrics",
    "PackageManifest",
    "InstallPlan",
    "ClusterServiceVersion",
];
/// The names of the objects that Kubernetes and OpenShift create in every namespace, by kind.
const DEFAULT_OBJECTS: [(&str, &[&str]); 3] = [
    ("ConfigMap", &["kube-root-ca.crt", "openshift-service-ca.crt"]),
    ("ServiceAccount", &["default", "builder", "deployer"]),
    (
        "RoleBinding",
        &["system:deployers", "system:image-builders", "system:image-pullers"],
    ),
];

/// Describes an object in `namespace` that is neither generated, terminating nor due for garbage collection.
pub async fn find_foreign_object(client: &ObjectClient, namespace: &str) -> kube::Result<Option<String>> {
    let client = client.get_kube_client();
    let discovery = Discovery::new(client.clone()).run_aggregated().await?;
    let resources: Vec<_> = discovery
        .groups()
        .flat_map(|group| group.recommended_resources())
        .collect();
    for (resource, capabilities) in resources {
        let kind = resource.kind.as_str();
        let is_listable = capabilities.scope == Scope::Namespaced && capabilities.supports_operation(verbs::LIST);
        if !is_listable || GENERATED_KINDS.contains(&kind) {
            continue;
        }
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
        for object in api.list_metadata(&ListParams::default()).await? {
            let metadata = object.metadata;
            // A dependent exists only as long as its owner, which this loop also lists.
            let is_dependent = metadata.owner_references.is_some() && kind != "PersistentVolumeClaim";
            if let Some(name) = metadata.name
                && metadata.deletion_timestamp.is_none()
                && !is_dependent
                && !is_default_object(kind, &name)
            {
                return Ok(Some(format!("the {kind} {name}")));
            }
        }
    }
    Ok(None)
}

fn is_default_object(kind: &str, name: &str) -> bool {
    DEFAULT_OBJECTS
        .iter()
        .any(|(default_kind, names)| *default_kind == kind && names.contains(&name))
}
