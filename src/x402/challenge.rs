//! What the hub asks for when a call comes unpaid.

use alloy_primitives::Address;
use serde_json::{Map, Value, json};

use super::TOKEN_SCHEME;
use super::network::Asset;
use crate::error::Error;
use crate::money::Amount;

/// The time that settling may take after the provider has answered.
pub const SETTLE_MARGIN_S: i64 = 30;

/// The extension in which a payer names a payment, as an idempotency key does.
pub const PAYMENT_IDENTIFIER: &str = "payment-identifier";
/// The extension that carries a random value. A v2 client echoes it, and so shows later that a payment is its own.
pub const PAYER_SECRET: &str = "payer-secret";

/// What wallets pay in, and to whom.
pub struct Payee {
    pub asset: Asset,
    pub pay_to: Address,
}

/// What a wallet must sign.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub asset: Asset,
    pub pay_to: Address,
    pub amount: Amount,
    /// How long the work may take, which the authorization must outlast.
    pub work_s: i64,
}

/// The thing being sold.
#[derive(Clone, Debug, Default)]
pub struct Resource {
    pub url: String,
    pub description: String,
}

impl Terms {
    /// Also leaves time for a person to confirm in a wallet.
    fn timeout_s(&self) -> i64 {
        self.work_s + SETTLE_MARGIN_S + 60
    }

    pub fn requirement(&self) -> Value {
        json!({
            "scheme": "exact",
            "network": self.asset.network(),
            "amount": self.amount.atomic(),
            "asset": self.asset.address.to_string(),
            "payTo": self.pay_to.to_string(),
            "maxTimeoutSeconds": self.timeout_s(),
            "extra": { "name": self.asset.name, "version": self.asset.version },
        })
    }

    /// None on a chain that has no v1 name: a v1 client throws on a network that it does not know.
    pub fn v1_requirement(&self, resource: &Resource) -> Option<Value> {
        let mut requirement = self.requirement();
        requirement["network"] = self.asset.v1_network()?.into();
        requirement["maxAmountRequired"] = requirement.as_object_mut()?.shift_remove("amount")?;
        requirement["resource"] = resource.url.as_str().into();
        requirement["description"] = resource.description.as_str().into();
        requirement["mimeType"] = "".into();
        Some(requirement)
    }
}

pub fn token_requirement(network: &str, service: &str, amount: Amount, timeout_s: i64) -> Value {
    json!({
        "scheme": TOKEN_SCHEME,
        "network": network,
        "amount": amount.atomic(),
        "asset": "USDC",
        "payTo": service,
        "maxTimeoutSeconds": timeout_s,
        "extra": { "decimals": 6, "credential": "Authorization: Bearer <pay token>" },
    })
}

#[derive(Clone, Debug)]
pub struct Challenge {
    /// Why payment is asked for, in words for a person or a model.
    pub reason: Error,
    pub resource: Resource,
    /// The requirement of each way to pay, as x402 v2 and v1 write it.
    pub accepts: Vec<Value>,
    pub v1_accepts: Vec<Value>,
    pub extensions: Map<String, Value>,
}

impl Challenge {
    /// One that offers no way to pay yet.
    pub fn new(reason: Error, resource: Resource) -> Self {
        Self { reason, resource, accepts: Vec::new(), v1_accepts: Vec::new(), extensions: Map::new() }
    }

    pub fn v2(&self) -> Value {
        json!({
            "x402Version": 2,
            "error": self.reason.to_string(),
            "resource": { "url": self.resource.url, "description": self.resource.description },
            "accepts": self.accepts,
            "extensions": self.extensions,
        })
    }

    /// The body of a 402. `error` is text in x402, so the error table's fields stand beside it.
    pub fn v1(&self) -> Value {
        json!({
            "x402Version": 1,
            "error": self.reason.to_string(),
            "accepts": self.v1_accepts,
            "code": self.reason.code,
            "retryable": false,
        })
    }
}

pub fn payment_identifier_extension() -> Value {
    let id = json!({ "type": "string", "minLength": 16, "maxLength": 128 });
    let properties = json!({ "required": { "type": "boolean" }, "id": id });
    json!({ "info": { "required": false }, "schema": { "type": "object", "properties": properties, "required": ["required"] } })
}

pub fn payer_secret_extension() -> Value {
    let secret = const_hex::encode(crate::random::value::<[u8; 16]>());
    json!({ "info": { "secret": secret }, "schema": { "type": "object", "required": ["secret"] } })
}
