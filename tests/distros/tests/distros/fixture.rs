//! An API server, and a directory of charts and manifests to apply to it.

use std::fs;

use kprov_test_distros::{ApiClient, ApiServer, build_object, get_text};
use kprov_test_harness::{CommandOutput, Kprov};
use serde_json::{Value, json};

pub const CRD: &str = "apiextensions.k8s.io/v1/CustomResourceDefinition";
pub const CLUSTER_ROLE: &str = "rbac.authorization.k8s.io/v1/ClusterRole";

/// Runs `kprov -v addons` against `server`. Every secret in these tests contains `canary`, which no output may contain.
pub fn run_addons(kprov: &Kprov, server: &ApiServer, arguments: &[&str]) -> CommandOutput {
    let mut command = kprov.command(&["-v", "addons"]);
    command.args(arguments).arg("--kubeconfig").arg(&server.kubeconfig);
    let output = CommandOutput::of(&mut command);
    assert!(
        !output.stdout.contains("canary") && !output.stderr.contains("canary"),
        "{output:?}"
    );
    output
}

pub struct AddonFixture {
    server: ApiServer,
    pub api: ApiClient,
    pub kprov: Kprov,
}

impl Default for AddonFixture {
    fn default() -> Self {
        let kprov = Kprov::default();
        let server = ApiServer::start_with_controllers(&kprov.dir().join("api"));
        Self {
            api: server.api.clone(),
            server,
            kprov,
        }
    }
}

impl AddonFixture {
    pub fn write_file(&self, name: &str, content: &str) {
        let path = self.kprov.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn write_objects(&self, name: &str, objects: &[Value]) {
        let documents: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
        self.write_file(name, &documents);
    }

    pub fn write_chart(&self, directory: &str, objects: &[Value]) {
        self.write_file(
            &format!("{directory}/Chart.yaml"),
            "{ apiVersion: v2, name: test, version: 1.0.0 }",
        );
        self.write_objects(&format!("{directory}/templates/all.yaml"), objects);
    }

    pub fn write_addons(&self, addons: Value) {
        self.kprov.write_file(&json!({ "addons": addons }).to_string());
    }

    /// Runs `kprov addons` with `arguments`, which are split at spaces.
    pub fn run_addons(&self, arguments: &str) -> CommandOutput {
        let arguments: Vec<&str> = arguments.split(' ').collect();
        run_addons(&self.kprov, &self.server, &arguments)
    }

    #[track_caller]
    pub fn run_addons_json(&self, arguments: &str) -> Value {
        let output = self.run_addons(&format!("{arguments} -o json")).assert_success();
        serde_json::from_str(&output.stdout).unwrap()
    }

    /// Returns the UID of the object `reference`, or `None` if the object is absent or terminating.
    pub fn find_uid(&self, reference: &str) -> Option<String> {
        let metadata = self.api.get_object(reference)["metadata"].take();
        if metadata.is_null() || !metadata["deletionTimestamp"].is_null() {
            return None;
        }
        Some(get_text(&metadata["uid"]).to_owned())
    }

    #[track_caller]
    pub fn get_uids(&self, references: &[&str]) -> Vec<String> {
        let get_uid = |reference: &&str| {
            self.find_uid(reference)
                .unwrap_or_else(|| panic!("{reference} is absent or terminating"))
        };
        references.iter().map(get_uid).collect()
    }

    /// Deletes a ConfigMap, and creates a foreign one with the same name.
    pub fn replace_config_map(&self, reference: &str) {
        self.api.delete_object(reference);
        self.api
            .apply_fields(reference, json!({ "data": { "key": "foreign" } }));
    }
}

pub fn build_config_map(name: &str) -> Value {
    build_object(&format!("v1/ConfigMap {name}"), json!({ "data": { "key": "listed" } }))
}

pub fn build_claim(name: &str) -> Value {
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } });
    build_object(&format!("v1/PersistentVolumeClaim {name}"), json!({ "spec": spec }))
}

pub fn build_cluster_role(name: &str) -> Value {
    let rule = json!({ "apiGroups": [""], "resources": ["pods"], "verbs": ["get"] });
    build_object(&format!("{CLUSTER_ROLE} {name}"), json!({ "rules": [rule] }))
}

/// Defines the namespaced kind `example.test/v1/KIND`.
pub fn build_crd(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let version =
        json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": { "type": "object" } } });
    let names = json!({ "kind": kind, "plural": plural });
    let spec = json!({ "group": "example.test", "scope": "Namespaced", "names": names, "versions": [version] });
    build_object(&format!("{CRD} {plural}.example.test"), json!({ "spec": spec }))
}
