//! The embedded ledger store. Batches are applied in memory, and acknowledged once one thread has committed them,
//! together, to SQLite.

mod disk;
mod memory;

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use self::disk::{Disk, unreadable};
use self::memory::Memory;
use super::types::{Chunk, FORMAT, Head, Snapshot, StoreError, StoreResult};
use crate::clock;
use crate::error::{Error, Result};
use crate::ledger::batch::Cell;
use crate::ledger::keys::Selection;
use crate::ledger::{Batch, Key, Outcome, Space};

pub const FILE_NAME: &str = "ledger.db";
/// How often the redo log is folded into the table of values.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);
const RETRY_FAILED_WRITE_AFTER: Duration = Duration::from_millis(200);

pub struct Embedded {
    inner: Arc<Inner>,
}

struct Inner {
    memory: Mutex<Memory>,
    work: Condvar,
    /// Taken before `memory`, never after.
    disk: Mutex<Disk>,
    /// A second connection, so that the archive reads without holding up commits.
    journal: Mutex<Disk>,
    _only_process: File,
}

impl Embedded {
    pub fn open(folder: &Path) -> Result<Self> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::invalid(format!("Cannot open the ledger in {}: {cause}.", folder.display()))
        };
        let lock = File::create(folder.join("ledger.lock")).map_err(|cause| failed(&cause))?;
        lock.try_lock().map_err(|_| {
            failed(&"another hub is using it. Stop that hub, choose another `--data-dir`, or set STALLAGE_REDIS_URL for replicas")
        })?;
        let path = folder.join(FILE_NAME);
        let open = || -> disk::Result<Inner> {
            let mut disk = Disk::open(&path)?;
            let head = disk.recover()?;
            let memory = Memory::new(head, disk.cells_in(Space::Holds)?, Disk::open_reader(&path)?);
            let journal = Mutex::new(Disk::open_reader(&path)?);
            Ok(Inner { memory: memory.into(), work: Condvar::new(), disk: disk.into(), journal, _only_process: lock })
        };
        let inner = Arc::new(open().map_err(|cause| failed(&cause))?);
        let weak = Arc::downgrade(&inner);
        std::thread::Builder::new()
            .name("ledger".into())
            .spawn(move || commit_until_dropped(&weak))
            .map_err(|cause| failed(&cause))?;
        Ok(Self { inner })
    }

    pub(super) async fn apply(&self, batch: Batch) -> StoreResult<Outcome> {
        let transient = batch.transient;
        let (outcome, committed) = {
            let mut memory = self.inner.memory.lock();
            let outcome = memory.apply(batch, clock::now_ms())?;
            let durable = !transient && matches!(outcome, Outcome::Applied(_));
            (outcome, durable.then(|| memory.await_commit()))
        };
        if let Some(committed) = committed {
            // Yielding first lets the other calls that are ready on this thread join the same commit.
            tokio::task::yield_now().await;
            self.wait(committed).await?;
        }
        Ok(outcome)
    }

    async fn wait(&self, committed: oneshot::Receiver<StoreResult<()>>) -> StoreResult<()> {
        self.inner.work.notify_one();
        committed.await.map_err(|_| StoreError::Unknown("the ledger's writer stopped".into()))?
    }

    pub(super) async fn snapshot(&self, keys: &[Key], with_holds: bool) -> StoreResult<Snapshot> {
        let mut memory = self.inner.memory.lock();
        let now_ms = clock::now_ms();
        let values = keys.iter().map(|key| memory.read(key, now_ms)).collect::<StoreResult<_>>()?;
        Ok(Snapshot {
            epoch: memory.head.epoch,
            seq: memory.head.seq,
            values,
            holds: if with_holds { memory.holds() } else { Vec::new() },
        })
    }

    pub(super) async fn keys(&self, selection: Selection) -> StoreResult<Vec<Key>> {
        let mut keys = self.inner.memory.lock().unsaved_keys(selection);
        keys.extend(self.blocking(move |inner| inner.journal.lock().keys(selection)).await?);
        Ok(keys)
    }

    /// Reads the journal of a folder that a running hub may be using.
    pub fn journal_in(folder: &Path) -> StoreResult<Vec<Chunk>> {
        let read = || Disk::open_reader(&folder.join(FILE_NAME))?.chunks(0, i64::MAX as usize);
        read().map_err(unreadable)
    }

    pub(super) async fn head(&self) -> StoreResult<Head> {
        let memory = self.inner.memory.lock();
        memory.check_writable()?;
        Ok(memory.head.clone())
    }

    pub(super) async fn journal(&self, from_seq: i64, chunks_max: usize) -> StoreResult<Vec<Chunk>> {
        self.inner.journal.lock().chunks(from_seq, chunks_max).map_err(unreadable)
    }

    /// Takes effect on disk with the next commit.
    pub(super) fn trim(&self, epoch: i64, seq: i64) {
        let mut memory = self.inner.memory.lock();
        if memory.head.epoch == epoch {
            memory.head.archived = memory.head.archived.max(seq);
        }
    }

    pub(super) fn fence(&self, epoch: i64) {
        self.inner.memory.lock().head.epoch = -epoch;
    }

    /// The new epoch reaches the disk first. After a crash, entries of an epoch that the file does not name would be lost.
    pub(super) async fn reopen(&self, epoch: i64) -> StoreResult<()> {
        self.blocking(move |inner| {
            let mut disk = inner.disk.lock();
            let head = Head { epoch, format: FORMAT, ..inner.memory.lock().head.clone() };
            disk.save_head(&head)?;
            inner.memory.lock().head = head;
            Ok(())
        })
        .await
    }

    pub(super) async fn install(&self, head: &Head, cells: Vec<(Key, Cell)>) -> StoreResult<()> {
        let head = head.clone();
        self.blocking(move |inner| {
            let mut disk = inner.disk.lock();
            disk.replace(&head, &cells)?;
            inner.memory.lock().reset(head, cells.into_iter().filter(|(key, _)| key.space == Space::Holds));
            Ok(())
        })
        .await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Inner) -> disk::Result<T> + Send + 'static,
    ) -> StoreResult<T> {
        let inner = self.inner.clone();
        tokio::task::spawn_blocking(move || work(&inner)).await.map_err(unreadable)?.map_err(unreadable)
    }
}

fn commit_until_dropped(inner: &Weak<Inner>) {
    let mut last_checkpoint = Instant::now();
    while let Some(inner) = inner.upgrade() {
        {
            let mut memory = inner.memory.lock();
            if !memory.has_waiters() {
                inner.work.wait_for(&mut memory, RETRY_FAILED_WRITE_AFTER);
            }
        }
        let checkpoint = last_checkpoint.elapsed() >= CHECKPOINT_EVERY;
        if checkpoint {
            last_checkpoint = Instant::now();
        }
        let mut disk = inner.disk.lock();
        let Some((commit, waiters)) = inner.memory.lock().take_commit(checkpoint) else { continue };
        let written =
            disk.commit(&commit, clock::now_ms()).map_err(|cause| format!("the embedded ledger cannot write: {cause}"));
        for waiter in waiters {
            let _ = waiter.send(written.clone().map_err(StoreError::Unknown));
        }
        inner.memory.lock().finish_commit(commit, written.err());
    }
}
