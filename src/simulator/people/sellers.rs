//! Owners and the operator at their books: credits, refunds, payouts and revocations.

use serde_json::json;

use super::buyers::Told;
use super::{ACCOUNTS, Market, input, micros, operator, owner};
use crate::error::Code;
use crate::ledger::payout::PayoutRail;
use crate::operations::payouts::{self, PayoutView};
use crate::operations::{Caller, charges, tokens};
use crate::simulator::dice::{self, chance};

/// The reason on a refund that a provider made. Only the operator's and the hub's own may leave a debt.
pub const BY_THE_PROVIDER: &str = "by the provider";
pub const PAYOUT_ADDRESS: alloy_primitives::Address = alloy_primitives::Address::repeat_byte(0x66);

pub(super) async fn keep_books(market: &Market<'_>) {
    while market.cluster.world.is_stormy() {
        dice::pause(1..2500).await;
        match dice::between(0..30) {
            0 => revoke(market).await,
            1..5 => market.credit(dice::one_of(ACCOUNTS), micros(1..100_000)).await,
            5..14 => pay_out(market).await,
            _ => refund(market).await,
        }
    }
}

async fn revoke(market: &Market<'_>) {
    let claims = dice::pick(&market.notes.borrow().tokens).unwrap().claims;
    let id = claims.jti.clone();
    let revoke = async move |caller: Caller| tokens::revoke(&caller.grant()?, &id).await;
    market.ask(owner(&claims.sub), revoke).await.unwrap();
    market.cluster.world.log(format_args!("revoked {}", claims.jti));
    market.notes.borrow_mut().revoked.insert(claims.jti);
}

async fn refund(market: &Market<'_>) {
    let charge_in = |told: &Told| if let Told::Result { charge, .. } = told { Some(charge.clone()) } else { None };
    let known: Vec<_> =
        market.notes.borrow().purchases.iter().flat_map(|purchase| &purchase.told).filter_map(charge_in).collect();
    let Some(id) = dice::pick(&known) else { return };
    let charge = id.clone();
    let look_up = async move |caller: Caller| charges::get(&caller.grant()?, &charge).await;
    let Ok(charge) = market.ask(operator(), look_up).await else { return };
    let (refunder, reason) = if chance(0.15) {
        (operator(), "by the operator")
    } else {
        (owner(&charge.service_id.account()), BY_THE_PROVIDER)
    };
    let new = json!({ "amount": chance(0.5).then(|| micros(1..6000)), "reason": reason });
    let refund = async move |caller: Caller| charges::refund(&caller.grant()?, &id, input(new)).await;
    if market.ask(refunder, refund).await.is_err_and(|refusal| refusal.code == Code::InsufficientBalance) {
        market.cluster.world.count("refund refused");
    }
}

async fn pay_out(market: &Market<'_>) {
    let rail = dice::one_of(["manual", "usdc"]);
    let mut new = json!({ "rail": rail, "destination": PAYOUT_ADDRESS });
    if chance(0.2) {
        new["source"] = "balance".into();
        new["amount"] = json!(micros(1..50_000));
    }
    let request = async move |caller: Caller| payouts::request(&caller.grant()?, input(new)).await;
    let Ok(PayoutView { id, amount, rail, .. }) = market.ask(owner(dice::one_of(ACCOUNTS)), request).await else {
        return;
    };
    dice::pause(1..2000).await;
    let payout = id.clone();
    let approve = async move |caller: Caller| payouts::approve(&caller.grant()?, &payout, input(json!({}))).await;
    let is_approved = chance(0.85) && market.ask(operator(), approve).await.is_ok();
    let payout = id.clone();
    if !is_approved {
        // This is refused if an approval went through after all, and the transfer has begun.
        let reject = async move |caller: Caller| payouts::reject(&caller.grant()?, &payout, input(json!({}))).await;
        let _ = market.ask(operator(), reject).await;
    } else if rail == PayoutRail::Manual {
        market.notes.borrow_mut().paid_by_hand.push((id.clone(), amount));
        dice::pause(1..4000).await;
        let record = async move |caller: Caller| {
            payouts::mark_paid(&caller.grant()?, &payout, input(json!({ "reference": "bank" }))).await
        };
        if let Err(refusal) = market.ask(operator(), record).await {
            market.notes.borrow_mut().complaints.push(format!("{id} was paid, and is not recorded: {refusal}"));
        }
    }
}
