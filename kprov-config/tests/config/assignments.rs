//! `--set`.

use crate::fixture::{Fixture, list_machine_names};

#[test]
fn changing_a_default_pool_keeps_the_other() {
    let layout = Fixture::new("").with_set("pools.control-plane.cpus=4").resolve_layout();
    assert_eq!(list_machine_names(&layout), ["lab-control-plane-1", "lab-worker-1"]);
    assert_eq!(layout.machines[0].cpus, 4);
    assert_eq!(
        list_machine_names(&Fixture::new("").with_set("pools.worker=null").resolve_layout()),
        ["lab-control-plane-1"]
    );
    assert_eq!(
        Fixture::new("pools: {control-plane: {}}")
            .with_set("pools.control-plane.cpus=4")
            .resolve_layout()
            .machines
            .len(),
        1
    );
}

#[test]
fn last_assignment_wins_and_does_not_change_aliases() {
    let layout = Fixture::new("pools: {a: &p {cpus: 2}, b: *p}")
        .with_set("pools.a.cpus=x")
        .with_set("pools.a.cpus=8")
        .resolve_layout();
    assert_eq!(layout.machines[1].cpus, 8);
    assert_eq!(layout.machines[2].cpus, 2);
}

#[test]
fn keys_may_contain_dots_and_values_may_be_lists() {
    let fixture = Fixture::new("")
        .with_set(r"pools.worker.labels.a\.io/x=1")
        .with_set(r#"pools.worker.labels."b.io/y"="#);
    let layout = fixture
        .with_set("pools.worker.extra_disks=[1G, 2G]")
        .with_set("commands=echo a: *b # c=d")
        .resolve_layout();
    assert_eq!(Vec::from_iter(layout.machines[1].labels.keys()), ["a.io/x", "b.io/y"]);
    assert_eq!(layout.machines[1].extra_disks_gib, [1, 2]);
    assert_eq!(layout.commands, ["echo a: *b # c=d"]);
}

#[test]
fn path_is_relative_to_the_working_directory() {
    let stored = Fixture::new("").with_set("os=a.img").load_spec().unwrap().to_stored();
    assert_eq!(
        stored["os"].as_str(),
        std::env::current_dir().unwrap().join("a.img").to_str()
    );
}

#[test]
fn error_names_the_assignment() {
    Fixture::new("pools: {worker: {count: 1}}")
        .with_set("pools.worker.count=x")
        .assert_error_contains("--set pools.worker.count=x: ");
    Fixture::new("")
        .with_set("pools.worker.count=")
        .assert_error_contains("not an integer");
    Fixture::new("")
        .with_set("pols.worker.count=1")
        .assert_error_contains("--set pols.worker.count=...: pols: unknown key");
    Fixture::new("")
        .with_set("pools..count=1")
        .assert_error_contains("a key is empty");
    Fixture::new("")
        .with_set("pools.worker.count")
        .assert_error_contains("no `=`");
    Fixture::new("packages: [a]")
        .with_set("packages.0=b")
        .assert_error_contains("set the whole list");
}
