//! A request that a program wrote itself, by method and path: its query and body pass as they are.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde_json::{Map, Value};

use super::{HttpRequest, Outgoing, by_arguments, confine, query_pairs, unknown_tool, wrong};
use crate::catalog::listing::{Listing, Tool};
use crate::catalog::manifest::{Kind, ToolSpec};
use crate::catalog::media::BodyKind;
use crate::catalog::schema::UrlShape;
use crate::error::Result;
use crate::text::{percent_decoded, shortened};

/// Beside these, a provider sees only the headers that its tool declares.
const PASSED_HEADERS: [&str; 4] = ["accept", "accept-language", "content-type", "range"];

pub fn prepare<'a>(
    listing: &'a Listing,
    method: &str,
    target: &str,
    sent_headers: &[(String, String)],
    body: &Bytes,
    steps_max: u64,
) -> Result<(&'a Tool, Outgoing)> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    if !path.starts_with('/') || target.contains('#') || path.contains('\\') {
        return Err(wrong("`path` must start with `/`, with any `#` or `\\` in it escaped"));
    }
    let pairs = query_pairs(query);
    let segments: Vec<String> = path[1..].split('/').map(percent_decoded).collect();
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    let found = method.parse::<Method>().ok().and_then(|method| listing.route(&method, &segments, &pairs));
    let (tool, _) =
        found.ok_or_else(|| unknown_tool(listing, &format!("tool at {method} {}.", shortened(path, 200))))?;
    let spec = listing.spec(tool);
    if listing.manifest().kind == Kind::Mcp {
        let arguments = json_body(body)?.unwrap_or_else(|| Map::new().into());
        return Ok((tool, by_arguments(listing, tool, &arguments, &Map::new(), steps_max)?));
    }
    let headers = passed_headers(spec, sent_headers);
    // The request is checked against the schema only if the tool uses the default encoding. Other encodings and styles
    // cannot be read back into arguments, so the provider checks those, and the buyer pays nothing if it refuses.
    if spec.parameters.is_empty() && spec.body.is_none() {
        let kind = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).map(BodyKind::of);
        // Many servers parse a body as JSON whatever its `Content-Type` says, so that is tried for every type.
        let parsed =
            if kind.is_none_or(|kind| kind == BodyKind::Json) { Some(json_body(body)?) } else { json_body(body).ok() };
        let in_form = if parsed.is_none() && kind == Some(BodyKind::Form) {
            query_pairs(&String::from_utf8_lossy(body))
        } else {
            Vec::new()
        };
        if parsed.is_some() || !in_form.is_empty() {
            let in_path = tool.template.placeholders().zip(tool.template.capture(&segments).unwrap_or_default());
            let in_query = pairs.iter().filter(|pair| !tool.template.fixed_query.contains(pair)).chain(&in_form);
            if let Some(arguments) = arguments_of(listing, tool, in_path, in_query, parsed.flatten())? {
                listing.check_arguments(tool, &arguments, steps_max)?;
            }
        } else if body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start().starts_with(b"{") {
            // The body looks like JSON but did not parse. Refuse it, since a more lenient parser at the provider might
            // accept arguments that were never checked.
            json_body(body)?;
        }
    }
    let request = HttpRequest {
        method: tool.method.clone(),
        path: path.into(),
        query: query.into(),
        headers,
        body: body.clone(),
    };
    Ok((tool, Outgoing::Http(confine(listing, tool, request)?)))
}

fn json_body(body: &[u8]) -> Result<Option<Value>> {
    let parsed = (!body.is_empty()).then(|| serde_json::from_slice(body));
    parsed.transpose().map_err(|cause| wrong(format_args!("The body is not JSON: {cause}")))
}

fn passed_headers(spec: &ToolSpec, sent: &[(String, String)]) -> HeaderMap {
    let allowed = spec.argument_headers().chain(PASSED_HEADERS);
    sent.iter()
        .filter(|(name, _)| allowed.clone().any(|allowed| allowed.eq_ignore_ascii_case(name)))
        .filter_map(|(name, value)| Some((name.parse::<HeaderName>().ok()?, value.parse::<HeaderValue>().ok()?)))
        .collect()
}

/// The arguments that the request stands for. Text from the URL takes the type that the schema gives it.
fn arguments_of<'a>(
    listing: &Listing,
    tool: &Tool,
    in_path: impl Iterator<Item = (&'a str, &'a str)>,
    in_query: impl Iterator<Item = &'a (String, String)>,
    body: Option<Value>,
) -> Result<Option<Value>> {
    let mut arguments = match body {
        Some(Value::Object(fields)) => fields,
        Some(_) => return Ok(None),
        None => Map::new(),
    };
    let in_path = in_path.map(|(name, text)| (name, text, false));
    let in_query = in_query.map(|(name, text)| (name.as_str(), text.as_str(), true));
    for (name, text, is_query) in in_path.chain(in_query) {
        let UrlShape { is_list, is_text } =
            listing.url_shape(tool, name).unwrap_or(UrlShape { is_list: false, is_text: true });
        let parsed: Option<Value> = if is_text { None } else { serde_json::from_str(text).ok() };
        let value = parsed.unwrap_or_else(|| Value::from(text));
        match arguments.get_mut(name) {
            Some(Value::Array(items)) if is_list => items.push(value),
            // Only one of two values would be checked, and the provider might read the other.
            Some(other) if is_query && *other != value && listing.declares(tool, name) => {
                return Err(wrong(format_args!("The argument `{name}` is given twice. Send it once")));
            }
            _ => {
                arguments.insert(name.into(), if is_list { vec![value].into() } else { value });
            }
        }
    }
    Ok(Some(arguments.into()))
}
