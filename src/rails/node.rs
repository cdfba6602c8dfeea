//! A JSON-RPC node of the chain: blocks, logs, receipts and read-only calls.

use std::time::Duration;

use alloy_primitives::{Address, U256};
use alloy_sol_types::SolCall;
use serde_json::{Value, json};
use url::Url;

use crate::upstream::{Client, Failure, Request};

const TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_MAX_BYTES: usize = 8 << 20;

pub(super) struct Node {
    pub client: Client,
    pub url: Url,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Block {
    pub number: u64,
    pub time_s: i64,
}

pub(super) fn number(hex: &Value) -> Result<u64, Failure> {
    let parsed = hex.as_str().filter(|hex| hex.len() > 2).and_then(|hex| hex.parse::<U256>().ok());
    let parsed = parsed.ok_or_else(|| Failure::Unexpected("the node's answer is not a number".into()))?;
    Ok(parsed.saturating_to())
}

/// A block's number as the node takes it. With none, the newest block.
pub(super) fn block_tag(number: Option<u64>) -> String {
    number.map_or_else(|| "latest".into(), |number| format!("{number:#x}"))
}

impl Node {
    pub async fn ask(&self, method: &str, params: Value) -> Result<Value, Failure> {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let answer = self.client.fetch(Request::json(self.url.clone(), &message), ANSWER_MAX_BYTES, TIMEOUT).await?;
        if answer.status.is_server_error() {
            return Err(Failure::Unreachable(format!("the node answered HTTP {}", answer.status)));
        }
        let mut answer: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let result = answer.get_mut("result").map(Value::take).filter(|result| !result.is_null());
        result.ok_or_else(|| Failure::Unexpected(format!("the node refused {method}: {}", answer["error"])))
    }

    pub async fn call<C: SolCall>(&self, contract: Address, call: C, block: Option<u64>) -> Result<C::Return, Failure> {
        let data = const_hex::encode_prefixed(call.abi_encode());
        let returned = self.ask("eth_call", json!([{ "to": contract, "data": data }, block_tag(block)])).await?;
        let bytes = returned.as_str().and_then(|hex| const_hex::decode(hex).ok()).unwrap_or_default();
        C::abi_decode_returns(&bytes)
            .map_err(|_| Failure::Unexpected(format!("{contract} did not answer `{}`", C::SIGNATURE)))
    }

    pub async fn block(&self, number_wanted: Option<u64>) -> Result<Block, Failure> {
        let block = self.ask("eth_getBlockByNumber", json!([block_tag(number_wanted), false])).await?;
        Ok(Block { number: number(&block["number"])?, time_s: number(&block["timestamp"])? as i64 })
    }

    pub async fn receipt(&self, transaction: &str) -> Result<Value, Failure> {
        self.ask("eth_getTransactionReceipt", json!([transaction])).await
    }
}
