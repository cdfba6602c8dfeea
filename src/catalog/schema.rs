//! A tool's input schema: checking it, and showing it to MCP clients.

use std::borrow::Cow;
use std::sync::Arc;

use jsonschema::{PatternOptions, Validator};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::branching::{self, BRANCHES_MAX};
use super::checker::Checker;
use crate::error::Result;
use crate::json::{depth, json_text};
use crate::text::shortened;

pub const SCHEMA_MAX_BYTES: usize = 256 << 10;
/// JSON parsers take 128 levels. This leaves the rest for the messages in which a schema is nested.
const SCHEMA_MAX_DEPTH: usize = 64;

/// Kept as JSON text, which takes a tenth of the memory of its tree.
#[derive(Clone, Debug, PartialEq)]
pub struct InputSchema(Arc<str>);

impl InputSchema {
    pub fn new(schema: &Value) -> Self {
        Self(json_text(schema).into())
    }

    pub fn size_bytes(&self) -> usize {
        self.0.len()
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }

    pub fn compile(&self) -> Result<Checker, String> {
        let schema = self.value();
        if self.0.len() > SCHEMA_MAX_BYTES || depth(&schema) > SCHEMA_MAX_DEPTH {
            return Err(format!("the schema is past {} kB or {SCHEMA_MAX_DEPTH} levels", SCHEMA_MAX_BYTES >> 10));
        }
        if !schema.is_object() || schema.get("type").is_some_and(|kind| kind != "object") {
            return Err("it must be a JSON Schema with `type: object`".into());
        }
        let branches = branching::count(&schema, None);
        if branches.count > BRANCHES_MAX {
            return Err(format!("with its references followed, it has over {BRANCHES_MAX} branches; simplify it"));
        }
        Ok(Checker::new(compile(&schema)?, branches, schema))
    }

    /// The schema as MCP clients are shown it. It changes as little as it can: a client that cannot read one schema
    /// refuses the whole list of tools.
    pub fn repaired(&self) -> Map<String, Value> {
        let Value::Object(mut schema) = self.value() else { return Map::new() };
        schema.insert("type".into(), "object".into());
        if let Value::Object(properties) = schema.entry("properties").or_insert_with(|| json!({})) {
            for property in properties.values_mut() {
                match property {
                    Value::Bool(true) => *property = json!({}),
                    Value::Bool(false) => *property = json!({ "not": {} }),
                    other => remove_header_marks(other),
                }
            }
        }
        schema
    }

    /// Like [`Self::repaired`], with any `allOf`, `anyOf` or `oneOf` at the root flattened into plain properties, as
    /// model APIs demand. Arguments are still checked against the original schema.
    pub fn plain(&self) -> Map<String, Value> {
        let mut schema = self.repaired();
        for keyword in ["allOf", "anyOf", "oneOf"] {
            let Some(Value::Array(branches)) = schema.shift_remove(keyword) else { continue };
            for branch in &branches {
                let Some(Value::Object(shown)) = schema.get_mut("properties") else { continue };
                if let Some(Value::Object(properties)) = Self::new(branch).repaired().remove("properties") {
                    for (name, property) in properties {
                        shown.entry(name).or_insert(property);
                    }
                }
            }
        }
        schema
    }
}

/// Never fetches a reference, and matches patterns in linear time.
pub fn compile(schema: &Value) -> Result<Validator, String> {
    let options =
        jsonschema::options().offline().should_validate_formats(false).with_pattern_options(PatternOptions::regex());
    options.build(schema).map_err(|fault| {
        let place = fault.instance_path().to_string();
        format!(
            "it is not a usable JSON Schema{}{place}: {}",
            if place.is_empty() { "" } else { " at " },
            shortened(&fault.to_string(), 300)
        )
    })
}

/// `x-mcp-header` makes clients copy an argument into an HTTP header, which the hub would then have to check.
fn remove_header_marks(schema: &mut Value) {
    if let Value::Object(fields) = schema {
        fields.shift_remove("x-mcp-header");
        fields.values_mut().for_each(remove_header_marks);
    }
}

impl Default for InputSchema {
    fn default() -> Self {
        Self::new(&json!({ "type": "object" }))
    }
}

impl Serialize for InputSchema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for InputSchema {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        Ok(Self::new(&crate::document::Tree::deserialize(reader)?.0))
    }
}

impl JsonSchema for InputSchema {
    fn schema_name() -> Cow<'static, str> {
        "InputSchema".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "description": "A JSON Schema for the tool's arguments." })
    }
}
