//! What has become of this replica's results, until the stores have been told.
//!
//! Each paid result travels with a [`DeliveryGuard`]. If the guard is dropped before the buyer is known to have the
//! result, the result is queued here to be saved. `results.rs` works through the queues.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::kept_replies::{Kept, KeptReplies};
use super::large_copies::LargeCopies;
use crate::fair_share::Share;
use crate::ids::{Account, EntryId};
use crate::ledger::Entry;
use crate::ledger::abandoned::Abandoned;
use crate::ledger::delivery::{self, Copy};

/// Marks are cleared together, this often.
const CLEAR_MARKS_EVERY: Duration = Duration::from_millis(200);
/// A smaller reply is always copied to the store, and can wait there for the next round of clearing.
const LARGE_BYTES: usize = 64 << 10;
/// A result that only this replica has is saved after this, so that no other takes it for lost.
const UNCOPIED_MAX: Duration = Duration::from_secs(7);
const COLLECTED_WAITING_MAX: usize = 10_000;

pub struct Outbox {
    pub(super) queues: Mutex<Queues>,
    /// This replica's part of the budget for delivered replies. As much again may be on its way to buyers.
    pub(super) budget_bytes: AtomicUsize,
    /// Results that wait for a database that is away. Past this, a further one is left to the store's copy.
    unsaved_max_bytes: usize,
    has_large: Notify,
    has_undelivered: Notify,
    has_saved_one: Notify,
    /// Counts the results that have not been written to their connection in full.
    unsent: TaskTracker,
}

#[derive(Default)]
pub(super) struct Queues {
    /// Delivered or saved, so their marks can be cleared.
    pub marked: Vec<EntryId>,
    /// The same, and no repeat can ask for them, so their replies can go too.
    pub unwanted: Vec<EntryId>,
    pub kept: KeptReplies,
    pub large: LargeCopies,
    /// On their way to buyers, with no copy in the store.
    uncopied: BTreeMap<EntryId, (Instant, PaidResult)>,
    /// Delivered, with no copy in the store. A repeat may yet be waiting for one.
    pub delivered_uncopied: Vec<PaidResult>,
    undelivered: BTreeMap<EntryId, PaidResult>,
    undelivered_bytes: usize,
    /// Still wanted, and to be saved from the store's copy.
    pub to_move: Vec<ToMove>,
    /// Fetched again by their buyers, so the database need not keep them for long.
    pub collected: Vec<EntryId>,
    /// Undelivered results of calls with no key, to be listed for their buyers' retries.
    pub abandoned: Vec<Abandoned>,
}

#[derive(Clone)]
pub(super) struct ToMove {
    pub charge: EntryId,
    /// Its buyer never got it, and so is refunded if the store turns out not to have it.
    pub is_undelivered: bool,
}

#[derive(Clone)]
pub(super) struct PaidResult {
    pub charge: EntryId,
    pub buyer: Account,
    pub charged_at_ms: i64,
    /// As `Reply::to_stored` wrote it.
    pub reply: Bytes,
    /// Set if the store has a mark for it, which this replica is to clear.
    marked: Option<Copy>,
    /// Until when a repeat may ask for it. Nothing for a call with no key.
    wanted_until_ms: Option<i64>,
}

/// Saves a paid result when it is dropped, unless [`Self::confirm`] was called.
pub struct DeliveryGuard {
    outbox: Arc<Outbox>,
    result: Option<PaidResult>,
    /// A result that cost nothing is never saved.
    was_paid: bool,
    since: Instant,
    is_delivered: bool,
    unsent: Option<TaskTrackerToken>,
    memory: Option<Share>,
    if_abandoned: Option<Box<Abandoned>>,
}

impl PaidResult {
    pub fn unmarked(charge: EntryId, buyer: Account, charged_at_ms: i64, reply: Bytes) -> Self {
        Self { charge, buyer, charged_at_ms, reply, marked: None, wanted_until_ms: None }
    }

    fn is_large_copy(&self) -> bool {
        self.marked == Some(Copy::Apart) && self.reply.len() > LARGE_BYTES
    }
}

impl DeliveryGuard {
    /// All of it has been written to the connection, so a shutdown need not wait for it.
    pub fn written(&mut self) {
        self.unsent = None;
    }

    /// The guard may keep its copy of the result for some seconds after the request has ended.
    pub fn count_against(&mut self, request: &Share) {
        let bytes = self.result.as_ref().map_or(0, |result| result.reply.len());
        if bytes > LARGE_BYTES {
            self.memory.insert(request.sibling()).set(bytes);
        }
    }

    /// If the buyer does not get the result, its retry will.
    pub fn keep_for_retry(&mut self, call: Abandoned) {
        self.if_abandoned = Some(Box::new(call));
    }

    /// The buyer has the result.
    pub fn confirm(mut self) {
        self.is_delivered = true;
    }
}

impl Drop for DeliveryGuard {
    fn drop(&mut self) {
        let Some(result) = self.result.take() else { return };
        let outbox = &self.outbox;
        let mut queues = outbox.queues.lock();
        if result.is_large_copy() {
            outbox.has_large.notify_one();
        }
        let is_saved_already = result.marked == Some(Copy::Nowhere) && queues.uncopied.remove(&result.charge).is_none();
        if self.was_paid && !self.is_delivered {
            if let Some(call) = self.if_abandoned.take().filter(|_| queues.abandoned.len() < COLLECTED_WAITING_MAX) {
                queues.abandoned.push(*call);
                outbox.has_large.notify_one();
            }
            // With no mark of its own, it is a repeat's copy of a result that its first call sees through.
            let to_move = ToMove { charge: result.charge.clone(), is_undelivered: result.marked.is_some() };
            if !outbox.queue_to_save(&mut queues, result) {
                queues.to_move.push(to_move);
            }
            return;
        }
        // A result that took this long to read may have been saved meanwhile.
        let may_be_saved = is_saved_already || result.marked.is_none() || self.since.elapsed() > UNCOPIED_MAX;
        if may_be_saved && queues.collected.len() < COLLECTED_WAITING_MAX {
            queues.collected.push(result.charge.clone());
            outbox.has_undelivered.notify_one();
        }
        match result.marked {
            Some(Copy::Nowhere) if !is_saved_already => {
                queues.delivered_uncopied.push(result);
                outbox.has_large.notify_one();
            }
            Some(Copy::InMark | Copy::Apart) => queues.clear(result),
            _ => {}
        }
    }
}

impl Queues {
    fn clear(&mut self, result: PaidResult) {
        let PaidResult { charge, buyer, charged_at_ms, reply, marked, wanted_until_ms } = result;
        if marked.is_some() {
            self.large.remove(&charge);
        }
        match (marked, wanted_until_ms) {
            (None, _) => {}
            (Some(Copy::InMark), _) => self.marked.push(charge),
            (Some(Copy::Apart), Some(until_ms)) => {
                self.marked.push(charge.clone());
                self.kept.add(buyer, Kept { charge, reply_bytes: reply.len(), charged_at_ms, until_ms });
            }
            (Some(Copy::Apart | Copy::Nowhere), _) => self.unwanted.push(charge),
        }
    }
}

impl Outbox {
    pub(super) fn new(budget_bytes: usize, unsaved_max_bytes: usize) -> Self {
        Self {
            queues: Mutex::default(),
            budget_bytes: budget_bytes.into(),
            unsaved_max_bytes,
            has_large: Notify::new(),
            has_undelivered: Notify::new(),
            has_saved_one: Notify::new(),
            unsent: TaskTracker::new(),
        }
    }

    /// For a result whose mark, if it has one, is another call's to clear.
    pub fn guard(self: &Arc<Self>, entry: &Entry, reply: Bytes) -> DeliveryGuard {
        let charge = entry.charge();
        let buyer = charge.map(|charge| charge.buyer.clone()).unwrap_or_default();
        let wanted_until_ms = (!entry.keys.is_empty()).then(|| delivery::kept_until_ms(entry));
        let result =
            PaidResult { wanted_until_ms, ..PaidResult::unmarked(entry.id.clone(), buyer, entry.at_ms, reply) };
        DeliveryGuard {
            outbox: self.clone(),
            result: Some(result),
            was_paid: charge.is_some_and(|charge| !charge.amount.is_zero()),
            since: Instant::now(),
            is_delivered: false,
            unsent: Some(self.unsent.token()),
            memory: None,
            if_abandoned: None,
        }
    }

    /// Decides where the store is to have its copy. Pass the decision on to [`Self::guard_marked`] or [`Self::unplan`].
    pub(super) fn plan(&self, entry: &Entry, reply: &[u8]) -> Copy {
        if reply.len() <= LARGE_BYTES {
            return Copy::best_for(entry, reply);
        }
        let buyer = entry.charge().map(|charge| charge.buyer.clone()).unwrap_or_default();
        let budget_bytes = self.budget_bytes.load(Ordering::Relaxed);
        if self.queues.lock().large.add(&entry.id, &buyer, reply.len(), budget_bytes) {
            Copy::Apart
        } else {
            Copy::Nowhere
        }
    }

    pub(super) fn unplan(&self, entry: &Entry) {
        self.queues.lock().large.remove(&entry.id);
    }

    /// For a result whose mark was stored with its charge.
    pub(super) fn guard_marked(self: &Arc<Self>, entry: &Entry, reply: Bytes, copy: Copy) -> DeliveryGuard {
        let mut guard = self.guard(entry, reply);
        if let Some(result) = &mut guard.result {
            result.marked = Some(copy);
            if copy == Copy::Nowhere {
                self.queues.lock().uncopied.insert(entry.id.clone(), (Instant::now(), result.clone()));
            }
        }
        guard
    }

    /// False if too much waits for the database already.
    pub(super) fn save(&self, result: PaidResult) -> bool {
        self.queue_to_save(&mut self.queues.lock(), result)
    }

    /// Queues the results that only this replica has had for too long.
    pub(super) fn save_slow_uncopied(&self) {
        let mut queues = self.queues.lock();
        let slow: Vec<_> = queues.uncopied.extract_if(.., |_, (since, _)| since.elapsed() > UNCOPIED_MAX).collect();
        for (charge, (since, result)) in slow {
            if !self.queue_to_save(&mut queues, result.clone()) {
                queues.uncopied.insert(charge, (since, result));
            }
        }
    }

    fn queue_to_save(&self, queues: &mut Queues, result: PaidResult) -> bool {
        self.has_undelivered.notify_one();
        if let Some(queued) = queues.undelivered.get_mut(&result.charge) {
            queued.marked = queued.marked.or(result.marked);
        } else if queues.undelivered_bytes + result.reply.len() > self.unsaved_max_bytes {
            return false;
        } else {
            queues.undelivered_bytes += result.reply.len();
            queues.undelivered.insert(result.charge.clone(), result);
        }
        true
    }

    pub(super) fn next_to_save(&self) -> Option<PaidResult> {
        self.queues.lock().undelivered.values().next().cloned()
    }

    /// The result, if only this replica's memory has it so far.
    pub(super) fn unsaved(&self, charge: &EntryId) -> Option<Bytes> {
        let queues = self.queues.lock();
        let uncopied = queues.uncopied.get(charge).map(|(_, result)| result);
        uncopied.or(queues.undelivered.get(charge)).map(|result| result.reply.clone())
    }

    /// Its mark is left for the next round of clearing, so that saving never waits for a store that is away.
    pub(super) fn saved(&self, charge: &EntryId) {
        let mut queues = self.queues.lock();
        let Some(saved) = queues.undelivered.remove(charge) else { return };
        queues.undelivered_bytes -= saved.reply.len();
        queues.clear(saved);
        self.has_saved_one.notify_waiters();
    }

    /// Resolves once the result no longer waits to be saved.
    pub(super) async fn has_saved(&self, charge: &EntryId) {
        loop {
            let saved_one = self.has_saved_one.notified();
            if !self.queues.lock().undelivered.contains_key(charge) {
                return;
            }
            saved_one.await;
        }
    }

    /// For a delivered result that only the store has, and that must leave it.
    pub(super) fn move_to_database(&self, charge: EntryId) {
        self.queues.lock().to_move.push(ToMove { charge, is_undelivered: false });
        self.has_undelivered.notify_one();
    }

    /// Resolves when it is time for `Books::clear_marks`.
    pub async fn has_marks_to_clear(&self) {
        let _ = tokio::time::timeout(CLEAR_MARKS_EVERY, self.has_large.notified()).await;
    }

    /// Resolves when there is work for `Books::save_undelivered`.
    pub async fn has_results_to_save(&self) {
        while self.is_all_saved() {
            self.has_undelivered.notified().await;
        }
    }

    fn is_all_saved(&self) -> bool {
        let queues = self.queues.lock();
        queues.undelivered.is_empty() && queues.to_move.is_empty() && queues.collected.is_empty()
    }

    /// Resolves once every result has been written in full, or its connection has ended.
    pub async fn all_sent(&self) {
        self.unsent.close();
        self.unsent.wait().await;
    }
}
