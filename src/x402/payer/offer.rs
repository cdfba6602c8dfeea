//! Choosing among a challenge's offers, reserving the money, and signing.

use alloy_primitives::{Address, B256};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::money::Amount;
use crate::x402::network::{Asset, chain_id};
use crate::x402::wallet::{Transfer, Wallet};

/// However long a server asks for, a signed payment stays usable no longer than this.
const VALID_MAX_S: i64 = 600;

/// An empty list allows anything, except that without `assets` only the built-in USDC is paid in: an amount means
/// nothing in a token of unknown worth.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub chain_ids: Vec<u64>,
    pub assets: Vec<Address>,
    pub recipients: Vec<Address>,
}

#[derive(Clone, Debug)]
pub struct Offer {
    pub asset: Asset,
    pub recipient: Address,
    pub amount: Amount,
    /// Servers compare it with their own, so it goes back exactly as it came.
    requirement: Value,
}

#[derive(Clone, Debug)]
pub struct SignedPayment {
    pub transfer: Transfer,
    pub is_v1: bool,
    pub payload: Value,
}

impl Policy {
    pub(super) fn choose(&self, challenge: &Value, max_amount: Option<Amount>) -> Option<Offer> {
        let allowed = |offer: &Offer| {
            let is_usdc = || Asset::usdc(offer.asset.chain_id).is_some_and(|usdc| usdc.address == offer.asset.address);
            max_amount.is_none_or(|max| offer.amount <= max)
                && (self.chain_ids.is_empty() || self.chain_ids.contains(&offer.asset.chain_id))
                && (self.recipients.is_empty() || self.recipients.contains(&offer.recipient))
                && if self.assets.is_empty() { is_usdc() } else { self.assets.contains(&offer.asset.address) }
        };
        challenge["accepts"].as_array()?.iter().filter_map(Offer::read).find(allowed)
    }
}

impl Offer {
    fn read(requirement: &Value) -> Option<Self> {
        let text = |name: &str| requirement[name].as_str();
        let extra = &requirement["extra"];
        let is_eip3009 = extra["assetTransferMethod"].as_str().is_none_or(|method| method == "eip3009");
        let is_known_flow = matches!(extra["paymentFlow"].as_str(), None | Some("authorization" | "upfront"));
        (text("scheme")? == "exact" && is_eip3009 && is_known_flow).then_some(())?;
        let asset = Asset {
            chain_id: chain_id(text("network")?)?,
            address: text("asset")?.parse().ok()?,
            name: extra["name"].as_str()?.into(),
            version: extra["version"].as_str()?.into(),
        };
        let amount = Amount::from_atomic(text("amount").or(text("maxAmountRequired"))?)?;
        Some(Self { asset, recipient: text("payTo")?.parse().ok()?, amount, requirement: requirement.clone() })
    }

    pub(super) fn sign(&self, challenge: &Value, wallet: &Wallet, now_ms: i64) -> SignedPayment {
        let valid_s = self.requirement["maxTimeoutSeconds"].as_i64().unwrap_or(60).clamp(1, VALID_MAX_S);
        let transfer = Transfer {
            to: self.recipient,
            amount: self.amount,
            nonce: B256::new(crate::random::value()),
            valid_before_s: now_ms / 1000 + valid_s,
        };
        let authorization = wallet.authorize(&self.asset, &transfer);
        let is_v1 = challenge["x402Version"] == 1;
        let mut payload = if is_v1 {
            json!({ "x402Version": 1, "scheme": "exact", "network": self.requirement["network"], "payload": authorization })
        } else {
            json!({ "x402Version": 2, "accepted": self.requirement, "payload": authorization })
        };
        for echoed in ["resource", "extensions"].into_iter().filter(|name| challenge[name].is_object()) {
            payload[echoed] = challenge[echoed].clone();
        }
        if let Some(Value::Object(info)) = payload.pointer_mut("/extensions/payment-identifier/info")
            && info.get("required") == Some(&Value::Bool(true))
        {
            info.insert("id".into(), const_hex::encode(crate::random::value::<[u8; 16]>()).into());
        }
        SignedPayment { transfer, is_v1, payload }
    }
}

/// Money that several calls, on any threads, spend from.
#[derive(Debug)]
pub struct Budget(Mutex<Amount>);

impl Budget {
    pub fn new(total: Amount) -> Self {
        Self(Mutex::new(total))
    }

    pub fn remaining(&self) -> Amount {
        *self.0.lock()
    }

    pub(super) fn reserve(&self, amount: Amount) -> bool {
        let mut remaining = self.0.lock();
        let covers = *remaining >= amount;
        if covers {
            *remaining += -amount;
        }
        covers
    }

    pub(super) fn release(&self, amount: Amount) {
        *self.0.lock() += amount;
    }
}
