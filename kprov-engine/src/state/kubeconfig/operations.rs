//! Merges, refreshes and removes a cluster's entries.

use std::path::{Path, PathBuf};

use futures::future::join_all;
use kprov_core::{Context, Error, Result, fs, id};
use serde_json::Value;

use super::file::{CURRENT_CONTEXT, edit_kubeconfig, parse_kubeconfig};
use super::merge::{Merge, get_ca_data};
use super::record::{RECORD_FILE, STALE_RECORDS_DIRECTORY, encode_merges, find_merges_into, read_merges};
use crate::state::directory::ClusterDirectory;

/// Returns whether `path`, which need not exist, is in the directory of a cluster under `home` or links into one.
pub fn is_cluster_file(home: &Path, path: &Path) -> bool {
    let Ok(clusters_directory) = home.join("clusters").canonicalize() else {
        return false;
    };
    let link_target = path.read_link().map(|target| path.with_file_name("").join(target));
    let path = std::path::absolute(link_target.as_deref().unwrap_or(path)).unwrap_or_default();
    path.ancestors()
        .find_map(|ancestor| ancestor.canonicalize().ok())
        .is_some_and(|canonical_path| canonical_path.starts_with(clusters_directory))
}

/// Merges the text `cluster_kubeconfig` into the file `destination`. Returns the name of the context, which is current.
pub async fn merge_cluster(
    home: &Path,
    directory: &ClusterDirectory,
    cluster_name: &str,
    cluster_kubeconfig: &str,
    destination: &Path,
) -> Result<String> {
    let cluster_config = parse_kubeconfig(cluster_kubeconfig.as_bytes())?;
    let path = std::path::absolute(destination).context(destination.display())?;
    if is_cluster_file(home, &path) {
        let message = format!("{} is in a cluster's directory, which kprov overwrites", path.display());
        return Err(Error::bad_input(message).fix("set KUBECONFIG to a file outside that directory"));
    }
    let name = format!("kprov-{}", cluster_name.trim_start_matches("kprov-"));
    let mut merges = read_merges(&get_record_path(directory))?;
    let stale_merges = find_merges_into(&path, fs::entries(&home.join(STALE_RECORDS_DIRECTORY))?);
    let active_merges = find_merges_into(&path, list_record_paths(home)?);
    fs::private_dir(path.parent().unwrap_or(&path))?;
    edit_kubeconfig(&path, |config| {
        for (_, stale_merge) in &stale_merges {
            stale_merge.remove_entries(config);
        }
        let predecessor = active_merges
            .iter()
            .find(|(_, active_merge)| config[CURRENT_CONTEXT] == active_merge.name);
        let earlier_contexts = match predecessor {
            Some((_, predecessor)) => predecessor.list_previous_contexts().cloned().collect(),
            None => Vec::new(),
        };
        let merge = Merge {
            path: path.clone(),
            name: name.clone(),
            ca_data: get_ca_data(&cluster_config["clusters"][0]).clone(),
            previous_context: config[CURRENT_CONTEXT].clone(),
            earlier_contexts,
        };
        if merge.has_conflict_in(config) {
            let message = format!(
                "{} has entries named {name} that belong to another cluster",
                path.display()
            );
            return Err(Error::conflict(message)
                .fix("remove them with `kubectl config delete-context`, `delete-cluster` and `delete-user`"));
        }
        // The record is written first, so that `down` finds the entries after an interruption.
        if merge.previous_context != name || merges.iter().all(|recorded| recorded.path != path) {
            merges.retain(|recorded| recorded.path != path);
            merges.push(merge.clone());
            directory.write_if_changed(RECORD_FILE, &encode_merges(merges))?;
        }
        merge.upsert_entries(config, &cluster_config);
        config[CURRENT_CONTEXT] = name.as_str().into();
        Ok(())
    })
    .await?;
    for (record_path, _) in &stale_merges {
        fs::remove(record_path)?;
    }
    Ok(name)
}

/// Updates the merged entries from the text `cluster_kubeconfig`, after the address or the credentials have changed.
pub async fn refresh_cluster(directory: &ClusterDirectory, cluster_kubeconfig: &str) -> Result<()> {
    let update_entries = |merge: &Merge, config: &mut Value| {
        if merge.is_present_in(config) {
            merge.upsert_entries(config, &parse_kubeconfig(cluster_kubeconfig.as_bytes())?);
        }
        Ok(())
    };
    let failures = edit_merged_files(directory, update_entries).await?;
    match failures.into_iter().next() {
        Some((_, error)) => Err(error),
        None => Ok(()),
    }
}

/// Removes the cluster's entries. Those that cannot be removed now are removed by the next merge into their file.
pub async fn remove_cluster(home: &Path, directory: &ClusterDirectory) -> Result<()> {
    let remove_entries = |merge: &Merge, config: &mut Value| {
        merge.remove_entries(config);
        Ok(())
    };
    let mut errors = Vec::new();
    for (merge, error) in edit_merged_files(directory, remove_entries).await? {
        let record = encode_merges(vec![merge]);
        let file_name = format!("{}.json", id::sha256(&record));
        fs::write_private(&home.join(STALE_RECORDS_DIRECTORY).join(file_name), record)?;
        errors.push(error);
    }
    match errors
        .into_iter()
        .reduce(|combined, error| combined.output(&error.message))
    {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// Applies `change` to each file that the cluster was merged into and that still exists, and returns the failures.
async fn edit_merged_files(
    directory: &ClusterDirectory,
    change: impl Fn(&Merge, &mut Value) -> Result<()>,
) -> Result<Vec<(Merge, Error)>> {
    let mut merges = read_merges(&get_record_path(directory))?;
    merges.retain(|merge| merge.path.exists());
    let edits = merges
        .iter()
        .map(|merge| edit_kubeconfig(&merge.path, |config| change(merge, config)));
    let results = join_all(edits.collect::<Vec<_>>()).await;
    let mut failures = Vec::new();
    for (merge, result) in merges.into_iter().zip(results) {
        if let Err(error) = result {
            failures.push((merge, error));
        }
    }
    Ok(failures)
}

fn get_record_path(directory: &ClusterDirectory) -> PathBuf {
    directory.get_path().join(RECORD_FILE)
}

fn list_record_paths(home: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for name in ClusterDirectory::list_names(home)? {
        paths.push(get_record_path(&ClusterDirectory::open_unlocked(home, &name)));
    }
    Ok(paths)
}
