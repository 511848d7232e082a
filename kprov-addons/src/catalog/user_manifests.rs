//! The user's manifests.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use kprov_core::{Context, Error, ErrorKind, Result};
use kprov_kubernetes::objects::ObjectRef;
use kprov_model::layout::Layout;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::registration::{AddonList, CatalogInput, Registration, box_addons};
use super::user_files::{list_files, read_file};
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::manifest::parse_manifest;
use crate::resource::AddonResource;

const KEY: &str = "manifests";
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub(super) const REGISTRATION: Registration =
    Registration::new(create_addons).with_map_key::<ManifestSettings>(KEY, "Files or directories of objects, by name.");

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum ManifestSettings {
    Path(#[schemars(extend("format" = "path"))] PathBuf),
    Detailed {
        #[schemars(extend("format" = "path"))]
        path: PathBuf,
        /// The namespace of the objects that have none.
        #[schemars(extend("format" = "dns-label"))]
        namespace: Option<String>,
        /// The readiness timeout, in seconds.
        #[schemars(range(min = 1, max = 86400))]
        timeout: Option<u64>,
    },
}

struct UserManifests {
    name: String,
    path: PathBuf,
    namespace: Option<String>,
    timeout: Option<u64>,
}

fn create_addons(input: &CatalogInput<'_>) -> Result<AddonList> {
    let create_addon = |(name, settings)| match settings {
        ManifestSettings::Path(path) => UserManifests {
            name,
            path,
            namespace: None,
            timeout: None,
        },
        ManifestSettings::Detailed {
            path,
            namespace,
            timeout,
        } => UserManifests {
            name,
            path,
            namespace,
            timeout,
        },
    };
    Ok(box_addons(
        input.parse_named_settings(KEY)?.into_iter().map(create_addon),
    ))
}

#[async_trait]
impl Addon for UserManifests {
    fn get_name(&self) -> &str {
        &self.name
    }

    fn get_phase(&self) -> Phase {
        Phase::User
    }

    fn get_key_path(&self) -> Vec<&str> {
        vec!["addons", KEY, &self.name]
    }

    fn validate(&self, _layout: Option<&Layout>) -> Result<()> {
        self.read_objects()?;
        Ok(())
    }

    async fn render_resources<'a>(&'a self, _context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        Ok(vec![AddonResource::Objects(self.read_objects()?)])
    }

    fn get_timeout(&self) -> Option<Duration> {
        self.timeout.map(Duration::from_secs)
    }

    fn describe_data_loss(&self) -> Option<&'static str> {
        None
    }
}

impl UserManifests {
    /// Returns the objects in the order of their files' paths.
    fn read_objects(&self) -> Result<Vec<Value>> {
        let namespace = self.namespace.as_deref().unwrap_or("default");
        let mut objects = Vec::new();
        for file in list_files(&self.path)? {
            if file == self.path || has_manifest_extension(&file) {
                let result = read_manifest(&file, namespace).context(file.display());
                objects.extend(result.map_err(|error| error.with_kind(ErrorKind::BadInput))?);
            }
        }
        if objects.is_empty() {
            return Err(Error::bad_input(format!("{} contains no object", self.path.display()))
                .fix("name a YAML or JSON file, or a directory of them"));
        }
        Ok(objects)
    }
}

fn has_manifest_extension(file: &Path) -> bool {
    let extension = file.extension().unwrap_or_default();
    EXTENSIONS
        .iter()
        .any(|supported| extension.eq_ignore_ascii_case(supported))
}

fn read_manifest(file: &Path, namespace: &str) -> Result<Vec<Value>> {
    let text = String::from_utf8(read_file(file)?)
        .map_err(|_| Error::bad_input("the file is not UTF-8 text").fix("save the file with the UTF-8 encoding"))?;
    let objects = parse_manifest(&text, namespace)?;
    for (index, object) in objects.iter().enumerate() {
        validate_object(object).context(format_args!("object {}", index + 1))?;
    }
    Ok(objects)
}

fn validate_object(object: &Value) -> Result<()> {
    let required_fields = [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]];
    if !required_fields.into_iter().all(Value::is_string) {
        let error = Error::bad_input("`apiVersion`, `kind` or `metadata.name` is missing, or is not a string");
        return Err(error.fix("give plain objects; `kubectl kustomize` prints those of a kustomization"));
    }
    let is_path_segment = |name: &str| !["", ".", ".."].contains(&name) && !name.contains(['/', '%']);
    for key in ["name", "namespace"] {
        let value = &object["metadata"][key];
        if !value.as_str().is_some_and(is_path_segment) {
            let error = Error::bad_input(format!("`metadata.{key}` {value} is not a valid name"));
            return Err(error.fix("use a string that has no `/` or `%`, and is not empty, `.` or `..`"));
        }
    }
    if object["kind"] == "Secret" {
        validate_secret_field(object, "data")?;
        validate_secret_field(object, "stringData")?;
    }
    Ok(())
}

/// An error quotes no value of the Secret.
fn validate_secret_field(secret: &Value, field: &str) -> Result<()> {
    if secret[field].is_null() {
        return Ok(());
    }
    let reference = ObjectRef::from_object(secret);
    let Some(values) = secret[field].as_object() else {
        return Err(Error::bad_input(format!("`{field}` of {reference} is not a mapping")).fix("write `key: value`"));
    };
    if let Some((key, _)) = values.iter().find(|(_, value)| !value.is_string() && !value.is_null()) {
        return Err(Error::bad_input(format!("`{field}.{key}` of {reference} is not a string")).fix("quote the value"));
    }
    Ok(())
}
