//! Converts the files of other tools into kprov's cluster file.
//!
//! Each importer proposes settings to a [`Draft`]. [`Draft::finish`] keeps those that kprov's validation accepts, so no
//! importer repeats a rule. The result lists every key that was changed, rejected or not read.

#![warn(missing_docs)]

mod draft;
mod kind;
mod kubeinit;
mod nodes;
mod provisioner;
mod rke1;
mod source;
mod terraform;

use std::path::Path;

pub use draft::{Difference, Draft, ImportResult, Overrides};
use kprov_config::Document;
use kprov_config::tree::Node;
use kprov_core::{Error, Result};

use crate::source::Source;

/// Detects the format of `path`, which is a file or a kubeinit spec, and converts it into a draft.
pub fn read_source(path: &Path) -> Result<Draft> {
    if let Some(spec) = path.to_str()
        && !path.exists()
        && kubeinit::is_spec(spec)
    {
        return kubeinit::build_draft(spec);
    }
    let root = match terraform::read_variables(path)? {
        Some(variables) => Node::from(&variables),
        None => Document::read(path)?.root().clone(),
    };
    let source = Source::new(&root, path)?;
    let mut draft = build_draft(&root, &source).map_err(|error| error.during(path.display()))?;
    for key in source.list_unread_keys() {
        draft.add_difference(&key, "not carried over");
    }
    Ok(draft)
}

fn build_draft(root: &Node, source: &Source) -> Result<Draft> {
    if root.get("k8s").is_some() {
        provisioner::build_draft(source)
    } else if root.get("kind").and_then(Node::as_text) == Some("Cluster") {
        kind::build_draft(source)
    } else if root.get("nodes").is_some() {
        rke1::build_draft(source)
    } else if root
        .list_entries()
        .iter()
        .any(|entry| terraform::is_known_variable(&entry.key))
    {
        terraform::build_draft(source)
    } else {
        Err(Error::bad_input("unrecognized format").fix(
            "use libvirt-k8s-provisioner's k8s_cluster.yml, RKE1's cluster.yml, the Terraform variables of RKE on \
             vSphere, or a kind config",
        ))
    }
}
