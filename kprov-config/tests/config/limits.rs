//! Input at and over the documented limits.

use kprov_config::limits;

use crate::fixture::Fixture;

#[test]
fn oversized_file_is_rejected() {
    Fixture::new("#".repeat(limits::MAX_FILE_BYTES)).resolve_layout();
    Fixture::new("#".repeat(limits::MAX_FILE_BYTES + 1)).assert_error_contains("over the limit of 256 KiB");
    Fixture::new(format!("x-a: [{}]", "a,".repeat(limits::MAX_VALUES))).assert_error_contains("limit of 100000 values");
}

#[test]
fn deep_nesting_is_rejected_in_every_syntax() {
    let chain: String = (0..100)
        .map(|index| format!("x-{}: &a{} [*a{index}]\n", index + 1, index + 1))
        .collect();
    for text in [
        "[".repeat(100_000),
        "- ".repeat(100_000),
        format!("x-0: &a0 []\n{chain}"),
    ] {
        Fixture::new(text).assert_error_contains("nesting depth is over the limit");
    }
    Fixture::new("")
        .with_set(&format!("{}a=1", "a.".repeat(10_000)))
        .assert_error_contains("nesting depth is over the limit");
}

#[test]
fn exponential_alias_expansion_is_rejected() {
    let levels: String = (0..20)
        .map(|index| format!("x-{index}: &a{} [{}]\n", index + 1, format!("*a{index},").repeat(9)))
        .collect();
    Fixture::new(format!("x-a: &a0 a\n{levels}")).assert_error_contains("with aliases expanded");
    Fixture::new(format!(
        "x-a: &a {}\ncommands: [{}]",
        "a".repeat(100_000),
        "*a,".repeat(100)
    ))
    .assert_error_contains("with aliases expanded");
}

#[test]
fn default_cidrs_fit_the_maximum_machine_count() {
    let build_fixture = |count: u32| Fixture::new(format!("pools: {{worker: {{count: {count}}}}}"));
    let layout = build_fixture(limits::MAX_MACHINES - 1).resolve_layout();
    assert!(
        layout
            .machines
            .iter()
            .all(|machine| machine.address.is_some() && machine.pod_subnet.is_some())
    );
    assert_eq!(layout.machines.len(), 2000);
    assert_eq!(layout.network.pod_cidr.prefix_len(), 13);
    build_fixture(limits::MAX_MACHINES).assert_error_contains("2001 machines are over the limit of 2000");
    build_fixture(u32::MAX).assert_error_contains("over the limit of 2000");
}

#[test]
fn error_report_is_truncated() {
    let error = Fixture::new(String::from_iter((0..20_000).map(|index| format!("k{index}: 1\n")))).get_error();
    assert!(error.starts_with("too many problems, showing the first 50") && error.len() < 20_000);
    assert!(
        Fixture::new(format!("pools: {{w: {{memory: {}}}}}", "x".repeat(100_000)))
            .get_error()
            .len()
            < 2000
    );
}
