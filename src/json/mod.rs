//! JSON helpers. Our own types cannot fail to serialise, so these functions return no errors. `canonical` writes the
//! form in which JSON is hashed.

mod canonical;
mod lenient;
mod sized;
mod text;

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub use self::canonical::{canonical_json, canonical_object, canonical_text};
pub use self::lenient::parse_leniently;
pub use self::sized::parse_tree;
pub use self::text::{check_integers, document_tree_bytes, long_integers, tree_bytes};
use crate::error::{Error, Result};

pub fn json_bytes(value: &impl Serialize) -> Vec<u8> {
    json_bytes_sized(value, 512)
}

/// For a caller that knows roughly how large the JSON will be. That saves growing the buffer, which copies it.
pub fn json_bytes_sized(value: &impl Serialize, expected_bytes: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(expected_bytes);
    serde_json::to_writer(&mut bytes, value).expect("the type has only string keys");
    bytes
}

pub fn json_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the type has only string keys")
}

pub fn json_raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("the type has only string keys")
}

pub fn json_value(value: &impl Serialize) -> Value {
    serde_json::to_value(value).expect("the type has only string keys")
}

/// How many arrays and objects are nested in `value`. A scalar has depth zero.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Reads a record that the hub itself stored.
pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|cause| Error::internal(format_args!("unreadable record: {cause}")))
}

/// Writes a record for storing.
pub fn encode(record: &impl Serialize) -> bytes::Bytes {
    json_bytes(record).into()
}
