//! `import`.

use kprov_test_harness::{Kprov, get_test_data};
use serde_json::Value;

/// Returns the layout of the imported cluster file, with that file under `file`, and the printed differences.
fn run_import(name: &str, content: &str) -> (Value, String) {
    let kprov = Kprov::default().with_plugins();
    if !content.is_empty() {
        std::fs::write(kprov.dir().join(name), content).unwrap();
    }
    let output = kprov.run(&["import", name]);
    assert!(
        !format!("{}{}", output.stdout, output.stderr).contains("canary"),
        "{output:?}"
    );
    kprov.write_file(&output.stdout);
    let mut layout = kprov.json(&["validate"]);
    layout["file"] = kprov.json(&["import", name])["file"].take();
    (layout, output.stderr)
}

/// Returns `COUNT POOL CPUS/MEMORY_MIB/DISK_GIB` for each pool of nodes.
fn summarize_pools(layout: &Value) -> Vec<String> {
    let nodes: Vec<&Value> = layout["machines"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|machine| machine["role"] == "worker" || machine["role"] == "control-plane")
        .collect();
    let describe = |pool: &[&Value]| {
        format!(
            "{} {} {}/{}/{}",
            pool.len(),
            pool[0]["pool"].as_str().unwrap(),
            pool[0]["cpus"],
            pool[0]["memory_mib"],
            pool[0]["disk_gib"]
        )
    };
    nodes
        .chunk_by(|left, right| left["pool"] == right["pool"])
        .map(describe)
        .collect()
}

#[test]
#[ignore = "needs the third-party test data"]
fn real_files_keep_their_machines_and_networks_with_test_data() {
    let cases: [(&str, &[&str], &str, &[&str]); 5] = [
        (
            "libvirt-k8s-provisioner/upstream.k8s_",
            &["1 control-plane 2/2048/40", "1 worker 2/2048/40"],
            "10.20.0.0/16",
            &["node_port"],
        ),
        (
            "libvirt-k8s-provisioner/fork-rook-metallb-san.k8s_",
            &["1 control-plane 2/7168/40", "3 storage 3/7168/40"],
            "10.20.0.0/16",
            &["cluster_version"],
        ),
        (
            "libvirt-k8s-provisioner/fork-2020-schema.k8s_",
            &["5 control-plane 2/4096/30", "3 worker 1/2048/30"],
            "10.200.0.0/16",
            &["from 6 to 5"],
        ),
        (
            "rke1/ha-3cp-1w-sans.",
            &["3 control-plane 2/4096/30", "1 worker 2/4096/30"],
            "10.42.0.0/16",
            &["kubernetes_version", "unschedulable", "addresses"],
        ),
        (
            "rke1/single-node-rke-config-generated.",
            &["1 control-plane 2/4096/30"],
            "10.42.0.0/16",
            &["system_images"],
        ),
    ];
    for (name, expected_pools, pod_cidr, expected_differences) in cases {
        let text = std::fs::read_to_string(get_test_data().join(format!("imports/{name}cluster.yml"))).unwrap();
        let (layout, differences) = run_import("cluster.yml", &text);
        assert_eq!(summarize_pools(&layout), expected_pools);
        assert_eq!(layout["network"]["pod_cidr"], pod_cidr);
        for expected in expected_differences {
            assert!(differences.contains(expected), "{differences}");
        }
        assert_eq!(
            run_import("cluster.yml", &format!("\u{feff}{}", text.replace('\n', "\r\n"))),
            (layout, differences)
        );
    }
}

#[test]
fn terraform_variables_import_identically_from_each_syntax() {
    let variables = [
        ("vsphere_server", "vc.test"),
        ("vsphere_user", "me"),
        ("vsphere_password", "canary"),
        ("vsphere_network", "VM Network"),
        ("prefix", "My_Lab"),
        ("kubernetes_version", "v1.32.6-rancher1-1"),
        ("controller_count", "3"),
        ("worker_count", "2"),
        ("api_token", "canary"),
    ];
    let format_variables =
        |format_line: fn(&str, &str) -> String| variables.map(|(key, value)| format_line(key, value)).concat();
    let tfvars = format_variables(|key, value| format!("{key} = \"{value}\" # comment\n"));
    let (layout, differences) = run_import("terraform.tfvars", &tfvars);
    assert_eq!(
        summarize_pools(&layout),
        ["3 control-plane 4/4096/15", "2 worker 4/8192/15"]
    );
    assert_eq!(layout["name"], "my-lab");
    assert_eq!(layout["version"], "1.32");
    assert!(differences.contains("api_token: not carried over"), "{differences}");
    assert!(layout["file"]["addons"]["vsphere"].is_object(), "{layout}");

    let hcl = format_variables(|key, value| format!("variable \"{key}\" {{\n  default = \"{value}\"\n}}\n"));
    let shell = format_variables(|key, value| format!("export TF_VAR_{key}='{value}'\n"));
    let json = variables.into_iter().collect::<Value>().to_string();
    for (name, content) in [("main.tf", hcl), ("secrets.sh", shell), ("terraform.tfvars.json", json)] {
        let (actual_layout, _) = run_import(name, &content);
        assert_eq!(actual_layout, layout, "{name}");
    }
}

#[test]
fn kubeinit_spec_kind_config_and_registry_credentials_are_imported() {
    let (layout, differences) = run_import("okd-libvirt-3-2-2", "");
    assert_eq!(
        summarize_pools(&layout),
        ["3 control-plane 8/24576/100", "2 worker 8/8192/100"]
    );
    assert!(differences.contains("2 hypervisors"), "{differences}");

    let (layout, differences) = run_import("kind.yaml", include_str!("fixtures/kind.yaml"));
    assert_eq!(layout["version"], "1.33.4");
    assert_eq!(layout["machines"][2]["labels"]["tier"], "web");
    assert!(
        differences.contains("featureGates: not carried over") && !differences.contains("Mappings: not"),
        "{differences}"
    );

    let (layout, _) = run_import(
        "cluster.yml",
        "nodes: [{ role: [controlplane, etcd] }]\nprivate_registries: [{ url: r.test, user: me, password: canary }]",
    );
    assert_eq!(layout["file"]["registries"]["r.test"]["username"], "me");
}

#[test]
fn invalid_source_is_rejected_with_the_cause() {
    for (name, content, expected_message) in [
        ("a.yml", "a: b", "unrecognized format"),
        (
            "a.yml",
            "k8s: { control_plane: { vms: many } }",
            "k8s.control_plane.vms, on line 1,",
        ),
        ("a.yml", "nodes: []\nnodes: []", "duplicate key"),
        ("a.tfvars", "vsphere_password = \"canary", "line 1"),
    ] {
        let kprov = Kprov::default().with_plugins();
        std::fs::write(kprov.dir().join(name), content).unwrap();
        let output = kprov
            .try_run(&["import", name])
            .assert_exit_code(2)
            .assert_output_contains(expected_message);
        assert!(!output.stderr.contains("canary"), "{output:?}");
    }
}
