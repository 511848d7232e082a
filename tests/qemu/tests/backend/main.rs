//! The backend on real QEMU, with guests that need no operating system.
#![cfg(test)]

mod conformance;
mod host;
mod machines;
mod snapshots;
mod switch;
mod unknown_state;
mod uplink;

use kprov_test_qemu::TestCluster;
use serde_json::json;

const HOST_PROGRAM: &str = env!("CARGO_BIN_EXE_kprov-test-qemu-host");

fn create_cluster() -> TestCluster {
    TestCluster::new(HOST_PROGRAM, json!({}))
}
