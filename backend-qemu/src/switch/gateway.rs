//! Frames for the gateway: those that the switch replies to, and those that it forwards to the uplink.

use std::net::{Ipv4Addr, SocketAddrV4};

use etherparse::{EtherType, Ethernet2Slice, NetSlice, PacketBuilder, SlicedPacket, TransportSlice};

use super::{dhcp, dns};
use crate::lan::Lan;

const TTL: u8 = 64;

/// An IPv4 packet in an untagged Ethernet frame.
struct Packet<'a> {
    link: Ethernet2Slice<'a>,
    source: Ipv4Addr,
    destination: Ipv4Addr,
    /// `None` for a fragment, or for a protocol that is not known.
    transport: Option<TransportSlice<'a>>,
}

impl<'a> Packet<'a> {
    fn parse(frame: &'a [u8]) -> Option<Self> {
        let link = Ethernet2Slice::from_slice_without_fcs(frame).ok()?;
        let packet = SlicedPacket::from_ethernet(frame)
            .ok()
            .filter(|_| link.ether_type() == EtherType::IPV4)?;
        let NetSlice::Ipv4(ip) = packet.net? else { return None };
        Some(Self {
            link,
            source: ip.header().source_addr(),
            destination: ip.header().destination_addr(),
            transport: packet.transport,
        })
    }
}

/// Returns the MAC address that libslirp assigns to one of its virtual IP addresses.
fn get_slirp_mac(address: Ipv4Addr) -> [u8; 6] {
    let [a, b, c, d] = address.octets();
    [0x52, 0x55, a, b, c, d]
}

/// Returns the switch's reply if `frame` is a DHCP or DNS request that the switch serves.
pub fn build_reply(frame: &[u8], lan: &Lan) -> Option<Vec<u8>> {
    let packet = Packet::parse(frame)?;
    let TransportSlice::Udp(udp) = packet.transport? else {
        return None;
    };
    let server = |address: Ipv4Addr| SocketAddrV4::new(address, udp.destination_port());
    let (source, destination, payload) = match udp.destination_port() {
        dhcp::SERVER_PORT if packet.destination.is_broadcast() || packet.destination == lan.gateway() => {
            let (client, reply) = dhcp::build_reply(udp.payload(), lan)?;
            (server(lan.gateway()), client, reply)
        }
        dns::PORT if packet.destination == lan.nameserver() => (
            server(lan.nameserver()),
            packet.source,
            dns::build_reply(udp.payload(), lan)?,
        ),
        _ => return None,
    };
    let mut reply = Vec::new();
    PacketBuilder::ethernet2(get_slirp_mac(*source.ip()), packet.link.source())
        .ipv4(source.ip().octets(), destination.octets(), TTL)
        .udp(source.port(), udp.source_port())
        .write(&mut reply, &payload)
        .ok()?;
    Some(reply)
}

/// Returns whether `frame` may be forwarded to the uplink.
///
/// libslirp opens a host socket for any destination. It maps the gateway and the broadcast address to 127.0.0.1 (old
/// versions map the whole subnet), and passes 127/8, 0/8 and multicast unchanged. Link-local addresses reach the
/// metadata service of a cloud host.
pub fn is_allowed_on_uplink(frame: &[u8], lan: &Lan) -> bool {
    if Ethernet2Slice::from_slice_without_fcs(frame).is_ok_and(|link| link.ether_type() == EtherType::ARP) {
        return true;
    }
    let Some(Packet {
        link,
        destination,
        transport,
        ..
    }) = Packet::parse(frame)
    else {
        return false;
    };
    // libslirp ignores the destination MAC, and would process a flooded frame that is addressed to another machine.
    if ![lan.gateway(), lan.nameserver()]
        .map(get_slirp_mac)
        .contains(&link.destination())
    {
        return false;
    }
    if !lan.cidr.contains(&destination) {
        // Without egress the uplink rejects the other destinations, so the guest does not wait for a timeout.
        return !matches!(destination.octets(), [0 | 127 | 224.., ..] | [169, 254, ..]);
    }
    let to_gateway = destination == lan.gateway();
    let to_nameserver = destination == lan.nameserver();
    match transport {
        // Forwarded connections come from the gateway. Only a segment with neither flag opens a new one.
        Some(TransportSlice::Tcp(tcp)) if to_gateway => tcp.ack() || tcp.rst(),
        Some(TransportSlice::Tcp(tcp)) => to_nameserver && tcp.destination_port() == dns::PORT,
        Some(TransportSlice::Udp(udp)) => to_nameserver && udp.destination_port() == dns::PORT,
        // libslirp replies to these pings itself.
        Some(TransportSlice::Icmpv4(_)) => to_gateway || to_nameserver,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use kprov_core::net::Mac;
    use kprov_core::provider::HostEntry;
    use proptest::prelude::*;

    use super::*;

    const GUEST_MAC: [u8; 6] = [0x52, 0, 0, 0, 0, 9];

    fn build_lan() -> Lan {
        let host = HostEntry {
            hostname: "one".to_owned(),
            mac: Mac(GUEST_MAC),
            address: [10, 9, 0, 9].into(),
        };
        Lan {
            cidr: "10.9.0.0/24".parse().unwrap(),
            domain: "k8s.test".to_owned(),
            egress: true,
            hosts: vec![host],
            offered_nameserver: None,
        }
    }

    fn build_ip_packet(address: [u8; 4]) -> etherparse::PacketBuilderStep<etherparse::IpHeaders> {
        PacketBuilder::ethernet2(GUEST_MAC, get_slirp_mac(build_lan().gateway())).ipv4([10, 9, 0, 9], address, TTL)
    }

    fn build_udp_frame(address: [u8; 4], port: u16, payload: &[u8]) -> Vec<u8> {
        let mut frame = Vec::new();
        build_ip_packet(address)
            .udp(4000, port)
            .write(&mut frame, payload)
            .unwrap();
        frame
    }

    fn build_syn_frame(address: [u8; 4], port: u16, is_reply: bool) -> Vec<u8> {
        let mut segment = build_ip_packet(address).tcp(4000, port, 1, 1000).syn();
        if is_reply {
            segment = segment.ack(1);
        }
        let mut frame = Vec::new();
        segment.write(&mut frame, &[]).unwrap();
        frame
    }

    #[test]
    fn external_traffic_dns_and_replies_are_forwarded() {
        let frames = [
            build_syn_frame([192, 0, 2, 1], 443, false),
            build_udp_frame([192, 0, 2, 1], 123, &[]),
            build_syn_frame([10, 9, 0, 2], 53, false),
            build_udp_frame([10, 9, 0, 2], 53, &[]),
            build_syn_frame([10, 9, 0, 1], 50000, true),
        ];
        assert_eq!(
            frames.each_ref().map(|frame| is_allowed_on_uplink(frame, &build_lan())),
            [true; 5]
        );
    }

    #[test]
    fn gateway_fragments_and_flooded_frames_are_dropped() {
        let mut fragment = build_syn_frame([10, 9, 0, 1], 50000, true);
        fragment[20] = 0x20;
        let mut flooded = build_syn_frame([10, 244, 1, 5], 80, false);
        flooded[..6].copy_from_slice(&[0x52, 0, 0, 0, 0, 10]);
        assert!(!is_allowed_on_uplink(&fragment, &build_lan()) && !is_allowed_on_uplink(&flooded, &build_lan()));
    }

    proptest! {
        #![proptest_config(crate::build_proptest_config())]

        #[test]
        fn connections_to_the_host_are_dropped(a: u8, b: u8, c: u8, port in 54..=u16::MAX) {
            let local_addresses = [[10, 9, 0, 1], [10, 9, 0, 2], [10, 9, 0, a], [255; 4], [0; 4]];
            for address in local_addresses.into_iter().chain([[127, a, b, c], [0, a, b, c], [224, a, b, c]]) {
                let syn = build_syn_frame(address, port, false);
                prop_assert!(!is_allowed_on_uplink(&syn, &build_lan()), "{address:?}");
                let datagram = build_udp_frame(address, port, &[]);
                prop_assert!(!is_allowed_on_uplink(&datagram, &build_lan()), "{address:?}");
            }
        }

        #[test]
        fn malformed_request_gets_a_valid_frame_or_no_reply(
            mutations: Vec<(prop::sample::Index, u8)>,
            truncation in 0..60_usize,
        ) {
            let query = b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x03one\x03k8s\x04test\0\0\x01\0\x01".to_vec();
            let options = [99, 130, 83, 99, 53, 1, 1, 255];
            let discover = [&[1, 1, 6][..], &[0; 25], &GUEST_MAC, &[0; 202], &options].concat();
            for (address, port, mut request) in [([10, 9, 0, 2], 53, query), ([255; 4], 67, discover)] {
                prop_assert!(build_reply(&build_udp_frame(address, port, &request), &build_lan()).is_some());
                for (index, byte) in mutations.iter().take(3) {
                    *index.get_mut(&mut request) = *byte;
                }
                request.truncate(request.len().saturating_sub(truncation.saturating_sub(30)));
                let reply = build_reply(&build_udp_frame(address, port, &request), &build_lan());
                prop_assert!(reply.is_none_or(|reply| Packet::parse(&reply).is_some()));
            }
        }
    }
}
