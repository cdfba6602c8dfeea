//! Makes one tool from one operation.

use serde_json::{Map, Value, json};

use super::arguments::{Arguments, read_parameter};
use super::description::{Description, Operation};
use super::schema::Converter;
use super::security::Security;
use super::{body, summary};
use crate::catalog::manifest::{self, Kind, Manifest, Parameter, Place, ToolSpec};
use crate::catalog::route::Template;
use crate::catalog::schema::InputSchema;

/// A schema above this would crowd a model's context, so it is cut to a lesser depth.
const SCHEMA_TARGET_BYTES: usize = 24 << 10;
const DEPTHS: [usize; 6] = [8, 4, 3, 2, 1, 0];

pub fn tool<'a>(
    description: &Description<'a>,
    schemas: &Converter<'a>,
    operation: &Operation<'a>,
    name: String,
    security: &Security,
) -> Result<ToolSpec, String> {
    let mut about = summary(&operation.fields["summary"], &operation.fields["description"]);
    if about.is_empty() {
        about = operation.label();
    }
    let parameters = description.parameters(operation)?;
    let (path, in_query) = usable_path(operation.path, &parameters);
    let mut tool = ToolSpec {
        name,
        description: if operation.fields["deprecated"] == true { format!("Deprecated. {about}") } else { about },
        method: Some(operation.method.to_uppercase()),
        path: Some(path),
        ..ToolSpec::default()
    };
    let template = Template::parse(&tool.path()).map_err(|problem| format!("its path is unusable: {problem}"))?;
    for depth_max in DEPTHS {
        schemas.restart(depth_max);
        let mut arguments = Arguments::default();
        add_parameters(description, schemas, &parameters, &template, security, &mut arguments)?;
        for (name, placeholder) in &in_query {
            let is_declared = |place: &str, wanted: &str| {
                parameters.iter().find(|parameter| parameter["in"] == place && parameter["name"] == wanted)
            };
            if is_declared("query", name).is_none() {
                let schema = is_declared("path", placeholder)
                    .map(|parameter| read_parameter(description, schemas, parameter, Place::Query))
                    .transpose()?;
                arguments.add(
                    Parameter { name: Some(name.clone()), ..Parameter::default() },
                    schema.map(|(_, schema)| schema).unwrap_or_default(),
                    true,
                );
            }
        }
        tool.body = body::add(description, schemas, operation, &parameters, security, &mut arguments)?;
        let Arguments { properties, required, parameters, allows_others } = arguments;
        let mut input = json!({ "type": "object", "properties": properties });
        if !required.is_empty() {
            input["required"] = required.into();
        }
        if !allows_others {
            input["additionalProperties"] = false.into();
        }
        tool.input = InputSchema::new(&input);
        tool.parameters = parameters;
        if !schemas.gave_up() && tool.input.size_bytes() <= SCHEMA_TARGET_BYTES {
            break;
        }
    }
    drop_defaults(&mut tool, &template);
    check(tool, Kind::Http)
}

/// Turns the non-standard paths that descriptions use into a template: `#suffix`, `:id`, `{+id}` and `?q={q}`. Also
/// returns each query parameter that was written with a placeholder, as its name and the placeholder's.
fn usable_path(written: &str, parameters: &[&Value]) -> (String, Vec<(String, String)>) {
    let written = written.split('#').next().unwrap_or_default().replace("{+", "{").replace("+}", "}");
    let (path, query) = written.split_once('?').unwrap_or((&written, ""));
    let is_declared =
        |name: &&str| parameters.iter().any(|parameter| parameter["in"] == "path" && parameter["name"] == *name);
    let segments = path.trim_start_matches('/').split('/').map(|segment| {
        segment.strip_prefix(':').filter(is_declared).map_or(segment.into(), |name| format!("{{{name}}}"))
    });
    let (filled, fixed): (Vec<_>, Vec<_>) =
        query.split('&').filter(|pair| !pair.is_empty()).partition(|pair| pair.contains("={") && pair.ends_with('}'));
    let path = format!(
        "/{}{}{}",
        segments.collect::<Vec<_>>().join("/"),
        if fixed.is_empty() { "" } else { "?" },
        fixed.join("&")
    );
    let in_query = filled.iter().filter_map(|pair| pair.trim_end_matches('}').split_once("={"));
    (path, in_query.map(|(name, placeholder)| (name.into(), placeholder.into())).collect())
}

/// Runs the checks that publishing will run, so that a tool which would fail them is skipped and the rest can be
/// published.
pub fn check(tool: ToolSpec, kind: Kind) -> Result<ToolSpec, String> {
    let service = Manifest { kind, price: Some(Default::default()), ..Manifest::default() };
    service.check_tool(&tool).map_err(|fault| format!("its `{}` is unusable: {}", fault.field, fault.problem))?;
    Ok(tool)
}

fn add_parameters<'a>(
    description: &Description<'a>,
    schemas: &Converter<'a>,
    parameters: &[&'a Value],
    template: &Template,
    security: &Security,
    arguments: &mut Arguments,
) -> Result<(), String> {
    let in_path =
        |name: &str| parameters.iter().find(|parameter| parameter["in"] == "path" && parameter["name"] == name);
    // Path arguments come first, so that they keep their names. One that is not declared is still needed.
    for name in template.placeholders().collect::<indexmap::IndexSet<_>>() {
        let (how, schema) = match in_path(name) {
            Some(parameter) => read_parameter(description, schemas, parameter, Place::Path)?,
            None => (Parameter { place: Place::Path, name: Some(name.into()), ..Parameter::default() }, Map::new()),
        };
        arguments.add(how, schema, true);
    }
    for parameter in parameters {
        let name = parameter["name"].as_str().unwrap_or_default();
        let place = parameter["in"].as_str().unwrap_or_default();
        let is_ours = place == "header" && !manifest::is_settable_header(name);
        let is_fixed = place == "query" && template.fixed_query.iter().any(|(fixed, _)| fixed == name);
        if is_ours || is_fixed || security.hides(name, place, &parameter["description"]) {
            continue;
        }
        let place = match place {
            "querystring" => Place::Query,
            "query" | "header" | "cookie" => place.parse()?,
            _ => continue,
        };
        let (how, schema) = read_parameter(description, schemas, parameter, place)?;
        arguments.add(how, schema, parameter["required"] == true);
    }
    Ok(())
}

/// Leaves out what a manifest need not say, so that it stays readable.
fn drop_defaults(tool: &mut ToolSpec, template: &Template) {
    let takes_body = !matches!(tool.method.as_deref(), Some("GET" | "HEAD" | "DELETE"));
    let rest = match &tool.body {
        Some(body) if body.media_type != "none" && body.argument.is_none() => Place::Body,
        _ => Place::Query,
    };
    let default_type = if takes_body { "application/json" } else { "none" };
    tool.body.take_if(|body| body.media_type == default_type && body.argument.is_none());
    tool.parameters.retain(|argument, how| {
        let place = if template.placeholders().any(|name| name == argument) { Place::Path } else { rest };
        *how != Parameter { place, ..Parameter::default() }
    });
}
