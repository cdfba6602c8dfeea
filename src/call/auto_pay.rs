//! Auto-pay: the hub pays an outside x402 service from its hot wallet, and passes the cost on. Once a payment is
//! signed, the buyer's hold stays until it is charged, or the chain shows that the payment can no longer be used.

use std::cell::RefCell;

use super::context::WorkerContext;
use super::invoke::Invoked;
use super::sale::{Sale, hold_is_lost};
use super::settlement::backoff_ms;
use super::types::{Answer, Failed};
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ledger::hold::Stage;
use crate::ledger::{Charge, Entry, Hold};
use crate::rails::HotWallet;
use crate::rails::chain::{AuthorizationStatus, Sought};
use crate::x402::payer::{Attempt, PayError, Payer, Policy};
use crate::x402::wallet::Transfer;

pub(super) async fn pay_and_invoke(sale: &mut Sale<'_>) -> Result<Invoked> {
    let hot_wallet = sale.context.hot_wallet.as_ref().ok_or_else(|| Error::internal("auto-pay without a wallet"))?;
    let HotWallet { asset, wallet, .. } = hot_wallet;
    let policy = Policy { chain_ids: vec![asset.chain_id], assets: vec![asset.address], recipients: Vec::new() };
    let payer = Payer { max_amount: sale.quote.auto_pay_max, policy, ..Payer::new(wallet.clone()) };
    let deadline = sale.deadline();
    let owed = RefCell::new(None);
    let unpaid = &*sale;
    let send = async |attempt: Attempt| {
        if let Some(payment) = &attempt.payment {
            let hold = owe(unpaid, &payment.transfer).await?;
            owed.replace(Some((hold.clone(), payment.transfer.amount)));
            unpaid.context.holds.confirm_intent(&hold).await?;
        }
        unpaid.invoke_with(attempt, deadline).await
    };
    let outcome = payer.pay(send).await;
    if let Some((hold, cost)) = owed.into_inner() {
        sale.hold = hold;
        sale.charge.cost = cost;
    }
    match outcome {
        Ok(outcome) => {
            sale.provider_took_payment = outcome.receipt.is_some_and(|receipt| receipt["success"] == true);
            Ok(outcome.answer)
        }
        Err(PayError::Call(error)) => Err(error),
        Err(PayError::Refused(..)) => {
            let max = sale.quote.auto_pay_max.unwrap_or_default();
            let message = format!(
                "The provider asks for more than {max} USDC, or for another network or asset, so the hub did not pay."
            );
            Err(Error::uncharged(Code::UpstreamError, message))
        }
    }
}

/// Sets the hold to charge the cost alone, if the payment is used and no result comes.
async fn owe(sale: &Sale<'_>, transfer: &Transfer) -> Result<Hold> {
    let cost = transfer.amount;
    let entry = sale.entry(Charge { amount: cost, cost, reply_hash: Digest::of(b""), ..sale.charge.clone() });
    let owing = sale.hold.owe(entry, transfer.nonce.to_string(), transfer.valid_before_s, sale.context.now_ms())?;
    sale.context.holds.advance(owing).await?.ok_or_else(hold_is_lost)
}

pub(super) async fn fail_after_paying(sale: Box<Sale<'_>>, failed: Failed) -> Answer {
    let context = sale.context;
    let cost = sale.charge.cost;
    // A provider's word is not enough to charge a buyer for nothing, but it is a reason to ask the chain at once.
    let is_taken =
        sale.provider_took_payment && matches!(status(context, &sale.hold).await, AuthorizationStatus::Used(_));
    let captured = if is_taken { charge_cost(context, &sale.hold).await.ok() } else { None };
    let consequence = if captured.is_some() {
        format!("It took the hub's payment of {cost}, which was charged to you.")
    } else {
        if let Ok(at_once) = sale.hold.look_again_in(0, context.now_ms()) {
            let _ = context.holds.advance(at_once).await;
        }
        format!(
            "The hub had sent it a payment of {cost}. That stays held, and is charged to you only if the provider takes it."
        )
    };
    let message = format!("{} {consequence}", failed.error.message);
    let error = Error { message, is_uncharged: false, ..failed.error }.with("chargeId", &sale.hold.id);
    Answer::Failed(Box::new(Failed { error, entry: captured, ..failed }))
}

async fn charge_cost(context: &WorkerContext, hold: &Hold) -> Result<Entry> {
    let Stage::Owed { entry, .. } = hold.stage() else { return Err(Error::internal("the hold owes nothing")) };
    let entry = Entry { at_ms: context.now_ms(), ..(**entry).clone() };
    context.holds.capture(hold, &entry).await?;
    Ok(entry)
}

/// If the chain cannot be asked, the payment counts as still open.
async fn status(context: &WorkerContext, hold: &Hold) -> AuthorizationStatus {
    let ask = async {
        let Stage::Owed { entry, nonce, valid_before_s } = hold.stage() else { return None };
        let HotWallet { wallet, chain, .. } = context.hot_wallet.as_ref()?;
        let sought = Sought {
            from: wallet.address,
            nonce: nonce.parse().ok()?,
            valid_before_s: *valid_before_s,
            sent_at_s: entry.at_ms / 1000,
            expected: None,
        };
        chain.status(&sought).await.ok()
    };
    ask.await.unwrap_or(AuthorizationStatus::Open)
}

/// Looks again at a payment that the hot wallet signed for a call that gave no result.
pub(super) async fn look_up(context: &WorkerContext, overdue: &Hold) -> Result<()> {
    let Stage::Owed { entry, .. } = overdue.stage() else { return Ok(()) };
    let now_ms = context.now_ms();
    let Some(hold) = context.holds.advance(overdue.look_again_in(backoff_ms(entry.at_ms, now_ms), now_ms)?).await?
    else {
        return Ok(());
    };
    match status(context, &hold).await {
        AuthorizationStatus::Used(_) => charge_cost(context, &hold).await.map(drop),
        AuthorizationStatus::Void => {
            let cause = Error::uncharged(
                Code::UpstreamError,
                "The provider gave no result and did not take the hub's payment.",
            );
            context.holds.release(&hold, &cause).await.map(drop)
        }
        AuthorizationStatus::Open | AuthorizationStatus::Unconfirmed => Ok(()),
    }
}
