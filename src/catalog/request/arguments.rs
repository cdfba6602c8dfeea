//! Places a tool's arguments in the path, the query, headers, cookies and the body.

use http::header::{ACCEPT, CONTENT_TYPE, COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use super::body::{self, Field};
use super::{HttpRequest, wrong};
use crate::catalog::listing::Tool;
use crate::catalog::manifest::{Parameter, Place, ToolSpec};
use crate::catalog::media::BodyKind;
use crate::catalog::route::Part;
use crate::catalog::style;
use crate::error::Result;

/// What must be escaped in the literal parts of a path.
const NOT_IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'?').add(b'#').add(b'/');

fn has_body(spec: &ToolSpec, tool: &Tool) -> bool {
    match &spec.body {
        Some(body) => body.media_type != "none",
        None => ![Method::GET, Method::HEAD, Method::DELETE].contains(&tool.method),
    }
}

/// Where an argument goes that the tool's `parameters` do not name.
pub fn default_place(spec: &ToolSpec, tool: &Tool, argument: &str) -> Place {
    let whole_body = spec.body.as_ref().and_then(|body| body.argument.as_deref());
    if tool.template.placeholders().any(|placeholder| placeholder == argument) {
        Place::Path
    } else if has_body(spec, tool) && whole_body.is_none_or(|whole| whole == argument) {
        Place::Body
    } else {
        Place::Query
    }
}

pub fn build(spec: &ToolSpec, tool: &Tool, arguments: &Value) -> Result<HttpRequest> {
    let whole_body = spec.body.as_ref().and_then(|body| body.argument.as_ref());
    let default = Parameter::default();
    let mut in_path = Vec::new();
    let mut query = Vec::new();
    let mut cookies = Vec::new();
    let mut fields = Vec::new();
    let mut headers = HeaderMap::new();
    let mut budget = style::PairBudget::default();
    let is_json = spec.body.as_ref().is_none_or(|body| BodyKind::of(&body.media_type) == BodyKind::Json);
    if let Some(body) = whole_body.filter(|_| !is_json).and_then(|argument| arguments.get(argument)) {
        budget.spend(0, body)?;
    }
    for (argument, value) in
        arguments.as_object().into_iter().flatten().filter(|(argument, _)| Some(*argument) != whole_body)
    {
        let declared = spec.parameters.get(argument);
        let how = declared.unwrap_or(&default);
        let name = declared.and_then(|how| how.name.as_ref()).unwrap_or(argument);
        let place = declared.map_or_else(|| default_place(spec, tool, argument), |how| how.place);
        if place != Place::Body || !is_json {
            budget.spend(name.len(), value)?;
        }
        match place {
            Place::Path => in_path.push((name.as_str(), style::in_path(name, value, how))),
            Place::Query => style::pairs(name, value, how, &mut query),
            Place::Cookie => style::pairs(name, value, how, &mut cookies),
            Place::Body => fields.push(Field { name, value, how }),
            Place::Header if value.is_null() => {}
            Place::Header => {
                let header =
                    name.parse::<HeaderName>().ok().zip(HeaderValue::from_str(&style::in_header(value, how)).ok());
                let (name, value) =
                    header.ok_or_else(|| wrong(format_args!("The argument `{argument}` must be one line of text")))?;
                headers.insert(name, value);
            }
        }
    }
    if let Ok(cookies) = HeaderValue::from_str(&style::query_string(&cookies, "; "))
        && !cookies.is_empty()
    {
        headers.insert(COOKIE, cookies);
    }
    headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json, */*;q=0.8"));
    let encoded = match whole_body {
        Some(argument) => arguments.get(argument).map(|value| body::whole(spec, argument, value)).transpose()?,
        None => (has_body(spec, tool) || !fields.is_empty()).then(|| body::of_fields(spec, &fields)).transpose()?,
    };
    let (media_type, body) = encoded.unzip();
    if let Some(media_type) = media_type
        && let Ok(content_type) = HeaderValue::from_str(&media_type)
    {
        headers.insert(CONTENT_TYPE, content_type);
    }
    Ok(HttpRequest {
        method: tool.method.clone(),
        path: fill_path(tool, &in_path)?,
        query: style::query_string(&query, "&"),
        headers,
        body: body.unwrap_or_default().into(),
    })
}

/// Fills the tool's path template. `values` holds each placeholder's name and its text, which is escaped already.
pub fn fill_path(tool: &Tool, values: &[(&str, String)]) -> Result<String> {
    let mut path = String::with_capacity(64);
    for segment in &tool.template.segments {
        path.push('/');
        for part in segment {
            match part {
                Part::Literal(text) => path.extend(utf8_percent_encode(text, NOT_IN_PATH)),
                Part::Placeholder(name) => {
                    let found = values.iter().find(|(argument, value)| argument == name && !value.is_empty());
                    let Some((_, value)) = found else {
                        return Err(wrong(format_args!(
                            "The argument `{name}` is missing or empty, and the path needs it"
                        )));
                    };
                    path.push_str(value);
                }
            }
        }
    }
    Ok(path)
}
