//! The interface to backends, distros, OS images and add-ons.

use std::sync::Arc;

use kprov_core::Result;
use kprov_core::provider::About;
use kprov_model::Bootstrapper;
use kprov_model::addons::AddonCatalog;

/// The components that contribute keys and values to the cluster file.
pub trait Extensions {
    /// Describes the backend `name`. It may load a plug-in, so it is called only for backends that are used.
    fn get_backend(&self, name: &str) -> Result<About>;

    /// Returns the name of the backend to use if neither the file nor the caller selects one.
    fn get_default_backend(&self) -> Result<String>;

    /// Returns the distros. The first is the default.
    fn list_distros(&self) -> Vec<Arc<dyn Bootstrapper>>;

    /// Returns the names of the stock OS images, such as `ubuntu-24.04`.
    fn list_os_names(&self) -> Vec<String>;

    /// Returns the available add-ons.
    fn get_addon_catalog(&self) -> Arc<dyn AddonCatalog>;
}
