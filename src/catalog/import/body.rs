//! Adds an operation's request body to its tool's arguments.

use serde_json::{Map, Value, json};

use super::arguments::{Arguments, read_parameter, read_style};
use super::description::{Description, Operation, entries, list};
use super::names;
use super::schema::{self, Converter, as_file};
use super::security::Security;
use crate::catalog::manifest::{BodySpec, Parameter, Place, Style};
use crate::catalog::media::{BodyKind, essence};

struct Body<'a> {
    media_type: String,
    schema: Map<String, Value>,
    encoding: &'a Value,
    required: bool,
}

pub fn add<'a>(
    description: &Description<'a>,
    schemas: &Converter<'a>,
    operation: &Operation<'a>,
    parameters: &[&'a Value],
    security: &Security,
    arguments: &mut Arguments,
) -> Result<Option<BodySpec>, String> {
    let none = Ok(Some(BodySpec { media_type: "none".into(), argument: None }));
    let body = if description.is_swagger {
        let consumes = list(operation.fields.get("consumes").unwrap_or(&description.root["consumes"]));
        let form: Vec<_> = parameters.iter().copied().filter(|parameter| parameter["in"] == "formData").collect();
        if !form.is_empty() {
            return add_swagger_form(description, schemas, &form, consumes, security, arguments).map(Some);
        }
        let Some(parameter) = parameters.iter().find(|parameter| parameter["in"] == "body") else { return none };
        let media_type = consumes.iter().filter_map(Value::as_str).min_by_key(|media_type| BodyKind::of(media_type));
        let schema = schemas.convert(&parameter["schema"])?;
        Body {
            media_type: media_type.unwrap_or("*/*").into(),
            schema,
            encoding: &Value::Null,
            required: parameter["required"] == true,
        }
    } else {
        let request = description.resolve(&operation.fields["requestBody"])?;
        let sendable = |media_type: &str| {
            !essence(media_type).starts_with("multipart/") || BodyKind::of(media_type) == BodyKind::Multipart
        };
        let choice = entries(&request["content"])
            .min_by_key(|(media_type, _)| (!sendable(media_type), BodyKind::of(media_type)));
        let Some((media_type, content)) = choice else { return none };
        if !sendable(media_type) {
            return Err(format!("its body type {media_type} is not supported"));
        }
        let content = description.resolve(content)?;
        let schema = schemas.convert(&content["schema"])?;
        Body {
            media_type: media_type.clone(),
            schema,
            encoding: &content["encoding"],
            required: request["required"] == true,
        }
    };
    let is_placeholder =
        !body.schema.contains_key("properties") && body.schema.get("type").is_none_or(|kind| kind == "object");
    if is_placeholder && !body.required && ["get", "head", "delete"].contains(&operation.method) {
        return none;
    }
    Ok(Some(add_body(body, security, arguments)))
}

fn add_swagger_form<'a>(
    description: &Description<'a>,
    schemas: &Converter<'a>,
    form: &[&'a Value],
    consumes: &[Value],
    security: &Security,
    arguments: &mut Arguments,
) -> Result<BodySpec, String> {
    let offers = |kind| consumes.iter().filter_map(Value::as_str).any(|media_type| BodyKind::of(media_type) == kind);
    let multipart =
        form.iter().any(|field| field["type"] == "file") || offers(BodyKind::Multipart) && !offers(BodyKind::Form);
    for field in form
        .iter()
        .filter(|field| !security.hides(field["name"].as_str().unwrap_or_default(), "formData", &field["description"]))
    {
        let (how, schema) = read_parameter(description, schemas, field, Place::Body)?;
        arguments.add(Parameter { file: field["type"] == "file", ..how }, schema, field["required"] == true);
    }
    let media_type = if multipart { "multipart/form-data" } else { "application/x-www-form-urlencoded" };
    Ok(BodySpec { media_type: media_type.into(), argument: None })
}

fn add_body(mut body: Body<'_>, security: &Security, arguments: &mut Arguments) -> BodySpec {
    let is_structured = body.schema.contains_key("properties")
        || body.schema.get("type").is_some_and(|kind| kind == "object" || kind == "array");
    if body.media_type.contains('*') && is_structured {
        body.media_type = "application/json".into();
    }
    let kind = BodyKind::of(&body.media_type);
    let has_fields = matches!(kind, BodyKind::Json | BodyKind::Form | BodyKind::Multipart);
    let mut fields = Vec::new();
    if has_fields {
        for name in body.schema.get("required").map(|required| list(required).to_vec()).unwrap_or_default() {
            if let (Some(Value::Object(properties)), Value::String(name)) = (body.schema.get_mut("properties"), name) {
                properties.entry(name).or_insert_with(|| json!({}));
            }
        }
        prepare_fields(&mut body.schema, kind, body.encoding, security, &mut fields);
    }
    let is_plain_object = has_fields && body.schema.contains_key("properties") && !body.schema.contains_key("anyOf");
    if is_plain_object
        && !fields.iter().any(|how| arguments.properties.contains_key(how.name.as_deref().unwrap_or_default()))
    {
        arguments.allows_others = body.schema.contains_key("additionalProperties");
        let required = body.schema.remove("required").unwrap_or_default();
        for how in fields {
            let name = Value::from(how.name.as_deref());
            let schema = body.schema["properties"][name.as_str().unwrap_or_default()].take();
            let Value::Object(schema) = schema else { continue };
            arguments.add(how, schema, list(&required).contains(&name));
        }
        return BodySpec { media_type: body.media_type, argument: None };
    }
    // Arrays, choices, and objects with a field named like a parameter stay whole, under one argument.
    let argument = names::for_argument("body", "request", |name| arguments.properties.contains_key(name));
    let schema = match kind {
        BodyKind::Binary => as_file(body.schema).into(),
        BodyKind::Text => {
            let about = schema::description(&body.schema.into(), 0).map(|(_, text)| text);
            json!({ "type": "string", "description": about.unwrap_or_else(|| format!("The body, as {}.", body.media_type).into()) })
        }
        _ => body.schema.into(),
    };
    for mut how in fields {
        let name = how.name.take().unwrap_or_default();
        if how != (Parameter { place: Place::Body, ..Parameter::default() }) {
            arguments.parameters.insert(format!("{argument}.{name}"), how);
        }
    }
    if body.required {
        arguments.required.push(argument.clone());
    }
    arguments.properties.insert(argument.clone(), schema);
    BodySpec { media_type: body.media_type, argument: Some(argument) }
}

/// Hides the credential, marks files, and lists how each field is sent, in every branch of a choice too.
fn prepare_fields(
    schema: &mut Map<String, Value>,
    kind: BodyKind,
    encoding: &Value,
    security: &Security,
    fields: &mut Vec<Parameter>,
) {
    let mut hidden = Vec::new();
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.retain(|name, property| {
            let hides = security.hides(name, "body", &property["description"]);
            if hides {
                hidden.push(Value::from(name.as_str()));
            }
            !hides
        });
        for (name, property) in properties {
            let mut how = Parameter { place: Place::Body, name: Some(name.clone()), ..Parameter::default() };
            if kind != BodyKind::Json {
                read_style(&encoding[name], &mut how);
                how.file = kind == BodyKind::Multipart && mark_files(property);
                // In multipart an object goes as JSON unless a style is written, so even the default style must be
                // kept.
                if kind == BodyKind::Multipart
                    && encoding[name].get("style").or(encoding[name].get("explode")).is_some()
                {
                    how.style.get_or_insert(Style::Form);
                }
                if !how.file && encoding[name]["contentType"] == "application/json" {
                    how.style = Some(Style::Json);
                }
            }
            fields.push(how);
        }
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|name| !hidden.contains(name));
    }
    for branch in
        schema.get_mut("anyOf").and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
    {
        prepare_fields(branch, kind, encoding, security, fields);
    }
}

/// Rewrites the schema of each file in a field, so that it says how to send one. Returns whether the field takes a
/// file, a list of files, or a choice that includes one.
fn mark_files(schema: &mut Value) -> bool {
    let Value::Object(fields) = schema else { return false };
    if fields.get("format").is_some_and(|format| format == "binary") {
        *fields = as_file(std::mem::take(fields));
        return true;
    }
    let mut has_file = fields.get_mut("items").is_some_and(mark_files);
    for branch in fields.get_mut("anyOf").and_then(Value::as_array_mut).into_iter().flatten() {
        has_file |= mark_files(branch);
    }
    has_file
}
