//! A buyer who was charged can get the result.
//!
//! Each paid result travels with a [`DeliveryGuard`]. If the guard is dropped before the buyer is known to have the
//! result, the result is saved in the database for 24 hours. If the process dies instead, the mark that was
//! stored with the charge stays behind, and any replica then saves the reply from the store, or refunds the charge.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Books;
use super::commands::Refunded;
use crate::digest::Digest;
use crate::error::Result;
use crate::ids::{EntryId, EntryKind};
use crate::json::decode;
use crate::ledger::delivery::{self, KeptReply};
use crate::ledger::entry::Change;
use crate::ledger::idempotency::OUTCOME_KEPT_MS;
use crate::ledger::{Batch, Entry, Op, keys};
use crate::store::{Chunk, Unarchived};
use crate::upstream::Reply;

/// Marks are cleared together, this often.
const CLEAR_MARKS_EVERY: Duration = Duration::from_millis(200);
const MARKS_PER_BATCH: usize = 500;
/// Results that wait for a database that is away. Past this, a further one is given up, and its charge refunded.
const UNSAVED_MAX_BYTES: usize = 256 << 20;

/// What has become of this replica's results, until the stores have been told.
#[derive(Default)]
pub struct Outbox {
    queues: Mutex<Queues>,
    has_over_quota: Notify,
    has_undelivered: Notify,
    /// Counts the results that have not been written to their connection in full.
    unsent: TaskTracker,
}

#[derive(Default)]
struct Queues {
    /// Delivered or saved, so their marks can be cleared.
    delivered: Vec<EntryId>,
    /// Delivered, and their copies in the store are to be dropped.
    over_quota: Vec<PaidResult>,
    /// Saved, and their copies in the store are to be dropped.
    saved_over_quota: Vec<EntryId>,
    undelivered: BTreeMap<EntryId, PaidResult>,
    undelivered_bytes: usize,
    lost: Vec<EntryId>,
}

struct PaidResult {
    charge: EntryId,
    charged_at_ms: i64,
    reply: ReplyCopy,
    /// Whether the store has a mark for it, which this replica is to clear.
    is_marked: bool,
    is_over_quota: bool,
}

enum ReplyCopy {
    Stored(Bytes),
    /// It shares its body with the reply that is being sent, so nearly every call is spared a copy.
    Shared(Reply),
}

/// Saves a paid result when it is dropped, unless [`Self::confirm`] was called.
pub struct DeliveryGuard {
    outbox: Arc<Outbox>,
    result: Option<PaidResult>,
    /// A result that cost nothing is never saved.
    was_paid: bool,
    unsent: Option<TaskTrackerToken>,
}

impl ReplyCopy {
    fn into_stored(self) -> Bytes {
        match self {
            Self::Stored(stored) => stored,
            Self::Shared(reply) => reply.to_stored(),
        }
    }
}

impl DeliveryGuard {
    /// All of it has been written to the connection, so a shutdown need not wait for it.
    pub fn written(&mut self) {
        self.unsent = None;
    }

    /// The buyer has the result.
    pub fn confirm(mut self) {
        self.was_paid = false;
    }
}

impl Drop for DeliveryGuard {
    fn drop(&mut self) {
        match self.result.take() {
            Some(result) if self.was_paid => self.outbox.save(result),
            Some(result) if result.is_marked => self.outbox.clear(result),
            _ => {}
        }
    }
}

impl Outbox {
    /// For a result that is not in the store, or whose mark is another call's to clear.
    pub fn guard(self: &Arc<Self>, entry: &Entry, reply: &Reply) -> DeliveryGuard {
        let copy = match reply {
            Reply::Http(_) => ReplyCopy::Shared(reply.clone()),
            Reply::Mcp(_) => ReplyCopy::Stored(reply.to_stored()),
        };
        self.new_guard(entry, copy, None)
    }

    /// For a result that was stored with its charge.
    pub fn guard_kept(self: &Arc<Self>, entry: &Entry, stored: Bytes, captured: super::Captured) -> DeliveryGuard {
        self.new_guard(entry, ReplyCopy::Stored(stored), Some(captured))
    }

    fn new_guard(self: &Arc<Self>, entry: &Entry, reply: ReplyCopy, kept: Option<super::Captured>) -> DeliveryGuard {
        let result = PaidResult {
            charge: entry.id.clone(),
            charged_at_ms: entry.at_ms,
            reply,
            is_marked: kept.is_some(),
            is_over_quota: kept.is_some_and(|captured| captured.is_over_quota),
        };
        let was_paid = entry.charge().is_some_and(|charge| !charge.amount.is_zero());
        DeliveryGuard { outbox: self.clone(), result: Some(result), was_paid, unsent: Some(self.unsent.token()) }
    }

    fn clear(&self, result: PaidResult) {
        if result.is_over_quota {
            self.queues.lock().over_quota.push(result);
            self.has_over_quota.notify_one();
        } else {
            self.queues.lock().delivered.push(result.charge);
        }
    }

    fn save(&self, result: PaidResult) {
        let stored = result.reply.into_stored();
        let mut queues = self.queues.lock();
        if let Some(queued) = queues.undelivered.get_mut(&result.charge) {
            queued.is_marked |= result.is_marked;
            queued.is_over_quota |= result.is_over_quota;
        } else if queues.undelivered_bytes + stored.len() > UNSAVED_MAX_BYTES {
            queues.lost.push(result.charge);
        } else {
            queues.undelivered_bytes += stored.len();
            queues.undelivered.insert(result.charge.clone(), PaidResult { reply: ReplyCopy::Stored(stored), ..result });
        }
        self.has_undelivered.notify_one();
    }

    /// Its mark is left for [`Books::clear_marks`], so that saving never waits for a store that is away.
    fn saved(&self, charge: &EntryId, bytes: usize) {
        let mut queues = self.queues.lock();
        let Some(saved) = queues.undelivered.remove(charge) else { return };
        queues.undelivered_bytes -= bytes;
        if saved.is_over_quota {
            queues.saved_over_quota.push(saved.charge);
            self.has_over_quota.notify_one();
        } else if saved.is_marked {
            queues.delivered.push(saved.charge);
        }
    }

    /// Resolves when it is time for [`Books::clear_marks`].
    pub async fn has_marks_to_clear(&self) {
        let _ = tokio::time::timeout(CLEAR_MARKS_EVERY, self.has_over_quota.notified()).await;
    }

    /// Resolves when there is work for [`Books::save_undelivered`].
    pub async fn has_results_to_save(&self) {
        while self.is_all_saved() {
            self.has_undelivered.notified().await;
        }
    }

    fn is_all_saved(&self) -> bool {
        let queues = self.queues.lock();
        queues.undelivered.is_empty() && queues.lost.is_empty()
    }

    /// Resolves once every result has been written in full, or its connection has ended.
    pub async fn all_sent(&self) {
        self.unsent.close();
        self.unsent.wait().await;
    }
}

impl Books {
    /// Clears the marks of results that were delivered. A mark that stays through a failure is dealt with as overdue.
    pub async fn clear_marks(&self) -> Result<()> {
        let delivered = std::mem::take(&mut self.outbox.queues.lock().delivered);
        let over_quota = std::mem::take(&mut self.outbox.queues.lock().over_quota);
        let saved_over_quota = std::mem::take(&mut self.outbox.queues.lock().saved_over_quota);
        let drops = over_quota.into_iter().map(async |result| {
            // A repeat is waiting for this one.
            if !self.writer.apply(delivery::drop_reply(&result.charge)).await.is_ok_and(|outcome| outcome.is_applied())
            {
                self.outbox.save(result);
            }
        });
        futures_util::future::join_all(drops).await;
        for charges in delivered.chunks(MARKS_PER_BATCH) {
            self.writer.apply(delivery::clear_marks(charges)).await?;
        }
        for charges in saved_over_quota.chunks(MARKS_PER_BATCH) {
            let mut batch = delivery::clear_marks(charges);
            batch.ops.extend(charges.iter().map(|charge| Op::Delete(keys::reply(charge))));
            self.writer.apply(batch).await?;
        }
        Ok(())
    }

    /// Moves undelivered results to the database. Each stays in memory until the database has it.
    pub async fn save_undelivered(&self) -> Result<()> {
        loop {
            let first = self.outbox.queues.lock().undelivered.first_key_value().and_then(|(charge, result)| {
                let ReplyCopy::Stored(stored) = &result.reply else { return None };
                Some((charge.clone(), result.charged_at_ms, stored.clone()))
            });
            let Some((charge, charged_at_ms, stored)) = first else { break };
            self.database.save_result(&charge, &stored, charged_at_ms + OUTCOME_KEPT_MS).await?;
            self.outbox.saved(&charge, stored.len());
        }
        loop {
            let Some(charge) = self.outbox.queues.lock().lost.last().cloned() else { return Ok(()) };
            self.rescue(&charge, self.store.get(keys::reply(&charge)).await?).await?;
            self.outbox.queues.lock().lost.retain(|lost| *lost != charge);
        }
    }

    /// Deals with a mark that no replica has cleared in time.
    pub async fn rescue_overdue(&self, charge: &EntryId) -> Result<()> {
        // The two are read together, because a delivered reply may be dropped together with its mark.
        let [mark, kept] = self.values([keys::delivery_mark(charge), keys::reply(charge)]).await?;
        if mark.is_some() {
            self.rescue(charge, kept).await?;
            self.writer.apply(delivery::clear_marks(std::slice::from_ref(charge))).await?;
        }
        Ok(())
    }

    /// Makes sure that the database has the result. If no store has it any more, refunds the charge.
    async fn rescue(&self, charge_id: &EntryId, kept: Option<Bytes>) -> Result<()> {
        let Some(entry) = self.entry(charge_id).await? else { return Ok(()) };
        let Some(charge) = entry.charge().filter(|charge| !charge.amount.is_zero()) else { return Ok(()) };
        let in_store = kept.map(|kept| delivery::unpack_reply(kept).reply).filter(|reply| !reply.is_empty());
        let reply = match in_store {
            Some(reply) => Some(reply),
            None => self.database.result(charge_id).await?,
        };
        if let Some(reply) = reply {
            return self.database.save_result(charge_id, &reply, entry.at_ms + OUTCOME_KEPT_MS).await;
        }
        if self.refunded([charge_id]).await? == [charge.amount] {
            return Ok(());
        }
        let id = EntryId::derived(EntryKind::Refund, Digest::of_parts(&["lost result", charge_id]));
        let reason = "the result was lost before it was delivered";
        let change = Change {
            account: charge.service.account(),
            actor: "hub".into(),
            action: "charge.refunded".into(),
            subject: format!("{charge_id} by {id} {reason}"),
        };
        self.refund(Refunded { charge_id, charge, id, amount: None, by_operator: true, reason: reason.into(), change })
            .await?;
        self.metrics.results_refunded.inc();
        tracing::warn!(charge = &**charge_id, "a result was lost before it was delivered, so its charge was refunded");
        Ok(())
    }

    /// The result of a charge, as `Reply::to_stored` wrote it, if either store still has it.
    pub async fn stored_result(&self, charge: &EntryId) -> Result<Option<Bytes>> {
        let kept = self.store.get(keys::reply(charge)).await?.map(delivery::unpack_reply).unwrap_or_default();
        self.or_saved(charge, kept.reply).await
    }

    async fn or_saved(&self, charge: &EntryId, in_store: Bytes) -> Result<Option<Bytes>> {
        if !in_store.is_empty() {
            return Ok(Some(in_store));
        }
        let unsaved = self.outbox.queues.lock().undelivered.get(charge).and_then(|result| match &result.reply {
            ReplyCopy::Stored(stored) => Some(stored.clone()),
            ReplyCopy::Shared(_) => None,
        });
        match unsaved {
            Some(stored) => Ok(Some(stored)),
            None => self.database.result(charge).await,
        }
    }

    /// The entry that an idempotency key names, and its result if that is still kept. Nothing if the entry was lost.
    pub async fn outcome(&self, id: &EntryId) -> Result<Option<(Entry, Option<Bytes>)>> {
        let mut read = self.store.read(&[keys::reply(id)]).await?;
        let KeptReply { entry, reply } = read.values.pop().flatten().map(delivery::unpack_reply).unwrap_or_default();
        let chunk = Chunk { last_seq: read.seq, lines: Bytes::copy_from_slice(&entry) };
        let packed = (!entry.is_empty()).then(|| decode::<Entry>(&entry)).transpose()?;
        // A reply outlives a recovery, but the entry that is packed with it may not have.
        let entry = match packed.filter(|entry| entry.at_ms > self.progress.epoch_began_at_ms()) {
            Some(entry) => {
                // The replica that wrote the entry may never have heard so. This one answers with it, so it keeps it too.
                if let Some(store) = self.store.shared().filter(|_| read.seq > self.archived_seq()) {
                    store.trust.keep_read(Unarchived { epoch: read.epoch, chunk });
                }
                self.store.confirm().await?;
                Some(entry)
            }
            None => self.entry(id).await?,
        };
        let Some(entry) = entry else { return Ok(None) };
        let reply = if entry.charge().is_some() { self.or_saved(id, reply).await? } else { None };
        Ok(Some((entry, reply)))
    }

    /// The write that keeps a reply while its payment settles.
    pub fn keep_while_settling(&self, batch: &mut Batch, hold: &EntryId, reply: &[u8]) {
        batch.ops.push(Op::Put(keys::reply(hold), delivery::pack_reply(None, reply), self.now_ms() + OUTCOME_KEPT_MS));
    }

    /// Keeps a reply whose payment is unknown in the database too, since finding out may take long.
    pub async fn save_unsettled(&self, hold: &EntryId, reply: Bytes, patience: Duration) {
        let now_ms = self.now_ms();
        let saving = self.database.save_result(hold, &reply, now_ms + OUTCOME_KEPT_MS);
        if !matches!(tokio::time::timeout(patience, saving).await, Ok(Ok(()))) {
            // The outbox goes on trying until the database is back.
            let reply = ReplyCopy::Stored(reply);
            let charge = hold.clone();
            self.outbox.save(PaidResult {
                charge,
                charged_at_ms: now_ms,
                reply,
                is_marked: false,
                is_over_quota: false,
            });
        }
    }
}
