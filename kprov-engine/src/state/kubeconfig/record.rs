//! The files that record which kubeconfigs a cluster was merged into.

use std::path::{Path, PathBuf};

use kprov_core::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::merge::Merge;
use crate::state::versioned::load_versioned;

/// The record's name in a cluster's directory.
pub const RECORD_FILE: &str = "merged.json";
/// The directory under `KPROV_HOME` that has a record for each merge that `down` could not remove.
pub const STALE_RECORDS_DIRECTORY: &str = "stale-merges";
const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    format: u64,
    merges: Vec<Merge>,
}

/// Returns the merges in the record at `path`, or none if the file is absent.
pub fn read_merges(path: &Path) -> Result<Vec<Merge>> {
    let record = load_versioned::<Record>(path, FORMAT)?;
    Ok(record.map(|record| record.merges).unwrap_or_default())
}

/// Returns the content of a record.
pub fn encode_merges(merges: Vec<Merge>) -> String {
    json!(Record { format: FORMAT, merges }).to_string()
}

/// Returns the merges into `kubeconfig`, each with its record's path. Unreadable records are skipped.
pub fn find_merges_into(kubeconfig: &Path, record_paths: Vec<PathBuf>) -> Vec<(PathBuf, Merge)> {
    let Ok(canonical_path) = kubeconfig.canonicalize() else {
        return Vec::new();
    };
    let is_match = |merge: &Merge| merge.path.canonicalize().is_ok_and(|path| path == canonical_path);
    let mut matches = Vec::new();
    for record_path in record_paths {
        let merges = read_merges(&record_path).unwrap_or_default();
        if let Some(merge) = merges.into_iter().find(is_match) {
            matches.push((record_path, merge));
        }
    }
    matches
}
