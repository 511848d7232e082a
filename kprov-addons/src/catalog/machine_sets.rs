//! A pool as MachineSets: one for each zone, derived from the cluster's worker MachineSet in that zone.

use std::time::Duration;

use async_trait::async_trait;
use kprov_core::id::sha256;
use kprov_core::{Error, Result};
use kprov_kubernetes::node_metadata::{convert_taint, format_role_label};
use kprov_kubernetes::objects::{ObjectRef, build_object, iter_array};
use kprov_model::distro::ApiFlavor;
use kprov_model::layout::{Layout, MachineSetPool};
use serde_json::{Value, json};

use super::registration::{AddonList, CatalogInput, Registration, box_addons};
use super::{infra, vsphere};
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::resource::AddonResource;
use crate::target::TargetCluster;

pub const MACHINE_TIMEOUT: Duration = Duration::from_secs(1800);
const NAMESPACE: &str = "openshift-machine-api";
const MACHINE_SET: &str = "machine.openshift.io/v1beta1/MachineSet";
const MACHINE_AUTOSCALER: &str = "autoscaling.openshift.io/v1beta1/MachineAutoscaler";
const CLUSTER_LABEL: &str = "machine.openshift.io/cluster-api-cluster";
const MACHINE_SET_LABEL: &str = "machine.openshift.io/cluster-api-machineset";
const ROLE_LABEL: &str = "machine.openshift.io/cluster-api-machine-role";
const TYPE_LABEL: &str = "machine.openshift.io/cluster-api-machine-type";
/// Identifies the MachineSets that kprov created, from which no other is derived.
const POOL_LABEL: &str = "kprov/pool";

pub(super) const REGISTRATION: Registration = Registration::new(create_addons).with_flavor(ApiFlavor::OpenShift);

struct MachineSets {
    name: String,
    pool: MachineSetPool,
}

fn create_addons(input: &CatalogInput<'_>) -> Result<AddonList> {
    let create_addon = |pool: &MachineSetPool| MachineSets {
        name: format!("pool-{}", pool.name),
        pool: pool.clone(),
    };
    Ok(box_addons(input.config.machine_set_pools.iter().map(create_addon)))
}

#[async_trait]
impl Addon for MachineSets {
    fn get_name(&self) -> &str {
        &self.name
    }

    fn get_phase(&self) -> Phase {
        Phase::Base
    }

    fn get_key_path(&self) -> Vec<&str> {
        vec!["pools", &self.pool.name]
    }

    fn validate(&self, layout: Option<&Layout>) -> Result<()> {
        let Some(layout) = layout else { return Ok(()) };
        let error = if !vsphere::is_hosting_all_nodes(layout) {
            Error::bad_input("autoscaling needs the Machine API, and so every node on one vSphere hypervisor")
                .fix("set `count`")
        } else if layout.network.dhcp_range.is_none() {
            Error::bad_input("autoscaled machines use DHCP, and boot data is served only to known addresses")
                .fix("set `network.dhcp_range`")
        } else if self.pool.name == infra::POOL {
            Error::bad_input("the pool `infra` cannot autoscale: the load balancer needs fixed addresses for routers")
                .fix("set `count`")
        } else {
            return Ok(());
        };
        Err(error.at(["autoscale"]))
    }

    async fn render_resources<'a>(&'a self, _context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        let pool = &self.pool;
        Ok(vec![AddonResource::defer(json!(pool), move |target| {
            derive_resources(pool, target)
        })])
    }

    fn get_timeout(&self) -> Option<Duration> {
        Some(MACHINE_TIMEOUT)
    }

    fn describe_data_loss(&self) -> Option<&'static str> {
        Some("its machines and their disks")
    }
}

async fn derive_resources<'a>(pool: &MachineSetPool, target: &TargetCluster) -> Result<Vec<AddonResource<'a>>> {
    let live_sets = target
        .get_object_client()
        .await?
        .list(MACHINE_SET, NAMESPACE, "")
        .await?;
    let templates = select_templates(&live_sets);
    if templates.is_empty() {
        let fix = format!(
            "without a Machine API, add the nodes manually and remove the pool {}",
            pool.name
        );
        return Err(Error::failed("the cluster has no worker MachineSet to derive from").fix(fix));
    }
    let mut objects = Vec::new();
    for (index, template) in templates.iter().enumerate() {
        // The first zones get the remainder.
        let compute_share = |total: u32| (total as usize + templates.len() - 1 - index) / templates.len();
        let mut machine_set = build_machine_set(pool, template, compute_share(pool.count))?;
        let Some(bounds) = pool.autoscale.filter(|bounds| compute_share(bounds.max) > 0) else {
            objects.push(machine_set);
            continue;
        };
        let reference = ObjectRef::from_object(&machine_set);
        // The autoscaler owns the replica count of an existing MachineSet.
        if let Some(live) = live_sets.iter().find(|live| live["metadata"]["name"] == reference.name) {
            machine_set["spec"]["replicas"] = live["spec"]["replicas"].clone();
        }
        let autoscaler = json!({ "spec": {
            "minReplicas": compute_share(bounds.min),
            "maxReplicas": compute_share(bounds.max),
            "scaleTargetRef": { "apiVersion": reference.api_version, "kind": reference.kind, "name": reference.name },
        } });
        objects.push(machine_set);
        objects.push(build_object(MACHINE_AUTOSCALER, NAMESPACE, &reference.name, autoscaler));
    }
    Ok(vec![AddonResource::Objects(objects)])
}

/// Returns the first worker MachineSet of each zone, among those that kprov did not create.
fn select_templates(machine_sets: &[Value]) -> Vec<&Value> {
    let mut templates: Vec<&Value> = Vec::new();
    for machine_set in machine_sets {
        let is_candidate = machine_set["metadata"]["labels"][POOL_LABEL].is_null()
            && machine_set["spec"]["template"]["metadata"]["labels"][ROLE_LABEL] == "worker";
        if is_candidate
            && templates
                .iter()
                .all(|template| get_zone(template) != get_zone(machine_set))
        {
            templates.push(machine_set);
        }
    }
    templates
}

fn get_provider_spec(machine_set: &Value) -> &Value {
    &machine_set["spec"]["template"]["spec"]["providerSpec"]["value"]
}

/// Returns a string that identifies the zone on AWS, OpenStack or vSphere. Its hash is part of a MachineSet's name.
fn get_zone(machine_set: &Value) -> String {
    let provider_spec = get_provider_spec(machine_set);
    json!([
        provider_spec["placement"]["availabilityZone"],
        provider_spec["availabilityZone"],
        provider_spec["workspace"]["resourcePool"]
    ])
    .to_string()
}

fn build_machine_set(pool: &MachineSetPool, template: &Value, replicas: usize) -> Result<Value> {
    let cluster = template["spec"]["selector"]["matchLabels"][CLUSTER_LABEL]
        .as_str()
        .unwrap_or_default();
    let name = format!("{cluster}-{}-{}", pool.name, &sha256(get_zone(template))[..4]);
    let selector = json!({ CLUSTER_LABEL: cluster, MACHINE_SET_LABEL: name });
    let mut machine_labels = selector.clone();
    machine_labels[ROLE_LABEL] = pool.name.as_str().into();
    machine_labels[TYPE_LABEL] = pool.name.as_str().into();
    let mut node_labels = pool.labels.clone();
    node_labels.entry(format_role_label(&pool.name)).or_default();
    let taints: Vec<_> = pool.taints.iter().map(convert_taint).collect();
    let machine_spec = json!({
        "metadata": { "labels": node_labels },
        "taints": taints,
        "providerSpec": { "value": resize_provider_spec(pool, get_provider_spec(template))? },
    });
    let fields = json!({
        "metadata": { "labels": { POOL_LABEL: pool.name, CLUSTER_LABEL: cluster } },
        "spec": {
            "replicas": replicas,
            "selector": { "matchLabels": selector },
            "template": { "metadata": { "labels": machine_labels }, "spec": machine_spec },
        },
    });
    Ok(build_object(MACHINE_SET, NAMESPACE, &name, fields))
}

/// Returns `template` with the pool's sizes. A size for which the platform has no field is an error.
fn resize_provider_spec(pool: &MachineSetPool, template: &Value) -> Result<Value> {
    let kind = template["kind"].as_str().unwrap_or_default();
    let root_device_index = iter_array(&template["blockDevices"])
        .position(|device| device["deviceName"].is_null())
        .unwrap_or_default();
    let root_size_pointer = format!("/blockDevices/{root_device_index}/ebs/volumeSize");
    let [type_pointer, cpus_pointer, memory_pointer, disk_pointer] = match kind {
        "AWSMachineProviderConfig" => ["/instanceType", "", "", &root_size_pointer],
        "OpenstackProviderSpec" => ["/flavor", "", "", "/rootVolume/diskSize"],
        "VSphereMachineProviderSpec" => ["", "/numCPUs", "/memoryMiB", "/diskGiB"],
        _ => [""; 4],
    };
    let overrides = [
        ("instance_type", type_pointer, json!(pool.instance_type)),
        ("cpus", cpus_pointer, json!(pool.cpus)),
        ("memory", memory_pointer, json!(pool.memory_mib)),
        ("disk", disk_pointer, json!(pool.disk_gib)),
    ];
    let mut provider_spec = template.clone();
    for (key, pointer, value) in overrides.into_iter().filter(|(.., value)| !value.is_null()) {
        if let Some((parent_pointer, field)) = pointer.rsplit_once('/')
            && let Some(Value::Object(parent)) = provider_spec.pointer_mut(parent_pointer)
        {
            parent.insert(field.to_owned(), value);
        } else {
            return Err(
                Error::bad_input(format!("the cluster's {kind} has no field for `{key}`"))
                    .fix(format!("remove `{key}`"))
                    .at(["pools", &pool.name, key]),
            );
        }
    }
    // The number of CPUs must be a multiple of `numCoresPerSocket`.
    if let Some((cpus, cores_per_socket)) = pool.cpus.zip(provider_spec.get_mut("numCoresPerSocket")) {
        *cores_per_socket = cpus.into();
    }
    Ok(provider_spec)
}
