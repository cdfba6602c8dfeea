//! Replays the archived journal from a checkpoint, and makes the next checkpoint.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Books;
use crate::clock::{self, HOUR_MS};
use crate::database::checkpoints::{Checkpoint, Parts};
use crate::database::columns::{Columns, Sum, kind};
use crate::database::scope::{Archived, Span};
use crate::error::{Code, Error, Result};
use crate::ids::EntryId;
use crate::ledger::Key;
use crate::ledger::batch::Cell;
use crate::ledger::replay::Replay;

const ENTRIES_PER_PAGE: i64 = 1000;
const CELLS_PER_PART: usize = 5000;
/// A checkpoint is due after this many entries, or after as many as the last one has values, if that is more. So a
/// rebuild takes time in proportion to the live state, and checkpoints a fixed share of each entry's cost.
const ENTRIES_PER_CHECKPOINT: i64 = 50_000;
/// An entry may be archived some time after it is made, so a month is left open for this long.
const MONTH_STAYS_OPEN_MS: i64 = HOUR_MS;

/// A replay, and how far it has read the archive.
#[derive(Default)]
pub(super) struct Replaying {
    pub replay: Replay,
    pub seq: i64,
    /// The first number of each stretch that the archive lacks.
    pub gaps: Vec<i64>,
    /// By day and kind, to compare with the daily sums that statements use.
    pub sums: BTreeMap<(i64, String), Sum>,
    /// The latest month of any entry so far.
    month: i64,
}

#[derive(Serialize, Deserialize)]
enum Part {
    Cells(Vec<(Key, Cell)>),
    Rest { holds: BTreeMap<EntryId, Bytes>, unbalanced: Vec<EntryId>, sums: BTreeMap<(i64, String), Sum>, month: i64 },
}

impl Replaying {
    fn apply(&mut self, Archived { seq, entry }: &Archived) {
        if *seq != self.seq + 1 {
            self.gaps.push(self.seq + 1);
        }
        self.replay.apply(entry);
        self.seq = *seq;
        self.month = self.month.max(clock::month_number(entry.at_ms));
        let columns = Columns::of(entry);
        if columns.by.kind != kind::CHANGE {
            *self.sums.entry((columns.by.day, columns.by.kind.into())).or_default() += Sum::of(&columns);
        }
    }

    fn to_parts(&self) -> sqlx::Result<Parts> {
        let Replay { cells, holds, unbalanced, .. } = &self.replay;
        let mut parts = Parts::default();
        let mut cells = cells.iter().map(|(key, cell)| (key.clone(), cell.clone())).peekable();
        while cells.peek().is_some() {
            parts.add(&Part::Cells(cells.by_ref().take(CELLS_PER_PART).collect()))?;
        }
        let sums = self.sums.clone();
        parts.add(&Part::Rest { holds: holds.clone(), unbalanced: unbalanced.clone(), sums, month: self.month })?;
        Ok(parts)
    }

    fn from_parts(seq: i64, parts: Parts, now_ms: i64) -> sqlx::Result<Self> {
        let mut replaying = Self { replay: Replay::new(now_ms), seq, ..Self::default() };
        for part in parts.expand() {
            match part? {
                Part::Cells(cells) => cells.into_iter().for_each(|(key, cell)| replaying.replay.set(key, Some(cell))),
                Part::Rest { holds, unbalanced, sums, month } => {
                    replaying.replay.holds = holds;
                    replaying.replay.unbalanced = unbalanced;
                    replaying.sums = sums;
                    replaying.month = month;
                }
            }
        }
        Ok(replaying)
    }
}

impl Books {
    /// A replay that has come as far as the last checkpoint up to the entry `seq`. One that is damaged is passed over.
    pub(super) async fn replay_from_checkpoint(&self, seq: i64) -> sqlx::Result<Replaying> {
        let now_ms = self.now_ms();
        'newest: loop {
            for checkpoint in self.database.checkpoints().await?.into_iter().filter(|checkpoint| checkpoint.seq <= seq)
            {
                let Some(parts) = self.database.checkpoint_parts(checkpoint.seq).await? else {
                    if self.database.checkpoints().await?.iter().all(|kept| kept.seq != checkpoint.seq) {
                        continue 'newest;
                    }
                    continue;
                };
                match Replaying::from_parts(checkpoint.seq, parts, now_ms) {
                    Ok(replaying) => return Ok(replaying),
                    Err(cause) => {
                        tracing::error!(seq = checkpoint.seq, %cause, "a checkpoint is damaged, and is not used")
                    }
                }
            }
            return Ok(Replaying { replay: Replay::new(now_ms), ..Replaying::default() });
        }
    }

    /// The entries that follow the replay, up to the entry `last_seq`. If there are none, it notes the gap.
    async fn next_page(&self, replaying: &mut Replaying, last_seq: i64) -> sqlx::Result<Vec<Archived>> {
        let page = self.database.entries_in(Span { first_seq: replaying.seq + 1, last_seq }, ENTRIES_PER_PAGE).await?;
        if page.is_empty() {
            replaying.gaps.push(replaying.seq + 1);
            replaying.seq = last_seq;
        }
        Ok(page)
    }

    /// Replays the archive further, up to the entry `last_seq`.
    pub(super) async fn replay_to(&self, replaying: &mut Replaying, last_seq: i64) -> sqlx::Result<()> {
        while replaying.seq < last_seq {
            self.next_page(replaying, last_seq).await?.iter().for_each(|archived| replaying.apply(archived));
        }
        Ok(())
    }

    pub async fn is_checkpoint_due(&self) -> Result<bool> {
        let now_ms = self.now_ms();
        let last = self.database.checkpoints().await?.into_iter().next();
        let since = self.archived_seq() - last.map_or(0, |last| last.seq);
        self.metrics.entries_since_checkpoint.set(since.max(0));
        let Some(last) = last else {
            let is_old = self
                .database
                .entries_in(Span::only(1), 1)
                .await?
                .iter()
                .any(|first| first.entry.at_ms + HOUR_MS < now_ms);
            return Ok(is_old || since >= ENTRIES_PER_CHECKPOINT);
        };
        let may_change = since > 0 || last.ends_month.is_none() && open_month(last.made_at_ms) < open_month(now_ms);
        Ok(since >= ENTRIES_PER_CHECKPOINT.max(last.size) || may_change && last.made_at_ms + HOUR_MS < now_ms)
    }

    /// Makes a checkpoint of all that is archived, and one at the end of each month on the way.
    pub async fn make_checkpoint(&self) -> Result<()> {
        let last_seq = self.archived_seq();
        let mut replaying = self.replay_from_checkpoint(i64::MAX).await?;
        while replaying.seq < last_seq {
            for archived in self.next_page(&mut replaying, last_seq).await? {
                if replaying.seq > 0 && clock::month_number(archived.entry.at_ms) > replaying.month {
                    self.save_checkpoint(&replaying, true).await?;
                }
                replaying.apply(&archived);
            }
        }
        self.save_checkpoint(&replaying, replaying.month < open_month(self.now_ms())).await
    }

    async fn save_checkpoint(&self, replaying: &Replaying, ends_month: bool) -> Result<()> {
        if let Some(gap) = replaying.gaps.first() {
            return Err(Error::new(Code::Conflict, format!("Entry {gap} is missing from the journal.")));
        }
        let checkpoint = Checkpoint {
            seq: replaying.seq,
            made_at_ms: self.now_ms(),
            size: replaying.replay.cells.len() as i64,
            ends_month: ends_month.then_some(replaying.month),
        };
        Ok(self.database.save_checkpoint(checkpoint, replaying.to_parts()?).await?)
    }
}

/// The earliest month that may still get entries.
fn open_month(now_ms: i64) -> i64 {
    clock::month_number(now_ms - MONTH_STAYS_OPEN_MS)
}
