//! SHA-256, and the RFC 8785 form in which JSON is hashed.

use std::io::Write;

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::from_slice(aws_lc_rs::digest::digest(&SHA256, bytes).as_ref())
    }

    /// Hashes each part with its length, so that no two lists of parts collide.
    pub fn of_parts(parts: &[&str]) -> Self {
        let mut context = Context::new(&SHA256);
        for part in parts {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part.as_bytes());
        }
        context.into()
    }

    pub fn of_json(value: &Value) -> Self {
        Self::of(&canonical_json(value))
    }

    pub fn hasher() -> Context {
        Context::new(&SHA256)
    }

    pub fn from_slice(bytes: &[u8]) -> Self {
        Self(std::array::from_fn(|index| bytes[index]))
    }

    pub fn hex(&self) -> String {
        const_hex::encode(self.0)
    }

    pub fn leading_bits(&self) -> u128 {
        u128::from_be_bytes(std::array::from_fn(|index| self.0[index]))
    }
}

impl From<Context> for Digest {
    fn from(context: Context) -> Self {
        Self::from_slice(context.finish().as_ref())
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(const_hex::Buffer::<32>::new().format(&self.0))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const_hex::deserialize(deserializer).map(Self)
    }
}

/// Serialises one of our own types, none of which can fail to.
pub fn json_bytes(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    serde_json::to_writer(&mut bytes, value).expect("the type has only string keys");
    bytes
}

pub fn json_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the type has only string keys")
}

pub fn json_value(value: &impl Serialize) -> Value {
    serde_json::to_value(value).expect("the type has only string keys")
}

pub fn canonical_json(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    Canonical(value)
        .serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, EcmaScriptNumbers))
        .expect("JSON serialises into memory");
    bytes
}

/// A value with its keys in UTF-16 order and every number as a double.
struct Canonical<'a>(&'a Value);

impl Serialize for Canonical<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Number(number) => serializer.serialize_f64(number.as_f64().unwrap_or_default()),
            Value::Array(items) => serializer.collect_seq(items.iter().map(Canonical)),
            Value::Object(fields) => {
                let mut sorted: Vec<_> = fields.iter().map(|(name, value)| (name, Canonical(value))).collect();
                sorted.sort_unstable_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
                serializer.collect_map(sorted)
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

struct EcmaScriptNumbers;

impl serde_json::ser::Formatter for EcmaScriptNumbers {
    fn write_f64<W: ?Sized + Write>(&mut self, out: &mut W, number: f64) -> std::io::Result<()> {
        out.write_all(ryu_js::Buffer::new().format(number).as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn canonical_form_sorts_by_utf16_and_prints_numbers_as_javascript_does() {
        let value = serde_json::from_str(r#"{"\ufb33":1.0,"😀":[1e21,0.10,-0.0,1e-7],"a":"\u000f\n/"}"#).unwrap();
        let expected = "{\"a\":\"\\u000f\\n/\",\"😀\":[1e+21,0.1,0,1e-7],\"\u{fb33}\":1}";
        assert_eq!(String::from_utf8(canonical_json(&value)).unwrap(), expected);
    }
}
