//! Repeated runs on native nodes, which expose races. `KPROV_TEST_RUNS` and `KPROV_TEST_SEED` control them.

use std::time::{Duration, Instant};

use kprov_test_harness::NativeCluster;
use serde_json::json;

const UP: [&str; 2] = ["up", "--yes"];
const UPGRADE_INTERVAL: u32 = 25;

fn read_variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| {
        value.parse().unwrap_or_else(|error| panic!("{name}={value}: {error}"))
    })
}

fn read_run_count() -> u64 {
    read_variable("KPROV_TEST_RUNS", 50)
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn consecutive_ups_restart_no_container() {
    for index in 1..=read_run_count() {
        let cluster = NativeCluster::new("");
        let start = Instant::now();
        cluster.run(&UP);
        eprintln!("run {index}: up in {:.1?}", start.elapsed());
        assert_eq!(cluster.list_ready_nodes().len(), 2);
        assert_eq!(cluster.count_restarts(), 0);
    }
}

/// Each cluster is created, scaled up and scaled down. An upgrade takes minutes, so only one cluster in
/// `UPGRADE_INTERVAL` is upgraded, and its upgrade is killed repeatedly until it finishes.
#[test]
#[ignore = "needs root, and takes minutes"]
fn runs_killed_at_random_resume_to_a_working_cluster() {
    let seed = read_variable("KPROV_TEST_SEED", 1);
    let mut campaign = Campaign {
        random: fastrand::Rng::with_seed(seed),
        remaining_run_count: read_run_count(),
    };
    eprintln!("KPROV_TEST_SEED={seed}");
    let mut cluster_index = 0;
    while campaign.remaining_run_count > 0 {
        let cluster = NativeCluster::new("");
        let write_file = |version: &str, worker_count: usize| {
            cluster.write_file(&format!(
                "version: '{version}'\npools: {{ worker: {{ count: {worker_count} }} }}"
            ));
        };
        let is_upgraded = cluster_index % UPGRADE_INTERVAL == 0;
        for (operation, worker_count, max_seconds) in [("up", 1, 12), ("scale up", 2, 5), ("scale down", 1, 3)] {
            write_file(if is_upgraded { "1.33" } else { "1.34" }, worker_count);
            campaign.kill_up(&cluster, operation, Duration::from_secs(max_seconds));
            assert_up_converges(&cluster, 1 + worker_count);
        }
        if is_upgraded && campaign.remaining_run_count > 0 {
            write_file("1.34", 1);
            while campaign.kill_up(&cluster, "upgrade", Duration::from_secs(60)) {}
            assert_up_converges(&cluster, 2);
            cluster.assert_kubernetes_minor_version("1.34");
        }
        cluster_index += 1;
    }
}

/// `up` itself verifies DNS and traffic between pods.
fn assert_up_converges(cluster: &NativeCluster, node_count: usize) {
    cluster.run_with_progress(&UP);
    assert_eq!(cluster.items("nodes").len(), node_count);
    assert_eq!(cluster.list_ready_nodes().len(), node_count);
    assert_eq!(cluster.json(&["plan"])["actions"], json!([]));
}

struct Campaign {
    random: fastrand::Rng,
    remaining_run_count: u64,
}

impl Campaign {
    /// Runs `up`, and sends SIGKILL after a random delay below `max_delay`. Returns `false`, and counts no run, if no
    /// run remains or `up` exits first.
    fn kill_up(&mut self, cluster: &NativeCluster, operation: &str, max_delay: Duration) -> bool {
        if self.remaining_run_count == 0 {
            return false;
        }
        let delay = max_delay.mul_f64(self.random.f64());
        let start = Instant::now();
        let mut child = cluster.command(&UP).spawn().unwrap();
        while start.elapsed() < delay && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(5));
        }
        let status = child.try_wait().unwrap().unwrap_or_else(|| cluster.kill(&mut child));
        if status.code().is_some() {
            assert!(status.success(), "{operation} failed before the SIGKILL");
            eprintln!("{operation}: finished before the SIGKILL at {delay:.2?}");
            return false;
        }
        self.remaining_run_count -= 1;
        eprintln!(
            "{operation}: SIGKILL at {delay:.2?}; {} runs remain",
            self.remaining_run_count
        );
        true
    }
}
