//! A buyer who was charged can get the result.
//!
//! A result that did not reach its buyer is saved in the database for 24 hours. If its replica dies first, the mark that
//! was stored with the charge stays behind, and any replica then saves the store's copy, or refunds the charge.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::Books;
use super::commands::Refunded;
use super::outbox::{PaidResult, ToMove};
use crate::clock::SECOND_MS;
use crate::database::results::SavedResult;
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, EntryId, EntryKind};
use crate::json::decode;
use crate::ledger::delivery::{self, Packed, REPLY_KEPT_MS};
use crate::ledger::entry::Change;
use crate::ledger::idempotency::OUTCOME_KEPT_MS;
use crate::ledger::{Batch, Entry, Hold, Op, keys};
use crate::store::{Chunk, Unarchived};

pub(super) const CHARGES_PER_BATCH: usize = 500;
/// A repeat that was waiting for a call has read its reply by then.
const MAY_BE_AWAITED_FOR_MS: i64 = 10 * SECOND_MS;

/// What a call that was charged left behind.
pub struct Outcome {
    pub entry: Entry,
    /// As `Reply::to_stored` wrote it. Nothing if it is no longer kept.
    pub reply: Option<Bytes>,
}

/// The copies of one result in the ledger store.
struct InStore {
    is_marked: bool,
    reply: Option<Bytes>,
}

impl InStore {
    fn read(mark: Option<Bytes>, kept: Option<Bytes>) -> Self {
        let is_marked = mark.is_some();
        let mut replies = [kept, mark].into_iter().flatten().map(|stored| delivery::unpack(stored).reply);
        Self { is_marked, reply: replies.find(|reply| !reply.is_empty()) }
    }
}

/// Telling the stores what has become of this replica's results.
impl Books {
    /// Clears the marks of results that were delivered, and keeps their replies within the budget. A mark that stays
    /// through a failure is dealt with as overdue.
    pub async fn clear_marks(&self) -> Result<()> {
        let outbox = &self.outbox;
        outbox.save_slow_uncopied();
        let abandoned = std::mem::take(&mut outbox.queues.lock().abandoned);
        futures_util::future::join_all(abandoned.iter().map(|call| self.list_abandoned(call))).await;
        let uncopied = std::mem::take(&mut outbox.queues.lock().delivered_uncopied);
        let drops = uncopied.into_iter().map(async |result| {
            let dropped = self.writer.apply(delivery::drop_unless_awaited(&result.charge)).await;
            let charge = result.charge.clone();
            if !dropped.is_ok_and(|outcome| outcome.is_applied()) && !outbox.save(result) {
                outbox.queues.lock().unwanted.push(charge);
            }
        });
        futures_util::future::join_all(drops).await;
        // Each leaves its queue only once the store has answered. A mark that stayed could lead to a wrong refund.
        let marked = outbox.queues.lock().marked.clone();
        for charges in marked.chunks(CHARGES_PER_BATCH) {
            self.writer.apply(delivery::clear_marks(charges)).await?;
            outbox.queues.lock().marked.drain(..charges.len());
        }
        let evicted = outbox.queues.lock().kept.evict_beyond(outbox.budget_bytes.load(Ordering::Relaxed));
        self.metrics.replies_dropped.inc_by(evicted.len() as u64);
        let awaited_since_ms = self.now_ms() - MAY_BE_AWAITED_FOR_MS;
        let (recent, old): (Vec<_>, Vec<_>) =
            evicted.into_iter().partition(|kept| kept.charged_at_ms > awaited_since_ms);
        outbox.queues.lock().unwanted.extend(old.into_iter().map(|kept| kept.charge));
        let unwanted = outbox.queues.lock().unwanted.clone();
        for charges in unwanted.chunks(CHARGES_PER_BATCH) {
            self.writer.apply(delivery::drop_replies(charges)).await?;
            outbox.queues.lock().unwanted.drain(..charges.len());
        }
        let drops = recent.into_iter().map(async |kept| {
            if !self.writer.apply(delivery::drop_unless_awaited(&kept.charge)).await?.is_applied() {
                outbox.move_to_database(kept.charge);
            }
            Ok::<_, Error>(())
        });
        try_join_all(drops).await.map(drop)
    }

    /// Clearing marks does not wait for the embedded store's disk. A write that does wait takes those before it along.
    pub async fn clear_marks_for_good(&self) -> Result<()> {
        self.clear_marks().await?;
        self.writer.apply(Batch::of([Op::Backlog(i32::MAX.into())])).await?;
        Ok(())
    }

    /// Moves undelivered results to the database. Each stays in memory until the database has it.
    pub async fn save_undelivered(&self) -> Result<()> {
        let outbox = &self.outbox;
        // Taken first: a result that is collected has by then been queued to be saved, if it ever will be.
        let collected = outbox.queues.lock().collected.clone();
        while let Some(PaidResult { charge, buyer, charged_at_ms, reply, .. }) = outbox.next_to_save() {
            let expires_at_ms = charged_at_ms + OUTCOME_KEPT_MS;
            self.database
                .save_result(SavedResult { charge: &charge, buyer: &buyer, reply: &reply, expires_at_ms })
                .await?;
            outbox.saved(&charge);
        }
        loop {
            let Some(ToMove { charge, is_undelivered }) = outbox.queues.lock().to_move.first().cloned() else { break };
            let is_dealt_with = self.rescue(&charge, self.in_store(&charge).await?.reply, is_undelivered).await?;
            let mut queues = outbox.queues.lock();
            queues.to_move.remove(0);
            queues.large.remove(&charge);
            queues.unwanted.extend(is_dealt_with.then_some(charge));
        }
        for charges in collected.chunks(CHARGES_PER_BATCH) {
            self.database.expire_results_by(charges, self.now_ms() + REPLY_KEPT_MS).await?;
            outbox.queues.lock().collected.drain(..charges.len());
        }
        Ok(())
    }

    /// Keeps a reply whose payment is unknown in the database too, since finding out may take long.
    pub async fn save_unsettled(&self, hold: &Hold, reply: Bytes, patience: Duration) {
        self.outbox.save(PaidResult::unmarked(hold.id.clone(), hold.buyer.clone(), self.now_ms(), reply));
        let _ = tokio::time::timeout(patience, self.outbox.has_saved(&hold.id)).await;
    }
}

/// Results whose replica has not seen them through.
impl Books {
    /// Deals with a mark that no replica has cleared in time.
    pub async fn rescue_overdue(&self, charge: &EntryId) -> Result<()> {
        let _turn = self.rescues.acquire().await;
        let InStore { is_marked, reply } = self.in_store(charge).await?;
        if is_marked {
            self.rescue(charge, reply, true).await?;
            self.writer.apply(delivery::drop_replies(std::slice::from_ref(charge))).await?;
        }
        Ok(())
    }

    /// Makes sure that the database has the result. If no store has it any more, refunds an undelivered one. False if
    /// nothing was done.
    async fn rescue(&self, charge_id: &EntryId, in_store: Option<Bytes>, is_undelivered: bool) -> Result<bool> {
        let Some(entry) = self.entry(charge_id).await? else { return Ok(false) };
        let Some(charge) = entry.charge() else { return Ok(false) };
        if let Some(reply) = self.or_saved(charge_id, in_store).await? {
            let expires_at_ms = entry.at_ms + OUTCOME_KEPT_MS;
            let result = SavedResult { charge: charge_id, buyer: &charge.buyer, reply: &reply, expires_at_ms };
            return self.database.save_result(result).await.map(|()| true);
        }
        if !is_undelivered || self.refunded([charge_id]).await? == [charge.amount] {
            return Ok(is_undelivered);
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
        Ok(true)
    }
}

/// Reading a result again.
impl Books {
    /// The two keys are read together, because a delivered reply may be dropped together with its mark.
    async fn in_store(&self, charge: &EntryId) -> Result<InStore> {
        let [mark, kept] = self.values([keys::delivery_mark(charge), keys::reply(charge)]).await?;
        Ok(InStore::read(mark, kept))
    }

    /// The result of a charge, as `Reply::to_stored` wrote it, if either store still has it.
    pub async fn stored_result(&self, charge: &EntryId, buyer: &Account) -> Result<Option<Bytes>> {
        let _turn = self.lookups.turn(buyer).await?;
        self.or_saved(charge, self.in_store(charge).await?.reply).await
    }

    async fn or_saved(&self, charge: &EntryId, in_store: Option<Bytes>) -> Result<Option<Bytes>> {
        match in_store.or_else(|| self.outbox.unsaved(charge)) {
            Some(reply) => Ok(Some(reply)),
            None => self.database.result(charge).await,
        }
    }

    /// The entry that an idempotency key names, and its result. Nothing if the entry was lost.
    pub async fn outcome(&self, id: &EntryId, buyer: &Account) -> Result<Option<Outcome>> {
        let turn = self.rereads.turn(buyer).await?;
        let mut read = self.store.read(&[keys::delivery_mark(id), keys::reply(id)]).await?;
        drop(turn);
        let kept = read.values.pop().flatten();
        let Packed { header, .. } = kept.clone().map(delivery::unpack).unwrap_or_default();
        let in_store = InStore::read(read.values.pop().flatten(), kept);
        let packed = (!header.is_empty()).then(|| decode::<Entry>(&header)).transpose()?;
        // A reply outlives a recovery, but the entry that is packed with it may not have.
        let packed = packed.filter(|entry| entry.at_ms > self.progress.epoch_began_at_ms());
        let _turn = if packed.is_none() { Some(self.lookups.turn(buyer).await?) } else { None };
        let entry = match packed {
            Some(entry) => {
                // The replica that wrote the entry may never have heard so. This one answers with it, so it keeps it too.
                if let Some(store) = self.store.shared().filter(|_| read.seq > self.archived_seq()) {
                    let chunk = Chunk { last_seq: read.seq, lines: Bytes::copy_from_slice(&header) };
                    store.trust.keep_read(Unarchived { epoch: read.epoch, chunk });
                }
                self.store.confirm().await?;
                Some(entry)
            }
            None => self.entry(id).await?,
        };
        let Some(entry) = entry else { return Ok(None) };
        let reply = if entry.charge().is_some() { self.or_saved(id, in_store.reply).await? } else { None };
        if reply.is_none() && in_store.is_marked {
            let message =
                "The first call with this key is still being answered. Repeat it shortly; it is never charged twice.";
            return Err(Error::new(Code::CallInProgress, message).with("chargeId", id).retry_after_ms(1000));
        }
        Ok(Some(Outcome { entry, reply }))
    }
}
