//! Counters, and the bounded changes that are the only way to write them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::keys::Key;
use crate::money::Amount;

/// Counts stay within what Lua holds exactly.
pub const COUNT_MAX: i64 = Amount::MAX.micros();
/// A counter holds three counts, called lanes. Counts that change together, such as a token's spending in all, today
/// and this month, share one counter, because each further key that a batch touches costs the store time.
const LANES: usize = 3;
pub const STORED_BYTES: usize = LANES * 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[i64; 2]", into = "[i64; 2]")]
pub struct Tally {
    pub count: i64,
    /// The period that the count belongs to, such as a day's number. Zero if it never restarts.
    pub window: i64,
}

impl Tally {
    pub fn in_window(self, window: i64) -> i64 {
        if self.window == window { self.count } else { 0 }
    }
}

impl From<[i64; 2]> for Tally {
    fn from([count, window]: [i64; 2]) -> Self {
        Self { count, window }
    }
}

impl From<Tally> for [i64; 2] {
    fn from(Tally { count, window }: Tally) -> Self {
        [count, window]
    }
}

/// Stored as little-endian doubles, which Lua reads without parsing. Most counters use only their first lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Counter {
    pub lanes: [Tally; LANES],
}

impl Counter {
    pub fn of(count: i64) -> Self {
        Self { lanes: [Tally { count, window: 0 }, Tally::default(), Tally::default()] }
    }

    pub fn first(self) -> Tally {
        self.lanes[0]
    }

    /// Nothing if the value is not a counter. An absent one is zero.
    pub fn parse(value: Option<&Bytes>) -> Option<Self> {
        value.map_or(Some(Self::default()), |value| value[..].try_into().ok().map(<&[u8; STORED_BYTES]>::into))
    }

    pub fn read(value: Option<&Bytes>) -> Self {
        Self::parse(value).unwrap_or_default()
    }

    /// Whether any lane has moved on to a later window.
    pub fn is_later_than(self, other: Self) -> bool {
        self.lanes.iter().zip(other.lanes).any(|(own, other)| own.window > other.window)
    }

    /// The first lane, as money.
    pub fn amount(value: Option<&Bytes>) -> Amount {
        Amount::from_micros(Self::read(value).first().count)
    }

    pub fn bytes(self) -> Bytes {
        let numbers = self.lanes.map(|tally| [tally.count, tally.window].map(|number| (number as f64).to_le_bytes()));
        Bytes::copy_from_slice(numbers.as_flattened().as_flattened())
    }
}

impl From<&[u8; STORED_BYTES]> for Counter {
    fn from(stored: &[u8; STORED_BYTES]) -> Self {
        let (doubles, _) = stored.as_chunks();
        let number = |index: usize| f64::from_le_bytes(doubles[index]) as i64;
        Self { lanes: std::array::from_fn(|lane| Tally { count: number(2 * lane), window: number(2 * lane + 1) }) }
    }
}

/// A bounded change to one lane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub delta: i64,
    pub min: i64,
    pub max: i64,
    /// A count restarts from zero when a later window touches it.
    pub window: i64,
}

impl Step {
    pub fn by(delta: i64) -> Self {
        Self { delta, min: -COUNT_MAX, max: COUNT_MAX, window: 0 }
    }

    pub fn at_most(self, max: i64) -> Self {
        Self { max, ..self }
    }

    pub fn at_least(self, min: i64) -> Self {
        Self { min, ..self }
    }

    pub fn in_window(self, window: i64) -> Self {
        Self { window, ..self }
    }

    /// Changes only the counter's first lane.
    pub fn on(self, key: Key) -> Add {
        Add::new(key, [self, Self::by(0), Self::by(0)])
    }

    /// In a window that has passed, a step does nothing, or fails if it has an upper bound.
    pub fn take(self, stored: Tally) -> Option<Tally> {
        if stored.window > self.window {
            return (self.max == COUNT_MAX).then_some(stored);
        }
        let count = stored.in_window(self.window).saturating_add(self.delta);
        (self.min..=self.max).contains(&count).then_some(Tally { count, window: self.window })
    }
}

/// A step in each lane of a counter. All of them are taken, or none.
#[derive(Clone, Debug, PartialEq)]
pub struct Add {
    pub key: Key,
    pub steps: [Step; LANES],
    pub expires_at_ms: i64,
}

impl Add {
    pub fn new(key: Key, steps: [Step; LANES]) -> Self {
        Self { key, steps, expires_at_ms: 0 }
    }

    pub fn until(self, expires_at_ms: i64) -> Self {
        Self { expires_at_ms, ..self }
    }

    pub fn apply(&self, mut counter: Counter) -> Option<Counter> {
        for (tally, step) in counter.lanes.iter_mut().zip(self.steps) {
            *tally = step.take(*tally)?;
        }
        Some(counter)
    }

    /// What it adds to each lane, and in which window.
    pub fn tallies(&self) -> Counter {
        Counter { lanes: self.steps.map(|step| Tally { count: step.delta, window: step.window }) }
    }

    fn is_unbounded(&self) -> bool {
        self.steps.iter().all(|step| step.min == -COUNT_MAX && step.max == COUNT_MAX)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_unbounded() && self.steps.iter().all(|step| step.delta == 0)
    }

    /// Merges `later` into this add, if applying them as one gives the same result. Returns whether it did.
    pub(super) fn absorb(&mut self, later: &Self) -> bool {
        let windows = |add: &Self| add.steps.map(|step| step.window);
        let fits =
            self.key == later.key && windows(self) == windows(later) && self.is_unbounded() && later.is_unbounded();
        if fits {
            self.steps.iter_mut().zip(later.steps).for_each(|(step, more)| step.delta += more.delta);
        }
        fits
    }
}
