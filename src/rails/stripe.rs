//! Card payments through Stripe Checkout.

use std::time::Duration;

use serde_json::Value;
use url::Url;

use crate::auth::{hmac_sha256, same_secret};
use crate::config::{Secret, Settings};
use crate::error::{Code, Error, Result};
use crate::ids::{Account, ReversalId};
use crate::money::Amount;
use crate::upstream::{Client, Request};

const API_VERSION: &str = "2026-12-16.endive";
const TIMESTAMP_TOLERANCE_S: u64 = 300;
const MICROS_PER_CENT: i64 = 10_000;
/// Stripe's limits on a charge in US dollars.
const CENTS: std::ops::RangeInclusive<i64> = 50..=99_999_999;

pub struct Stripe {
    client: Client,
    url: Url,
    key: Secret,
    webhook_secret: Secret,
}

pub struct Checkout<'a> {
    /// Marks the payment as this hub's, since one Stripe account may serve several.
    pub hub_id: &'a str,
    pub account: &'a Account,
    pub amount: Amount,
    pub return_url: &'a str,
    pub idempotency_key: &'a str,
}

/// What a webhook event means for the books. `payment` is the PaymentIntent's id.
#[derive(Debug, PartialEq)]
pub enum CardEvent {
    Paid {
        payment: String,
        account: Account,
        amount: Amount,
    },
    /// Money taken back by the dispute or refund with the id `cause`. It is undone if Stripe gave the money back, but
    /// for the part that a lost dispute has `kept`.
    Reversed {
        payment: String,
        cause: ReversalId,
        amount: Amount,
        is_undone: bool,
        kept: Amount,
    },
    /// It does not touch this hub's books.
    Unrelated,
    /// It may stand for money, but the hub cannot apply it. The text says why, and what to do.
    Unusable(String),
}

impl Stripe {
    pub fn new(client: Client, settings: &Settings) -> Option<Self> {
        Some(Self {
            client,
            url: settings.stripe_url.clone(),
            key: settings.stripe_key.clone()?,
            webhook_secret: settings.stripe_webhook_secret.clone()?,
        })
    }

    /// The URL of a page on which to pay.
    pub async fn checkout(&self, checkout: &Checkout<'_>) -> Result<String> {
        let cents = checkout.amount.micros() / MICROS_PER_CENT;
        if !CENTS.contains(&cents) || checkout.amount.micros() % MICROS_PER_CENT != 0 {
            return Err(Error::of_field("amount", ": a card pays whole cents, from 0.50 to 999999.99."));
        }
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([
                ("mode", "payment"),
                ("client_reference_id", checkout.account),
                ("metadata[stallage_hub]", checkout.hub_id),
                ("line_items[0][quantity]", "1"),
                ("line_items[0][price_data][currency]", "usd"),
                ("line_items[0][price_data][unit_amount]", &cents.to_string()),
                ("line_items[0][price_data][product_data][name]", &format!("Balance for {}", checkout.account)),
                // Otherwise Stripe may convert the price, and the event would report another currency.
                ("adaptive_pricing[enabled]", "false"),
                // Otherwise Stripe may sell in its own name, and add tax that would be credited to the balance.
                ("managed_payments[enabled]", "false"),
                ("success_url", checkout.return_url),
                ("cancel_url", checkout.return_url),
            ])
            .finish();
        let url = self.url.join("/v1/checkout/sessions").map_err(Error::internal)?;
        let request = Request::post(url, "application/x-www-form-urlencoded", form)
            .header("authorization", &format!("Bearer {}", self.key.expose()))
            .header("stripe-version", API_VERSION)
            .header("idempotency-key", checkout.idempotency_key);
        let answer = self.client.fetch(request, 1 << 20, Duration::from_secs(30)).await;
        let session: Value =
            answer.as_ref().ok().and_then(|answer| serde_json::from_slice(&answer.body).ok()).unwrap_or_default();
        if session["error"]["type"] == "idempotency_error" {
            return Err(crate::ledger::idempotency::conflict());
        }
        session["url"].as_str().map(str::to_owned).ok_or_else(|| {
            let [kind, code, param] = ["type", "code", "param"].map(|field| &session["error"][field]);
            tracing::warn!(failure = ?answer.err(), %kind, %code, %param, "Stripe made no checkout");
            Error::uncharged(Code::Unavailable, "Stripe did not open a checkout. Try again, or tell the operator.")
        })
    }

    /// Verifies a webhook's raw body.
    pub fn event(&self, hub_id: &str, signature: &str, body: &[u8], now_ms: i64) -> Result<CardEvent> {
        let values =
            |wanted: &'static str| signature.split(',').filter_map(move |pair| pair.trim().strip_prefix(wanted));
        let timestamp = values("t=").next().unwrap_or_default();
        let expected =
            hmac_sha256(self.webhook_secret.expose().as_bytes(), &[timestamp.as_bytes(), b".", body].concat()).hex();
        let is_recent =
            timestamp.parse::<i64>().is_ok_and(|seconds| seconds.abs_diff(now_ms / 1000) <= TIMESTAMP_TOLERANCE_S);
        if !is_recent || !values("v1=").any(|sent| same_secret(sent, &expected)) {
            return Err(Error::invalid(
                "The `Stripe-Signature` is wrong or too old. Check STALLAGE_STRIPE_WEBHOOK_SECRET. Nothing moved.",
            ));
        }
        Ok(meaning(&serde_json::from_slice(body).unwrap_or_default(), hub_id))
    }
}

fn meaning(event: &Value, hub_id: &str) -> CardEvent {
    if event["object"] == "v2.core.event" {
        return CardEvent::Unusable(
            "It is a thin event, which does not say what was paid. In Stripe, give this endpoint an event destination \
             with the payload style Snapshot, and resend the event."
                .into(),
        );
    }
    let object = &event["data"]["object"];
    let status = object["status"].as_str().unwrap_or_default();
    let reversal = match event["type"].as_str().unwrap_or_default() {
        "checkout.session.completed" | "checkout.session.async_payment_succeeded" => return payment(object, hub_id),
        "refund.created" => reversal(object, false),
        "refund.failed" => reversal(object, true),
        "refund.updated" if ["canceled", "failed"].contains(&status) => reversal(object, true),
        "charge.dispute.funds_withdrawn" => reversal(object, false),
        "charge.dispute.funds_reinstated" => reversal(object, true),
        "charge.dispute.created" | "charge.dispute.updated" | "charge.dispute.closed" => dispute(object),
        _ => None,
    };
    reversal.unwrap_or(CardEvent::Unrelated)
}

fn dollars(object: &Value, field: &str) -> Option<Amount> {
    let cents =
        object[field].as_i64().filter(|cents| object["currency"] == "usd" && (1..=*CENTS.end()).contains(cents))?;
    Some(Amount::from_micros(cents * MICROS_PER_CENT))
}

fn payment(session: &Value, hub_id: &str) -> CardEvent {
    if session["payment_status"] != "paid" || session["metadata"]["stallage_hub"] != hub_id {
        return CardEvent::Unrelated;
    }
    let paid = || {
        Some(CardEvent::Paid {
            payment: session["payment_intent"].as_str()?.into(),
            account: session["client_reference_id"].as_str()?.into(),
            amount: dollars(session, "amount_total")?,
        })
    };
    paid().unwrap_or_else(|| {
        CardEvent::Unusable(format!(
            "The checkout {} was paid, but names no payment, no account or no amount in US dollars. Credit the account \
             by hand, or refund the card.",
            session["id"]
        ))
    })
}

/// A dispute counts once Stripe has withdrawn the money. An inquiry, or a dispute that was prevented, may take none.
fn dispute(dispute: &Value) -> Option<CardEvent> {
    let status = dispute["status"].as_str().unwrap_or_default();
    match BalanceMoves::of(dispute) {
        Some(moves) if moves.withdrawn_cents == 0 => None,
        Some(moves) => reversal(dispute, status == "won" || moves.returned_cents > 0),
        None if ["needs_response", "under_review", "lost"].contains(&status) => reversal(dispute, false),
        None if ["won", "prevented"].contains(&status) => reversal(dispute, true),
        None => None,
    }
}

fn reversal(object: &Value, is_undone: bool) -> Option<CardEvent> {
    let amount = dollars(object, "amount")?;
    // Unless it is won, a dispute may return only a part: what had been refunded before it.
    let moves = BalanceMoves::of(object).unwrap_or_default();
    let returned = amount.scale(moves.returned_cents, moves.withdrawn_cents).min(amount);
    let is_partial = object["status"] == "lost" || moves.returned_cents > 0 && object["status"] != "won";
    Some(CardEvent::Reversed {
        payment: object["payment_intent"].as_str()?.into(),
        cause: object["id"].as_str()?.into(),
        amount,
        is_undone,
        kept: if is_partial { amount - returned } else { Amount::ZERO },
    })
}

/// What a dispute has done to the operator's balance at Stripe. That may be in another currency than the payment.
#[derive(Default)]
struct BalanceMoves {
    withdrawn_cents: u64,
    returned_cents: u64,
}

impl BalanceMoves {
    fn of(dispute: &Value) -> Option<Self> {
        let mut moves = Self::default();
        for cents in dispute["balance_transactions"].as_array()?.iter().filter_map(|moved| moved["amount"].as_i64()) {
            let total = if cents < 0 { &mut moves.withdrawn_cents } else { &mut moves.returned_cents };
            *total = total.saturating_add(cents.unsigned_abs());
        }
        Some(moves)
    }
}
