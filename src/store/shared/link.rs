//! What the ledger needs of a server. Redis provides it, and so does the simulator.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::ids::WriterId;
use crate::ledger::batch::Cell;
use crate::ledger::keys::Selection;
use crate::ledger::{Batch, Key, Outcome};
use crate::store::types::{Chunk, Head, Snapshot, StoreError, StoreMemory, StoreResult};

pub type Reply<'a, T> = BoxFuture<'a, StoreResult<T>>;

pub trait Connector: Send + Sync {
    /// Finds the current primary, and connects to it.
    fn connect(&self) -> Reply<'_, Arc<dyn Link>>;
}

/// One connection. It never resends by itself, so its users always know when a command may have run twice.
pub trait Link: Send + Sync {
    /// Names the server's process. Empty if the server will not tell.
    fn server(&self) -> &str;

    fn apply<'a>(&'a self, group: &'a Group<'a>) -> BoxFuture<'a, Result<Applied, NotApplied>>;

    fn snapshot<'a>(&'a self, keys: &'a [Key], with_holds: bool) -> Reply<'a, Snapshot>;

    fn keys(&self, selection: Selection) -> Reply<'_, Vec<Key>>;

    fn memory(&self) -> Reply<'_, StoreMemory>;

    /// The head, and the server's clock. It fails unless the server is a primary that can take batches.
    fn head(&self) -> Reply<'_, (Head, i64)>;

    fn journal(&self, from_seq: i64, chunks_max: usize) -> Reply<'_, Vec<Chunk>>;

    fn step(&self, step: Step) -> Reply<'_, ()>;

    fn install<'a>(&'a self, head: &'a Head, cells: &'a [(Key, Cell)]) -> Reply<'a, ()>;

    fn unsafe_setting(&self) -> Reply<'_, Option<String>>;
}

/// Batches that one writer sends together. The server keeps each writer's last reply, so a group that is sent again
/// gets its first outcome, and an older group is refused.
pub struct Group<'a> {
    pub writer: &'a WriterId,
    pub number: u64,
    /// The server refuses the group after this time.
    pub deadline_ms: i64,
    /// The server refuses the group unless it is in this epoch, with a journal that reaches `min_seq`.
    pub epoch: i64,
    pub min_seq: i64,
    pub batches: &'a [Batch],
}

#[derive(Clone)]
pub struct Applied {
    pub outcomes: Vec<Outcome>,
    /// The number of the journal's last entry afterwards.
    pub seq: i64,
}

pub enum NotApplied {
    /// The server is in another epoch, or has gone back in time.
    Untrusted,
    Failed(StoreError),
}

/// Changes that take effect only in the right epoch.
#[derive(Clone, Copy)]
pub enum Step {
    Trim { epoch: i64, seq: i64 },
    Fence { epoch: i64 },
    Reopen { epoch: i64, seq: i64 },
}
