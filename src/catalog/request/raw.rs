//! A request that a program wrote itself, by method and path: its query and body pass as they are.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde_json::{Map, Value};

use super::{HttpRequest, Outgoing, by_arguments, confine, query_pairs, unknown_tool, wrong};
use crate::catalog::listing::{Listing, Tool};
use crate::catalog::manifest::{Kind, Place, ToolSpec};
use crate::catalog::media::BodyKind;
use crate::catalog::route::decode;
use crate::catalog::schema::{check_arguments, shortened};
use crate::error::Result;

/// Beside these, a provider sees only the headers that its tool declares.
const PASSED_HEADERS: [&str; 4] = ["accept", "accept-language", "content-type", "range"];

pub fn prepare<'a>(
    listing: &'a Listing,
    method: &str,
    target: &str,
    sent_headers: &[(String, String)],
    body: &Bytes,
) -> Result<(&'a Tool, Outgoing)> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    if !path.starts_with('/') || target.contains('#') || path.contains('\\') {
        return Err(wrong("`path` must start with `/`, with any `#` or `\\` in it escaped"));
    }
    let (segments, pairs) = (path[1..].split('/').map(decode).collect::<Vec<_>>(), query_pairs(query));
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    let found = method.parse::<Method>().ok().and_then(|method| listing.route(&method, &segments, &pairs));
    let (tool, _) =
        found.ok_or_else(|| unknown_tool(listing, &format!("tool at {method} {}.", shortened(path, 200))))?;
    let spec = listing.spec(tool);
    if listing.manifest().kind == Kind::Mcp {
        return Ok((
            tool,
            by_arguments(listing, tool, &json_body(body)?.unwrap_or_else(|| Map::new().into()), &Map::new())?,
        ));
    }
    let headers = passed_headers(spec, sent_headers);
    // Other encodings and styles cannot be read back into arguments; there the provider judges, and a refusal is free.
    if spec.parameters.is_empty() && spec.body.is_none() {
        let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if body.is_empty() || media_type.is_none_or(|media_type| BodyKind::of(media_type) == BodyKind::Json) {
            let in_path = tool.template.placeholders().zip(tool.template.capture(&segments).unwrap_or_default());
            let in_query = pairs
                .iter()
                .filter(|pair| !tool.template.fixed_query.contains(pair))
                .map(|(name, value)| (name.as_str(), value.as_str()));
            check(listing, tool, in_path.chain(in_query), json_body(body)?)?;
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
    let declared = spec.parameters.iter().filter(|(_, how)| how.place == Place::Header);
    let allowed = declared.map(|(argument, how)| how.name.as_ref().unwrap_or(argument).as_str()).chain(PASSED_HEADERS);
    sent.iter()
        .filter(|(name, _)| allowed.clone().any(|allowed| allowed.eq_ignore_ascii_case(name)))
        .filter_map(|(name, value)| Some((name.parse::<HeaderName>().ok()?, value.parse::<HeaderValue>().ok()?)))
        .collect()
}

/// Checks the arguments that the request stands for. Text from the URL takes the type that the schema gives it.
fn check<'a>(
    listing: &Listing,
    tool: &Tool,
    in_url: impl Iterator<Item = (&'a str, &'a str)>,
    body: Option<Value>,
) -> Result<()> {
    let mut arguments = match body {
        Some(Value::Object(fields)) => fields,
        Some(_) => return Ok(()),
        None => Map::new(),
    };
    for (name, text) in in_url {
        let (is_list, is_text) = listing.url_shape(tool, name).unwrap_or((false, true));
        let value = if is_text { None } else { serde_json::from_str(text).ok() }.unwrap_or_else(|| Value::from(text));
        match arguments.get_mut(name) {
            Some(Value::Array(items)) if is_list => items.push(value),
            _ => drop(arguments.insert(name.into(), if is_list { vec![value].into() } else { value })),
        }
    }
    check_arguments(listing.validator(tool)?, &arguments.into(), &listing.spec(tool).name)
}
