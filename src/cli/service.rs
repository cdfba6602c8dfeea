//! `stallage service`.

use clap::Subcommand;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Ask, HubClient};
use super::import::Choices;
use super::input::{json_arguments, read_input};
use super::manifest_file;
use super::output::{self, Output};
use crate::catalog::Manifest;
use crate::catalog::style::scalar;
use crate::document;
use crate::error::{Code, Error, Result};
use crate::json::json_value;
use crate::money::Amount;
use crate::usage::{Rate, rates_text};

#[derive(Subcommand)]
pub enum Service {
    /// Publish a manifest or, with --name and a price, a description, an MCP server or a model server
    #[command(alias = "apply")]
    Publish {
        /// A file, a URL, or - for standard input
        source: String,
        /// The service's name, for a description or a server
        #[arg(long)]
        name: Option<String>,
        /// The price of each call, in USDC
        #[arg(long, requires = "name")]
        price: Option<Amount>,
        /// Send the upstream no credential, whatever the description says
        #[arg(long)]
        no_auth: bool,
        #[command(flatten)]
        choices: Box<Choices>,
    },
    /// Try a tool, uncharged: what was sent, what came back, and what it would cost
    Test {
        name: String,
        tool: String,
        /// A JSON object
        arguments: Option<String>,
    },
    /// List your services
    List,
    /// Show one of your services and its manifest
    Show { name: String },
    /// Search the catalog
    Search { query: Vec<String> },
    /// List the tools of any service in the catalog
    Describe {
        id: String,
        /// Show only this tool, with its input schema
        tool: Option<String>,
        /// Where the previous page ended
        #[arg(long)]
        cursor: Option<String>,
    },
    /// Stop new calls
    Pause { name: String },
    /// Take calls again
    Resume { name: String },
    /// Take a service out of the catalog
    Delete { name: String },
    /// Replace the upstream's secret with what is on standard input
    SetSecret { name: String },
    /// Replace the key with which the hub signs its requests to you
    RotateSigningSecret { name: String },
}

pub async fn run(command: Service, output: Output) -> Result<()> {
    let ask = match command {
        Service::Publish { source, name, price, no_auth, choices } => {
            let mut manifest = match name {
                Some(name) => choices.import(&source, name, price).await?,
                None => {
                    let read = manifest_file::parse(&read_input(source.as_ref())?)?;
                    Manifest { url: choices.url.unwrap_or(read.url), ..read }
                }
            };
            if no_auth {
                manifest.auth = Some(Default::default());
            }
            return publish(manifest_file::fill_variables(manifest)?, output).await;
        }
        Service::Test { name, tool, arguments } => {
            let test = Ask::of("POST /v1/services/{}/test", &name)
                .with(json!({ "tool": tool, "arguments": json_arguments(arguments)? }));
            let result = HubClient::new()?.ask(&test).await?;
            output.either(&result, || output::pretty(&result));
            return match result["problem"].as_str() {
                Some(problem) => Err(Error::new(Code::UpstreamError, problem)),
                None => Ok(()),
            };
        }
        Service::Show { name } => return with_part(Ask::of("GET /v1/services/{}", &name), "manifest", output).await,
        Service::RotateSigningSecret { name } => {
            return with_part(Ask::of("POST /v1/services/{}/signing-secret", &name), "manifest", output).await;
        }
        Service::Describe { id, tool, cursor } => {
            let ask = Ask::of("GET /v1/catalog/{}", &id).with(json!({ "tool": tool, "cursor": cursor })).by_token();
            return with_part(ask, "tools", output).await;
        }
        Service::List => {
            Ask::new("GET /v1/services").columns(&["id", "version", "state", "toolCount", "successRate", "url"])
        }
        Service::Search { query } => {
            let ask = Ask::new("GET /v1/catalog").with(json!({ "query": query.join(" "), "limit": 50 })).by_token();
            let found = HubClient::new()?.ask(&ask).await?;
            let offers = with_rates_as_price(found["items"].as_array().map_or(&[], Vec::as_slice), "pricePerCall");
            output.either(&found, || output::table(&offers, &["id", "pricePerCall", "toolCount", "description"]));
            return Ok(());
        }
        Service::Pause { name } => Ask::of("POST /v1/services/{}/pause", &name),
        Service::Resume { name } => Ask::of("POST /v1/services/{}/resume", &name),
        Service::Delete { name } => Ask::of("DELETE /v1/services/{}", &name),
        Service::SetSecret { name } => Ask::of("PUT /v1/services/{}/secret", &name)
            .with(json!({ "secret": document::text(&read_input("-".as_ref())?)?.trim() })),
    };
    ask.run(output).await
}

/// Prints the answer's fields, and below them the field named `part`, which is too large for one line.
async fn with_part(ask: Ask, part: &str, output: Output) -> Result<()> {
    let answer = HubClient::new()?.ask(&ask).await?;
    let mut rest = answer.clone();
    let shown = match rest[part].take() {
        Value::Array(tools) if tools.len() > 1 => {
            output::table(&with_rates_as_price(&tools, "price"), &["name", "price", "description"])
        }
        other => document::yaml(&other)?,
    };
    output.either(&answer, || format!("{}\n\n{shown}", output::fields(&rest)));
    Ok(())
}

async fn publish(manifest: Manifest, output: Output) -> Result<()> {
    let hub = HubClient::new()?;
    let ask = Ask::of("PUT /v1/services/{}", &manifest.name).with_exactly(json_value(&manifest));
    let published = hub.ask(&ask).await?;
    output.either(&published, || publish_summary(&published, manifest.tools.len()));
    Ok(())
}

fn rates_in(rates: &Value) -> Option<String> {
    Vec::<Rate>::deserialize(rates).ok().map(|rates| rates_text(&rates))
}

/// For a table: where a price is not flat, its rates stand in the column of the price.
fn with_rates_as_price(offers: &[Value], column: &str) -> Vec<Value> {
    let mut offers = offers.to_vec();
    for offer in &mut offers {
        if let Some(rates) = rates_in(&offer["rates"]) {
            offer[column] = rates.replace(" per 1M ", "/1M ").into();
        }
    }
    offers
}

/// The hub's answer to a publish, for a person: the service's state, what changed, and any new prices.
fn publish_summary(published: &Value, tool_count: usize) -> String {
    let id = scalar(&published["id"]);
    let version = &published["version"];
    let headline = if let Value::Number(in_review) = &published["versionInReview"] {
        format!("{id} version {in_review} waits for the operator's review.")
    } else if published["changed"] == false {
        format!("{id} is unchanged at version {version}.")
    } else {
        let state = scalar(&published["state"]);
        let plural = if tool_count == 1 { "" } else { "s" };
        format!("{id} version {version} is {state}, with {tool_count} tool{plural}.")
    };
    let mut lines = vec![headline];
    for line in published["difference"].as_array().into_iter().flatten() {
        lines.push(format!("  {}", scalar(line)));
    }
    if let Some(changes) = published["priceChanges"].as_array().filter(|changes| !changes.is_empty()) {
        lines.push(output::table(changes, &["tool", "from", "to", "effectiveAt"]));
        for change in changes.iter().filter(|change| change["fromRates"] != change["toRates"]) {
            let old = rates_in(&change["fromRates"]).unwrap_or_else(|| scalar(&change["from"]).into());
            let new = rates_in(&change["toRates"]).unwrap_or_else(|| scalar(&change["to"]).into());
            lines.push(format!("{}: from {old} to {new}", scalar(&change["tool"])));
        }
    }
    lines.join("\n")
}
