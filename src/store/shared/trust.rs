//! Whether this replica may use the shared store, and what it must be able to supply again if the store loses it.
//!
//! A server can restart, fail over or be flushed at any moment. So a replica uses it only while it is the server, in the
//! epoch, that the archiver last found to agree with the archive. The replica also keeps a copy of each entry that the
//! server acknowledged, until the archive has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, RwLockReadGuard};

use super::link::{Connector, Link};
use crate::clock;
use crate::store::types::{Head, StoreError, StoreResult, Unarchived};

/// How long a request waits for a server to be checked against the archive.
const AWAIT_TRUST: Duration = Duration::from_secs(1);
/// Nothing else bounds the repeats that arrive while the database is away.
const KEPT_AFTER_READING_MAX: usize = 100_000;

pub struct Trust {
    connector: Box<dyn Connector>,
    state: Mutex<State>,
    granted: Notify,
    check_wanted: Notify,
    /// Each write in flight holds this for reading, so that [`Self::withdraw`] can wait for them all.
    writes: RwLock<()>,
    clock_offset_ms: AtomicI64,
}

#[derive(Default)]
struct State {
    /// Nothing while no server is trusted.
    server: Option<String>,
    position: Position,
    is_suspect: bool,
    unarchived: Vec<Unarchived>,
}

/// What a trusted server must still show.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub epoch: i64,
    /// The highest entry number that this replica has seen there.
    pub min_seq: i64,
}

impl Trust {
    pub(super) fn new(connector: Box<dyn Connector>) -> Self {
        Self {
            connector,
            state: Mutex::default(),
            granted: Notify::new(),
            check_wanted: Notify::new(),
            writes: RwLock::new(()),
            clock_offset_ms: AtomicI64::new(0),
        }
    }

    pub fn now_ms(&self) -> i64 {
        clock::now_ms() + self.clock_offset_ms.load(Ordering::Relaxed)
    }

    pub(super) fn set_clock(&self, server_now_ms: i64) {
        self.clock_offset_ms.store(server_now_ms - clock::now_ms(), Ordering::Relaxed);
    }

    pub(super) async fn connect(&self, replaces_broken_link: bool) -> StoreResult<Arc<dyn Link>> {
        let link = self.connector.connect().await?;
        if replaces_broken_link && link.server().is_empty() {
            // A server that will not name itself may be another one now.
            self.suspect(self.position().epoch);
        }
        Ok(link)
    }

    pub(super) fn position(&self) -> Position {
        self.state.lock().position
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.state.lock().is_suspect
    }

    /// Allows reads and writes, now that `head` was found to agree with the archive up to `archived_seq`.
    pub fn grant(&self, head: &Head, archived_seq: i64) {
        let mut state = self.state.lock();
        if state.position.epoch != head.epoch {
            state.position = Position { epoch: head.epoch, min_seq: 0 };
            state.is_suspect = false;
        }
        if state.is_suspect {
            return;
        }
        state.server = Some(head.server.clone());
        state.position.min_seq = state.position.min_seq.max(archived_seq);
        state.unarchived.retain(|kept| kept.epoch != head.epoch || kept.chunk.last_seq > archived_seq);
        drop(state);
        self.granted.notify_waiters();
    }

    /// Stops all use of the store, waits for the writes in flight, and gives what the archive may be missing.
    pub async fn withdraw(&self) -> Vec<Unarchived> {
        self.state.lock().server = None;
        let _no_writes = self.writes.write().await;
        self.state.lock().unarchived.clone()
    }

    /// The database now has what [`Self::withdraw`] gave.
    pub fn forget_unarchived(&self) {
        self.state.lock().unarchived = Vec::new();
    }

    /// Resolves when a request wants the archiver to look at the store without waiting for its next turn.
    pub async fn check_wanted(&self) {
        self.check_wanted.notified().await;
    }

    /// The trusted server has not shown what it must in `epoch`. It is not used again before a recovery.
    pub(super) fn suspect(&self, epoch: i64) -> StoreError {
        let mut state = self.state.lock();
        if state.position.epoch == epoch && epoch > 0 {
            state.is_suspect = true;
            state.server = None;
        }
        self.check_wanted.notify_one();
        being_checked()
    }

    pub(super) fn trusts(&self, link: &dyn Link) -> Option<Position> {
        let state = self.state.lock();
        (state.server.as_deref() == Some(link.server())).then_some(state.position)
    }

    /// Waits a moment for the server behind `link` to be trusted.
    pub(super) async fn wait_for(&self, link: &dyn Link) -> StoreResult<Position> {
        if let Some(position) = self.trusts(link) {
            return Ok(position);
        }
        self.check_wanted.notify_one();
        let trusted = async {
            loop {
                let granted = self.granted.notified();
                match self.trusts(link) {
                    Some(position) => return position,
                    None => granted.await,
                }
            }
        };
        tokio::time::timeout(AWAIT_TRUST, trusted).await.map_err(|_| being_checked())
    }

    /// Permission for one write. Keep the guard until its entries have been passed to [`Self::keep`].
    pub(super) async fn begin_write(&self, link: &dyn Link) -> StoreResult<(Position, RwLockReadGuard<'_, ()>)> {
        self.wait_for(link).await?;
        let in_flight = self.writes.read().await;
        // Trust may have been withdrawn while this waited for the lock.
        Ok((self.trusts(link).ok_or_else(being_checked)?, in_flight))
    }

    /// Keeps an entry that this replica has only read. It was there when the journal ended at the chunk's number.
    pub fn keep_read(&self, entry: Unarchived) {
        let mut state = self.state.lock();
        if state.position.epoch == entry.epoch && state.unarchived.len() < KEPT_AFTER_READING_MAX {
            state.unarchived.push(entry);
        }
    }

    pub(super) fn keep(&self, entries: Unarchived) {
        let mut state = self.state.lock();
        state.position.min_seq = state.position.min_seq.max(entries.chunk.last_seq);
        state.unarchived.push(entries);
    }
}

pub(super) fn being_checked() -> StoreError {
    StoreError::Unreachable("Redis is being checked against the archive".into())
}
