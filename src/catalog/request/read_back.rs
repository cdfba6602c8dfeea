//! Reads a request that a program wrote itself back into the tool's arguments. It undoes `arguments.rs`, so that one
//! check serves every route.

use std::convert::Infallible;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::HeaderMap;
use serde_json::{Map, Value};

use super::arguments::default_place;
use super::{content_type, json_body, wrong};
use crate::catalog::listing::Tool;
use crate::catalog::manifest::{Parameter, Place, Style, ToolSpec};
use crate::catalog::media::BodyKind;
use crate::catalog::shape::Shape;
use crate::catalog::style;
use crate::error::Result;
use crate::text::{percent_decoded, percent_encoded, shortened};

const NESTING_MAX: usize = 32;
/// Pairs in a query and a form together, with each item of a list counted as one.
const VALUES_MAX: usize = 100_000;

pub struct Sent<'a> {
    /// Decoded.
    pub segments: &'a [&'a str],
    pub query: &'a [(String, String)],
    pub headers: &'a HeaderMap,
    pub body: &'a Bytes,
}

pub struct ReadBack {
    pub arguments: Value,
    /// The body was read as JSON.
    pub is_json: bool,
    /// The body is of a kind that holds none of the tool's arguments.
    pub has_unread_body: bool,
    /// A declared argument was not sent where the manifest puts it.
    pub has_misplaced: bool,
}

/// An object that is being put together: the arguments, or the fields of the one argument that is the body.
struct Fields<'a> {
    spec: &'a ToolSpec,
    tool: &'a Tool,
    shape: Shape<'a>,
    /// What the names of its fields start with in the tool's `parameters`.
    prefix: String,
    found: Map<String, Value>,
    has_misplaced: bool,
    values: usize,
}

/// An upper bound on the work of [`read`], in the steps that a check of arguments is limited to.
pub fn steps(spec: &ToolSpec, sent: &Sent<'_>) -> u64 {
    let kind = content_type(sent.headers).map(BodyKind::of);
    let in_body = match kind {
        Some(BodyKind::Form) => memchr::memchr3_iter(b'&', b',', b'|', sent.body).count(),
        Some(BodyKind::Multipart) => memchr::memmem::find_iter(sent.body, b"\n--").count(),
        _ => 0,
    };
    let in_query: usize = sent.query.iter().map(|(_, text)| 1 + text.matches([',', '|']).count()).sum();
    ((in_body + in_query) * (spec.input.size_bytes() / 4 + spec.parameters.len())) as u64
}

pub fn read(spec: &ToolSpec, tool: &Tool, shape: Shape<'_>, sent: &Sent<'_>) -> Result<ReadBack> {
    let mut fields = Fields::new(spec, tool, shape, String::new());
    let sent_type = content_type(sent.headers);
    let whole = spec.body.as_ref().and_then(|body| Some((body.argument.as_ref()?, BodyKind::of(&body.media_type))));
    let mut has_unread_body = false;
    let mut is_json = false;
    match whole {
        _ if sent.body.is_empty() => {}
        Some((argument, BodyKind::Text)) => fields.set(argument, String::from_utf8_lossy(sent.body).into())?,
        Some((argument, BodyKind::Binary)) => fields.set(argument, BASE64_STANDARD.encode(sent.body).into())?,
        _ => {
            let mut inner = whole.map(|(name, _)| Fields::new(spec, tool, shape.member(name), format!("{name}.")));
            let json = as_json(sent_type, sent.body)?;
            is_json = json.is_some();
            match (json, whole) {
                (Some(value), Some((argument, _))) => fields.set(argument, value)?,
                (Some(Value::Object(members)), None) => fields.add_members(members)?,
                (Some(_), None) => has_unread_body = true,
                (None, _) => has_unread_body = !inner.as_mut().unwrap_or(&mut fields).add_form(sent_type, sent.body)?,
            }
            if let Some((inner, (argument, _))) = inner.zip(whole).filter(|_| !is_json && !has_unread_body) {
                fields.set(argument, inner.found.into())?;
            }
        }
    }
    for (name, text) in tool.template.placeholders().zip(tool.template.capture(sent.segments).unwrap_or_default()) {
        fields.add_from_path(name, text)?;
    }
    for (name, text) in sent.query.iter().filter(|pair| !tool.template.fixed_query.contains(pair)) {
        fields.add_pair(Place::Query, name, text)?;
    }
    for (argument, how) in spec.parameters.iter().filter(|(_, how)| how.place == Place::Header) {
        for value in sent.headers.get_all(how.name.as_ref().unwrap_or(argument)) {
            let text = String::from_utf8_lossy(value.as_bytes());
            let text = if shape.member(argument).is_list() { text.replace(", ", ",").into() } else { text };
            fields.add_joined(argument, how, &text)?;
        }
    }
    Ok(ReadBack { arguments: fields.found.into(), is_json, has_unread_body, has_misplaced: fields.has_misplaced })
}

/// Many servers parse a body as JSON whatever its `Content-Type` says, so that is tried for every type. One that looks
/// like JSON and does not parse is refused, since a more lenient parser might find arguments in it.
fn as_json(sent_type: Option<&str>, body: &[u8]) -> Result<Option<Value>> {
    let start = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start();
    let must_parse = start.starts_with(b"{") || sent_type.is_none_or(|sent| BodyKind::of(sent) == BodyKind::Json);
    if must_parse { json_body(body) } else { Ok(json_body(body).ok().flatten()) }
}

fn given_twice(name: &str) -> crate::error::Error {
    wrong(format_args!("The argument `{}` is given twice. Send it once", shortened(name, 80)))
}

/// Puts `text` where the bracketed `keys` of a name such as `filter[tags][0]` lead.
fn nest(slot: &mut Value, shape: Shape<'_>, keys: &[&str], text: &str) -> Option<()> {
    let Some((key, deeper)) = keys.split_first() else {
        if shape.is_list() {
            return nest(slot, shape, &[""], text);
        }
        let value = shape.read(text);
        if slot.is_null() || *slot == value {
            *slot = value;
            return Some(());
        }
        if !slot.is_array() {
            *slot = vec![slot.take()].into();
        }
        return if shape.may_be_list() { nest(slot, shape, &[""], text) } else { None };
    };
    let is_item = key.is_empty() || key.parse::<usize>().is_ok() && !shape.is_object();
    if slot.is_null() {
        *slot = if is_item { Value::Array(Vec::new()) } else { Map::new().into() };
    }
    match slot {
        Value::Array(items) if is_item => {
            let index = key.parse().unwrap_or(items.len()).min(items.len());
            items.resize(items.len().max(index + 1), Value::Null);
            // A list of lists is sent with each inner list as JSON.
            let is_leaf = deeper.is_empty() && items[index].is_null();
            if is_leaf {
                items[index] = shape.items().read(text);
                return Some(());
            }
            nest(&mut items[index], shape.items(), deeper, text)
        }
        Value::Object(members) => nest(members.entry(*key).or_insert(Value::Null), shape.member(key), deeper, text),
        _ => None,
    }
}

impl<'a> Fields<'a> {
    fn new(spec: &'a ToolSpec, tool: &'a Tool, shape: Shape<'a>, prefix: String) -> Self {
        Self { spec, tool, shape, prefix, found: Map::new(), has_misplaced: false, values: 0 }
    }

    fn how(&self, argument: &str) -> Option<&'a Parameter> {
        self.spec.parameters.get(&[&self.prefix, argument].concat())
    }

    fn place_of(&self, argument: &str) -> Place {
        let by_default =
            || if self.prefix.is_empty() { default_place(self.spec, self.tool, argument) } else { Place::Body };
        self.how(argument).map_or_else(by_default, |how| how.place)
    }

    /// The declared argument that the provider knows as `name` in this place.
    fn argument_named(&mut self, place: Place, name: &str) -> Option<String> {
        let renamed =
            self.spec.parameters.iter().find(|(_, how)| how.place == place && how.name.as_deref() == Some(name));
        if let Some(argument) = renamed.and_then(|(argument, _)| argument.strip_prefix(&self.prefix)) {
            return Some(argument.into());
        }
        if self.shape.property(name).is_none() && self.how(name).is_none() {
            return None;
        }
        if self.place_of(name) != place || self.how(name).is_some_and(|how| how.name.is_some()) {
            self.has_misplaced = true;
        }
        Some(name.into())
    }

    /// Of two different values only one would be checked, and the provider might read the other.
    fn set(&mut self, argument: &str, value: Value) -> Result<()> {
        let is_declared = self.shape.property(argument).is_some();
        if is_declared && self.found.get(argument).is_some_and(|other| *other != value) {
            return Err(given_twice(argument));
        }
        self.found.insert(argument.into(), value);
        Ok(())
    }

    fn add_members(&mut self, members: Map<String, Value>) -> Result<()> {
        for (name, value) in members {
            let argument = self.argument_named(Place::Body, &name).unwrap_or(name);
            self.set(&argument, value)?;
        }
        Ok(())
    }

    fn add_nested(&mut self, argument: &str, keys: &[&str], text: &str) -> Result<()> {
        self.values += 1 + keys.len();
        if self.values > VALUES_MAX || keys.len() > NESTING_MAX {
            let limits =
                format_args!("A query and a form take {VALUES_MAX} values, nested {NESTING_MAX} deep. Send fewer");
            return Err(wrong(limits));
        }
        if keys.is_empty() && self.shape.member(argument).ignores(text) {
            return Ok(());
        }
        let slot = self.found.entry(argument).or_insert(Value::Null);
        nest(slot, self.shape.member(argument), keys, text).ok_or_else(|| given_twice(argument))
    }

    /// A value in one piece of text, with any items or members joined by the style's delimiter.
    fn add_joined(&mut self, argument: &str, how: &Parameter, text: &str) -> Result<()> {
        let shape = self.shape.member(argument);
        let is_dotted = how.style == Some(Style::Label) && how.explode == Some(true);
        let delimiter = if is_dotted { ".".into() } else { style::delimiter(how) };
        let mut parts = text.split(&delimiter).filter(|_| !text.is_empty());
        if how.style == Some(Style::Json) {
            self.set(argument, serde_json::from_str(text).unwrap_or_else(|_| text.into()))
        } else if shape.is_list() {
            self.found.entry(argument).or_insert(Value::Array(Vec::new()));
            parts.try_for_each(|item| self.add_nested(argument, &[""], item))
        } else if shape.is_object() && !text.starts_with('{') {
            while let Some(part) = parts.next() {
                let exploded = part.split_once('=').filter(|_| how.explode == Some(true));
                let (key, text) = exploded.unwrap_or_else(|| (part, parts.next().unwrap_or_default()));
                self.add_nested(argument, &[key], text)?;
            }
            Ok(())
        } else {
            self.add_nested(argument, &[], text)
        }
    }

    fn add_from_path(&mut self, name: &str, text: &str) -> Result<()> {
        let argument = self.argument_named(Place::Path, name).unwrap_or_else(|| name.into());
        let how = self.how(&argument).cloned().unwrap_or_default();
        // The path has the last word on its own arguments, as it has at the provider.
        self.found.shift_remove(&argument);
        match how.style {
            Some(Style::Label) => self.add_joined(&argument, &how, text.strip_prefix('.').unwrap_or(text)),
            Some(Style::Matrix) => {
                text.split(';').filter_map(|pair| pair.split_once('=')).try_for_each(|(key, text)| {
                    if key == name {
                        self.add_joined(&argument, &how, text)
                    } else {
                        self.add_nested(&argument, &[key], text)
                    }
                })
            }
            _ => self.add_joined(&argument, &how, text),
        }
    }

    /// One `name=text` of a query or a form.
    fn add_pair(&mut self, place: Place, name: &str, text: &str) -> Result<()> {
        if let Some(argument) = self.argument_named(place, name) {
            let how = self.how(&argument).cloned().unwrap_or_default();
            let style = how.style.unwrap_or(Style::Form);
            let is_one_item = style != Style::Json && how.explode.unwrap_or(style == Style::Form);
            return if is_one_item {
                self.add_nested(&argument, &[], text)
            } else {
                self.add_joined(&argument, &how, text)
            };
        }
        if let Some((outer, keys)) = name.strip_suffix(']').and_then(|name| name.split_once('['))
            && let Some(argument) = self.argument_named(place, outer)
        {
            return self.add_nested(&argument, &keys.splitn(NESTING_MAX + 1, "][").collect::<Vec<_>>(), text);
        }
        // An exploded object sends its members under their own names.
        let has_it =
            |(argument, shape): &(&str, Shape<'_>)| shape.property(name).is_some() && self.place_of(argument) == place;
        match self.shape.properties().find(has_it) {
            Some((argument, _)) => self.add_nested(argument, &[name], text),
            None => self.add_nested(name, &[], text),
        }
    }

    /// False if the body is not a form.
    fn add_form(&mut self, sent_type: Option<&str>, body: &Bytes) -> Result<bool> {
        match sent_type.map(|sent| (sent, BodyKind::of(sent))) {
            // With zero bytes in it, it is no form, but may be JSON in UTF-16.
            Some((_, BodyKind::Form)) if !body.contains(&0) => {
                for (name, text) in url::form_urlencoded::parse(body) {
                    self.add_pair(Place::Body, &name, &text)?;
                }
            }
            Some((sent_type, BodyKind::Multipart)) => {
                // The whole body is at hand, so the reader never has to wait.
                let parts = parts_of(sent_type, body.clone()).now_or_never().and_then(Result::ok);
                let parts = parts.ok_or_else(|| wrong("The body is not valid multipart/form-data"))?;
                let is_all_named = parts.iter().all(|part| !part.name.is_empty());
                for Part { name, file_start, bytes } in parts {
                    let text = match file_start.filter(|_| !self.shape.member(&name).is_object()) {
                        Some(start) => start + &BASE64_STANDARD.encode(&bytes),
                        None => String::from_utf8_lossy(&bytes).into(),
                    };
                    self.add_pair(Place::Body, &name, &text)?;
                }
                return Ok(is_all_named);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

struct Part {
    name: String,
    /// For a file, the start of the `data:` URL that it would be in a tool's arguments.
    file_start: Option<String>,
    bytes: Bytes,
}

async fn parts_of(media_type: &str, body: Bytes) -> multer::Result<Vec<Part>> {
    let mut form =
        multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), multer::parse_boundary(media_type)?);
    let mut parts = Vec::new();
    while let Some(part) = form.next_field().await? {
        let name = percent_decoded(part.name().unwrap_or_default());
        let part_type = part.content_type().map_or("application/octet-stream", mime::Mime::essence_str);
        let file_start =
            part.file_name().map(|file| format!("data:{part_type};name={};base64,", percent_encoded(file)));
        parts.push(Part { name, file_start, bytes: part.bytes().await? });
    }
    Ok(parts)
}
