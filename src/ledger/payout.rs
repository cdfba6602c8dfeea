//! Money leaving the hub, and the states that it passes through.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::ids::{Account, HubId, PayoutId};
use crate::money::Amount;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PayoutSource {
    /// What the account has earned.
    #[default]
    Earned,
    /// Deposits that were not spent.
    Balance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PayoutRail {
    /// The operator pays by hand and records a reference.
    #[default]
    Manual,
    Usdc,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PayoutState {
    #[default]
    Requested,
    Approved,
    /// A transfer may be on its way. Only the chain can say what happens next.
    Unknown,
    Paid,
    Rejected,
    /// The transfer expired unused.
    Failed,
}

impl PayoutState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Requested => "requested",
            Self::Approved => "approved",
            Self::Unknown => "unknown",
            Self::Paid => "paid",
            Self::Rejected => "rejected",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Payout {
    pub id: PayoutId,
    pub account: Account,
    pub source: PayoutSource,
    pub amount: Amount,
    pub rail: PayoutRail,
    pub destination: String,
    pub state: PayoutState,
    pub reference: Option<String>,
    pub requested_at_ms: i64,
    /// After this, no transfer signed for the payout can land.
    pub valid_before_ms: i64,
    /// It was open in a backup, so it may have been paid since. Only the operator can approve it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_restored: bool,
}

impl Payout {
    /// The nonce of its USDC transfer. It follows from the id, so however often the payout is sent, it is paid once.
    pub fn nonce(&self, hub: &HubId) -> [u8; 32] {
        let Digest(nonce) = Digest::of_parts(&["payout", hub, &self.id]);
        nonce
    }
}
