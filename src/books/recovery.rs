//! A recovery: making the ledger store usable again after it has restarted, failed over or lost data.
//!
//! One replica does it, in these steps. If that replica dies midway, another starts again from the first.
//!
//! 1. It begins a new epoch in the database. Every replica that sees this stops writing, and hands in the entries that
//!    the store acknowledged to it and that are not archived.
//! 2. It fences the store, which stops any replica that has not seen the epoch, and archives what the store still has.
//! 3. If the store lacks nothing, it is reopened as it is. Otherwise the missing entries are added to the archive, and
//!    the store is rebuilt from there.

use std::time::Duration;

use bytes::Bytes;

use super::Books;
use super::journal::{Drained, parse_line, set_aside};
use super::peers::Peer;
use super::progress::Blocked;
use crate::clock::MINUTE_MS;
use crate::database::archive::{Cursor, Numbered};
use crate::database::meta::Meta;
use crate::database::recovery::{HandedIn, HandedInKind};
use crate::digest::Digest;
use crate::ids::{Account, EntryId, EntryKind, HubId};
use crate::json::json_text;
use crate::ledger::batch::Cell;
use crate::ledger::delivery::Mark;
use crate::ledger::entry::Change;
use crate::ledger::hold::Stage;
use crate::ledger::key_filter::{Filter, minute_of};
use crate::ledger::payout::{Payout, PayoutState};
use crate::ledger::token::TokenState;
use crate::ledger::{Entry, Event, Hold, Key, keys};
use crate::store::{FORMAT, Head, StoreError};

const LEASE_MS: i64 = 5000;
/// An older mark of an undelivered result comes from an old snapshot, and was dealt with long ago.
const MARKS_CARRIED_FOR_MS: i64 = 10 * MINUTE_MS;

pub(super) struct Recovery<'a> {
    pub books: &'a Books,
    pub peer: &'a Peer,
    pub hub_id: &'a HubId,
    /// The store as it was found.
    pub head: &'a Head,
}

/// A lease that ends far in the future was taken by a clock that has since been set back.
pub(super) fn is_under_way(cursor: &Cursor, now_ms: i64) -> bool {
    (now_ms + 1..now_ms + 2 * LEASE_MS).contains(&cursor.lease_until_ms)
}

/// Tells the next recovery that the database has gone back to `moment_ms`. The stop that follows will have its id.
pub(super) fn restore_mark(moment_ms: i64) -> HandedIn {
    let body = moment_ms.to_string();
    let id = EntryId::derived(EntryKind::Event, Digest::of_parts(&["restore", &body]));
    HandedIn { kind: HandedInKind::Restore, id, epoch: 0, seq: 0, body }
}

fn interrupted() -> Blocked {
    StoreError::Unreachable("it changed again during its recovery".into()).into()
}

impl Recovery<'_> {
    pub async fn run(&self, found: &Cursor) -> Result<(), Blocked> {
        let database = &self.books.database;
        let lease_until_ms = || self.books.now_ms() + LEASE_MS;
        // This is done again after the fence. Doing it first loses less if this replica then dies.
        let Some(drained) = self.drain(found).await? else { return Ok(()) };
        let Some(cursor) = database.begin_epoch(&drained.cursor, lease_until_ms()).await? else { return Ok(()) };
        let keep_lease = async {
            loop {
                tokio::time::sleep(Duration::from_millis(LEASE_MS as u64 / 4)).await;
                if let Ok(false) = database.renew_lease(cursor.epoch, lease_until_ms()).await {
                    return Ok(());
                }
            }
        };
        let recovered = tokio::select! {
            biased;
            recovered = self.recover(&cursor) => recovered,
            taken_over = keep_lease => taken_over,
        };
        if recovered.is_err() {
            let _ = database.renew_lease(cursor.epoch, 1).await;
        }
        recovered
    }

    async fn recover(&self, begun: &Cursor) -> Result<(), Blocked> {
        let Books { store, database, .. } = self.books;
        self.peer.prepare_for(begun.epoch).await?;
        store.fence(begun.epoch).await?;
        self.peer.wait_for_others(begun.epoch).await?;
        let Some(Salvaged { cursor, is_whole }) = self.drain(begun).await? else { return Ok(()) };
        let handed_in = database.handed_in().await?;
        let holds = store.unchecked_holds().await?;
        let fenced = store.head().await?;
        let lacks_nothing = is_whole && fenced.seq == cursor.seq && handed_in.iter().all(|item| is_among(item, &holds));
        let cursor = if lacks_nothing {
            store.reopen(cursor.epoch, cursor.seq).await?;
            cursor
        } else {
            let Some(rebuilt) = self.rebuild(&cursor, &handed_in, &holds).await? else { return Ok(()) };
            rebuilt
        };
        let opened = store.head().await?;
        if opened.epoch != cursor.epoch || opened.server != self.head.server {
            return Err(interrupted());
        }
        Ok(database.open_epoch(&Cursor { server: opened.server, ..cursor }, &handed_in).await?)
    }

    /// Archives the rest of the store's journal, if that continues the archive. Nothing if another replica took over.
    async fn drain(&self, from: &Cursor) -> Result<Option<Salvaged>, Blocked> {
        let mut cursor = from.clone();
        // Right after a rebuild there is no entry to compare, so only the epoch tells this journal from an older one.
        let is_current = self.head.epoch > 0 && self.head.epoch == from.opened_epoch;
        while is_current || !from.last_entry.is_empty() {
            match self.books.drain(&cursor, || ()).await? {
                Drained::Moved { cursor, has_more: false, .. } => {
                    return Ok(Some(Salvaged { cursor, is_whole: is_current }));
                }
                Drained::Moved { cursor: moved, .. } => cursor = moved,
                Drained::Overtaken => return Ok(None),
                Drained::Diverged => break,
            }
        }
        Ok(Some(Salvaged { cursor, is_whole: false }))
    }

    /// Nothing if another replica took over.
    async fn rebuild(
        &self,
        from: &Cursor,
        handed_in: &[HandedIn],
        old_holds: &[Bytes],
    ) -> Result<Option<Cursor>, Blocked> {
        let books = self.books;
        let mut replaying = books.replay_from_checkpoint(from.seq).await?;
        books.replay_to(&mut replaying, from.seq).await?;
        if let Some(gap) = replaying.gaps.first() {
            return Err(Blocked::mismatch(format!(
                "Entry {gap} is missing from the journal, so the ledger cannot be rebuilt. Restore the database."
            )));
        }
        let mut filter = books.database.key_filter(books.now_ms()).await?;
        let missing = self.missing_entries(from, handed_in, &filter).await?;
        for Numbered { entry, .. } in &missing {
            entry.keys.iter().for_each(|key| filter.add(key.short_hash(), minute_of(entry.at_ms)));
        }
        let supplied = missing.len();
        let Some(cursor) = books.archive(from, missing).await? else { return Ok(None) };
        books.metrics.entries_handed_in.inc_by(supplied as u64);
        let restore = self.restore_entries(&cursor, handed_in).await?;
        let Some(cursor) = books.archive(&cursor, restore).await? else { return Ok(None) };
        books.replay_to(&mut replaying, cursor.seq).await?;

        let mut replay = replaying.replay;
        let unreadable = |_| Blocked::mismatch("An open hold cannot be read, so the ledger cannot be rebuilt.");
        for item in handed_in.iter().filter(|item| item.kind == HandedInKind::Hold) {
            let hold = Hold::read(item.body.clone().into()).map_err(unreadable)?;
            if !books.is_any_archived(hold.idempotency_keys(), &filter).await? {
                replay.add_hold(&hold);
            }
        }
        replay.reopen_holds().map_err(unreadable)?;
        replay.count_token_bytes();
        let buckets = filter.into_buckets().map(|(key, value)| (key, Cell { value, expires_at_ms: 0 }));
        let cells = replay.cells.into_iter().chain(buckets).chain(recent_marks(old_holds, books.now_ms())).collect();
        let head = Head {
            format: FORMAT,
            owner: self.hub_id.to_string(),
            epoch: cursor.epoch,
            seq: cursor.seq,
            archived: cursor.seq,
            ..Head::default()
        };
        books.store.install(&head, cells).await?;
        if cursor.seq > 0 {
            books.metrics.rebuilds.inc();
            tracing::warn!(
                entries = cursor.seq,
                handed_in = supplied,
                epoch = cursor.epoch,
                "the ledger store disagreed with the archive, and was rebuilt from the journal"
            );
        }
        Ok(Some(Cursor { last_entry: String::new(), ..cursor }))
    }

    /// The entries that were handed in, numbered to follow the archive.
    async fn missing_entries<'a>(
        &self,
        cursor: &Cursor,
        handed_in: &'a [HandedIn],
        filter: &Filter,
    ) -> sqlx::Result<Vec<Numbered<'a>>> {
        let now_ms = self.books.now_ms();
        let mut missing = Vec::new();
        for (seq, item) in (cursor.seq + 1..).zip(handed_in.iter().filter(|item| item.kind == HandedInKind::Entry)) {
            let line = item.body.as_bytes();
            // Its replica was taken for dead in an earlier recovery, so the ledger has moved on without it.
            let is_late = item.epoch < cursor.opened_epoch;
            missing.push(match parse_line(line) {
                Ok((entry, _)) if is_late && !self.admits_late(&entry, filter).await? => {
                    set_aside(seq, line, "it was handed in too late to be applied".into(), now_ms)
                }
                Ok((entry, body)) => Numbered { seq, entry, body: body.into(), name_in_store: None },
                Err(cause) => set_aside(seq, line, cause, now_ms),
            });
        }
        Ok(missing)
    }

    /// A charge can be added late, unless its key has bought the call again. So can a stop. Anything else might undo a
    /// later change.
    async fn admits_late(&self, entry: &Entry, filter: &Filter) -> sqlx::Result<bool> {
        Ok(match &entry.event {
            Event::Charge(_) => !self.books.is_any_archived(&entry.keys, filter).await?,
            Event::Stop { stopped, .. } => *stopped,
            Event::Token { token, .. } => token.state == TokenState::Revoked,
            _ => false,
        })
    }

    /// After a restore the hub is stopped, and each open payout must be approved anew: it may have been paid since.
    async fn restore_entries(
        &self,
        cursor: &Cursor,
        handed_in: &[HandedIn],
    ) -> Result<Vec<Numbered<'static>>, Blocked> {
        let Some(mark) = handed_in.iter().rfind(|item| item.kind == HandedInKind::Restore) else {
            return Ok(Vec::new());
        };
        let database = &self.books.database;
        let now_ms = self.books.now_ms();
        let reopened = |payout: Payout| {
            let payout = Payout { state: PayoutState::Requested, is_restored: true, ..payout };
            Entry::event(now_ms, Event::PayoutReopened(Box::new(payout)))
        };
        let mut entries: Vec<_> = database.open_payouts().await?.into_iter().map(reopened).collect();
        database.set_meta(Meta::RestoredTo, &mark.body).await?;
        let subject = crate::clock::rfc3339(mark.body.parse().unwrap_or_default());
        tracing::warn!(
            restored_to = subject,
            "the database was restored, so the hub is stopped until the operator resumes it"
        );
        let change =
            Change { account: Account::hub(), actor: "restore".into(), action: "hub.restored".into(), subject };
        let stop = Event::Stop { scope: Account::hub(), by_operator: true, stopped: true };
        entries.push(Entry::new(mark.id.clone(), now_ms, stop).by(change));
        let numbered = |(seq, entry)| Numbered { seq, body: json_text(&entry).into(), entry, name_in_store: None };
        Ok((cursor.seq + 1..).zip(entries).map(numbered).collect())
    }
}

/// What is left after archiving all that could be taken from the store.
struct Salvaged {
    cursor: Cursor,
    /// The store is of the last open epoch, and its journal continues the archive.
    is_whole: bool,
}

/// Whether the item is a stream's hold that the store still has.
fn is_among(item: &HandedIn, stored_holds: &[Bytes]) -> bool {
    let is_it = |stored: &Bytes| {
        memchr::memmem::find(stored, item.id.as_bytes()).is_some()
            && !Mark::is_mark(stored)
            && Hold::read(stored.clone()).is_ok_and(|hold| hold.id == item.id && *hold.stage() == Stage::Streaming)
    };
    item.kind == HandedInKind::Hold && stored_holds.iter().any(is_it)
}

/// The journal does not have the marks of undelivered results, so a rebuild takes over those that the store still had.
fn recent_marks(stored_holds: &[Bytes], now_ms: i64) -> impl Iterator<Item = (Key, Cell)> {
    stored_holds.iter().filter(|stored| Mark::is_mark(stored)).filter_map(move |stored| {
        let mark = Mark::read(stored.clone()).ok().filter(|mark| mark.overdue_at_ms + MARKS_CARRIED_FOR_MS > now_ms)?;
        Some((keys::delivery_mark(&mark.charge), Cell { value: stored.clone(), expires_at_ms: 0 }))
    })
}
