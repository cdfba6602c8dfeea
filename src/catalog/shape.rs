//! What a schema says about the type of a value. A URL, a header or a form writes every value as text, and this is how
//! that text is read back.

use serde_json::Value;

/// One question follows at most this many references.
const REFERENCES_MAX: usize = 64;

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
    fn find<T>(self, ask: impl Fn(&'a Value) -> Option<T>) -> Option<T> {
        let mut followed = Vec::new();
        let mut waiting = Vec::new();
        let mut schema = self.schema;
        loop {
            if let Some(answer) = ask(schema) {
                return Some(answer);
            }
            let lists = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].as_array());
            waiting.extend(lists.flatten().rev());
            if let Some(to) =
                schema["$ref"].as_str().filter(|to| followed.len() < REFERENCES_MAX && !followed.contains(to))
            {
                followed.push(to);
                waiting.extend(to.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer)));
            }
            schema = waiting.pop()?;
        }
    }

    fn any(self, holds: impl Fn(&Value) -> bool) -> bool {
        self.find(|schema| holds(schema).then_some(())).is_some()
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
        self.find(|schema| schema["properties"].get(name)).map(|schema| self.at(schema))
    }

    /// A declared argument, by its name or by a JSON pointer into the arguments.
    pub fn argument(self, name: &str) -> Option<Self> {
        let by_pointer = || name.strip_prefix('/')?.split('/').try_fold(self, Self::property);
        self.property(name).or_else(by_pointer)
    }

    /// The shape of a member, whether it is declared by name or not.
    pub fn member(self, name: &str) -> Self {
        let others = || self.find(|schema| schema.get("additionalProperties").filter(|it| it.is_object()));
        self.property(name).unwrap_or_else(|| self.at(others().unwrap_or(&Value::Null)))
    }

    pub fn properties(self) -> impl Iterator<Item = (&'a str, Self)> {
        let declared = self.find(|schema| schema["properties"].as_object());
        declared.into_iter().flatten().map(move |(name, schema)| (name.as_str(), self.at(schema)))
    }

    pub fn items(self) -> Self {
        self.at(self.find(|schema| schema.get("items")).unwrap_or(&Value::Null))
    }

    pub fn default_value(self) -> Option<&'a Value> {
        self.find(|schema| schema.get("default"))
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

    /// Whether a name may be sent several times, although once is allowed too.
    pub fn may_be_list(self) -> bool {
        self.allows("array") || !self.any(|schema| ["type", "enum", "const"].iter().any(|it| schema.get(it).is_some()))
    }

    fn takes_as_text(self, text: &str) -> bool {
        self.any(|schema| match (schema.get("const"), schema["enum"].as_array()) {
            (Some(only), _) => only == text,
            (_, Some(values)) => values.iter().any(|value| value == text),
            _ => {
                schema["type"] == "string" || schema["type"].as_array().is_some_and(|it| it.contains(&"string".into()))
            }
        })
    }

    /// Text stays text wherever the schema takes it as such, or says nothing.
    pub fn read(self, text: &str) -> Value {
        match text {
            _ if self.schema.is_null() || self.takes_as_text(text) => text.into(),
            "True" | "False" => (text == "True").into(),
            "1" | "0" if self.allows("boolean") && !self.allows("integer") && !self.allows("number") => {
                (text == "1").into()
            }
            _ => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
        }
    }

    /// An empty value in a URL says nothing about a number or a switch.
    pub fn ignores(self, text: &str) -> bool {
        text.is_empty() && !self.allows("string") && ["integer", "number", "boolean"].iter().any(|it| self.allows(it))
    }
}
