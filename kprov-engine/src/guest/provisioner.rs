//! What differs between the ways to provision a guest.

use std::time::Duration;

use kprov_core::Result;
use kprov_core::provider::BootData;
use kprov_model::context::RenderContext;
use kprov_model::layout::Layout;

use super::boot::BootInputs;

/// One way to take a machine from an image to a guest that accepts SSH connections.
pub trait GuestProvisioner: Send + Sync {
    /// Renders the data that the hypervisor gives the machine at its first boot.
    fn render_boot_data(&self, context: &dyn RenderContext, inputs: &BootInputs<'_>) -> Result<BootData>;

    /// Renders the kernel arguments that the first boot needs, for a platform that can pass them.
    fn render_kernel_arguments(&self, inputs: &BootInputs<'_>) -> Option<String>;

    /// Returns the account that the engine connects as: root, or one with sudo.
    fn get_ssh_user(&self) -> &'static str;

    /// Returns the account that users connect as.
    fn get_login_user<'a>(&self, layout: &'a Layout) -> &'a str;

    /// Returns how long a boot may take under hardware virtualization.
    fn get_boot_timeout(&self) -> Duration;

    /// Returns whether a first boot that times out may be repeated.
    fn can_repeat_first_boot(&self) -> bool;

    /// Returns whether the first boot resolves the cluster's names, so that DHCP has to announce the cluster's DNS server.
    fn needs_cluster_dns_at_boot(&self) -> bool;

    /// Returns whether the engine installs packages and configuration on the guest, over SSH.
    fn is_managed_over_ssh(&self) -> bool;
}
