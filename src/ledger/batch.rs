//! Guarded writes: the only thing that a ledger store understands.

use bytes::Bytes;
use compact_str::{CompactString, format_compact};
use serde::{Deserialize, Serialize};

use crate::money::Amount;

/// Counters stay within what Lua holds exactly.
pub const COUNTER_MAX: i64 = Amount::MAX.micros();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Space {
    /// Balances, tokens and switches: what the journal can rebuild.
    #[serde(rename = "s")]
    State,
    /// Open holds, which are few enough to list.
    #[serde(rename = "h")]
    Holds,
    /// Values that expire.
    #[serde(rename = "t")]
    Timed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub Space, pub CompactString);

/// A bounded change to a counter.
#[derive(Clone, Debug, PartialEq)]
pub struct Add {
    pub key: Key,
    pub delta: i64,
    pub min: i64,
    pub max: i64,
    /// A counter restarts from zero when a later window touches it. Zero for counters that never restart.
    pub window: i64,
    pub expires_at_ms: i64,
}

impl Add {
    pub fn new(key: Key, delta: i64) -> Self {
        Self { key, delta, min: -COUNTER_MAX, max: COUNTER_MAX, window: 0, expires_at_ms: 0 }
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

    pub fn until(self, expires_at_ms: i64) -> Self {
        Self { expires_at_ms, ..self }
    }

    fn is_bounded(&self) -> bool {
        self.min != -COUNTER_MAX || self.max != COUNTER_MAX
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Absent(Key),
    Present(Key),
    Equals(Key, Bytes),
    /// The first counter is at least the second. Yields the difference.
    Covers(Key, Key),
    /// Fewer than this many journal entries await the archive.
    Backlog(i64),
    /// Yields the new count. In a window that has passed, it does nothing, or fails if it has an upper bound.
    Add(Add),
    /// The number is when the value expires, for keys in [`Space::Timed`].
    Put(Key, Bytes, i64),
    Delete(Key),
    Append(Bytes),
}

impl Op {
    /// The key still holds what was read from it.
    pub fn unchanged(key: Key, read: Option<Bytes>) -> Self {
        match read {
            Some(value) => Self::Equals(key, value),
            None => Self::Absent(key),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub ops: Vec<Op>,
    /// Only tracks a call in flight, so a store that dies together with the call need not flush it to disk.
    pub transient: bool,
}

impl Batch {
    pub fn of(ops: impl IntoIterator<Item = Op>) -> Self {
        Self { ops: ops.into_iter().collect(), transient: false }
    }

    /// Appends an op. An unbounded add merges with an earlier one on the same counter, and vanishes if they cancel.
    pub fn push(&mut self, op: Op) {
        if let Op::Add(add) = &op
            && !add.is_bounded()
        {
            for (index, earlier) in self.ops.iter_mut().enumerate() {
                if let Op::Add(earlier) = earlier
                    && (&earlier.key, earlier.window) == (&add.key, add.window)
                    && !earlier.is_bounded()
                {
                    earlier.delta += add.delta;
                    if earlier.delta == 0 {
                        self.ops.remove(index);
                    }
                    return;
                }
            }
            if add.delta == 0 {
                return;
            }
        }
        self.ops.push(op);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// What each `Add` and `Covers` yielded, in order.
    Applied(Vec<i64>),
    /// The op that failed, and what its first key held. Nothing was written.
    Refused { op: usize, found: Option<Bytes> },
}

/// A counter as stores keep it: `count`, or `window:count`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counter {
    pub window: i64,
    pub count: i64,
}

impl Counter {
    pub fn read(value: Option<&Bytes>) -> Self {
        let text = value.and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or("0");
        let (window, count) = text.split_once(':').unwrap_or(("0", text));
        Self { window: window.parse().unwrap_or(0), count: count.parse().unwrap_or(0) }
    }

    pub fn amount(value: Option<&Bytes>) -> Amount {
        Amount::from_micros(Self::read(value).count)
    }

    pub fn in_window(self, window: i64) -> i64 {
        if self.window == window { self.count } else { 0 }
    }

    fn bytes(self) -> Bytes {
        let text = match self.window {
            0 => format_compact!("{}", self.count),
            window => format_compact!("{window}:{}", self.count),
        };
        Bytes::copy_from_slice(text.as_bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub value: Bytes,
    /// Zero for never.
    pub expires_at_ms: i64,
}

/// What an applied batch writes, in order.
#[derive(Default)]
pub struct Changes {
    pub cells: Vec<(Key, Option<Cell>)>,
    pub entries: Vec<Bytes>,
}

/// Runs a batch against `read` without writing. `store/apply.lua` is the same machine for Redis.
pub fn evaluate<E>(
    batch: Batch,
    backlog: i64,
    mut read: impl FnMut(&Key) -> Result<Option<Bytes>, E>,
) -> Result<(Outcome, Changes), E> {
    let mut changes = Changes { cells: Vec::with_capacity(batch.ops.len()), entries: Vec::new() };
    let mut yields = Vec::with_capacity(batch.ops.len());
    for (index, op) in batch.ops.into_iter().enumerate() {
        let mut get = |key: &Key| match changes.cells.iter().rfind(|(written, _)| written == key) {
            Some((_, cell)) => Ok(cell.as_ref().map(|cell| cell.value.clone())),
            None => read(key),
        };
        let found = match &op {
            Op::Absent(key) | Op::Present(key) | Op::Equals(key, _) | Op::Covers(key, _) => get(key)?,
            Op::Add(add) => get(&add.key)?,
            _ => None,
        };
        let passed = match op {
            Op::Absent(_) => found.is_none(),
            Op::Present(_) => found.is_some(),
            Op::Equals(_, expected) => found.as_ref() == Some(&expected),
            Op::Backlog(limit) => backlog < limit,
            Op::Covers(_, other) => {
                let spare = Counter::read(found.as_ref()).count - Counter::read(get(&other)?.as_ref()).count;
                yields.push(spare);
                spare >= 0
            }
            Op::Add(add) => {
                let stored = Counter::read(found.as_ref());
                let count = stored.in_window(add.window).saturating_add(add.delta);
                yields.push(count);
                if stored.window > add.window {
                    add.max == COUNTER_MAX
                } else {
                    let value = Counter { window: add.window, count }.bytes();
                    changes.cells.push((add.key, Some(Cell { value, expires_at_ms: add.expires_at_ms })));
                    (add.min..=add.max).contains(&count)
                }
            }
            Op::Put(key, value, expires_at_ms) => {
                changes.cells.push((key, Some(Cell { value, expires_at_ms })));
                true
            }
            Op::Delete(key) => {
                changes.cells.push((key, None));
                true
            }
            Op::Append(entry) => {
                changes.entries.push(entry);
                true
            }
        };
        if !passed {
            return Ok((Outcome::Refused { op: index, found }, Changes::default()));
        }
    }
    Ok((Outcome::Applied(yields), changes))
}
