//! Reads YAML or JSON that a person wrote, with errors that name the field and the line.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use crate::error::{Code, Error, Result};

/// Manifests and API descriptions must be smaller than this.
pub const DOCUMENT_MAX_BYTES: usize = 16 << 20;

pub fn too_large() -> Error {
    Error::new(
        Code::TooLarge,
        "The file is 16 MB or more, which is past the size limit. Split it, or remove what is not sold.",
    )
}

pub fn text(bytes: &[u8]) -> Result<&str> {
    if bytes.len() >= DOCUMENT_MAX_BYTES {
        return Err(too_large());
    }
    let text = str::from_utf8(bytes).map_err(|_| Error::invalid("The file is not UTF-8 text. Save it as UTF-8."))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    parse_with(text, DuplicateKeyPolicy::Error)
}

/// Like [`parse`], but the last of two equal keys wins. An API description is someone else's file, and the tools that
/// it was written for allow repeated keys.
pub fn parse_description(text: &str) -> Result<Tree> {
    parse_with(text, DuplicateKeyPolicy::LastWins)
}

fn parse_with<T: DeserializeOwned>(text: &str, duplicates: DuplicateKeyPolicy) -> Result<T> {
    if text.trim().is_empty() {
        return Err(Error::invalid("The file is empty."));
    }
    let mut track = serde_path_to_error::Track::new();
    let seed: Tracked<'_, T> = Tracked { track: &mut track, target: PhantomData };
    read(text, duplicates, seed).map_err(|ParseError { line, cause }| {
        let field = track.path().to_string();
        Fault::new(if matches!(field.as_str(), "." | "?") { "" } else { &field }, cause).at_line(line)
    })
}

pub fn yaml(value: &impl serde::Serialize) -> Result<String> {
    serde_saphyr::to_string(value).map_err(Error::internal)
}

/// Something wrong with one field of a document.
#[derive(Debug)]
pub struct Fault {
    /// Such as `tools[2].path`.
    pub field: String,
    pub problem: String,
}

impl Fault {
    pub fn new(field: &str, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }

    pub fn within(self, parent: &str) -> Self {
        Self { field: format!("{parent}.{}", self.field), ..self }
    }

    /// Finds the field's line by reading the text again and stopping there.
    pub fn located_in(self, text: &str) -> Error {
        let steps: Vec<&str> = self.field.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect();
        let line = read(text, DuplicateKeyPolicy::Error, Seek(&steps)).err().and_then(|stopped| stopped.line);
        self.at_line(line)
    }

    fn at_line(self, line: Option<u64>) -> Error {
        let problem = self.problem.trim_end_matches('.');
        match (self.field.as_str(), line) {
            ("", None) => Error::invalid(format!("{problem}.")),
            ("", Some(line)) => Error::invalid(format!("At line {line}: {problem}.")),
            (field, None) => Error::of_field(field, format!(": {problem}.")),
            (field, Some(line)) => Error::of_field(field, format!(" at line {line}: {problem}.")),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.at_line(None)
    }
}

/// Rewords a parser's error for a person. Drops the position, which is reported separately, and the advice and type
/// names that are meant for programmers.
fn reworded(cause: &str) -> String {
    let cause = cause.rsplit_once(" at line ").map_or(cause, |(cause, _)| cause);
    let cause = ["; use ", ", set Duplicate", "; set Duplicate"].iter().fold(cause, |cause, advice| {
        cause
            .split_once(advice)
            .filter(|(_, rest)| rest.contains(['<', '_']) || rest.contains("Policy"))
            .map_or(cause, |(cause, _)| cause)
    });
    cause.replace("invalid u32", "expected u32").replace("expected u32", "expected a whole number, without quotes")
}

struct ParseError {
    line: Option<u64>,
    cause: String,
}

/// Reads `text` as JSON if it starts with `{`, and otherwise as YAML.
fn read<T>(
    text: &str,
    duplicates: DuplicateKeyPolicy,
    seed: impl for<'de> DeserializeSeed<'de, Value = T>,
) -> Result<T, ParseError> {
    if text.trim_start().starts_with('{') {
        let mut reader = serde_json::Deserializer::from_str(text);
        let value = seed.deserialize(&mut reader).and_then(|value| reader.end().map(|()| value));
        return value
            .map_err(|cause| ParseError { line: Some(cause.line() as u64), cause: reworded(&cause.to_string()) });
    }
    let options = serde_saphyr::options! {
        strict_booleans: true,
        duplicate_keys: duplicates,
        // A snippet could quote a secret.
        with_snippet: false,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_events: 8_000_000,
            max_nodes: 4_000_000,
            max_depth: 120,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::with_deserializer_from_str_with_options(text, options, |reader| seed.deserialize(reader)).map_err(
        |cause| ParseError { line: cause.location().map(|place| place.line()), cause: reworded(&cause.to_string()) },
    )
}

/// Reads a `T`, and records in `track` the path of the field at which reading failed.
struct Tracked<'a, T> {
    track: &'a mut serde_path_to_error::Track,
    target: PhantomData<T>,
}

impl<'de, T: DeserializeOwned> DeserializeSeed<'de> for Tracked<'_, T> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<T, D::Error> {
        T::deserialize(serde_path_to_error::Deserializer::new(reader, self.track))
    }
}

/// Follows a path of field names and indexes, and fails on purpose at its end, or at the last step that exists. The
/// parser's error then tells which line that is.
#[derive(Clone, Copy)]
struct Seek<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("the faulty field")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some((step, rest)) = self.0.split_first()
            && let Some(name) = fields.next_key::<String>()?
        {
            if name == *step {
                fields.next_value_seed(Seek(rest))?
            } else {
                fields.next_value::<IgnoredAny>().map(drop)?
            }
        }
        Err(de::Error::custom("found"))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let Some((step, rest)) = self.0.split_first() {
            for _ in 0..step.parse().unwrap_or(0) {
                items.next_element::<IgnoredAny>()?;
            }
            items.next_element_seed(Seek(rest))?;
        }
        Err(de::Error::custom("found"))
    }
}

/// Any JSON value. Unlike `Value` itself, it takes an integer beyond 64 bits, as the nearest double.
pub struct Tree(pub Value);

impl<'de> de::Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(TreeVisitor).map(Self)
    }
}

struct TreeVisitor;

macro_rules! scalars {
    ($($method:ident($value:ident: $type:ty) => $converted:expr;)*) => {$(
        fn $method<E>(self, $value: $type) -> Result<Value, E> {
            Ok($converted.into())
        }
    )*};
}

impl<'de> de::Visitor<'de> for TreeVisitor {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a JSON value")
    }

    scalars! {
        visit_bool(flag: bool) => flag;
        visit_i64(number: i64) => number;
        visit_u64(number: u64) => number;
        visit_f64(number: f64) => number;
        visit_i128(number: i128) => (number as f64);
        visit_u128(number: u128) => (number as f64);
        visit_str(text: &str) => text;
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element::<Tree>().transpose()).map(|item| Ok(item?.0)).collect()
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| fields.next_entry::<String, Tree>().transpose())
            .map(|field| field.map(|(name, value)| (name, value.0)))
            .collect()
    }
}
