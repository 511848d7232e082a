//! vCenter's inventory tree, retrieved in one request.

use kprov_core::{Error, Result};

use crate::vim::{Edge, Object, Objects, Properties, Ref, Vim};

const EDGES: [Edge; 8] = [
    ("Folder", "childEntity"),
    ("Datacenter", "vmFolder"),
    ("Datacenter", "hostFolder"),
    ("Datacenter", "datastoreFolder"),
    ("Datacenter", "networkFolder"),
    ("ComputeResource", "host"),
    ("ComputeResource", "resourcePool"),
    ("ResourcePool", "resourcePool"),
];

const PROPERTIES: Properties<'static> = &[
    ("Folder", &["name", "parent", "childEntity"]),
    ("Datacenter", &["name", "parent", "vmFolder"]),
    ("ComputeResource", &["name", "parent", "resourcePool"]),
    (
        "HostSystem",
        &[
            "name",
            "parent",
            "datastore",
            "runtime.connectionState",
            "runtime.inMaintenanceMode",
            "summary.hardware",
        ],
    ),
    ("ResourcePool", &["name", "parent", "owner"]),
    ("Datastore", &["name", "parent", "summary"]),
    ("Network", &["name", "parent"]),
    (
        "VirtualMachine",
        &["name", "parent", "config.instanceUuid", "config.template"],
    ),
];

/// The maximum number of choices that an error lists.
const MAX_CHOICES: usize = 20;

#[derive(Debug)]
pub struct InventoryTree(pub Objects);

impl InventoryTree {
    pub async fn retrieve(vim: &Vim) -> Result<Self> {
        Ok(Self(
            vim.walk(&vim.get_singleton("rootFolder")?, &EDGES, PROPERTIES).await?,
        ))
    }

    pub fn list_by_type<'a>(&'a self, kinds: &'a [&str]) -> impl Iterator<Item = &'a Object> {
        self.0
            .values()
            .filter(|object| kinds.contains(&object.id.kind.as_str()))
    }

    /// Returns `object` and its ancestors up to the root.
    pub fn list_ancestors<'a>(&'a self, object: &'a Object) -> impl Iterator<Item = &'a Object> {
        std::iter::successors(Some(object), |object| self.0.get(&object.get_reference("parent")?))
    }

    pub fn is_within(&self, object: &Object, ancestor: &Ref) -> bool {
        self.list_ancestors(object).any(|node| node.id == *ancestor)
    }

    /// Returns the inventory path in govc's form, such as `/dc/vm/templates/ubuntu`.
    pub fn get_path(&self, object: &Object) -> String {
        let below_root = self
            .list_ancestors(object)
            .filter(|node| node.get_reference("parent").is_some());
        below_root.fold(String::new(), |path, node| format!("/{}{path}", node.name()))
    }

    pub fn find_child(&self, folder: &Ref, name: &str) -> Option<&Object> {
        let mut children = self
            .0
            .get(folder)?
            .get_references("childEntity")
            .filter_map(|id| self.0.get(&id));
        children.find(|child| child.name() == name)
    }

    /// Selects the candidate that the setting `key` names. Names are literal, so they may contain slashes and
    /// brackets.
    pub fn select<'a>(
        &self,
        key: &str,
        name: Option<&str>,
        candidates: impl Iterator<Item = &'a Object>,
    ) -> Result<&'a Object> {
        let candidates: Vec<(String, &Object)> = candidates.map(|object| (self.get_path(object), object)).collect();
        let suffix = name.map(|name| format!("/{}", name.trim_matches('/')));
        let mut matches: Vec<&(String, &Object)> = candidates
            .iter()
            .filter(|(path, _)| suffix.as_ref().is_none_or(|suffix| path.ends_with(suffix)))
            .collect();
        if let Some(exact) = matches.iter().find(|(path, _)| Some(path) == suffix.as_ref()) {
            matches = vec![exact];
        }
        let noun = key.replace('_', " ");
        let (message, choices) = match (&matches[..], name) {
            ([(_, only)], _) => return Ok(only),
            ([], Some(name)) => (format!("there is no {noun} `{name}`"), candidates.iter().collect()),
            ([], None) => (format!("no {noun} is visible to the vCenter user"), matches),
            (_, Some(name)) => (format!("more than one {noun} is called `{name}`"), matches),
            (_, None) => (format!("there is more than one {noun}"), matches),
        };
        let paths: Vec<&str> = choices
            .iter()
            .take(MAX_CHOICES)
            .map(|(path, _)| path.as_str())
            .collect();
        let ellipsis = if choices.len() > MAX_CHOICES { ", ..." } else { "" };
        let fix = if paths.is_empty() {
            "check the vCenter user's permissions".to_owned()
        } else {
            format!("set `{key}` to one of: {}{ellipsis}", paths.join(", "))
        };
        Err(Error::bad_input(message).fix(fix).at([key]))
    }
}
