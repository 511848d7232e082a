//! The baseline: a conventional kubeadm installation on stock guests.

use std::path::Path;
use std::process::Command;

use kprov_test_harness::{get_test_cache, run};

use crate::measure::{compute_median, measure_seconds};

const BASELINE_FILE: &str = "stock/baseline.json";

/// The durations of one run, in seconds.
#[derive(Clone, Copy)]
pub struct Stock {
    pub cluster: f64,
    /// The first worker's boot, install and join.
    pub worker: f64,
}

impl Stock {
    pub fn measure(worker_count: u32) -> Self {
        let directory = get_test_cache().join("stock");
        let output = run(build_recipe_command("run", &directory).arg(worker_count.to_string()));
        print!("{output}");
        let find_time = |event: &str| -> f64 {
            let line = output.lines().find(|line| line.contains(event));
            line.and_then(|line| line.split(' ').find_map(|word| word.parse().ok()))
                .expect("the recipe prints the time of each event")
        };
        Self {
            cluster: find_time("seconds"),
            worker: find_time("node1 installed") + find_time("workers joined") - find_time("init done"),
        }
    }

    /// Saves the medians of 1+1 `runs`, for the rows that run separately.
    pub fn save_baseline(runs: &[Self]) -> Self {
        let cluster = compute_median(runs.iter().map(|run| run.cluster));
        let worker = compute_median(runs.iter().map(|run| run.worker));
        std::fs::write(get_test_cache().join(BASELINE_FILE), format!("[{cluster}, {worker}]"))
            .expect("the cache is writable");
        Self { cluster, worker }
    }

    pub fn load_baseline() -> Self {
        let Ok(content) = std::fs::read(get_test_cache().join(BASELINE_FILE)) else {
            return Self::save_baseline(&[Self::measure(1)]);
        };
        let (cluster, worker) = serde_json::from_slice(&content).expect("the baseline file has two numbers");
        Self { cluster, worker }
    }
}

/// Returns the duration of `prepare` with an empty package cache.
pub fn time_preparation(directory: &Path) -> f64 {
    measure_seconds(|| {
        run(build_recipe_command("prepare", directory).env("CONDA_PKGS_DIRS", directory.join("packages")))
    })
}

fn build_recipe_command(subcommand: &str, directory: &Path) -> Command {
    let mut recipe = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/stock-recipe"));
    recipe.arg(subcommand).arg(directory);
    recipe
}
