//! `cargo xtask test` and `cargo xtask e2e`.
//!
//! The phases of `test` keep two cores busy, within these constraints:
//!
//! - The upgrade test mostly waits, and the emulated cluster uses most of both cores.
//! - Three control planes time out when a compiler or an emulated cluster runs concurrently.
//! - The libvirt tests can stall when a native cluster runs concurrently.

use std::process::Command;
use std::time::Instant;

use crate::compile::{PROGRAM_TARGETS, TEST_TARGETS, TestSuite, build_workspace_command, set_compiler_variables};
use crate::process::{Result, build_cargo_command, get_target_directory, get_workspace_root, is_root, run_command};
use crate::schedule::{Job, Schedule};
use crate::test_cache::{
    build_and_prepare, create_native_job, create_prepare_job, create_tool_job, list_upgrade_prerequisites,
};
use crate::{checks, packages};

/// In the names of the scenarios that run the real RKE2 and OKD.
const INTERNET_FILTER: &str = "with_internet";
const UPSTREAM_FILTER: &str = "with_upstream_releases";
const TEST_DATA_FILTER: &str = "with_test_data";
const EMULATED_CLUSTER_FILTER: &str = "emulated_cluster::";
const UPGRADE_FILTER: &str = "upgrade::";
const AVAILABILITY_FILTER: &str = "availability::";

pub fn run_tests() -> Result {
    let start = Instant::now();
    packages::install_packages(&[packages::RUNTIME_PACKAGES, packages::TEST_PACKAGES])?;
    packages::grant_subordinate_ids()?;
    if !is_root() {
        eprintln!("The tests that need root are reported as ignored.");
    }
    warn_about_missing_test_data();
    let mut schedule = Schedule::default();
    let result = run_phases(&mut schedule);
    schedule.print_durations();
    eprintln!("{:>5} s  total", start.elapsed().as_secs());
    result?;
    schedule.check_results()
}

fn run_phases(schedule: &mut Schedule) -> Result {
    let build_job = create_build_job("build programs", PROGRAM_TARGETS);
    let mut check_jobs = checks::list_check_jobs()?;
    check_jobs.push(create_tool_job("vcsim")?.with_low_priority());
    schedule.run_phase("build and static checks", vec![vec![build_job], check_jobs])?;

    // With root, the native bake provides QEMU's image too.
    let image_job = create_native_job("native-image").unwrap_or_else(|| create_prepare_job("qemu-image"));
    let queues = vec![
        vec![image_job],
        list_upgrade_prerequisites(),
        list_remaining_build_jobs()?,
    ];
    schedule.run_phase("images and test build", queues)?;

    run_suites(schedule)
}

fn list_remaining_build_jobs() -> Result<Vec<Job>> {
    // No binary is selected, since the `kprov` that tests run must not link libvirt.
    let all_features = ["--all-features", "--lib", "--test", "native"];
    let jobs = [
        create_build_job("build tests", TEST_TARGETS),
        create_build_job("build scenarios", &["--test", "e2e"]),
        create_build_job("build all features", &all_features),
        create_example_backend_job()?,
    ];
    Ok(jobs.map(Job::with_low_priority).into())
}

/// Builds and lints the example backend with the settings of `tests/plugin`, so that those tests compile nothing.
fn create_example_backend_job() -> Result<Job> {
    let directory = get_workspace_root().join("examples/backend-example");
    // The workspace's versions are already downloaded.
    std::fs::copy(get_workspace_root().join("Cargo.lock"), directory.join("Cargo.lock"))?;
    let mut cargo = build_cargo_command(&["build", "--offline", "--lib", "--tests"]);
    set_compiler_variables(&mut cargo);
    cargo.env("CARGO_TARGET_DIR", get_target_directory());
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").current_dir(directory);
    Ok(Job::new_prerequisite("build the example backend", cargo))
}

/// A suite that no `match` arm names runs beside the upgrade test.
fn run_suites(schedule: &mut Schedule) -> Result {
    let mut emulated_jobs = Vec::new();
    let mut libvirt_jobs = Vec::new();
    let mut upgrade_jobs = Vec::new();
    let mut distro_jobs = Vec::new();
    let mut native_jobs = Vec::new();
    let mut backend_jobs = Vec::new();
    let mut other_jobs = Vec::new();
    for suite in TestSuite::list(TEST_TARGETS)? {
        match (suite.package_directory.to_str(), suite.target_name.as_str()) {
            (Some("tests/cli"), "cli") => {
                emulated_jobs.push(create_filtered_job(&suite, EMULATED_CLUSTER_FILTER));
                other_jobs.push(create_test_job(&suite, &[EMULATED_CLUSTER_FILTER]));
            }
            (_, "native") => {
                upgrade_jobs.push(create_filtered_job(&suite, UPGRADE_FILTER));
                native_jobs.push(create_test_job(&suite, &[UPGRADE_FILTER, AVAILABILITY_FILTER]));
                native_jobs.push(create_filtered_job(&suite, AVAILABILITY_FILTER));
            }
            (Some("tests/libvirt"), _) => libvirt_jobs.push(create_test_job(&suite, &[])),
            (Some("tests/distros"), _) => distro_jobs.push(create_test_job(&suite, &[])),
            (Some("tests/qemu" | "tests/vsphere"), _) => backend_jobs.push(create_test_job(&suite, &[])),
            _ => other_jobs.push(create_test_job(&suite, &[])),
        }
    }
    // These compile, so they stay out of the last phase.
    let doc_tests = build_workspace_command("test", &["--no-fail-fast", "--doc"]);
    libvirt_jobs.push(Job::new("documentation tests", doc_tests));

    schedule.run_phase("emulated cluster and libvirt", vec![emulated_jobs, libvirt_jobs])?;
    schedule.run_phase(
        "upgrade, distros and other suites",
        vec![upgrade_jobs, distro_jobs, other_jobs],
    )?;
    schedule.run_phase("native clusters and backends", vec![native_jobs, backend_jobs])
}

fn create_build_job(name: &str, arguments: &[&str]) -> Job {
    Job::new_prerequisite(name, build_workspace_command("build", arguments))
}

/// Returns the job that runs the tests of `suite` whose names contain `filter`.
fn create_filtered_job(suite: &TestSuite, filter: &str) -> Job {
    let mut command = build_test_command(suite);
    command.arg(filter);
    Job::new(format!("{} {filter}", suite.format_name()), command)
}

/// Returns the job that runs the tests of `suite` whose names contain none of `skipped_filters`.
fn create_test_job(suite: &TestSuite, skipped_filters: &[&str]) -> Job {
    let mut command = build_test_command(suite);
    for filter in skipped_filters {
        command.args(["--skip", filter]);
    }
    Job::new(suite.format_name(), command)
}

fn build_test_command(suite: &TestSuite) -> Command {
    let mut command = suite.build_command();
    if is_root() {
        command.arg("--include-ignored");
    }
    skip_tests_without_data(&mut command);
    command
}

pub fn run_scenarios(filters: &[String]) -> Result {
    packages::install_packages(&[
        packages::RUNTIME_PACKAGES,
        packages::TEST_PACKAGES,
        packages::SCENARIO_PACKAGES,
    ])?;
    let mut jobs = vec![create_prepare_job("scenario-images")];
    for name in ["vcsim", "stock", "upstream", "releases"] {
        jobs.push(create_tool_job(name)?);
    }
    build_and_prepare(jobs)?;

    let mut cargo = build_workspace_command("test", &["--no-fail-fast", "--test", "e2e", "--"]);
    cargo.args(["--include-ignored", "--test-threads=1", "--nocapture"]);
    cargo.args(filters);
    if !filters.iter().any(|filter| filter.contains(INTERNET_FILTER)) {
        eprintln!("No filter contains `{INTERNET_FILTER}`, so the scenarios whose names contain it are skipped.");
        cargo.args(["--skip", INTERNET_FILTER]);
    }
    if std::env::var_os("KPROV_TEST_UPSTREAM").is_none() {
        eprintln!(
            "KPROV_TEST_UPSTREAM is not set, so the scenarios whose names contain `{UPSTREAM_FILTER}` are skipped."
        );
        cargo.args(["--skip", UPSTREAM_FILTER]);
    }
    warn_about_missing_test_data();
    skip_tests_without_data(&mut cargo);
    run_command(cargo)
}

fn has_test_data() -> bool {
    std::env::var_os("KPROV_TEST_DATA").is_some()
}

fn warn_about_missing_test_data() {
    if !has_test_data() {
        eprintln!("KPROV_TEST_DATA is not set, so the tests whose names contain `{TEST_DATA_FILTER}` are skipped.");
    }
}

fn skip_tests_without_data(command: &mut Command) {
    if !has_test_data() {
        command.args(["--skip", TEST_DATA_FILTER]);
    }
}
