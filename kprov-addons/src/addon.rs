//! What an add-on implements.

use std::time::Duration;

use async_trait::async_trait;
use kprov_core::Result;
use kprov_model::addons::AddonRequirements;
use kprov_model::layout::Layout;

use crate::context::AddonContext;
use crate::resource::AddonResource;

/// When an add-on is installed. It waits for the add-ons of earlier phases, and is removed before them.
///
/// The ledger stores a discriminant as `rank`, so the values are part of the state format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// The CNI plug-in.
    PodNetwork = 0,
    /// The cloud provider, which initializes Nodes.
    CloudProvider = 1,
    /// Add-ons that need only a working cluster.
    Base = 2,
    /// Add-ons that use the nodes or the addresses from [`Phase::Base`].
    Platform = 3,
    /// Add-ons that use the storage from [`Phase::Platform`].
    Observability = 4,
    /// The user's charts and manifests, which are installed one at a time.
    User = 5,
}

impl Phase {
    /// Returns whether pods need the phase's add-ons, which therefore precede the smoke test.
    pub fn is_foundation(self) -> bool {
        self <= Self::CloudProvider
    }
}

/// An add-on with its settings.
#[async_trait]
pub trait Addon: Send + Sync {
    /// Returns the name that identifies the add-on in commands and in the ledger.
    fn get_name(&self) -> &str;

    /// Returns the path of the add-on's key in the cluster file, for errors.
    fn get_key_path(&self) -> Vec<&str> {
        vec!["addons", self.get_name()]
    }

    /// Returns when the add-on is installed.
    fn get_phase(&self) -> Phase;

    /// Returns what the add-on needs from the layout. It is called before the layout exists.
    fn get_requirements(&self) -> AddonRequirements {
        AddonRequirements::default()
    }

    /// Checks what the schema cannot. `layout` is `None` for an external cluster. An error's key is relative to
    /// [`Addon::get_key_path`].
    fn validate(&self, _layout: Option<&Layout>) -> Result<()> {
        Ok(())
    }

    /// Renders the resources, in the order in which they are applied. It may read the user's secrets and files.
    async fn render_resources<'a>(&'a self, context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>>;

    /// Returns the timeout of each wait, or `None` for the default.
    fn get_timeout(&self) -> Option<Duration>;

    /// Describes the data that the add-on's removal destroys, beyond the objects that the installer lists.
    fn describe_data_loss(&self) -> Option<&'static str>;

    /// Returns whether the user supplies the chart, whose hooks may then recreate a PersistentVolumeClaim.
    fn is_user_chart(&self) -> bool {
        false
    }
}

/// An add-on and its position in the installation order.
pub struct RankedAddon {
    /// Add-ons of equal rank are installed concurrently.
    pub rank: usize,
    pub addon: Box<dyn Addon>,
}

/// Ranks each of `addons` by its phase. Each add-on of [`Phase::User`] ranks after the one before it.
pub fn rank_addons(addons: Vec<Box<dyn Addon>>) -> Vec<RankedAddon> {
    let mut user_addon_count = 0;
    let mut ranked_addons = Vec::new();
    for addon in addons {
        let mut rank = addon.get_phase() as usize;
        if addon.get_phase() == Phase::User {
            rank += user_addon_count;
            user_addon_count += 1;
        }
        ranked_addons.push(RankedAddon { rank, addon });
    }
    ranked_addons
}
