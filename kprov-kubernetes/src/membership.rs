//! The marker of a node that has joined: its release, and when its certificates were issued.

use k8s_openapi::jiff::Timestamp;
use kprov_core::Result;
use kprov_model::context::RuntimeContext;
use kprov_model::layout::Machine;
use kprov_model::script::{Marker, Script};

const MEMBER_MARKER: Marker = Marker::new("member");
/// The certificates of kubeadm and RKE2 are valid for 365 days, and RKE2 renews them within the last 120.
const RENEWAL_AGE_SECONDS: i64 = 270 * 24 * 3600;

/// What a node records when it joins, is upgraded or renews its certificates.
#[derive(Debug)]
pub struct Membership {
    /// The release that the node runs.
    pub release: String,
    issued_at: i64,
}

impl Membership {
    /// Returns the membership of `node`, or `None` if it has not joined.
    pub fn load(context: &dyn RuntimeContext, node: &Machine) -> Result<Option<Self>> {
        let status = context.get_guest_status(node)?;
        let Some((release, issued_at)) = status.get_marker(MEMBER_MARKER).and_then(|value| value.split_once(' '))
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            release: release.to_owned(),
            issued_at: issued_at.parse().unwrap_or_default(),
        }))
    }

    /// Returns whether `node` needs no upgrade to run the layout's release.
    pub fn is_node_upgraded(context: &dyn RuntimeContext, node: &Machine) -> Result<bool> {
        let version = &context.get_layout().software.version;
        Ok(Self::load(context, node)?.is_none_or(|membership| membership.release == *version))
    }

    /// Returns whether the node's certificates are due for renewal.
    pub fn is_renewal_due(&self) -> bool {
        Timestamp::now().as_second() - self.issued_at > RENEWAL_AGE_SECONDS
    }

    /// Makes `script` record, when it succeeds, that the node runs `release` with new certificates.
    pub fn record_after(script: Script, release: &str) -> Script {
        script.with_completion_marker(MEMBER_MARKER, format!("{release} {}", Timestamp::now().as_second()))
    }

    /// Deletes the marker and then runs `command`, so that the node joins again if it is added back before its machine
    /// is deleted. Errors are ignored, since a node that is being removed may be down.
    pub async fn delete(context: &dyn RuntimeContext, node: &Machine, command: &str) {
        let script = Script::read_only(format!("rm -f \"$MARKER\"; sync; {command}"));
        context
            .run_script(node, script.with_variable("MARKER", MEMBER_MARKER.get_path()))
            .await
            .ok();
    }
}
