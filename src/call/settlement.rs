//! Settling a payment from outside the ledger, such as a wallet's.
//!
//! The intent is archived before any money moves. From then on the hold stays until the outcome is certain, and any
//! replica looks it up until it is.

use std::time::Duration;

use bytes::Bytes;

use super::context::WorkerContext;
use crate::books::{DeliveryGuard, unconfirmed};
use crate::clock::{MINUTE_MS, SECOND_MS};
use crate::error::{Code, Error, Result};
use crate::ids::EntryId;
use crate::ledger::delivery;
use crate::ledger::entry::Change;
use crate::ledger::hold::{MARGIN_MS, Stage};
use crate::ledger::idempotency::OUTCOME_KEPT_MS;
use crate::ledger::intent::Intent;
use crate::ledger::{Entry, Hold};
use crate::payment::Settlement;
use crate::rails::facilitator::SETTLE_TIMEOUT;
use crate::x402::payment::refused;

/// How long one replica may work on a settlement before another takes over.
const LEASE_MS: i64 = SETTLE_TIMEOUT.as_millis() as i64 + MARGIN_MS;
/// The first attempt also waits for the archive.
const FIRST_LEASE_MS: i64 = 2 * LEASE_MS;
/// A payer's answer does not wait longer than this for the database.
const AWAIT_DATABASE: Duration = Duration::from_secs(2);

pub(super) struct Settled {
    pub entry: Entry,
    /// Nothing for a top-up, which has no result.
    pub guard: Option<DeliveryGuard>,
}

/// Whether the hold is settling, and the first attempt has ended without an answer.
pub fn is_unknown_settlement(hold: &Hold, now_ms: i64) -> bool {
    let Stage::Settling { entry, .. } = hold.stage() else { return false };
    hold.expires_at_ms() <= now_ms + LEASE_MS || entry.at_ms + LEASE_MS < now_ms
}

/// The pause before the next look. It grows with the time for which the outcome has been unknown.
pub(super) fn backoff_ms(since_ms: i64, now_ms: i64) -> i64 {
    ((now_ms - since_ms) / 10).clamp(SECOND_MS, 5 * MINUTE_MS)
}

/// Moves the money, and only then records `entry`. `reply` is the result that the payment buys.
pub(super) async fn settle(
    context: &WorkerContext,
    running: &Hold,
    entry: Entry,
    intent: Intent,
    reply: Option<Bytes>,
) -> Result<Settled> {
    let settled = try_to_settle(context, running, entry, intent, reply.clone()).await;
    if let Some(reply) = reply.filter(|_| settled.as_ref().is_err_and(|error| error.code == Code::OutcomeUnknown)) {
        context.books.save_unsettled(running, reply, AWAIT_DATABASE).await;
    }
    settled
}

async fn try_to_settle(
    context: &WorkerContext,
    running: &Hold,
    entry: Entry,
    intent: Intent,
    reply: Option<Bytes>,
) -> Result<Settled> {
    let holds = &context.holds;
    let method = context.methods.of_intent(&intent).ok_or_else(|| Error::internal("an intent has no method"))?;
    let mut begin = running.begin_settlement(entry, intent.clone(), FIRST_LEASE_MS, context.now_ms())?;
    if let Some(reply) = &reply {
        begin.batch.push(delivery::keep_while_settling(&running.id, reply, context.now_ms() + OUTCOME_KEPT_MS));
    }
    // If the intent may have been written, a later look may still settle it.
    let Some(hold) = holds.advance(begin).await.map_err(|_| unconfirmed(&running.id))? else {
        return Err(Error::uncharged(
            Code::Unavailable,
            "The ledger lost this call before its payment settled. Send it again.",
        ));
    };
    if holds.confirm_intent(&hold).await.is_err() {
        let message =
            "The hub could not record the payment, so it did not settle it. Send the same payment again shortly.";
        let refusal = Error::uncharged(Code::Unavailable, message).retry_after_ms(2000);
        holds.release(&hold, &refusal).await.map_err(|_| unconfirmed(&hold.id))?;
        return Err(refusal);
    }
    match method.settle(&intent).await {
        Settlement::Paid { transaction } => record(context, &hold, transaction, reply, None).await,
        Settlement::Unpaid(refusal) if holds.release(&hold, &refusal).await == Ok(true) => Err(refusal),
        Settlement::Unpaid(_) => Err(unconfirmed(&hold.id)),
        Settlement::Unknown => {
            let _ = holds.advance(hold.look_again_in(0, context.now_ms())?).await;
            Err(unconfirmed(&hold.id))
        }
    }
}

/// The money has moved. If the hold cannot be captured now, a later look captures it.
async fn record(
    context: &WorkerContext,
    hold: &Hold,
    transaction: String,
    reply: Option<Bytes>,
    change: Option<Change>,
) -> Result<Settled> {
    let Stage::Settling { entry, .. } = hold.stage() else { return Err(Error::internal("the hold is not settling")) };
    let mut entry = Entry { at_ms: context.now_ms(), ..(**entry).clone() }.by(change);
    let payer = entry.wallet_mut().map(|paid| {
        paid.transaction = transaction;
        paid.payer.clone()
    });
    let holds = &context.holds;
    let captured = match reply {
        Some(reply) => holds.capture_result(hold, &entry, reply).await.map(Some),
        None if entry.charge().is_some() => holds.capture_lost_result(hold, &entry).await.map(|()| None),
        None => holds.capture(hold, &entry).await.map(|()| None),
    };
    let guard = captured.map_err(|_| unconfirmed(&hold.id))?;
    let _ = tokio::time::timeout(AWAIT_DATABASE, context.books.register_wallet(&hold.buyer, payer)).await;
    Ok(Settled { entry, guard })
}

/// Records a payment that was found to be paid after its call had ended. The guard is dropped, which saves the result.
async fn record_late(context: &WorkerContext, hold: &Hold, transaction: String, change: Option<Change>) -> Result<()> {
    let reply = context.books.stored_result(&hold.id, &hold.buyer).await?;
    let is_lost = reply.is_none();
    record(context, hold, transaction, reply, change).await?;
    // The "not delivered" mark would lead to the same refund later, but only if the store still has it by then.
    if is_lost { context.books.rescue_overdue(&hold.id).await } else { Ok(()) }
}

/// Looks again at a settlement whose outcome is unknown.
pub(super) async fn look_up(context: &WorkerContext, overdue: &Hold) -> Result<()> {
    let holds = &context.holds;
    let Stage::Settling { entry, intent } = overdue.stage() else { return Ok(()) };
    let Some(hold) = holds.advance(overdue.look_again_in(LEASE_MS, context.now_ms())?).await? else { return Ok(()) };
    holds.confirm_intent(&hold).await?;
    let settlement = match context.methods.of_intent(intent) {
        Some(method) => method.look_up(intent, entry.at_ms).await,
        None => Settlement::Unknown,
    };
    let now_ms = context.now_ms();
    match settlement {
        Settlement::Paid { transaction } => record_late(context, &hold, transaction, None).await,
        Settlement::Unpaid(cause) => holds.release(&hold, &cause).await.map(drop),
        Settlement::Unknown => {
            holds.advance(hold.look_again_in(backoff_ms(entry.at_ms, now_ms), now_ms)?).await.map(drop)
        }
    }
}

/// Ends an unknown settlement on the operator's word.
pub(super) async fn resolve(
    context: &WorkerContext,
    id: &EntryId,
    transaction: Option<String>,
    change: Change,
) -> Result<()> {
    loop {
        let hold = context.books.hold(id).await?.filter(|hold| matches!(hold.stage(), Stage::Settling { .. }));
        let hold = hold.ok_or_else(|| Error::not_found("unknown settlement", id))?;
        if let Some(transaction) = transaction {
            record_late(context, &hold, transaction, Some(change)).await?;
            break;
        }
        let cause = refused("the operator found that it never settled");
        // A look at the payment may have moved the hold since it was read.
        if context.holds.apply(hold.release_by(Some(change.clone()), &cause, context.now_ms())).await? {
            break;
        }
    }
    context.books.flush().await
}
