//! Makes a manifest from the tools that an MCP server lists.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::description::entries;
use super::schema::is_usable_pattern;
use super::{Imported, Options, Skipped, check_something_to_sell, finish, names, operation, summary};
use crate::catalog::manifest::{DESCRIPTION_MAX_CHARS, Kind, Manifest, Parameter, Place, ToolSpec};
use crate::catalog::schema::InputSchema;
use crate::error::Result;
use crate::text::shortened;

/// What an MCP server says of itself.
#[derive(Default)]
pub struct Listed {
    pub title: Value,
    pub instructions: Value,
    pub tools: Vec<Value>,
    pub warnings: Vec<String>,
}

pub fn manifest(url: &str, listed: Listed, options: &Options) -> Result<Imported> {
    let own_name = |tool: &Value| tool["name"].as_str().unwrap_or_default().to_owned();
    let own_names: Vec<_> = listed.tools.iter().map(own_name).collect();
    let names = names::for_mcp_tools(own_names.iter().map(String::as_str));
    let mut tools = Vec::new();
    let mut skipped = Vec::new();
    for ((listed, own_name), name) in listed.tools.iter().zip(own_names).zip(names) {
        if !options.selects([&name, &own_name], "", &[]) {
            continue;
        }
        let mut input = listed
            .get("inputSchema")
            .filter(|schema| schema.is_object())
            .cloned()
            .unwrap_or_else(|| json!({ "type": "object" }));
        remove_unusable_keywords(&mut input);
        let about = listed["description"].as_str().or(listed["title"].as_str()).unwrap_or_default();
        let tool = ToolSpec {
            upstream_name: (name != own_name).then(|| own_name.clone()),
            name,
            description: shortened(about.trim(), DESCRIPTION_MAX_CHARS - 1),
            annotations: annotations(listed),
            parameters: header_marks(&input),
            input: InputSchema::new(&input),
            ..ToolSpec::default()
        };
        let needs_tasks = listed["execution"]["taskSupport"] == "required";
        let checked =
            if needs_tasks { Err("it runs only as an MCP task".into()) } else { operation::check(tool, Kind::Mcp) };
        match checked {
            Ok(tool) => tools.push(tool),
            Err(reason) => skipped.push(Skipped { operation: own_name, reason }),
        }
    }
    check_something_to_sell(&tools, &skipped)?;
    let manifest = Manifest {
        name: options.name.clone(),
        description: summary(&listed.title, &listed.instructions),
        kind: Kind::Mcp,
        url: options.url.as_deref().unwrap_or(url).into(),
        price: Some(options.price),
        tools,
        ..Manifest::default()
    };
    finish(Imported { manifest, skipped, notes: listed.warnings })
}

fn annotations(listed: &Value) -> Option<serde_json::Map<String, Value>> {
    let mut kept: serde_json::Map<String, Value> = serde_json::Map::new();
    if let Some(title) = listed["title"].as_str().or(listed["annotations"]["title"].as_str()) {
        kept.insert("title".into(), shortened(title, 100).into());
    }
    let hints = entries(&listed["annotations"]).filter(|(name, hint)| name.ends_with("Hint") && hint.is_boolean());
    for (name, hint) in hints.take(8) {
        kept.insert(name.clone(), hint.clone());
    }
    if kept.is_empty() { None } else { Some(kept) }
}

/// The arguments that the server wants repeated in headers: each by its name or, if nested, by a JSON pointer.
pub fn header_marks(input: &Value) -> IndexMap<String, Parameter> {
    let mut marks = IndexMap::new();
    let mut waiting = vec![(String::new(), input)];
    while let Some((above, object)) = waiting.pop() {
        for (argument, schema) in entries(&object["properties"]) {
            let pointer = format!("{above}/{}", argument.replace('~', "~0").replace('/', "~1"));
            if let Some(header) = schema["x-mcp-header"].as_str() {
                let how = Parameter {
                    place: Place::Header,
                    name: Some(format!("Mcp-Param-{header}")),
                    ..Parameter::default()
                };
                marks.insert(if above.is_empty() { argument.clone() } else { pointer.clone() }, how);
            }
            waiting.push((pointer, schema));
        }
    }
    marks
}

/// Patterns that cannot be matched in linear time, and older drafts' spellings, are left for the server to check.
fn remove_unusable_keywords(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|keyword, value| match (keyword.as_str(), &*value) {
                ("pattern", Value::String(pattern)) => is_usable_pattern(pattern),
                ("items", Value::Array(_)) | ("required" | "exclusiveMinimum" | "exclusiveMaximum", Value::Bool(_)) => {
                    false
                }
                _ => true,
            });
            fields.values_mut().for_each(remove_unusable_keywords);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_unusable_keywords),
        _ => {}
    }
}
