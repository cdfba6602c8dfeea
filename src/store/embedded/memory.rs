//! The embedded store's live values, and what of them has yet to reach the disk.

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::oneshot;

use super::disk::{Commit, Disk, unreadable};
use crate::ledger::batch::{Cell, evaluate};
use crate::ledger::keys::Selection;
use crate::ledger::{Batch, Key, Outcome, Space};
use crate::store::types::{Head, StoreError, StoreResult};

/// Past this many cached values, those that are on disk are forgotten.
const CACHED_MAX: usize = 300_000;
/// A larger value is not cached.
const CACHED_MAX_BYTES: usize = 1024;

type Waiter = oneshot::Sender<StoreResult<()>>;

#[derive(Default)]
struct Slot {
    cell: Option<Cell>,
    /// Changed since the last commit.
    unlogged: bool,
    /// Changed since the last checkpoint.
    unsaved: bool,
    /// Whether the disk may hold a value. A hold that opens and closes between two commits never reaches it.
    on_disk: bool,
}

fn is_small(cell: &Option<Cell>) -> bool {
    cell.as_ref().is_none_or(|cell| cell.value.len() <= CACHED_MAX_BYTES)
}

pub struct Memory {
    pub head: Head,
    /// `head.archived` as of the last commit.
    trimmed: i64,
    /// One map for each [`Space`]. All open holds are here; other values are read from disk on first use.
    spaces: [HashMap<Key, Slot>; 3],
    unlogged: Vec<Key>,
    unsaved: Vec<Key>,
    journal_lines: Vec<u8>,
    waiters: Vec<Waiter>,
    write_failure: Option<String>,
    reader: Disk,
}

impl Memory {
    pub fn new(head: Head, holds: Vec<(Key, Cell)>, reader: Disk) -> Self {
        let mut memory = Self {
            head: Head::default(),
            trimmed: 0,
            spaces: Default::default(),
            unlogged: Vec::new(),
            unsaved: Vec::new(),
            journal_lines: Vec::new(),
            waiters: Vec::new(),
            write_failure: None,
            reader,
        };
        memory.reset(head, holds.into_iter());
        memory
    }

    pub fn reset(&mut self, head: Head, holds: impl Iterator<Item = (Key, Cell)>) {
        self.head = head;
        self.spaces = Default::default();
        self.spaces[Space::Holds as usize] =
            holds.map(|(key, cell)| (key, Slot { cell: Some(cell), on_disk: true, ..Slot::default() })).collect();
        self.unlogged.clear();
        self.unsaved.clear();
        self.journal_lines.clear();
        self.waiters.clear();
    }

    pub fn check_writable(&self) -> StoreResult<()> {
        self.write_failure.clone().map_or(Ok(()), |cause| Err(StoreError::Unreachable(cause)))
    }

    pub fn read(&mut self, key: &Key, now_ms: i64) -> StoreResult<Option<Bytes>> {
        let live = |cell: &Option<Cell>| {
            cell.as_ref()
                .filter(|cell| key.space != Space::Timed || cell.expires_at_ms > now_ms)
                .map(|cell| cell.value.clone())
        };
        let space = &mut self.spaces[key.space as usize];
        if let Some(slot) = space.get(key) {
            return Ok(live(&slot.cell));
        }
        if key.space == Space::Holds {
            return Ok(None);
        }
        let cell = self.reader.cell(key).map_err(unreadable)?;
        let value = live(&cell);
        if key.space == Space::State && is_small(&cell) {
            space.insert(key.clone(), Slot { cell, on_disk: true, ..Slot::default() });
        }
        Ok(value)
    }

    pub fn apply(&mut self, batch: Batch, now_ms: i64) -> StoreResult<Outcome> {
        self.check_writable()?;
        if self.head.epoch <= 0 {
            return Err(StoreError::Unreachable("the ledger is being rebuilt".into()));
        }
        let (outcome, changes) = evaluate(batch, self.head.seq - self.head.archived, |key| self.read(key, now_ms))?;
        for (key, cell) in changes.cells {
            self.write(key, cell);
        }
        for entry in changes.entries {
            if !self.journal_lines.is_empty() {
                self.journal_lines.push(b'\n');
            }
            self.journal_lines.extend_from_slice(&entry);
            self.head.seq += 1;
        }
        Ok(outcome)
    }

    fn write(&mut self, key: Key, cell: Option<Cell>) {
        let new = || Slot { on_disk: key.space != Space::Holds, ..Slot::default() };
        let slot = self.spaces[key.space as usize].entry(key.clone()).or_insert_with(new);
        slot.cell = cell;
        if !std::mem::replace(&mut slot.unlogged, true) {
            self.unlogged.push(key);
        }
    }

    pub fn holds(&self) -> Vec<Bytes> {
        self.spaces[Space::Holds as usize].values().filter_map(|slot| Some(slot.cell.as_ref()?.value.clone())).collect()
    }

    pub fn unsaved_keys(&self, selection: Selection) -> Vec<Key> {
        let slots = self.spaces[selection.space() as usize].iter();
        slots.filter(|(key, slot)| slot.cell.is_some() && selection.has(key)).map(|(key, _)| key.clone()).collect()
    }

    pub fn await_commit(&mut self) -> oneshot::Receiver<StoreResult<()>> {
        let (waiter, committed) = oneshot::channel();
        self.waiters.push(waiter);
        committed
    }

    pub fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    pub fn take_commit(&mut self, checkpoint_due: bool) -> Option<(Commit, Vec<Waiter>)> {
        let checkpoint =
            self.write_failure.is_some() || checkpoint_due && !(self.unlogged.is_empty() && self.unsaved.is_empty());
        if !checkpoint && self.waiters.is_empty() {
            return None;
        }
        let mut cells = Vec::with_capacity(self.unlogged.len());
        for key in self.unlogged.drain(..) {
            let space = &mut self.spaces[key.space as usize];
            let Some(slot) = space.get_mut(&key) else { continue };
            if slot.cell.is_none() && !slot.on_disk {
                space.remove(&key);
                continue;
            }
            slot.unlogged = false;
            slot.on_disk = true;
            let is_saved_at_once = key.space == Space::Timed;
            if !is_saved_at_once && !std::mem::replace(&mut slot.unsaved, true) {
                self.unsaved.push(key.clone());
            }
            if is_saved_at_once || !checkpoint {
                cells.push((key, slot.cell.clone()));
            }
        }
        if checkpoint {
            for key in self.unsaved.drain(..) {
                let Some(slot) = self.spaces[key.space as usize].get_mut(&key) else { continue };
                slot.unsaved = false;
                cells.push((key, slot.cell.clone()));
            }
        }
        let commit = Commit {
            head: self.head.clone(),
            checkpoint,
            trims: std::mem::replace(&mut self.trimmed, self.head.archived) != self.head.archived,
            cells,
            journal_lines: std::mem::take(&mut self.journal_lines),
        };
        Some((commit, std::mem::take(&mut self.waiters)))
    }

    /// After a failure the changes are queued again, and no new ones are taken until they are on disk.
    pub fn finish_commit(&mut self, commit: Commit, failure: Option<String>) {
        if failure.is_some() {
            let later = std::mem::replace(&mut self.journal_lines, commit.journal_lines);
            if !self.journal_lines.is_empty() && !later.is_empty() {
                self.journal_lines.push(b'\n');
            }
            self.journal_lines.extend(later);
            for (key, _) in commit.cells {
                let current = self.spaces[key.space as usize].get(&key).and_then(|slot| slot.cell.clone());
                self.write(key, current);
            }
        } else {
            let [state, holds, timed] = &mut self.spaces;
            let changed = |slot: &Slot| slot.unlogged || slot.unsaved;
            timed.retain(|_, slot| changed(slot));
            if commit.checkpoint {
                holds.retain(|_, slot| changed(slot) || slot.cell.is_some());
                for (key, _) in commit.cells.iter().filter(|(_, cell)| cell.is_none() || !is_small(cell)) {
                    if state.get(key).is_some_and(|slot| !changed(slot)) {
                        state.remove(key);
                    }
                }
                if state.len() > CACHED_MAX {
                    state.retain(|_, slot| changed(slot));
                }
            }
        }
        self.write_failure = failure;
    }
}
