//! Converts text to the type that its schema specifies.

use std::path::Path;

use kprov_core::{Error, Result};
use serde_json::{Number, Value};

use super::formats;
use super::variant::SchemaVariant;
use crate::names::build_value_error;
use crate::suggest::format_suggestion;

/// A quantity that a pair of schema keywords bounds.
pub struct Bounds {
    min_keyword: &'static str,
    max_keyword: &'static str,
    description: &'static str,
}

impl Bounds {
    pub const ITEM_COUNT: Self = Self::new("minItems", "maxItems", "the number of items");
    pub const KEY_COUNT: Self = Self::new("minProperties", "maxProperties", "the number of keys");
    const LENGTH: Self = Self::new("minLength", "maxLength", "the length");
    const NUMBER: Self = Self::new("minimum", "maximum", "the number");

    const fn new(min_keyword: &'static str, max_keyword: &'static str, description: &'static str) -> Self {
        Self {
            min_keyword,
            max_keyword,
            description,
        }
    }

    pub fn validate_amount(&self, amount: f64, variant: &SchemaVariant<'_>) -> Result<()> {
        let description = self.description;
        if let Some(min) = variant.get_keyword(self.min_keyword).and_then(Value::as_f64)
            && amount < min
        {
            return Err(Error::bad_input(format!("{description} must be at least {min}")));
        }
        if let Some(max) = variant.get_keyword(self.max_keyword).and_then(Value::as_f64)
            && amount > max
        {
            return Err(Error::bad_input(format!("{description} is over the limit of {max}")));
        }
        Ok(())
    }
}

/// Parses `text` as an enum value of `variants`, or else as the first variant that accepts it.
pub fn parse_scalar(text: &str, variants: &[&SchemaVariant<'_>], base_directory: &Path) -> Result<Value> {
    let mut enum_names = Vec::new();
    for value in variants.iter().flat_map(|variant| variant.list_enum_values()) {
        let name = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        if name.eq_ignore_ascii_case(text.trim()) {
            return Ok(value.clone());
        }
        enum_names.push(name);
    }

    let mut first_error = None;
    for variant in variants.iter().filter(|variant| !variant.is_enum()) {
        match parse_typed_scalar(text, variant, base_directory) {
            Ok(value) => return Ok(value),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| {
        let choices: Vec<&str> = enum_names.iter().map(String::as_str).collect();
        build_value_error(text, "a supported value", &format_suggestion(text, &choices))
    }))
}

/// Infers the type of unquoted text that has no schema. A number that would not round-trip, such as `1.30`, remains a
/// string.
pub fn infer_scalar(text: &str) -> Value {
    match text {
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => match text.parse::<Number>() {
            Ok(number) if number.to_string() == text => Value::Number(number),
            _ => text.into(),
        },
    }
}

fn parse_typed_scalar(text: &str, variant: &SchemaVariant<'_>, base_directory: &Path) -> Result<Value> {
    if variant.has_type("string") {
        parse_string(text, variant, base_directory).map(Value::String)
    } else if variant.has_type("boolean") {
        parse_boolean(text).map(Value::Bool)
    } else {
        parse_number(text.trim(), variant).map(Value::Number)
    }
}

fn parse_string(text: &str, variant: &SchemaVariant<'_>, base_directory: &Path) -> Result<String> {
    if text.contains('\0') {
        return Err(Error::bad_input("the value contains a NUL character").fix("remove the character"));
    }
    Bounds::LENGTH.validate_amount(text.chars().count() as f64, variant)?;
    formats::normalize_string(variant.get_format(), text, base_directory)
}

fn parse_boolean(text: &str) -> Result<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(build_value_error(text, "a boolean", "use true or false")),
    }
}

fn parse_number(text: &str, variant: &SchemaVariant<'_>) -> Result<Number> {
    let integer = text.trim_suffix(".0").parse().ok().and_then(Number::from_i128);
    let number = if variant.has_type("number") {
        integer
            .or_else(|| Number::from_f64(text.parse().ok()?))
            .ok_or_else(|| build_value_error(text, "a number", "use a decimal number"))?
    } else {
        integer.ok_or_else(|| build_value_error(text, "an integer", "use only digits"))?
    };
    Bounds::NUMBER.validate_amount(number.as_f64().unwrap_or_default(), variant)?;
    Ok(number)
}
