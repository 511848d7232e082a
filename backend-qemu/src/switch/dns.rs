//! A DNS server (RFC 1035) for the network's machines. The uplink forwards other queries to the host's resolver.

use crate::lan::Lan;

pub const PORT: u16 = 53;

const HEADER_BYTES: usize = 12;
const RECURSION_DESIRED: u8 = 0x01;
const AUTHORITATIVE_RESPONSE: u8 = 0x84;
const RECURSION_AVAILABLE: u8 = 0x80;
const NXDOMAIN: u8 = 3;
/// Type A, class IN.
const TYPE_A_CLASS_IN: [u8; 4] = [0, 1, 0, 1];
/// A pointer to the name in the question.
const QUESTION_NAME_POINTER: [u8; 2] = [0xc0, HEADER_BYTES as u8];
const TTL_SECONDS: u32 = 30;

/// Returns the reply to `query`, or `None` to forward it. Without egress, an unknown name gets NXDOMAIN immediately,
/// since the uplink would drop the query and the guest would wait for its timeout.
pub fn build_reply(query: &[u8], lan: &Lan) -> Option<Vec<u8>> {
    // A standard query, with one question.
    let &[id_high, id_low, flags @ 0..8, _, 0, 1, ..] = query else {
        return None;
    };
    let (name, name_length) = parse_name(query.get(HEADER_BYTES..)?)?;
    let question = query.get(HEADER_BYTES..HEADER_BYTES + name_length + TYPE_A_CLASS_IN.len())?;

    let short_name = name
        .strip_suffix(&format!(".{}", lan.domain.to_ascii_lowercase()))
        .unwrap_or(&name);
    let host = lan.hosts.iter().find(|host| {
        [short_name, &name]
            .iter()
            .any(|name| host.hostname.eq_ignore_ascii_case(name))
    });
    if host.is_none() && lan.egress {
        return None;
    }
    let address = host
        .filter(|_| question.ends_with(&TYPE_A_CLASS_IN))
        .map(|host| host.address.octets());

    let flags = AUTHORITATIVE_RESPONSE | (flags & RECURSION_DESIRED);
    let response_flags = RECURSION_AVAILABLE | if host.is_some() { 0 } else { NXDOMAIN };
    let question_count: u16 = 1;
    let answer_count = u16::from(address.is_some());
    let mut reply = vec![id_high, id_low, flags, response_flags];
    reply.extend(question_count.to_be_bytes());
    reply.extend(answer_count.to_be_bytes());
    // The authority and additional sections are empty.
    reply.resize(HEADER_BYTES, 0);
    reply.extend(question);
    if let Some(address) = address {
        reply.extend(
            [
                &QUESTION_NAME_POINTER[..],
                &TYPE_A_CLASS_IN,
                &TTL_SECONDS.to_be_bytes(),
                &[0, 4],
                &address,
            ]
            .concat(),
        );
    }
    Some(reply)
}

/// Parses the name at the start of `bytes`, and returns it in lower case with its encoded length.
fn parse_name(bytes: &[u8]) -> Option<(String, usize)> {
    let mut labels = Vec::new();
    let mut offset = 0;
    while let length @ 1.. = usize::from(*bytes.get(offset).filter(|&&length| length < 64)?) {
        labels.push(String::from_utf8_lossy(bytes.get(offset + 1..=offset + length)?).to_ascii_lowercase());
        offset += 1 + length;
    }
    Some((labels.join("."), offset + 1))
}
