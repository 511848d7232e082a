//! One JSON Schema for the whole file, for editors.

use kprov_core::provider::About;
use kprov_model::distro::DistroProfile;
use serde_json::{Value, json};

use crate::extensions::Extensions;
use crate::validate::build_core_schema;

/// Builds the JSON Schema of the cluster file, with the settings of `backends` and of every distro and add-on.
pub fn build_schema(backends: &[About], extensions: &dyn Extensions) -> Value {
    let distros = extensions.list_distros();
    let profiles: Vec<DistroProfile> = distros.iter().map(|distro| distro.get_profile()).collect();
    let mut schema = build_core_schema(&profiles);
    schema["title"] = "kprov.yaml".into();

    let catalog = extensions.get_addon_catalog();
    let mut addon_references = Vec::new();
    for profile in &profiles {
        let name = profile.name;
        schema["properties"][name] = add_definition(&mut schema, name, profile.settings_schema.clone());
        let reference = add_definition(&mut schema, &format!("{name}-addons"), catalog.get_schema(profile));
        addon_references.push(reference);
    }
    schema["properties"]["addons"] = json!({
        "description": "The add-ons to install in the cluster.",
        "anyOf": addon_references,
    });

    let mut backend_references = Vec::new();
    for backend in backends {
        let mut settings_schema = backend.settings_schema.clone();
        settings_schema["properties"]["backend"] = json!({ "const": backend.name });
        let reference = add_definition(&mut schema, &format!("{}-backend", backend.name), settings_schema);
        backend_references.push(reference);
    }
    schema["properties"]["hypervisors"] = json!({
        "description": "The hypervisors on which machines run, by name.",
        "type": "object",
        "additionalProperties": { "anyOf": backend_references },
    });
    schema
}

/// Adds `definition` to the `$defs` of `root`, and returns a reference to it.
fn add_definition(root: &mut Value, name: &str, mut definition: Value) -> Value {
    let pointer = format!("#/$defs/{name}");
    if let Some(keywords) = definition.as_object_mut() {
        keywords.shift_remove("$schema");
    }
    rebase_references(&mut definition, &pointer);
    root["$defs"][name] = definition;
    json!({ "$ref": pointer })
}

/// Makes each `$ref` in `schema` relative to `pointer`.
fn rebase_references(schema: &mut Value, pointer: &str) {
    match schema {
        Value::Array(items) => {
            for item in items {
                rebase_references(item, pointer);
            }
        }
        Value::Object(keywords) => {
            for (keyword, value) in keywords {
                match value {
                    Value::String(target) if keyword == "$ref" => *target = target.replacen('#', pointer, 1),
                    _ => rebase_references(value, pointer),
                }
            }
        }
        _ => {}
    }
}
