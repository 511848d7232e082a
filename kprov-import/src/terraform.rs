//! Imports the Terraform variables of RKE on vSphere: a `.tfvars`, the defaults in a `.tf`, or a script that exports
//! `TF_VAR_*`.

use std::path::Path;

use hcl::Expression;
use kprov_core::{Error, Result};
use serde_json::{Map, Value, json};

use crate::draft::{CONTROL_PLANE_COUNTS, Draft};
use crate::rke1;
use crate::source::Source;

/// The variables that have an equivalent in the vsphere backend's settings.
const BACKEND_KEYS: [(&str, &str); 7] = [
    ("vsphere_user", "user"),
    ("vsphere_datacenter", "datacenter"),
    ("vsphere_network", "network"),
    ("vsphere_datastore", "datastore"),
    ("vsphere_folder", "folder"),
    ("vsphere_compute_cluster", "cluster"),
    ("vsphere_ubuntu_template", "template"),
];

pub fn is_known_variable(name: &str) -> bool {
    name.starts_with("vsphere_") || ["controller_count", "worker_count"].contains(&name)
}

/// Returns `None` if the file is neither HCL nor a script that exports variables.
pub fn read_variables(path: &Path) -> Result<Option<Value>> {
    let text = kprov_config::read_text(path)?;
    let extension = path.extension().unwrap_or_default();
    if extension.eq_ignore_ascii_case("tf") || extension.eq_ignore_ascii_case("tfvars") {
        let variables = parse_hcl_variables(&text).map_err(|error| error.during(path.display()))?;
        return Ok(Some(variables));
    }
    let variables: Map<String, Value> = text.lines().filter_map(parse_shell_variable).collect();
    if variables.is_empty() {
        return Ok(None);
    }
    Ok(Some(Value::Object(variables)))
}

/// A computed value is represented by a list, which no importer reads as text, so it is reported as not carried over.
fn build_computed_placeholder() -> Value {
    json!(["computed"])
}

fn parse_shell_variable(line: &str) -> Option<(String, Value)> {
    let assignment = line.trim().trim_start_matches("export").trim_start();
    let (name, text) = assignment.strip_prefix("TF_VAR_")?.split_once('=')?;
    let is_computed = text.contains(['$', '`']) && !text.starts_with('\'');
    let value = match shlex::split(text) {
        Some(words) if words.len() < 2 && !is_computed => words.concat().into(),
        _ => build_computed_placeholder(),
    };
    Some((name.to_owned(), value))
}

fn parse_hcl_variables(text: &str) -> Result<Value> {
    // The parser's message quotes the line, which may contain a password.
    let body = hcl::parse(text).map_err(|error| match error {
        hcl::Error::Parse(error) => Error::bad_input(format!(
            "line {} is not valid HCL, repeats a key, or nests too deeply",
            error.location().line()
        )),
        _ => Error::bad_input("invalid HCL"),
    })?;
    let mut variables = Map::new();
    for block in body.blocks().filter(|block| block.identifier() == "variable") {
        if let Some(name) = block.labels().first()
            && let Some(default) = block.body().attributes().find(|attribute| attribute.key() == "default")
        {
            variables.insert(name.as_str().to_owned(), convert_expression(default.expr()));
        }
    }
    for attribute in body.attributes() {
        variables.insert(attribute.key().to_owned(), convert_expression(attribute.expr()));
    }
    Ok(Value::Object(variables))
}

fn convert_expression(expression: &Expression) -> Value {
    match expression {
        Expression::Null => Value::Null,
        Expression::String(text) => json!(text),
        Expression::Number(_) | Expression::Bool(_) => json!(expression.to_string()),
        _ => build_computed_placeholder(),
    }
}

pub fn build_draft(source: &Source) -> Result<Draft> {
    let mut draft = Draft::new("rke2", "vsphere");
    draft.set_name(&source.get_field("prefix"));
    rke1::import_version(&mut draft, source);

    let controller_count = source.get_field("controller_count").read_integer()?.unwrap_or(1);
    let worker_count = source.get_field("worker_count").read_integer()?.unwrap_or(1);
    draft.set_control_plane_count("controller_count", controller_count, CONTROL_PLANE_COUNTS);
    draft.set_pool_count("worker", worker_count);
    let build_resources = |memory: &str| json!({ "cpus": 4, "memory": memory, "disk": "15GiB" });
    draft.propose_value("controller_count", "pools.control-plane", build_resources("4GiB"));
    draft.propose_value("worker_count", "pools.worker", build_resources("8GiB"));

    // The address may contain credentials.
    let server = source.get_field("vsphere_server");
    let host = server.read_text().and_then(|address| address.rsplit('@').next());
    draft.propose_value(&server.path, "hypervisors.vsphere.url", host);
    for (variable, key) in BACKEND_KEYS {
        draft.propose_field(&source.get_field(variable), &format!("hypervisors.vsphere.{key}"));
    }
    let password = source.get_field("vsphere_password");
    password.mark_read();
    draft.add_difference(&password.path, "omitted: set the environment variable VSPHERE_PASSWORD");
    draft.propose_value(
        &password.path,
        "hypervisors.vsphere.password",
        json!({ "env": "VSPHERE_PASSWORD" }),
    );
    draft.propose_value("the cloud provider", "addons.vsphere", json!({}));
    Ok(draft)
}
