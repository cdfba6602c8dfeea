//! What the chain says: what became of an EIP-3009 authorization, and whether a contract wallet signed a message.

use std::time::Duration;

use alloy_primitives::{Address, B256, address, fixed_bytes};
use alloy_sol_types::{SolCall, SolEvent, SolValue, sol};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use url::Url;

use super::node::{Block, Node, block_tag, number};
use crate::money::Amount;
use crate::upstream::{Client, Failure};

/// Nodes limit how many blocks one query for logs may span. Each of these is tried until the node takes one.
const BLOCKS_PER_QUERY: [u64; 6] = [1000, 100, 10, 5, 2, 1];
/// Allows for the chain's clock differing from ours.
const SEARCH_MARGIN_S: i64 = 600;
/// A chain that makes blocks only on demand would never confirm its last one. So that counts once it has stood this long.
const STANDING_BLOCK_CONFIRMS_AFTER: Duration = Duration::from_secs(20);
/// Multicall3 has this address on every chain.
const MULTICALL: Address = address!("cA11bde05977b3631167028862bE2a173976CA11");
/// Ends a signature that is wrapped as ERC-6492 describes.
const ERC_6492_SUFFIX: B256 = fixed_bytes!("6492649264926492649264926492649264926492649264926492649264926492");

sol! {
    function authorizationState(address authorizer, bytes32 nonce) returns (bool);
    function balanceOf(address account) returns (uint256);
    event AuthorizationUsed(address indexed authorizer, bytes32 indexed nonce);
    event AuthorizationCanceled(address indexed authorizer, bytes32 indexed nonce);
    event Transfer(address indexed from, address indexed to, uint256 value);

    function isValidSignature(bytes32 hash, bytes signature) returns (bytes4);
    struct InnerCall { address target; bytes data; }
    struct InnerResult { bool success; bytes data; }
    function tryAggregate(bool requireSuccess, InnerCall[] calls) returns (InnerResult[]);
}

pub struct Chain {
    node: Node,
    token: Address,
    confirmations: u64,
    /// The newest block, and when it was first seen.
    newest: Mutex<Option<(Block, Instant)>>,
}

/// An authorization to look up.
pub struct Sought {
    pub from: Address,
    pub nonce: B256,
    pub valid_before_s: i64,
    /// No earlier than this could it have been used.
    pub sent_at_s: i64,
    /// Another's wallet may have spent or cancelled the nonce some other way, so its transfer is checked too.
    pub expected: Option<ExpectedTransfer>,
}

#[derive(Clone, Copy)]
pub struct ExpectedTransfer {
    pub to: Address,
    pub amount: Amount,
}

#[derive(Debug, PartialEq)]
pub enum AuthorizationStatus {
    /// With the transaction's hash, where it was found.
    Used(String),
    /// The newest blocks show it as used or ended, but they may yet be replaced.
    Unconfirmed,
    /// It may yet be used.
    Open,
    /// It can never pay us.
    Void,
}

impl Chain {
    pub(super) fn new(client: Client, url: Url, token: Address, confirmations: u64) -> Self {
        Self { node: Node { client, url }, token, confirmations, newest: Mutex::default() }
    }

    pub async fn id(&self) -> Result<u64, Failure> {
        number(&self.node.ask("eth_chainId", json!([])).await?)
    }

    pub async fn balance(&self, account: Address) -> Result<Amount, Failure> {
        let balance = self.node.call(self.token, balanceOfCall { account }, None).await?;
        Ok(Amount::from_micros(balance.saturating_to()))
    }

    pub async fn has_reverted(&self, transaction: &str) -> bool {
        self.node.receipt(transaction).await.is_ok_and(|receipt| number(&receipt["status"]) == Ok(0))
    }

    pub async fn status(&self, sought: &Sought) -> Result<AuthorizationStatus, Failure> {
        self.find_status(sought).await.inspect_err(|cause| tracing::warn!(%cause, "the chain's node failed"))
    }

    async fn find_status(&self, sought: &Sought) -> Result<AuthorizationStatus, Failure> {
        let newest = self.node.block(None).await?;
        if !self.is_spent(sought, newest).await? && newest.time_s <= sought.valid_before_s {
            return Ok(AuthorizationStatus::Open);
        }
        let confirmed = self.confirmed_block(newest).await?;
        if !self.is_spent(sought, confirmed).await? {
            let has_ended = confirmed.time_s > sought.valid_before_s;
            return Ok(if has_ended { AuthorizationStatus::Void } else { AuthorizationStatus::Unconfirmed });
        }
        let transaction = self.transaction_logging(AuthorizationUsed::SIGNATURE_HASH, sought, confirmed).await;
        let Some(expected) = sought.expected else {
            return Ok(AuthorizationStatus::Used(transaction.ok().flatten().unwrap_or_default()));
        };
        let Some(transaction) = transaction? else {
            let cancelled = self.transaction_logging(AuthorizationCanceled::SIGNATURE_HASH, sought, confirmed).await?;
            let no_log = || Failure::Unexpected("it shows a nonce as spent, but not the log of that".into());
            return cancelled.map(|_| AuthorizationStatus::Void).ok_or_else(no_log);
        };
        let has_paid = self.has_paid(&transaction, sought, expected).await?;
        Ok(if has_paid { AuthorizationStatus::Used(transaction) } else { AuthorizationStatus::Void })
    }

    async fn is_spent(&self, sought: &Sought, block: Block) -> Result<bool, Failure> {
        self.is_nonce_spent(sought.from, sought.nonce, Some(block.number)).await
    }

    /// With no block, in the newest one.
    pub async fn is_nonce_spent(&self, authorizer: Address, nonce: B256, block: Option<u64>) -> Result<bool, Failure> {
        self.node.call(self.token, authorizationStateCall { authorizer, nonce }, block).await
    }

    /// The newest block that has enough blocks on top of it.
    async fn confirmed_block(&self, newest: Block) -> Result<Block, Failure> {
        let first_seen = {
            let mut known = self.newest.lock();
            known.take_if(|(block, _)| *block != newest);
            let (_, first_seen) = known.get_or_insert_with(|| (newest, Instant::now()));
            *first_seen
        };
        if self.confirmations == 0 || first_seen.elapsed() >= STANDING_BLOCK_CONFIRMS_AFTER {
            return Ok(newest);
        }
        self.node.block(Some(newest.number.saturating_sub(self.confirmations))).await
    }

    async fn has_paid(&self, transaction: &str, sought: &Sought, expected: ExpectedTransfer) -> Result<bool, Failure> {
        let receipt = self.node.receipt(transaction).await?;
        let logs = receipt["logs"].as_array().into_iter().flatten();
        let logs: Vec<_> = logs.filter(|log| log["address"] == json!(self.token)).collect();
        let used = topics(AuthorizationUsed::SIGNATURE_HASH, sought);
        let transfer = json!([Transfer::SIGNATURE_HASH, sought.from.into_word(), expected.to.into_word()]);
        // The token logs an authorization's use and then its transfer.
        Ok(logs.array_windows().any(|[first, second]| {
            first["topics"] == used
                && second["topics"] == transfer
                && number(&second["data"]) == Ok(expected.amount.micros() as u64)
        }))
    }

    /// Searches backwards from the last block in which the authorization could have been used.
    async fn transaction_logging(&self, event: B256, sought: &Sought, until: Block) -> Result<Option<String>, Failure> {
        let mut last = self.last_block_for(sought, until).await?;
        let mut spans = BLOCKS_PER_QUERY.as_slice();
        loop {
            let first = last.saturating_sub(spans[0] - 1);
            let filter = json!({
                "address": self.token,
                "topics": topics(event, sought),
                "fromBlock": block_tag(Some(first)),
                "toBlock": block_tag(Some(last)),
            });
            let logs = match self.node.ask("eth_getLogs", json!([filter])).await {
                Err(_) if spans.len() > 1 => {
                    spans = &spans[1..];
                    continue;
                }
                logs => logs?,
            };
            if let Some(hash) = logs[0]["transactionHash"].as_str() {
                return Ok(Some(hash.into()));
            }
            if first == 0 || self.node.block(Some(first)).await?.time_s < sought.sent_at_s - SEARCH_MARGIN_S {
                return Ok(None);
            }
            last = first - 1;
        }
    }

    /// Bisects for the block in which the authorization ended, so that a search long afterwards is as short as any.
    async fn last_block_for(&self, sought: &Sought, until: Block) -> Result<u64, Failure> {
        let ended_s = sought.valid_before_s.saturating_add(SEARCH_MARGIN_S);
        if until.time_s <= ended_s {
            return Ok(until.number);
        }
        // The steps back double. A node may have pruned old blocks, so the search stays near the newest.
        let mut later = until.number;
        let mut earlier = later.saturating_sub(1);
        while earlier > 0 && self.node.block(Some(earlier)).await?.time_s > ended_s {
            let step = 2 * (later - earlier);
            later = earlier;
            earlier = earlier.saturating_sub(step);
        }
        while later - earlier > 1 {
            let middle = earlier.midpoint(later);
            if self.node.block(Some(middle)).await?.time_s > ended_s {
                later = middle;
            } else {
                earlier = middle;
            }
        }
        Ok(later)
    }

    /// Asks a contract wallet, as ERC-1271 describes. One that does not exist yet is first deployed, within the same
    /// read-only call, from what its signature carries (ERC-6492).
    pub async fn is_signed_by(&self, wallet: Address, hash: B256, signature: &[u8]) -> Result<bool, Failure> {
        let mut calls = Vec::new();
        let signature = match signature.strip_suffix(ERC_6492_SUFFIX.as_slice()) {
            Some(wrapped) => {
                let unwrapped =
                    <(Address, alloy_primitives::Bytes, alloy_primitives::Bytes)>::abi_decode_params(wrapped);
                let Ok((factory, deployment, inner)) = unwrapped else { return Ok(false) };
                calls.push(InnerCall { target: factory, data: deployment });
                inner
            }
            None => signature.to_vec().into(),
        };
        calls.push(InnerCall { target: wallet, data: isValidSignatureCall { hash, signature }.abi_encode().into() });
        let results = self.node.call(MULTICALL, tryAggregateCall { requireSuccess: false, calls }, None).await?;
        // The whole word is compared, because a precompile that returns its input starts with the same four bytes.
        let yes = B256::right_padding_from(&isValidSignatureCall::SELECTOR);
        Ok(results.last().is_some_and(|result| result.success && result.data[..] == yes[..]))
    }
}

fn topics(event: B256, sought: &Sought) -> Value {
    json!([event, sought.from.into_word(), sought.nonce])
}
