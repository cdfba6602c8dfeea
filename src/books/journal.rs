//! Moving the journal's lines from the ledger store to the database, whatever they hold, and reading them back.

use std::borrow::Cow;

use super::Books;
use super::progress::Blocked;
use crate::database::archive::{Cursor, Numbered};
use crate::database::failure::Failure;
use crate::database::recovery::{HandedIn, HandedInKind};
use crate::digest::Digest;
use crate::ids::{EntryId, EntryKind};
use crate::json::json_text;
use crate::ledger::{Entry, Event};
use crate::store::Chunk;

const CHUNKS_PER_ROUND: usize = 1000;
const ENTRIES_PER_ROUND: usize = 10_000;
const ID_MAX_BYTES: usize = 64;

/// What one round of archiving did.
pub(super) enum Drained {
    /// It archived this many entries. `has_more` if it stopped only because a round is limited.
    Moved { cursor: Cursor, entries: usize, has_more: bool },
    /// Another replica moved the cursor first.
    Overtaken,
    /// The store's journal is not the one that has been archived so far.
    Diverged,
}

/// The entry in a journal line, or why there is none.
pub(super) fn parse_line(line: &[u8]) -> Result<(Entry, &str), String> {
    let body = str::from_utf8(line).map_err(|cause| cause.to_string())?;
    let entry: Entry = serde_json::from_str(body).map_err(|cause| cause.to_string())?;
    if entry.id.len() > ID_MAX_BYTES || !entry.id.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("its id is not one that a hub makes".into());
    }
    Ok((entry, body))
}

/// An entry that takes a line's place in the archive, so that the numbers have no gap and the line is not lost.
pub(super) fn set_aside(seq: i64, line: &[u8], cause: String, now_ms: i64) -> Numbered<'static> {
    let entry = Entry::event(now_ms, Event::SetAside { line: String::from_utf8_lossy(line).into_owned(), cause });
    Numbered { seq, body: json_text(&entry).into(), entry, name_in_store: Some(Digest::of(line).hex()) }
}

/// Whether `line` is the one that the cursor names.
fn is_named_by(cursor: &Cursor, line: &[u8]) -> bool {
    parse_line(line).is_ok_and(|(entry, _)| *entry.id == *cursor.last_entry)
        || Digest::of(line).hex() == cursor.last_entry
}

/// The entries after the cursor, in whole chunks. Nothing if the chunks do not continue from the cursor.
fn following<'a>(cursor: &Cursor, chunks: &'a [Chunk], now_ms: i64) -> Option<Vec<Numbered<'a>>> {
    let mut entries = Vec::new();
    let mut meets_cursor = cursor.last_entry.is_empty();
    for chunk in chunks {
        for (seq, line) in chunk.numbered_lines() {
            let next_seq = cursor.seq + 1 + entries.len() as i64;
            if seq > next_seq {
                return None;
            }
            if seq == cursor.seq {
                meets_cursor |= is_named_by(cursor, line);
            } else if seq == next_seq {
                entries.push(match parse_line(line) {
                    Ok((entry, body)) => Numbered { seq, entry, body: Cow::Borrowed(body), name_in_store: None },
                    Err(cause) => set_aside(seq, line, cause, now_ms),
                });
            }
        }
        if entries.len() >= ENTRIES_PER_ROUND {
            break;
        }
    }
    meets_cursor.then_some(entries)
}

impl Books {
    /// Archives one round of the store's journal. `on_agreement` runs first, if that journal continues from the cursor.
    pub(super) async fn drain(&self, cursor: &Cursor, on_agreement: impl FnOnce()) -> Result<Drained, Blocked> {
        let chunks = self.store.journal(cursor.seq, CHUNKS_PER_ROUND).await?;
        let Some(entries) = following(cursor, &chunks, self.now_ms()) else { return Ok(Drained::Diverged) };
        on_agreement();
        let count = entries.len();
        let has_more = count >= ENTRIES_PER_ROUND || chunks.len() == CHUNKS_PER_ROUND;
        Ok(match self.archive(cursor, entries).await? {
            Some(cursor) => Drained::Moved { cursor, entries: count, has_more },
            None => Drained::Overtaken,
        })
    }

    /// Gives the new cursor, or nothing if another replica moved it first.
    ///
    /// If the database will never take one of the entries, that one is found by halving, and set aside.
    pub(super) async fn archive(
        &self,
        from: &Cursor,
        mut entries: Vec<Numbered<'_>>,
    ) -> Result<Option<Cursor>, Blocked> {
        let mut cursor = from.clone();
        let mut rest = entries.as_mut_slice();
        let mut at_once = rest.len();
        while !rest.is_empty() {
            let attempt = &mut rest[..at_once];
            match self.database.archive(&cursor, attempt).await {
                Ok(None) => return Ok(None),
                Ok(Some(moved)) => {
                    self.report_set_aside(attempt);
                    cursor = moved;
                    rest = &mut rest[at_once..];
                    at_once = rest.len();
                }
                Err(failure) if Failure::of(&failure) != Failure::BadValues => return Err(failure.into()),
                Err(failure) => match attempt {
                    [only] if matches!(only.entry.event, Event::SetAside { .. }) => return Err(failure.into()),
                    [only] => {
                        if only.entry.has_effects() {
                            self.want_rebuild(&cursor).await?;
                        }
                        *only = set_aside(only.seq, only.body.as_bytes(), failure.to_string(), self.now_ms());
                    }
                    _ => at_once /= 2,
                },
            }
        }
        Ok(Some(cursor))
    }

    /// The store has applied an entry that the archive will not have, so its state must be made anew.
    async fn want_rebuild(&self, cursor: &Cursor) -> sqlx::Result<()> {
        let id = EntryId::new(EntryKind::Event, self.now_ms());
        let mark = HandedIn { kind: HandedInKind::Rebuild, id, epoch: cursor.epoch, seq: 0, body: String::new() };
        self.database.hand_in(&[mark]).await
    }

    fn report_set_aside(&self, archived: &[Numbered<'_>]) {
        for Numbered { seq, entry, .. } in archived {
            if let Event::SetAside { cause, .. } = &entry.event {
                self.metrics.entries_set_aside.inc();
                tracing::error!(seq, entry = &*entry.id, cause, "a journal line was set aside, and has no effect");
            }
        }
    }
}
