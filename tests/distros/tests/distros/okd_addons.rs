//! OKD's add-ons through `--kubeconfig`, on a real API server with OpenShift's CRDs.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use kprov_test_distros::ApiClient;
use kprov_test_distros::okd::oauth::{self, OAUTH};
use kprov_test_distros::okd::running_cluster::{FakeOkdCluster, INGRESS_CONTROLLER, KUBEADMIN_SECRET, MACHINE_SET};
use kprov_test_harness::Kprov;
use serde_json::{Value, json};

use crate::cluster_snapshot::{assert_matches_snapshot, take_snapshot};
use crate::fixture::run_addons;
use crate::rendering::find_file;

const CLUSTER_FILE: &str = "
distro: okd
pools:
  infra: { count: 3, instance_type: m5.2xlarge, taints: ['node-role.kubernetes.io/infra:NoSchedule'] }
  burst: { autoscale: { min: 0, max: 5 }, disk: 200G }
addons:
  authentication: { htpasswd: { users: 2, admin_password: canary-of-admin }, remove_kubeadmin: true, timeout: 3 }
  infra: { retention: 15d }
  logging:
    node_role: infra
    s3: { endpoint: 'https://s3.test', bucket: logs, access_key: canary-of-id, secret_key: canary-of-key }
";
const MONITORING_CONFIG: &str = "v1/ConfigMap openshift-monitoring/cluster-monitoring-config";

fn create_worker_machine_set(api: &ApiClient, zone: &str) {
    let labels = json!({
        "machine.openshift.io/cluster-api-cluster": "okd-x1",
        "machine.openshift.io/cluster-api-machineset": zone,
        "machine.openshift.io/cluster-api-machine-role": "worker",
    });
    let provider_spec = json!({
        "kind": "AWSMachineProviderConfig",
        "instanceType": "m5.large",
        "placement": { "availabilityZone": zone },
        "blockDevices": [{ "ebs": { "volumeSize": 120 } }],
    });
    let spec = json!({
        "replicas": 1,
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": { "providerSpec": { "value": provider_spec } } },
    });
    api.apply_fields(
        &format!("{MACHINE_SET} openshift-machine-api/{zone}"),
        json!({ "spec": spec }),
    );
}

fn list_machine_sets(api: &ApiClient, pool: &str) -> Vec<Value> {
    let mut machine_sets = api.list_objects(MACHINE_SET);
    machine_sets.retain(|machine_set| machine_set["metadata"]["labels"]["kprov/pool"] == pool);
    machine_sets
}

fn assert_pools_applied(api: &ApiClient) {
    let infra_sets = list_machine_sets(api, "infra");
    let mut replica_counts: Vec<u64> = infra_sets
        .iter()
        .map(|machine_set| machine_set["spec"]["replicas"].as_u64().unwrap())
        .collect();
    replica_counts.sort_unstable();
    assert_eq!(replica_counts, [1, 2]);
    assert!(infra_sets[0].to_string().contains("m5.2xlarge"));
    assert!(
        list_machine_sets(api, "burst")[0]
            .to_string()
            .contains(r#""volumeSize":200"#)
    );
    let max_replica_count: u64 = api
        .list_objects("autoscaling.openshift.io/v1beta1/MachineAutoscaler")
        .iter()
        .map(|autoscaler| autoscaler["spec"]["maxReplicas"].as_u64().unwrap())
        .sum();
    assert_eq!(max_replica_count, 5);
}

#[test]
#[ignore = "needs kube-apiserver and upstream's CRDs"]
fn removing_every_addon_restores_the_original_objects_with_test_data() {
    let cluster = FakeOkdCluster::start();
    let api = &cluster.server.api;
    let kprov = Kprov::default().with_file(CLUSTER_FILE);
    let run_command = |arguments: &[&str]| run_addons(&kprov, &cluster.server, arguments);
    for zone in ["zone-a", "zone-b"] {
        create_worker_machine_set(api, zone);
    }
    api.apply_fields(
        MONITORING_CONFIG,
        json!({ "data": { "config.yaml": "enableUserWorkload: true # foreign\n" } }),
    );
    let mut expected_snapshot = take_snapshot(api);

    cluster.set_rejects_logins(true);
    run_command(&["apply"])
        .assert_exit_code(1)
        .assert_output_contains("admin");
    assert!(!api.get_object(KUBEADMIN_SECRET).is_null());
    cluster.set_rejects_logins(false);
    run_command(&["apply"]).assert_success();
    assert!(api.get_object(KUBEADMIN_SECRET).is_null());

    assert_eq!(
        api.get_object(OAUTH)["spec"]["identityProviders"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(api.get_object(INGRESS_CONTROLLER)["spec"]["replicas"], 3);
    let monitoring_config = api.get_object(MONITORING_CONFIG).to_string();
    assert!(monitoring_config.contains("enableUserWorkload"), "{monitoring_config}");
    assert!(monitoring_config.contains("15d"), "{monitoring_config}");
    assert_pools_applied(api);
    let subscription = api.get_object("operators.coreos.com/v1alpha1/Subscription openshift-logging/cluster-logging");
    assert_eq!(subscription["spec"]["channel"], "alpha");
    let output = run_command(&["apply", "-o", "json"]).assert_success();
    assert_eq!(
        serde_json::from_str::<Value>(&output.stdout).unwrap()["actions"],
        json!([])
    );

    run_command(&["remove"])
        .assert_exit_code(2)
        .assert_output_contains("the logs that Loki holds");
    let removal_log = run_command(&["remove", "--yes"]).assert_success().stderr;
    assert!(removal_log.find("uninstall infra: done").unwrap() < removal_log.find("uninstall pool-infra").unwrap());
    expected_snapshot.remove("Secret kube-system/kubeadmin");
    assert_matches_snapshot(api, &expected_snapshot);
}

#[test]
#[ignore = "needs kube-apiserver, htpasswd and upstream's CRDs"]
fn generated_passwords_pass_htpasswd_and_are_stable_with_test_data() {
    let cluster = FakeOkdCluster::start();
    let kprov = Kprov::default().with_file("distro: okd\naddons: { authentication: { htpasswd: { users: 100 } } }");
    let start_time = Instant::now();
    let output = run_addons(&kprov, &cluster.server, &["apply"]).assert_success();
    eprintln!("100 users took {:.1?}", start_time.elapsed());

    let credentials_path = find_file(&kprov, "*/credentials.txt");
    assert_eq!(credentials_path.metadata().unwrap().permissions().mode() & 0o077, 0);
    let credentials = fs::read_to_string(&credentials_path).unwrap();
    let mut users_by_password = BTreeMap::new();
    for line in credentials.lines() {
        let columns: Vec<&str> = line.split('\t').collect();
        users_by_password.insert(columns[1], columns[0]);
    }
    assert_eq!(users_by_password.len(), 101);
    let htpasswd = oauth::read_htpasswd_files(&cluster.server.api).concat();
    for (password, user) in users_by_password {
        assert!(oauth::verify_password(&htpasswd, user, password), "{user}");
        assert!(!format!("{output:?}").contains(password), "{user}");
    }
    assert!(!oauth::verify_password(&htpasswd, "user1", "incorrect"));
    assert!(htpasswd.lines().all(|line| line.contains(":$2y$")));

    let arguments = ["apply", "--set", "addons.authentication.htpasswd.users=101"];
    run_addons(&kprov, &cluster.server, &arguments).assert_success();
    assert!(fs::read_to_string(&credentials_path).unwrap().starts_with(&credentials));
}
