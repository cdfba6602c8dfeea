//! Journal entries: the record of everything that has happened to money and to what guards it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::idempotency::IdempotencyKey;
use super::keys::Key;
use super::payout::Payout;
use super::token::{Labels, Token};
use crate::clock::DAY_MS;
use crate::digest::Digest;
use crate::ids::{Account, ApprovalId, EntryId, EntryKind, RevisionId, ServiceId, TokenId};
use crate::money::Amount;
use crate::usage::Used;

pub const APPROVAL_VALID_MS: i64 = DAY_MS;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub id: EntryId,
    pub at_ms: i64,
    /// The idempotency keys and wallet nonces that this entry answers.
    #[serde(rename = "claims", default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<IdempotencyKey>,
    pub event: Event,
    /// Who did it. The archive copies this to the log of changes, so the two cannot differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Box<Change>>,
}

/// A line for the log of who changed what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub account: Account,
    pub actor: String,
    pub action: String,
    pub subject: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    Deposit(Transfer),
    /// Money that a card network took back. It may leave a debt.
    Chargeback(Transfer),
    /// Money that the operator took back, such as a mistyped credit. It may leave a debt.
    Correction(Transfer),
    Charge(Box<Charge>),
    Refund(Box<Refund>),
    /// A payout entering a state.
    Payout(Box<Payout>),
    /// An approved payout that is requested again after a restore. Its money stays set aside.
    PayoutReopened(Box<Payout>),
    /// A token's whole record, when it is made and each time it changes.
    Token {
        token: Box<Token>,
        created: bool,
    },
    /// A service now follows this revision.
    Service {
        id: ServiceId,
        revision: RevisionId,
    },
    /// A stop set or lifted, on an account or on [`Account::HUB`].
    Stop {
        scope: Account,
        by_operator: bool,
        stopped: bool,
    },
    /// Permission for one call above a token's `perCall`.
    Approval {
        /// Names the call: its token, its request and its price.
        id: ApprovalId,
        account: Account,
        /// The request for approval that this answers. A call may be asked for more than once.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        request: Option<ApprovalId>,
    },
    /// A hold that must outlive a rebuild: a pending job, or one for which money is about to move on a chain.
    Intent {
        hold: EntryId,
        record: String,
    },
    /// That hold ended with no money moved.
    IntentDropped {
        hold: EntryId,
    },
    /// These values have ended, and moved from the store to the database.
    Retired {
        keys: Vec<Key>,
    },
    /// A retired value is back in the store, for the command that follows.
    Recalled {
        key: Key,
        #[serde(with = "const_hex")]
        value: Vec<u8>,
    },
    /// A journal line that the archive could not take as it was. It is kept for the operator, and has no effect.
    SetAside {
        line: String,
        cause: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Operator,
    Wallet,
    Card,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub account: Account,
    pub amount: Amount,
    pub source: Source,
    pub reference: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wallet: Option<OnChain>,
}

/// A wallet's payment to the hub.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OnChain {
    pub network: String,
    pub payer: String,
    pub transaction: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Charge {
    pub buyer: Account,
    /// The paying token, then its ancestors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tokens: Vec<TokenId>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    pub service: ServiceId,
    pub version: u32,
    pub tool: String,
    pub amount: Amount,
    #[serde(default, skip_serializing_if = "Amount::is_zero")]
    pub fee: Amount,
    /// The part that the hub paid to an outside x402 service.
    #[serde(default, skip_serializing_if = "Amount::is_zero")]
    pub cost: Amount,
    /// The terms of a metered price. Their sum is the price, unless that reached its ceiling.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub usage: Vec<Used>,
    /// Decides which day and month the charge counts in.
    pub held_at_ms: i64,
    pub request_hash: Digest,
    pub reply_hash: Digest,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trial: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<ApprovalId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wallet: Option<OnChain>,
    /// Until when this payment covers further calls of the tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pass_until_ms: Option<i64>,
}

impl Charge {
    pub fn provider_share(&self) -> Amount {
        self.amount - self.fee - self.cost
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refund {
    pub charge: EntryId,
    pub buyer: Account,
    pub token: Option<TokenId>,
    pub labels: Labels,
    pub service: ServiceId,
    pub amount: Amount,
    /// The part that the operator gives back; the provider gives the rest.
    pub fee: Amount,
    pub reason: String,
}

impl Refund {
    pub fn provider_share(&self) -> Amount {
        self.amount - self.fee
    }
}

impl Entry {
    pub fn new(id: EntryId, at_ms: i64, event: Event) -> Self {
        Self { id, at_ms, keys: Vec::new(), event, change: None }
    }

    /// An entry that nothing will look up by id.
    pub fn event(at_ms: i64, event: Event) -> Self {
        Self::new(EntryId::new(EntryKind::Event, at_ms), at_ms, event)
    }

    /// Notes who did it.
    pub fn by(self, change: impl Into<Option<Change>>) -> Self {
        Self { change: change.into().map(Box::new), ..self }
    }

    pub fn charge(&self) -> Option<&Charge> {
        if let Event::Charge(charge) = &self.event { Some(charge) } else { None }
    }

    /// The payment from a wallet that this entry records, if it records one.
    pub fn wallet_mut(&mut self) -> Option<&mut OnChain> {
        match &mut self.event {
            Event::Charge(charge) => charge.wallet.as_mut(),
            Event::Deposit(deposit) => deposit.wallet.as_mut(),
            _ => None,
        }
    }
}
