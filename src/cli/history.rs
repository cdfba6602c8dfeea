//! `stallage history`.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use clap::Subcommand;
use serde_json::{Value, json};

use super::client::{Ask, HubClient};
use super::input::read_input;
use super::output::Output;
use super::progress;
use crate::document;
use crate::error::{Code, Error, Result};
use crate::operations::history::verify_file;

#[derive(Subcommand)]
pub enum History {
    /// List the months that have ended
    List,
    /// Write a month to a signed file, check that, and then delete the month's entries from the hub
    MoveOut {
        /// Such as 2027-01
        month: String,
        /// A new file, such as 2027-01.jsonl
        file: PathBuf,
    },
    /// Check a month's file, offline
    Verify {
        /// The file that `move-out` wrote
        file: PathBuf,
        /// The hub's saved JWKS, DID document or JWK
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
    },
}

pub async fn run(command: History, output: Output) -> Result<()> {
    match command {
        History::List => {
            Ask::new("GET /v1/history").by_operator().columns(&["month", "state", "entries"]).run(output).await
        }
        History::MoveOut { month, file } => {
            let hub = HubClient::new()?;
            check_is_old_enough(&hub, &month).await?;
            download(&hub, &month, &file).await?;
            let checked = check(&file, &hub.ask(&Ask::new("GET /.well-known/jwks.json").by_operator()).await?)?;
            let signature = json!({ "signature": checked["signature"] });
            Ask::of("POST /v1/history/{}/move-out", &month).with(signature).by_operator().run(output).await
        }
        History::Verify { file, key } => {
            let mut checked = check(&file, &document::parse(document::text(&read_input(&key)?)?)?)?;
            checked["signature"].take();
            checked["valid"] = true.into();
            output.show(&checked, &[]);
            Ok(())
        }
    }
}

/// The hub would refuse it anyway, but only after the whole month had been written.
async fn check_is_old_enough(hub: &HubClient, month: &str) -> Result<()> {
    let months = hub.ask(&Ask::new("GET /v1/history").by_operator()).await?;
    let listed = months["items"].as_array().into_iter().flatten().find(|listed| listed["month"] == month);
    if listed.is_some_and(|listed| listed["state"] == "too_recent") {
        let message =
            format!("{month} is too recent: payouts still depend on it. Wait for the payout delay and two days.");
        return Err(Error::new(Code::Conflict, message));
    }
    Ok(())
}

/// The file is on the disk before the hub is told, and an existing one is never overwritten: it may be the only copy.
async fn download(hub: &HubClient, month: &str, path: &Path) -> Result<()> {
    let unwritable = |cause| Error::invalid(format!("Cannot write {}: {cause}. Nothing was moved.", path.display()));
    let entries = hub.open(&Ask::of("GET /v1/history/{}", month).by_operator()).await?;
    let mut file = File::create_new(path).map_err(unwritable)?;
    let bytes = AtomicU64::new(0);
    let write = |piece: &[u8]| {
        bytes.fetch_add(piece.len() as u64, Ordering::Relaxed);
        file.write_all(piece).map_err(unwritable)
    };
    progress::counting("Writing", (&bytes, "bytes"), hub.download(entries, write)).await?;
    file.sync_all().map_err(unwritable)
}

fn check(path: &Path, keys: &Value) -> Result<Value> {
    let file = File::open(path).map_err(|cause| Error::invalid(format!("Cannot read {}: {cause}.", path.display())))?;
    verify_file(BufReader::new(file), keys)
}
