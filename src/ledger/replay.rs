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
use super::token::TokenState;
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
    holds: BTreeMap<EntryId, Bytes>,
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

    /// Whether an entry that was lost can still be added, although the ledger has moved on without it.
    ///
    /// A charge can, unless its key has bought the call again. So can a stop. Anything else might undo a later change.
    pub fn admits_late(&self, entry: &Entry) -> bool {
        match &entry.event {
            Event::Charge(_) => entry.keys.iter().all(|key| !self.cells.contains_key(&key.store_key())),
            Event::Stop { stopped, .. } => *stopped,
            Event::Token { token, .. } => token.state == TokenState::Revoked,
            _ => false,
        }
    }

    /// Adds a hold that the journal does not have, such as a stream's. One whose key has been used since is left out.
    pub fn add_hold(&mut self, hold: &Hold) {
        if hold.idempotency_keys().iter().all(|key| !self.cells.contains_key(&key.store_key())) {
            self.holds.insert(hold.id.clone(), hold.stored().clone());
        }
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
        for (key, cell) in changes.cells {
            match cell.filter(|cell| key.space != Space::Timed || cell.expires_at_ms > self.keep_after_ms) {
                Some(cell) => self.cells.insert(key, cell),
                None => self.cells.remove(&key),
            };
        }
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
