//! The Ed25519 key that signs receipts, statements and pay tokens, and the public keys that verify them.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64URL, Engine};
use serde_json::{Value, json};

use super::hmac_sha256;
use crate::config::Secret;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::json::json_bytes;

/// A public key in base64url, as the `x` of a JWK.
#[derive(Clone, Debug, PartialEq)]
pub struct PublicKey(pub String);

impl PublicKey {
    fn of(pair: &Ed25519KeyPair) -> Self {
        Self(BASE64URL.encode(pair.public_key()))
    }

    /// The fragment of the key's DID URL.
    pub fn fragment(&self) -> String {
        Digest::of(self.0.as_bytes()).hex()[..8].into()
    }
}

pub struct Keyring {
    pair: Ed25519KeyPair,
    pub did: String,
    pub kid: String,
    /// The current key, then those of the other configured secrets. A pay token must be signed by one of these.
    pub accepted: Vec<PublicKey>,
    encoded_header: String,
}

impl Keyring {
    pub fn new(secret: &Secret, others: &[Secret], public_url: &str) -> Self {
        let pair_of = |secret: &Secret| {
            let seed = hmac_sha256(secret.expose().as_bytes(), b"stallage signing");
            Ed25519KeyPair::from_seed_unchecked(&seed.0).expect("a digest is a valid seed")
        };
        let accepted: Vec<_> =
            std::iter::once(secret).chain(others).map(|secret| PublicKey::of(&pair_of(secret))).collect();
        let authority = public_url.split_once("://").map_or(public_url, |(_, authority)| authority);
        let did = format!("did:web:{}", authority.replace(':', "%3A"));
        let kid = format!("{did}#{}", accepted[0].fragment());
        let encoded_header = BASE64URL.encode(json_bytes(&json!({ "alg": "EdDSA", "kid": kid })));
        Self { pair: pair_of(secret), did, kid, accepted, encoded_header }
    }

    /// A compact JWS. Every paid call signs one, so the key is parsed once here and not for each signature, as a JWT
    /// library would.
    pub fn sign(&self, payload: &[u8]) -> String {
        let mut jws = String::with_capacity(self.encoded_header.len() + payload.len() * 4 / 3 + 96);
        jws.push_str(&self.encoded_header);
        jws.push('.');
        BASE64URL.encode_string(payload, &mut jws);
        let signature = self.pair.sign(jws.as_bytes());
        jws.push('.');
        BASE64URL.encode_string(signature, &mut jws);
        jws
    }

    pub fn jwks(&self, published: &[PublicKey]) -> Value {
        json!({ "keys": published.iter().map(|key| self.jwk(key)).collect::<Vec<_>>() })
    }

    pub fn did_document(&self, published: &[PublicKey]) -> Value {
        let jwks: Vec<_> = published.iter().map(|key| self.jwk(key)).collect();
        let method = |jwk: &Value| json!({ "id": jwk["kid"], "type": "JsonWebKey2020", "controller": self.did, "publicKeyJwk": jwk });
        json!({
            "@context": ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/suites/jws-2020/v1"],
            "id": self.did,
            "verificationMethod": jwks.iter().map(method).collect::<Vec<_>>(),
            "assertionMethod": jwks.iter().map(|jwk| &jwk["kid"]).collect::<Vec<_>>(),
        })
    }

    fn jwk(&self, key: &PublicKey) -> Value {
        let kid = format!("{}#{}", self.did, key.fragment());
        json!({ "kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": kid, "x": key.0 })
    }
}

/// The keys in a saved JWKS, DID document or single JWK.
pub fn public_keys_in(document: &Value) -> Vec<PublicKey> {
    match document {
        Value::Object(jwk) if document["crv"] == "Ed25519" => {
            jwk.get("x").and_then(Value::as_str).map(|x| PublicKey(x.into())).into_iter().collect()
        }
        Value::Object(fields) => fields.values().flat_map(public_keys_in).collect(),
        Value::Array(items) => items.iter().flat_map(public_keys_in).collect(),
        _ => Vec::new(),
    }
}

/// The payload of a compact JWS that one of `keys` signed. The header is not trusted to choose key or algorithm.
pub fn verify(jws: &str, keys: &[PublicKey]) -> Result<Value> {
    verified_payload(jws, keys)
        .ok_or_else(|| Error::invalid("The signature is not valid: the content was changed, or another hub signed it."))
}

fn verified_payload(jws: &str, keys: &[PublicKey]) -> Option<Value> {
    let (signed, signature) = jws.trim().rsplit_once('.')?;
    let signature = BASE64URL.decode(signature).ok()?;
    let mut decoded_keys = keys.iter().filter_map(|key| BASE64URL.decode(&key.0).ok());
    if !decoded_keys.any(|key| UnparsedPublicKey::new(&ED25519, &key).verify(signed.as_bytes(), &signature).is_ok()) {
        return None;
    }
    let (_header, payload) = signed.split_once('.')?;
    serde_json::from_slice(&BASE64URL.decode(payload).ok()?).ok()
}
