//! What goes in and out of a ledger store.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::{Code, Error};

/// The layout of keys and records. Layout 2 reads as this one, so the start only stamps it anew. A later one is refused.
pub const FORMAT: i64 = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum StoreError {
    /// Nothing was applied.
    Unreachable(String),
    /// The batch may have been applied. It can no longer be once a later batch of the same writer has.
    Unknown(String),
}

impl std::fmt::Display for StoreError {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Unreachable(cause) | Self::Unknown(cause)) = self;
        out.write_str(cause)
    }
}

impl From<StoreError> for Error {
    fn from(_: StoreError) -> Self {
        Self::uncharged(Code::Unavailable, "The ledger store cannot be reached. Try again shortly.")
            .retry_after_ms(1000)
    }
}

pub type StoreResult<T> = Result<T, StoreError>;

/// Where a store stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub format: i64,
    /// The database that it belongs to; empty when the store is.
    pub owner: String,
    /// Counts recoveries. Negative while that recovery is under way.
    pub epoch: i64,
    /// The number of the last journal entry.
    pub seq: i64,
    /// The journal is trimmed up to here.
    pub archived: i64,
    /// Changes when the server restarts or fails over.
    #[serde(skip)]
    pub server: String,
    /// This replica has seen signs that the store lost something that it had acknowledged.
    #[serde(skip)]
    pub is_suspect: bool,
}

/// Zero where the store does not tell, or has no limit.
#[derive(Clone, Copy, Default)]
pub struct StoreMemory {
    pub used_bytes: u64,
    pub max_bytes: u64,
    /// It refuses what is new.
    pub is_full: bool,
}

/// Journal entries that were appended together, one JSON line each.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub last_seq: i64,
    pub lines: Bytes,
}

impl Chunk {
    /// Each line with its number in the journal.
    pub fn numbered_lines(&self) -> impl Iterator<Item = (i64, &[u8])> {
        let first_seq = self.last_seq - memchr::memchr_iter(b'\n', &self.lines).count() as i64;
        (first_seq..).zip(self.lines.split(|byte| *byte == b'\n'))
    }
}

/// Entries that the store has acknowledged to this replica, and that the archive may not have yet.
#[derive(Clone, Debug)]
pub struct Unarchived {
    pub epoch: i64,
    pub chunk: Chunk,
}

/// Values, open holds and the journal's position at one instant.
#[derive(Default)]
pub struct Snapshot {
    pub epoch: i64,
    pub seq: i64,
    pub values: Vec<Option<Bytes>>,
    pub holds: Vec<Bytes>,
}
