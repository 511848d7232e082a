//! The `native` test backend: it runs kprov's node images as Linux namespaces on the host's kernel.
//!
//! Nodes run at native speed, so kprov takes the code path of a KVM host. They have no firmware, kernel or block device
//! of their own, and their sizes are not enforced. Tests use the backend through `kprov_test_harness::NativeCluster`.

pub mod boot;
mod cgroup;
mod guest;
pub mod host;
mod image;
pub mod machine;
mod network;
mod provider;
pub mod supervisor;
mod system;

use std::sync::Arc;

use kprov_core::provider::{About, Config};
use kprov_core::{Backend, Provider, Result};

kprov_core::export_backend!(Native);

#[derive(Debug)]
pub struct Native;

#[derive(schemars::JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Settings {}

impl Backend for Native {
    fn about(&self) -> About {
        About::new::<Settings>("native", env!("CARGO_PKG_VERSION"))
    }

    fn configure(&self, _config: Config) -> Result<Arc<dyn Provider>> {
        Ok(Arc::new(provider::NativeProvider {
            host: host::Host::from_environment()?,
        }))
    }
}
