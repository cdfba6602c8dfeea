//! `stallage import`.

use clap::Args;

use super::input::{name_and_value, read_input, variable};
use super::output::{self, Output};
use super::progress;
use crate::catalog::Manifest;
use crate::catalog::credential::Auth;
use crate::catalog::import::{Imported, Options};
use crate::catalog::manifest::Kind;
use crate::error::Result;
use crate::json::json_value;
use crate::memory::Budget;
use crate::money::Amount;
use crate::operations::import;
use crate::upstream::Client;

#[derive(Args)]
pub struct ImportArguments {
    /// A Swagger or OpenAPI file, its URL, an MCP server's URL, or - for standard input
    source: String,
    /// The service's name
    #[arg(long)]
    name: String,
    /// The price of each call, in USDC
    #[arg(long)]
    price: Amount,
    #[command(flatten)]
    choices: Choices,
}

#[derive(Args)]
pub struct Choices {
    /// The API's base URL, in place of the description's
    #[arg(long)]
    pub url: Option<String>,
    /// Keep operations with this tag
    #[arg(long = "tag", value_delimiter = ',')]
    tags: Vec<String>,
    /// Keep operations at or below this path
    #[arg(long = "path")]
    paths: Vec<String>,
    /// Keep the operation with this tool name or operation id
    #[arg(long = "operation", alias = "tool", value_delimiter = ',')]
    operations: Vec<String>,
    /// Set a variable of the server's URL
    #[arg(long = "variable", value_parser = name_and_value, value_name = "NAME=VALUE")]
    variables: Vec<(String, String)>,
    /// Say that the URL is a description (http) or an MCP server (mcp)
    #[arg(long)]
    kind: Option<Kind>,
    /// The environment variable that holds the upstream's bearer token
    #[arg(long, value_name = "VARIABLE")]
    bearer_from: Option<String>,
}

impl Choices {
    /// Skipped operations and notes go to standard error.
    pub async fn import(self, source: &str, name: String, price: Amount) -> Result<Manifest> {
        let Self { url, tags, paths, operations, variables, kind, bearer_from } = self;
        let options = Options { name, price, url, tags, paths, operations, variables: variables.into_iter().collect() };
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
