//! How machines boot, and how the engine reaches and configures them.

mod boot;
mod cloud_init;
mod connections;
mod firewall;
mod ignition;
pub mod node_config;
mod provisioner;
pub mod trusted_cas;

pub use boot::{AUTHORIZED_KEYS_DIRECTORY, BootInputs, HOST_KEY_PATH};
pub use cloud_init::NETWORK_FILE;
pub use connections::GuestConnections;
use kprov_model::distro::{DistroProfile, Provisioning};
use kprov_model::layout::{Machine, Role};
pub use provisioner::GuestProvisioner;

/// Returns the provisioner of `machine`.
pub fn select_provisioner(profile: &DistroProfile, machine: &Machine) -> Box<dyn GuestProvisioner> {
    match profile.provisioning {
        Provisioning::Ignition { user, render_config } if machine.role != Role::Machine => {
            Box::new(ignition::IgnitionProvisioner { user, render_config })
        }
        _ => Box::new(cloud_init::CloudInitProvisioner),
    }
}
