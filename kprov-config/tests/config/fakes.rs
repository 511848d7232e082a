//! Fake backends, distros and add-ons, which implement only what validation and resolution call.

use std::collections::BTreeMap;
use std::sync::Arc;

use kprov_config::Extensions;
use kprov_core::net::AddressRange;
use kprov_core::provider::About;
use kprov_core::secret::Secret;
use kprov_core::size::Size;
use kprov_core::{Error, Result};
use kprov_model::Bootstrapper;
use kprov_model::addons::{AddonCatalog, AddonConfig, AddonRequirements, LoadBalancerRequest};
use kprov_model::context::RuntimeContext;
use kprov_model::distro::{DistroCluster, DistroProfile, Sizing, SoftwareRequest, parse_cidrs};
use kprov_model::layout::{Layout, Service, Software};
use kprov_model::recipe::Recipe;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

#[derive(Serialize, JsonSchema)]
struct LocalSettings {
    vga: Option<bool>,
}

/// A setting of each type that a plug-in might have.
#[derive(Serialize, JsonSchema)]
struct RemoteSettings {
    #[schemars(url)]
    url: String,
    user: Option<String>,
    password: Option<Secret>,
    port: Option<u16>,
    ratio: Option<f64>,
    reserve: Option<Size>,
    #[schemars(extend("format" = "path"))]
    ca: Option<String>,
    mode: Option<NetworkMode>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(dead_code, reason = "only the schema is used")]
enum NetworkMode {
    /// A variant with a doc comment has a separate schema.
    Nat,
    Routed,
    Bridge {
        name: String,
    },
}

#[derive(Serialize, JsonSchema)]
struct DistroSettings {
    patches: Option<Vec<BTreeMap<String, Value>>>,
}

pub struct FakeExtensions;

impl Extensions for FakeExtensions {
    fn get_backend(&self, name: &str) -> Result<About> {
        match name {
            "qemu" | "libvirt" => Ok(About::new::<LocalSettings>(name, "1")),
            "remote" => Ok(About::new::<RemoteSettings>(name, "1")),
            _ => Err(Error::not_found(format!("there is no backend `{name}`")).fix("install its plug-in")),
        }
    }

    fn get_default_backend(&self) -> Result<String> {
        Ok("qemu".to_owned())
    }

    fn list_distros(&self) -> Vec<Arc<dyn Bootstrapper>> {
        vec![Arc::new(FakeDistro("kubeadm")), Arc::new(FakeDistro("rke2"))]
    }

    fn list_os_names(&self) -> Vec<String> {
        ["ubuntu-22.04", "ubuntu-24.04", "rocky-9", "rocky-10"]
            .map(str::to_owned)
            .into()
    }

    fn get_addon_catalog(&self) -> Arc<dyn AddonCatalog> {
        Arc::new(FakeAddonCatalog)
    }
}

struct FakeDistro(&'static str);

impl Bootstrapper for FakeDistro {
    fn get_profile(&self) -> DistroProfile {
        DistroProfile {
            name: self.0,
            settings_schema: schemars::schema_for!(DistroSettings).to_value(),
            pod_cidrs: parse_cidrs(&["10.244.0.0/16", "172.20.0.0/16"]),
            service_cidrs: parse_cidrs(&["10.96.0.0/12", "172.21.0.0/16"]),
            control_plane: Sizing::new(2, 3072, 20),
            worker: Sizing::new(1, 2048, 20),
            min_control_plane: Sizing::new(2, 2048, 10),
            min_worker: Sizing::new(1, 1024, 10),
            ..DistroProfile::default()
        }
    }

    fn resolve_software(&self, request: &SoftwareRequest) -> Result<Software> {
        if request.runtime.as_deref() == Some("docker") {
            return Err(Error::bad_input("no such runtime").at(["runtime"]));
        }
        Ok(Software {
            version: request.version.as_deref().unwrap_or("1.34.3").to_owned(),
            source: request.source.as_deref().unwrap_or("packages").to_owned(),
            runtime: request.runtime.as_deref().unwrap_or("containerd").to_owned(),
            cni: request.cni.as_deref().unwrap_or("routed").to_owned(),
        })
    }

    fn validate_layout(&self, layout: &Layout) -> Vec<Error> {
        if layout.network.domain == "cluster.local" {
            return vec![Error::bad_input("cluster.local is the domain of Services").at(["network", "domain"])];
        }
        Vec::new()
    }

    fn build_recipe(&self, _layout: &Layout) -> Result<Recipe> {
        unreachable!("kprov-config builds no image")
    }

    fn open_cluster(&self, _context: Arc<dyn RuntimeContext>) -> Box<dyn DistroCluster> {
        unreachable!("kprov-config opens no cluster")
    }
}

/// `announcer` needs LoadBalancer addresses, `gateway` needs a service, and `invalid` never validates.
struct FakeAddonCatalog;

impl AddonCatalog for FakeAddonCatalog {
    fn get_schema(&self, _profile: &DistroProfile) -> Value {
        let addresses = json!({ "type": "array", "items": { "type": "string", "format": "address-range" } });
        json!({
            "type": "object",
            "properties": {
                "announcer": { "type": "object", "properties": { "addresses": addresses } },
                "gateway": { "type": "object" },
                "invalid": { "type": "object" },
            },
        })
    }

    fn get_requirements(&self, _profile: &DistroProfile, addons: &Map<String, Value>) -> AddonRequirements {
        let mut requirements = AddonRequirements::default();
        if addons.contains_key("gateway") {
            requirements.services.push(Service::Dns);
        }
        if let Some(settings) = addons.get("announcer") {
            requirements.load_balancer = Some(LoadBalancerRequest {
                addon: "announcer".to_owned(),
                addresses: Vec::<AddressRange>::deserialize(&settings["addresses"]).unwrap_or_default(),
            });
        }
        requirements
    }

    fn validate(&self, _profile: &DistroProfile, config: &AddonConfig, layout: Option<&Layout>) -> Vec<Error> {
        if config.addons.contains_key("invalid") {
            let cluster_name = layout.map_or("an external cluster", |layout| &layout.name);
            return vec![Error::bad_input(format!("rejected for {cluster_name}")).at(["addons", "invalid"])];
        }
        Vec::new()
    }
}
