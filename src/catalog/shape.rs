//! What a schema says about the type of a value. A URL, a header or a form writes every value as text, and this is how
//! that text is read back.

use serde_json::Value;

/// References and alternatives are followed this deep.
const DEPTH_MAX: usize = 12;

/// A part of a schema, with the whole in which its references are looked up.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    root: &'a Value,
    schema: &'a Value,
}

impl<'a> Shape<'a> {
    pub fn of(root: &'a Value) -> Self {
        Self { root, schema: root }
    }

    fn at(self, schema: &'a Value) -> Self {
        Self { schema, ..self }
    }

    /// The first answer of this schema, of the one that it refers to, or of one of its alternatives.
    fn find<T>(self, depth: usize, ask: &impl Fn(&'a Value) -> Option<T>) -> Option<T> {
        ask(self.schema).or_else(|| {
            let reference = self.schema["$ref"].as_str().and_then(|to| self.root.pointer(to.strip_prefix('#')?));
            let lists = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|keyword| self.schema[keyword].as_array());
            let mut others = reference.into_iter().chain(lists.flatten()).filter(|_| depth < DEPTH_MAX);
            others.find_map(|other| self.at(other).find(depth + 1, ask))
        })
    }

    fn any(self, holds: impl Fn(&Value) -> bool) -> bool {
        self.find(0, &|schema| holds(schema).then_some(())).is_some()
    }

    pub fn allows(self, kind: &str) -> bool {
        let is_sample = |sample: &Value| kind == "string" && sample.is_string();
        let lists =
            |list: &Value, holds: &dyn Fn(&Value) -> bool| list.as_array().is_some_and(|it| it.iter().any(holds));
        self.any(|schema| {
            schema["type"] == kind
                || is_sample(&schema["const"])
                || lists(&schema["type"], &|named| named == kind)
                || lists(&schema["enum"], &is_sample)
                || kind == "object" && schema["properties"].is_object()
        })
    }

    pub fn property(self, name: &str) -> Option<Self> {
        self.find(0, &|schema| schema["properties"].get(name)).map(|schema| self.at(schema))
    }

    /// A declared argument, by its name or by a JSON pointer into the arguments.
    pub fn argument(self, name: &str) -> Option<Self> {
        let by_pointer = || name.strip_prefix('/')?.split('/').try_fold(self, Self::property);
        self.property(name).or_else(by_pointer)
    }

    /// The shape of a member, whether it is declared by name or not.
    pub fn member(self, name: &str) -> Self {
        let others = || self.find(0, &|schema| schema.get("additionalProperties").filter(|it| it.is_object()));
        self.property(name).unwrap_or_else(|| self.at(others().unwrap_or(&Value::Null)))
    }

    pub fn properties(self) -> impl Iterator<Item = (&'a str, Self)> {
        let declared = self.find(0, &|schema| schema["properties"].as_object());
        declared.into_iter().flatten().map(move |(name, schema)| (name.as_str(), self.at(schema)))
    }

    pub fn items(self) -> Self {
        self.at(self.find(0, &|schema| schema.get("items")).unwrap_or(&Value::Null))
    }

    pub fn default_value(self) -> Option<&'a Value> {
        self.find(0, &|schema| schema.get("default"))
    }

    /// Whether it allows just one value.
    pub fn is_constant(self) -> bool {
        self.any(|schema| schema.get("const").is_some() || schema["enum"].as_array().is_some_and(|it| it.len() == 1))
    }

    pub fn is_list(self) -> bool {
        self.allows("array") && !self.allows("string")
    }

    pub fn is_object(self) -> bool {
        self.allows("object") && !self.allows("string")
    }

    /// Text stays text wherever the schema allows a string, or says nothing.
    pub fn read(self, text: &str) -> Value {
        let is_text = self.schema.is_null() || self.allows("string");
        // Python's libraries write a boolean with a capital letter.
        let json = if matches!(text, "True" | "False") { &text.to_lowercase() } else { text };
        let parsed = if is_text { None } else { serde_json::from_str(json).ok() };
        parsed.unwrap_or_else(|| text.into())
    }
}
