//! Encodes a request body: JSON, a form, multipart, text or bytes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use indexmap::IndexMap;
use serde_json::Value;

use super::wrong;
use crate::catalog::manifest::{Parameter, Style, ToolSpec};
use crate::catalog::media::BodyKind;
use crate::catalog::style;
use crate::error::Result;
use crate::ids::random_secret;
use crate::json::json_bytes;
use crate::text::percent_decoded;

pub struct Field<'a> {
    pub name: &'a str,
    pub value: &'a Value,
    pub how: &'a Parameter,
}

/// The `Content-Type` and the bytes.
type Encoded = (String, Vec<u8>);

fn media_type(spec: &ToolSpec) -> &str {
    spec.body.as_ref().map_or("application/json", |body| &body.media_type)
}

pub fn whole(spec: &ToolSpec, argument: &str, value: &Value) -> Result<Encoded> {
    let media_type = media_type(spec);
    match (BodyKind::of(media_type), value) {
        (BodyKind::Json, _) => Ok((media_type.into(), json_bytes(value))),
        (BodyKind::Form | BodyKind::Multipart, Value::Object(object)) => {
            let default = Parameter::default();
            // How a field of the one body argument is sent is declared under `argument.field`.
            let how = |name: &str| spec.parameters.get(&format!("{argument}.{name}")).unwrap_or(&default);
            let fields: Vec<_> = object.iter().map(|(name, value)| Field { name, value, how: how(name) }).collect();
            of_fields(spec, &fields)
        }
        (BodyKind::Text, Value::String(text)) => Ok((media_type.into(), text.clone().into_bytes())),
        (BodyKind::Binary, _) => {
            let file = File::read(argument, value)?;
            let declared = (!media_type.contains('*')).then_some(media_type);
            Ok((declared.unwrap_or(file.media_type).into(), file.bytes))
        }
        _ => Err(wrong(format_args!("The argument `{argument}` cannot be sent as {media_type}"))),
    }
}

pub fn of_fields(spec: &ToolSpec, fields: &[Field<'_>]) -> Result<Encoded> {
    let media_type = media_type(spec);
    match BodyKind::of(media_type) {
        BodyKind::Json => {
            let object: IndexMap<_, _> = fields.iter().map(|field| (field.name, field.value)).collect();
            Ok((media_type.into(), json_bytes(&object)))
        }
        BodyKind::Form => {
            let mut pairs = Vec::new();
            let nested = Parameter { style: Some(Style::DeepObject), ..Parameter::default() };
            for Field { name, value, how } in fields {
                // With no style declared, an object is sent as `parent[field]`. The default style would drop the
                // parent's name.
                let is_nested =
                    value.is_object() || value.as_array().is_some_and(|items| items.iter().any(Value::is_object));
                style::pairs(name, value, if is_nested && how.style.is_none() { &nested } else { how }, &mut pairs);
            }
            Ok((media_type.into(), style::query_string(&pairs, "&").into_bytes()))
        }
        BodyKind::Multipart => multipart(fields),
        _ => Err(wrong(format_args!("This tool's {media_type} body needs `body.argument` in its manifest"))),
    }
}

fn multipart(fields: &[Field<'_>]) -> Result<Encoded> {
    let boundary = random_secret("part");
    let mut body = Vec::new();
    let quoted = |text: &str| text.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A");
    let mut add = |name: &str, headers: &str, bytes: &[u8]| {
        body.extend(
            format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{}\"{headers}\r\n\r\n", quoted(name))
                .bytes(),
        );
        body.extend([bytes, b"\r\n"].concat());
    };
    for Field { name, value, how } in fields {
        let has_style = !how.file && how.style != Some(Style::Json) && (how.style.is_some() || how.explode.is_some());
        if has_style {
            let mut pairs = Vec::new();
            style::pairs(name, value, how, &mut pairs);
            for (name, value) in &pairs {
                add(&percent_decoded(name), "", percent_decoded(value).as_bytes());
            }
            continue;
        }
        let parts = match value {
            Value::Null => &[][..],
            Value::Array(items) if how.style != Some(Style::Json) => items,
            one => std::slice::from_ref(*one),
        };
        for part in parts {
            if how.file {
                let file = File::read(name, part)?;
                add(
                    name,
                    &format!("; filename=\"{}\"\r\nContent-Type: {}", quoted(&file.name), file.media_type),
                    &file.bytes,
                );
            } else if part.is_object() || how.style == Some(Style::Json) {
                add(name, "\r\nContent-Type: application/json", &json_bytes(part));
            } else {
                add(name, "", style::scalar(part).as_bytes());
            }
        }
    }
    body.extend(format!("--{boundary}--\r\n").bytes());
    Ok((format!("multipart/form-data; boundary={boundary}"), body))
}

struct File<'a> {
    name: String,
    media_type: &'a str,
    bytes: Vec<u8>,
}

impl<'a> File<'a> {
    /// Plain base64, or `data:image/png;name=cat.png;base64,...`.
    fn read(argument: &str, value: &'a Value) -> Result<Self> {
        let unreadable =
            || wrong(format_args!("The argument `{argument}` must be a file in base64, or a base64 `data:` URL"));
        let text = value.as_str().ok_or_else(unreadable)?;
        let (described, encoded) =
            text.strip_prefix("data:").and_then(|url| url.split_once(";base64,")).unwrap_or(("", text));
        let media_type = described.split(';').next().filter(|media_type| media_type.parse::<mime::Mime>().is_ok());
        let name = described.split(';').find_map(|parameter| parameter.strip_prefix("name="));
        Ok(Self {
            name: name.map_or_else(|| argument.into(), percent_decoded),
            media_type: media_type.unwrap_or("application/octet-stream"),
            bytes: BASE64.decode(encoded.trim()).map_err(|_| unreadable())?,
        })
    }
}
