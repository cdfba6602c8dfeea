//! A chain with one token contract, and its node. It is the truth about which payments have moved.

use std::sync::Arc;

use alloy_primitives::{Address, B256, U256};
use alloy_sol_types::{SolCall, SolEvent, SolValue};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::money::Amount;
use crate::rails::chain::{AuthorizationUsed, Transfer, authorizationStateCall};
use crate::simulator::dice;
use crate::simulator::world::World;
use crate::x402::network::Asset;
use crate::x402::settlement::ParsedAuthorization;

pub const CHAIN_ID: u64 = 84532;
pub const BLOCK_MS: i64 = 2000;

pub struct Chain {
    pub world: Arc<World>,
    first_block_at_ms: i64,
    /// The most blocks that the node searches for logs at once.
    log_span_max: i64,
    moved: Mutex<Vec<Moved>>,
}

#[derive(Clone)]
pub struct Moved {
    pub transaction: String,
    pub from: Address,
    pub to: Address,
    pub amount: Amount,
    nonce: B256,
    block: i64,
}

pub enum Rejected {
    AlreadyUsed { transaction: String },
    Expired,
}

pub fn asset() -> Asset {
    Asset::usdc(CHAIN_ID).unwrap()
}

fn hex(number: i64) -> String {
    format!("{number:#x}")
}

impl Chain {
    pub fn new(world: Arc<World>) -> Self {
        let first_block_at_ms = world.now_ms() - 1000 * BLOCK_MS;
        Self { world, first_block_at_ms, log_span_max: dice::one_of([5, 10_000]), moved: Mutex::default() }
    }

    fn newest_block(&self) -> i64 {
        (self.world.now_ms() - self.first_block_at_ms) / BLOCK_MS
    }

    fn time_s(&self, block: i64) -> i64 {
        (self.first_block_at_ms + block * BLOCK_MS) / 1000
    }

    pub fn moved(&self) -> Vec<Moved> {
        self.moved.lock().clone()
    }

    fn find(&self, is_it: impl Fn(&Moved) -> bool) -> Option<Moved> {
        self.moved.lock().iter().find(|moved| is_it(moved)).cloned()
    }

    pub fn check(&self, authorization: &ParsedAuthorization) -> Result<(), Rejected> {
        match self.find(|moved| moved.from == authorization.from && moved.nonce == authorization.nonce) {
            Some(first) => Err(Rejected::AlreadyUsed { transaction: first.transaction }),
            None if self.time_s(self.newest_block() + 1) >= authorization.valid_before_s => Err(Rejected::Expired),
            None => Ok(()),
        }
    }

    /// Puts the transfer into the next block, and gives its transaction.
    pub fn submit(&self, authorization: &ParsedAuthorization) -> Result<String, Rejected> {
        self.check(authorization)?;
        let ParsedAuthorization { from, to, value, nonce, .. } = *authorization;
        let transaction = B256::new(crate::random::value()).to_string();
        let amount = value.unwrap();
        self.world.log(format_args!("chain: {amount} from {from} to {to} in {transaction}"));
        let block = self.newest_block() + 1;
        self.moved.lock().push(Moved { transaction: transaction.clone(), from, to, amount, nonce, block });
        Ok(transaction)
    }

    /// Answers a JSON-RPC request.
    pub fn answer(&self, request: &Value) -> Value {
        let params = &request["params"];
        let result = match request["method"].as_str().unwrap() {
            "eth_chainId" => Some(hex(CHAIN_ID as i64).into()),
            "eth_getBlockByNumber" => {
                let block = self.block_in(&params[0]);
                Some(json!({ "number": hex(block), "timestamp": hex(self.time_s(block)) }))
            }
            "eth_call" => Some(self.call(&params[0]["data"], self.block_in(&params[1]))),
            "eth_getLogs" => self.logs(&params[0]),
            "eth_getTransactionReceipt" => self.receipt(&params[0]),
            other => panic!("the hub asked the node for {other}"),
        };
        json!({ "result": result })
    }

    fn block_in(&self, tag: &Value) -> i64 {
        let digits = tag.as_str().unwrap().strip_prefix("0x");
        digits.map_or_else(|| self.newest_block(), |digits| i64::from_str_radix(digits, 16).unwrap())
    }

    /// The only other call is for the hot wallet's balance, which never runs out.
    fn call(&self, data: &Value, block: i64) -> Value {
        let data = const_hex::decode(data.as_str().unwrap()).unwrap();
        let returned = match authorizationStateCall::abi_decode(&data) {
            Ok(asked) => {
                let used = self.find(|moved| moved.from == asked.authorizer && moved.nonce == asked.nonce);
                used.is_some_and(|moved| moved.block <= block).abi_encode()
            }
            Err(_) => U256::from(1_000_000_000).abi_encode(),
        };
        const_hex::encode_prefixed(returned).into()
    }

    fn logs(&self, filter: &Value) -> Option<Value> {
        let blocks = self.block_in(&filter["fromBlock"])..self.block_in(&filter["toBlock"]) + 1;
        let found = self.find(|moved| blocks.contains(&moved.block) && used_topics(moved) == filter["topics"]);
        let logs: Vec<_> = found.iter().map(|moved| json!({ "transactionHash": moved.transaction })).collect();
        (blocks.end - blocks.start <= self.log_span_max).then(|| logs.into())
    }

    fn receipt(&self, transaction: &Value) -> Option<Value> {
        let moved = self.find(|moved| *transaction == moved.transaction && moved.block <= self.newest_block())?;
        let transfer = json!([Transfer::SIGNATURE_HASH, moved.from.into_word(), moved.to.into_word()]);
        let logs = json!([
            { "address": asset().address, "topics": used_topics(&moved) },
            { "address": asset().address, "topics": transfer, "data": hex(moved.amount.micros()) },
        ]);
        Some(json!({ "status": "0x1", "logs": logs }))
    }
}

fn used_topics(moved: &Moved) -> Value {
    json!([AuthorizationUsed::SIGNATURE_HASH, moved.from.into_word(), moved.nonce])
}
