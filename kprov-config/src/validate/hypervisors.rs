//! Validates `hypervisors`, and the references to its entries in `on`.

use kprov_core::provider::About;
use kprov_core::{Error, Result};
use kprov_model::layout::HypervisorEntry;
use serde_json::{Value, json};

use crate::document::get_entry_backend;
use crate::document::tree::{Content, Entry, Node};
use crate::extensions::Extensions;
use crate::file::ClusterFile;
use crate::limits::MAX_HYPERVISORS;
use crate::names::{build_value_error, validate_dns_label};
use crate::schema::Validator;
use crate::suggest::format_suggestion;

/// Returns the hypervisors that `backend` selects with their names, in source order. `None` means that an error was
/// recorded.
pub fn select_hypervisors(
    validator: &mut Validator<'_>,
    root: &Node,
    file: &ClusterFile,
    backend: Option<&str>,
    extensions: &dyn Extensions,
) -> Option<Vec<(String, HypervisorEntry)>> {
    let backend = backend.map(str::to_lowercase);
    let mut entries = validator.with_key("hypervisors", |validator| {
        read_entries(validator, root.get("hypervisors"))
    })?;
    if entries.is_empty() {
        let name = match &backend {
            Some(backend) => backend.clone(),
            None => validator.record_result(extensions.get_default_backend())?,
        };
        entries.push(Entry::new_synthetic(&name, Node::default()));
    }

    let mut selected: Vec<&Entry> = entries.iter().collect();
    if let Some(backend) = backend {
        selected.retain(|entry| get_entry_backend(entry) == backend);
        if selected.is_empty() {
            let error = Error::bad_input(format!("no entry has the backend `{backend}`"));
            validator.add_error(error.fix("add an entry, or omit --backend").at(["hypervisors"]));
            return None;
        }
    }
    if selected.len() > MAX_HYPERVISORS {
        let message = format!("{} hypervisors are over the limit of {MAX_HYPERVISORS}", selected.len());
        validator.add_error(Error::bad_input(message).at(["hypervisors"]));
        return None;
    }

    validate_placement(validator, file, &entries, &selected);
    let mut results = Vec::new();
    for entry in selected {
        let result = validate_entry(validator, entry, extensions);
        results.push(result.map(|hypervisor| (entry.key.to_string(), hypervisor)));
    }
    results.into_iter().collect()
}

/// Writes the `selected` entries into the `normalized` file, and removes the others from each pool's `on`.
pub fn store_selection(selected: &[(String, HypervisorEntry)], normalized: &mut Value) {
    for (name, entry) in selected {
        normalized["hypervisors"][name] = entry.settings.clone();
        normalized["hypervisors"][name]["backend"] = entry.backend.as_str().into();
    }
    let Some(Value::Object(pools)) = normalized.get_mut("pools") else {
        return;
    };
    for pool in pools.values_mut() {
        if let Some(Value::Array(references)) = pool.get_mut("on") {
            references.retain(|reference| selected.iter().any(|(name, _)| reference == name));
        }
    }
}

fn read_entries(validator: &mut Validator<'_>, node: Option<&Node>) -> Option<Vec<Entry>> {
    let Some(node) = node else { return Some(Vec::new()) };
    let is_mapping = |node: &Node| matches!(node.content, Content::Map(_) | Content::Null);
    let error_count = validator.errors.len();
    let entries = validator.deduplicate_entries(node);
    if !is_mapping(node) || !entries.iter().all(|entry| is_mapping(&entry.value)) {
        let fix = "name each entry, as in `hypervisors: { NAME: { backend: BACKEND } }`";
        validator.add_error(Error::bad_input("expected a mapping of names to settings").fix(fix));
    }
    if validator.errors.len() > error_count {
        return None;
    }
    Some(entries.into_iter().cloned().collect())
}

fn validate_entry(
    validator: &mut Validator<'_>,
    entry: &Entry,
    extensions: &dyn Extensions,
) -> Option<HypervisorEntry> {
    let backend = get_entry_backend(entry);
    let about = validate_dns_label(&backend).and_then(|()| extensions.get_backend(&backend));
    // The default entry is not in the input, so its error has no key.
    let is_default_entry = entry.value.is_null() && entry.span.line == 0;
    if is_default_entry && let Err(error) = about {
        validator.add_error(error);
        return None;
    }
    let settings = validator.with_key("hypervisors", |validator| {
        validator.with_key(&entry.key, |validator| validate_settings(validator, entry, about))
    })?;
    Some(HypervisorEntry {
        backend,
        settings,
        platform: None,
    })
}

/// Returns the entry's keys other than `backend`. `about` is the result of looking up the entry's backend.
fn validate_settings(validator: &mut Validator<'_>, entry: &Entry, about: Result<About>) -> Option<Value> {
    let about = if let Some(backend_node) = entry.value.get("backend") {
        validator.record_result(validate_dns_label(&entry.key));
        validator.with_key("backend", |validator| {
            validator.validate_node(backend_node, &json!({ "type": "string" }))?;
            validator.record_result(about)
        })?
    } else {
        let context = "without a `backend` key, the entry's name selects the backend";
        validator.record_result(about.map_err(|error| error.during(context)))?
    };
    let entries = validator.deduplicate_entries(&entry.value).into_iter();
    let settings = Node::from_entries(entries.filter(|setting| &*setting.key != "backend").cloned());
    validator.validate_node(&settings, &about.settings_schema)
}

fn validate_placement(validator: &mut Validator<'_>, file: &ClusterFile, entries: &[Entry], selected: &[&Entry]) {
    let selected_names: Vec<&str> = selected.iter().map(|entry| &*entry.key).collect();
    for (name, pool) in file.list_pools() {
        if let Err(error) = validate_references(&pool.hypervisors, entries, &selected_names) {
            validator.add_error(error.at(["pools", name, "on"]));
        }
        for (index, overrides) in &pool.machines {
            if let Err(error) = validate_references(overrides.hypervisor.as_slice(), entries, &selected_names) {
                validator.add_error(error.at(["pools", name, "machines", index, "on"]));
            }
        }
    }
}

/// Validates the value of one `on`.
fn validate_references(references: &[String], entries: &[Entry], selected_names: &[&str]) -> Result<()> {
    for (index, reference) in references.iter().enumerate() {
        if !entries.iter().any(|entry| *entry.key == **reference) {
            let fix = format_suggestion(reference, selected_names);
            return Err(build_value_error(reference, "an entry of `hypervisors`", &fix).at([index]));
        }
    }
    let is_selected = |reference: &String| selected_names.contains(&reference.as_str());
    if !references.is_empty() && !references.iter().any(is_selected) {
        let error = Error::bad_input("--backend excludes every listed hypervisor");
        return Err(error.fix(format!("add `{}`", selected_names[0])));
    }
    Ok(())
}
