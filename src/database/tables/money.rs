//! Records beside the journal: tokens and payouts for listing, requests for approval, and card reversals.

use serde::{Deserialize, Serialize};

use crate::database::record::{Expiring, Filter, owned, record, table};
use crate::database::value::named_columns;
use crate::ids::{Account, ApprovalId, PayoutId, ReversalId, ServiceId, TokenId};
use crate::ledger::payout::{Payout, PayoutRail, PayoutSource, PayoutState};
use crate::ledger::token::{Token, TokenState};
use crate::money::Amount;

record! {
    /// For listing and counting. A token's limits and state are in the ledger store.
    TokenRecord in "tokens", called "token" {
        id: TokenId,
        account: Account,
        /// `root/parent/self/`, so that a branch is a range of paths.
        path: String,
        /// Until when it counts against the account's limit on tokens. Zero once it is revoked.
        live_until_ms: i64,
    }
}

record! {
    /// A request to allow one call above a token's `perCall`.
    Approval in "approvals", called "approval" {
        id: ApprovalId,
        account: Account,
        /// Names the token, the request and the price. The first request for a call has this as its own id too.
        call_id: ApprovalId,
        token: TokenId,
        service: ServiceId,
        tool: String,
        arguments: String,
        price: Amount,
        decision: Decision,
        expires_at_ms: i64,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    #[default]
    Wanted,
    Approved,
    Rejected,
    /// Its token was revoked before anyone decided.
    Void,
}

record! {
    /// A dispute or refund of a card payment.
    Reversal in "reversals", called "reversal" {
        id: ReversalId,
        /// Stripe's id for the payment.
        payment: String,
        amount: Amount,
        is_undone: bool,
        /// What stays taken even then.
        kept: Amount,
    }
}

table!(
    Payout,
    PayoutId,
    "payouts",
    "payout",
    requested_at_ms,
    [account, source, amount, rail, destination, state, reference, valid_before_ms, is_restored]
);

named_columns!(Decision, PayoutSource, PayoutRail, PayoutState);
owned!(TokenRecord, Approval, Payout);
impl Expiring for Approval {}

impl TokenRecord {
    pub fn of(token: &Token) -> Self {
        Self {
            id: token.id.clone(),
            created_at_ms: token.created_at_ms,
            account: token.account.clone(),
            path: token.ancestors.iter().rev().chain([&token.id]).flat_map(|id| [&**id, "/"]).collect(),
            live_until_ms: if token.state == TokenState::Revoked { 0 } else { token.expires_at_ms },
        }
    }

    /// Sorts after the path of every token below this one.
    pub fn end_of_branch(&self) -> String {
        format!("{}~", self.path)
    }
}

impl Filter<TokenRecord> {
    /// Neither revoked nor expired.
    pub fn live(self, now_ms: i64) -> Self {
        self.and("live_until_ms > ", &now_ms)
    }

    /// A token and all below it.
    pub fn branch(self, token: &Token) -> Self {
        let record = TokenRecord::of(token);
        self.and("path >= ", &record.path).and("path < ", &record.end_of_branch()).narrow()
    }
}

impl Filter<Approval> {
    pub fn call(call_id: &ApprovalId) -> Self {
        Self::all().and("call_id = ", call_id).narrow()
    }

    pub fn undecided(self) -> Self {
        self.and("decision = ", &Decision::Wanted)
    }

    pub fn of_live_tokens(self, now_ms: i64) -> Self {
        self.and("(SELECT live_until_ms FROM tokens WHERE tokens.id = approvals.token) > ", &now_ms)
    }
}

impl Filter<Reversal> {
    pub fn payment(payment: &str) -> Self {
        Self::all().and("payment = ", payment).narrow()
    }
}

impl Filter<Payout> {
    pub fn state(self, state: PayoutState) -> Self {
        self.and("state = ", &state)
    }

    /// Those for which the hub itself has a transfer to make or to follow.
    pub fn to_send() -> Self {
        Self::all().and_sql("state IN ('approved', 'unknown')").and("rail = ", &PayoutRail::Usdc).narrow()
    }
}
