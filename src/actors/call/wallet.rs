//! Selling to a wallet: sign-in, verification, settlement, and settling what was left unknown.

use alloy_primitives::Address;
use bytes::Bytes;
use serde_json::Value;

use super::quote::Quote;
use super::sale::{Funding, Sale};
use super::types::{Answer, Call, Served};
use crate::actors::Hub;
use crate::actors::desk::{Desk, ask};
use crate::actors::session::{Capture, Change, unconfirmed};
use crate::clock::{MINUTE_MS, SECOND_MS};
use crate::database::models::Tenant;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, Id};
use crate::ledger::claim::{OUTCOME_KEPT_MS, pack_reply, unpack_reply};
use crate::ledger::entry::OnChain;
use crate::ledger::hold::{MARGIN_MS, REPLY_KEPT_MS, Stage};
use crate::ledger::{Batch, Entry, Event, Hold, Op, Outcome, decode, keys};
use crate::money::Amount;
use crate::rails::chain::{Authorization, Fate};
use crate::rails::facilitator::{self, Facilitator, SETTLE_TIMEOUT, Settled};
use crate::upstream::Reply;
use crate::x402::payment::{self, Payment};
use crate::x402::sign_in;

/// How long one replica may work on a settlement before another takes over.
const LEASE_MS: i64 = SETTLE_TIMEOUT.as_millis() as i64 + MARGIN_MS;

pub(super) fn facilitator(hub: &Hub) -> Result<&Facilitator> {
    hub.rails
        .wallet_sales()
        .map(|(.., facilitator)| facilitator)
        .ok_or_else(|| payment::refused("this hub takes pay tokens only"))
}

/// What a caller without a token has brought. A payment says who pays, so a proof beside it is not needed.
pub(super) async fn identify(
    desk: &Desk,
    call: &Call,
    payment: Option<&Value>,
    proof: Option<&str>,
) -> Result<Funding<'static>> {
    let funding = match (payment, proof) {
        (Some(sent), _) => {
            Payment::parse(sent).and_then(|payment| facilitator(&desk.hub).map(|_| Funding::Wallet(Box::new(payment))))
        }
        (None, Some(proof)) => {
            sign_in(desk, proof, &[desk.hub.url(), &call.resource_path].concat()).await.map(Funding::Pass)
        }
        (None, None) => Ok(Funding::Nobody(None)),
    };
    funding.or_else(|refusal| {
        if refusal.code == Code::PaymentInvalid { Ok(Funding::Nobody(Some(refusal))) } else { Err(refusal) }
    })
}

/// Checks a proof, and uses up its nonce on every replica.
pub(super) async fn sign_in(desk: &Desk, proof: &str, uri: &str) -> Result<Address> {
    let now_ms = desk.hub.now_ms();
    let signed_in = sign_in::verify(proof, uri, &desk.hub.vault, now_ms)?;
    let nonce = keys::sign_in_nonce(&signed_in.nonce);
    let use_once = Batch::of([
        Op::Absent(nonce.clone()),
        Op::Put(nonce, Bytes::from_static(b"1"), now_ms + 2 * sign_in::VALID_FOR_MS),
    ]);
    match desk.writer.apply(use_once).await? {
        Outcome::Applied(_) => Ok(signed_in.address),
        Outcome::Refused { .. } => Err(sign_in::refused("its nonce was used before")),
    }
}

fn request_for(hub: &Hub, payment: &Payment, quote: &Quote, call: &Call) -> Result<Value> {
    let terms = quote.terms(hub).ok_or_else(|| quote.payment_required(hub))?;
    Ok(payment.for_facilitator(&terms, &quote.resource(hub, &call.resource_path)))
}

pub(super) async fn verify_payment(hub: &Hub, payment: &Payment, quote: &Quote, call: &Call) -> Result<()> {
    facilitator(hub)?.verify(&request_for(hub, payment, quote, call)?).await
}

pub(super) async fn verify(sale: &Sale<'_>) -> Result<()> {
    let Funding::Wallet(payment) = &sale.funding else { return Ok(()) };
    Box::pin(verify_payment(sale.hub(), payment, &sale.quote, sale.call)).await
}

pub(super) fn on_chain(hub: &Hub, payer: Address) -> OnChain {
    let network = hub.rails.asset.as_ref().map(|asset| asset.network()).unwrap_or_default();
    OnChain { network, payer: payer.to_string(), transaction: String::new() }
}

pub(super) async fn settle_sale(sale: Box<Sale<'_>>, mut entry: Entry, reply: Reply) -> Result<Answer> {
    let (hub, call) = (sale.hub(), sale.call);
    let (Funding::Wallet(payment), Event::Charge(charge)) = (&sale.funding, &mut entry.event) else {
        return Err(Error::internal("not a wallet's sale"));
    };
    charge.wallet = Some(on_chain(hub, payment.payer));
    charge.pass_until_ms = sale.quote.spec().pass_seconds.map(|seconds| entry.at_ms + i64::from(seconds) * SECOND_MS);
    let request = request_for(hub, payment, &sale.quote, call)?;
    match settle(sale.desk, &sale.hold, entry, request, Some(reply.to_stored())).await {
        Ok(entry) => {
            Ok(Answer::Served(Box::new(Served { reply, entry: Some(entry), remaining: None, is_repeat: false })))
        }
        Err(refusal) if refusal.code == Code::PaymentInvalid => {
            Ok(Answer::Unpaid(Box::new(sale.quote.challenge(hub, &call.resource_path, refusal))))
        }
        Err(error) => Err(error),
    }
}

async fn change(desk: &Desk, hold: &Hold, batch: Batch) -> Result<bool> {
    ask(&desk.session(&hold.buyer), Change { batch }).await?
}

/// Archives the intent, has the facilitator move the money, and only then records `entry`.
pub(super) async fn settle(
    desk: &Desk,
    running: &Hold,
    entry: Entry,
    request: Value,
    reply: Option<Bytes>,
) -> Result<Entry> {
    let (hub, now_ms) = (&*desk.hub, desk.hub.now_ms());
    let stage = Stage::Settling { entry: Box::new(entry), settlement: request.clone() };
    let hold = Hold { stage, expires_at_ms: now_ms + 2 * LEASE_MS, ..running.clone() };
    let mut intent = running.advance(running.is_open(), &hold, now_ms);
    intent.ops.extend(
        reply.map(|reply| Op::Put(keys::reply(&hold.id), pack_reply(None::<&Entry>, &reply), now_ms + OUTCOME_KEPT_MS)),
    );
    // If the intent may have been written, a later reconciliation may still settle it.
    if !change(desk, &hold, intent).await.map_err(|_| unconfirmed(&hold.id))? {
        return Err(Error::uncharged(
            Code::Unavailable,
            "The ledger lost this call before its payment settled. Send it again.",
        ));
    }
    let settled = if hub.books.confirm_intent(&hold).await.is_ok() {
        facilitator(hub)?.settle(&request).await
    } else {
        Settled::NotSent
    };
    // A refusal may mean that the facilitator's own retry, or someone else, has already made this very transfer.
    let settled = match (settled, hub.rails.chain.as_ref().zip(authorization_in(&request, now_ms))) {
        (refused @ Settled::Refused(_), Some((chain, authorization))) => match chain.fate(&authorization).await {
            Ok(Fate::Used(transaction)) => Settled::Yes(transaction),
            Ok(_) => refused,
            Err(_) => Settled::Unknown,
        },
        (settled, _) => settled,
    };
    let refusal = match settled {
        Settled::Yes(transaction) => return record(desk, hold, transaction).await,
        Settled::Refused(reason) => payment::refused(format_args!("its settlement failed with `{reason}`")),
        Settled::NotSent => facilitator::unavailable(),
        Settled::Unknown => {
            let _ = postpone(desk, &hold, hold.is_open(), 0).await;
            return Err(unconfirmed(&hold.id));
        }
    };
    drop_unpaid(desk, &hold, &refusal).await.map_err(|_| unconfirmed(&hold.id))?;
    Err(refusal)
}

/// Whether the first attempt to settle has ended without an answer. That attempt has twice the lease of later ones.
pub fn is_unknown(hold: &Hold, now_ms: i64) -> bool {
    matches!(&hold.stage, Stage::Settling { entry, .. } if hold.expires_at_ms <= now_ms + LEASE_MS || entry.at_ms + LEASE_MS < now_ms)
}

async fn drop_unpaid(desk: &Desk, hold: &Hold, cause: &Error) -> Result<()> {
    change(desk, hold, hold.release(hold.is_open(), cause, desk.hub.now_ms())).await.map(drop)
}

/// Sets when the hold is next looked at. False if `guard` failed.
pub async fn postpone(desk: &Desk, hold: &Hold, guard: Op, wait_ms: i64) -> Result<bool> {
    let now_ms = desk.hub.now_ms();
    change(desk, hold, hold.advance(guard, &Hold { expires_at_ms: now_ms + wait_ms, ..hold.clone() }, now_ms)).await
}

/// Waits longer the longer the outcome has been unknown.
pub(super) fn backoff_ms(since_ms: i64, now_ms: i64) -> i64 {
    ((now_ms - since_ms) / 10).clamp(SECOND_MS, 5 * MINUTE_MS)
}

async fn record(desk: &Desk, hold: Hold, transaction: String) -> Result<Entry> {
    let Stage::Settling { entry, .. } = &hold.stage else { return Err(Error::internal("the hold is not settling")) };
    let (hub, mut entry) = (&*desk.hub, Entry { at_ms: desk.hub.now_ms(), ..(**entry).clone() });
    let payer = entry.wallet_mut().map(|paid| {
        paid.transaction = transaction;
        paid.payer.clone()
    });
    let (id, account) = (hold.id.clone(), hold.buyer.clone());
    let stored = hub.books.store.get(keys::reply(&id)).await.ok().flatten();
    // The money has moved, so a hold that cannot be captured now is captured by a later reconciliation.
    let entry =
        ask(&desk.session(&account), Capture { hold, entry, reply: None }).await?.map_err(|_| unconfirmed(&id))?;
    if let Some(reply) = stored.map(|kept| pack_reply(Some(&entry), unpack_reply(&kept).1)) {
        let _ = desk.writer.apply(Batch::of([Op::Put(keys::reply(&id), reply, entry.at_ms + 4 * REPLY_KEPT_MS)])).await;
    }
    let _ = register(hub, account, payer).await;
    Ok(entry)
}

/// Gives a wallet its account, so that the operator can see it.
pub(super) async fn register(hub: &Hub, account: Account, wallet: Option<String>) -> Result<()> {
    let tenant = Tenant { id: (*account).into(), account, created_at_ms: hub.now_ms(), fee_bps: None, wallet };
    hub.books.database.insert(&tenant).await.map(drop)
}

fn authorization_in(request: &Value, sent_at_ms: i64) -> Option<Authorization> {
    let field = |name: &str| request["paymentPayload"]["payload"]["authorization"][name].as_str();
    Some(Authorization {
        from: field("from")?.parse().ok()?,
        nonce: field("nonce")?.parse().ok()?,
        valid_before_s: field("validBefore")?.parse().unwrap_or(i64::MAX),
        sent_at_s: sent_at_ms / 1000,
        expected: Some((field("to")?.parse().ok()?, Amount::from_atomic(field("value")?)?)),
    })
}

/// Looks again at a settlement whose outcome is unknown. With a node, the chain decides; without one, the facilitator.
pub async fn reconcile(desk: &Desk, hold: Hold, stored: Bytes) -> Result<()> {
    let (hub, Stage::Settling { entry, settlement }) = (&*desk.hub, &hold.stage) else { return Ok(()) };
    if !postpone(desk, &hold, Op::Equals(hold.key(), stored), LEASE_MS).await? {
        return Ok(());
    }
    hub.books.confirm_intent(&hold).await?;
    let fate = match hub.rails.chain.as_ref().zip(authorization_in(settlement, entry.at_ms)) {
        Some((chain, authorization)) => chain.fate(&authorization).await.unwrap_or(Fate::Open),
        None => Fate::Open,
    };
    let fate = match fate {
        Fate::Open => match facilitator(hub)?.settle(settlement).await {
            Settled::Yes(transaction) => Fate::Used(transaction),
            // A nonce that is used after we sent it is our transfer. No other refusal proves that the first attempt failed.
            Settled::Refused(reason) if hub.rails.chain.is_none() && reason.contains("already") => {
                Fate::Used(String::new())
            }
            _ => Fate::Open,
        },
        known => known,
    };
    match fate {
        Fate::Used(transaction) => record(desk, hold, transaction).await.map(drop),
        Fate::Void => drop_unpaid(desk, &hold, &payment::refused("it never settled")).await,
        Fate::Open => postpone(desk, &hold, hold.is_open(), backoff_ms(entry.at_ms, hub.now_ms())).await.map(drop),
    }
}

pub async fn resolve(desk: &Desk, id: &Id, transaction: Option<String>) -> Result<()> {
    let hold = desk.hub.books.store.get(keys::hold(id)).await?.map(|stored| decode::<Hold>(&stored)).transpose()?;
    let hold = hold
        .filter(|hold| matches!(hold.stage, Stage::Settling { .. }))
        .ok_or_else(|| Error::not_found("unknown settlement", id))?;
    match transaction {
        Some(transaction) => record(desk, hold, transaction).await.map(drop)?,
        None => drop_unpaid(desk, &hold, &payment::refused("the operator found that it never settled")).await?,
    }
    desk.hub.books.flush().await
}
