//! How far the archive has come, what blocks it, and waiting for it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Books;
use crate::database::failure::Failure;
use crate::error::{Code, Error, Result};
use crate::store::StoreError;

pub(super) const AWAIT_ARCHIVE: Duration = Duration::from_secs(8);
const READINESS_TIMEOUT: Duration = Duration::from_millis(1500);

const STORE_IS_FULL: &str = "Redis is out of memory, so new calls are refused. Raise its `maxmemory`.";

/// The state of a replica that can take requests. Each is `ok`, or says what is wrong.
pub struct Readiness {
    pub archive: String,
    pub store: &'static str,
}

#[derive(Default)]
pub(super) struct Progress {
    state: Mutex<State>,
    advanced: Notify,
    /// Asks the archiver not to wait for its next turn.
    pub flush_now: Notify,
}

#[derive(Default)]
struct State {
    epoch: i64,
    seq: i64,
    /// When this replica began to use the epoch.
    epoch_began_at_ms: i64,
    last_error: Option<Blocked>,
    /// A wait for the archive has timed out, and the archive has not moved since.
    is_overdue: bool,
}

/// Why the archive cannot advance. Unlike a buyer, the operator is told the cause in full.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Blocked {
    pub cause: Cause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    DatabaseUnreachable,
    DatabaseRefuses,
    StoreUnreachable,
    /// The database and the ledger store do not belong together. Only the operator can mend that.
    Mismatch,
}

impl Cause {
    pub const ALL: [Self; 4] =
        [Self::DatabaseUnreachable, Self::DatabaseRefuses, Self::StoreUnreachable, Self::Mismatch];

    /// Its label in the metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::DatabaseUnreachable => "database_unreachable",
            Self::DatabaseRefuses => "database_refuses",
            Self::StoreUnreachable => "store_unreachable",
            Self::Mismatch => "mismatch",
        }
    }

    pub fn may_pass_by_itself(self) -> bool {
        matches!(self, Self::DatabaseUnreachable | Self::StoreUnreachable)
    }
}

impl Blocked {
    pub fn mismatch(message: impl Into<String>) -> Self {
        Self { cause: Cause::Mismatch, message: message.into() }
    }
}

impl From<StoreError> for Blocked {
    fn from(failure: StoreError) -> Self {
        Self { cause: Cause::StoreUnreachable, message: format!("The ledger store is unusable: {failure}.") }
    }
}

impl From<sqlx::Error> for Blocked {
    fn from(failure: sqlx::Error) -> Self {
        match Failure::of(&failure) {
            Failure::Unreachable => Self {
                cause: Cause::DatabaseUnreachable,
                message: format!("The database cannot be reached: {failure}."),
            },
            _ => {
                Self { cause: Cause::DatabaseRefuses, message: format!("The database refuses the archive: {failure}.") }
            }
        }
    }
}

impl From<Blocked> for Error {
    fn from(Blocked { cause, message }: Blocked) -> Self {
        Self::new(if cause == Cause::Mismatch { Code::InvalidArguments } else { Code::Unavailable }, message)
    }
}

impl Progress {
    pub fn advance(&self, epoch: i64, seq: i64, now_ms: i64) {
        let mut state = self.state.lock();
        let epoch_began_at_ms = if state.epoch == epoch { state.epoch_began_at_ms } else { now_ms };
        *state = State { epoch, seq, epoch_began_at_ms, last_error: None, is_overdue: false };
        drop(state);
        self.advanced.notify_waiters();
    }

    pub fn block(&self, blocked: Blocked) {
        self.state.lock().last_error = Some(blocked);
    }

    pub fn epoch_began_at_ms(&self) -> i64 {
        self.state.lock().epoch_began_at_ms
    }

    /// Waits until `is_reached` holds, for at most `patience`.
    async fn wait(&self, patience: Duration, is_reached: impl Fn(&State) -> bool) -> Result<()> {
        let reached = async {
            loop {
                let advanced = self.advanced.notified();
                if is_reached(&self.state.lock()) {
                    return;
                }
                self.flush_now.notify_one();
                advanced.await;
            }
        };
        tokio::time::timeout(patience, reached).await.map_err(|_| {
            self.state.lock().is_overdue = true;
            Error::new(Code::Unavailable, "The journal cannot be archived just now. Try again shortly.")
                .retry_after_ms(2000)
        })
    }

    /// A later epoch counts too: its recovery has archived all of this one that there will ever be.
    pub async fn wait_for_entry(&self, epoch: i64, seq: i64, patience: Duration) -> Result<()> {
        self.wait(patience, |state| (state.epoch, state.seq) >= (epoch, seq)).await
    }

    /// Returns at once, unless the archive is known to be in trouble.
    pub async fn wait_until_working(&self) -> Result<()> {
        self.wait(AWAIT_ARCHIVE, |state| state.last_error.is_none() && !state.is_overdue).await
    }
}

impl Books {
    /// The number of the last entry that this replica knows to be archived.
    pub fn archived_seq(&self) -> i64 {
        self.progress.state.lock().seq
    }

    /// Waits until everything that the store has taken so far is in the database.
    pub async fn flush(&self) -> Result<()> {
        self.flush_within(AWAIT_ARCHIVE).await
    }

    pub(super) async fn flush_within(&self, patience: Duration) -> Result<()> {
        let now = self.store.read(&[]).await?;
        self.progress.wait_for_entry(now.epoch, now.seq, patience).await
    }

    /// Whether this replica should be sent requests, or the cause why not.
    ///
    /// A database that is away does not make a replica unready, since calls on pay tokens go on without it. Nor does a
    /// store that is full: all replicas would be unready together, and no one could revoke a token.
    pub async fn readiness(&self) -> Result<Readiness, String> {
        let last_error = self.progress.state.lock().last_error.clone();
        if let Some(blocked) = last_error.as_ref().filter(|blocked| !blocked.cause.may_pass_by_itself()) {
            return Err(blocked.message.clone());
        }
        let probe = async {
            self.store.head().await?;
            self.store.read(&[]).await?;
            self.store.memory().await
        };
        match tokio::time::timeout(READINESS_TIMEOUT, probe).await {
            Ok(Ok(memory)) => Ok(Readiness {
                archive: last_error.map_or_else(|| "ok".into(), |blocked| blocked.message),
                store: if memory.is_full { STORE_IS_FULL } else { "ok" },
            }),
            Ok(Err(cause)) => Err(format!("the ledger store is unusable: {cause}.")),
            Err(_) => Err("the ledger store, Redis, does not answer.".into()),
        }
    }
}
