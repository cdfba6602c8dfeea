//! The state that follows from the journal alone: what a rebuild writes, and what the audit expects.

use std::collections::BTreeMap;
use std::convert::Infallible;

use bytes::Bytes;
use foldhash::HashMap;

use super::batch::{Batch, Cell, Counter, Key, Space, evaluate};
use super::decode;
use super::entry::{Entry, Event};
use super::hold::Hold;
use crate::error::Result;
use crate::ids::Id;
use crate::money::Amount;

#[derive(Default)]
pub struct Replay {
    pub cells: HashMap<Key, Cell>,
    /// Entries whose postings do not sum to zero.
    pub unbalanced: Vec<Id>,
    /// Expiring values are kept only if they outlive this.
    keep_after_ms: i64,
    intents: BTreeMap<Id, Hold>,
}

impl Replay {
    pub fn new(keep_after_ms: i64) -> Self {
        Self { keep_after_ms, ..Self::default() }
    }

    pub fn apply(&mut self, entry: &Entry) -> Result<()> {
        if !entry.postings().into_iter().map(|(_, amount)| amount).sum::<Amount>().is_zero() {
            self.unbalanced.push(entry.id.clone());
        }
        match &entry.event {
            Event::Intent { hold, record } => self.intents.insert(hold.clone(), decode(record.as_bytes())?),
            Event::IntentDropped { hold } => self.intents.remove(hold),
            _ => self.intents.remove(&entry.id),
        };
        let mut batch = Batch::default();
        entry.effects(&mut batch);
        self.write(batch);
        Ok(())
    }

    /// Opens again the holds for which money may be moving on a chain.
    pub fn reopen_intents(&mut self) {
        for hold in std::mem::take(&mut self.intents).into_values() {
            self.write(hold.restore());
        }
    }

    fn write(&mut self, batch: Batch) {
        let read = |key: &Key| Ok::<_, Infallible>(self.cells.get(key).map(|cell| cell.value.clone()));
        let Ok((_, changes)) = evaluate(batch, 0, read);
        for (key, cell) in changes.cells {
            match cell.filter(|cell| key.0 != Space::Timed || cell.expires_at_ms > self.keep_after_ms) {
                Some(cell) => self.cells.insert(key, cell),
                None => self.cells.remove(&key),
            };
        }
    }

    /// Whether `stored` is what the journal and the open holds add up to.
    pub fn agrees(&self, key: &Key, stored: Option<&Bytes>, open: &OpenReservations) -> bool {
        let expected = self.cells.get(key).map(|cell| &cell.value);
        if !open.0.contains_key(key) && expected == stored {
            return true;
        }
        let is_counter = |value: Option<&Bytes>| {
            value.is_none_or(|value| value.iter().all(|byte| byte.is_ascii_digit() || matches!(byte, b'-' | b':')))
        };
        if !is_counter(expected) || !is_counter(stored) {
            return false;
        }
        let (expected, stored) = (Counter::read(expected), Counter::read(stored));
        let reserved: i64 = open.0.get(key).into_iter().flatten().map(|held| held.in_window(stored.window)).sum();
        expected.window <= stored.window && expected.in_window(stored.window) + reserved == stored.count
    }
}

/// What open holds have added to each counter.
pub struct OpenReservations(HashMap<Key, Vec<Counter>>);

impl OpenReservations {
    pub fn of(holds: &[Hold]) -> Self {
        let mut by_key: HashMap<Key, Vec<Counter>> = HashMap::default();
        for reservation in holds.iter().flat_map(|hold| &hold.reserved) {
            by_key
                .entry(reservation.0.clone())
                .or_default()
                .push(Counter { window: reservation.2, count: reservation.1 });
        }
        Self(by_key)
    }
}
