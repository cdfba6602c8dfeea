//! The body of a request to a facilitator, and what its answer to `/settle` proves.

use alloy_primitives::{Address, B256};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::money::Amount;

/// Reasons that a facilitator gives only while it checks a payment, before it has sent any transaction. The names are
/// those of the x402 specification, and of the official and Coinbase facilitators.
const GIVEN_ONLY_BEFORE_SENDING: [&str; 23] = [
    "insufficient_funds",
    "invalid_exact_evm_authorization_value",
    "invalid_exact_evm_eip3009_not_supported",
    "invalid_exact_evm_missing_eip712_domain",
    "invalid_exact_evm_network_mismatch",
    "invalid_exact_evm_payload_authorization_value",
    "invalid_exact_evm_payload_authorization_value_mismatch",
    "invalid_exact_evm_payload_recipient_mismatch",
    "invalid_exact_evm_payload_signature",
    "invalid_exact_evm_payload_signature_address",
    "invalid_exact_evm_payload_undeployed_smart_wallet",
    "invalid_exact_evm_recipient_mismatch",
    "invalid_exact_evm_scheme",
    "invalid_exact_evm_token_name_mismatch",
    "invalid_exact_evm_token_version_mismatch",
    "invalid_exact_evm_transaction_simulation_failed",
    "invalid_network",
    "invalid_payment_requirements",
    "invalid_scheme",
    "invalid_x402_version",
    "kyt_risk_detected",
    "unsupported_payload_type",
    "unsupported_scheme",
];

/// The official facilitator gives these while it checks a payment. It also picks them from the words of an error that
/// was thrown while it sent the transaction, and then it passes that error on as `errorMessage`.
const GIVEN_BEFORE_SENDING_UNLESS_THROWN: [&str; 4] = [
    "invalid_exact_evm_insufficient_balance",
    "invalid_exact_evm_payload_authorization_valid_after",
    "invalid_exact_evm_payload_authorization_valid_before",
    "invalid_exact_evm_signature",
];

/// A facilitator's answer to `/settle`. A server passes the same fields on to its payer.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SettleAnswer {
    pub success: bool,
    pub error_reason: Option<String>,
    pub error_message: Option<String>,
    pub transaction: Option<String>,
}

impl SettleAnswer {
    /// The transaction that the facilitator sent, if it names one.
    pub fn sent(&self) -> Option<&str> {
        self.transaction.as_deref().filter(|hash| !hash.is_empty())
    }

    /// Whether the facilitator says that the token refused the transfer for lack of funds. Only the chain can confirm it.
    pub fn says_the_wallet_is_short(&self) -> bool {
        self.error_reason.as_deref() == Some("invalid_exact_evm_insufficient_balance")
    }

    /// Whether this attempt certainly moved no money, and never will. Any other failure may hide a transfer.
    pub fn is_certain_refusal(&self) -> bool {
        let reason = self.error_reason.as_deref().unwrap_or_default();
        let was_thrown = self.error_message.as_ref().is_some_and(|message| !message.is_empty());
        let is_before_sending = GIVEN_ONLY_BEFORE_SENDING.contains(&reason)
            || GIVEN_BEFORE_SENDING_UNLESS_THROWN.contains(&reason) && !was_thrown;
        !self.success && self.sent().is_none() && is_before_sending
    }
}

/// What `/verify` and `/settle` are sent. It is also the intent that the journal keeps.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FacilitatorRequest {
    pub x402_version: u8,
    pub payment_payload: PaymentPayload,
    pub payment_requirements: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PaymentPayload {
    /// The fields that say what was accepted, which differ between the versions of x402.
    #[serde(flatten)]
    pub accepted: Map<String, Value>,
    pub payload: SignedTransfer,
}

/// An EIP-3009 authorization with its signature.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignedTransfer {
    pub signature: String,
    pub authorization: Authorization,
}

/// Each field is kept as the payer wrote it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authorization {
    pub from: String,
    pub to: String,
    pub value: String,
    pub valid_after: String,
    pub valid_before: String,
    pub nonce: String,
}

/// The same fields, as their types.
#[derive(Clone, Debug)]
pub struct ParsedAuthorization {
    pub from: Address,
    pub to: Address,
    /// Nothing if it is no amount that the hub could ask for.
    pub value: Option<Amount>,
    pub valid_after_s: i64,
    pub valid_before_s: i64,
    pub nonce: B256,
}

impl Authorization {
    pub fn fields(&self) -> [&str; 6] {
        [&self.from, &self.to, &self.value, &self.valid_after, &self.valid_before, &self.nonce]
    }

    pub fn parse(&self) -> Option<ParsedAuthorization> {
        // A time too large to hold is as good as never.
        let seconds = |text: &str| Some(text.parse::<alloy_primitives::U256>().ok()?.saturating_to());
        Some(ParsedAuthorization {
            from: self.from.parse().ok()?,
            to: self.to.parse().ok()?,
            value: Amount::from_atomic(&self.value),
            valid_after_s: seconds(&self.valid_after)?,
            valid_before_s: seconds(&self.valid_before)?,
            nonce: self.nonce.parse().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::SettleAnswer;

    fn failure(reason: &str, message: Option<&str>, transaction: &str) -> SettleAnswer {
        SettleAnswer {
            success: false,
            error_reason: Some(reason.into()),
            error_message: message.map(Into::into),
            transaction: Some(transaction.into()),
        }
    }

    #[test]
    fn only_a_listed_reason_with_no_transaction_is_a_certain_refusal() {
        assert!(failure("insufficient_funds", Some("The request timed out."), "").is_certain_refusal());
        assert!(failure("invalid_exact_evm_signature", None, "").is_certain_refusal());

        assert!(!failure("insufficient_funds", None, "0xab").is_certain_refusal());
        assert!(!failure("invalid_exact_evm_signature", Some("invalid signature"), "").is_certain_refusal());
        assert!(!failure("invalid_exact_evm_nonce_already_used", None, "").is_certain_refusal());
        assert!(!failure("invalid_exact_evm_transaction_failed", None, "").is_certain_refusal());
        assert!(!failure("its own reason: insufficient_funds", None, "").is_certain_refusal());
    }
}
