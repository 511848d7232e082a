//! What happens to an object that leaves an add-on. The prediction of data loss and the removal share this rule.

use kprov_kubernetes::objects::ObjectRef;
use serde_json::Value;

use super::listing::{RemainingAddons, get_selector};

/// Deleting an object of one of these kinds would also delete other users' objects or data.
const RETAINED_KINDS: [&str; 3] = ["CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume"];

#[derive(PartialEq)]
pub enum Disposition {
    /// To the add-on with this key, which lists the object.
    Transfer(String),
    Retain,
    Delete,
}

/// `live` is `None` if the object is absent or was not read.
pub fn choose_disposition(reference: &ObjectRef, live: Option<&Value>, remaining: &RemainingAddons) -> Disposition {
    let selector = live.and_then(get_selector);
    if let Some((key, _)) = remaining
        .iter()
        .find(|(_, listing)| listing.contains(reference, selector))
    {
        return Disposition::Transfer(key.clone());
    }
    let has_keep_policy = live
        .and_then(|live| live["metadata"]["annotations"]["helm.sh/resource-policy"].as_str())
        .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"));
    let is_used_namespace = reference.kind == "Namespace"
        && remaining
            .iter()
            .any(|(_, listing)| listing.uses_namespace(&reference.name));
    if RETAINED_KINDS.contains(&reference.kind.as_str()) || has_keep_policy || is_used_namespace {
        Disposition::Retain
    } else {
        Disposition::Delete
    }
}
