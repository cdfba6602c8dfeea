//! A wallet's `exact` payment, in either version, checked against our own terms.

use alloy_primitives::Address;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::challenge::{PAYER_SECRET, PAYMENT_IDENTIFIER, Resource, SETTLE_MARGIN_S, Terms};
use super::network::chain_id;
use super::settlement::{FacilitatorRequest, ParsedAuthorization, PaymentPayload, SignedTransfer};
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::json::json_value;
use crate::ledger::idempotency::IdempotencyKey;

const FIELD_MAX_BYTES: usize = 100;
/// A smart wallet's signature can carry the call that deploys it.
const SIGNATURE_MAX_BYTES: usize = 16 << 10;
/// A secret or a key that is shorter than this could be guessed, so it does not show who the payer is.
pub const UNGUESSABLE_MIN_CHARS: usize = 16;

#[derive(Clone, Debug)]
pub struct ExactPayment {
    pub authorization: ParsedAuthorization,
    /// The id of the `payment-identifier` extension.
    identifier: Option<String>,
    /// The challenge's random value, if the client echoed it. The chain never sees it.
    secret: Option<String>,
    is_v1: bool,
    chain_id: u64,
    asset: Option<Address>,
    /// Only what was signed is kept, since the payment goes into the journal.
    signed: SignedTransfer,
}

pub fn refused(cause: impl std::fmt::Display) -> Error {
    Error::uncharged(Code::PaymentInvalid, format!("The payment was refused: {cause}."))
}

/// The scheme of a payment in x402 v1 or v2.
pub fn scheme_of(sent: &Value) -> Option<&str> {
    match sent["x402Version"].as_u64()? {
        1 => sent["scheme"].as_str(),
        2 => sent["accepted"]["scheme"].as_str(),
        _ => None,
    }
}

fn is_legal_identifier(id: &str) -> bool {
    (UNGUESSABLE_MIN_CHARS..=128).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

impl ExactPayment {
    pub fn parse(sent: &Value) -> Result<Self> {
        let is_v1 = sent["x402Version"] == 1;
        let chosen = if is_v1 { sent } else { &sent["accepted"] };
        if scheme_of(sent) != Some("exact") {
            return Err(refused("its scheme is not `exact`"));
        }
        let identifier = sent["extensions"][PAYMENT_IDENTIFIER]["info"]["id"].as_str();
        if !identifier.is_none_or(is_legal_identifier) {
            let message = "A payment identifier takes 16 to 128 letters, digits, `-` or `_`.";
            return Err(Error::uncharged(Code::InvalidArguments, message));
        }
        let secret = sent["extensions"][PAYER_SECRET]["info"]["secret"].as_str();
        let is_within_limits = |signed: &SignedTransfer| {
            signed.signature.len() <= SIGNATURE_MAX_BYTES
                && signed.authorization.fields().iter().all(|field| field.len() <= FIELD_MAX_BYTES)
        };
        let parsed = || {
            let signed = SignedTransfer::deserialize(&sent["payload"]).ok().filter(is_within_limits)?;
            Some(Self {
                authorization: signed.authorization.parse()?,
                identifier: identifier.map(str::to_owned),
                secret: secret.filter(|secret| secret.len() >= UNGUESSABLE_MIN_CHARS).map(str::to_owned),
                is_v1,
                chain_id: chain_id(chosen["network"].as_str()?).unwrap_or_default(),
                asset: if is_v1 { None } else { Some(chosen["asset"].as_str()?.parse().ok()?) },
                signed,
            })
        };
        parsed().ok_or_else(|| refused("it is not a well-formed EIP-3009 authorization"))
    }

    pub fn check(&self, terms: &Terms, now_ms: i64) -> Result<()> {
        let ParsedAuthorization { to, value, valid_after_s, valid_before_s, .. } = self.authorization;
        let now_s = now_ms / 1000;
        let needed_s = terms.work_s + SETTLE_MARGIN_S;
        Err(refused(if self.chain_id != terms.asset.chain_id {
            format!("it is for another network than {}", terms.asset.network())
        } else if self.asset.is_some_and(|asset| asset != terms.asset.address) {
            format!("it is in another asset than {}", terms.asset.address)
        } else if to != terms.pay_to {
            format!("it is to another recipient than {}", terms.pay_to)
        } else if value != Some(terms.amount) {
            format!("its amount is not {}", terms.amount.atomic())
        } else if valid_before_s < now_s + needed_s {
            format!("it expires too soon; the call and its settlement need {needed_s} seconds")
        } else if valid_after_s > now_s + 5 {
            "it is not valid yet".into()
        } else {
            return Ok(());
        }))
    }

    pub fn has_secret(&self) -> bool {
        self.secret.is_some()
    }

    /// The payer's own idempotency key: the payment's identifier or, failing that, the one that came with the request.
    pub fn own_key<'a>(&'a self, requests_key: Option<&'a str>) -> Option<&'a str> {
        self.identifier.as_deref().or(requests_key)
    }

    /// The nonce as a key, and then the payer's own key if there is one.
    ///
    /// A repeat is told by its payer and nonce. It counts as the same request only if it has the same signature and the
    /// same secret, so a payment that was copied from the chain gets a conflict.
    pub fn keys(&self, request: Digest, requests_key: Option<&str>) -> Vec<IdempotencyKey> {
        let owner = format!("{} {}", self.chain_id, self.authorization.from);
        let request_hex = request.hex();
        let signed_hex = Digest::of_json(&json_value(&self.signed)).hex();
        let parts: Vec<&str> =
            [&request_hex, &signed_hex].into_iter().chain(&self.secret).map(String::as_str).collect();
        let nonce = IdempotencyKey::new(
            &format!("nonce {owner}"),
            &self.authorization.nonce.to_string(),
            Digest::of_parts(&parts),
        );
        let own = self.own_key(requests_key).map(|key| IdempotencyKey::new(&owner, key, request));
        std::iter::once(nonce).chain(own).collect()
    }

    /// The requirement in it is ours, never the client's copy.
    pub fn for_facilitator(&self, terms: &Terms, resource: &Resource) -> FacilitatorRequest {
        let Some(requirement) = self.is_v1.then(|| terms.v1_requirement(resource)).flatten() else {
            return facilitator_request(self.signed.clone(), terms, resource);
        };
        let accepted = Map::from_iter([
            ("x402Version".into(), 1.into()),
            ("scheme".into(), "exact".into()),
            ("network".into(), requirement["network"].clone()),
        ]);
        let payment_payload = PaymentPayload { accepted, payload: self.signed.clone() };
        FacilitatorRequest { x402_version: 1, payment_payload, payment_requirements: requirement }
    }
}

pub fn facilitator_request(signed: SignedTransfer, terms: &Terms, resource: &Resource) -> FacilitatorRequest {
    let requirement = terms.requirement();
    let accepted = Map::from_iter([
        ("x402Version".into(), 2.into()),
        ("resource".into(), json!({ "url": resource.url })),
        ("accepted".into(), requirement.clone()),
    ]);
    let payment_payload = PaymentPayload { accepted, payload: signed };
    FacilitatorRequest { x402_version: 2, payment_payload, payment_requirements: requirement }
}
