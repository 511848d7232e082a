//! kprov's rootless QEMU backend.
//!
//! A cluster is a directory and a few detached processes: one QEMU per machine, a switch that connects their NICs, and
//! an uplink, which is a QEMU without a machine that connects the switch to the host. No host setup is needed.

mod daemon;
mod filesystem;
mod host;
mod images;
mod lan;
mod machine;
mod network;
mod options;
mod processes;
mod provider;
mod qmp;
mod settings;
mod sockets;
mod store;
mod switch;

use std::path::PathBuf;
use std::sync::Arc;

use kprov_core::provider::{About, Config};
use kprov_core::{Backend, Provider, Result};
pub use switch::serve_if_asked;

/// The backend. A program that uses it calls [`serve_if_asked`] first in `main`.
#[derive(Clone, Debug, Default)]
pub struct Qemu {
    switch_program: Option<PathBuf>,
}

impl Qemu {
    /// Runs `program` as the switch instead of the current executable. `program` must call [`serve_if_asked`]. For
    /// callers that do not control `main`, such as tests.
    pub fn with_switch_program(program: impl Into<PathBuf>) -> Self {
        Self {
            switch_program: Some(program.into()),
        }
    }
}

impl Backend for Qemu {
    fn about(&self) -> About {
        About::new::<settings::Settings>("qemu", env!("CARGO_PKG_VERSION"))
    }

    fn configure(&self, config: Config) -> Result<Arc<dyn Provider>> {
        Ok(Arc::new(provider::QemuProvider::new(
            &config,
            self.switch_program.clone(),
        )?))
    }
}

/// A fixed seed, so that every run has the same cases.
#[cfg(test)]
fn build_proptest_config() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
