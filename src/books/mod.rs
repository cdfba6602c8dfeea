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
//! - A *checkpoint* is the state that the journal leads to at some entry. A *pack* is a run of old entries, compressed.
//! - A *mark* says that a paid result is not yet known to be delivered.

mod abandoned;
mod api_keys;
pub mod approvals;
mod archiver;
mod audit;
pub mod backup;
mod commands;
pub mod events;
mod holds;
mod journal;
mod kept_replies;
mod large_copies;
mod listings;
mod missing_counts;
mod notes;
mod origin;
mod outbox;
mod peers;
mod progress;
mod reads;
mod recovery;
mod replaying;
mod results;
mod retirement;
mod room;
mod turns;
mod used_keys;
mod wallets;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use quick_cache::sync::Cache;
use tokio::sync::Semaphore;

pub use self::api_keys::KeyHolder;
pub use self::archiver::Archiver;
pub use self::audit::Audit;
pub use self::commands::{Quota, Refunded};
use self::holds::OpenStreams;
pub use self::holds::{Holds, OpenStream, unconfirmed};
pub use self::listings::Listings;
pub use self::missing_counts::MissingCount;
pub use self::outbox::{DeliveryGuard, Outbox};
use self::progress::Progress;
pub use self::progress::Readiness;
pub use self::reads::{AccountState, HeldNow, TokenUse};
pub use self::results::Outcome;
use self::room::Room;
pub use self::used_keys::KeyUse;
use crate::config::Settings;
use crate::database::Database;
use crate::error::{Code, Error};
use crate::fair_share::{Pool, Terms};
use crate::ids::Account;
use crate::memory;
use crate::metrics::Metrics;
use crate::store::{Store, StoreMemory, Writer};

const KNOWN_WALLETS_MAX: usize = 100_000;
const AWAIT_TURN: Duration = Duration::from_secs(10);

pub struct Books {
    pub database: Database,
    store: Store,
    /// For commands. Each worker thread has a writer of its own for its holds.
    writer: Writer,
    progress: Progress,
    streams: Arc<OpenStreams>,
    pub outbox: Arc<Outbox>,
    pub room: Room,
    /// Turns for queries that may read much of the journal.
    pub reports: Arc<Pool>,
    /// Turns for short reads that a call, or a flood of requests, can cause.
    lookups: Arc<Pool>,
    /// Turns to read a kept reply from the store. They are apart, so that a database that is away holds up none.
    rereads: Arc<Pool>,
    /// Each rescue of an overdue result has that result in memory.
    rescues: Semaphore,
    /// How many replicas are running.
    replicas: AtomicUsize,
    /// Wallets that have their account, which spares each payment a write.
    known_wallets: Cache<Account, ()>,
    /// A copy of an API key could not be written or deleted.
    are_key_copies_stale: AtomicBool,
    metrics: Arc<Metrics>,
}

impl Books {
    /// Nothing can be read or spent until an [`Archiver`] has started on them.
    pub fn new(store: Store, database: Database, settings: &Settings, metrics: Arc<Metrics>) -> Self {
        let room = Room::new(settings);
        let turns = |name: &str, capacity, waiting_max| {
            let message = format!("The account has as many {name} running and waiting as it may. Try again shortly.");
            let refusal = Error::new(Code::RateLimited, message).with("limit", name).retry_after_ms(1000);
            let refusals = metrics.shares_refused.with_label_values(&[name]);
            Pool::new(Terms { capacity, patience: AWAIT_TURN, waiting_max, refusal, refusals })
        };
        Self {
            database,
            writer: store.writer(),
            store,
            progress: Progress::default(),
            streams: Arc::default(),
            outbox: Outbox::new(
                room.kept_replies_bytes(StoreMemory::default()),
                memory::unsaved_results_bytes(settings),
            )
            .into(),
            room,
            // Together they leave a connection to the database for everything else.
            reports: turns("reports", 3, 64),
            lookups: turns("lookups", 4, 4096),
            rereads: turns("lookups", 4, 4096),
            rescues: Semaphore::new(4),
            replicas: AtomicUsize::new(1),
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
