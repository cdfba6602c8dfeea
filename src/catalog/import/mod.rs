//! Makes a manifest from a Swagger 2.0 or OpenAPI 3 description, or from an MCP server's list of tools.

mod arguments;
mod body;
mod description;
pub mod mcp;
pub mod models;
pub mod names;
mod operation;
mod schema;
mod security;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::description::{Description, Operation};
use super::manifest::{Manifest, TAGS_MAX, TOOLS_MAX, ToolSpec};
use super::model::PerMillion;
use crate::document;
use crate::error::{Error, Result};
use crate::money::Amount;
use crate::text::shortened;

const DESCRIPTION_CHARS: usize = 600;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    /// The service's name.
    pub name: String,
    /// The price of each call.
    pub price: Amount,
    /// For a model server: the price of a million tokens, in place of any that it lists.
    pub per_million: Option<PerMillion>,
    /// The API's base URL, in place of the description's.
    pub url: Option<String>,
    /// Keep only operations with one of these tags.
    #[serde(default)]
    pub tags: Vec<String>,
    /// Keep only operations at or below one of these paths.
    #[serde(default)]
    pub paths: Vec<String>,
    /// Keep only operations with one of these tool names or operation ids.
    #[serde(default)]
    pub operations: Vec<String>,
    /// Values for the server URL's variables, in place of their defaults.
    #[serde(default)]
    pub variables: std::collections::BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Imported {
    #[serde(deserialize_with = "Manifest::stored")]
    pub manifest: Manifest,
    pub skipped: Vec<Skipped>,
    /// What the provider should know or do before publishing.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    pub operation: String,
    pub reason: String,
}

impl Options {
    fn selects(&self, names: [&str; 2], path: &str, tags: &[&str]) -> bool {
        let below = |prefix: &String| {
            let prefix = prefix.trim_end_matches(['*', '/']);
            path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?', '.']))
        };
        let among = |wanted: &[String], own: &[&str]| {
            wanted.iter().any(|wanted| own.iter().any(|own| own.eq_ignore_ascii_case(wanted)))
        };
        let no_filter = self.tags.is_empty() && self.paths.is_empty() && self.operations.is_empty();
        no_filter || among(&self.tags, tags) || among(&self.operations, &names) || self.paths.iter().any(below)
    }
}

/// `location` is where the description was fetched from, against which a relative server URL is resolved.
pub fn openapi(bytes: &[u8], location: Option<&url::Url>, options: &Options) -> Result<Imported> {
    let document::Tree(root) = document::parse_description(document::text(bytes)?)?;
    let description = Description::new(&root)?;
    let (operations, mut skipped) = description.operations();
    let names = names::for_tools(operations.iter().map(|operation| (operation.preferred_name(), operation.label())));
    let selected: Vec<(&Operation<'_>, String)> = operations
        .iter()
        .zip(names)
        .filter(|(operation, name)| {
            options.selects([name, operation.id().unwrap_or_default()], operation.path, &operation.tags())
        })
        .collect();
    if selected.is_empty() && !operations.is_empty() {
        return Err(Error::invalid(
            "No operation has that tag, path or name, so there is nothing to sell. Check the filter.",
        ));
    }
    let mut notes = Vec::new();
    let security = security::choose(&description, &selected, &options.name, &mut notes);
    let declared_url = description.server_url(None, location, options);
    let schemas = schema::Converter::new(&description);
    let mut tools: Vec<ToolSpec> = Vec::new();
    let mut tags = BTreeSet::new();
    for (operation, name) in selected {
        match operation::tool(&description, &schemas, operation, name, &security) {
            Ok(tool) => {
                // With `url` given, every call goes there: the provider has said where the API is.
                let url = description.server_url(Some(operation), location, options).filter(|_| options.url.is_none());
                tools.push(ToolSpec { url, ..tool });
                tags.extend(operation.tags());
            }
            Err(reason) => skipped.push(Skipped { operation: operation.label(), reason }),
        }
    }
    check_something_to_sell(&tools, &skipped)?;
    let url = options.url.clone().or(declared_url).or_else(|| tools.iter().find_map(|tool| tool.url.clone()));
    let url = url.ok_or_else(|| {
        Error::invalid(
            "The description names no absolute server URL. Say where the API is with `url` (in the CLI, `--url`).",
        )
    })?;
    // A tool needs its own `url` only if that differs from the service's.
    for tool in &mut tools {
        tool.url.take_if(|own| *own == url);
    }
    let manifest = Manifest {
        name: options.name.clone(),
        description: summary(&root["info"]["title"], &root["info"]["description"]),
        tags: tags.into_iter().take(TAGS_MAX).map(|tag| shortened(tag, 40)).collect(),
        url,
        auth: security.auth,
        price: Some(options.price),
        tools,
        ..Manifest::default()
    };
    let other_hosts: BTreeSet<_> = manifest
        .urls()
        .filter(|url| !manifest.sends_credential_to(url))
        .map(|url| url.authority().to_owned())
        .collect();
    if manifest.auth.is_some() {
        for host in &other_hosts {
            notes.push(format!("Some tools call {host}. It gets the credential only if you add it to `authHosts`."));
        }
    }
    finish(Imported { manifest, skipped, notes })
}

/// Checks the service's own fields. Each tool was checked as it was made, so a copy with only the first tool is enough.
fn finish(imported: Imported) -> Result<Imported> {
    Manifest { tools: imported.manifest.tools[..1].to_vec(), ..imported.manifest.clone() }.check()?;
    Ok(imported)
}

fn check_something_to_sell(tools: &[ToolSpec], skipped: &[Skipped]) -> Result<()> {
    match (tools.len(), skipped.first()) {
        (0, None) => {
            Err(Error::invalid("There is nothing to sell: the description has no operations that a buyer could call."))
        }
        (0, Some(Skipped { operation, reason })) => Err(Error::invalid(format!(
            "There is nothing to sell: every operation was skipped. {operation}: {reason}."
        ))),
        (count, _) if count > TOOLS_MAX => Err(Error::invalid(format!(
            "That is {count} tools, and a service holds {TOOLS_MAX}. Choose some by tag, path or name."
        ))),
        _ => Ok(()),
    }
}

/// A title and the start of a longer text, as one short paragraph.
fn summary(title: &Value, text: &Value) -> String {
    let title = plain_text(title, DESCRIPTION_CHARS);
    let text = plain_text(text, DESCRIPTION_CHARS);
    if title.is_empty() || text.starts_with(title.trim_end_matches('.')) {
        return text;
    }
    if text.is_empty() {
        title
    } else {
        shortened(&format!("{}. {text}", title.trim_end_matches('.')), DESCRIPTION_CHARS)
    }
}

/// On one line, and without the paragraph tags that some descriptions are wrapped in.
fn plain_text(text: &Value, chars_max: usize) -> String {
    let mut line = String::new();
    for word in text.as_str().unwrap_or_default().split_whitespace().take(chars_max / 2) {
        line.extend([word.trim_start_matches("<p>").trim_end_matches("</p>"), " "]);
    }
    line.retain(|letter| !letter.is_control());
    shortened(line.trim(), chars_max)
}
