//! Converts a document to a spec, with every check that needs only the document.

mod errors;
pub mod guest_servers;
mod hypervisors;
mod pools;
mod settings;

use errors::has_error_at;
use kprov_core::provider::PORTS_SETTING;
use kprov_core::{Context, Error, Result};
use kprov_model::addons::AddonCatalog;
use kprov_model::distro::DistroProfile;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::document::Document;
use crate::document::tree::Node;
use crate::extensions::Extensions;
use crate::file::ClusterFile;
use crate::names::validate_name;
use crate::os::OsCandidates;
use crate::schema::Validator;
use crate::software::build_software_request;
use crate::spec::Spec;

impl Document {
    /// Validates the document, and reports all errors as one.
    ///
    /// `name` overrides the document's name. `backend` selects entries of `hypervisors`, or is the backend of the
    /// default entry if there are none.
    pub fn validate(self, name: &str, backend: Option<&str>, extensions: &dyn Extensions) -> Result<Spec> {
        let distros = extensions.list_distros();
        let profiles: Vec<DistroProfile> = distros.iter().map(|distro| distro.get_profile()).collect();
        let addon_catalog = extensions.get_addon_catalog();
        let root = self.root();

        let mut validator = Validator::new(&self);
        let mut normalized = validate_core_keys(&mut validator, root, &profiles);
        let file = ClusterFile::deserialize(&normalized)
            .context("deserializing the validated cluster file")?
            .with_default_pools();
        let hypervisors = hypervisors::select_hypervisors(&mut validator, root, &file, backend, extensions);
        let distro_index = find_distro_index(root, &normalized, &profiles)?;
        let profile = distro_index.map(|index| &profiles[index]);
        let distro_settings = profile.and_then(|profile| validate_distro_key(&mut validator, root, profile, &profiles));
        let addons = profile.and_then(|profile| validate_addons_key(&mut validator, root, profile, &*addon_catalog));
        let mut errors = validator.errors;
        let non_secret_spans = validator.non_secret_spans;

        match validate_name(name) {
            Ok(()) => {}
            Err(error) if self.get_name().as_deref() == Some(name) => errors.push(error.at(["name"])),
            Err(error) => errors.push(error),
        }
        errors.extend(pools::validate_pools(name, &file, profile, &errors));
        errors.extend(settings::validate_settings(&file, &errors));
        errors.extend(guest_servers::validate_guest_servers(root, &file));
        let os_candidates = OsCandidates::from_file(&file, &extensions.list_os_names(), &mut errors);

        let Some(distro_index) = distro_index else {
            return Err(self.explain_errors(errors, &non_secret_spans));
        };
        let distro = &distros[distro_index];
        let profile = &profiles[distro_index];
        let Some(hypervisors) = hypervisors.filter(|_| errors.is_empty()) else {
            // The resolver would report the distro's error only after the user has fixed all the others.
            let request = build_software_request(&file, &os_candidates, profile, None);
            if !has_error_at(&errors, &["os"])
                && let Err(error) = distro.resolve_software(&request)
                && !has_error_at(&errors, &error.key)
            {
                errors.push(error);
            }
            return Err(self.explain_errors(errors, &non_secret_spans));
        };

        normalized["name"] = name.into();
        normalized["distro"] = profile.name.into();
        hypervisors::store_selection(&hypervisors, &mut normalized);
        if let Some(addons) = &addons {
            normalized["addons"] = addons.clone();
        }
        if let Some(settings) = &distro_settings {
            normalized[profile.name] = settings.clone();
        }
        Ok(Spec {
            name: name.to_owned(),
            file,
            os_candidates,
            hypervisors,
            addons: addons.as_ref().and_then(Value::as_object).cloned().unwrap_or_default(),
            addon_catalog,
            distro: distro.clone(),
            profile: profile.clone(),
            distro_settings: distro_settings.unwrap_or_default(),
            normalized,
            document: self,
            non_secret_spans,
        })
    }
}

/// Builds the schema of the keys that kprov defines. It accepts any value for the keys of extensions.
pub fn build_core_schema(profiles: &[DistroProfile]) -> Value {
    let distro_names: Vec<&str> = profiles.iter().flat_map(list_distro_names).collect();
    let mut schema = schemars::schema_for!(ClusterFile).to_value();
    schema["properties"]["name"] = json!({ "type": "string", "description": "The cluster's name." });
    schema["properties"]["distro"] = json!({ "enum": distro_names, "description": "The Kubernetes distribution." });
    for key in list_extension_keys(profiles) {
        // The error for a misspelled key can then suggest this one.
        schema["properties"][key] = true.into();
    }
    schema
}

fn list_distro_names(profile: &DistroProfile) -> impl Iterator<Item = &'static str> {
    [profile.name].into_iter().chain(profile.aliases.iter().copied())
}

fn list_extension_keys(profiles: &[DistroProfile]) -> Vec<&'static str> {
    let distro_keys = profiles.iter().map(|profile| profile.name);
    distro_keys.chain(["hypervisors", "addons"]).collect()
}

/// Returns the index of the selected distro in `profiles`, or `None` if `distro` is invalid.
fn find_distro_index(root: &Node, normalized: &Value, profiles: &[DistroProfile]) -> Result<Option<usize>> {
    if root.get("distro").is_some() {
        let is_selected = |profile| list_distro_names(profile).any(|name| normalized["distro"] == name);
        return Ok(profiles.iter().position(is_selected));
    }
    if profiles.is_empty() {
        return Err(Error::failed("this build of kprov has no distro"));
    }
    Ok(Some(0))
}

/// Returns the valid part of the keys that kprov defines.
fn validate_core_keys(validator: &mut Validator<'_>, root: &Node, profiles: &[DistroProfile]) -> Value {
    let extension_keys = list_extension_keys(profiles);
    let is_core_key = |key: &str| !(extension_keys.contains(&key) || key.starts_with("x-") || key == "$schema");
    let mut core_entries = Vec::new();
    for entry in validator.deduplicate_entries(root) {
        if &*entry.key == PORTS_SETTING {
            let error = Error::bad_input("`ports` is a key of a hypervisor entry, not a top-level key")
                .fix("move the list to `hypervisors.NAME.ports`, in an entry whose backend publishes ports");
            validator.add_error(error.at([PORTS_SETTING]));
        } else if is_core_key(&entry.key) {
            core_entries.push(entry.clone());
        }
    }
    let node = Node::from_entries(core_entries);
    validator
        .validate_node(&node, &build_core_schema(profiles))
        .unwrap_or_else(|| json!({}))
}

/// Returns the settings of the selected distro. The settings of another distro would be ignored, so they are an error.
fn validate_distro_key(
    validator: &mut Validator<'_>,
    root: &Node,
    selected: &DistroProfile,
    profiles: &[DistroProfile],
) -> Option<Value> {
    for name in profiles.iter().map(|profile| profile.name) {
        if name != selected.name && root.get(name).is_some() {
            let message = format!("the settings are for {name}, but the distro is {}", selected.name);
            let fix = format!("remove `{name}`, or set `distro: {name}`");
            validator.add_error(Error::bad_input(message).fix(fix).at([name]));
        }
    }
    let node = root.get(selected.name)?;
    validator.with_key(selected.name, |validator| {
        validator.validate_node(node, &selected.settings_schema)
    })
}

fn validate_addons_key(
    validator: &mut Validator<'_>,
    root: &Node,
    profile: &DistroProfile,
    catalog: &dyn AddonCatalog,
) -> Option<Value> {
    let node = replace_null_addons(root.get("addons")?);
    validator.with_key("addons", |validator| {
        validator.validate_node(&node, &catalog.get_schema(profile))
    })
}

/// Replaces each null value with an empty mapping: an add-on with no value is enabled, with its defaults.
fn replace_null_addons(addons: &Node) -> Node {
    let mut entries = addons.list_entries().to_vec();
    if entries.is_empty() {
        return addons.clone();
    }
    for entry in entries.iter_mut().filter(|entry| entry.value.is_null()) {
        entry.value = Node::from_entries([]);
    }
    Node::from_entries(entries)
}
