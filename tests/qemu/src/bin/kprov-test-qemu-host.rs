//! Replaces kprov in tests: as the switch's executable, and as a provider client that a test can kill.

use std::path::Path;

use kprov_core::Backend;
use kprov_core::provider::{MachineSpec, NetworkSpec, Power};
use kprov_test_qemu::build_config;

/// Takes a directory, and a network and a machine as JSON. Starts both, prints `up`, and waits to be killed.
fn main() -> Result<(), Box<dyn std::error::Error>> {
    kprov_backend_qemu::serve_if_asked();

    let [_, directory, network, machine] = &std::env::args().collect::<Vec<String>>()[..] else {
        return Err("usage: kprov-test-qemu-host DIRECTORY NETWORK_JSON MACHINE_JSON".into());
    };
    let network: NetworkSpec = serde_json::from_str(network)?;
    let machine: MachineSpec = serde_json::from_str(machine)?;
    let provider =
        kprov_backend_qemu::Qemu::default().configure(build_config(Path::new(directory), serde_json::json!({})))?;
    tokio::runtime::Runtime::new()?.block_on(async {
        provider.ensure_network(network).await?;
        provider.ensure_machine(machine.clone()).await?;
        provider.set_power(machine.machine, Power::On).await?;
        println!("up");
        std::future::pending().await
    })
}
