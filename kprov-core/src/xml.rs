//! An XML element tree that can be parsed, edited and written back. Text and attribute values are always escaped.
//!
//! A path is a list of element names separated by `/`, relative to an element, such as `devices/disk`.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};
use std::str::FromStr;

use quick_xml::escape::{escape, resolve_xml_entity};
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::name::{Namespace, NamespaceResolver, QName, ResolveResult};
use quick_xml::{NsReader, XmlVersion};

use crate::{Context, Error, Result};

/// The namespace of XML Schema's built-in types.
pub const XSD_NAMESPACE: &str = "http://www.w3.org/2001/XMLSchema";
/// The namespace of the `xsi:type` attribute.
pub const XSI_NAMESPACE: &str = "http://www.w3.org/2001/XMLSchema-instance";

/// Far above the longest chain of snapshots, and low enough that dropping a tree does not overflow the stack.
const MAX_DEPTH: usize = 1000;

/// An element and its descendants. Comments, processing instructions and indentation are not kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Element {
    /// The tag name.
    pub name: String,
    /// The `xsi:type`, or empty. XML Schema's built-in types have the prefix `xsd:`.
    pub xsi_type: String,
    /// The other attributes, by name.
    pub attributes: BTreeMap<String, String>,
    /// The text before the first child.
    pub text: String,
    /// The child elements, in document order.
    pub children: Vec<Element>,
    /// The text between this element and its next sibling, in mixed content.
    tail: String,
}

impl Element {
    /// Creates an empty element.
    pub fn new(name: &str) -> Self {
        Self::default().with_name(name)
    }

    /// Parses `document`, and keeps prefixes and namespace declarations as written, so that it can be written back.
    pub fn parse(document: &str) -> Result<Self> {
        parse_document(document, |start, _| parse_verbatim_tag(start)).context("parsing XML")
    }

    /// Parses `document`, drops prefixes and namespace declarations, and resolves [`Self::xsi_type`].
    pub fn parse_with_local_names(document: &str) -> Result<Self> {
        parse_document(document, parse_local_tag).context("parsing XML")
    }

    /// Replaces the tag name.
    pub fn with_name(mut self, name: &str) -> Self {
        self.name = name.to_owned();
        self
    }

    /// Sets the `xsi:type`. An ancestor has to declare the prefixes `xsi` and `xsd`.
    pub fn with_xsi_type(mut self, xsi_type: &str) -> Self {
        self.xsi_type = xsi_type.to_owned();
        self
    }

    /// Sets the attribute `name`.
    pub fn with_attribute(mut self, name: &str, value: impl Display) -> Self {
        self.attributes.insert(name.to_owned(), value.to_string());
        self
    }

    /// Replaces the text.
    pub fn with_text(mut self, text: impl Display) -> Self {
        self.text = text.to_string();
        self
    }

    /// Appends one child.
    pub fn with_child(self, child: Self) -> Self {
        self.with_children([child])
    }

    /// Appends each of `children`.
    pub fn with_children(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children.extend(children);
        self
    }

    /// Appends the child `<name>text</name>`.
    pub fn with_field(self, name: &str, text: impl Display) -> Self {
        self.with_child(Self::new(name).with_text(text))
    }

    /// Appends one child `name` for each of `texts`, for a field that is optional or repeated.
    pub fn with_fields(self, name: &str, texts: impl IntoIterator<Item = impl Display>) -> Self {
        self.with_children(texts.into_iter().map(|text| Self::new(name).with_text(text)))
    }

    /// Returns the children called `name`.
    pub fn find_children<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// Returns the first element at `path`.
    pub fn find(&self, path: &str) -> Option<&Self> {
        let mut children = self.children.iter();
        match path.split_once('/') {
            Some((name, rest)) => children
                .filter(|child| child.name == name)
                .find_map(|child| child.find(rest)),
            None => children.find(|child| child.name == path),
        }
    }

    /// Returns the first element at `path`, for editing.
    pub fn find_mut(&mut self, path: &str) -> Option<&mut Self> {
        let mut children = self.children.iter_mut();
        match path.split_once('/') {
            Some((name, rest)) => children
                .filter(|child| child.name == name)
                .find_map(|child| child.find_mut(rest)),
            None => children.find(|child| child.name == path),
        }
    }

    /// Returns every element at `path`, in document order.
    pub fn find_all(&self, path: &str) -> Vec<&Self> {
        let mut matches = vec![self];
        for name in path.split('/') {
            let children = matches.into_iter().flat_map(|element| &element.children);
            matches = children.filter(|child| child.name == name).collect();
        }
        matches
    }

    /// Returns the first text at a path such as `target/path`, or the first attribute at `ip@address` or `@type`.
    pub fn find_value(&self, path: &str) -> Option<&str> {
        match path.split_once('@') {
            Some(("", name)) => self.get_attribute(name),
            Some((path, name)) => self
                .find_all(path)
                .into_iter()
                .find_map(|element| element.get_attribute(name)),
            None => self.find(path).map(|element| element.text.as_str()),
        }
    }

    /// Like [`Self::find_value`], but returns an empty string if nothing is at `path`.
    pub fn get_text(&self, path: &str) -> &str {
        self.find_value(path).unwrap_or_default()
    }

    /// Parses the result of [`Self::find_value`]. Returns `None` if it is missing or malformed.
    pub fn parse_value<T: FromStr>(&self, path: &str) -> Option<T> {
        self.find_value(path)?.parse().ok()
    }

    /// Returns the value of the attribute `name`.
    pub fn get_attribute(&self, name: &str) -> Option<&str> {
        self.attributes.get(name).map(String::as_str)
    }

    /// Returns whether any text or attribute value, at any depth, equals `value`.
    pub fn contains_value(&self, value: &str) -> bool {
        self.text == value
            || self.attributes.values().any(|attribute| attribute == value)
            || self.children.iter().any(|child| child.contains_value(value))
    }

    /// Serializes the tree. A character that XML cannot represent is bad input; [`Display`] writes U+FFFD for it.
    pub fn to_xml(&self) -> Result<String> {
        self.validate_characters()?;
        Ok(self.to_string())
    }

    fn validate_characters(&self) -> Result<()> {
        let mut values = self.attributes.values().chain([&self.xsi_type, &self.text, &self.tail]);
        if !values.all(|value| value.chars().all(is_xml_character)) {
            // The value may be a password, so the message omits it.
            let message = format!(
                "`{}` contains a control character, which XML cannot represent",
                self.name
            );
            return Err(Error::bad_input(message));
        }
        for child in &self.children {
            child.validate_characters()?;
        }
        Ok(())
    }

    fn append_text(&mut self, text: &str) {
        match self.children.last_mut() {
            Some(child) => child.tail.push_str(text),
            None => self.text.push_str(text),
        }
    }

    /// Removes the whitespace between the children, unless the content is mixed.
    fn remove_indentation(&mut self) {
        let is_blank = |text: &str| text.trim_ascii().is_empty();
        if !self.children.is_empty() && is_blank(&self.text) && self.children.iter().all(|child| is_blank(&child.tail))
        {
            self.text.clear();
            for child in &mut self.children {
                child.tail.clear();
            }
        }
    }
}

impl Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.name)?;
        for (name, value) in &self.attributes {
            write_attribute(f, name, value)?;
        }
        if !self.xsi_type.is_empty() {
            write_attribute(f, "xsi:type", &self.xsi_type)?;
        }
        f.write_char('>')?;
        f.write_str(&escape_text(&self.text))?;
        for child in &self.children {
            child.fmt(f)?;
            f.write_str(&escape_text(&child.tail))?;
        }
        write!(f, "</{}>", self.name)
    }
}

fn write_attribute(f: &mut fmt::Formatter<'_>, name: &str, value: &str) -> fmt::Result {
    // A parser normalizes a literal newline or tab in an attribute to a space.
    let value = escape_text(value).replace('\n', "&#10;").replace('\t', "&#9;");
    write!(f, " {name}=\"{value}\"")
}

fn escape_text(text: &str) -> String {
    escape(text).replace(|character| !is_xml_character(character), "\u{fffd}")
}

fn is_xml_character(character: char) -> bool {
    matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

type TagParser = fn(&BytesStart<'_>, &NamespaceResolver) -> quick_xml::Result<Element>;

fn parse_document(document: &str, parse_tag: TagParser) -> Result<Element> {
    let mut reader = NsReader::from_str(document);
    reader.config_mut().expand_empty_elements = true;
    let mut stack: Vec<Element> = Vec::new();
    loop {
        let text = match reader.read_event().map_err(convert_error)? {
            Event::Start(_) if stack.len() == MAX_DEPTH => {
                return Err(Error::failed(format!("elements are nested more than {MAX_DEPTH} deep")));
            }
            Event::Start(start) => {
                stack.push(parse_tag(&start, reader.resolver()).map_err(convert_error)?);
                continue;
            }
            Event::End(_) => {
                let mut element = stack
                    .pop()
                    .ok_or_else(|| Error::failed("an end tag has no start tag"))?;
                element.remove_indentation();
                element.children.shrink_to_fit();
                match stack.last_mut() {
                    Some(parent) => parent.children.push(element),
                    None => return Ok(element),
                }
                continue;
            }
            Event::Text(text) => text.xml10_content(),
            Event::CData(text) => text.xml10_content(),
            Event::GeneralRef(reference) => resolve_reference(&reference)?.into(),
            Event::Eof => return Err(Error::failed("unexpected end of document")),
            _ => continue,
        };
        if let Some(element) = stack.last_mut() {
            element.append_text(&text);
        }
    }
}

fn parse_verbatim_tag(start: &BytesStart<'_>) -> quick_xml::Result<Element> {
    let mut element = Element::new(start.name().into_inner());
    for attribute in start.attributes() {
        let attribute = attribute?;
        let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
        element = element.with_attribute(attribute.key.into_inner(), value);
    }
    Ok(element)
}

fn parse_local_tag(start: &BytesStart<'_>, namespaces: &NamespaceResolver) -> quick_xml::Result<Element> {
    let mut element = Element::new(start.local_name().into_inner());
    for attribute in start.attributes() {
        let attribute = attribute?;
        if attribute.key.as_namespace_binding().is_some() {
            continue;
        }
        let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
        let (namespace, name) = namespaces.resolve_attribute(attribute.key);
        if namespace == ResolveResult::Bound(Namespace(XSI_NAMESPACE)) && name.into_inner() == "type" {
            let (namespace, type_name) = namespaces.resolve_element(QName(&value));
            let is_built_in = namespace == ResolveResult::Bound(Namespace(XSD_NAMESPACE));
            let prefix = if is_built_in { "xsd:" } else { "" };
            element.xsi_type = format!("{prefix}{}", type_name.into_inner());
        } else {
            element
                .attributes
                .entry(name.into_inner().to_owned())
                .or_insert(value.into_owned());
        }
    }
    Ok(element)
}

/// Resolves character references and the predefined entities. Entities that a document declares are never expanded.
fn resolve_reference(reference: &BytesRef<'_>) -> Result<String> {
    match reference.resolve_char_ref().map_err(convert_error)? {
        Some(character) => Ok(character.into()),
        None => resolve_xml_entity(reference)
            .map(str::to_owned)
            .ok_or_else(|| Error::failed("the document refers to an entity that is not predefined")),
    }
}

fn convert_error(error: impl Display) -> Error {
    Error::failed(error.to_string())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn generate_text() -> impl Strategy<Value = String> {
        r#"(\PC|[<>&'" \t\r\n\x{85}]|\r\n|&amp;|]]>|<!--|</a>){0,24}"#
    }

    fn generate_tag() -> impl Strategy<Value = Element> {
        let parts = (
            "[a-z_][a-zA-Z]{0,6}",
            "(|xsd:string|VirtualDisk)",
            prop::option::of(generate_text()),
        );
        parts.prop_map(|(name, xsi_type, attribute)| {
            let element = Element::new(&name).with_xsi_type(&xsi_type);
            match attribute {
                Some(value) => element.with_attribute("type", value),
                None => element,
            }
        })
    }

    fn generate_tree() -> impl Strategy<Value = Element> {
        let leaf = (generate_tag(), generate_text()).prop_map(|(tag, text)| tag.with_text(text));
        leaf.prop_recursive(3, 16, 4, |child| {
            (generate_tag(), prop::collection::vec(child, 1..4)).prop_map(|(tag, children)| tag.with_children(children))
        })
    }

    fn build_document(element: &Element) -> String {
        let root = Element::new("root")
            .with_attribute("xmlns:xsi", XSI_NAMESPACE)
            .with_attribute("xmlns:xsd", XSD_NAMESPACE);
        root.with_child(element.clone()).to_xml().unwrap()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn text_and_attributes_round_trip(text in generate_text()) {
            let element = Element::new("a").with_attribute("b", &text).with_field("c", &text);
            prop_assert_eq!(Element::parse(&element.to_string()).unwrap(), element);
        }

        #[test]
        fn typed_tree_round_trips(element in generate_tree()) {
            prop_assert_eq!(Element::parse_with_local_names(&build_document(&element)).unwrap().children, [element]);
        }

        #[test]
        fn truncated_document_is_rejected(element in generate_tree(), length in any::<Index>()) {
            let document = build_document(&element);
            let truncated = &document[..document.floor_char_boundary(length.index(document.len()))];
            prop_assert!(Element::parse(truncated).is_err());
            prop_assert!(Element::parse_with_local_names(truncated).is_err());
        }

        #[test]
        fn corruption_never_panics(element in generate_tree(), offset in any::<Index>(), text in generate_text()) {
            let mut document = build_document(&element);
            document.insert_str(document.floor_char_boundary(offset.index(document.len())), &text);
            Element::parse(&document).ok();
            Element::parse_with_local_names(&document).ok();
        }

        #[test]
        fn xsi_type_resolves_under_any_prefix(instance in "i[a-z_-]{0,8}", schema in "s[a-z]{0,8}") {
            let xml = format!(
                r#"<v:val xmlns:v="urn:vim25" xmlns:{instance}="{XSI_NAMESPACE}" xmlns:{schema}="{XSD_NAMESPACE}"
                    type="Task" {instance}:type="{schema}:int">1</v:val>"#
            );
            let expected = Element::new("val").with_xsi_type("xsd:int").with_attribute("type", "Task").with_text(1);
            prop_assert_eq!(Element::parse_with_local_names(&xml).unwrap(), expected);
        }
    }

    #[test]
    fn edit_preserves_prefixes_cdata_and_mixed_content() {
        let xml = "<a>\n  <b><c>1</c></b>\n  <p:d xmlns:p='urn:p' p:e='f'>g<h/> <h/><![CDATA[<i>]]></p:d>\n</a>";
        let mut root = Element::parse(xml).unwrap();
        root.find_mut("b/c").unwrap().text = "2".to_owned();
        let expected = r#"<a><b><c>2</c></b><p:d p:e="f" xmlns:p="urn:p">g<h></h> <h></h>&lt;i&gt;</p:d></a>"#;
        assert_eq!(root.to_string(), expected);
    }

    #[test]
    fn display_replaces_control_characters() {
        assert_eq!(
            Element::new("a").with_text("\0\x1b").to_string(),
            "<a>\u{fffd}\u{fffd}</a>"
        );
    }

    #[test]
    fn to_xml_rejects_control_characters_without_quoting_the_value() {
        let login = Element::new("Login").with_field("password", "hunter\u{1}2");
        let message = login.to_xml().unwrap_err().to_string();
        assert!(message.contains("`password` contains a control character"), "{message}");
        assert!(!message.contains("hunter"), "{message}");
    }

    #[test]
    fn declared_entities_and_excessive_nesting_are_rejected() {
        assert!(Element::parse(r#"<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>"#).is_err());
        assert!(Element::parse(&("<a>".repeat(MAX_DEPTH + 1) + &"</a>".repeat(MAX_DEPTH + 1))).is_err());
    }
}
