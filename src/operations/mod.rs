//! Everything that people and programs can do besides a paid call. REST, MCP and the console call the same functions,
//! and each function's first parameter is the grant that says who may.

pub mod accounts;
pub mod approvals;
mod caller;
pub mod cards;
pub mod catalog;
pub mod charges;
pub mod drafts;
pub mod export;
pub mod forms;
mod grants;
pub mod history;
pub mod import;
pub mod keys;
mod logged;
pub mod members;
pub mod models;
pub mod oauth;
pub mod operator;
pub mod payouts;
pub mod services;
pub mod statements;
pub mod tokens;
pub mod transfers;
pub mod wallets;
pub mod webhooks;

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Semaphore;

pub use self::caller::{Caller, OperationParts, Operations, Principal, Purpose};
pub use self::grants::{AsMember, AsMemberOrOperator, AsMemberOrToken, AsOperator, AsToken, Grant, May, may};
use crate::error::{Error, Result};

pub const PAGE_DEFAULT: usize = 50;
pub const PAGE_MAX: usize = 1000;
const TEXT_MAX_CHARS: usize = 200;
const STOP_AWAITS_DATABASE: Duration = Duration::from_millis(1500);

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    /// `nextCursor` of the previous page.
    pub cursor: Option<String>,
    #[schemars(range(min = 1, max = 1000))]
    pub limit: Option<usize>,
}

fn page_size(limit: Option<usize>) -> Result<usize> {
    let limit = limit.unwrap_or(PAGE_DEFAULT);
    (1..=PAGE_MAX)
        .contains(&limit)
        .then_some(limit)
        .ok_or_else(|| Error::of_field("limit", format!(" must be from 1 to {PAGE_MAX}.")))
}

fn number_in(cursor: Option<&str>) -> Result<Option<i64>> {
    let number = |cursor: &str| cursor.parse().ok().filter(|number| *number >= 0);
    let wrong = || Error::of_field("cursor", " must be the `nextCursor` of the previous page.");
    cursor.filter(|cursor| !cursor.is_empty()).map(|cursor| number(cursor).ok_or_else(wrong)).transpose()
}

/// A name, a note or a reference.
fn short_text(field: &str, text: Option<String>) -> Result<String> {
    let text = text.unwrap_or_default();
    if text.chars().count() > TEXT_MAX_CHARS {
        return Err(Error::of_field(field, format!(" takes at most {TEXT_MAX_CHARS} characters.")));
    }
    // The database stores no NUL, and a repeat is compared with what it stored.
    Ok(text.replace('\0', "\u{fffd}"))
}

/// Asks the database on the way to a stop. Nothing if it is away or slow, since that must not keep the stop from being set.
async fn unless_database_is_away<T>(query: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    match tokio::time::timeout(STOP_AWAITS_DATABASE, query).await {
        Ok(Err(failure)) if !failure.is_database_away() => Err(failure),
        answered => Ok(answered.ok().and_then(Result::ok)),
    }
}

/// Tells a field that is absent, which changes nothing, from one that is null, which clears.
fn nullable<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(reader: D) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(reader).map(Some)
}

async fn in_turn<T: Send + 'static>(queue: &Semaphore, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let _turn = queue.acquire().await.map_err(Error::internal)?;
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}
