//! How an add-on's module declares its key and creates its add-ons.

use std::collections::BTreeMap;

use kprov_core::{Error, Result};
use kprov_model::addons::AddonConfig;
use kprov_model::distro::{ApiFlavor, DistroProfile};
use kprov_model::layout::Layout;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::addon::Addon;

pub type AddonList = Vec<Box<dyn Addon>>;
/// Creates the add-ons that the input lists or implies, without any I/O.
type CreateFn = fn(&CatalogInput<'_>) -> Result<AddonList>;
/// Returns whether an object is ready, or `None` for a kind that the add-on does not define.
type ReadinessFn = fn(&Value) -> Option<bool>;

/// One entry of the catalog.
pub struct Registration {
    create: CreateFn,
    /// `None` if the add-on works on every flavor.
    flavor: Option<ApiFlavor>,
    /// `None` if other settings imply the add-on.
    key: Option<SettingsKey>,
    readiness: Option<ReadinessFn>,
}

/// A key under `addons`.
struct SettingsKey {
    name: &'static str,
    description: &'static str,
    build_schema: fn(&mut SchemaGenerator) -> Schema,
}

impl Registration {
    pub const fn new(create: CreateFn) -> Self {
        Self {
            create,
            flavor: None,
            key: None,
            readiness: None,
        }
    }

    /// Restricts the add-on to distros of one flavor.
    pub const fn with_flavor(mut self, flavor: ApiFlavor) -> Self {
        self.flavor = Some(flavor);
        self
    }

    /// Declares the key `addons.NAME`, whose value is a `T`. See [`CatalogInput::parse_settings`].
    pub const fn with_key<T: JsonSchema>(mut self, name: &'static str, description: &'static str) -> Self {
        self.key = Some(SettingsKey {
            name,
            description,
            build_schema: SchemaGenerator::subschema_for::<Option<T>>,
        });
        self
    }

    /// Declares the key `addons.NAME`, which maps add-on names to `T`s. See [`CatalogInput::parse_named_settings`].
    pub const fn with_map_key<T: JsonSchema>(mut self, name: &'static str, description: &'static str) -> Self {
        self.key = Some(SettingsKey {
            name,
            description,
            build_schema: build_map_schema::<T>,
        });
        self
    }

    /// Defines readiness for custom resources. Otherwise one is ready unless its condition `Ready` is `False`.
    pub const fn with_readiness(mut self, readiness: ReadinessFn) -> Self {
        self.readiness = Some(readiness);
        self
    }

    pub fn supports(&self, profile: &DistroProfile) -> bool {
        self.flavor.is_none_or(|flavor| flavor == profile.flavor)
    }

    /// Returns whether the distro installs the add-on itself.
    pub fn is_self_managed(&self, profile: &DistroProfile) -> bool {
        self.key
            .as_ref()
            .is_some_and(|key| profile.self_managed_addons.contains(&key.name))
    }

    pub fn add_schema(&self, generator: &mut SchemaGenerator, properties: &mut Map<String, Value>) {
        if let Some(key) = &self.key {
            let mut schema = (key.build_schema)(generator);
            schema.insert("description".to_owned(), key.description.into());
            properties.insert(key.name.to_owned(), schema.to_value());
        }
    }

    pub fn create_addons(&self, input: &CatalogInput<'_>) -> Result<AddonList> {
        (self.create)(input)
    }

    pub fn check_readiness(&self, object: &Value) -> Option<bool> {
        (self.readiness?)(object)
    }
}

fn build_map_schema<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = generator.subschema_for::<BTreeMap<String, T>>();
    schema.insert("propertyNames".to_owned(), json!({ "format": "dns-label" }));
    schema
}

/// What add-ons are created from.
pub struct CatalogInput<'a> {
    pub config: &'a AddonConfig,
    /// `None` for an external cluster, and before the layout is resolved.
    pub layout: Option<&'a Layout>,
    pub flavor: ApiFlavor,
}

impl CatalogInput<'_> {
    /// Deserializes `addons.KEY`. Returns `None` if the key is absent or `null`.
    pub fn parse_settings<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.config.addons.get(key).unwrap_or(&Value::Null);
        deserialize_settings(value).map_err(|error| error.at(["addons", key]))
    }

    /// Deserializes each entry of the mapping `addons.KEY`, in the order of the cluster file.
    pub fn parse_named_settings<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<(String, T)>> {
        let entries: Map<String, Value> = self.parse_settings(key)?.unwrap_or_default();
        let parse_entry = |(name, value): (String, Value)| {
            let settings = deserialize_settings(&value).map_err(|error| error.at(["addons", key, &name]))?;
            Ok((name, settings))
        };
        entries.into_iter().map(parse_entry).collect()
    }

    /// Creates one add-on with `create` if `addons.KEY` is present, and otherwise none.
    pub fn create_if_configured<T: DeserializeOwned, A: Addon + 'static>(
        &self,
        key: &str,
        create: impl FnOnce(T) -> A,
    ) -> Result<AddonList> {
        Ok(box_addons(self.parse_settings(key)?.map(create)))
    }
}

pub fn box_addons<A: Addon + 'static>(addons: impl IntoIterator<Item = A>) -> AddonList {
    let box_addon = |addon: A| -> Box<dyn Addon> { Box::new(addon) };
    addons.into_iter().map(box_addon).collect()
}

fn deserialize_settings<T: DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(value).map_err(|error| Error::bad_input(format!("invalid settings: {error}")))
}
