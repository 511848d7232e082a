//! An in-memory backend. It satisfies the whole contract, unless it is given a [`Fault`].

#![forbid(unsafe_code)]

mod fault;
mod hooks;
mod provider;
mod state;

use std::sync::Arc;

pub use fault::Fault;
use kprov_core::provider::{About, Config};
use kprov_core::{Backend, Error, Provider, Result};
use parking_lot::{Mutex, MutexGuard};
use schemars::JsonSchema;
use serde::Deserialize;
pub use state::HypervisorState;

kprov_core::export_backend!(Memory::default());

/// The backend. Clones share one hypervisor.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    fault: Option<Fault>,
    state: Arc<Mutex<HypervisorState>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    unreachable: bool,
    wrong_password: bool,
    /// Disables every optional capability.
    bare: bool,
    /// The name of a method that panics.
    panic_in: String,
    /// The name of a method that never completes.
    hang_in: String,
}

impl Settings {
    fn panic_if_configured(&self, method: &str) {
        assert!(self.panic_in != method, "injected panic in {method}");
    }
}

impl Memory {
    /// Creates a backend that has `fault`.
    pub fn with_fault(fault: Fault) -> Self {
        Self {
            fault: Some(fault),
            ..Self::default()
        }
    }

    /// Locks the hypervisor's state.
    pub fn lock_state(&self) -> MutexGuard<'_, HypervisorState> {
        self.state.lock()
    }

    fn has_fault(&self, fault: Fault) -> bool {
        self.fault == Some(fault)
    }
}

impl Backend for Memory {
    fn about(&self) -> About {
        assert!(!self.has_fault(Fault::PanicsInAbout), "injected panic in about");
        let name = if self.has_fault(Fault::BadName) {
            "In Memory"
        } else {
            "memory"
        };
        About::new::<Settings>(name, "1.2.3")
    }

    fn configure(&self, config: Config) -> Result<Arc<dyn Provider>> {
        let settings: Settings = config.settings()?;
        settings.panic_if_configured("configure");
        if settings.unreachable && settings.wrong_password {
            return Err(Error::bad_input("cannot be set with `unreachable`")
                .at(["wrong_password"])
                .fix("set only one of the two keys"));
        }
        Ok(Arc::new(provider::Session::open(
            self.clone(),
            settings,
            config.cache_dir,
        )))
    }
}
