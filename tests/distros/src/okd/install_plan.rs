//! The data that the fake installer passes to the machines, in their Ignition configs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{CertificateAuthorities, get_text};

pub(super) const PLAN_FILE: &str = "/etc/fake-distro/plan.json";
pub(super) const ROLE_FILE: &str = "/etc/fake-distro/role";
const DATA_URL_PREFIX: &str = "data:;base64,";

/// What the installer passes to the bootstrap machine, which serves it to the nodes.
#[derive(Clone, Serialize, Deserialize)]
pub struct InstallPlan {
    pub authorities: CertificateAuthorities,
    pub(super) cluster_domain: String,
    pub(super) version: String,
    pub(super) control_plane_count: usize,
    pub(super) ssh_keys: Vec<String>,
    /// The CRDs, followed by the Scheduler. Only the bootstrap machine receives them.
    pub(super) manifests: Vec<Value>,
}

impl InstallPlan {
    /// Extracts the plan from a machine's complete Ignition config.
    pub fn from_ignition_config(config: &Value) -> Self {
        let data_url = get_text(&config["storage"]["files"][0]["contents"]["source"]);
        let content = STANDARD
            .decode(data_url.trim_start_matches(DATA_URL_PREFIX))
            .expect("the data URL is Base64");
        serde_json::from_slice(&content).expect("the first file is the plan")
    }

    /// Renders the complete Ignition config of a machine with `role`.
    pub(super) fn render_ignition_config(&self, role: &str) -> String {
        let mut plan = self.clone();
        if role != "bootstrap" {
            plan.manifests.clear();
        }
        let files = [
            build_file(PLAN_FILE, &json!(plan).to_string()),
            build_file(ROLE_FILE, role),
        ];
        let config = json!({
            "ignition": { "version": "3.2.0" },
            "passwd": { "users": [{ "name": "core", "sshAuthorizedKeys": self.ssh_keys }] },
            "storage": { "files": files },
        });
        config.to_string()
    }

    pub(super) fn get_api_host(&self) -> String {
        format!("api.{}", self.cluster_domain)
    }

    pub(super) fn get_internal_api_host(&self) -> String {
        format!("api-int.{}", self.cluster_domain)
    }
}

fn build_file(path: &str, content: &str) -> Value {
    let data_url = format!("{DATA_URL_PREFIX}{}", STANDARD.encode(content));
    json!({ "path": path, "contents": { "source": data_url } })
}
