//! A command that runs in the wrong directory, or as the wrong user, changes no cluster.

use std::os::unix::fs::chown;

use kprov_test_harness::{Kprov, find_free_port};
use serde_json::{Value, json};

use crate::blank_guests::{UP, create_kprov, run_in, write_project};

fn get_power(kprov: &Kprov, name: &str) -> Value {
    kprov.json(&["--name", name, "status"])["machines"][0]["power"].take()
}

#[test]
#[ignore = "needs QEMU"]
fn changing_a_cluster_requires_its_file_or_its_name() {
    let kprov = create_kprov();
    for directory in ["a", "b"] {
        write_project(&kprov.dir().join(directory), "");
    }
    run_in(&kprov, "a", &UP).assert_success();
    run_in(&kprov, "a", &["snapshot", "save", "one"]).assert_success();

    let destructive_commands: [&[&str]; 3] = [
        &["down", "-y"],
        &["snapshot", "delete", "one", "-y"],
        &["snapshot", "restore", "one", "-y"],
    ];
    for arguments in destructive_commands {
        kprov
            .try_run(arguments)
            .assert_exit_code(2)
            .assert_output_contains("--name kprov-qemu")
            .assert_output_contains("a/kprov.yaml");
    }
    for arguments in destructive_commands.into_iter().chain([&UP[..], &["plan"], &["stop"]]) {
        run_in(&kprov, "b", arguments)
            .assert_exit_code(2)
            .assert_output_contains("--name kprov-qemu")
            .assert_output_contains("a/kprov.yaml");
    }
    run_in(&kprov, "b", &["validate"])
        .assert_success()
        .assert_output_contains("a/kprov.yaml");
    assert_eq!(kprov.json(&["status"])["machines"][0]["power"], "on");

    let deletion = run_in(&kprov, "b", &["--name", "kprov-qemu", "-o", "json", "down", "-y"]).assert_success();
    let expected = [
        "the machine kprov-qemu-control-plane-1, with its disks",
        "the snapshot one",
    ];
    assert_eq!(
        serde_json::from_str::<Value>(&deletion.stdout).unwrap()["data_loss"],
        json!(expected)
    );
    deletion.assert_output_contains(&expected.join("\n  "));
}

#[test]
#[ignore = "needs QEMU"]
fn moved_project_and_cluster_without_a_file_remain_manageable() {
    let kprov = create_kprov();
    write_project(kprov.dir(), "");
    let os = format!("os={}", kprov.dir().join("blank.raw").display());
    let project =
        "name: lab\nsource: packages\nbake: false\nnetwork: { egress: false }\npools: { worker: { count: 0 } }";
    std::fs::create_dir(kprov.dir().join("old")).unwrap();
    std::fs::remove_file(kprov.dir().join("kprov.yaml")).unwrap();
    std::fs::write(kprov.dir().join("old/kprov.yaml"), project).unwrap();
    let up = [&UP[..], &["--set", &os]].concat();
    run_in(&kprov, "old", &up).assert_success();
    std::fs::rename(kprov.dir().join("old"), kprov.dir().join("new")).unwrap();
    run_in(&kprov, "new", &up).assert_success();
    kprov
        .try_run(&["down", "-y"])
        .assert_exit_code(2)
        .assert_output_contains("new/kprov.yaml");
    run_in(&kprov, "new", &["down", "-y"]).assert_success();

    let mut up_without_file = up;
    for assignment in ["source=packages", "bake=false", "network.egress=false"] {
        up_without_file.extend(["--set", assignment]);
    }
    kprov.run(&up_without_file);
    assert_eq!(kprov.json(&["down", "-y"])["deleted"].as_array().unwrap().len(), 2);
}

#[test]
fn init_names_the_cluster_after_its_directory() {
    let kprov = Kprov::default();
    std::fs::create_dir_all(kprov.dir().join("home/clusters/existing")).unwrap();
    std::fs::write(kprov.dir().join("home/clusters/existing/state.json"), "").unwrap();
    let long_name = "x".repeat(80);
    for (directory, expected) in [
        ("shop", "shop"),
        ("My Lab_2", "my-lab-2"),
        ("2027", "2027"),
        ("null", "null"),
        ("集群", "lab"),
        ("existing", "existing-2"),
        (&long_name, &long_name[..32]),
    ] {
        std::fs::create_dir(kprov.dir().join(directory)).unwrap();
        run_in(&kprov, directory, &["init"]).assert_success();
        assert_eq!(
            kprov.json(&["-f", &format!("{directory}/kprov.yaml"), "validate"])["name"],
            expected
        );
    }
}

#[test]
#[ignore = "needs root and QEMU"]
fn root_is_rejected_in_the_directory_of_another_user() {
    let kprov = create_kprov();
    write_project(kprov.dir(), "name: lab");
    kprov.run(&UP);
    let clusters = kprov.dir().join("home/clusters");
    chown(&clusters, Some(1234), None).unwrap();
    let outputs = [kprov.try_run(&UP), kprov.try_run(&["down", "-y"])];
    chown(&clusters, Some(0), None).unwrap();
    for output in outputs {
        output
            .assert_exit_code(2)
            .assert_output_contains("belongs to the user 1234");
    }
    assert_eq!(get_power(&kprov, "lab"), "on");

    let user_home = kprov.dir().join("user");
    std::fs::create_dir(&user_home).unwrap();
    chown(&user_home, Some(1234), None).unwrap();
    let kprov_under_sudo = create_kprov()
        .env("KPROV_HOME", user_home.join("kprov"))
        .env("SUDO_UID", "1234");
    kprov_under_sudo
        .try_run(&["list"])
        .assert_exit_code(2)
        .assert_output_contains("belongs to the user 1234");
}

#[test]
fn corrupt_state_fails_only_the_commands_that_need_it() {
    let kprov = create_kprov();
    std::fs::create_dir_all(kprov.dir().join("home/clusters/lab")).unwrap();
    std::fs::write(kprov.dir().join("home/clusters/lab/state.json"), "{").unwrap();
    kprov.run(&["image", "list"]).assert_output_contains("damaged");
    let doctor = kprov.try_run(&["doctor"]).assert_output_contains("damaged");
    assert!(doctor.stdout.contains("ssh"), "{doctor:?}");
    kprov
        .try_run(&["down", "-y"])
        .assert_exit_code(1)
        .assert_output_contains("only qemu was searched");
}

#[test]
#[ignore = "needs QEMU"]
fn plan_names_the_cluster_that_already_publishes_a_port() {
    let kprov = create_kprov();
    let port = find_free_port();
    let ports = format!("[{{ host: {port}, machine: control-plane-1, port: 80 }}]");
    write_project(
        kprov.dir(),
        &format!("name: lab\nhypervisors: {{ qemu: {{ ports: {ports} }} }}"),
    );
    assert!(!kprov.run(&UP).stderr.contains("publishes"));
    kprov
        .run(&["--name", "ci", "plan"])
        .assert_output_contains(&format!("the cluster lab publishes the host port {port}"));
}
