//! The jobs that fill the test cache, so that tests need no network.

use std::path::PathBuf;

use crate::compile::{PROGRAM_TARGETS, TEST_TARGETS, build_workspace_command};
use crate::process::{Result, build_artifact_command, build_script_command, is_root};
use crate::schedule::{Job, Schedule};

/// Returns the same directory as `kprov_test_harness::get_test_cache`, which xtask needs before that crate is built.
fn get_test_cache() -> Result<PathBuf> {
    match std::env::var_os("KPROV_TEST_CACHE") {
        Some(directory) => Ok(std::path::absolute(directory)?),
        None => Ok(std::env::home_dir()
            .ok_or("HOME is not set")?
            .join(".cache/kprov-tests")),
    }
}

/// Returns the job that builds `name`, one of the directories that `scripts/build-cached.sh` lists.
pub fn create_tool_job(name: &str) -> Result<Job> {
    let mut command = build_script_command("build-cached.sh");
    command.arg(get_test_cache()?).arg(name);
    Ok(Job::new_prerequisite(format!("build {name}"), command))
}

/// Returns the job that runs one step of `kprov-test-prepare`.
pub fn create_prepare_job(step: &str) -> Job {
    let mut command = build_artifact_command("debug/kprov-test-prepare");
    command.arg(step);
    Job::new_prerequisite(format!("prepare {step}"), command)
}

/// Returns the jobs that must precede the upgrade test on a native cluster.
pub fn list_upgrade_prerequisites() -> Vec<Job> {
    let mut jobs = vec![create_prepare_job("downloads")];
    jobs.extend(create_native_job("native-upgrade"));
    jobs
}

/// Returns the job that runs a step on native nodes, or `None` without root.
pub fn create_native_job(step: &str) -> Option<Job> {
    is_root().then(|| create_prepare_job(step))
}

/// Builds the workspace and fills the test cache, and then runs `additional_jobs`.
pub fn build_and_prepare(additional_jobs: Vec<Job>) -> Result {
    crate::packages::grant_subordinate_ids()?;
    let mut jobs = vec![
        Job::new_prerequisite("build programs", build_workspace_command("build", PROGRAM_TARGETS)),
        Job::new_prerequisite("build tests", build_workspace_command("build", TEST_TARGETS)),
    ];
    jobs.extend(list_upgrade_prerequisites());
    jobs.extend(create_native_job("native-image"));
    jobs.extend(additional_jobs);
    Schedule::default().run_phase("build and prepare", vec![jobs])
}
