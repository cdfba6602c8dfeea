//! A repeat: a call whose key or payment is already taken. It gets the first call's outcome, and waits for it if need be.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::context::WorkerContext;
use super::types::{Answer, Failed, Served};
use crate::books::{Outcome, unconfirmed};
use crate::error::{Code, Error, Result};
use crate::fair_share::Share;
use crate::ids::{Account, EntryId};
use crate::ledger::hold::Stage;
use crate::ledger::idempotency::{self, IdempotencyKey, KeyRecord, KeyState};
use crate::ledger::{Entry, Hold};
use crate::money::Amount;
use crate::payment::Payment;
use crate::upstream::Reply;

/// A first call on another replica can only be polled for. The pause doubles from the first of these to the second.
const FIRST_POLL_AFTER: Duration = Duration::from_millis(5);
const POLL_AT_LEAST_EVERY: Duration = Duration::from_millis(250);
/// A first call on this replica wakes its repeats. They look this often all the same, for a change of stage or a shutdown.
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// Beyond the provider's timeout, for the capture.
const WAIT_MARGIN: Duration = Duration::from_secs(2);
/// For a payment on a chain, after which the repeat is told that the outcome is still unknown.
const AWAIT_CHAIN: Duration = Duration::from_secs(8);

/// Waiting repeats hold no money, so no account's limit bounds them. They may take only this much of a replica.
static WAITING: Semaphore = Semaphore::const_new(4096);

pub(super) struct Repeat<'a> {
    pub context: &'a WorkerContext,
    pub key: &'a IdempotencyKey,
    pub buyer: &'a Account,
    /// The provider's timeout.
    pub timeout_ms: u32,
}

/// What became of the call that took the key.
pub(super) enum Earlier {
    /// The key may be taken, in place of this record.
    Free(Option<Bytes>),
    Done(Box<FirstOutcome>),
    /// The call that this one waited for failed.
    Failed(Error),
    /// It left a job that may be asked about again.
    Pending(Box<Hold>),
}

pub(super) struct FirstOutcome {
    pub entry: Entry,
    /// Nothing if it is no longer kept.
    reply: Option<Bytes>,
    has_waited: bool,
    /// The repeat came before the payment was sent to be settled, so it cannot have been copied from the chain.
    came_before_settling: bool,
}

/// What a repeat remembers of the hold that it is waiting for.
struct Waiting {
    hold: EntryId,
    came_before_settling: bool,
    settling_since: Option<Instant>,
}

/// How long, and how, one call waits for another.
pub(super) struct Patience<'a> {
    context: &'a WorkerContext,
    give_up_at: Instant,
    place: Option<SemaphorePermit<'static>>,
    pause: Duration,
}

impl<'a> Patience<'a> {
    /// `timeout_ms` is the provider's.
    pub fn new(context: &'a WorkerContext, timeout_ms: u32) -> Self {
        let give_up_at = Instant::now() + Duration::from_millis(timeout_ms.into()) + WAIT_MARGIN;
        Self { context, give_up_at, place: WAITING.try_acquire().ok(), pause: FIRST_POLL_AFTER }
    }

    fn check(&self, first: &EntryId) -> Result<()> {
        if Instant::now() < self.give_up_at && !self.context.shutdown.in_flight.is_closed() && self.place.is_some() {
            return Ok(());
        }
        let message = "The first call with this key has not finished. Repeat it shortly; it is never charged twice.";
        Err(Error::new(Code::CallInProgress, message).with("chargeId", first).retry_after_ms(1000))
    }

    /// Waits until it is worth looking at the call `first` again.
    pub async fn pause(&mut self, first: &EntryId) -> Result<()> {
        self.check(first)?;
        tokio::time::sleep(self.pause).await;
        self.pause = POLL_AT_LEAST_EVERY.min(self.pause * 2);
        Ok(())
    }

    /// The same, but a hold of this replica wakes its waiters when it ends.
    pub async fn wait_for(&mut self, hold: &Hold) -> Result<()> {
        self.check(&hold.id)?;
        let Some(end) = self.context.routers.end_of(&hold.buyer, &hold.id).await else {
            return self.pause(&hold.id).await;
        };
        let _ = tokio::time::timeout_at(self.give_up_at.min(Instant::now() + LOOK_EVERY), end).await;
        Ok(())
    }
}

impl Repeat<'_> {
    /// `record` is what the store has for the key.
    pub async fn follow(&self, mut record: Option<Bytes>) -> Result<Earlier> {
        let mut patience = Patience::new(self.context, self.timeout_ms);
        let mut waiting: Option<Waiting> = None;
        loop {
            let Some(parsed) = record.as_deref().map(KeyRecord::read).transpose()? else {
                return Ok(Earlier::Free(None));
            };
            let is_same_request = parsed.request == self.key.request;
            let waited_for = |id: &EntryId| waiting.as_ref().filter(|waiting| waiting.hold == *id);
            let id = match parsed.state {
                KeyState::Failed(id, error) if waited_for(&id).is_some() => return Ok(Earlier::Failed(error)),
                KeyState::Void(_, error) => return Ok(Earlier::Failed(error)),
                KeyState::Failed(..) => return Ok(Earlier::Free(record)),
                KeyState::Done(id) if is_same_request => match self.outcome(&id, &record, waited_for(&id)).await {
                    // Only the first call's replica has the result so far.
                    Err(busy) if busy.code == Code::CallInProgress => {
                        self.context.holds.note_waiting_repeat(&id).await;
                        patience.pause(&id).await?;
                        continue;
                    }
                    outcome => return outcome,
                },
                KeyState::Done(_) => return Err(idempotency::conflict()),
                KeyState::Open(id) => id,
            };
            let status = self.context.books.key_status(self.key, &id).await?;
            if status.record != record {
                record = status.record;
                if is_same_request && waited_for(&id).is_none() {
                    waiting = Some(Waiting::new(id, false));
                }
                continue;
            }
            // The hold was lost in a recovery, and its call with it.
            let Some(hold) = status.hold else { return Ok(Earlier::Free(record)) };
            if !is_same_request {
                return Err(idempotency::conflict());
            }
            if matches!(hold.stage(), Stage::Pending(_)) {
                return Ok(Earlier::Pending(Box::new(hold)));
            }
            let is_settling = matches!(hold.stage(), Stage::Settling { .. });
            if waited_for(&id).is_none() {
                self.context.holds.note_waiting_repeat(&id).await;
                waiting = None;
            }
            let waiting = waiting.get_or_insert_with(|| Waiting::new(id.clone(), !is_settling));
            if is_settling && waiting.settling_since.get_or_insert_with(Instant::now).elapsed() > AWAIT_CHAIN {
                return Err(unconfirmed(&id));
            }
            patience.wait_for(&hold).await?;
        }
    }

    async fn outcome(&self, id: &EntryId, record: &Option<Bytes>, waiting: Option<&Waiting>) -> Result<Earlier> {
        // With no entry, a recovery has lost the charge, and the key is free again.
        let Some(mut first) = first_outcome(self.context, id, self.buyer).await? else {
            return Ok(Earlier::Free(record.clone()));
        };
        first.has_waited = waiting.is_some();
        first.came_before_settling = waiting.is_some_and(|waiting| waiting.came_before_settling);
        Ok(Earlier::Done(first))
    }
}

/// Nothing if the call `id` left no entry.
pub(super) async fn first_outcome(
    context: &WorkerContext,
    id: &EntryId,
    buyer: &Account,
) -> Result<Option<Box<FirstOutcome>>> {
    let outcome = context.books.outcome(id, buyer).await;
    let outcome =
        outcome.map_err(|failure| if failure.code == Code::CallInProgress { failure } else { unconfirmed(id) })?;
    let first =
        |Outcome { entry, reply }| FirstOutcome { entry, reply, has_waited: false, came_before_settling: false };
    Ok(outcome.map(first).map(Box::new))
}

impl Waiting {
    fn new(hold: EntryId, came_before_settling: bool) -> Self {
        Self { hold, came_before_settling, settling_since: None }
    }
}

impl FirstOutcome {
    pub fn has_reply(&self) -> bool {
        self.reply.is_some()
    }

    /// Whether the repeat that brought `payment` comes from whoever paid.
    pub async fn is_for(&self, payment: &dyn Payment, key: Option<&str>) -> bool {
        self.came_before_settling || payment.is_from_payer(&self.entry, key).await
    }
}

pub(super) fn payer_unproven() -> Error {
    Error::uncharged(
        Code::IdempotencyConflict,
        "This payment has been used, and is public on the chain. To get its result again, send it with the idempotency \
         key of 16 characters or more that it first had, or with a sign-in proof from /x402/sign-in.",
    )
}

pub(super) async fn answer(context: &WorkerContext, first: FirstOutcome, memory: &Share) -> Answer {
    let FirstOutcome { entry, reply: stored, has_waited, .. } = first;
    // A buyer who repeats a running call has most likely given up on it, whatever the first connection seems to show.
    if let Some(stored) = stored.as_ref().filter(|_| has_waited) {
        drop(context.books.outbox.guard(&entry, stored.clone()));
    }
    let (reply, stored) = match read_again(&entry.id, stored, memory) {
        Ok(read) => read,
        Err(error) => return Answer::Failed(Box::new(Failed { entry: Some(entry), ..error.into() })),
    };
    let guard = Some(context.books.outbox.guard(&entry, stored));
    let remaining = remaining_after(context, &entry).await;
    Answer::Served(Box::new(Served { reply, entry: Some(entry), remaining, is_repeat: true, guard }))
}

/// A stored result, read within the buyer's share of memory.
pub fn read_again(charge: &EntryId, stored: Option<Bytes>, memory: &Share) -> Result<(Reply, Bytes)> {
    let stored = stored.ok_or_else(|| reply_expired(charge))?;
    memory.take_at_once(Reply::memory_for_stored(&stored))?;
    Ok((Reply::from_stored(&stored).ok_or_else(|| reply_expired(charge))?, stored))
}

fn reply_expired(charge: &EntryId) -> Error {
    let message = format!(
        "This call was charged once, as {charge}, and its reply is no longer kept. Nothing more was charged. Use a new key \
         to buy it again."
    );
    Error::new(Code::ReplyExpired, message).with("chargeId", charge)
}

/// What the token that paid `entry` can spend now.
pub(super) async fn remaining_after(context: &WorkerContext, entry: &Entry) -> Option<Amount> {
    let charge = entry.charge()?;
    let lineage = context.books.lineage(&charge.buyer, charge.tokens.first()?).await.ok()??;
    Some(context.books.allowance(lineage.ancestry).await.ok()?.remaining_usdc)
}
