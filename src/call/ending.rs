//! How a sale ends: with a result and a charge, or with neither.

use super::sale::Sale;
use super::settlement::{self, Settled};
use super::types::{Answer, Failed, Served};
use super::{auto_pay, metering, repeat};
use crate::books::unconfirmed;
use crate::catalog::terms::Bill;
use crate::clock::SECOND_MS;
use crate::error::{Code, Error, Fact, Result};
use crate::ledger::Charge;
use crate::ledger::hold::Stage;
use crate::upstream::Reply;

pub(super) async fn charge(sale: Box<Sale<'_>>, reply: Reply, bill: Bill) -> Result<Answer> {
    let context = sale.context;
    if sale.payment.is_none() {
        let _ = context.holds.apply(sale.hold.finish_unpaid()).await;
        return Ok(Answer::Served(Box::new(Served {
            reply,
            entry: None,
            remaining: None,
            is_repeat: false,
            guard: None,
        })));
    }
    let charge = sale.charge_for(bill, reply.hash());
    if sale.is_paid_outside() {
        return Box::pin(settle(sale, charge, reply)).await;
    }
    let unused = sale.hold.amount - charge.amount;
    let entry = sale.entry(charge);
    let is_worth_keeping = !entry.keys.is_empty() || entry.charge().is_some_and(|charge| !charge.amount.is_zero());
    let captured = match is_worth_keeping {
        true => context.holds.capture_result(&sale.hold, &entry, reply.to_stored()).await.map(Some),
        false => context.holds.capture(&sale.hold, &entry).await.map(|()| None),
    };
    // If the hub has paid an outside service, that cost is charged later even without this capture.
    let guard =
        captured.map_err(|failure| if sale.hold.moves_outside_money() { unconfirmed(&entry.id) } else { failure })?;
    let remaining = match sale.remaining {
        Some(beside_hold) => Some(beside_hold + unused),
        None => Box::pin(repeat::remaining_after(context, &entry)).await,
    };
    Ok(Answer::Served(Box::new(Served { reply, entry: Some(entry), remaining, is_repeat: false, guard })))
}

/// Charges a payment from outside the ledger, such as a wallet's.
async fn settle(sale: Box<Sale<'_>>, charge: Charge, reply: Reply) -> Result<Answer> {
    let item = sale.quote.item(&sale.call.resource_path);
    let outside = sale.payment.as_ref().and_then(|payment| payment.outside_payment(&item));
    let outside = outside.ok_or_else(|| Error::internal("a payment from outside the ledger has no intent"))?;
    let pass_until_ms =
        sale.quote.spec().pass_seconds.map(|seconds| sale.context.now_ms() + i64::from(seconds) * SECOND_MS);
    let entry = sale.entry(Charge { wallet: Some(outside.on_chain), pass_until_ms, ..charge });
    match settlement::settle(sale.context, &sale.hold, entry, outside.intent, Some(reply.to_stored())).await {
        Ok(Settled { entry, guard }) => {
            Ok(Answer::Served(Box::new(Served { reply, entry: Some(entry), remaining: None, is_repeat: false, guard })))
        }
        Err(error) => Ok(refusal(&sale, error.into())),
    }
}

/// Releases the hold. If the store is away, the hold expires instead.
pub(super) async fn fail(sale: Box<Sale<'_>>, failed: Failed) -> Answer {
    if failed.error.fact.as_deref() == Some(&Fact::CountIsMissing) {
        metering::tell_provider(sale.context, &sale.quote);
    }
    if matches!(sale.hold.stage(), Stage::Owed { .. }) {
        return Box::pin(auto_pay::fail_after_paying(sale, failed)).await;
    }
    let _ = sale.context.holds.release(&sale.hold, &failed.error).await;
    refusal(&sale, failed)
}

/// A refused payment is answered with a new challenge.
fn refusal(sale: &Sale<'_>, failed: Failed) -> Answer {
    if failed.error.code != Code::PaymentInvalid {
        return Answer::Failed(Box::new(failed));
    }
    Answer::Unpaid(Box::new(sale.context.quoter.challenge(&sale.quote, &sale.call.resource_path, Some(failed.error))))
}
