//! The work that keeps the stores level and history small. One replica at a time does each kind of it.

use std::sync::Arc;

use crate::books::Books;
use crate::clock::{DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS};
use crate::database::meta::Meta;
use crate::database::scope::Span;
use crate::error::{Code, Error, Result};

const RETIRE_EVERY_MS: i64 = 30 * SECOND_MS;
/// Entries stay rows for this long, while they are looked at most.
const PACK_AFTER_MS: i64 = HOUR_MS;
/// Entries wait this long for enough others to fill a pack.
const PACK_AT_LATEST_AFTER_MS: i64 = DAY_MS;
const ENTRIES_PER_PACK: i64 = 1000;

pub async fn retire(books: &mut Arc<Books>) -> Result<()> {
    if books.take_turn("retire", RETIRE_EVERY_MS).await? { books.retire_ended().await } else { Ok(()) }
}

pub async fn checkpoint(books: &mut Arc<Books>) -> Result<()> {
    if !books.is_checkpoint_due().await? || !books.take_turn("checkpoint", MINUTE_MS).await? {
        return Ok(());
    }
    books.make_checkpoint().await?;
    books.end_turn("checkpoint").await
}

pub async fn pack(books: &mut Arc<Books>) -> Result<()> {
    let database = &books.database;
    let mut due = next_pack(books).await?;
    if due.is_none() || !books.take_turn("pack", MINUTE_MS).await? {
        return Ok(());
    }
    while let Some(span) = due {
        let lines = database.lines_in(span, ENTRIES_PER_PACK).await?;
        if lines.len() as i64 != span.last_seq + 1 - span.first_seq {
            let is_done_elsewhere = database.packed_through().await? >= span.first_seq;
            let gap =
                Error::new(Code::Conflict, format!("An entry after {} is missing from the journal.", span.first_seq));
            return if is_done_elsewhere { Ok(()) } else { Err(gap) };
        }
        database.pack(&lines).await?;
        due = next_pack(books).await?;
    }
    books.end_turn("pack").await
}

/// The entries that are old enough to be packed next.
async fn next_pack(books: &Books) -> Result<Option<Span>> {
    let database = &books.database;
    let first_seq = database.packed_through().await? + 1;
    let is_older = async |seq, age_ms| {
        Ok::<_, Error>(database.time_of_row(seq).await?.is_some_and(|at_ms| at_ms + age_ms <= books.now_ms()))
    };
    let full = Span { first_seq, last_seq: first_seq + ENTRIES_PER_PACK - 1 };
    let is_full = is_older(full.last_seq, PACK_AFTER_MS).await?;
    if !is_full && !is_older(first_seq, PACK_AT_LATEST_AFTER_MS).await? {
        return Ok(None);
    }
    // Webhooks read their events from the rows.
    let announced_seq = database.meta(Meta::WebhookCursor).await?.and_then(|seq| seq.parse().ok()).unwrap_or(0);
    let span = Span { first_seq, last_seq: full.last_seq.min(announced_seq) };
    Ok(Some(span).filter(|span| !span.is_empty() && (!is_full || span.last_seq == full.last_seq)))
}

/// Deletes the packs of months that the operator has moved out to files.
pub async fn drop_moved_out(books: &mut Arc<Books>) -> Result<()> {
    let database = &books.database;
    let moved_out_through = database.moved_out_through().await?;
    if moved_out_through > 0 && database.delete_packs_through(moved_out_through).await? {
        while database.delete_packs_through(moved_out_through).await? {}
        database.delete_orphaned_pack_ids().await?;
    }
    Ok(())
}
