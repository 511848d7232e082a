//! Plug-in file names and search paths. This module loads no plug-in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const PREFIX: &str = "kprov_backend_";

/// Returns the plug-in directories in order of precedence: those in `KPROV_PLUGIN_PATH`, `<data_dir>/plugins`, and
/// `lib/kprov` beside the program's `bin`.
///
/// Relative paths are omitted, so that running kprov in an untrusted directory executes no code from it.
pub fn search_path(data_dir: &Path) -> Vec<PathBuf> {
    let configured_path = std::env::var_os("KPROV_PLUGIN_PATH").unwrap_or_default();
    let packaged = std::env::current_exe()
        .ok()
        .and_then(|exe| Some(exe.parent()?.parent()?.join("lib/kprov")));
    let candidates = std::env::split_paths(&configured_path)
        .chain([data_dir.join("plugins")])
        .chain(packaged);
    candidates.filter(|directory| directory.is_absolute()).collect()
}

/// Returns the first plug-in file for the backend `name` in `directories`.
pub fn find(name: &str, directories: &[PathBuf]) -> Option<PathBuf> {
    // The name comes from a cluster file, which must not be able to point at a path.
    if !is_backend_name(name) {
        return None;
    }
    let file = file_name(name);
    directories
        .iter()
        .map(|directory| directory.join(&file))
        .find(|path| path.is_file())
}

/// Lists each backend that has a plug-in, in name order, with the file that [`find`] returns.
pub fn installed(directories: &[PathBuf]) -> Vec<(String, PathBuf)> {
    let files = directories
        .iter()
        .flat_map(|directory| crate::fs::entries(directory).unwrap_or_default());
    let plugins = files.filter_map(|file| {
        let name = file
            .file_name()?
            .to_str()?
            .strip_prefix("lib")?
            .strip_circumfix(PREFIX, ".so")?;
        let name = name.replace('_', "-");
        find(&name, directories).map(|path| (name, path))
    });
    plugins.collect::<BTreeMap<String, PathBuf>>().into_iter().collect()
}

/// Returns the file name of a backend's plug-in: `libkprov_backend_<name>.so`.
pub fn file_name(name: &str) -> String {
    format!("lib{}.so", get_crate_name(name))
}

pub(super) fn get_crate_name(name: &str) -> String {
    format!("{PREFIX}{}", name.replace('-', "_"))
}

pub(crate) fn is_backend_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}
