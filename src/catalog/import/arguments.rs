//! From an operation's parameters to a tool's arguments.

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::description::{Description, entries};
use super::names;
use super::schema::{self, Converter};
use crate::catalog::manifest::{Parameter, Place, Style};

/// A tool's arguments as they are gathered.
#[derive(Default)]
pub struct Arguments {
    pub properties: Map<String, Value>,
    pub required: Vec<String>,
    pub parameters: IndexMap<String, Parameter>,
    pub allows_others: bool,
}

impl Arguments {
    /// Adds one argument. `how.name` is the provider's name for it, and is kept only if the argument gets another name.
    pub fn add(&mut self, mut how: Parameter, mut schema: Map<String, Value>, required: bool) {
        let place = format!("{:?}", how.place).to_lowercase();
        let argument = names::for_argument(how.name.as_deref().unwrap_or_default(), &place, |name| {
            self.properties.contains_key(name)
        });
        how.name.take_if(|name| *name == argument);
        if let Some(own_name) = how.name.as_ref().filter(|name| !name.is_ascii()) {
            schema.insert("title".into(), own_name.as_str().into());
        }
        if required {
            self.required.push(argument.clone());
        }
        self.properties.insert(argument.clone(), schema.into());
        self.parameters.insert(argument, how);
    }
}

pub fn read_parameter<'a>(
    description: &Description<'a>,
    schemas: &Converter<'a>,
    parameter: &'a Value,
    place: Place,
) -> Result<(Parameter, Map<String, Value>), String> {
    let mut how = Parameter { place, name: parameter["name"].as_str().map(str::to_owned), ..Parameter::default() };
    let written = if description.is_swagger {
        if parameter["type"] == "array" {
            match parameter["collectionFormat"].as_str() {
                Some("multi") => {}
                Some("ssv") => how.style = Some(Style::SpaceDelimited),
                Some("tsv") => how.style = Some(Style::TabDelimited),
                Some("pipes") => how.style = Some(Style::PipeDelimited),
                // Swagger's default is one value with commas, while ours for a query or a form repeats the name.
                _ => how.explode = matches!(place, Place::Query | Place::Body).then_some(false),
            }
        }
        parameter
    } else if let Some((media_type, content)) = entries(&parameter["content"]).next() {
        how.style = (media_type.contains("json") && parameter["in"] != "querystring").then_some(Style::Json);
        &content["schema"]
    } else {
        read_style(parameter, &mut how);
        &parameter["schema"]
    };
    let mut schema = schemas.convert(written)?;
    if parameter["type"] != "file" {
        schema.extend(schema::description(parameter, 0));
    }
    Ok((how, schema))
}

/// Reads `style` and `explode`, and keeps each only if it differs from the default for the parameter's location.
pub fn read_style(written: &Value, how: &mut Parameter) {
    let default = if matches!(how.place, Place::Path | Place::Header) { Style::Simple } else { Style::Form };
    let style = written["style"].as_str().and_then(|style| style.parse().ok()).unwrap_or(default);
    how.style = Some(style).filter(|style| *style != default);
    how.explode =
        written["explode"].as_bool().filter(|explode| *explode != (style == Style::Form) && style != Style::DeepObject);
}
