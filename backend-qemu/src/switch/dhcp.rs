//! A DHCP server (RFC 2131) for the network's listed machines. Other clients get no reply, and may use their own
//! server.

use std::net::Ipv4Addr;
use std::ops::Range;

use crate::lan::Lan;

pub const SERVER_PORT: u16 = 67;

/// BOOTREQUEST, for Ethernet, with addresses of 6 bytes.
const REQUEST_PREFIX: [u8; 3] = [1, 1, 6];
const BOOTREPLY: u8 = 2;
const BROADCAST_FLAG: usize = 10;
const CLIENT_ADDRESS: Range<usize> = 12..16;
const YOUR_ADDRESS: Range<usize> = 16..20;
const CLIENT_MAC: Range<usize> = 28..34;
const SERVER_AND_FILE_NAMES: Range<usize> = 44..236;
const MAGIC_COOKIE: [u8; 4] = [99, 130, 83, 99];
const HEADER_BYTES: usize = 240;
/// Some clients drop a message that is shorter than the BOOTP minimum.
const MIN_REPLY_BYTES: usize = 300;
/// An infinite lease makes the address permanent, which cloud-init takes for a static configuration. The lease is long
/// so that guests keep their addresses while the switch is down.
const LEASE_SECONDS: u32 = 14 * 24 * 3600;

const DISCOVER: u8 = 1;
const OFFER: u8 = 2;
const REQUEST: u8 = 3;
const ACK: u8 = 5;
const NAK: u8 = 6;

mod option {
    pub const PAD: u8 = 0;
    pub const NETMASK: u8 = 1;
    pub const ROUTER: u8 = 3;
    pub const NAMESERVER: u8 = 6;
    pub const HOSTNAME: u8 = 12;
    pub const DOMAIN: u8 = 15;
    pub const REQUESTED_ADDRESS: u8 = 50;
    pub const LEASE_TIME: u8 = 51;
    pub const MESSAGE_TYPE: u8 = 53;
    pub const SERVER: u8 = 54;
    pub const CLIENT_ID: u8 = 61;
    pub const END: u8 = 255;
}

/// Returns the destination address and the reply to `message`, if it needs one.
pub fn build_reply(message: &[u8], lan: &Lan) -> Option<(Ipv4Addr, Vec<u8>)> {
    let (header, options) = message.split_at_checked(HEADER_BYTES)?;
    if !header.starts_with(&REQUEST_PREFIX) || !header.ends_with(&MAGIC_COOKIE) {
        return None;
    }
    let host = lan.hosts.iter().find(|host| header[CLIENT_MAC] == host.mac.0)?;
    let gateway = lan.gateway().octets();
    if find_option(options, option::SERVER).is_some_and(|server| server != gateway) {
        return None;
    }
    let requested = find_option(options, option::REQUESTED_ADDRESS).unwrap_or(&header[CLIENT_ADDRESS]);
    let message_type = match find_option(options, option::MESSAGE_TYPE)? {
        [DISCOVER] => OFFER,
        [REQUEST] if requested == host.address.octets() => ACK,
        [REQUEST] => NAK,
        _ => return None,
    };

    let mut reply = header.to_vec();
    reply[0] = BOOTREPLY;
    reply[SERVER_AND_FILE_NAMES].fill(0);
    push_option(&mut reply, option::MESSAGE_TYPE, &[message_type]);
    push_option(&mut reply, option::SERVER, &gateway);
    push_option(
        &mut reply,
        option::CLIENT_ID,
        find_option(options, option::CLIENT_ID).unwrap_or_default(),
    );
    if message_type != NAK {
        reply[YOUR_ADDRESS].copy_from_slice(&host.address.octets());
        push_option(&mut reply, option::LEASE_TIME, &LEASE_SECONDS.to_be_bytes());
        push_option(&mut reply, option::NETMASK, &lan.cidr.netmask().octets());
        push_option(&mut reply, option::ROUTER, &gateway);
        push_option(
            &mut reply,
            option::NAMESERVER,
            &lan.offered_nameserver.unwrap_or(lan.nameserver()).octets(),
        );
        push_option(&mut reply, option::HOSTNAME, host.hostname.as_bytes());
        push_option(&mut reply, option::DOMAIN, lan.domain.as_bytes());
    }
    reply.push(option::END);
    reply.resize(reply.len().max(MIN_REPLY_BYTES), option::PAD);
    let is_broadcast = message_type == NAK || header[BROADCAST_FLAG] & 0x80 != 0;
    Some((
        if is_broadcast {
            Ipv4Addr::BROADCAST
        } else {
            host.address
        },
        reply,
    ))
}

fn find_option(mut options: &[u8], requested: u8) -> Option<&[u8]> {
    loop {
        options = match options {
            [option::PAD, rest @ ..] => rest,
            [] | [_] | [option::END, ..] => return None,
            [code, length, rest @ ..] if *code == requested => return rest.get(..usize::from(*length)),
            [_, length, rest @ ..] => rest.get(usize::from(*length)..)?,
        };
    }
}

/// Omits a `value` that is empty or too long for an option.
fn push_option(reply: &mut Vec<u8>, code: u8, value: &[u8]) {
    if let Ok(length @ 1..) = u8::try_from(value.len()) {
        reply.extend([code, length]);
        reply.extend(value);
    }
}
