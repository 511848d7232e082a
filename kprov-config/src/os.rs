//! Matches each `os` of the file against the catalog of stock images.

use std::cmp::Reverse;
use std::collections::HashMap;

use kprov_core::{Error, Result};
use kprov_model::layout::Os;

use crate::file::{ClusterFile, OsSetting};
use crate::names::build_value_error;
use crate::suggest::format_suggestion;

const BUILTIN: &str = "builtin";

/// The images that each `os` of the file matches, best first.
#[derive(Clone, Default)]
pub struct OsCandidates {
    /// By the dotted path of the mapping that contains the `os`.
    by_path: HashMap<String, Vec<Os>>,
}

impl OsCandidates {
    /// Matches every `os` of `file`. Adds an error to `errors` for each that matches nothing.
    pub fn from_file(file: &ClusterFile, catalog: &[String], errors: &mut Vec<Error>) -> Self {
        let mut settings = vec![(Vec::new(), &file.os)];
        for (name, pool) in file.list_pools() {
            settings.push((vec!["pools", name], &pool.os));
            for (index, overrides) in &pool.machines {
                settings.push((vec!["pools", name, "machines", index], &overrides.os));
            }
        }

        let mut by_path = HashMap::new();
        for (path, setting) in settings {
            let Some(setting) = setting else { continue };
            match match_os_names(setting, catalog) {
                Ok(candidates) => {
                    by_path.insert(path.join("."), candidates);
                }
                Err(error) => errors.push(error.at(path)),
            }
        }
        Self { by_path }
    }

    /// Selects the cluster's OS. Returns `None` if it is neither specified nor pinned.
    pub fn select_cluster_os(&self, pinned: Option<&Os>) -> Option<Os> {
        select_os(self.by_path.get(""), pinned)
    }

    /// Selects a machine's OS. Returns `None` if the machine uses the cluster's.
    pub fn select_machine_os(&self, pool_name: &str, index: u32, pinned: Option<&Os>) -> Option<Os> {
        let machine_candidates = self.by_path.get(&format!("pools.{pool_name}.machines.{index}"));
        let pool_candidates = self.by_path.get(&format!("pools.{pool_name}"));
        select_os(machine_candidates.or(pool_candidates), pinned)
    }
}

/// Keeps the pinned OS while the setting still matches it, as `ubuntu` matches `ubuntu-22.04`.
fn select_os(candidates: Option<&Vec<Os>>, pinned: Option<&Os>) -> Option<Os> {
    match candidates {
        Some(candidates) => pinned.filter(|os| candidates.contains(os)).or(candidates.first()),
        None => pinned,
    }
    .cloned()
}

/// A name without a release matches each of its releases, the newest first.
fn match_os_names(setting: &OsSetting, catalog: &[String]) -> Result<Vec<Os>> {
    let name = match setting.clone() {
        OsSetting::Url { url, sha256 } => return Ok(vec![Os::Url { url, sha256 }]),
        OsSetting::Named(path) if path.starts_with('/') => return Ok(vec![Os::File(path.into())]),
        OsSetting::Named(name) if name == BUILTIN => return Ok(vec![Os::Builtin]),
        OsSetting::Named(name) => name,
    };
    let family_prefix = format!("{name}-");
    let mut matches: Vec<&String> = catalog
        .iter()
        .filter(|entry| **entry == name || entry.starts_with(&family_prefix))
        .collect();
    if matches.is_empty() {
        let choices: Vec<&str> = catalog.iter().map(String::as_str).chain([BUILTIN]).collect();
        let fix = format_suggestion(&name, &choices);
        return Err(build_value_error(&name, "a known OS name or a path", &fix).at(["os"]));
    }
    matches.sort_by_key(|entry| (**entry != name, Reverse(parse_release(entry))));
    Ok(matches.into_iter().cloned().map(Os::Catalog).collect())
}

fn parse_release(os_name: &str) -> Vec<u32> {
    os_name.split(['-', '.']).filter_map(|part| part.parse().ok()).collect()
}
