//! A provider's reply, as the buyer may see it.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::Value;
use serde_json::value::RawValue;

use super::client::REPLY_COPIES;
use crate::catalog::credential::Redactor;
use crate::catalog::media::BodyKind;
use crate::digest::Digest;
use crate::json::{canonical_object, json_bytes, tree_bytes};
use crate::x402::meta;

/// The parts of a tool's result that its receipt covers.
const COVERED_FIELDS: [&str; 2] = ["content", "structuredContent"];
/// No other header of a provider reaches a buyer.
const SAFE_HEADERS: [&str; 9] = [
    "content-type",
    "content-language",
    "content-disposition",
    "content-encoding",
    "content-range",
    "accept-ranges",
    "etag",
    "last-modified",
    "retry-after",
];

#[derive(Clone, Debug)]
pub enum Reply {
    Http(HttpReply),
    /// A tool's result.
    Mcp(Value),
}

#[derive(Clone, Debug)]
pub struct HttpReply {
    pub status: StatusCode,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Bytes,
    /// The hash of the body's RFC 8785 form, if it is declared as JSON and parses.
    json_hash: Option<Digest>,
}

/// The status, or zero for a tool's result, then the headers and the body.
type Stored = (u16, Vec<(String, Bytes)>, Bytes);

impl HttpReply {
    pub fn new(status: StatusCode, headers: &HeaderMap, body: Bytes, redactor: &Redactor) -> Self {
        let safe = headers.iter().filter(|(name, _)| SAFE_HEADERS.contains(&name.as_str()));
        let redacted = |value: &HeaderValue| {
            HeaderValue::from_maybe_shared(redactor.bytes(Bytes::copy_from_slice(value.as_bytes()))).ok()
        };
        let headers = safe.filter_map(|(name, value)| Some((name.clone(), redacted(value)?))).collect();
        Self { status, headers, body: Bytes::new(), json_hash: None }.with_body(redactor.bytes(body))
    }

    pub fn with_body(self, body: Bytes) -> Self {
        let is_json = self.media_type().is_none_or(|media_type| BodyKind::of(media_type) == BodyKind::Json);
        Self { json_hash: is_json.then(|| Digest::of_json_text(&body)).flatten(), body, ..self }
    }

    pub fn json(&self) -> Option<Value> {
        self.json_hash.and_then(|_| serde_json::from_slice(&self.body).ok())
    }

    /// As the provider wrote it, but for its line breaks and indents: no string can hold those unescaped.
    pub fn json_on_one_line(&self) -> Option<Box<RawValue>> {
        let text = self.json_hash.and_then(|_| str::from_utf8(&self.body).ok())?;
        let ends = memchr::memchr2_iter(b'\n', b'\r', &self.body).chain([text.len()]);
        let lines = ends.scan(0, |start, end| Some(text[std::mem::replace(start, end)..end].trim_ascii()));
        RawValue::from_string(lines.collect()).ok()
    }

    pub fn media_type(&self) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name == CONTENT_TYPE)?.1.to_str().ok()
    }
}

impl Reply {
    /// Keeps what a buyer may see of a tool's result: no protocol fields, and nothing that poses as the hub's.
    pub fn of_tool(mut result: Value) -> Self {
        if let Value::Object(fields) = &mut result {
            fields.retain(|name, _| ["content", "structuredContent", "isError", "_meta"].contains(&name.as_str()));
            if let Some(Value::Object(keys)) = fields.get_mut("_meta") {
                keys.retain(|key, _| !is_reserved_meta(key));
            }
        }
        Self::Mcp(result)
    }

    /// The `replyHash` of a receipt. For a tool's result it covers `content` and `structuredContent`.
    pub fn hash(&self) -> Digest {
        match self {
            Self::Http(reply) => reply.json_hash.unwrap_or_else(|| Digest::of(&reply.body)),
            Self::Mcp(result) => {
                let covered = COVERED_FIELDS.into_iter().filter_map(|name| Some((name, result.get(name)?)));
                Digest::of(&canonical_object(covered))
            }
        }
    }

    /// A tool's result, with only the parts that its receipt covers.
    pub fn covered(mut result: Value) -> Value {
        let field = |name: &str| Some((name.to_owned(), result.get_mut(name)?.take()));
        Value::Object(COVERED_FIELDS.into_iter().filter_map(field).collect())
    }

    pub fn to_stored(&self) -> Bytes {
        let stored: Stored = match self {
            Self::Http(HttpReply { status, headers, body, .. }) => {
                let headers =
                    headers.iter().map(|(name, value)| (name.to_string(), Bytes::copy_from_slice(value.as_bytes())));
                (status.as_u16(), headers.collect(), body.clone())
            }
            Self::Mcp(result) => (0, Vec::new(), json_bytes(result).into()),
        };
        rmp_serde::to_vec(&stored).expect("a tuple serialises into memory").into()
    }

    /// What it takes to read a stored reply and send it again.
    pub fn memory_for_stored(stored: &[u8]) -> usize {
        // MessagePack puts the status right after the start of the tuple.
        let is_tools_result = stored.get(1) == Some(&0);
        let json = memchr::memchr(b'{', stored).filter(|_| is_tools_result).map_or(&[][..], |start| &stored[start..]);
        REPLY_COPIES * stored.len() + tree_bytes(json)
    }

    pub fn from_stored(bytes: &[u8]) -> Option<Self> {
        let (status, headers, body): Stored = rmp_serde::from_slice(bytes).ok()?;
        let Ok(status) = StatusCode::from_u16(status) else { return serde_json::from_slice(&body).ok().map(Self::Mcp) };
        let headers = headers
            .into_iter()
            .filter_map(|(name, value)| Some((name.parse().ok()?, HeaderValue::from_maybe_shared(value).ok()?)));
        Some(Self::Http(
            HttpReply { status, headers: headers.collect(), body: Bytes::new(), json_hash: None }.with_body(body),
        ))
    }
}

/// Keys of `_meta` that belong to one hop, and so never cross the hub in either direction.
pub fn is_reserved_meta(key: &str) -> bool {
    [meta::PREFIX, "io.modelcontextprotocol/", "stallage/", "org.paymentauth/"]
        .iter()
        .any(|prefix| key.starts_with(prefix))
}
