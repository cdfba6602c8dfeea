//! Jobs that a provider reports as pending: the hold stays, and each repeat asks again, one at a time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ending;
use super::quote::Quote;
use super::sale::{Purchase, Sale};
use super::types::{Answer, Call, Failed, Pending};
use super::verdict::PendingJob;
use crate::actors::{Adopt, ask};
use crate::auth::pay_token::Claims;
use crate::catalog::request::Target;
use crate::clock::MINUTE_MS;
use crate::error::{Code, Error, Result};
use crate::ids::{EntryId, ServiceId};
use crate::ledger::Hold;
use crate::ledger::hold::{Job, PENDING_MAX_MS, Stage};
use crate::ledger::idempotency::IdempotencyKey;
use crate::memory::Memory;
use crate::payment::{Backing, Tender};

/// What the hub needs to ask about a job by itself.
#[derive(Serialize, Deserialize)]
struct Question {
    service: ServiceId,
    target: Arc<Target>,
    key: String,
}

pub(super) fn ended() -> Error {
    let message = format!("The provider's job was still pending after {} minutes.", PENDING_MAX_MS / MINUTE_MS);
    Error::uncharged(Code::UpstreamTimeout, message)
}

/// Whether this was a question about a job, and it failed in a way that says nothing about the job itself.
pub(super) fn outlives(sale: &Sale<'_>, failed: &Failed) -> bool {
    let is_request_timeout = failed.error.details.get("status").is_some_and(|status| status == 408);
    matches!(sale.hold.stage(), Stage::Polling { .. }) && (failed.error.is_retryable() || is_request_timeout)
}

/// When the waiting for this sale's job ends, or why the hub cannot wait for it.
fn waiting_ends_ms(sale: &Sale<'_>, now_ms: i64) -> Result<i64> {
    let cannot_wait = |message| Err(Error::uncharged(Code::UpstreamError, message));
    match sale.hold.stage() {
        _ if sale.call.resumes.is_some() => Err(ended()),
        Stage::Running => Ok(now_ms + PENDING_MAX_MS),
        Stage::Polling { job, .. } if now_ms < job.until_ms => Ok(job.until_ms),
        Stage::Polling { .. } => Err(ended()),
        _ => cannot_wait("The provider answered the hub's payment with a pending job, which auto-pay does not follow."),
    }
}

pub(super) async fn keep_waiting(mut sale: Box<Sale<'_>>, reported: PendingJob) -> Result<Answer> {
    let call = sale.call;
    let now_ms = sale.context.now_ms();
    let Some(Backing::Token(token)) = sale.backing() else {
        let message =
            "The provider answers with a job to ask about later, which needs a pay token. Call again with one.";
        return Ok(ending::fail(sale, Error::uncharged(Code::UpstreamError, message).into()).await);
    };
    let until_ms = match waiting_ends_ms(&sale, now_ms) {
        Ok(until_ms) => until_ms,
        Err(cause) => return Ok(ending::fail(sale, cause.into()).await),
    };
    let is_new = *sale.hold.stage() == Stage::Running;
    let key = call.idempotency_key.clone().unwrap_or_else(|| sale.hold.id.to_string());
    let fingerprint = call.target.fingerprint(sale.charge.request_hash, Some(&sale.quote.listing));
    let job = Job { charge: Box::new(sale.charge.clone()), until_ms };
    let waiting = sale.hold.wait_for_job(job, IdempotencyKey::new(token, &key, fingerprint), now_ms)?;
    sale.advance(waiting).await?;
    if is_new {
        let question = Question { service: call.service.clone(), target: call.target.clone(), key: key.clone() };
        let question = rmp_serde::to_vec(&question).map_err(Error::internal)?;
        // Past the account's quota the hub does not ask by itself, and the hold simply expires.
        let _ = sale.context.holds.apply(sale.hold.keep_request(question.into(), now_ms)).await;
    }
    let retry_contract = format!(
        "Wait {} ms, then make the same call again with `idempotencyKey` (over HTTP, the header Idempotency-Key) set to \
         \"{key}\". The price stays held, and is charged once, when the result arrives.",
        reported.retry_after_ms
    );
    Ok(Answer::Pending(Box::new(Pending {
        status: "PAYMENT_PENDING",
        payment_intent_id: reported.intent_id.unwrap_or_else(|| sale.hold.id.to_string()),
        charge_id: sale.hold.id.clone(),
        retry_after_ms: reported.retry_after_ms,
        idempotency_key: key,
        retry_contract,
    })))
}

/// Takes a pending hold over for the call `by` to ask once more. Nothing if another repeat got there first.
pub(super) async fn take_turn<'a>(
    purchase: Purchase<'a>,
    waiting: &Hold,
    by: &EntryId,
) -> Result<Option<Box<Sale<'a>>>> {
    let context = purchase.context;
    let Stage::Pending(job) = waiting.stage() else { return Ok(None) };
    let poll = waiting.poll(by, purchase.quote.timeout_ms().into(), context.now_ms())?;
    let Some(hold) = context.holds.advance(poll).await? else { return Ok(None) };
    let session = context.session(hold.buyer.clone(), None).await?;
    let owned = ask(&session, Adopt { hold: hold.id.clone() }).await?;
    // The hold reserved nothing for the hot wallet, even if the service has gained auto-pay since.
    let purchase = Purchase { quote: Quote { auto_pay_max: None, ..purchase.quote }, ..purchase };
    Ok(Some(Sale::resume(purchase, hold, (*job.charge).clone(), owned, session)))
}

/// The call that asks about a job, from the request that was kept with its hold.
pub(super) fn call_from(hold: &Hold, kept_request: &[u8], memory: Arc<Memory>) -> Option<Call> {
    let Question { service, target, key } = rmp_serde::from_slice(kept_request).ok()?;
    let tender = Tender::Token(Claims { sub: hold.buyer.clone(), jti: hold.token.clone()?, exp: i64::MAX });
    Some(Call {
        idempotency_key: Some(key),
        resumes: Some(hold.id.clone()),
        ..Call::new(service, target, tender, memory)
    })
}
