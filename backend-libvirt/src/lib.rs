//! kprov's backend for libvirt's QEMU driver, local or remote.
//!
//! It is stateless, and changes the hypervisor's files only through libvirt's API.

mod accelerator;
mod cluster;
mod connection;
mod daemons;
mod docker;
mod domain;
mod firewall;
mod hardware;
mod hypervisor;
mod identity;
mod image;
mod locks;
mod machine;
mod masquerade;
mod names;
mod network;
mod pool;
mod provider;
mod qcow2;
mod ranges;
mod settings;
mod snapshot;
mod stale_bridge;

mod uri;
mod volume;

use std::sync::Arc;

use kprov_core::provider::{About, Config};
use kprov_core::{Backend, Provider, Result};

use crate::provider::LibvirtProvider;
use crate::settings::{RawSettings, Settings};

/// The `libvirt` backend.
#[derive(Clone, Copy, Debug, Default)]
pub struct Libvirt;

impl Backend for Libvirt {
    fn about(&self) -> About {
        About::new::<RawSettings>("libvirt", env!("CARGO_PKG_VERSION"))
    }

    fn configure(&self, config: Config) -> Result<Arc<dyn Provider>> {
        Ok(Arc::new(LibvirtProvider::new(Settings::new(config)?)))
    }
}

kprov_core::export_backend!(Libvirt);

#[cfg(test)]
fn build_proptest_config() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
