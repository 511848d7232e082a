//! The network and route types of the provider API.

use std::net::{Ipv4Addr, SocketAddr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::MachineRef;
use crate::id::Owner;
use crate::net::Mac;

/// The desired configuration of a cluster's network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetworkSpec {
    /// The cluster that owns the network.
    pub owner: Owner,
    /// The subnet, which is always set for a provider that creates networks. Its first host address is the gateway, and
    /// the next seven are reserved for the provider.
    pub cidr: Option<Ipv4Net>,
    /// The DNS domain of the machines.
    pub domain: String,
    /// If `false`, guests reach nothing outside the network. Never `false` on an existing network.
    pub egress: bool,
    /// Every machine whose address kprov assigns. A repeated call updates DHCP and DNS to match the list.
    pub hosts: Vec<HostEntry>,
    /// The name server that DHCP offers instead of the provider's.
    #[serde(default)]
    pub nameserver: Option<Ipv4Addr>,
}

/// A machine's static DHCP lease and DNS record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostEntry {
    /// The host name, without the domain.
    pub hostname: String,
    /// The MAC address of the machine's first interface.
    pub mac: Mac,
    /// The assigned IP address.
    pub address: Ipv4Addr,
}

/// The observed state of a cluster's network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworkInfo {
    /// The cluster that owns the network.
    pub owner: Owner,
    /// `false` if the network is partially created or stopped, and `ensure_network` must be called again.
    pub ready: bool,
    /// The name servers that the provider runs for guests, if any.
    #[serde(default)]
    pub nameservers: Vec<Ipv4Addr>,
}

/// Identifies a TCP port of a machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortRef {
    /// The machine that listens on the port.
    pub machine: MachineRef,
    /// The machine's address on the cluster's network.
    pub address: Ipv4Addr,
    /// The port number in the guest.
    pub port: u16,
}

/// How this host connects to a [`PortRef`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// The address to connect to, from this host or from `via`.
    pub address: SocketAddr,
    /// The SSH jump host, if one is needed.
    pub via: Option<SshHop>,
}

/// An SSH jump host, which is reached with the user's SSH configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SshHop {
    /// `host` or `user@host`.
    pub destination: String,
    /// Settings as `ssh -o` takes them, such as `Port=2222`.
    pub options: Vec<String>,
}
