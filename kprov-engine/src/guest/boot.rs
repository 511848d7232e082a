//! What a guest needs at its first boot to accept SSH connections.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kprov_core::guest::GuestFile;
use kprov_core::id::ClusterId;
use kprov_core::net::Mac;
use kprov_model::layout::{Layout, Machine, Role, Service};
use serde::Serialize;

/// Has a file of authorized keys for each user, so that kprov never edits the one in a home directory.
pub const AUTHORIZED_KEYS_DIRECTORY: &str = "/etc/ssh/kprov-keys";
pub const HOST_KEY_PATH: &str = "/etc/ssh/ssh_host_ed25519_key";

pub struct BootInputs<'a> {
    pub cluster: ClusterId,
    pub machine: &'a Machine,
    pub layout: &'a Layout,
    pub provider_nameservers: Vec<Ipv4Addr>,
    pub authorized_key: String,
    /// A temporary key, since boot data is not private on every hypervisor.
    pub private_host_key: String,
    pub public_host_key: String,
}

#[derive(Serialize)]
pub struct StaticAddress<'a> {
    pub address: Ipv4Net,
    pub gateway: Ipv4Addr,
    pub nameservers: &'a [Ipv4Addr],
}

impl BootInputs<'_> {
    pub fn get_mac(&self) -> Mac {
        self.machine.get_mac(self.cluster)
    }

    /// Returns the name and the MAC address of each additional network.
    pub fn list_additional_networks(&self) -> Vec<(String, Mac)> {
        let derive_mac = |index: usize| Mac::derived(self.cluster, &format!("{} {index}", self.machine.name));
        self.machine
            .networks
            .iter()
            .enumerate()
            .map(|(index, name)| (name.clone(), derive_mac(index)))
            .collect()
    }

    /// Returns `None` if DHCP assigns the address.
    pub fn get_static_address(&self) -> Option<StaticAddress<'_>> {
        let subnet = self.layout.get_subnet(self.machine)?;
        // The cluster's DNS server is not up yet when plain machines boot, such as the one that bakes.
        let dns_host = self.layout.find_service_host(Service::Dns).filter(|dns_host| {
            self.machine.role != Role::Machine && self.layout.is_on_same_subnet(dns_host, self.machine)
        });
        let candidates = [
            dns_host.map(|dns_host| dns_host.address.as_slice()).unwrap_or_default(),
            &subnet.nameservers,
            &self.provider_nameservers,
            std::slice::from_ref(&subnet.gateway),
        ];
        Some(StaticAddress {
            address: Ipv4Net::new_assert(self.machine.address?, subnet.cidr.prefix_len()),
            gateway: subnet.gateway,
            nameservers: candidates.into_iter().find(|servers| !servers.is_empty())?,
        })
    }

    pub fn render_hostname_file(&self) -> GuestFile {
        GuestFile::new("/etc/hostname", format!("{}\n", self.machine.hostname))
    }

    pub fn render_host_key_files(&self) -> [GuestFile; 2] {
        [
            GuestFile::secret(HOST_KEY_PATH, &self.private_host_key),
            GuestFile::new(format!("{HOST_KEY_PATH}.pub"), format!("{}\n", self.public_host_key)),
        ]
    }
}
