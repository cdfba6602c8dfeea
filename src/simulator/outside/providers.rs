//! The providers' APIs: a plain one, a stream, a slow job, and an outside service that wants its own x402 payment.

use std::collections::BTreeMap;
use std::sync::Arc;

use alloy_primitives::Address;
use futures_util::stream;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::chain::{Chain, asset};
use super::facilitator::authorization_in;
use super::{PROVIDER_URL, json_response};
use crate::ids::EntryId;
use crate::money::Amount;
use crate::simulator::dice::{self, chance};
use crate::simulator::world::World;
use crate::upstream::Request;
use crate::x402::challenge::Terms;
use crate::x402::{from_header, header, to_header};

pub const PAYWALL_ADDRESS: Address = Address::repeat_byte(0x77);
pub const PAYWALL_PRICE: Amount = Amount::from_micros(4000);
const STREAM_PIECES: i64 = 5;

type Answer = http::Response<reqwest::Body>;

pub struct Providers {
    world: Arc<World>,
    chain: Arc<Chain>,
    /// By the charge's id, which the hub sends with each request.
    work: Mutex<BTreeMap<EntryId, Work>>,
    /// When each job is finished, by its idempotency key.
    jobs: Mutex<BTreeMap<String, i64>>,
}

#[derive(Clone, Copy)]
pub struct Work {
    /// The buyer's own number for the call.
    pub purchase: usize,
    pub gave_result: bool,
}

impl Providers {
    pub fn new(world: Arc<World>, chain: Arc<Chain>) -> Self {
        Self { world, chain, work: Mutex::default(), jobs: Mutex::default() }
    }

    pub fn work_for(&self, charge: &EntryId) -> Option<Work> {
        self.work.lock().get(charge).copied()
    }

    fn misbehaves(&self) -> bool {
        self.world.is_stormy() && chance(0.08)
    }

    pub(super) async fn answer(&self, request: &Request, body: &Value) -> Answer {
        let text_of = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap());
        let charge = EntryId::from(text_of("x-charge-id").unwrap());
        let purchase = body["purchase"].as_u64().unwrap() as usize;
        self.work.lock().entry(charge.clone()).or_insert(Work { purchase, gave_result: false });
        // A slow answer may come after the hub's timeout.
        dice::pause(if self.misbehaves() { 1000..8000 } else { 1..200 }).await;
        let result = json_response(200, &json!({ "purchase": purchase }));
        let answer = match request.url.path() {
            _ if self.misbehaves() => json_response(dice::one_of([400, 500, 503]), &Value::Null),
            "/plain" => result,
            "/stream" => self.stream(),
            "/job" => self.job(text_of("idempotency-key").unwrap(), result),
            "/paywall" => self.paywall(text_of(header::PAYMENT), result),
            other => panic!("the hub called {other}, which is no tool"),
        };
        if answer.status() == 200 {
            self.work.lock().insert(charge, Work { purchase, gave_result: true });
        }
        answer
    }

    fn stream(&self) -> Answer {
        let breaks_at = self.misbehaves().then(|| dice::between(0..STREAM_PIECES));
        let next_piece = move |sent: i64| async move {
            dice::pause(1..3000).await;
            let event = format!("data: {}\n\n", json!({ "used": sent + 1 }));
            let piece =
                if breaks_at == Some(sent) { Err(std::io::Error::other("the stream broke")) } else { Ok(event) };
            (sent < STREAM_PIECES).then_some((piece, sent + 1))
        };
        let head = http::Response::builder().header("content-type", "text/event-stream");
        head.body(reqwest::Body::wrap_stream(stream::unfold(0, next_piece))).unwrap()
    }

    fn job(&self, key: &str, result: Answer) -> Answer {
        let now_ms = self.world.now_ms();
        let finished_at_ms = *self.jobs.lock().entry(key.into()).or_insert_with(|| now_ms + dice::between(0..12_000));
        if now_ms >= finished_at_ms {
            return result;
        }
        let head = http::Response::builder().status(202).header("x-payment-status", "pending");
        head.header("retry-after", "2").body("".into()).unwrap()
    }

    fn paywall(&self, payment: Option<&str>, result: Answer) -> Answer {
        let Some(payment) = payment else {
            let terms = Terms { asset: asset(), pay_to: PAYWALL_ADDRESS, amount: PAYWALL_PRICE, work_s: 30 };
            let challenge =
                json!({ "x402Version": 2, "resource": { "url": PROVIDER_URL }, "accepts": [terms.requirement()] });
            let head = http::Response::builder().status(402).header(header::CHALLENGE, to_header(&challenge));
            return head.body("".into()).unwrap();
        };
        let is_paid = self.chain.submit(&authorization_in(&from_header(payment.as_bytes()).unwrap())).is_ok();
        if is_paid && !self.misbehaves() { result } else { json_response(500, &Value::Null) }
    }
}
