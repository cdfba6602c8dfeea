//! The archiver. Several times a second it compares the ledger store with the database. If they agree, it lets this
//! replica use the store, and moves the new journal entries over. If they do not, it starts a recovery.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::Books;
use super::journal::Drained;
use super::peers::Peer;
use super::progress::{Blocked, Cause};
use super::recovery::{self, Recovery};
use crate::database::archive::Cursor;
use crate::error::{Error, Result};
use crate::ids::HubId;
use crate::store::{FORMAT, Head};

const ARCHIVE_EVERY: Duration = Duration::from_millis(500);
/// Under load, smaller rounds take less memory, and hold up the disk for less long.
const ARCHIVE_BUSY_EVERY: Duration = Duration::from_millis(200);
const BUSY_ENTRIES: usize = 500;
const RETRY_EVERY: Duration = Duration::from_millis(100);
/// How long a start waits for a store that is not there yet.
const START_PATIENCE: Duration = Duration::from_secs(10);
/// A database that takes longer than this to read one row, or to archive one round, is taken to be away.
const CURSOR_TIMEOUT: Duration = Duration::from_secs(10);
const ROUND_TIMEOUT: Duration = Duration::from_secs(120);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

/// The running archiver. Dropping it stops it.
pub struct Archiver {
    books: Arc<Books>,
    has_started: bool,
    peer: Rc<Peer>,
    tasks: Vec<JoinHandle<()>>,
}

struct Rounds {
    books: Arc<Books>,
    hub_id: HubId,
    peer: Rc<Peer>,
    /// The store as it was when it last agreed with the archive.
    trusted: Option<Head>,
    /// The last round found a disagreement, and has connected to the store anew.
    is_second_look: bool,
    /// Whether the database is known not to be a copy. That is asked again once it has been away.
    has_checked_origin: bool,
    last_up_to_date: Instant,
}

enum Round {
    /// With the time until the next round.
    UpToDate(Duration),
    /// There is more to do, or another replica moved first.
    Again,
    /// Another replica is recovering the store.
    Wait,
}

impl Archiver {
    /// Returns once the ledger store agrees with the archive.
    pub async fn start(books: Arc<Books>, hub_id: HubId) -> Result<Self> {
        books.database.list_keys_of_earlier_format(books.now_ms()).await?;
        let peer = Rc::new(Peer::new(books.clone()));
        let beating = peer.clone();
        let heartbeat = tokio::task::spawn_local(async move { beating.keep_beating().await });
        let mut archiver =
            Self { books: books.clone(), has_started: false, peer: peer.clone(), tasks: vec![heartbeat] };
        let mut rounds = Rounds {
            books,
            hub_id,
            peer,
            trusted: None,
            is_second_look: false,
            has_checked_origin: false,
            last_up_to_date: Instant::now(),
        };
        if let Err(refusal) = rounds.first_check().await {
            archiver.stop().await;
            return Err(refusal);
        }
        archiver.has_started = true;
        archiver.tasks.push(tokio::task::spawn_local(rounds.run()));
        Ok(archiver)
    }

    /// Hands in whatever is not archived yet, so that no later recovery waits for this replica.
    pub async fn stop(self) {
        self.tasks.iter().for_each(JoinHandle::abort);
        let _ = tokio::time::timeout(LEAVE_TIMEOUT, self.peer.leave()).await;
        if self.has_started {
            let _ = tokio::time::timeout(LEAVE_TIMEOUT, self.books.note_clean_stop()).await;
        }
    }
}

impl Drop for Archiver {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

async fn within<T, E>(timeout: Duration, work: impl Future<Output = Result<T, E>>) -> Result<T, Blocked>
where
    Blocked: From<E>,
{
    let silent = || Blocked { cause: Cause::DatabaseUnreachable, message: "The database does not answer.".into() };
    Ok(tokio::time::timeout(timeout, work).await.map_err(|_| silent())??)
}

impl Rounds {
    async fn first_check(&mut self) -> Result<()> {
        let started = Instant::now();
        loop {
            let round = match self.books.store.unsafe_setting().await {
                Ok(Some(fix)) => return Err(Error::invalid(fix)),
                Ok(None) => self.round().await,
                Err(failure) => Err(failure.into()),
            };
            match round {
                Ok(Round::UpToDate(_)) => return Ok(()),
                Ok(Round::Again) if self.trusted.is_some() => return Ok(()),
                Ok(Round::Again) => {}
                Err(blocked) if !blocked.cause.may_pass_by_itself() || started.elapsed() > START_PATIENCE => {
                    return Err(blocked.into());
                }
                _ => tokio::time::sleep(RETRY_EVERY).await,
            }
        }
    }

    async fn run(mut self) {
        let mut last_error = None;
        self.show(None);
        loop {
            let round = self.round().await;
            self.books.metrics.archive_lag_seconds.set(self.last_up_to_date.elapsed().as_secs_f64());
            match &round {
                Err(blocked) if last_error.as_ref() != Some(blocked) => {
                    tracing::error!(cause = blocked.message, "the journal is not being archived");
                    self.show(Some(blocked.cause));
                    last_error = Some(blocked.clone());
                }
                Ok(Round::UpToDate(_)) if last_error.take().is_some() => {
                    tracing::info!("the journal is being archived again");
                    self.show(None);
                }
                _ => {}
            }
            match round {
                Ok(Round::Again) => {}
                Ok(Round::UpToDate(pause)) => self.rest(pause).await,
                Ok(Round::Wait) => tokio::time::sleep(RETRY_EVERY).await,
                Err(blocked) => {
                    self.books.progress.block(blocked);
                    tokio::time::sleep(RETRY_EVERY).await;
                }
            }
        }
    }

    fn show(&self, blocked_by: Option<Cause>) {
        for cause in Cause::ALL {
            self.books
                .metrics
                .archive_blocked
                .with_label_values(&[cause.name()])
                .set((blocked_by == Some(cause)).into());
        }
    }

    async fn rest(&self, pause: Duration) {
        let check_wanted = async {
            match self.books.store.shared() {
                Some(store) => store.trust.check_wanted().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.books.progress.flush_now.notified() => {}
            () = check_wanted => {}
            () = tokio::time::sleep(pause) => {}
        }
    }

    /// The cursor is read before the store, so a healthy store is never behind it.
    async fn round(&mut self) -> Result<Round, Blocked> {
        let Books { store, database, metrics, .. } = &*self.books;
        let cursor = within(CURSOR_TIMEOUT, database.cursor()).await;
        metrics.database_up.set(cursor.is_ok().into());
        self.has_checked_origin &= cursor.is_ok();
        // This comes before the store is asked, so that a replica that cannot reach Redis still hands in.
        if let Some(cursor) = cursor.as_ref().ok().filter(|cursor| !self.peer.is_ready_for(cursor.epoch)) {
            within(ROUND_TIMEOUT, self.peer.prepare_for(cursor.epoch)).await?;
            return Ok(Round::Again);
        }
        let head = store.head().await;
        metrics.store_up.set(head.is_ok().into());
        let head = head?;
        metrics.archive_lag_entries.set(head.seq - head.archived);
        let cursor = cursor?;
        self.check_ownership(&head)?;
        if !self.has_checked_origin {
            let is_vouched_for = head.epoch > 0 && head.epoch >= cursor.opened_epoch && head.seq >= cursor.seq;
            within(CURSOR_TIMEOUT, self.books.check_origin(is_vouched_for)).await?;
            self.has_checked_origin = true;
            return Ok(Round::Again);
        }
        if is_open(&head, &cursor)
            && let Some(round) = within(ROUND_TIMEOUT, self.archive(&head, &cursor)).await?
        {
            self.is_second_look = false;
            return Ok(round);
        }
        self.disagree(&head, &cursor).await
    }

    /// Nothing if the store's journal is not the one that was archived.
    async fn archive(&mut self, head: &Head, cursor: &Cursor) -> Result<Option<Round>, Blocked> {
        let books = &*self.books;
        let trust = |archived_seq| books.store.shared().map_or((), |store| store.trust.grant(head, archived_seq));
        let (archived, entries, has_more) = match books.drain(cursor, || trust(cursor.seq)).await? {
            Drained::Moved { cursor, entries, has_more } => (cursor, entries, has_more),
            Drained::Overtaken => return Ok(Some(Round::Again)),
            Drained::Diverged => return Ok(None),
        };
        trust(archived.seq);
        self.trusted = Some(head.clone());
        books.progress.advance(head.epoch, archived.seq, books.now_ms());
        if archived.seq > head.archived {
            books.store.trim(head.epoch, archived.seq).await?;
        }
        books.metrics.archive_lag_entries.set((head.seq - archived.seq).max(0));
        if has_more {
            return Ok(Some(Round::Again));
        }
        self.last_up_to_date = Instant::now();
        Ok(Some(Round::UpToDate(if entries >= BUSY_ENTRIES { ARCHIVE_BUSY_EVERY } else { ARCHIVE_EVERY })))
    }

    async fn disagree(&mut self, head: &Head, cursor: &Cursor) -> Result<Round, Blocked> {
        let books = &*self.books;
        if books.database.cursor().await? != *cursor {
            return Ok(Round::Again);
        }
        if recovery::is_under_way(cursor, books.now_ms()) {
            return Ok(Round::Wait);
        }
        // After a failover, the old connection still leads to the old primary.
        self.is_second_look = !self.is_second_look;
        if self.is_second_look {
            books.store.shared().inspect(|store| store.reconnect());
            return Ok(Round::Again);
        }
        if is_ahead(head, cursor) {
            books.database.hand_in(&[recovery::restore_mark(books.database.last_entry_at_ms().await?)]).await?;
            return Err(Blocked::mismatch(
                "The database is older than the ledger store, so entries are missing from it. Use the current database; \
                 or, to go back to this one, empty the ledger store, which is then rebuilt from it.",
            ));
        }
        if self.trusted.as_ref().is_some_and(|trusted| was_left_behind(trusted, head, cursor)) {
            return Err(Blocked::mismatch(
                "Another hub has moved this database to another ledger store. Give every replica the same \
                 STALLAGE_REDIS_URL.",
            ));
        }
        Recovery { books, peer: &self.peer, hub_id: &self.hub_id, head }.run(cursor).await?;
        Ok(Round::Again)
    }

    fn check_ownership(&self, head: &Head) -> Result<(), Blocked> {
        if head.format > FORMAT {
            return Err(Blocked::mismatch(format!(
                "The ledger store has format {}, and this version reads up to {FORMAT}. Upgrade Stallage.",
                head.format
            )));
        }
        if !head.owner.is_empty() && *head.owner != *self.hub_id {
            return Err(Blocked::mismatch(
                "The ledger store belongs to another database. Give every replica the same STALLAGE_DATABASE_URL or data \
                 folder, and each hub a ledger store of its own.",
            ));
        }
        Ok(())
    }
}

/// Whether this is the very store that the last recovery opened, with no sign that it has lost anything.
fn is_open(head: &Head, cursor: &Cursor) -> bool {
    let is_same_epoch = head.epoch > 0 && head.epoch == cursor.epoch && cursor.epoch == cursor.opened_epoch;
    is_same_epoch
        && head.server == cursor.server
        && head.format == FORMAT
        && head.seq >= cursor.seq
        && !head.is_suspect
        && !cursor.has_handed_in
        && !is_ahead(head, cursor)
}

/// Whether the store has seen the database in a later state than it has now.
fn is_ahead(head: &Head, cursor: &Cursor) -> bool {
    head.epoch.abs() > cursor.epoch || head.epoch == cursor.opened_epoch && head.archived > cursor.seq
}

/// Whether our store is just as we left it, while another replica has opened a later epoch somewhere else.
fn was_left_behind(trusted: &Head, head: &Head, cursor: &Cursor) -> bool {
    let is_untouched = head.epoch == trusted.epoch && head.server == trusted.server;
    is_untouched && cursor.opened_epoch > head.epoch && (cursor.server != head.server || head.server.is_empty())
}
