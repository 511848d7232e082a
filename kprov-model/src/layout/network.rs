//! The address plan and the control plane endpoint.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kprov_core::net::AddressRange;
use serde::{Deserialize, Serialize};

/// The port of kube-apiserver, on each control plane and on the endpoint.
pub const API_PORT: u16 = 6443;

/// What the control plane's DNS name resolves to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Endpoint {
    /// The only control plane.
    Direct,
    /// The machine that runs [`Service::Balancer`](super::Service::Balancer).
    Haproxy,
    /// A keepalived virtual IP, which one healthy control plane holds at a time.
    #[serde(rename = "floating")]
    VirtualIp(Ipv4Addr),
    /// An external load balancer.
    Address(Ipv4Addr),
}

/// The cluster's names and address ranges.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    /// By hypervisor. Those on an existing network share one subnet, or have none if DHCP assigns the addresses.
    pub subnets: BTreeMap<String, Subnet>,
    /// The DNS domain of the machines.
    pub domain: String,
    /// `<name>.<domain>`. A clone keeps its parent's zone, since certificates contain it.
    pub zone: String,
    /// The range of pod addresses.
    pub pod_cidr: Ipv4Net,
    /// The range of ClusterIP addresses.
    pub service_cidr: Ipv4Net,
    /// Whether guests may connect to hosts outside the cluster.
    pub egress: bool,
    /// Present if the machines are on more than one link.
    pub overlay: Option<Overlay>,
    /// Reserved for Services of type LoadBalancer.
    pub load_balancers: Vec<AddressRange>,
    /// The addresses of the machines in [`Layout::machine_set_pools`](super::Layout::machine_set_pools).
    #[serde(default)]
    pub dhcp_range: Option<AddressRange>,
}

/// WireGuard tunnels from the machines on every other link to one machine, which relays.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overlay {
    /// The name of the machine that relays.
    pub hub: String,
    /// Whether the hub is behind NAT, so that its hypervisor publishes a port for it.
    pub published: bool,
}

impl Overlay {
    /// WireGuard's default: Ethernet's 1500, minus its headers over IPv6.
    pub const MTU: u32 = 1420;
}

/// A network on which kprov assigns the addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subnet {
    /// The network's range.
    pub cidr: Ipv4Net,
    /// The default gateway.
    pub gateway: Ipv4Addr,
    /// If empty, machines use the servers that the provider reports, or else the gateway.
    pub nameservers: Vec<Ipv4Addr>,
    /// The address of the machine on which an image is baked.
    pub bake_address: Ipv4Addr,
}
