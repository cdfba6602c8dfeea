//! `stallage import`.

use clap::Args;

use super::input::{name_and_value, read_input, variable};
use super::output::{self, Output};
use super::progress;
use crate::catalog::Manifest;
use crate::catalog::credential::Auth;
use crate::catalog::import::{Imported, Options};
use crate::catalog::manifest::Kind;
use crate::catalog::model::PerMillion;
use crate::error::{Error, Result};
use crate::json::json_value;
use crate::memory::Budget;
use crate::money::Amount;
use crate::operations::import;
use crate::upstream::Client;

#[derive(Args)]
pub struct ImportArguments {
    /// A Swagger or OpenAPI file, its URL, an MCP or model server's URL, or - for standard input
    source: String,
    /// The service's name
    #[arg(long)]
    name: String,
    /// The price of each call, in USDC
    #[arg(long, required_unless_present = "per_million")]
    price: Option<Amount>,
    #[command(flatten)]
    choices: Choices,
}

#[derive(Args)]
pub struct Choices {
    /// The API's base URL, in place of the description's
    #[arg(long)]
    pub url: Option<String>,
    /// For a model server, the price of a million tokens: input=0.15,output=0.60 and maybe cachedInput, cacheWrite
    #[arg(long, value_parser = per_million, value_name = "RATES", requires = "name")]
    per_million: Option<PerMillion>,
    /// Keep operations with this tag
    #[arg(long = "tag", value_delimiter = ',')]
    tags: Vec<String>,
    /// Keep operations at or below this path
    #[arg(long = "path")]
    paths: Vec<String>,
    /// Keep the operation with this tool name or operation id, or this model
    #[arg(long = "operation", aliases = ["tool", "model"], value_delimiter = ',')]
    operations: Vec<String>,
    /// Set a variable of the server's URL
    #[arg(long = "variable", value_parser = name_and_value, value_name = "NAME=VALUE")]
    variables: Vec<(String, String)>,
    /// Say that the URL is a description (http), an MCP server (mcp) or a model server (llm)
    #[arg(long)]
    kind: Option<Kind>,
    /// The environment variable that holds the upstream's bearer token
    #[arg(long, value_name = "VARIABLE")]
    bearer_from: Option<String>,
}

fn per_million(text: &str) -> Result<PerMillion, String> {
    let pairs = text.split(',').map(|pair| name_and_value(pair.trim()).map(|(name, rate)| (name, rate.into())));
    let rates: serde_json::Map<_, _> = pairs.collect::<Result<_, _>>()?;
    serde_json::from_value(rates.into()).map_err(|cause| cause.to_string())
}

impl Choices {
    /// Skipped operations and notes go to standard error.
    pub async fn import(self, source: &str, name: String, price: Option<Amount>) -> Result<Manifest> {
        let Self { url, per_million, tags, paths, operations, variables, kind, bearer_from } = self;
        if price.is_none() && per_million.is_none() {
            return Err(Error::invalid("Give `--price` with `--name`, or `--per-million` for a model server."));
        }
        let price = price.unwrap_or_default();
        let options = Options {
            name,
            price,
            per_million,
            url,
            tags,
            paths,
            operations,
            variables: variables.into_iter().collect(),
        };
        let bearer = |token: Option<String>| token.map(|token| Auth { bearer: Some(token), ..Auth::default() });
        let memory = Budget::of_machine().for_request("");
        let importing = async {
            if source.starts_with("http://") || source.starts_with("https://") {
                let auth = bearer(bearer_from.as_deref().and_then(variable));
                import::from_url(&Client::danger_unguarded(), source, kind, auth.as_ref(), options, &memory).await
            } else {
                import::from_bytes(read_input(source.as_ref())?.into(), None, options, &memory).await
            }
        };
        let Imported { mut manifest, skipped, notes } = progress::waiting("Importing", importing).await?;
        manifest.auth = bearer(bearer_from.map(|name| format!("${{{name}}}"))).or(manifest.auth);
        for skipped in &skipped {
            output::note(&format!("skipped {}: {}", skipped.operation, skipped.reason));
        }
        for note in &notes {
            output::note(&format!("note: {note}"));
        }
        Ok(manifest)
    }
}

pub async fn run(arguments: ImportArguments, output: Output) -> Result<()> {
    let manifest = arguments.choices.import(&arguments.source, arguments.name, arguments.price).await?;
    let text = if output.json { format!("{:#}", json_value(&manifest)) } else { crate::document::yaml(&manifest)? };
    output::print(&text);
    Ok(())
}
