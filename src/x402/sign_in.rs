//! Sign-In-With-X for EVM wallets: the challenge, the proof, and checking it.

use alloy_primitives::Address;
use serde_json::{Value, json};

use super::network::chain_id;
use super::wallet::{Wallet, signer_of};
use crate::auth::{Vault, same_secret};
use crate::clock::{self, MINUTE_MS};
use crate::error::{Code, Error, Result};

pub const EXTENSION: &str = "sign-in-with-x";
pub const VALID_FOR_MS: i64 = 5 * MINUTE_MS;
const STATEMENT: &str = "Sign in to this Stallage hub. This does not spend money.";

/// The host and port of a URL.
pub fn domain_of(uri: &str) -> Option<String> {
    url::Url::parse(uri).ok().filter(|url| matches!(url.scheme(), "http" | "https")).map(|url| url.authority().into())
}

/// The nonce vouches for its own challenge, so an anonymous request writes nothing. It is stored once it is used.
fn nonce(salt: &str, uri: &str, issued_at: &str, vault: &Vault) -> String {
    format!("{salt}{}", &vault.derive(&["sign-in", salt, uri, issued_at]).hex()[..20])
}

pub fn challenge(uri: &str, network: &str, vault: &Vault, now_ms: i64) -> Value {
    let issued_at = clock::rfc3339(now_ms);
    let fields = ["domain", "address", "uri", "version", "chainId", "type", "nonce", "issuedAt", "signature"];
    json!({
        "info": {
            "domain": domain_of(uri),
            "uri": uri,
            "version": "1",
            "nonce": nonce(&const_hex::encode(crate::random::value::<[u8; 6]>()), uri, &issued_at, vault),
            "issuedAt": issued_at,
            "expirationTime": clock::rfc3339(now_ms + VALID_FOR_MS),
            "statement": STATEMENT,
        },
        "supportedChains": [{ "chainId": network, "type": "eip191" }],
        "schema": { "type": "object", "required": fields },
    })
}

/// The EIP-4361 text. A line break in a field could forge other fields, so it gives none.
fn message(proof: &Value) -> Option<String> {
    let field = |name: &str| proof[name].as_str();
    let resources: Vec<&str> = proof["resources"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let all_text = proof.as_object()?.values().filter_map(Value::as_str).chain(resources.iter().copied());
    if all_text.into_iter().any(|text| text.contains(['\n', '\r'])) {
        return None;
    }
    let address: Address = field("address")?.parse().ok()?;
    let statement = field("statement").map(|statement| format!("{statement}\n")).unwrap_or_default();
    let mut text = format!(
        "{} wants you to sign in with your Ethereum account:\n{address}\n\n{statement}\nURI: {}\nVersion: {}\nChain ID: {}\nNonce: {}\nIssued At: {}",
        field("domain")?,
        field("uri")?,
        field("version")?,
        chain_id(field("chainId")?)?,
        field("nonce")?,
        field("issuedAt")?
    );
    for (label, name) in
        [("Expiration Time", "expirationTime"), ("Not Before", "notBefore"), ("Request ID", "requestId")]
    {
        text.extend(field(name).map(|value| format!("\n{label}: {value}")));
    }
    if !resources.is_empty() {
        text.push_str(&format!("\nResources:\n- {}", resources.join("\n- ")));
    }
    Some(text)
}

/// The header value that answers a challenge's extension, if it names a chain that the wallet can sign for.
pub fn prove(extension: &Value, wallet: &Wallet) -> Option<String> {
    let chain = extension["supportedChains"].as_array()?.iter().find(|chain| chain["type"] == "eip191")?;
    let mut proof = extension["info"].as_object().cloned().map(Value::Object)?;
    proof["address"] = wallet.address.to_string().into();
    proof["chainId"] = chain["chainId"].clone();
    proof["type"] = "eip191".into();
    proof["signature"] = wallet.sign_message(&message(&proof)?).into();
    Some(super::to_header(&proof))
}

/// An answer to one of this hub's challenges. Its signature has yet to be checked.
pub struct Proof {
    pub address: Address,
    /// The caller must see to it that this is used once.
    pub nonce: String,
    pub message: String,
    pub signature: Vec<u8>,
}

impl Proof {
    /// False for a contract wallet, which has no key of its own. Only the chain can check that one's signature.
    pub fn is_signed_by_its_key(&self) -> bool {
        signer_of(&self.message, &self.signature) == Some(self.address)
    }
}

/// Reads a proof, if it answers a challenge that this hub issued for `uri`.
pub fn read(header: &str, uri: &str, vault: &Vault, now_ms: i64) -> Result<Proof> {
    let proof = super::from_header(header.as_bytes()).ok_or_else(|| refused("it is not base64 JSON"))?;
    let field = |name: &str| proof[name].as_str().unwrap_or_default();
    let salt = field("nonce").get(..12).unwrap_or_default();
    if field("uri") != uri || Some(field("domain")) != domain_of(uri).as_deref() {
        return Err(refused("it is for another domain or URI"));
    }
    if !same_secret(field("nonce"), &nonce(salt, uri, field("issuedAt"), vault)) {
        return Err(refused("this hub did not issue its nonce"));
    }
    if clock::parse(field("issuedAt")).is_none_or(|issued_ms| issued_ms + VALID_FOR_MS <= now_ms) {
        return Err(refused("it has expired"));
    }
    Ok(Proof {
        address: field("address").parse().map_err(|_| wrong_signature())?,
        nonce: field("nonce").into(),
        message: message(&proof).ok_or_else(wrong_signature)?,
        signature: const_hex::decode(field("signature")).map_err(|_| wrong_signature())?,
    })
}

pub fn wrong_signature() -> Error {
    refused("the signature is not the address's")
}

pub fn refused(cause: &str) -> Error {
    Error::uncharged(Code::PaymentInvalid, format!("The sign-in was refused: {cause}. Sign the new challenge."))
}
