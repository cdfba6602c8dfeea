//! Everything that people and programs can do besides a paid call. REST, MCP and the console call the same functions,
//! and each function checks for itself who may.

pub mod accounts;
pub mod approvals;
mod caller;
pub mod cards;
pub mod catalog;
pub mod charges;
pub mod drafts;
pub mod export;
pub mod import;
pub mod keys;
pub mod members;
pub mod oauth;
pub mod operator;
pub mod payouts;
pub mod services;
pub mod statements;
pub mod tokens;
pub mod wallets;
pub mod webhooks;

pub use caller::{Caller, Principal};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::error::{Error, Result};

pub const PAGE_DEFAULT: usize = 50;
pub const PAGE_MAX: usize = 1000;
const TEXT_MAX_CHARS: usize = 200;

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
        .ok_or_else(|| Error::invalid(format!("`limit` must be from 1 to {PAGE_MAX}.")))
}

fn number_in(cursor: Option<&str>) -> Result<Option<i64>> {
    let number = |cursor: &str| cursor.parse().ok().filter(|number| *number >= 0);
    let wrong = || Error::invalid("`cursor` must be the `nextCursor` of the previous page.");
    cursor.filter(|cursor| !cursor.is_empty()).map(|cursor| number(cursor).ok_or_else(wrong)).transpose()
}

/// A name, a note or a reference.
fn short_text(field: &str, text: Option<String>) -> Result<String> {
    let text = text.unwrap_or_default();
    if text.chars().count() > TEXT_MAX_CHARS {
        return Err(Error::invalid(format!("`{field}` takes at most {TEXT_MAX_CHARS} characters.")));
    }
    Ok(text)
}

/// Tells a field that is absent, which changes nothing, from one that is null, which clears.
fn nullable<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(reader: D) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(reader).map(Some)
}

/// Runs parsing and compiling of large inputs off the thread that serves calls.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    static AT_ONCE: Semaphore = Semaphore::const_new(2);
    in_turn(&AT_ONCE, work).await
}

async fn in_turn<T: Send + 'static>(queue: &Semaphore, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let _turn = queue.acquire().await.map_err(Error::internal)?;
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}
