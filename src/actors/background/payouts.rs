//! Sends approved USDC payouts. A payout's nonce comes from its id, so however often it is sent, it is paid once.

use alloy_primitives::B256;

use crate::actors::Hub;
use crate::actors::metrics::usdc;
use crate::clock::{HOUR_MS, SECOND_MS};
use crate::database::Filter;
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ledger::keys;
use crate::ledger::payout::{Payout, PayoutState};
use crate::rails::chain::{Authorization, Fate};
use crate::rails::facilitator::Settled;
use crate::x402::challenge::{Resource, Terms};
use crate::x402::payment::facilitator_request;
use crate::x402::wallet::Transfer;

/// If the transfer has not landed by then, it never can, and the money goes back to the account.
const VALID_FOR_MS: i64 = HOUR_MS;
const PER_ROUND: usize = 100;

pub async fn send_due(hub: &Hub) -> Result<()> {
    if hub.rails.spending().is_none() {
        return Ok(());
    }
    let due = hub
        .books
        .database
        .list::<Payout>(Filter { due_by_ms: Some(0), ..Filter::default() }, None, PER_ROUND)
        .await?
        .items;
    hub.metrics.payouts_unknown.set(due.iter().filter(|payout| payout.state == PayoutState::Unknown).count() as i64);
    for payout in due {
        if let Err(cause) = send(hub, &payout).await {
            tracing::debug!(payout = &*payout.id, %cause, "a payout will be tried again");
        }
    }
    Ok(())
}

async fn send(hub: &Hub, payout: &Payout) -> Result<()> {
    let (Some((asset, wallet, chain)), Some(facilitator)) = (hub.rails.spending(), &hub.rails.facilitator) else {
        return Ok(());
    };
    let (mut payout, now_ms) = (payout.clone(), hub.now_ms());
    let is_new = payout.state == PayoutState::Approved;
    if is_new {
        let sending = Payout { state: PayoutState::Unknown, valid_before_ms: now_ms + VALID_FOR_MS, ..payout.clone() };
        hub.books.commit(payout.advance(sending.clone(), now_ms)?).await?;
        payout = sending;
    }
    // Every second for the first minute, then twice a minute.
    let sent_at_ms = payout.valid_before_ms - VALID_FOR_MS;
    let age_s = (now_ms - sent_at_ms) / SECOND_MS;
    if age_s > 60 && age_s % 30 > 1 {
        return Ok(());
    }
    let (nonce, valid_before_s) =
        (B256::new(Digest::of_parts(&["payout", &hub.id, &payout.id]).0), payout.valid_before_ms / 1000);
    let authorization =
        Authorization { from: wallet.address, nonce, valid_before_s, sent_at_s: sent_at_ms / 1000, expected: None };
    let fate = chain.fate(&authorization).await.map_err(|cause| Error::new(Code::Unavailable, cause.to_string()))?;
    let (state, reference) = match fate {
        Fate::Used(transaction) => (PayoutState::Paid, transaction),
        Fate::Void => (PayoutState::Failed, "the transfer expired unused".into()),
        // The replica that began it has a head start, so that others do not spend gas on the same transfer.
        Fate::Open if !is_new && age_s < 5 => return Ok(()),
        Fate::Open if hub.books.store.read(&keys::stops(&payout.account)).await?.iter().any(Option::is_some) => {
            return Ok(());
        }
        Fate::Open => {
            let to = payout.destination.parse().map_err(Error::internal)?;
            let signed = wallet.authorize(asset, &Transfer { to, amount: payout.amount, nonce, valid_before_s });
            let terms = Terms { asset: asset.clone(), pay_to: to, amount: payout.amount, work_s: VALID_FOR_MS / 1000 };
            let resource = Resource { url: format!("{}/v1/payouts/{}", hub.url(), payout.id), ..Resource::default() };
            match facilitator.settle(&facilitator_request(&signed, &terms, &resource)).await {
                Settled::Yes(transaction) => (PayoutState::Paid, transaction),
                other => {
                    tracing::warn!(payout = &*payout.id, outcome = ?other, "a payout has not settled yet");
                    return Ok(());
                }
            }
        }
    };
    hub.books
        .commit(payout.advance(Payout { state, reference: Some(reference), ..payout.clone() }, hub.now_ms())?)
        .await
        .map(drop)
}

pub async fn watch_wallet(hub: &Hub) -> Result<()> {
    let Some((_, wallet, chain)) = hub.rails.spending() else { return Ok(()) };
    let balance =
        chain.balance(wallet.address).await.map_err(|cause| Error::new(Code::Unavailable, cause.to_string()))?;
    hub.metrics.wallet_balance_usdc.set(usdc(balance));
    hub.metrics.wallet_low.set((balance < hub.settings.auto_pay_per_day).into());
    Ok(())
}
