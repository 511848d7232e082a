//! The stored configuration of a cluster's network, and the addresses derived from it.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kprov_core::provider::{HostEntry, NetworkSpec};
use kprov_core::{Error, Result};
use serde::{Deserialize, Serialize};

/// QEMU rejects a larger subnet, and a smaller one has no address left for a machine.
const PREFIX_LENGTHS: std::ops::RangeInclusive<u8> = 4..=28;

/// The content of `network.json`, which the provider writes and the switch reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lan {
    pub cidr: Ipv4Net,
    pub domain: String,
    pub egress: bool,
    pub hosts: Vec<HostEntry>,
    /// The name server that DHCP offers instead of [`Self::nameserver`].
    pub offered_nameserver: Option<Ipv4Addr>,
}

impl Lan {
    pub fn new(spec: &NetworkSpec) -> Result<Self> {
        let Some(cidr) = spec.cidr.filter(|cidr| PREFIX_LENGTHS.contains(&cidr.prefix_len())) else {
            return Err(Error::bad_input("a QEMU network needs a range between a /4 and a /28")
                .fix("set network.cidr to a range such as 192.168.200.0/24"));
        };
        Ok(Self {
            cidr: cidr.trunc(),
            domain: spec.domain.clone(),
            egress: spec.egress,
            hosts: spec.hosts.clone(),
            offered_nameserver: spec.nameserver,
        })
    }

    /// Returns the address at `offset` from the network address.
    pub fn get_address(&self, offset: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.cidr.network().to_bits() + offset)
    }

    pub fn gateway(&self) -> Ipv4Addr {
        self.get_address(1)
    }

    pub fn nameserver(&self) -> Ipv4Addr {
        self.get_address(2)
    }
}
