//! CIDR arithmetic.

use ipnet::Ipv4Net;

/// The prefix length of each node's part of the pod CIDR.
pub const POD_SUBNET_PREFIX: u8 = 24;

/// Returns whether two CIDRs have an address in common.
pub fn cidrs_overlap(first: Ipv4Net, second: Ipv4Net) -> bool {
    first.contains(&second) || second.contains(&first)
}

/// Returns the longest prefix whose CIDR has at least `address_count` addresses.
pub fn compute_prefix(address_count: usize) -> u8 {
    32 - address_count.next_power_of_two().ilog2() as u8
}

/// Returns the longest prefix whose CIDR has a pod subnet for each of `node_count` nodes.
pub fn compute_pod_cidr_prefix(node_count: usize) -> u8 {
    compute_prefix(node_count << (32 - POD_SUBNET_PREFIX))
}
