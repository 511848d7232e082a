//! Extracts one program from a Debian package.

use std::path::{Path, PathBuf};

use kprov_core::{Context, Error, Result};
use serde::Serialize;

use super::build_directory::BuildDirectory;
use super::mmdebstrap::SUITE;
use super::validation::validate_package;
use crate::cache::{CacheLookup, EntryKind, Key, find_or_stage};
use crate::sources::context::SourceContext;

/// Writes the version of the package that is named in `files/package` to `/version`.
const RECORD_VERSION_HOOK: &str = concat!("--extract-hook=", include_str!("scripts/record-version.sh"));

/// Its serialized form is an input of the cache key.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct DebianProgram<'a> {
    pub package: &'a str,
    /// The required prefix of the package's version.
    pub version: &'a str,
    pub path: &'a str,
}

impl DebianProgram<'_> {
    pub fn compute_key(&self) -> Key {
        Key::from_inputs(EntryKind::Extract, &(SUITE, self))
    }
}

pub async fn fetch_program(context: &SourceContext, program: DebianProgram<'_>) -> Result<PathBuf> {
    let DebianProgram { package, version, path } = program;
    validate_package(package)?;
    let staging = match find_or_stage(&context.store, context.store.resolve_key(program.compute_key())).await? {
        CacheLookup::Hit(content) => return Ok(content),
        CacheLookup::Miss(staging) => staging,
    };
    let mut build_directory = BuildDirectory::create(context).await?;
    build_directory.add_file("package", package)?;
    let options = ["--variant=extract", RECORD_VERSION_HOOK.trim_end()];
    build_directory.run_mmdebstrap(package, &[package], &options).await?;

    let root = build_directory.get_root();
    let version_text =
        std::fs::read_to_string(root.join("version")).context(format_args!("reading the version of {package}"))?;
    let actual_version = version_text.trim();
    if !has_version_prefix(actual_version, version) {
        return Err(
            Error::failed(format!("Debian 13 has {package} {actual_version}, expected {version}"))
                .fix("use `source: upstream`, or a newer kprov"),
        );
    }
    let source = root.join(path.trim_start_matches('/'));
    // A symbolic link could resolve to a program of the host.
    if !source.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
        return Err(Error::not_found(format!("{package} has no file {path}")));
    }
    let copy_program = move |destination: &Path| {
        std::fs::copy(&source, destination).context(format_args!("copying {}", source.display()))?;
        build_directory.remove()
    };
    staging
        .finish(&format!("{path} of {package} {actual_version}"), copy_program)
        .await
}

/// Whether `version`, without its epoch, starts with `prefix`, and `prefix` does not end inside a number.
fn has_version_prefix(version: &str, prefix: &str) -> bool {
    let version = version.split_once(':').map_or(version, |(_epoch, remainder)| remainder);
    version
        .strip_prefix(prefix)
        .is_some_and(|suffix| !suffix.starts_with(|character: char| character.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_prefix_matches_whole_numbers() {
        assert!(has_version_prefix("3.5.16-4+b1", "3.5.16"));
        assert!(has_version_prefix("1:3.5.16-4", "3.5"));
        assert!(!has_version_prefix("3.5.16-4", "3.5.1"));
        assert!(!has_version_prefix("3.6.0-1", "3.5"));
    }
}
