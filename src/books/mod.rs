//! The books: the ledger store and the database, behind typed reads and writes.
//!
//! The ledger store has the live state and the newest journal entries. The archiver moves those entries to the
//! database, and a recovery rebuilds the store from there. No other module sees a store key.
//!
//! Words that are used here:
//!
//! - A *chunk* is the journal entries that the store appended together.
//! - The *cursor* is the archive's position in the journal.
//! - An *epoch* is a number that each recovery raises. To *fence* the store is to refuse writers of earlier epochs.
//! - A *lineage* is a token with its ancestors, and whether its account is stopped.
//! - A *mark* says that a paid result is not yet known to be delivered.

mod api_keys;
pub mod approvals;
mod archiver;
mod audit;
pub mod backup;
mod commands;
pub mod events;
mod holds;
mod journal;
mod listings;
mod notes;
mod peers;
mod progress;
mod reads;
mod recovery;
mod results;
mod wallets;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use quick_cache::sync::Cache;

pub use self::api_keys::KeyHolder;
pub use self::archiver::Archiver;
pub use self::audit::Audit;
pub use self::commands::{Quota, Refunded};
use self::holds::OpenStreams;
pub use self::holds::{Captured, Holds, KeyStatus, OpenStream, unconfirmed};
pub use self::listings::Listings;
use self::progress::Progress;
pub use self::reads::{AccountState, HeldNow, TokenUse};
pub use self::results::{DeliveryGuard, Outbox};
use crate::database::Database;
use crate::ids::Account;
use crate::metrics::Metrics;
use crate::store::{Store, Writer};

const KNOWN_WALLETS_MAX: usize = 100_000;

pub struct Books {
    pub database: Database,
    store: Store,
    /// For commands. Each worker thread has a writer of its own for its holds.
    writer: Writer,
    progress: Progress,
    streams: Arc<OpenStreams>,
    pub outbox: Arc<Outbox>,
    /// Wallets that have their account, which spares each payment a write.
    known_wallets: Cache<Account, ()>,
    /// A copy of an API key could not be written or deleted.
    are_key_copies_stale: AtomicBool,
    metrics: Arc<Metrics>,
}

impl Books {
    /// Nothing can be read or spent until an [`Archiver`] has started on them.
    pub fn new(store: Store, database: Database, metrics: Arc<Metrics>) -> Self {
        Self {
            database,
            writer: store.writer(),
            store,
            progress: Progress::default(),
            streams: Arc::default(),
            outbox: Arc::default(),
            known_wallets: Cache::new(KNOWN_WALLETS_MAX),
            are_key_copies_stale: AtomicBool::new(false),
            metrics,
        }
    }

    /// The time by the ledger store's clock, which all replicas share.
    pub fn now_ms(&self) -> i64 {
        self.store.now_ms()
    }
}
