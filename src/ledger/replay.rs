//! The state that follows from the journal alone: what a rebuild writes, and what the audit expects.

use std::collections::BTreeMap;
use std::convert::Infallible;

use bytes::Bytes;
use foldhash::HashMap;

use super::batch::{Batch, Cell, evaluate};
use super::counter::Counter;
use super::entry::{Entry, Event};
use super::hold::Hold;
use super::keys::{Key, Space};
use super::retirement::{Stored, count_token_bytes};
use crate::error::Result;
use crate::ids::EntryId;

#[derive(Default)]
pub struct Replay {
    pub cells: HashMap<Key, Cell>,
    /// Entries whose postings do not sum to zero.
    pub unbalanced: Vec<EntryId>,
    /// Expiring values are kept only if they outlive this.
    keep_after_ms: i64,
    /// The stored form of each hold that is still open.
    pub holds: BTreeMap<EntryId, Bytes>,
}

impl Replay {
    pub fn new(keep_after_ms: i64) -> Self {
        Self { keep_after_ms, ..Self::default() }
    }

    pub fn apply(&mut self, entry: &Entry) {
        if !entry.is_balanced() {
            self.unbalanced.push(entry.id.clone());
        }
        match &entry.event {
            Event::Intent { hold, record } => self.holds.insert(hold.clone(), record.clone().into()),
            Event::IntentDropped { hold } => self.holds.remove(hold),
            _ => self.holds.remove(&entry.id),
        };
        let mut batch = Batch::default();
        entry.effects(&mut batch);
        self.write(batch);
    }

    /// Adds a hold that the journal does not have, such as a stream's.
    pub fn add_hold(&mut self, hold: &Hold) {
        self.holds.insert(hold.id.clone(), hold.stored().clone());
    }

    /// Writes the holds that are still open. Call it once, after the last entry.
    pub fn reopen_holds(&mut self) -> Result<()> {
        for stored in std::mem::take(&mut self.holds).into_values() {
            self.write(Hold::read(stored)?.restore());
        }
        Ok(())
    }

    fn write(&mut self, batch: Batch) {
        let read = |key: &Key| Ok::<_, Infallible>(self.value(key).cloned());
        let Ok((_, changes)) = evaluate(batch, 0, read);
        changes.cells.into_iter().for_each(|(key, cell)| self.set(key, cell));
    }

    pub fn set(&mut self, key: Key, cell: Option<Cell>) {
        match cell.filter(|cell| key.space != Space::Timed || cell.expires_at_ms > self.keep_after_ms) {
            Some(cell) => self.cells.insert(key, cell),
            None => self.cells.remove(&key),
        };
    }

    /// Counts the bytes of each account's tokens, which the journal does not. Call it once, after the last entry.
    pub fn count_token_bytes(&mut self) {
        let stored = self.cells.iter().map(|(key, cell)| Stored { key: key.clone(), value: cell.value.clone() });
        let counts: Vec<_> = stored.filter_map(|stored| count_token_bytes(&stored, 1)).collect();
        counts.into_iter().for_each(|count| self.write(Batch::of([count])));
    }

    pub fn value(&self, key: &Key) -> Option<&Bytes> {
        self.cells.get(key).map(|cell| &cell.value)
    }

    /// Whether `stored` is what the journal and the open holds add up to.
    pub fn agrees(&self, key: &Key, stored: Option<&Bytes>, open: &OpenReservations) -> bool {
        let expected = self.value(key);
        let reserved = open.by_key.get(key).map_or(&[][..], Vec::as_slice);
        if reserved.is_empty() && expected == stored {
            return true;
        }
        let Some((expected, stored)) = Counter::parse(expected).zip(Counter::parse(stored)) else { return false };
        expected.lanes.into_iter().zip(stored.lanes).enumerate().all(|(lane, (expected, stored))| {
            let held: i64 = reserved.iter().map(|added| added.lanes[lane].in_window(stored.window)).sum();
            expected.window <= stored.window && expected.in_window(stored.window) + held == stored.count
        })
    }
}

/// What open holds have added to each counter.
pub struct OpenReservations {
    by_key: HashMap<Key, Vec<Counter>>,
}

impl OpenReservations {
    pub fn of(holds: &[Hold]) -> Self {
        let mut by_key: HashMap<Key, Vec<Counter>> = HashMap::default();
        for reservation in holds.iter().flat_map(Hold::reserved) {
            by_key.entry(reservation.key.clone()).or_default().push(reservation.added);
        }
        Self { by_key }
    }
}
