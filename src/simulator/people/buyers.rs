//! Agents that buy: with tokens and with wallets, patient and not, and retrying as real clients do.

use std::cell::Cell;

use futures_util::future::join;
use serde_json::{Value, json};

use super::{ACCOUNTS, Market, micros, new_key};
use crate::call::{Answer, Call, Streaming, TopUp, ToppedUp};
use crate::catalog::request::Target;
use crate::config::Secret;
use crate::error::{Code, Error};
use crate::ids::{EntryId, ServiceId};
use crate::money::Amount;
use crate::payment::Tender;
use crate::simulator::dice::{self, chance};
use crate::upstream::Reply;
use crate::x402::meta;
use crate::x402::payer::{Payer, ToolAnswer};
use crate::x402::wallet::Wallet;

const ATTEMPTS_MAX: usize = 8;

/// One thing that an agent wanted once, however often it asked.
pub struct Purchase {
    /// It can be repeated, because it has an idempotency key or a wallet's payment.
    pub is_repeatable: bool,
    pub is_stream: bool,
    /// Its token had been revoked before it began.
    pub came_after_revocation: bool,
    pub told: Vec<Told>,
}

/// How one attempt ended, as its buyer saw it.
#[derive(Clone, Debug, PartialEq)]
pub enum Told {
    /// The whole result, and its charge. A stream does not show its amount.
    Result {
        charge: EntryId,
        amount: Option<Amount>,
    },
    NothingWasCharged,
    /// The buyer left, or was told to ask again.
    NotSure,
    /// The replica died.
    NoAnswer,
}

#[derive(Clone)]
struct Wanted {
    purchase: usize,
    service: ServiceId,
    tool: &'static str,
    key: Option<String>,
}

pub(super) async fn shop(market: &Market<'_>) {
    while market.cluster.world.is_stormy() {
        dice::pause(1..1000).await;
        match dice::between(0..20) {
            0 => top_up(market).await,
            1..5 => buy_with_wallet(market).await,
            _ => buy_with_token(market).await,
        }
    }
}

fn want(market: &Market<'_>, tool: &'static str, key: Option<String>, purchase: Purchase) -> Wanted {
    let purchases = &mut market.notes.borrow_mut().purchases;
    purchases.push(purchase);
    let service = format!("{}_{}", dice::one_of(ACCOUNTS), if tool == "paywall" { "resold" } else { "api" });
    Wanted { purchase: purchases.len() - 1, service: service.as_str().into(), tool, key }
}

async fn buy_with_token(market: &Market<'_>) {
    let token = dice::pick(&market.notes.borrow().tokens).unwrap();
    let tool = dice::one_of(["plain", "plain", "plain", "plain", "stream", "job", "paywall"]);
    let key = chance(0.75).then(new_key);
    let is_revoked = |id| market.notes.borrow().revoked.contains(id);
    let purchase = Purchase {
        is_repeatable: key.is_some(),
        is_stream: tool == "stream",
        came_after_revocation: is_revoked(&token.claims.jti) || token.parent.as_ref().is_some_and(is_revoked),
        told: Vec::new(),
    };
    let wanted = want(market, tool, key, purchase);
    buy(market, &wanted, || Tender::Token(token.claims.clone())).await;
}

async fn buy_with_wallet(market: &Market<'_>) {
    let purchase = Purchase { is_repeatable: true, is_stream: false, came_after_revocation: false, told: Vec::new() };
    let wanted = want(market, "plain", None, purchase);
    let unpaid = call(&wanted, Tender::X402 { payment: None, sign_in: None });
    let Some(Answer::Unpaid(challenge)) = market.cluster.send(async |hub| hub.worker.call(unpaid).await).await else {
        return;
    };
    let Some(payment) = sign(challenge.v2()).await else { return };
    buy(market, &wanted, || Tender::X402 { payment: Some(payment.clone()), sign_in: None }).await;
}

/// The payment with which a wallet answers the challenge. Nothing if it offers no way to pay.
async fn sign(challenge: Value) -> Option<Value> {
    let wallet = Wallet::new(&Secret::new(dice::one_of(["22", "33"]).repeat(32))).unwrap();
    let payer = Payer { max_amount: Some(Amount::MAX), ..Payer::new(wallet) };
    let signed = Cell::new(None);
    let keep_payment = async |params: Value| {
        let Some(payment) = params["_meta"].get(meta::PAYMENT) else {
            return Ok::<ToolAnswer, ()>(Ok(json!({ "isError": true, "structuredContent": challenge })));
        };
        signed.set(Some(payment.clone()));
        Err(())
    };
    let _ = payer.call_tool(json!({}), keep_payment).await;
    signed.take()
}

async fn top_up(market: &Market<'_>) {
    let amount = micros(1000..50_000);
    let send = async |payment| {
        let top_up = TopUp::Pay { amount, payment, proof: None, idempotency_key: None };
        market.cluster.send(async |hub| hub.worker.top_up(top_up).await).await
    };
    let Some(Ok(ToppedUp::Unpaid(challenge))) = send(None).await else { return };
    let Some(payment) = sign(challenge.v2()).await else { return };
    for _ in 0..dice::between(1..5) {
        send(Some(payment.clone())).await;
        dice::pause(1..3000).await;
    }
}

thread_local! {
    static MEMORY: std::sync::Arc<crate::memory::Budget> = crate::memory::Budget::of_machine();
}

fn call(wanted: &Wanted, tender: Tender) -> Call {
    let target = Target::Route {
        method: "POST".into(),
        path: format!("/{}", wanted.tool),
        headers: vec![("content-type".into(), "application/json".into())],
        body: json!({ "purchase": wanted.purchase }).to_string().into(),
    };
    let memory = MEMORY.with(|budget| budget.for_request("buyer"));
    Call {
        idempotency_key: wanted.key.clone(),
        may_stream: true,
        ..Call::new(wanted.service.clone(), target, tender, memory)
    }
}

/// Tries until it has the result, or gives up. Sometimes it asks twice at once, or once more than it needs to.
async fn buy(market: &Market<'_>, wanted: &Wanted, tender: impl Fn() -> Tender) {
    let is_repeatable = market.notes.borrow().purchases[wanted.purchase].is_repeatable;
    for _ in 0..if is_repeatable { ATTEMPTS_MAX } else { 1 } {
        let twin = async {
            if is_repeatable && chance(0.15) {
                dice::pause(0..300).await;
                attempt(market, wanted, tender()).await;
            }
        };
        let (told, ()) = join(attempt(market, wanted, tender()), twin).await;
        let stops = match told {
            Told::Result { .. } => 0.85,
            Told::NothingWasCharged => 0.5,
            Told::NotSure | Told::NoAnswer => 0.15,
        };
        if chance(stops) {
            return;
        }
        dice::pause(1..2500).await;
    }
}

async fn attempt(market: &Market<'_>, wanted: &Wanted, tender: Tender) -> Told {
    let call = call(wanted, tender);
    let patience = dice::millis(if chance(0.12) { 1..3000 } else { 60_000..60_001 });
    let exchange = async {
        match market.cluster.send(async |hub| receive(hub.worker.call(call).await).await).await {
            Some(Received::Whole(answer)) => read(market, wanted, answer),
            Some(Received::Stream(told)) => {
                market.cluster.world.count("stream");
                told
            }
            None => Told::NoAnswer,
        }
    };
    let told = tokio::time::timeout(patience, exchange).await.unwrap_or(Told::NotSure);
    market.cluster.world.log(format_args!("purchase {} of {}: {told:?}", wanted.purchase, wanted.tool));
    market.notes.borrow_mut().purchases[wanted.purchase].told.push(told.clone());
    told
}

fn read(market: &Market<'_>, wanted: &Wanted, answer: Answer) -> Told {
    let world = &market.cluster.world;
    let complain =
        |what: String| market.notes.borrow_mut().complaints.push(format!("purchase {}: {what}", wanted.purchase));
    let refused = |error: &Error| {
        world.count(error.code.name());
        world.log(format_args!("purchase {}: {error}", wanted.purchase));
        if error.code == Code::Internal {
            complain(error.to_string());
        }
        if error.is_uncharged { Told::NothingWasCharged } else { Told::NotSure }
    };
    match answer {
        // The connection breaks while the result is on its way.
        Answer::Served(_) if chance(0.05) => Told::NotSure,
        Answer::Served(served) => {
            let own_result = json!({ "purchase": wanted.purchase }).to_string();
            if wanted.tool != "stream" && !matches!(&served.reply, Reply::Http(reply) if reply.body == own_result) {
                complain("it got another call's result".into());
            }
            if served.is_repeat {
                world.count("repeat");
            }
            served.guard.into_iter().for_each(|guard| guard.confirm());
            let entry = served.entry.expect("every tool has a price");
            Told::Result { amount: entry.charge().map(|charge| charge.amount), charge: entry.id }
        }
        Answer::Streaming(_) => unreachable!("`receive` reads streams"),
        Answer::Pending(_) => {
            world.count("pending job");
            Told::NotSure
        }
        Answer::Unpaid(challenge) => refused(&challenge.reason),
        Answer::Failed(failed) => refused(&failed.error),
    }
}

enum Received {
    Whole(Answer),
    Stream(Told),
}

/// This runs on the replica, so that a stream breaks if the replica is killed.
async fn receive(answer: Answer) -> Received {
    let Answer::Streaming(streaming) = answer else { return Received::Whole(answer) };
    let Streaming { charge, mut body, .. } = *streaming;
    while let Some(piece) = body.recv().await {
        if piece.is_err() {
            return Received::Stream(Told::NotSure);
        }
    }
    Received::Stream(Told::Result { charge, amount: None })
}
