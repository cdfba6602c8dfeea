//! Who this hub is: its id, its URL, and the keys with which it signs, verifies and encrypts.

use quick_cache::sync::Cache;

use crate::auth::Vault;
use crate::auth::keyring::PublicKey;
use crate::auth::pay_token::{self, Claims};
use crate::digest::Digest;
use crate::error::Result;
use crate::ids::HubId;
use crate::ledger::Token;
use crate::x402::receipt::{Issuer, SANDBOX_NETWORK};

const VERIFIED_TOKENS_MAX: usize = 250_000;

pub struct Identity {
    pub hub_id: HubId,
    pub issuer: Issuer,
    /// Every key that has ever signed a receipt here, the current one first.
    pub published_keys: Vec<PublicKey>,
    pub vault: Vault,
    /// Pay tokens whose signature has been checked, which costs more than the rest of a call.
    verified: Cache<Digest, Claims>,
}

impl Identity {
    pub fn new(hub_id: HubId, issuer: Issuer, published_keys: Vec<PublicKey>, vault: Vault) -> Self {
        Self { hub_id, issuer, published_keys, vault, verified: Cache::new(VERIFIED_TOKENS_MAX) }
    }

    pub fn url(&self) -> &str {
        &self.issuer.url
    }

    pub fn is_sandbox(&self) -> bool {
        self.issuer.network == SANDBOX_NETWORK
    }

    /// What a provider knows a buyer as. It differs from provider to provider.
    pub fn pseudonym(&self, provider: &str, buyer: &str) -> String {
        let Digest(bytes) = self.vault.derive(&["buyer", provider, buyer]);
        const_hex::encode(&bytes[..16])
    }

    /// A JWT for the token that expires at `expires_at_ms`, or with the token if that is sooner.
    pub fn issue_jwt(&self, token: &Token, expires_at_ms: i64) -> String {
        let exp = (expires_at_ms.min(token.expires_at_ms) + 999) / 1000;
        let claims = Claims { sub: token.account.clone(), jti: token.id.clone(), exp };
        pay_token::issue(&claims, self.url(), &self.hub_id, &self.issuer.keyring)
    }

    pub fn verify_jwt(&self, jwt: &str, now_ms: i64) -> Result<Claims> {
        let verify = || pay_token::verify(jwt, &self.hub_id, &self.issuer.keyring);
        let claims = self.verified.get_or_insert_with(&Digest::of(jwt.as_bytes()), verify)?;
        claims.check_unexpired(now_ms)?;
        Ok(claims)
    }
}
