//! MAC addresses, IPv4 address ranges and this host's routes.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::net::Ipv4Addr;
use std::str::FromStr;

use ipnet::Ipv4Net;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::id::{ClusterId, serde_as_text};
use crate::{Context, Error, Result};

/// A unicast Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// Derives a locally administered address with 40 pseudorandom bits, so that clusters on one network do not
    /// collide.
    pub fn derived(cluster: ClusterId, machine: &str) -> Self {
        let [a, b, c, d, e, ..] = cluster.derive("mac", machine);
        Self([0x52, a, b, c, d, e])
    }
}

impl FromStr for Mac {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let build_error = |reason: &str| {
            Error::bad_input(format!("`{text}` {reason}")).fix("write an address such as 52:54:00:12:34:56")
        };
        let pairs: Vec<&str> = text.trim().split([':', '-']).collect();
        let mut bytes = [0; 6];
        if pairs.iter().any(|pair| pair.len() != 2) || hex::decode_to_slice(pairs.concat(), &mut bytes).is_err() {
            return Err(build_error("is not a MAC address"));
        }
        if bytes[0] & 1 == 1 || bytes == [0; 6] {
            return Err(build_error("is not a unicast address"));
        }
        Ok(Self(bytes))
    }
}

impl Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

serde_as_text!(Mac);

impl JsonSchema for Mac {
    fn schema_name() -> Cow<'static, str> {
        "Mac".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "mac" })
    }
}

/// An inclusive range of IPv4 addresses, written as `FIRST-LAST` or as a CIDR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressRange {
    /// The lowest address.
    pub first: Ipv4Addr,
    /// The highest address.
    pub last: Ipv4Addr,
}

impl AddressRange {
    /// Returns whether `address` is in the range.
    pub fn contains(self, address: Ipv4Addr) -> bool {
        (self.first..=self.last).contains(&address)
    }
}

impl FromStr for AddressRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (first, last) = text.split_once('-').unwrap_or_default();
        match (first.trim().parse(), last.trim().parse(), text.parse::<Ipv4Net>()) {
            (Ok(first), Ok(last), _) if first <= last => Ok(Self { first, last }),
            (.., Ok(cidr)) => Ok(Self {
                first: cidr.network(),
                last: cidr.broadcast(),
            }),
            _ => Err(Error::bad_input(format!("`{}` is not a range", text.escape_debug()))
                .fix("write the first and last address, as in 10.0.0.50-10.0.0.99")),
        }
    }
}

impl Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

serde_as_text!(AddressRange);

impl JsonSchema for AddressRange {
    fn schema_name() -> Cow<'static, str> {
        "AddressRange".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "address-range" })
    }
}

/// Lists the IPv4 routes and interface subnets in every routing table of the caller's network namespace. Default
/// routes, and prefixes contained in another, are omitted.
pub fn host_routes() -> Result<Vec<Ipv4Net>> {
    let tables = std::fs::read_to_string("/proc/thread-self/net/fib_trie").context("reading this host's routes")?;
    Ok(parse_routes(&tables))
}

/// A VPN overrides the default route with a few prefixes shorter than this.
const MIN_PREFIX_LENGTH: u8 = 8;

/// Parses `fib_trie`, where each leaf is a line `|-- ADDRESS` followed by one line `/LENGTH SCOPE TYPE` per route.
fn parse_routes(tables: &str) -> Vec<Ipv4Net> {
    let mut leaf = Ipv4Addr::UNSPECIFIED;
    let mut routes = Vec::new();
    for line in tables.lines().map(str::trim) {
        if let Some(address) = line.strip_prefix("|-- ").and_then(|address| address.parse().ok()) {
            leaf = address;
        } else if let Some(length) = line
            .strip_prefix('/')
            .and_then(|route| route.split(' ').next()?.parse().ok())
            && length >= MIN_PREFIX_LENGTH
            && let Ok(route) = Ipv4Net::new(leaf, length)
        {
            routes.push(route);
        }
    }
    // A prefix sorts before the prefixes that it contains.
    routes.sort();
    routes.dedup_by(|next, previous| previous.contains(&*next));
    routes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_come_from_every_table_without_defaults() {
        let tables = "\
Id 52:
  |-- 100.100.100.100
     /32 link UNICAST
Main:
  +-- 0.0.0.0/0 3 0 5
     |-- 0.0.0.0
        /1 universe UNICAST
        /0 universe UNICAST
     +-- 192.0.2.0/24 2 0 2
        |-- 192.0.2.0
           /32 link BROADCAST
           /24 link UNICAST
        |-- 192.0.2.2
           /32 host LOCAL
";
        let routes: Vec<String> = parse_routes(tables).iter().map(Ipv4Net::to_string).collect();
        assert_eq!(routes, ["100.100.100.100/32", "192.0.2.0/24"]);
    }

    #[test]
    fn this_host_has_a_loopback_range() {
        assert!(
            host_routes()
                .unwrap()
                .iter()
                .any(|route| route.contains(&Ipv4Addr::LOCALHOST))
        );
    }
}
