//! The inputs of the services' configuration files.

use kprov_core::id::ClusterId;
use kprov_model::context::RenderContext;
use kprov_model::distro::DistroProfile;
use kprov_model::layout::Machine;

/// The cluster for which a machine's services are configured.
pub struct ServiceContext<'a> {
    /// The layout, the addresses and the stored values.
    pub render: &'a dyn RenderContext,
    /// The cluster's id, from which ports and MAC addresses are derived.
    pub cluster: ClusterId,
    /// The profile of the cluster's distro.
    pub profile: &'a DistroProfile,
    /// The machines of the layout, and those whose removal is pending.
    pub members: Vec<&'a Machine>,
    /// The host at which spokes reach the overlay's hub, if the hub's port is published.
    pub hub_address: Option<String>,
}
