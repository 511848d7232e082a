//! Runs workloads on a cluster with the real `kubectl`.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::{CommandOutput, Kprov, build_tool_command, run, wait_until};

/// The image that [`Kprov::load_busybox`] loads. No registry has it.
pub const BUSYBOX: &str = "example.test/busybox:1";
/// The timeout for a pod or another object to reach a state.
pub const POD_TIMEOUT: Duration = Duration::from_secs(240);

impl Kprov {
    /// Returns a `kubectl` command for the cluster. `arguments` is split at spaces.
    pub fn kubectl_command(&self, arguments: &str) -> Command {
        let kubeconfig = self.run(&["kubeconfig", "--path"]).stdout;
        let mut kubectl = self.build_host_command(build_tool_command("kubectl").get_program());
        kubectl
            .args(["--cache-dir", "kubectl-cache", "--kubeconfig", kubeconfig.trim()])
            .args(arguments.split(' '));
        kubectl
    }

    /// Runs a `kubectl` command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        run(&mut self.kubectl_command(arguments))
    }

    /// Returns the JSON output of `kubectl get`.
    #[track_caller]
    pub fn get(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get -o json {arguments}"))).expect("kubectl prints JSON")
    }

    /// Returns the items of the List that `kubectl get` prints.
    #[track_caller]
    pub fn items(&self, arguments: &str) -> Vec<Value> {
        self.get(arguments)["items"]
            .as_array()
            .expect("kubectl prints a List")
            .clone()
    }

    /// Applies `objects` with server-side apply.
    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
        fs::write(self.dir().join("objects.json"), list.to_string()).expect("the scratch directory is writable");
        self.kubectl("apply --validate=false --server-side -f objects.json");
    }

    /// Runs `script` in a pod that mounts the [`claim`], and returns its log.
    #[track_caller]
    pub fn run_with_claim(&self, pod_name: &str, node: &str, script: &str) -> String {
        self.apply(&[claim(), with_claim(pod(pod_name, node, script))]);
        self.wait_for_pod_log(pod_name)
    }

    /// Asserts that the API server, every kubelet and kube-proxy have a `minor_version` such as `1.34`.
    #[track_caller]
    pub fn assert_kubernetes_minor_version(&self, minor_version: &str) {
        let queries = [
            "get --raw /version",
            "get daemonset kube-proxy -n kube-system -o jsonpath={..image}",
            "get nodes --no-headers -o custom-columns=:..kubeletVersion",
        ];
        let [api_server, kube_proxy, kubelets] = queries.map(|query| self.kubectl(query));
        for version in [api_server.as_str(), &kube_proxy].into_iter().chain(kubelets.lines()) {
            assert!(
                version.contains(&format!("v{minor_version}.")),
                "expected {minor_version}: {version}"
            );
        }
    }

    /// Lists the names of the nodes that are Ready.
    pub fn list_ready_nodes(&self) -> Vec<String> {
        let table = self.kubectl("get nodes --no-headers");
        let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<&str>>());
        rows.filter(|cells| cells[1] == "Ready")
            .map(|cells| cells[0].to_owned())
            .collect()
    }

    /// Returns the sum of the restart counts of all containers.
    pub fn count_restarts(&self) -> u64 {
        let pods = self.items("pods -A");
        let containers = pods
            .iter()
            .filter_map(|pod| pod["status"]["containerStatuses"].as_array())
            .flatten();
        containers
            .filter_map(|container| container["restartCount"].as_u64())
            .sum()
    }

    /// Waits for a pod to succeed, and returns its log.
    #[track_caller]
    pub fn wait_for_pod_log(&self, pod: &str) -> String {
        wait_until(&format!("the pod {pod} to complete"), POD_TIMEOUT, || {
            let phase = self.get(&format!("pod {pod}"))["status"]["phase"].take();
            assert_ne!(
                phase,
                "Failed",
                "{:?}",
                CommandOutput::of(&mut self.kubectl_command(&format!("logs {pod}")))
            );
            (phase == "Succeeded").then_some(())
        });
        self.kubectl(&format!("logs {pod}"))
    }

    /// Builds the image `name` from the BusyBox `program`, and returns the path of its `docker save` archive. The
    /// directory `image` has the unpacked archive.
    pub fn build_busybox_archive(&self, program: impl AsRef<OsStr>, name: &str) -> PathBuf {
        run(build_tool_command("sh")
            .args(["-c", include_str!("scripts/build-busybox-archive.sh")])
            .env("BUSYBOX", program)
            .env("IMAGE_NAME", name)
            .current_dir(self.dir()));
        self.dir().join("busybox.tar")
    }

    /// Loads the image [`BUSYBOX`] on every node.
    pub fn load_busybox(&self) {
        let archive = self.build_busybox_archive(build_tool_command("busybox").get_program(), BUSYBOX);
        self.run(&["image", "load", &archive.to_string_lossy()]);
    }

    /// Transfers 1 MiB between pods on two nodes, directly and through a Service's cluster IP.
    #[track_caller]
    pub fn assert_traffic(&self, server_node: &str, client_node: &str) {
        let server_script = "head -c 1048576 /dev/urandom >/tmp/data && exec httpd -f -p 80 -h /tmp";
        let build_service = |name: &str, cluster_ip: &str| {
            let spec = json!({ "selector": { "pod": "server" }, "clusterIP": cluster_ip, "ports": [{ "port": 80 }] });
            json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": name }, "spec": spec })
        };
        self.apply(&[
            pod("server", server_node, server_script),
            pod("client", client_node, include_str!("scripts/download-from-services.sh")),
            build_service("headless", "None"),
            build_service("cluster-ip", ""),
        ]);
        let log = self.wait_for_pod_log("client");
        assert!(log.ends_with("received 1048576\n"), "{log}");
        self.kubectl("delete --force pod/server pod/client service/headless service/cluster-ip");
    }
}

/// Returns a Pod that runs `script` once on `node`.
pub fn pod(name: &str, node: &str, script: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name, "labels": { "pod": name } },
        "spec": {
            "nodeSelector": { "kubernetes.io/hostname": node },
            "tolerations": [{ "key": "node-role.kubernetes.io/control-plane" }],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "containers": [{ "name": "main", "image": BUSYBOX, "command": ["sh", "-ec", script] }],
        },
    })
}

/// Returns a Deployment whose template is `pod`.
pub fn deployment(mut pod: Value, replica_count: u32) -> Value {
    pod["spec"]["restartPolicy"] = "Always".into();
    let name = &pod["metadata"]["name"];
    let labels = &pod["metadata"]["labels"];
    let template = json!({ "metadata": { "labels": labels }, "spec": pod["spec"] });
    let spec = json!({ "replicas": replica_count, "selector": { "matchLabels": labels }, "template": template });
    json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name }, "spec": spec })
}

/// Returns the PersistentVolumeClaim `data`, of the default StorageClass.
pub fn claim() -> Value {
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } });
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "data" }, "spec": spec })
}

/// Mounts the [`claim`] at `/data` in `pod`.
pub fn with_claim(mut pod: Value) -> Value {
    pod["spec"]["volumes"] = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{ "name": "data", "mountPath": "/data" }]);
    pod
}
