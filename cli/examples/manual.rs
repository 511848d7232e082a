//! Generates documentation from the code: `reference FILE`, or `man DIRECTORY`.

use std::collections::HashSet;
use std::fmt::{self, Write};

use serde_json::Value;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [command, directory] if command == "man" => clap_mangen::generate_to(kprov::command_line(), directory)?,
        [command, file] if command == "reference" => std::fs::write(file, render_reference()?)?,
        _ => return Err("usage: manual reference FILE | manual man DIRECTORY".into()),
    }
    Ok(())
}

fn render_reference() -> Result<String, fmt::Error> {
    let mut page = String::new();
    page += "# Reference\n\n`cargo xtask reference` generates this page from the code.\n";
    page += "\n## Commands\n\n| Command | Option | Description |\n|---|---|---|\n";
    write_command_rows(&mut page, "kprov", &kprov::command_line())?;

    page += "\n## Keys of the cluster file\n\n";
    page += "`*` is a name that you choose, or a list item. `kprov schema` also has the keys of plug-ins.\n";
    let schema = kprov::App::default().schema();
    write_key_section(&mut page, "general", &schema, &schema)?;
    for (name, definition) in schema["$defs"].as_object().into_iter().flatten() {
        // The definitions of distros and backends have lowercase names.
        if name.starts_with(char::is_lowercase) {
            write_key_section(&mut page, name, &schema, definition)?;
        }
    }
    Ok(page)
}

fn format_cell(text: impl ToString) -> String {
    let text = text.to_string();
    let words: Vec<&str> = text.split_whitespace().collect();
    words.join(" ").replace('|', "\\|")
}

fn write_command_rows(page: &mut String, command_path: &str, command: &clap::Command) -> fmt::Result {
    let about = command.get_about().map(format_cell).unwrap_or_default();
    writeln!(page, "| `{command_path}` | | {about} |")?;
    for argument in command.get_arguments() {
        let name = match argument.get_long() {
            Some(long) => format!("--{long}"),
            None => argument.get_id().as_str().to_uppercase(),
        };
        let help = argument.get_help().map(format_cell).unwrap_or_default();
        writeln!(page, "| | `{name}` | {help} |")?;
    }
    for subcommand in command.get_subcommands() {
        write_command_rows(page, &format!("{command_path} {}", subcommand.get_name()), subcommand)?;
    }
    Ok(())
}

fn write_key_section(page: &mut String, title: &str, root: &Value, schema: &Value) -> fmt::Result {
    writeln!(page, "\n### {title}\n\n| Key | Type | Description |\n|---|---|---|")?;
    let mut table = KeyTable {
        root,
        page,
        written_keys: HashSet::new(),
    };
    table.write_rows("", schema)
}

fn list_subschemas(schema: &Value) -> impl Iterator<Item = &Value> {
    ["anyOf", "oneOf", "allOf"]
        .into_iter()
        .flat_map(|keyword| schema[keyword].as_array().into_iter().flatten())
}

/// Returns the strings of `value`, which is a string or an array, except `null`.
fn list_strings(value: &Value) -> impl Iterator<Item = &str> {
    let items = value.as_array().into_iter().flatten().chain([value]);
    items.filter_map(Value::as_str).filter(|text| *text != "null")
}

/// Distros and backends have separate sections, and every secret has the same syntax.
fn is_inlined(reference: &str) -> bool {
    let name = reference.rsplit('/').next().unwrap_or_default();
    name.starts_with(char::is_uppercase) && name != "Secret"
}

/// Writes the rows of one section's table.
struct KeyTable<'a> {
    /// The schema that `$ref` pointers are relative to.
    root: &'a Value,
    page: &'a mut String,
    written_keys: HashSet<String>,
}

impl KeyTable<'_> {
    /// Returns the literal values, formats and types that `schema` accepts.
    fn list_types(&self, schema: &Value) -> Vec<String> {
        if let Some(reference) = schema["$ref"].as_str() {
            return match self.root.pointer(&reference[1..]) {
                Some(target) if !reference.ends_with("/Secret") => self.list_types(target),
                _ => vec!["secret".to_owned()],
            };
        }
        let literals = list_strings(&schema["enum"]).chain(list_strings(&schema["const"]));
        let mut types: Vec<String> = literals.map(|literal| format!("`{literal}`")).collect();
        if types.is_empty() {
            for type_name in list_strings(&schema["type"]) {
                match schema["format"].as_str() {
                    Some(format) if type_name == "string" => types.push(format.to_owned()),
                    _ => types.push(type_name.to_owned()),
                }
            }
        }
        for subschema in list_subschemas(schema) {
            types.extend(self.list_types(subschema));
        }
        types
    }

    fn write_rows(&mut self, prefix: &str, schema: &Value) -> fmt::Result {
        if let Some(reference) = schema["$ref"].as_str()
            && is_inlined(reference)
            && let Some(target) = self.root.pointer(&reference[1..])
        {
            self.write_rows(prefix, target)?;
        }
        for subschema in list_subschemas(schema) {
            self.write_rows(prefix, subschema)?;
        }
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            if self.written_keys.insert(format!("{prefix}{key}")) {
                let mut types = self.list_types(property);
                types.dedup();
                let description = format_cell(property["description"].as_str().unwrap_or_default());
                writeln!(self.page, "| `{prefix}{key}` | {} | {description} |", types.join(", "))?;
            }
            self.write_rows(&format!("{prefix}{key}."), property)?;
        }
        for member in [&schema["additionalProperties"], &schema["items"]] {
            if member.is_object() {
                self.write_rows(&format!("{prefix}*."), member)?;
            }
        }
        Ok(())
    }
}
