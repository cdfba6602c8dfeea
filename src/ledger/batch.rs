//! Guarded writes: the only thing that a ledger store understands.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::counter::{Add, Counter};
use super::key_filter::with_trace;
use super::keys::Key;

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Absent(Key),
    Present(Key),
    Equals(Key, Bytes),
    /// The value does not contain these bytes.
    Lacks(Key, Bytes),
    /// The store has memory for new things. A batch without this guard is applied even when the store is full.
    Room,
    /// Fewer than this many journal entries await the archive.
    Backlog(i64),
    /// Yields the new counter.
    Add(Add),
    /// The number is when the value expires, for keys that do.
    Put(Key, Bytes, i64),
    Delete(Key),
    /// Adds a trace to a bucket of the key filter.
    Remember(Key, Bytes),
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

    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Absent(key) | Self::Present(key) | Self::Delete(key) | Self::Put(key, ..) => Some(key),
            Self::Equals(key, _) | Self::Lacks(key, _) | Self::Remember(key, _) => Some(key),
            Self::Add(add) => Some(&add.key),
            Self::Room | Self::Backlog(_) | Self::Append(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub ops: Vec<Op>,
    /// The batch only tracks a call in flight. The embedded store then answers without waiting for the disk: if the
    /// process dies, so does the call, and nothing is left that needs the write.
    pub transient: bool,
}

impl Batch {
    pub fn of(ops: impl IntoIterator<Item = Op>) -> Self {
        Self { ops: ops.into_iter().collect(), transient: false }
    }

    pub fn transient(ops: impl IntoIterator<Item = Op>) -> Self {
        Self { transient: true, ..Self::of(ops) }
    }

    /// Appends an op. An unbounded add merges with an earlier one on the same counter, and vanishes if they cancel.
    pub fn push(&mut self, op: Op) {
        if let Op::Add(add) = &op {
            let absorbs = |earlier: &mut Op| if let Op::Add(earlier) = earlier { earlier.absorb(add) } else { false };
            if let Some(index) = self.ops.iter_mut().position(absorbs) {
                if matches!(&self.ops[index], Op::Add(merged) if merged.is_idle()) {
                    self.ops.remove(index);
                }
                return;
            }
            if add.is_idle() {
                return;
            }
        }
        self.ops.push(op);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// What each `Add` yielded, in order.
    Applied(Vec<Counter>),
    /// The op that failed, and what its key held. Nothing was written.
    Refused { op: usize, found: Option<Bytes> },
}

impl Outcome {
    pub fn is_applied(&self) -> bool {
        matches!(self, Self::Applied(_))
    }
}

/// A stored value.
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

/// Runs a batch against `read` without writing. `store/redis/apply.lua` is the same machine for Redis.
pub fn evaluate<E>(
    batch: Batch,
    backlog: i64,
    mut read: impl FnMut(&Key) -> Result<Option<Bytes>, E>,
) -> Result<(Outcome, Changes), E> {
    let mut changes = Changes { cells: Vec::with_capacity(batch.ops.len()), entries: Vec::new() };
    let mut yields = Vec::new();
    for (index, op) in batch.ops.into_iter().enumerate() {
        let mut get = |key: &Key| match changes.cells.iter().rfind(|(written, _)| written == key) {
            Some((_, cell)) => Ok(cell.as_ref().map(|cell| cell.value.clone())),
            None => read(key),
        };
        let found = match (&op, op.key()) {
            (Op::Put(..) | Op::Delete(_), _) | (_, None) => None,
            (_, Some(key)) => get(key)?,
        };
        let passed = match op {
            Op::Absent(_) => found.is_none(),
            Op::Present(_) => found.is_some(),
            Op::Equals(_, expected) => found.as_ref() == Some(&expected),
            Op::Lacks(_, part) => found.as_ref().is_none_or(|value| memchr::memmem::find(value, &part).is_none()),
            // Only Redis has a limit on its memory.
            Op::Room => true,
            Op::Backlog(limit) => backlog < limit,
            Op::Add(add) => add.apply(Counter::read(found.as_ref())).is_some_and(|counter| {
                changes.cells.push((add.key, Some(Cell { value: counter.bytes(), expires_at_ms: add.expires_at_ms })));
                yields.push(counter);
                true
            }),
            Op::Put(key, value, expires_at_ms) => {
                changes.cells.push((key, Some(Cell { value, expires_at_ms })));
                true
            }
            Op::Delete(key) => {
                changes.cells.push((key, None));
                true
            }
            Op::Remember(key, trace) => {
                let value = with_trace(found.as_deref().unwrap_or_default(), &trace);
                changes.cells.push((key, Some(Cell { value, expires_at_ms: 0 })));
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
