//! Validates the files on the host that the spec refers to.
//!
//! Files that the existing cluster already uses are skipped, so that a deleted file never blocks a repair.

use std::path::Path;

use kprov_core::{Context, Error, Result, disk};
use kprov_model::layout::{Layout, Machine, Os};

use super::errors::locate_at_machine_or_pool;
use crate::file::ClusterFile;
use crate::schema::formats::parse_file_url;

pub fn validate_images(
    file: &ClusterFile,
    cluster_os: &Os,
    machines: &[Machine],
    pinned: Option<&Layout>,
) -> Vec<Error> {
    let mut visited_images = Vec::new();
    if let Some(layout) = pinned {
        let machine_images = layout.machines.iter().flat_map(|machine| &machine.os);
        visited_images.extend(machine_images.chain([&layout.os]));
    }
    let mut errors = Vec::new();
    if let Err(error) = validate_image(cluster_os, &mut visited_images) {
        errors.push(error.at(["os"]));
    }
    for machine in machines {
        if let Some(os) = &machine.os
            && let Err(error) = validate_image(os, &mut visited_images)
        {
            let overrides = file.find_override(&machine.pool, machine.index);
            let is_overridden = overrides.is_some_and(|overrides| overrides.os.is_some());
            errors.push(locate_at_machine_or_pool(error, machine, "os", is_overridden));
        }
    }
    errors
}

pub fn validate_registry_cas(file: &ClusterFile, pinned: Option<&Layout>) -> Vec<Error> {
    let mut errors = Vec::new();
    for (host, registry) in &file.registries {
        let pinned_ca = pinned.and_then(|layout| layout.registries.get(host)?.ca.as_ref());
        if let Some(path) = &registry.ca
            && pinned_ca != Some(path)
            && let Err(error) = validate_file_exists(path)
        {
            errors.push(error.at(["registries", host, "ca"]));
        }
    }
    errors
}

/// Validates the local file of `os`, if it has one and `os` is not in `visited_images`.
fn validate_image<'a>(os: &'a Os, visited_images: &mut Vec<&'a Os>) -> Result<()> {
    if visited_images.contains(&os) {
        return Ok(());
    }
    visited_images.push(os);
    if let Os::File(path) = os {
        validate_file_exists(path)?;
        disk::inspect_image(path).context(path.display())?;
    }
    // The file of a URL may be compressed, so the cache inspects it after verifying its checksum.
    if let Os::Url { url, .. } = os
        && let Some(path) = parse_file_url(url)?
    {
        validate_file_exists(&path)?;
    }
    Ok(())
}

fn validate_file_exists(path: &Path) -> Result<()> {
    if !path.is_file() {
        let fix = "correct the path, which is relative to the cluster file's directory";
        return Err(Error::bad_input(format!("there is no file {}", path.display())).fix(fix));
    }
    Ok(())
}
