//! The x402 wire: challenges, payments, receipts and sign-in, and the one payer. No I/O.

pub mod challenge;
pub mod network;
pub mod payer;
pub mod payment;
pub mod receipt;
pub mod settlement;
pub mod sign_in;
pub mod upstream_challenge;
pub mod wallet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use serde_json::Value;

use crate::json::json_bytes;

/// The scheme under which a pay token pays.
pub const TOKEN_SCHEME: &str = "batch-settlement";

pub mod header {
    pub const CHALLENGE: &str = "payment-required";
    pub const PAYMENT: &str = "payment-signature";
    pub const PAYMENT_V1: &str = "x-payment";
    pub const SETTLEMENT: &str = "payment-response";
    pub const SETTLEMENT_V1: &str = "x-payment-response";
    pub const SIGN_IN: &str = "sign-in-with-x";
}

/// Keys of MCP's `_meta`.
pub mod meta {
    pub const PREFIX: &str = "x402/";
    pub const PAYMENT: &str = "x402/payment";
    pub const SETTLEMENT: &str = "x402/payment-response";
    pub const SIGN_IN: &str = "x402/sign-in-with-x";
}

pub fn to_header(value: &impl serde::Serialize) -> String {
    BASE64.encode(json_bytes(value))
}

pub fn from_header(text: &[u8]) -> Option<Value> {
    serde_json::from_slice(&BASE64.decode(text.trim_ascii()).ok()?).ok().filter(Value::is_object)
}
