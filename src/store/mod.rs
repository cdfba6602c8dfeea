//! The ledger store: Redis, or embedded SQLite. It applies guarded batches and knows nothing of what they mean.

mod embedded;
mod redis;
pub mod shared;
mod types;

use std::sync::Arc;

use bytes::Bytes;

pub use self::embedded::{Embedded, FILE_NAME as EMBEDDED_FILE_NAME};
pub use self::redis::RedisAddress;
use self::shared::Shared;
use self::shared::link::Step;
pub use self::types::{Chunk, FORMAT, Head, Snapshot, StoreError, StoreMemory, StoreResult, Unarchived};
use crate::ledger::batch::Cell;
use crate::ledger::keys::Selection;
use crate::ledger::{Batch, Key, Outcome};

#[derive(Clone)]
pub enum Store {
    Embedded(Arc<Embedded>),
    /// On a server that replicas share, and that may lose data.
    Shared(Arc<Shared>),
}

/// Applies batches in order. Each thread has its own, so that a call never waits for another thread.
#[derive(Clone)]
pub enum Writer {
    Embedded(Arc<Embedded>),
    Shared(shared::writer::Writer),
}

impl Writer {
    pub async fn apply(&self, batch: Batch) -> StoreResult<Outcome> {
        match self {
            Self::Embedded(store) => store.apply(batch).await,
            Self::Shared(writer) => writer.apply(batch).await,
        }
    }
}

/// Makes the same call on whichever store this is.
macro_rules! either {
    ($self:ident, $store:ident => $call:expr) => {
        match $self {
            Self::Embedded($store) => $call,
            Self::Shared($store) => $call,
        }
    };
}

/// For everyday use.
impl Store {
    pub fn redis(address: RedisAddress) -> Self {
        Self::Shared(Shared::new(Box::new(address)).into())
    }

    /// A writer that runs on the calling thread's runtime.
    pub fn writer(&self) -> Writer {
        match self {
            Self::Embedded(store) => Writer::Embedded(store.clone()),
            Self::Shared(store) => Writer::Shared(shared::writer::Writer::start(store.trust.clone())),
        }
    }

    /// The store's clock, which all replicas share.
    pub fn now_ms(&self) -> i64 {
        match self {
            Self::Embedded(_) => crate::clock::now_ms(),
            Self::Shared(store) => store.trust.now_ms(),
        }
    }

    pub async fn get(&self, key: Key) -> StoreResult<Option<Bytes>> {
        Ok(self.read(&[key]).await?.values.pop().flatten())
    }

    /// Values, without the open holds.
    pub async fn read(&self, keys: &[Key]) -> StoreResult<Snapshot> {
        either!(self, store => store.snapshot(keys, false).await)
    }

    /// Values, with the open holds.
    pub async fn snapshot(&self, keys: &[Key]) -> StoreResult<Snapshot> {
        either!(self, store => store.snapshot(keys, true).await)
    }

    /// Resolves once all that has been read so far is durable. Redis shows nothing before it is.
    pub async fn confirm(&self) -> StoreResult<()> {
        match self {
            Self::Embedded(store) => store.apply(Batch::default()).await.map(drop),
            Self::Shared(_) => Ok(()),
        }
    }

    /// A key may be listed twice, or although it has just gone.
    pub async fn keys(&self, selection: Selection) -> StoreResult<Vec<Key>> {
        either!(self, store => store.keys(selection).await)
    }

    pub async fn memory(&self) -> StoreResult<StoreMemory> {
        match self {
            Self::Embedded(_) => Ok(StoreMemory::default()),
            Self::Shared(store) => store.memory().await,
        }
    }
}

/// For the archive and for recovery. These work on a store that is not trusted.
impl Store {
    pub fn shared(&self) -> Option<&Shared> {
        if let Self::Shared(store) = self { Some(store) } else { None }
    }

    pub async fn head(&self) -> StoreResult<Head> {
        either!(self, store => store.head().await)
    }

    /// Chunks from the one that ends at `from_seq` onwards.
    pub async fn journal(&self, from_seq: i64, chunks_max: usize) -> StoreResult<Vec<Chunk>> {
        either!(self, store => store.journal(from_seq, chunks_max).await)
    }

    /// Drops the chunks before the one that ends at `seq`, which stays so that it can be compared with the archive.
    pub async fn trim(&self, epoch: i64, seq: i64) -> StoreResult<()> {
        match self {
            Self::Embedded(store) => store.trim(epoch, seq),
            Self::Shared(store) => store.step(Step::Trim { epoch, seq }).await?,
        }
        Ok(())
    }

    /// Stops every writer of an earlier epoch.
    pub async fn fence(&self, epoch: i64) -> StoreResult<()> {
        match self {
            Self::Embedded(store) => store.fence(epoch),
            Self::Shared(store) => store.step(Step::Fence { epoch }).await?,
        }
        Ok(())
    }

    /// Opens a fenced store in its new epoch with all that it holds, if its journal still ends at `seq`.
    pub async fn reopen(&self, epoch: i64, seq: i64) -> StoreResult<()> {
        match self {
            Self::Embedded(store) => store.reopen(epoch).await,
            Self::Shared(store) => store.step(Step::Reopen { epoch, seq }).await,
        }
    }

    /// Replaces the state, the holds and the journal of a fenced store, unless a later epoch has begun.
    pub async fn install(&self, head: &Head, cells: Vec<(Key, Cell)>) -> StoreResult<()> {
        either!(self, store => store.install(head, cells).await)
    }

    /// The open holds, whether or not the store is trusted.
    pub async fn unchecked_holds(&self) -> StoreResult<Vec<Bytes>> {
        match self {
            Self::Embedded(store) => Ok(store.snapshot(&[], true).await?.holds),
            Self::Shared(store) => store.unchecked_holds().await,
        }
    }

    /// Why the store must not hold money, with the fix.
    pub async fn unsafe_setting(&self) -> StoreResult<Option<String>> {
        match self {
            Self::Embedded(_) => Ok(None),
            Self::Shared(store) => store.unsafe_setting().await,
        }
    }
}
