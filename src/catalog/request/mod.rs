//! Turns what a buyer asked for into the request for the provider. No input can make the request reach a tool other
//! than the one that the buyer is charged for.

mod arguments;
mod body;
mod fixed;
mod raw;
mod read_back;

use std::borrow::Cow;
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
use super::media::BodyKind;
use super::model;
use super::route::is_dots;
use super::style::scalar;
use super::terms::Terms;
use crate::digest::Digest;
use crate::error::{Code, Error, Result, suggestion};
use crate::json::{canonical_text, json_bytes, json_raw, json_text, long_integers, parse_tree, tree_bytes};
use crate::money::Amount;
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

/// What preparing a request depends on, beside the request and the service.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub now_ms: i64,
    /// A check that would take more steps gives `too_large`.
    pub steps_max: u64,
    /// What the buyer can afford, once that is known to be less than the request might cost.
    pub budget: Option<Amount>,
}

impl Occasion {
    pub fn at(now_ms: i64) -> Self {
        Self { now_ms, steps_max: STEPS_MAX, budget: None }
    }
}

pub struct Prepared {
    /// The tool's index in the listing.
    pub tool: usize,
    pub outgoing: Outgoing,
    pub terms: Terms,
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

    /// The `fingerprint`, with the headers that choose a reply's form. With no key, only these tell a retry from a request
    /// for the same thing in another language.
    pub fn variant(&self, fingerprint: Digest) -> Digest {
        let Self::Route { headers, .. } = self else { return fingerprint };
        let value_of = |wanted: &str| headers.iter().find(|(name, _)| name == wanted).map_or("", |(_, value)| value);
        Digest::of_parts(&[
            &fingerprint.hex(),
            value_of("accept"),
            value_of("accept-language"),
            value_of("content-type"),
        ])
    }

    /// Roughly the memory that the arguments take while they are checked.
    pub fn tree_bytes(&self) -> usize {
        let is_form =
            |(name, value): &(String, String)| name == "content-type" && BodyKind::of(value) == BodyKind::Form;
        match self {
            Self::Route { headers, body, .. } if headers.iter().any(is_form) => {
                tree_bytes(&Cow::from(percent_encoding::percent_decode(body)))
            }
            _ => tree_bytes(self.payload()),
        }
    }

    /// Finds the tool, checks the input, builds the request and prices it.
    pub fn prepare(&self, listing: &Listing, occasion: Occasion) -> Result<Prepared> {
        match self {
            Self::Tool { name, meta, .. } => {
                let tool = listing.tool(name).ok_or_else(|| {
                    let hint = suggestion(name, listing.manifest().tools.iter().map(|tool| tool.name.as_str()));
                    if name.is_empty() {
                        return wrong("`tool` is missing. Name one of the service's tools");
                    }
                    unknown_tool(listing, &format!("tool `{}`.{hint}", crate::text::shortened(name, 80)))
                })?;
                let arguments = parse_tree(self.payload())
                    .map_err(|cause| wrong(format_args!("The arguments cannot be read: {cause}")))?;
                by_arguments(listing, tool, arguments, meta, self.payload().len(), occasion)
            }
            Self::Route { method, path, headers, body } if listing.manifest().kind == Kind::Llm => {
                model::prepare_route(listing, method, path, headers, body, occasion)
            }
            Self::Route { method, path, headers, body } => raw::prepare(listing, method, path, headers, body, occasion),
        }
    }
}

fn by_arguments(
    listing: &Listing,
    tool: &Tool,
    mut arguments: Value,
    meta: &Map<String, Value>,
    request_bytes: usize,
    occasion: Occasion,
) -> Result<Prepared> {
    let spec = listing.spec(tool);
    if let Some(model) = &spec.model {
        listing.check_arguments(tool, &arguments, occasion.steps_max)?;
        return model::prepare_tool(tool, model, arguments, request_bytes, occasion);
    }
    let terms = checked_terms(listing, tool, &mut arguments, request_bytes, occasion)?;
    let outgoing = if listing.manifest().kind == Kind::Mcp {
        let name = spec.upstream_name.as_ref().unwrap_or(&spec.name);
        Outgoing::Mcp(ToolCall {
            params: json!({ "name": name, "_meta": meta }),
            arguments: json_raw(&arguments),
            marked: marked_arguments(&spec.parameters, &arguments),
        })
    } else {
        Outgoing::Http(confine(listing, tool, arguments::build(spec, tool, &arguments)?)?)
    };
    Ok(Prepared { tool: tool.place, outgoing, terms })
}

/// Adds the tool's fixed fields to the arguments, checks them, and prices them. Every route goes through here.
fn checked_terms(
    listing: &Listing,
    tool: &Tool,
    arguments: &mut Value,
    request_bytes: usize,
    occasion: Occasion,
) -> Result<Terms> {
    let spec = listing.spec(tool);
    let shape = listing.shape(tool);
    let fix = |arguments: &mut Value, declared: bool| {
        let Value::Object(sent) = arguments else { return Ok(()) };
        let mut fields = spec.fixed.iter().filter(|(name, _)| shape.property(name).is_some() == declared);
        fields.try_for_each(|(name, value)| fixed::apply(sent, name, value))
    };
    if let Some(sent) = arguments.as_object().filter(|_| listing.bills_by_arguments(tool)) {
        let known = shape.properties().map(|(name, _)| name).chain(spec.fixed.keys().map(String::as_str));
        fixed::check_letter_case(sent, known)?;
        fixed::check_nested_letter_case(sent, shape)?;
        fixed::check_providers_names(sent, spec, shape)?;
    }
    // The schema may require a fixed field that it declares, and may forbid one that it does not.
    fix(arguments, true)?;
    listing.check_arguments(tool, arguments, occasion.steps_max)?;
    fix(arguments, false)?;
    let sent = |name: &str| {
        let value = if name.starts_with('/') { arguments.pointer(name) } else { arguments.get(name) };
        value.filter(|value| !value.is_null())
    };
    let default = |name: &str| shape.argument(name)?.default_value();
    Terms::of_request(tool.pricing(occasion.now_ms).clone(), request_bytes, sent, default)
}

pub(super) fn json_body(body: &[u8]) -> Result<Option<Value>> {
    let parsed = (!body.is_empty()).then(|| parse_tree(body));
    parsed.transpose().map_err(|cause| wrong(format_args!("The body is not JSON: {cause}")))
}

pub(super) fn unknown_tool(listing: &Listing, what: &str) -> Error {
    Error::uncharged(Code::UnknownTool, format!("`{}` has no {what} `describe_service` lists its tools.", listing.id()))
}

pub(super) fn wrong(problem: impl std::fmt::Display) -> Error {
    Error::uncharged(Code::InvalidArguments, format!("{problem}."))
}

fn content_type(headers: &HeaderMap) -> Option<&str> {
    headers.get(http::header::CONTENT_TYPE)?.to_str().ok()
}

fn query_pairs(query: &str) -> Vec<(String, String)> {
    url::form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

/// Whether the provider would take a query parameter of this name for its credential.
fn names_credential(listing: &Listing, sent: &str) -> bool {
    let Some(Credential::Query(credential)) = &listing.credential else { return false };
    let name = percent_decoded(credential.split('=').next().unwrap_or_default());
    sent.split('[').next().is_some_and(|sent| sent.eq_ignore_ascii_case(&name))
}

/// Keeps a request within its tool. Drops any query parameter that would replace the provider's credential, adds the
/// tool's fixed query, and refuses a path that the provider could read as another tool's.
fn confine(listing: &Listing, tool: &Tool, mut request: HttpRequest) -> Result<HttpRequest> {
    let mut pairs = query_pairs(&request.query);
    if matches!(listing.credential, Some(Credential::Query(_))) {
        let replaces = |pair: &&str| query_pairs(pair).iter().any(|(sent, _)| names_credential(listing, sent));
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
