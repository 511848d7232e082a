//! Converts vCenter's faults to errors.

use kprov_core::xml::Element;
use kprov_core::{Error, ErrorKind};

use super::Ref;

#[derive(Clone, Debug)]
pub struct Fault {
    /// The fault object, whose type names the fault.
    detail: Element,
    /// vCenter's localized message, which may be empty.
    localized_message: String,
}

impl Fault {
    /// From a SOAP `Fault`.
    pub fn from_soap(fault: &Element) -> Self {
        let mut detail = fault
            .find("detail")
            .and_then(|detail| detail.children.first())
            .cloned()
            .unwrap_or_default();
        if detail.xsi_type.is_empty() {
            detail.xsi_type = detail.name.trim_suffix("Fault").to_owned();
        }
        Self {
            detail,
            localized_message: fault.get_text("faultstring").to_owned(),
        }
    }

    /// From a `LocalizedMethodFault`, as tasks, leases and missing properties carry them.
    pub fn from_localized(fault: &Element) -> Self {
        let detail = fault.find("fault").cloned().unwrap_or_default();
        Self {
            detail,
            localized_message: fault.get_text("localizedMessage").to_owned(),
        }
    }

    pub fn is(&self, kind: &str) -> bool {
        self.detail.xsi_type == kind
    }

    fn get_error_kind(&self) -> ErrorKind {
        match self.detail.xsi_type.as_str() {
            "ManagedObjectNotFound" => ErrorKind::NotFound,
            "DuplicateName" => ErrorKind::Conflict,
            "InvalidLogin" => ErrorKind::BadInput,
            // A concurrent change or a transient outage. A retry reads the state again.
            "ConcurrentAccess" | "InvalidPowerState" | "TaskInProgress" | "VAppTaskInProgress" | "NotAuthenticated"
            | "HostCommunication" | "HostNotConnected" | "HostNotReachable" | "Timedout" => ErrorKind::Unavailable,
            _ => ErrorKind::Failed,
        }
    }

    fn format_message(&self) -> String {
        let kind = &self.detail.xsi_type;
        let localized_message = self.localized_message.trim().trim_end_matches('.');
        if localized_message.is_empty() {
            format!("vCenter reports: {}", split_camel_case(kind))
        } else {
            format!("{localized_message} ({kind})")
        }
    }

    fn format_help(&self) -> Option<String> {
        let privilege = self.detail.get_text("privilegeId");
        match self.detail.xsi_type.as_str() {
            "NoPermission" if !privilege.is_empty() => {
                let object = self.detail.find("object").and_then(Ref::from_element);
                let location = object.map(|object| format!(" on {object}")).unwrap_or_default();
                Some(format!(
                    "grant {privilege}{location}; `kprov doctor` lists all missing privileges"
                ))
            }
            "NoDiskSpace" | "InsufficientStorageSpace" => {
                Some("free some space, or set another `datastore`".to_owned())
            }
            _ => None,
        }
    }
}

/// Converts `NoDiskSpace` to `no disk space`.
fn split_camel_case(kind: &str) -> String {
    let mut text = String::new();
    let mut in_word = false;
    for letter in kind.chars() {
        if in_word && letter.is_uppercase() {
            text.push(' ');
        }
        in_word = letter.is_lowercase();
        text.push(letter.to_ascii_lowercase());
    }
    if text.is_empty() {
        "a fault without a name".to_owned()
    } else {
        text
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let reasons: Vec<&str> = fault
            .detail
            .find_children("faultMessage")
            .map(|reason| reason.get_text("message"))
            .collect();
        let error = Self::new(fault.get_error_kind(), fault.format_message()).output(&reasons.join("\n"));
        match fault.format_help() {
            Some(help) => error.fix(help),
            None => error,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fault_without_message_is_described_by_its_type() {
        let xml = r#"<Fault><faultstring/><detail><NoPermissionFault><object type="Folder">group-v3</object>
            <privilegeId>Folder.Create</privilegeId></NoPermissionFault></detail></Fault>"#;
        let message = Error::from(Fault::from_soap(&Element::parse_with_local_names(xml).unwrap())).to_string();
        let expected = "vCenter reports: no permission\n  help: grant Folder.Create on Folder group-v3";
        assert!(message.starts_with(expected), "{message}");
    }
}
