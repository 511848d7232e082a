//! A client for the part of the vSphere Web Services API (`vim25`) that kprov needs.

mod collector;
mod fault;
mod lease;
mod methods;
mod session;
mod specs;
mod tasks;
mod tls;
mod transport;

use std::fmt::{self, Display};

pub use collector::{Edge, Object, Objects, Properties, make_retryable};
use kprov_core::xml::Element;
use kprov_core::{Error, Result};
pub use lease::{Destination, Package};
pub use methods::PowerOn;
pub use session::{Endpoint, Vim};
pub use specs::{CloneSpec, ConfigSpec, DeviceChange, Rule, RuleChange};
pub use tls::Trust;

/// A managed object reference.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ref {
    pub kind: String,
    pub id: String,
}

impl Ref {
    pub fn from_element(element: &Element) -> Option<Self> {
        Some(Self {
            kind: element.get_attribute("type")?.to_owned(),
            id: element.text.clone(),
        })
    }

    pub fn to_element(&self, name: &str) -> Element {
        Element::new(name)
            .with_attribute("type", &self.kind)
            .with_text(&self.id)
    }

    /// Reads the reference at `path`, which the API guarantees to exist.
    fn from_field(element: &Element, path: &str) -> Result<Self> {
        let build_missing_error = || Error::failed(format!("vCenter's {} has no {path}", element.name));
        element
            .find(path)
            .and_then(Self::from_element)
            .ok_or_else(build_missing_error)
    }

    /// Starts a request that calls `method` on this object.
    fn build_request(&self, method: &str) -> Element {
        Element::new(method).with_child(self.to_element("_this"))
    }
}

impl Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.id)
    }
}

/// Escapes an inventory object's name for vCenter.
pub fn escape_name(name: &str) -> String {
    name.replace('%', "%25").replace('/', "%2f").replace('\\', "%5c")
}

/// Reverses [`escape_name`].
pub fn unescape_name(name: &str) -> String {
    name.replace("%2f", "/")
        .replace("%2F", "/")
        .replace("%5c", "\\")
        .replace("%5C", "\\")
        .replace("%25", "%")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::build_proptest_config())]

        #[test]
        fn escaped_name_round_trips(name in r"([%/\\\[ é]|2f|5C|25){0,10}") {
            let escaped = escape_name(&name);
            prop_assert!(!escaped.contains(['/', '\\']));
            prop_assert_eq!(unescape_name(&escaped), name);
        }
    }
}
