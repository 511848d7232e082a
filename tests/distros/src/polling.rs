//! Polling for the fakes, which run both on the host and in emulated guests.

use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(600);
const MIN_INTERVAL: Duration = Duration::from_millis(50);
const MAX_INTERVAL: Duration = Duration::from_secs(1);

/// Calls `condition` at growing intervals until it returns true. Panics with `description` after [`TIMEOUT`].
#[track_caller]
pub fn poll_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start_time = Instant::now();
    while !condition() {
        let elapsed = start_time.elapsed();
        assert!(
            elapsed < TIMEOUT,
            "timed out after {TIMEOUT:?} waiting for {description}"
        );
        std::thread::sleep((elapsed / 10).clamp(MIN_INTERVAL, MAX_INTERVAL));
    }
}
