//! Rewrites an OpenAPI schema as a self-contained JSON Schema of bounded size. Where a part must be cut or cannot be
//! translated, the result accepts more than the original and never less, and the provider checks the rest.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::description::{Description, entries, list};
use super::plain_text;
use crate::catalog::media::BodyKind;
use crate::catalog::schema;

/// Schemas visited for one tool before the converter gives up on a depth.
const VISITS_MAX: usize = 4000;
const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];
const COUNTS: [&str; 6] = ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"];
pub const FILE_HINT: &str = "A file, as base64 or as a data: URL such as data:image/png;name=cat.png;base64,...";

type Fields = Map<String, Value>;

pub struct Converter<'a> {
    description: &'a Description<'a>,
    depth_max: Cell<usize>,
    visits: Cell<usize>,
    /// The names of the read-only properties met in this tool.
    read_only: RefCell<Vec<&'a str>>,
    usable_patterns: RefCell<HashMap<&'a str, bool>>,
}

impl<'a> Converter<'a> {
    pub fn new(description: &'a Description<'a>) -> Self {
        Self {
            description,
            depth_max: Cell::new(0),
            visits: Cell::new(0),
            read_only: RefCell::default(),
            usable_patterns: RefCell::default(),
        }
    }

    /// Starts on a tool. Objects nested deeper than `depth_max` keep only their type.
    pub fn restart(&self, depth_max: usize) {
        self.depth_max.set(depth_max);
        self.visits.set(0);
        self.read_only.take();
    }

    pub fn gave_up(&self) -> bool {
        self.visits.get() > VISITS_MAX
    }

    pub fn convert(&self, schema: &'a Value) -> Result<Fields, String> {
        self.walk(schema, 0, &mut Vec::new())
    }

    fn walk(&self, written: &'a Value, depth: usize, inside: &mut Vec<&'a Value>) -> Result<Fields, String> {
        let schema = self.description.resolve(written)?;
        self.visits.set(self.visits.get() + 1);
        let mut out = self.scalar_keywords(schema, depth);
        let is_cycle = inside.iter().any(|outer| std::ptr::eq(*outer, schema));
        if !is_cycle && depth <= self.depth_max.get() && inside.len() < 24 && !self.gave_up() {
            inside.push(schema);
            self.nested_keywords(schema, depth, inside, &mut out)?;
            inside.pop();
        }
        // Model APIs refuse an array that does not say what it holds.
        if inside.last().is_none_or(|outer| outer.get("allOf").is_none())
            && out.get("type").is_some_and(|kind| kind == "array")
        {
            out.entry("items").or_insert_with(|| json!({}));
        }
        if !std::ptr::eq(written, schema) && written["description"].is_string() {
            out.extend(description(written, depth));
        }
        if [schema, written].iter().any(|schema| schema["nullable"] == true || schema["x-nullable"] == true) {
            allow_null(&mut out);
        }
        Ok(out)
    }

    fn scalar_keywords(&self, schema: &'a Value, depth: usize) -> Fields {
        let mut out = Fields::new();
        if schema["type"] == "file" {
            return as_file(description(schema, depth).into_iter().collect());
        }
        let named = schema
            .get("type")
            .map_or(&[][..], |kind| kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice));
        let known: Vec<&str> = TYPES.into_iter().filter(|kind| named.contains(&(*kind).into())).collect();
        match known[..] {
            [] => None,
            [one] => out.insert("type".into(), one.into()),
            _ => out.insert("type".into(), known.into()),
        };
        out.extend(description(schema, depth));
        for (keyword, value) in entries(schema) {
            let keep = match keyword.as_str() {
                "const" => true,
                "default" => !value.is_null() && !value.is_object(),
                "format" => value.is_string(),
                "uniqueItems" => value == true,
                "enum" => !list(value).is_empty() && list(value).iter().all(|choice| has_type(choice, out.get("type"))),
                "pattern" => value.as_str().is_some_and(|pattern| self.is_usable(pattern)),
                "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                    value.as_f64().is_some_and(|bound| bound.abs() < 9e15)
                }
                other => COUNTS.contains(&other) && value.is_u64(),
            };
            if keep {
                out.insert(keyword.clone(), value.clone());
            }
        }
        for (bound, exclusive) in [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")] {
            if schema[exclusive] == true
                && let Some(limit) = out.shift_remove(bound)
            {
                out.insert(exclusive.into(), limit);
            }
        }
        let is_raw = |media_type| schema["type"] != "string" || BodyKind::of(media_type) == BodyKind::Binary;
        if schema["contentMediaType"].as_str().is_some_and(is_raw) && schema.get("contentEncoding").is_none() {
            out.insert("format".into(), "binary".into());
        }
        out
    }

    fn nested_keywords(
        &self,
        schema: &'a Value,
        depth: usize,
        inside: &mut Vec<&'a Value>,
        out: &mut Fields,
    ) -> Result<(), String> {
        let mut properties = Fields::new();
        let required: Vec<&str> = list(&schema["required"]).iter().filter_map(Value::as_str).collect();
        for (name, property) in entries(&schema["properties"]) {
            if property["readOnly"] == true || self.description.resolve(property)?["readOnly"] == true {
                self.read_only.borrow_mut().push(name);
            } else {
                properties.insert(name.clone(), self.walk(property, depth + 1, inside)?.into());
            }
        }
        if !properties.is_empty() {
            out.insert("properties".into(), properties.into());
        }
        merge(out, Fields::from_iter([("required".into(), required.into())]));
        if schema["items"].is_object() {
            out.insert("items".into(), self.walk(&schema["items"], depth + 1, inside)?.into());
        }
        match &schema["additionalProperties"] {
            Value::Bool(true) => {
                out.insert("additionalProperties".into(), true.into());
            }
            extra @ Value::Object(_) => {
                out.insert("additionalProperties".into(), self.walk(extra, depth + 1, inside)?.into());
            }
            _ => {}
        }
        // `oneOf` becomes `anyOf`. A branch that was cut matches more than it should, and `oneOf` would refuse a valid
        // value for matching two branches.
        let choices = [&schema["oneOf"], &schema["anyOf"]]
            .into_iter()
            .map(list)
            .find(|choices| !choices.is_empty())
            .unwrap_or_default();
        let mut branches =
            choices.iter().map(|branch| self.walk(branch, depth, inside)).collect::<Result<Vec<_>, _>>()?;
        branches.dedup();
        match branches.len() {
            0 => {}
            1 => merge(out, branches.remove(0)),
            _ => {
                out.insert("anyOf".into(), branches.into());
            }
        }
        for part in list(&schema["allOf"]) {
            merge(out, self.walk(part, depth, inside)?);
        }
        // One part of an `allOf` may require what another marks as read-only.
        if let Some(Value::Array(mut required)) = out.get("required").cloned() {
            let is_sent = |name: &str| {
                out.get("properties").is_some_and(|properties| properties.get(name).is_some())
                    || !self.read_only.borrow().contains(&name)
            };
            required.retain(|name| name.as_str().is_some_and(is_sent));
            out.insert("required".into(), required.into());
        }
        Ok(())
    }

    fn is_usable(&self, pattern: &'a str) -> bool {
        *self.usable_patterns.borrow_mut().entry(pattern).or_insert_with(|| is_usable_pattern(pattern))
    }
}

/// Look-around and back-references cannot be matched in linear time, and a JavaScript literal would match nothing.
pub fn is_usable_pattern(pattern: &str) -> bool {
    !pattern.starts_with("/^") && schema::compile(&json!({ "pattern": pattern })).is_ok()
}

pub fn description(schema: &Value, depth: usize) -> Option<(String, Value)> {
    let text = plain_text(&schema["description"], if depth <= 1 { 300 } else { 120 });
    (!text.is_empty()).then(|| ("description".into(), text.into()))
}

pub fn as_file(mut schema: Fields) -> Fields {
    let about = schema
        .remove("description")
        .and_then(|text| Some(format!("{} ", text.as_str()?.replace(FILE_HINT, "").trim())));
    let text = format!("{}{FILE_HINT}", about.unwrap_or_default());
    [("type", "string"), ("format", "binary"), ("description", text.trim())]
        .into_iter()
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

/// Descriptions often list numbers for a string, or the reverse; such an `enum` would refuse every value.
fn has_type(choice: &Value, kind: Option<&Value>) -> bool {
    match kind.and_then(Value::as_str) {
        Some("string") => choice.is_string() || choice.is_null(),
        Some("integer" | "number") => choice.is_number() || choice.is_null(),
        Some("boolean") => choice.is_boolean() || choice.is_null(),
        Some("array") => choice.is_array(),
        _ => true,
    }
}

/// Folds one part of an `allOf` into the whole.
fn merge(whole: &mut Fields, part: Fields) {
    for (keyword, value) in part {
        match (keyword.as_str(), whole.get_mut(&keyword), value) {
            ("properties", Some(Value::Object(known)), Value::Object(more)) => {
                for (name, property) in more {
                    match (known.get_mut(&name), property) {
                        (Some(Value::Object(earlier)), Value::Object(later)) => {
                            let earlier_part = std::mem::replace(earlier, later);
                            merge(earlier, earlier_part);
                        }
                        (_, property) => {
                            known.insert(name, property);
                        }
                    }
                }
            }
            ("required", known, Value::Array(more)) => {
                let mut names = known.map(|known| list(known).to_vec()).unwrap_or_default();
                for name in more {
                    if !names.contains(&name) {
                        names.push(name);
                    }
                }
                if !names.is_empty() {
                    whole.insert(keyword, names.into());
                }
            }
            (_, None, value) => {
                whole.insert(keyword, value);
            }
            _ => {}
        }
    }
}

fn allow_null(schema: &mut Fields) {
    if let Some(only) = schema.shift_remove("const") {
        schema.insert("enum".into(), json!([only]));
    }
    for (keyword, nothing) in [("type", json!("null")), ("enum", Value::Null), ("anyOf", json!({ "type": "null" }))] {
        match schema.get_mut(keyword) {
            Some(Value::Array(choices)) if choices.contains(&nothing) => {}
            Some(Value::Array(choices)) => choices.push(nothing),
            Some(one) if *one != nothing => *one = json!([one, nothing]),
            _ => {}
        }
    }
}
