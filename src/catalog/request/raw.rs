//! A request that a program wrote itself, by method and path. It is checked as a tool's arguments are, and its query and
//! body then pass as they are.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde_json::Map;

use super::read_back::{self, ReadBack, Sent};
use super::{HttpRequest, Occasion, Outgoing, Prepared, by_arguments, confine, fixed, json_body, query_pairs};
use super::{checked_terms, unknown_tool, wrong};
use crate::catalog::listing::{Listing, Tool};
use crate::catalog::manifest::{Kind, ToolSpec};
use crate::catalog::media::BodyKind;
use crate::error::{Code, Result};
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
        let sent = Sent { segments: self.segments, query: self.pairs, headers: &headers, body };
        let mut read = read_back::read(spec, tool, listing.shape(tool), &sent)?;
        if listing.bills_by_arguments(tool) {
            check_one_reading(&read, body)?;
            // Under another type, the provider might find other arguments in the same bytes.
            let sent_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
            if read.is_json && sent_type.is_none_or(|sent| BodyKind::of(sent) != BodyKind::Json) {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            }
        }
        // Such a request is built anew, so that the provider finds each argument where the hub has checked it.
        if !spec.fixed.is_empty() || read.has_misplaced && listing.bills_by_arguments(tool) {
            let mut prepared = by_arguments(listing, tool, read.arguments, &Map::new(), request_bytes, occasion)?;
            if let Outgoing::Http(request) = &mut prepared.outgoing {
                let is_no_argument =
                    |name: &HeaderName| name != CONTENT_TYPE && PASSED_HEADERS.contains(&name.as_str());
                let others = headers.iter().filter(|(name, _)| is_no_argument(name));
                request
                    .headers
                    .extend(others.map(|(name, value)| (name.clone(), value.clone())).collect::<HeaderMap>());
            }
            return Ok(prepared);
        }
        let terms = checked_terms(listing, tool, &mut read.arguments, request_bytes, occasion)?;
        let request = HttpRequest {
            method: tool.method.clone(),
            path: self.path.into(),
            query: self.query.into(),
            headers,
            body: body.clone(),
        };
        Ok(Prepared { tool: tool.place, outgoing: Outgoing::Http(confine(listing, tool, request)?), terms })
    }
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
