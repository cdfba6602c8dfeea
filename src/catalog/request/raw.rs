//! A request that a program wrote itself, by method and path. It is checked as a tool's arguments are, and its query and
//! body then pass as they are.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use indexmap::IndexMap;
use serde_json::Map;
use serde_json::value::RawValue;

use super::arguments::{self, default_place};
use super::read_back::{self, ReadBack, Sent};
use super::{HttpRequest, Occasion, Outgoing, Prepared, by_arguments, confine, fixed, json_body, query_pairs};
use super::{checked_terms, content_type, names_credential, unknown_tool, wrong};
use crate::catalog::listing::{Listing, Tool};
use crate::catalog::manifest::{Kind, Parameter, Place, ToolSpec};
use crate::catalog::media::BodyKind;
use crate::catalog::style;
use crate::catalog::terms::Terms;
use crate::error::{Code, Error, Result};
use crate::json::{check_integers, json_bytes, json_raw};
use crate::text::{percent_decoded, shortened};

/// Beside these, a provider sees only the headers that its tool declares.
const PASSED_HEADERS: [&str; 4] = ["accept", "accept-language", "content-type", "range"];

struct Raw<'a> {
    listing: &'a Listing,
    path: &'a str,
    query: &'a str,
    segments: &'a [&'a str],
    pairs: &'a [(String, String)],
    headers: &'a [(String, String)],
    body: &'a Bytes,
    occasion: Occasion,
}

pub fn prepare(
    listing: &Listing,
    method: &str,
    target: &str,
    headers: &[(String, String)],
    body: &Bytes,
    occasion: Occasion,
) -> Result<Prepared> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    if !path.starts_with('/') || target.contains('#') || path.contains('\\') {
        return Err(wrong("`path` must start with `/`, with any `#` or `\\` in it escaped"));
    }
    let pairs = query_pairs(query);
    let segments: Vec<String> = path[1..].split('/').map(percent_decoded).collect();
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    let found = method.parse::<Method>().ok().and_then(|method| listing.route(&method, &segments, &pairs));
    let (dearest, fit) =
        found.ok_or_else(|| unknown_tool(listing, &format!("tool at {method} {}.", shortened(path, 200))))?;
    let raw = Raw { listing, path, query, segments: &segments, pairs: &pairs, headers, body, occasion };
    let mut prepared = raw.prepare_for(dearest);
    // Tools may share a path, and differ in a field that each of them pins, such as `model`.
    let is_refused = |prepared: &Result<Prepared>| prepared.as_ref().is_err_and(|it| it.code == Code::InvalidArguments);
    if is_refused(&prepared) {
        let twins =
            listing.twins(dearest, fit, &segments, &pairs).into_iter().filter(|twin| listing.pins_a_field(twin));
        prepared = twins.map(|twin| raw.prepare_for(twin)).find(|other| !is_refused(other)).unwrap_or(prepared);
    }
    prepared
}

impl Raw<'_> {
    fn prepare_for(&self, tool: &Tool) -> Result<Prepared> {
        let Self { listing, body, occasion, .. } = *self;
        let spec = listing.spec(tool);
        let request_bytes = self.path.len() + self.query.len() + body.len();
        if listing.manifest().kind == Kind::Mcp {
            let arguments = json_body(body)?.unwrap_or_else(|| Map::new().into());
            return by_arguments(listing, tool, arguments, &Map::new(), request_bytes, occasion);
        }
        let mut headers = passed_headers(spec, self.headers);
        let query: Vec<_> = self.pairs.iter().filter(|(name, _)| !names_credential(listing, name)).cloned().collect();
        let sent = Sent { segments: self.segments, query: &query, headers: &headers, body };
        if read_back::steps(spec, &sent) > occasion.steps_max {
            return Err(Error::uncharged(
                Code::TooLarge,
                "The query and the form have too many values to check. Send fewer.",
            ));
        }
        let mut read = read_back::read(spec, tool, listing.shape(tool), &sent)?;
        let bills_by_arguments = listing.bills_by_arguments(tool);
        if bills_by_arguments {
            check_one_reading(&read, body)?;
            // Under another type, the provider might find other arguments in the same bytes.
            let sent_type = content_type(&headers);
            if read.is_json && sent_type.is_none_or(|sent| BodyKind::of(sent) != BodyKind::Json) {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            }
        }
        let mut request = HttpRequest {
            method: tool.method.clone(),
            path: self.path.into(),
            query: self.query.into(),
            headers,
            body: body.clone(),
        };
        let pricing = tool.pricing(occasion.now_ms);
        // An API may also take a body such as XML. At a flat price the provider can judge that one itself.
        let terms = if read.has_unread_body && !pricing.varies() {
            Terms::of_any_request(pricing.clone())
        } else {
            checked_terms(listing, tool, &mut read.arguments, request_bytes, occasion)?
        };
        // A buyer's own cookies never reach a provider, so a cookie argument is sent in the query.
        let has_cookies = || spec.parameters.values().any(|how| how.place == Place::Cookie);
        let must_move = read.has_misplaced && (bills_by_arguments || has_cookies());
        if must_move || !add_fixed(spec, tool, &read, &mut request) {
            request = rebuilt(spec, tool, &read, &request)?;
        }
        Ok(Prepared { tool: tool.place, outgoing: Outgoing::Http(confine(listing, tool, request)?), terms })
    }
}

/// Adds the tool's fixed fields to a query, a form or a JSON object, and leaves the rest as it was sent. False if one
/// belongs anywhere else.
fn add_fixed(spec: &ToolSpec, tool: &Tool, read: &ReadBack, request: &mut HttpRequest) -> bool {
    let has_fields = spec.body.as_ref().is_none_or(|body| body.argument.is_none());
    let sent_type = content_type(&request.headers);
    let is_form = sent_type.is_some_and(|sent| BodyKind::of(sent) == BodyKind::Form);
    for argument in spec.fixed.keys() {
        let default = Parameter { place: default_place(spec, tool, argument), ..Parameter::default() };
        let how = spec.parameters.get(argument).unwrap_or(&default);
        let name = how.name.as_ref().unwrap_or(argument);
        let value = &read.arguments[argument];
        let with_pairs = |sent: &str| {
            let mut pairs = Vec::new();
            style::pairs(name, value, how, &mut pairs);
            let others = sent.split('&').filter(|pair| query_pairs(pair).iter().any(|(other, _)| other != name));
            others.chain([style::query_string(&pairs, "&").as_str()]).collect::<Vec<_>>().join("&")
        };
        match how.place {
            Place::Body if has_fields && read.is_json => {
                let members = serde_json::from_slice::<IndexMap<String, &RawValue>>(&request.body);
                let Ok(mut members) = members else { return false };
                let value = json_raw(value);
                members.insert(name.clone(), &value);
                request.body = json_bytes(&members).into();
            }
            _ if value.is_object() => return false,
            Place::Query => request.query = with_pairs(&request.query),
            Place::Body if has_fields && is_form => {
                request.body = with_pairs(&String::from_utf8_lossy(&request.body)).into()
            }
            _ => return false,
        }
    }
    true
}

/// The request as a call by the tool's name would make it, so that the provider finds each argument where the hub has
/// checked it.
fn rebuilt(spec: &ToolSpec, tool: &Tool, read: &ReadBack, sent: &HttpRequest) -> Result<HttpRequest> {
    check_integers(&sent.body).map_err(wrong)?;
    let mut request = arguments::build(spec, tool, &read.arguments)?;
    let is_no_argument = |name: &HeaderName| name != CONTENT_TYPE && PASSED_HEADERS.contains(&name.as_str());
    let others = sent.headers.iter().filter(|(name, _)| is_no_argument(name));
    request.headers.extend(others.map(|(name, value)| (name.clone(), value.clone())).collect::<HeaderMap>());
    Ok(request)
}

/// Refuses a request in which the provider might read other arguments than the hub did.
fn check_one_reading(read: &ReadBack, body: &[u8]) -> Result<()> {
    if read.has_unread_body {
        return Err(wrong(
            "The price depends on the arguments, and none can be read from this body. Send a JSON object",
        ));
    }
    if read.is_json { fixed::check_unique_keys(body) } else { Ok(()) }
}

fn passed_headers(spec: &ToolSpec, sent: &[(String, String)]) -> HeaderMap {
    let allowed = spec.argument_headers().chain(PASSED_HEADERS);
    sent.iter()
        .filter(|(name, _)| allowed.clone().any(|allowed| allowed.eq_ignore_ascii_case(name)))
        .filter_map(|(name, value)| Some((name.parse::<HeaderName>().ok()?, value.parse::<HeaderValue>().ok()?)))
        .collect()
}
