//! A facilitator that fails in the ways that real ones do, including failures that hide a transfer.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::chain::{BLOCK_MS, CHAIN_ID, Chain, Rejected};
use super::json_response;
use crate::simulator::dice::{self, chance};
use crate::x402::settlement::{ParsedAuthorization, SignedTransfer};

type Answer = http::Response<reqwest::Body>;

pub(super) fn authorization_in(payment: &Value) -> ParsedAuthorization {
    SignedTransfer::deserialize(&payment["payload"]).unwrap().authorization.parse().unwrap()
}

pub(super) async fn answer(chain: &Arc<Chain>, path: &str, request: &Value) -> Answer {
    match path {
        "/supported" => {
            json_response(200, &json!({ "kinds": [{ "scheme": "exact", "network": format!("eip155:{CHAIN_ID}") }] }))
        }
        "/verify" => {
            let is_valid = chain.check(&authorization_in(&request["paymentPayload"])).is_ok();
            json_response(200, &json!({ "isValid": is_valid }))
        }
        "/settle" => settle(chain, authorization_in(&request["paymentPayload"])).await,
        other => panic!("the hub asked the facilitator for {other}"),
    }
}

fn failure(status: u16, reason: &str, transaction: &str) -> Answer {
    json_response(status, &json!({ "success": false, "errorReason": reason, "transaction": transaction }))
}

async fn settle(chain: &Arc<Chain>, authorization: ParsedAuthorization) -> Answer {
    let misbehaves = || chain.world.is_stormy() && chance(0.08);
    let timed_out = || failure(200, "invalid_exact_evm_transaction_failed", "");
    if chain.check(&authorization).is_ok() && misbehaves() {
        return failure(200, "insufficient_funds", "");
    }
    if misbehaves() {
        return timed_out();
    }
    if misbehaves() {
        // The transaction is stuck in the queue, and lands after the facilitator has given up on it.
        let chain = chain.clone();
        tokio::spawn(async move {
            dice::pause(1000..25_000).await;
            chain.submit(&authorization).ok()
        });
        return timed_out();
    }
    let transaction = match chain.submit(&authorization) {
        Ok(transaction) => transaction,
        Err(Rejected::AlreadyUsed { transaction }) => return failure(400, "invalid_payload", &transaction),
        Err(Rejected::Expired) => return failure(200, "invalid_exact_evm_payload_authorization_valid_before", ""),
    };
    dice::pause(BLOCK_MS..BLOCK_MS + 500).await;
    if misbehaves() {
        return if chance(0.5) { timed_out() } else { json_response(502, &Value::Null) };
    }
    json_response(200, &json!({ "success": true, "transaction": transaction }))
}
