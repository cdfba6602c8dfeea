//! A wallet pays into its own balance, or signs in to reach it.

use serde_json::Value;

use super::context::WorkerContext;
use super::repeat::{Earlier, Repeat};
use super::settlement;
use crate::actors::{Open, Opened, ask};
use crate::books::KeyUse;
use crate::catalog::manifest::TIMEOUT_DEFAULT_MS;
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, EntryId, EntryKind};
use crate::ledger::entry::{Source, Transfer};
use crate::ledger::idempotency::{self, WantedKey};
use crate::ledger::order::{Order, Refusal};
use crate::ledger::{Entry, Event};
use crate::money::Amount;
use crate::payment::{Item, SIGN_IN_PATH, SignIn, Tender};
use crate::rails::facilitator::VERIFY_TIMEOUT;
use crate::x402::challenge::{Challenge, Resource};

const TOP_UP_PATH: &str = "/x402/top-up";

pub enum TopUp {
    /// A sign-in proof is needed only to repeat a payment that has neither a secret nor a long key.
    Pay {
        amount: Amount,
        payment: Option<Value>,
        proof: Option<String>,
        idempotency_key: Option<String>,
    },
    SignIn {
        proof: Option<String>,
    },
}

pub enum ToppedUp {
    Unpaid(Box<Challenge>),
    /// `is_payer` is false for a bare repeat: a settled payment is public, so sending it again proves nothing.
    Paid {
        entry: Box<Entry>,
        is_payer: bool,
    },
    SignedIn(Account),
}

pub(super) async fn top_up(context: &WorkerContext, top_up: TopUp) -> Result<ToppedUp> {
    let off = || Error::new(Code::NotFound, "This hub takes no wallet payments. Ask its operator for credit.");
    let sign_in = context.methods.sign_in.as_deref().ok_or_else(off)?;
    match top_up {
        TopUp::SignIn { proof } => sign_in_or_challenge(context, sign_in, proof.as_deref()).await,
        TopUp::Pay { amount, payment, proof, idempotency_key } => {
            let item =
                Item { path: TOP_UP_PATH, tool: None, price: amount, is_exact: true, work_s: 0, gives_pass: false };
            let reason = match payment {
                None => {
                    context.methods.outage().map_or(Ok(()), Err)?;
                    let message = format!("Pay {amount} USDC from an x402 wallet to get a pay token for it.");
                    Error::uncharged(Code::PaymentRequired, message)
                }
                payment => {
                    match deposit(context, &Tender::X402 { payment, sign_in: proof }, &item, idempotency_key.as_deref())
                        .await
                    {
                        Err(refusal) if refusal.code == Code::PaymentInvalid => refusal,
                        outcome => return outcome,
                    }
                }
            };
            Ok(ToppedUp::Unpaid(Box::new(context.methods.challenge(&item, reason))))
        }
    }
}

async fn sign_in_or_challenge(context: &WorkerContext, sign_in: &SignIn, proof: Option<&str>) -> Result<ToppedUp> {
    let reason = match proof {
        None => Error::uncharged(Code::PaymentRequired, "Sign in with the wallet to get a pay token for its balance."),
        Some(proof) => match sign_in.wallet_of(proof, SIGN_IN_PATH).await {
            Err(refusal) if refusal.code == Code::PaymentInvalid => refusal,
            wallet => return Ok(ToppedUp::SignedIn(Account::of_wallet(&wallet?.to_string()))),
        },
    };
    let url = [context.identity.url(), SIGN_IN_PATH].concat();
    let mut challenge =
        Challenge::new(reason, Resource { url, description: "A new pay token for this wallet's balance".into() });
    sign_in.offer(&mut challenge);
    Ok(ToppedUp::Unpaid(Box::new(challenge)))
}

async fn deposit(context: &WorkerContext, tender: &Tender, item: &Item<'_>, key: Option<&str>) -> Result<ToppedUp> {
    let no_outside_payment = || Error::internal("a top-up came with no payment from outside the ledger");
    let payment = context.methods.read(tender, item.path).await?.ok_or_else(no_outside_payment)?;
    let outside = payment.outside_payment(item).ok_or_else(no_outside_payment)?;
    let keys = payment.keys(Digest::of_parts(&["top-up", &item.price.atomic()]), key);
    let buyer = payment.buyer();
    let mut wanted = Vec::new();
    for (index, own) in keys.iter().enumerate() {
        let KeyUse { record, cleared_bucket } = context.books.key_use(own, &buyer).await?;
        // Key 0 names the payment itself, and the others were chosen by a payer. Those may be repeated only once the
        // payment has shown whose wallet it is.
        let is_payer_known = index > 0 && record.is_some();
        if is_payer_known {
            payment.verify(item).await?;
        }
        match (Repeat { context, key: own, buyer: &buyer, timeout_ms: TIMEOUT_DEFAULT_MS }).follow(record).await? {
            Earlier::Free(replaces) => wanted.push(WantedKey { key: own.clone(), replaces, cleared_bucket }),
            Earlier::Done(first) => {
                let is_payer = is_payer_known || first.is_for(&*payment, key).await;
                return Ok(ToppedUp::Paid { entry: Box::new(first.entry), is_payer });
            }
            Earlier::Failed(error) => return Err(error),
            Earlier::Pending(_) => return Err(idempotency::conflict()),
        }
    }
    payment.check(item, context.now_ms())?;
    let order = Order {
        id: EntryId::new(EntryKind::Deposit, context.now_ms()),
        buyer: payment.buyer(),
        amount: item.price,
        timeout_ms: VERIFY_TIMEOUT.as_millis() as i64,
        keys: wanted,
        ..Order::default()
    };
    let session = context.session(payment.buyer(), None).await?;
    let Opened { held, owned: _owned, .. } = match ask(&session, Open { order }).await? {
        Ok(opened) => opened,
        Err(Refusal::Denied(refusal)) => return Err(refusal),
        Err(_) => {
            return Err(Error::new(Code::CallInProgress, "This payment is being handled. Send it again shortly.")
                .retry_after_ms(1000));
        }
    };
    if let Err(refusal) = payment.verify(item).await {
        let _ = context.holds.release(&held.hold, &refusal).await;
        return Err(refusal);
    }
    let transfer = Transfer {
        account: payment.buyer(),
        amount: item.price,
        source: Source::Wallet,
        reference: outside.reference,
        wallet: Some(outside.on_chain),
    };
    let entry = Entry { keys, ..Entry::new(held.hold.id.clone(), context.now_ms(), Event::Deposit(transfer)) };
    let settled = settlement::settle(context, &held.hold, entry, outside.intent, None).await?;
    Ok(ToppedUp::Paid { entry: Box::new(settled.entry), is_payer: true })
}
