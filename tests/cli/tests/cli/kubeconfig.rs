//! `kubeconfig --merge` and `down`, on a cluster whose machines run no OS.

use kprov_test_harness::run;
use serde_json::{Value, json};

use crate::os_image::{create_fixture, run_script};

#[test]
fn merge_skips_the_cluster_kubeconfig_and_keeps_a_dangling_symlink() {
    let kprov = create_fixture();
    let user_home = kprov.dir().to_owned();
    let kprov = kprov.env("HOME", &user_home);
    kprov.run(&["up", "--until", "machines", "--set", "pools.worker.count=0"]);
    let state_path = user_home.join("home/clusters/lab/state.json");
    let mut state: Value = serde_json::from_slice(&std::fs::read(&state_path).unwrap()).unwrap();
    state["milestones"] = json!(["founded"]);
    std::fs::write(state_path, state.to_string()).unwrap();

    run_script(&kprov, "mkdir .kube; ln -s ../target .kube/config");
    let cluster_kubeconfig = kprov.run(&["kubeconfig", "--path"]).stdout;
    run(kprov
        .command(&["kubeconfig", "--merge"])
        .env("KUBECONFIG", cluster_kubeconfig.trim()));
    run_script(
        &kprov,
        "test -L .kube/config; grep -q 'current-context: kprov-lab' target",
    );
    kprov.run(&["down", "--yes"]);
    assert!(!run_script(&kprov, "cat target").contains("lab"));
}
