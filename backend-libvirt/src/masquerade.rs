//! Detects a host that drops the replies from a pod to another node.
//!
//! With `br_netfilter`, libvirt also masquerades a bridged packet from a node to a pod, whose address is outside the
//! network. The pod replies to the host, which has no route to it, so a strict reverse path filter drops the reply.

use kprov_core::provider::Finding;

use crate::settings::{Attachment, Mode, Settings};

const STRICT_RP_FILTER: u8 = 1;

pub fn diagnose_masquerade(settings: &Settings) -> Option<Finding> {
    if settings.uri.is_remote() || !matches!(settings.attachment, Attachment::Managed(Mode::Nat)) {
        return None;
    }
    find_conflict(|name| {
        std::fs::read_to_string(format!("/proc/sys/net/{name}"))
            .ok()?
            .trim()
            .parse()
            .ok()
    })
}

/// `read_setting` returns a sysctl by its path under `net`.
fn find_conflict(read_setting: impl Fn(&str) -> Option<u8>) -> Option<Finding> {
    // The kernel uses the greater of the two.
    let rp_filter = read_setting("ipv4/conf/all/rp_filter").max(read_setting("ipv4/conf/default/rp_filter"));
    let has_conflict = read_setting("bridge/bridge-nf-call-iptables") == Some(1) && rp_filter == Some(STRICT_RP_FILTER);
    has_conflict.then(|| {
        Finding::warning(
            "with br_netfilter and a strict rp_filter on this host, a node cannot connect to a pod on another node",
            "sudo sysctl net.ipv4.conf.all.rp_filter=2",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conflict_needs_br_netfilter_and_a_strict_filter() {
        let has_conflict = |bridge: Option<u8>, all: u8, default: u8| {
            let read_setting = |name: &str| match name {
                "bridge/bridge-nf-call-iptables" => bridge,
                "ipv4/conf/all/rp_filter" => Some(all),
                _ => Some(default),
            };
            find_conflict(read_setting).is_some()
        };
        assert!(has_conflict(Some(1), 0, 1));
        assert!(!has_conflict(Some(1), 2, 1));
        assert!(!has_conflict(Some(0), 1, 1));
        assert!(!has_conflict(None, 1, 1));
    }
}
