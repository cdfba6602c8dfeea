//! Receipts. They follow from the journal entry alone, so none is stored.

use serde::Serialize;

use super::TOKEN_SCHEME;
use crate::auth::Keyring;
use crate::clock;
use crate::digest::Digest;
use crate::json::json_bytes;
use crate::ledger::{Charge, Entry};
use crate::usage::Used;

pub const MAIN_NETWORK: &str = "stallage:main";
pub const SANDBOX_NETWORK: &str = "stallage:sandbox";

pub struct Issuer {
    pub url: String,
    pub network: &'static str,
    pub keyring: Keyring,
}

/// The short form, for a model to read.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShortReceipt<'a> {
    scheme: &'static str,
    x402_compatible: bool,
    chain: &'a str,
    asset: &'static str,
    amount: crate::money::Amount,
    #[serde(skip_serializing_if = "<[Used]>::is_empty")]
    usage: &'a [Used],
    recipient: &'a str,
    payment_intent_id: &'a str,
    settled_at: String,
    note: &'static str,
}

/// The standard x402 settlement response.
#[derive(Serialize)]
pub struct Settlement<'a> {
    success: bool,
    scheme: &'static str,
    transaction: &'a str,
    pub network: &'a str,
    payer: &'a str,
    amount: String,
    extensions: Extensions,
}

#[derive(Serialize)]
struct Extensions {
    #[serde(rename = "offer-receipt")]
    offer_receipt: Info,
}

#[derive(Serialize)]
struct Info {
    info: Signed,
}

#[derive(Serialize)]
struct Signed {
    receipt: Jws,
}

#[derive(Serialize)]
struct Jws {
    format: &'static str,
    signature: String,
}

/// Fields stand in sorted order, as `offer-receipt` requires.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Payload<'a> {
    amount: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    charge_id: Option<&'a str>,
    issued_at: i64,
    issuer: &'a str,
    network: &'a str,
    payer: &'a str,
    reply_hash: Digest,
    request_hash: Digest,
    resource_url: String,
    service_version: u32,
    transaction: &'a str,
    #[serde(skip_serializing_if = "<[Used]>::is_empty")]
    usage: &'a [Used],
    version: u8,
}

impl Issuer {
    pub fn short<'a>(&'a self, entry: &'a Entry, charge: &'a Charge) -> ShortReceipt<'a> {
        ShortReceipt {
            scheme: if charge.wallet.is_some() { "exact" } else { "stallage-pay-token-v1" },
            x402_compatible: true,
            chain: charge.wallet.as_ref().map_or(self.network, |paid| &paid.network),
            asset: "USDC",
            amount: charge.amount,
            usage: &charge.usage,
            recipient: &charge.service,
            payment_intent_id: &entry.id,
            settled_at: clock::rfc3339(entry.at_ms),
            note: match &charge.wallet {
                Some(_) => "Settled on chain.",
                None if self.network == SANDBOX_NETWORK => "Sandbox: no real money moved.",
                None if charge.trial => "A free trial call.",
                None => "Settled off-chain by the hub.",
            },
        }
    }

    pub fn settlement<'a>(&'a self, entry: &'a Entry, charge: &'a Charge) -> Settlement<'a> {
        let (scheme, network, payer, transaction): (_, &str, &str, &str) = match &charge.wallet {
            Some(paid) => ("exact", &paid.network, &paid.payer, &paid.transaction),
            None => (TOKEN_SCHEME, self.network, &charge.buyer, &entry.id),
        };
        let amount = charge.amount.atomic();
        let payload = Payload {
            amount: &amount,
            charge_id: charge.wallet.as_ref().map(|_| &*entry.id),
            issued_at: entry.at_ms / 1000,
            issuer: &self.url,
            network,
            payer,
            reply_hash: charge.reply_hash,
            request_hash: charge.request_hash,
            resource_url: [&self.url, "/mcp/services/", &charge.service, "#", &charge.tool].concat(),
            service_version: charge.version,
            transaction,
            usage: &charge.usage,
            version: 1,
        };
        let receipt = Jws { format: "jws", signature: self.keyring.sign(&json_bytes(&payload)) };
        let extensions = Extensions { offer_receipt: Info { info: Signed { receipt } } };
        Settlement { success: true, scheme, transaction, network, payer, amount, extensions }
    }
}
