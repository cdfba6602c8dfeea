//! Turns what a buyer asked for into the request for the provider. No input can make the request reach a tool other
//! than the one that the buyer is charged for.

mod arguments;
mod body;
mod raw;

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderMap, Method};
use indexmap::IndexMap;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

pub use super::checker::{BRIEF_STEPS_MAX, STEPS_MAX};
use super::credential::Credential;
use super::listing::{Listing, Tool};
use super::manifest::{Kind, Parameter};
use super::route::is_dots;
use super::style::scalar;
use crate::digest::Digest;
use crate::error::{Code, Error, Result, suggestion};
use crate::json::{canonical_text, json_bytes, json_raw, json_text, long_integers};
use crate::text::percent_decoded;

pub const REQUEST_MAX_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    /// `meta` is the `_meta` that an MCP provider receives.
    Tool { name: String, arguments: Arguments, meta: Map<String, Value> },
    /// `path` is escaped, and includes any query.
    Route { method: String, path: String, headers: Vec<(String, String)>, body: Bytes },
}

/// A tool's arguments, as JSON text. A tree of them can be fifty times as large, so one is made only to check them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Value", into = "String")]
pub struct Arguments(Box<str>);

impl From<Value> for Arguments {
    /// A string is how arguments are stored. Version 0.1.0 stored the object itself.
    fn from(value: Value) -> Self {
        Self(if let Value::String(text) = value { text } else { json_text(&value) }.into())
    }
}

impl From<Box<RawValue>> for Arguments {
    fn from(json: Box<RawValue>) -> Self {
        Self(json.into())
    }
}

impl From<Map<String, Value>> for Arguments {
    fn from(arguments: Map<String, Value>) -> Self {
        Self(json_text(&arguments).into())
    }
}

impl From<Arguments> for String {
    fn from(arguments: Arguments) -> Self {
        arguments.0.into()
    }
}

#[derive(Clone, Debug)]
pub enum Outgoing {
    Http(HttpRequest),
    Mcp(ToolCall),
}

#[derive(Clone, Debug)]
pub struct ToolCall {
    /// The parameters of a `tools/call`, but for its arguments.
    pub params: Value,
    pub arguments: Box<RawValue>,
    /// The arguments that the server wants repeated in headers, by the headers' names.
    pub marked: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: Method,
    /// Escaped, and relative to the tool's base URL.
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// The arguments that `marks` names, as text, each with the name of its header.
pub fn marked_arguments(marks: &IndexMap<String, Parameter>, arguments: &Value) -> Vec<(String, String)> {
    let marked = marks.iter().filter_map(|(argument, how)| {
        let value = arguments.get(argument).or_else(|| arguments.pointer(argument)).filter(|value| !value.is_null())?;
        Some((how.name.clone()?, scalar(value).to_string()))
    });
    marked.collect()
}

impl Target {
    /// The arguments, or the body.
    pub fn payload(&self) -> &[u8] {
        match self {
            Self::Tool { arguments, .. } => arguments.0.as_bytes(),
            Self::Route { body, .. } => body,
        }
    }

    /// The `requestHash` of a receipt.
    pub fn hash(&self, service: &str) -> Digest {
        match self {
            Self::Tool { name, .. } => {
                let arguments = canonical_text(self.payload()).unwrap_or_else(|| self.payload().into());
                let rest = json_bytes(&BTreeMap::from([("serviceId", service), ("tool", name)]));
                Digest::of(&[br#"{"arguments":"#, &arguments[..], b",", &rest[1..]].concat())
            }
            Self::Route { method, path, body, .. } => {
                let body_hash = Digest::of_json_text(body).unwrap_or_else(|| Digest::of(body)).hex();
                let fields = [("bodyHash", &*body_hash), ("method", method), ("path", path), ("serviceId", service)];
                Digest::of(&json_bytes(&BTreeMap::from(fields)))
            }
        }
    }

    /// Identifies a request, so that a retry can be told from a different request with the same idempotency key. It is
    /// the receipt's `hash` plus two things which that leaves out: the headers that select the reply, and the last
    /// digits of integers that are too long for RFC 8785 to keep.
    pub fn fingerprint(&self, hash: Digest, listing: Option<&Listing>) -> Digest {
        let mut extras = Vec::new();
        if let Self::Route { headers, .. } = self {
            let selects = |name: &str| name == "range" || listing.is_some_and(|it| it.argument_headers.contains(name));
            extras.extend(
                headers.iter().filter(|(name, _)| selects(name)).map(|(name, value)| format!("{name}:{value}")),
            );
        }
        let is_inexact = |digits: &&str| {
            let whole = digits.parse::<i64>().map(i128::from).or_else(|_| digits.parse::<u64>().map(i128::from));
            whole.is_ok_and(|whole| whole.abs() > 1 << 53)
        };
        let inexact: Vec<_> = long_integers(self.payload()).filter(is_inexact).map(str::to_owned).collect();
        if !inexact.is_empty() && serde_json::from_slice::<IgnoredAny>(self.payload()).is_ok() {
            extras.extend(inexact);
        }
        extras.sort_unstable();
        if extras.is_empty() { hash } else { Digest::of_parts(&[&hash.hex(), &extras.join("\n")]) }
    }

    /// Finds the tool, checks the input and builds the request. Returns the tool's index in the listing.
    ///
    /// It gives `too_large` if the check would take more than `steps_max`.
    pub fn prepare(&self, listing: &Listing, steps_max: u64) -> Result<(usize, Outgoing)> {
        let (tool, outgoing) = match self {
            Self::Tool { name, meta, .. } => {
                let tool = listing.tool(name).ok_or_else(|| {
                    let hint = suggestion(name, listing.manifest().tools.iter().map(|tool| tool.name.as_str()));
                    if name.is_empty() {
                        return wrong("`tool` is missing. Name one of the service's tools");
                    }
                    unknown_tool(listing, &format!("tool `{}`.{hint}", crate::text::shortened(name, 80)))
                })?;
                let arguments = serde_json::from_slice(self.payload())
                    .map_err(|cause| wrong(format_args!("The arguments cannot be read: {cause}")))?;
                (tool, by_arguments(listing, tool, &arguments, meta, steps_max)?)
            }
            Self::Route { method, path, headers, body } => {
                raw::prepare(listing, method, path, headers, body, steps_max)?
            }
        };
        Ok((tool.place, outgoing))
    }
}

fn by_arguments(
    listing: &Listing,
    tool: &Tool,
    arguments: &Value,
    meta: &Map<String, Value>,
    steps_max: u64,
) -> Result<Outgoing> {
    let spec = listing.spec(tool);
    listing.check_arguments(tool, arguments, steps_max)?;
    if listing.manifest().kind == Kind::Mcp {
        let name = spec.upstream_name.as_ref().unwrap_or(&spec.name);
        return Ok(Outgoing::Mcp(ToolCall {
            params: json!({ "name": name, "_meta": meta }),
            arguments: json_raw(arguments),
            marked: marked_arguments(&spec.parameters, arguments),
        }));
    }
    confine(listing, tool, arguments::build(spec, tool, arguments)?).map(Outgoing::Http)
}

fn unknown_tool(listing: &Listing, what: &str) -> Error {
    Error::uncharged(Code::UnknownTool, format!("`{}` has no {what} `describe_service` lists its tools.", listing.id()))
}

fn wrong(problem: impl std::fmt::Display) -> Error {
    Error::uncharged(Code::InvalidArguments, format!("{problem}."))
}

fn query_pairs(query: &str) -> Vec<(String, String)> {
    url::form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

/// Keeps a request within its tool. Drops any query parameter that would replace the provider's credential, adds the
/// tool's fixed query, and refuses a path that the provider could read as another tool's.
fn confine(listing: &Listing, tool: &Tool, mut request: HttpRequest) -> Result<HttpRequest> {
    let mut pairs = query_pairs(&request.query);
    if let Some(Credential::Query(credential)) = &listing.credential {
        let name = percent_decoded(credential.split('=').next().unwrap_or_default());
        let replaces = |pair: &&str| {
            query_pairs(pair)
                .iter()
                .any(|(sent, _)| sent.split('[').next().is_some_and(|sent| sent.eq_ignore_ascii_case(&name)))
        };
        request.query = request.query.split('&').filter(|pair| !replaces(pair)).collect::<Vec<_>>().join("&");
    }
    for pair @ (name, value) in &tool.template.fixed_query {
        if pairs.iter().any(|(sent, other)| sent == name && other != value) {
            return Err(wrong(format_args!("`{name}` is fixed by the provider. Leave it out")));
        }
        if !pairs.contains(pair) {
            url::form_urlencoded::Serializer::for_suffix(&mut request.query, 0).append_pair(name, value);
            pairs.push(pair.clone());
        }
    }
    check_path(listing, tool, &request, &pairs)?;
    Ok(request)
}

/// Servers differ on whether an escaped slash separates segments, and on whether they drop `;parameters`. So the path
/// is read both ways, and neither reading may fit another tool better than this one.
fn check_path(listing: &Listing, tool: &Tool, request: &HttpRequest, pairs: &[(String, String)]) -> Result<()> {
    let as_sent: Vec<String> = request.path[1..].split('/').map(percent_decoded).collect();
    let as_sent: Vec<&str> = as_sent.iter().map(String::as_str).collect();
    let split: Vec<&str> = as_sent.iter().flat_map(|segment| segment.split(['/', '\\'])).collect();
    if split.iter().any(|segment| is_dots(segment) || segment.contains(char::is_control)) {
        return Err(wrong(
            "A path argument may not be `.` or `..`, or hold them between slashes, or hold control characters",
        ));
    }
    let bare: Vec<&str> =
        split.iter().filter_map(|segment| segment.split(';').next()).filter(|segment| !segment.is_empty()).collect();
    let own_fit = tool.template.fit(&as_sent, pairs);
    for reading in [&as_sent, &bare].into_iter().take(if bare == as_sent { 1 } else { 2 }) {
        let own_fit = if reading.len() == as_sent.len() { own_fit } else { None };
        // A reading that differs only by dropping the trailing slash does not count as a different path.
        let only_trailing = reading.len() + 1 == as_sent.len() && as_sent.last() == Some(&"");
        if let Some((other, fit)) = listing.route(&request.method, reading, pairs)
            && Some(fit) > own_fit
            && other.place != tool.place
            && !only_trailing
        {
            return Err(wrong(format_args!(
                "These arguments lead to the tool `{}`. Call that tool instead",
                listing.spec(other).name
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::Target;

    #[test]
    fn long_integers_with_the_same_hash_have_different_fingerprints() {
        let call =
            |id: u64| Target::Tool { name: "get".into(), arguments: json!({ "ids": [id] }).into(), meta: Map::new() };
        let first = call(1 << 60);
        let second = call((1 << 60) + 1);
        let hash = first.hash("acme_orders");
        assert_eq!(second.hash("acme_orders"), hash);
        assert_ne!(first.fingerprint(hash, None), second.fingerprint(hash, None));
    }
}
