//! Measures and prints durations.

use std::time::Instant;

use kprov_test_harness::{Kprov, build_tool_command, run};

pub fn measure_seconds<T>(operation: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    operation();
    start.elapsed().as_secs_f64()
}

/// Returns the duration of a command in seconds. `arguments` is split at spaces.
pub fn time_command(kprov: &Kprov, arguments: &str) -> f64 {
    measure_seconds(|| kprov.run(&arguments.split(' ').collect::<Vec<&str>>()))
}

/// Returns the duration of a command in seconds, and its peak memory in megabytes.
pub fn measure_time_and_memory(kprov: &Kprov, arguments: &str) -> (f64, u64) {
    let mut timed = kprov.build_host_command(build_tool_command("time").get_program());
    timed
        .args(["-f", "%M", "-o", "peak"])
        .arg(kprov.program())
        .args(arguments.split(' '));
    let duration = measure_seconds(|| run(&mut timed));
    let peak = std::fs::read_to_string(kprov.dir().join("peak")).expect("time writes its output file");
    (
        duration,
        peak.trim().parse::<u64>().expect("%M is a number of kibibytes") * 1024 / 1_000_000,
    )
}

pub fn compute_median(samples: impl Iterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Prints the median duration of `run_count` runs of each command.
pub fn print_medians(kprov: &Kprov, size: &str, run_count: usize, commands: &[&str]) {
    for command in commands {
        println!(
            "{command}, {size}: {:.3} s",
            compute_median((0..run_count).map(|_| time_command(kprov, command)))
        );
    }
}

pub fn print_comparison(row: &str, kprov_seconds: f64, peer_seconds: f64) {
    println!(
        "{row}: {kprov_seconds:.2} s beside {peer_seconds:.2} s, {:.2}x",
        peer_seconds / kprov_seconds
    );
}
