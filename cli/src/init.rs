//! `init`, which writes a minimal cluster file.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use kprov_config::Extensions;
use kprov_core::{Context, Error, ErrorKind, Result};
use kprov_engine::commands::list_cluster_names;
use kprov_engine::{Engine, Request};
use kprov_model::distro::{DistroProfile, Sizing};
use kprov_model::template::render_template;
use serde_json::{Value, json};

use crate::args::DEFAULT_FILE_NAMES;
use crate::output::Output;

const TEMPLATE: &str = include_str!("templates/kprov.yaml.j2");
/// The cluster's name if the directory's name has no ASCII letter or digit.
const FALLBACK_NAME: &str = "lab";
/// Machine names append a numeric suffix and a pool name to the cluster's name.
const MAX_NAME_LENGTH: usize = 32;
/// How many backend settings the file lists in comments. A backend's schema has its most common settings first.
const LISTED_SETTING_COUNT: usize = 4;

/// Creates the cluster file, and fails if it exists.
pub fn write_cluster_file(engine: &Engine, request: &Request, distro: Option<&str>) -> Result<Output> {
    let backend = match &request.backend {
        Some(backend) => backend.clone(),
        None => engine.registry.get_default_backend()?,
    };
    let schema = engine.registry.get_backend(&backend)?.settings_schema;
    let path = request.file.clone().unwrap_or(PathBuf::from(DEFAULT_FILE_NAMES[0]));
    let name = match &request.name {
        Some(name) => name.clone(),
        None => derive_cluster_name(engine, &path)?,
    };
    kprov_config::validate_name(&name)?;
    let profile = find_distro_profile(engine, distro)?;

    let values = json!({
        "name": format_yaml_name(&name),
        "distro": profile.name,
        "backend": backend,
        "backend_settings": list_common_settings(&schema),
        "pools": [describe_pool("control-plane", profile.control_plane), describe_pool("worker", profile.worker)],
    });
    create_file(&path, &render_template(TEMPLATE, values)?)?;
    let text = format!("Wrote {}. Run `kprov up` to create the cluster.", path.display());
    Ok(Output::from_path(&path, text))
}

/// Looks `distro` up by name or alias. `None` selects the default distro.
fn find_distro_profile(engine: &Engine, distro: Option<&str>) -> Result<DistroProfile> {
    let requested = distro.map(str::to_lowercase);
    let mut supported = Vec::new();
    for bootstrapper in &engine.registry.distros {
        let profile = bootstrapper.get_profile();
        let is_match = |name: &str| name == profile.name || profile.aliases.contains(&name);
        if requested.as_deref().is_none_or(is_match) {
            return Ok(profile);
        }
        supported.push(profile.name);
    }
    let message = format!("unknown distro `{}`", distro.unwrap_or_default());
    Err(Error::bad_input(message).fix(format!("use one of {}", supported.join(", "))))
}

/// Quotes the names that YAML would parse as another type, such as `null` and `2027`.
fn format_yaml_name(name: &str) -> String {
    let starts_with_letter = name.starts_with(|first: char| first.is_ascii_lowercase());
    if starts_with_letter && !["null", "true", "false"].contains(&name) {
        name.to_owned()
    } else {
        json!(name).to_string()
    }
}

/// Returns the `key` and the single-line `description` of the first properties of `schema`.
fn list_common_settings(schema: &Value) -> Vec<Value> {
    let properties = schema["properties"].as_object().into_iter().flatten();
    let mut settings = Vec::new();
    for (key, property) in properties.take(LISTED_SETTING_COUNT) {
        let description = property["description"].as_str().unwrap_or_default();
        let words: Vec<&str> = description.split_whitespace().collect();
        settings.push(json!({ "key": key, "description": words.join(" ") }));
    }
    settings
}

fn describe_pool(name: &str, sizing: Sizing) -> Value {
    json!({
        "name": name,
        "cpus": sizing.cpus,
        "memory": sizing.memory.to_string(),
        "disk": sizing.disk.to_string(),
    })
}

fn create_file(path: &Path, content: &str) -> Result<()> {
    let result = match File::create_new(path) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
            Err(Error::bad_input(format!("{} already exists", path.display())))
        }
        result => result.context(format_args!("creating {}", path.display())),
    };
    let mut file = result.map_err(|error| error.with_kind(ErrorKind::BadInput).fix("specify a new file with -f"))?;
    file.write_all(content.as_bytes())
        .context(format_args!("writing {}", path.display()))
}

/// Converts the name of the directory of `file` to a DNS label, with a numeric suffix if a cluster has that name.
fn derive_cluster_name(engine: &Engine, file: &Path) -> Result<String> {
    let file = std::path::absolute(file).context(file.display())?;
    let directory = file
        .parent()
        .and_then(|directory| directory.canonicalize().ok())
        .unwrap_or_default();
    let directory_name = directory
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let words: Vec<&str> = directory_name
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let mut stem = if words.is_empty() {
        FALLBACK_NAME.to_owned()
    } else {
        words.join("-")
    };
    stem.truncate(MAX_NAME_LENGTH);
    let stem = stem.trim_end_matches('-');

    let existing_names = list_cluster_names(engine)?;
    let mut name = stem.to_owned();
    let mut suffix = 1;
    while existing_names.contains(&name) {
        suffix += 1;
        name = format!("{stem}-{suffix}");
    }
    Ok(name)
}
