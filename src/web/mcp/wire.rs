//! JSON-RPC messages with no session, in both generations of MCP: revisions that begin with `initialize`, and those in
//! which each request names its own version.

use std::borrow::Cow;

use actix_web::HttpRequest;
use rmcp::ErrorData;
use rmcp::model::{ErrorCode, ProtocolVersion, RequestId, ServerResult};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::json::{check_integers, json_bytes_sized, tree_bytes};
use crate::upstream::mcp::{CAPABILITIES_KEY, VERSION_KEY, text_of_header};
use crate::web::request::header;

/// The most that may be parsed into a tree on the thread that serves calls. Only a paid tool's arguments are larger.
pub const SMALL_TREE_MAX_BYTES: usize = 16 << 20;
const VERSION_HEADER: &str = "mcp-protocol-version";
/// The revision assumed for a request without the version header. It is also the only revision that obliges servers to
/// take batches.
const ASSUMED_VERSION: ProtocolVersion = ProtocolVersion::V_2025_03_26;

/// A JSON-RPC answer, and the HTTP status that it gets unless a stream has begun.
pub struct Reply {
    pub status: u16,
    /// Empty for a notification.
    pub body: Vec<u8>,
}

impl Reply {
    pub fn accepted() -> Self {
        Self { status: 202, body: Vec::new() }
    }
}

pub struct Request<'a> {
    pub method: Cow<'a, str>,
    pub params: Params,
    pub responder: Responder,
}

/// The parameters of every method that the hub has.
#[derive(Default)]
pub struct Params {
    pub name: Option<String>,
    /// An object.
    pub arguments: Option<Box<RawValue>>,
    pub cursor: Option<String>,
    pub protocol_version: Option<ProtocolVersion>,
    pub meta: Option<Map<String, Value>>,
    /// What `meta` takes in memory.
    pub meta_bytes: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SentParams<'a> {
    name: Option<String>,
    arguments: Option<Box<RawValue>>,
    cursor: Option<String>,
    protocol_version: Option<ProtocolVersion>,
    #[serde(rename = "_meta", borrow)]
    meta: Option<&'a RawValue>,
}

impl Params {
    fn parse(text: &str) -> Result<Self, String> {
        if !text.starts_with('{') {
            return Err("it must be an object".into());
        }
        let SentParams { name, arguments, cursor, protocol_version, meta } =
            serde_json::from_str(text).map_err(|cause| cause.to_string())?;
        let arguments_text = arguments.as_ref().map_or("{}", |arguments| arguments.get());
        if !arguments_text.starts_with('{') {
            return Err("`arguments` must be an object".into());
        }
        check_integers(arguments_text.as_bytes())?;
        let meta_bytes = meta.map_or(0, |meta| tree_bytes(meta.get().as_bytes()));
        if meta_bytes > SMALL_TREE_MAX_BYTES {
            return Err("`_meta` is too large. Put data in `arguments`".into());
        }
        let meta = meta
            .map(|meta| serde_json::from_str(meta.get()))
            .transpose()
            .map_err(|cause| format!("`_meta`: {cause}"))?;
        Ok(Self { name, arguments, cursor, protocol_version, meta, meta_bytes })
    }
}

/// Answers one request, in the form that its revision reads.
pub struct Responder {
    pub id: Option<RequestId>,
    pub version: ProtocolVersion,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    jsonrpc: Cow<'a, str>,
    #[serde(default, deserialize_with = "never_null")]
    id: Option<RequestId>,
    #[serde(borrow)]
    method: Cow<'a, str>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

fn never_null<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<RequestId>, D::Error> {
    RequestId::deserialize(reader).map(Some)
}

/// The messages of a batch, or `None` if the body is not one, or the request's revision has no batches.
pub fn batch<'a>(http: &HttpRequest, body: &'a [u8]) -> Option<Vec<&'a RawValue>> {
    let may_batch = header(http, VERSION_HEADER).is_none_or(|version| version == ASSUMED_VERSION.as_str());
    if !may_batch || !body.trim_ascii_start().starts_with(b"[") {
        return None;
    }
    let messages: Vec<&'a RawValue> = serde_json::from_slice(body).ok()?;
    if messages.is_empty() { None } else { Some(messages) }
}

/// A request, or the reply that a notification or a faulty message gets.
pub fn read<'a>(http: &HttpRequest, body: &'a [u8]) -> Result<Request<'a>, Reply> {
    let Message { id, method, params, .. } = match serde_json::from_slice::<Message<'_>>(body) {
        Ok(message) if message.jsonrpc == "2.0" && body.trim_ascii_start().starts_with(b"{") => message,
        _ => return Err(malformed(body)),
    };
    if id.is_none() {
        return Err(Reply::accepted());
    }
    let mut responder = Responder { id, version: ASSUMED_VERSION };
    let params = params.map_or_else(|| Ok(Params::default()), |params| Params::parse(params.get()));
    let params =
        params.map_err(|cause| responder.error(ErrorData::invalid_params(format!("`params`: {cause}."), None)))?;
    // `initialize` negotiates the version in its own parameters, so it is checked only if it also names one in `_meta`.
    if method != "initialize" || params.meta.as_ref().is_some_and(|meta| meta.contains_key(VERSION_KEY)) {
        responder.version = version_of(http, &method, &params).map_err(|fault| responder.error_with(400, fault))?;
    }
    Ok(Request { method, params, responder })
}

fn malformed(body: &[u8]) -> Reply {
    #[derive(Deserialize)]
    struct Identified {
        id: RequestId,
    }
    let (id, fault) = match serde_json::from_slice::<&RawValue>(body) {
        Err(cause) => (None, ErrorData::parse_error(format!("The body is not JSON: {cause}."), None)),
        Ok(_) => {
            let advice =
                r#"Send one object with "jsonrpc": "2.0", a `method`, and an `id` that is text or an integer."#;
            let message =
                serde_json::from_slice::<Identified>(body).ok().filter(|_| body.trim_ascii_start().starts_with(b"{"));
            (message.map(|message| message.id), ErrorData::invalid_request(advice, None))
        }
    };
    Responder { id, version: ASSUMED_VERSION }.error_with(400, fault)
}

/// From 2026-07-28 a request names its version in `_meta`, and its headers repeat the body, because proxies route on
/// them.
fn version_of(http: &HttpRequest, method: &str, params: &Params) -> Result<ProtocolVersion, ErrorData> {
    let meta = |key: &str| params.meta.as_ref()?.get(key);
    let named = meta(VERSION_KEY).and_then(Value::as_str);
    let in_header = header(http, VERSION_HEADER);
    if let Some(named) = named {
        check_header(http, VERSION_HEADER, named)?;
    }
    let Some(asked) = in_header.or((method == "server/discover").then_some(ProtocolVersion::LATEST.as_str())) else {
        return Ok(ASSUMED_VERSION);
    };
    let Some(version) = ProtocolVersion::KNOWN_VERSIONS.iter().find(|known| known.as_str() == asked) else {
        let versions = serde_json::json!({ "requested": asked, "supported": ProtocolVersion::KNOWN_VERSIONS });
        return Err(ErrorData::new(
            ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
            "Unsupported protocol version",
            Some(versions),
        ));
    };
    if !version.has_initialize() {
        if named.is_none() || !meta(CAPABILITIES_KEY).is_some_and(Value::is_object) {
            return Err(ErrorData::invalid_params(
                format!("`_meta` needs `{VERSION_KEY}` and `{CAPABILITIES_KEY}`."),
                None,
            ));
        }
        check_header(http, "mcp-method", method)?;
        if method == "tools/call"
            && let Some(name) = &params.name
        {
            check_header(http, "mcp-name", name)?;
        }
    }
    Ok(version.clone())
}

fn check_header(http: &HttpRequest, name: &str, expected: &str) -> Result<(), ErrorData> {
    let is_single = http.headers().get_all(name).len() == 1;
    if is_single && header(http, name).and_then(text_of_header).is_some_and(|sent| sent == expected) {
        return Ok(());
    }
    let message = format!("The header `{name}` must be sent once, with the value that the body has.");
    Err(ErrorData::new(ErrorCode::HEADER_MISMATCH, message, None))
}

#[derive(Serialize)]
struct Envelope<'a, T> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: &'a Option<RequestId>,
    #[serde(flatten)]
    outcome: Outcome<T>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Outcome<T> {
    Result(T),
    Error(T),
}

impl Responder {
    pub fn is_stateless(&self) -> bool {
        !self.version.has_initialize()
    }

    pub fn result_type(&self) -> Option<&'static str> {
        self.is_stateless().then_some("complete")
    }

    fn reply(&self, status: u16, outcome: Outcome<impl Serialize>, expected_bytes: usize) -> Reply {
        Reply { status, body: json_bytes_sized(&Envelope { jsonrpc: "2.0", id: &self.id, outcome }, expected_bytes) }
    }

    /// For a result that is already in this revision's form.
    pub fn result(&self, result: impl Serialize, expected_bytes: usize) -> Reply {
        self.reply(200, Outcome::Result(result), expected_bytes)
    }

    pub fn standard(&self, mut result: ServerResult) -> Reply {
        if self.is_stateless() {
            result.fill_missing_result_type();
            result.fill_missing_cache_hints();
        } else {
            result.strip_result_type_for_legacy_peer();
            result.strip_cache_hints_for_legacy_peer();
        }
        self.result(result, 4096)
    }

    pub fn error(&self, fault: ErrorData) -> Reply {
        let status = if self.is_stateless() && fault.code == ErrorCode::METHOD_NOT_FOUND { 404 } else { 200 };
        self.error_with(status, fault)
    }

    pub fn revoked(&self) -> Reply {
        self.error_with(401, ErrorData::invalid_request("This token was revoked. Sign in again.", None))
    }

    fn error_with(&self, status: u16, fault: ErrorData) -> Reply {
        self.reply(status, Outcome::Error(fault), 256)
    }
}

#[cfg(test)]
mod tests {
    use super::Params;

    #[test]
    fn only_an_integer_past_64_bits_is_refused() {
        let is_taken = |number: &str| {
            let text = r#"{"arguments":{"ids":[{"id":NUMBER}]}}"#.replace("NUMBER", number);
            Params::parse(&text).is_ok()
        };
        assert!(is_taken("18446744073709551615"));
        assert!(is_taken("1e30"));
        assert!(!is_taken("18446744073709551616"));
    }
}
