//! Development tasks. Each installs the packages that it needs.

mod checks;
mod compile;
mod conformance;
mod dist;
mod packages;
mod process;
mod schedule;
mod test;
mod test_cache;

use std::process::ExitCode;

use clap::Parser;

use crate::process::{Result, build_artifact_command, build_cargo_command, get_target_directory, run_command};
use crate::test_cache::{build_and_prepare, create_prepare_job, create_tool_job};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build kprov, and create a cluster with it
    Demo {
        /// Additional arguments of `kprov up`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check formatting and lints, and run the tests, with real clusters
    Test,
    /// Run the slow scenarios on real clusters, as root
    E2e {
        /// Run only the scenarios whose names contain one of these strings
        filters: Vec<String>,
    },
    /// Run upstream's e2e.test against a new native cluster, as root
    Conformance(conformance::Options),
    /// Build a .deb and a tarball, under target/dist
    Dist,
    /// Regenerate docs/reference.md
    Reference,
    /// Benchmark kprov against other tools, as root
    Bench {
        /// Run only these rows of docs/performance.md
        rows: Vec<String>,
    },
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo { arguments } => run_demo(&arguments),
        Task::Test => test::run_tests(),
        Task::E2e { filters } => test::run_scenarios(&filters),
        Task::Conformance(options) => conformance::run_conformance(options),
        Task::Dist => dist::build_packages(),
        Task::Reference => generate_reference(),
        Task::Bench { rows } => run_benchmarks(&rows),
    };
    if let Err(error) = result {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run_demo(arguments: &[String]) -> Result {
    packages::install_packages(&[packages::RUNTIME_PACKAGES])?;
    packages::grant_subordinate_ids()?;
    run_command(build_cargo_command(&["build", "--locked"]))?;
    let mut up = build_artifact_command("debug/kprov");
    up.arg("up").args(arguments);
    let program = up.get_program().to_string_lossy().into_owned();
    run_command(up)?;
    eprintln!("\nTo delete the cluster, run `{program} down`.");
    Ok(())
}

fn generate_reference() -> Result {
    let mut cargo = build_cargo_command(&["run", "--locked", "--example", "manual"]);
    cargo.args(["--", "reference", "docs/reference.md"]);
    run_command(cargo)
}

fn run_benchmarks(rows: &[String]) -> Result {
    packages::install_packages(&[
        packages::RUNTIME_PACKAGES,
        packages::TEST_PACKAGES,
        packages::BENCHMARK_PACKAGES,
    ])?;
    let mut jobs = vec![create_prepare_job("qemu-image")];
    for name in ["vcsim", "stock", "kcli"] {
        jobs.push(create_tool_job(name)?);
    }
    build_and_prepare(jobs)?;
    dist::build_release(&[])?;
    let run_benchmark = |path: &str| {
        let mut command = build_artifact_command(path);
        command.arg(get_target_directory().join("release/kprov")).args(rows);
        run_command(command)
    };
    if rows.is_empty() || rows.iter().any(|row| row == "switch") {
        run_benchmark("debug/examples/switch")?;
    }
    run_benchmark("debug/examples/speed")
}
