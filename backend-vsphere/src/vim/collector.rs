//! Reading the properties of many objects in one request.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use kprov_core::xml::Element;
use kprov_core::{Error, ErrorKind, Result};

use super::fault::Fault;
use super::{Ref, Vim, unescape_name};

/// The property paths to read from each managed object type.
pub type Properties<'a> = &'a [(&'a str, &'a [&'a str])];

/// A managed object type, and its property that refers to other objects.
pub type Edge = (&'static str, &'static str);

pub type Objects = BTreeMap<Ref, Object>;

#[derive(Clone, Debug)]
pub struct Object {
    pub id: Ref,
    properties: HashMap<String, Element>,
    /// The fault for a property that vCenter did not return.
    missing_fault: Option<Fault>,
}

impl Object {
    pub fn find(&self, path: &str) -> Option<&Element> {
        self.properties.get(path)
    }

    /// Empty if the property is not set.
    pub fn get_text(&self, path: &str) -> &str {
        self.find(path).map_or("", |value| &value.text)
    }

    pub fn parse_value<T: FromStr>(&self, path: &str) -> Option<T> {
        self.get_text(path).parse().ok()
    }

    pub fn get_items(&self, path: &str) -> &[Element] {
        self.find(path).map_or(&[], |array| &array.children)
    }

    pub fn get_reference(&self, path: &str) -> Option<Ref> {
        self.find(path).and_then(Ref::from_element)
    }

    pub fn get_references(&self, path: &str) -> impl Iterator<Item = Ref> {
        self.get_items(path).iter().filter_map(Ref::from_element)
    }

    pub fn name(&self) -> String {
        unescape_name(self.get_text("name"))
    }

    /// Fails if vCenter returned a fault for a property, which would otherwise look unset.
    pub fn require_all_properties(&self) -> Result<&Self> {
        match &self.missing_fault {
            Some(fault) => {
                Err(Error::from(fault.clone()).during(format_args!("reading {} ({})", self.name(), self.id)))
            }
            None => Ok(self),
        }
    }

    /// `None` for an object that was deleted during the read.
    fn from_content(content: Element) -> Option<Self> {
        let id = Ref::from_element(content.find("obj")?)?;
        let missing_fault = content.find("missingSet/fault").map(Fault::from_localized);
        if missing_fault
            .as_ref()
            .is_some_and(|fault| fault.is("ManagedObjectNotFound"))
        {
            return None;
        }
        let properties = content
            .children
            .into_iter()
            .filter(|child| child.name == "propSet")
            .filter_map(|property| {
                let path = property.get_text("name").to_owned();
                Some((path, property.children.into_iter().find(|child| child.name == "val")?))
            });
        Some(Self {
            id,
            properties: properties.collect(),
            missing_fault,
        })
    }
}

impl Vim {
    /// Reads `properties` of those `ids` that exist.
    pub async fn read(&self, ids: &[Ref], properties: Properties<'_>) -> Result<Objects> {
        if ids.is_empty() {
            return Ok(Objects::new());
        }
        self.retrieve(build_filter_spec("specSet", ids, &[], properties)).await
    }

    /// Reads `start` and every object reachable along `edges` whose type is in `properties`.
    pub async fn walk(&self, start: &Ref, edges: &[Edge], properties: Properties<'_>) -> Result<Objects> {
        self.retrieve(build_filter_spec(
            "specSet",
            std::slice::from_ref(start),
            edges,
            properties,
        ))
        .await
    }

    async fn retrieve(&self, filter: Element) -> Result<Objects> {
        let collector = self.get_singleton("propertyCollector")?;
        let request = collector
            .build_request("RetrievePropertiesEx")
            .with_child(filter)
            .with_child(Element::new("options"));
        // Missing objects are omitted, so this fault means that one was deleted during the read.
        let mut reply = self
            .call(request)
            .await
            .map_err(|error| make_retryable(error, ErrorKind::NotFound))?;
        let mut objects = Objects::new();
        while let Some(page) = reply.children.pop() {
            let token = page.get_text("token").to_owned();
            let contents = page.children.into_iter().filter(|child| child.name == "objects");
            objects.extend(
                contents
                    .filter_map(Object::from_content)
                    .map(|object| (object.id.clone(), object)),
            );
            if !token.is_empty() {
                // A token does not outlive its session.
                let next = self
                    .call(
                        collector
                            .build_request("ContinueRetrievePropertiesEx")
                            .with_field("token", token),
                    )
                    .await;
                reply = next
                    .map_err(|error| make_retryable(make_retryable(error, ErrorKind::NotFound), ErrorKind::Failed))?;
            }
        }
        Ok(objects)
    }
}

/// Converts an error of `kind` to [`ErrorKind::Unavailable`], which the engine retries.
pub fn make_retryable(error: Error, kind: ErrorKind) -> Error {
    if error.kind == kind {
        error.with_kind(ErrorKind::Unavailable)
    } else {
        error
    }
}

/// A `PropertyFilterSpec`.
pub(super) fn build_filter_spec(name: &str, starts: &[Ref], edges: &[Edge], properties: Properties<'_>) -> Element {
    let build_selection =
        |(kind, path): &Edge| Element::new("selectSet").with_field("name", format_args!("{kind}.{path}"));
    let build_traversal = |edge: &Edge| {
        let spec = build_selection(edge)
            .with_xsi_type("TraversalSpec")
            .with_field("type", edge.0)
            .with_field("path", edge.1)
            .with_field("skip", false);
        spec.with_children(edges.iter().map(build_selection))
    };
    let build_property_spec = |(kind, paths): &(&str, &[&str])| {
        Element::new("propSet")
            .with_field("type", kind)
            .with_fields("pathSet", *paths)
    };
    let build_object_spec = |id: &Ref| {
        Element::new("objectSet")
            .with_child(id.to_element("obj"))
            .with_field("skip", false)
            .with_children(edges.iter().map(build_traversal))
    };
    Element::new(name)
        .with_children(properties.iter().map(build_property_spec))
        .with_children(starts.iter().map(build_object_spec))
        .with_field("reportMissingObjectsInResults", true)
}
