//! `stallage statement`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use clap::Args;
use serde::Serialize;
use serde_json::Value;

use super::client::{Ask, HubClient};
use super::output::{self, Output};
use super::progress;
use crate::error::{Error, Result};

#[derive(Args)]
pub struct StatementArguments {
    #[command(flatten)]
    query: Query,
    /// Write the rows to this file, or to - for standard output
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
    /// Write a statement that is signed over those rows to this file
    #[arg(long, value_name = "FILE")]
    signed: Option<PathBuf>,
}

#[derive(Args, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Query {
    /// Whose view [default: buyer, or operator with the admin key]
    #[arg(long, value_parser = ["buyer", "provider", "operator"])]
    party: Option<String>,
    /// As the operator: whose statement
    #[arg(long)]
    account: Option<String>,
    /// Such as 2027-01 [default: this month]
    #[arg(long)]
    month: Option<String>,
    /// From this date or time
    #[arg(long)]
    from: Option<String>,
    /// Before this date or time
    #[arg(long)]
    to: Option<String>,
    /// Break the charges down
    #[arg(long, value_parser = ["day", "service", "token", "label"])]
    group_by: Option<String>,
    /// With --group-by label: by this label's values
    #[arg(long)]
    label: Option<String>,
    /// The export's format [default: jsonl for a .jsonl file, and otherwise csv]
    #[arg(long, value_parser = ["csv", "jsonl"])]
    format: Option<String>,
    #[arg(skip)]
    through_seq: Option<i64>,
}

fn unwritable(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |cause| Error::invalid(format!("Cannot write {}: {cause}.", path.display()))
}

pub async fn run(StatementArguments { mut query, export, signed }: StatementArguments, output: Output) -> Result<()> {
    let hub = HubClient::new()?;
    let is_operators = query.account.is_some() || query.party.as_deref() == Some("operator");
    let ask = |line, query: &Query| {
        if is_operators { Ask::new(line).with(query).by_operator() } else { Ask::new(line).with(query) }
    };
    let route = if signed.is_some() { "GET /v1/statement/signed" } else { "GET /v1/statement" };
    let statement = hub.ask(&ask(route, &query)).await?;
    if let Some(path) = &signed {
        std::fs::write(path, format!("{statement:#}\n")).map_err(unwritable(path))?;
    }
    if let Some(path) = &export {
        query.through_seq = statement["throughSeq"].as_i64();
        query.format = query
            .format
            .or_else(|| path.extension().filter(|end| end.eq_ignore_ascii_case("jsonl")).map(|_| "jsonl".into()));
        let rows = hub.open(&ask("GET /v1/statement/export", &query)).await?;
        let to_stdout = path.as_os_str() == "-";
        let mut file: Box<dyn Write> = if to_stdout {
            Box::new(std::io::stdout())
        } else {
            Box::new(std::fs::File::create(path).map_err(unwritable(path))?)
        };
        let bytes = AtomicU64::new(0);
        let download = hub.download(rows, |piece| {
            bytes.fetch_add(piece.len() as u64, Ordering::Relaxed);
            file.write_all(piece).map_err(unwritable(path))
        });
        if to_stdout {
            return download.await;
        }
        progress::counting("Exporting", (&bytes, "bytes"), download).await?;
    }
    if statement["party"] == "buyer" && statement["calls"] == 0 && query.party.is_none() && !output.json {
        output::note("This is what the account bought. For what it sold, add `--party provider`.");
    }
    output.either(&statement, || summary_text(&statement, query.group_by.as_deref()));
    Ok(())
}

/// A statement for a person: its totals, and below them a table of its groups, if it has any.
fn summary_text(statement: &Value, group_by: Option<&str>) -> String {
    let mut summary = statement.clone();
    summary["signature"].take();
    if summary["party"] == "buyer" {
        // These are the providers' and the operator's side of the same charges, so a buyer is not shown them.
        for theirs in ["earnings", "fees", "payouts"] {
            summary[theirs].take();
        }
    }
    let groups = summary["groups"].take();
    let totals = output::fields(&summary);
    let Some(groups) = groups.as_array().filter(|groups| !groups.is_empty()) else { return totals };
    let table = match group_by {
        Some("token") => {
            output::table(groups, &["key", "name", "parentId", "calls", "charges", "refunds", "branchCharges"])
        }
        _ => output::table(groups, &["key", "calls", "charges", "refunds"]),
    };
    format!("{totals}\n\n{table}")
}
