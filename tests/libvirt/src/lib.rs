//! Real libvirt daemons that share nothing with the host's.

mod libvirtd;
mod remote;

pub use libvirtd::Libvirtd;
pub use remote::SshClient;
