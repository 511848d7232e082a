//! kprov's vSphere backend, for vCenter 7.0 and later.
//!
//! A cluster is a folder of clones. An image is a template with one snapshot, which linked clones share.

mod batch;
mod guestinfo;
mod hardware;
mod images;
mod inventory_tree;
mod machines;
mod package;
mod placement;
mod power;
mod preflight;
mod provider;
mod settings;
mod vcenter;
mod vim;
mod vm;

use std::sync::Arc;

use kprov_core::provider::{About, Config};
use kprov_core::{Backend, Provider, Result};

/// The `vsphere` backend.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vsphere;

impl Backend for Vsphere {
    fn about(&self) -> About {
        About::new::<settings::Settings>("vsphere", env!("CARGO_PKG_VERSION"))
    }

    fn configure(&self, config: Config) -> Result<Arc<dyn Provider>> {
        let settings = config
            .settings::<settings::Settings>()?
            .with_variables(&|name| std::env::var(name).ok())?;
        Ok(Arc::new(provider::VsphereProvider::new(settings, config.cache_dir)))
    }
}

/// A fixed seed, so that every run tests the same cases.
#[cfg(test)]
fn build_proptest_config() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
