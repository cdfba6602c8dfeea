//! An x402 facilitator, which verifies payments and submits them to the chain.

use std::time::Duration;

use aws_lc_rs::signature::Ed25519KeyPair;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderName, HeaderValue, StatusCode};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::config::Secret;
use crate::error::{Error, Result};
use crate::text::shortened;
use crate::upstream::{Client, Failure, Request};
use crate::x402::settlement::{FacilitatorRequest, SettleAnswer};

pub const VERIFY_TIMEOUT: Duration = Duration::from_secs(10);
pub const SETTLE_TIMEOUT: Duration = Duration::from_secs(15);
const ANSWER_MAX_BYTES: usize = 256 << 10;
const QUOTED_MAX_CHARS: usize = 200;

pub struct Facilitator {
    client: Client,
    url: Url,
    credential: Option<Credential>,
}

enum Credential {
    Header(HeaderName, HeaderValue),
    /// Coinbase's facilitator wants a fresh JWT for each request.
    Cdp {
        key_id: String,
        key: EncodingKey,
    },
}

/// Why the facilitator gave no verdict on a payment. Each text is what it said.
#[derive(Debug, PartialEq)]
pub enum NoVerdict {
    /// The request never left, or the facilitator was too busy to read it.
    NotRead,
    /// It will not work for this hub, whatever the payment: the credential is wrong, or the bill is unpaid.
    TurnedAway(String),
    /// It complains of this one request.
    BadRequest(String),
    /// It may have acted on the request.
    Lost,
}

pub enum Verified {
    Valid,
    Invalid { reason: String },
}

impl Credential {
    fn parse(text: &str) -> Option<Self> {
        let (name, value) = text.split_once(':')?;
        if name != "cdp" {
            return Some(Self::Header(name.trim().parse().ok()?, value.trim().parse().ok()?));
        }
        let (key_id, secret) = value.split_once(':')?;
        let pair = Ed25519KeyPair::from_seed_unchecked(BASE64_STANDARD.decode(secret).ok()?.get(..32)?).ok()?;
        Some(Self::Cdp { key_id: key_id.into(), key: EncodingKey::from_ed_der(pair.to_pkcs8v1().ok()?.as_ref()) })
    }

    fn header(&self, request: &Request) -> Option<(HeaderName, HeaderValue)> {
        let (key_id, key) = match self {
            Self::Header(name, value) => return Some((name.clone(), value.clone())),
            Self::Cdp { key_id, key } => (key_id, key),
        };
        let now_s = crate::clock::now_ms() / 1000;
        let nonce = Some(const_hex::encode(crate::random::value::<[u8; 16]>()));
        let header = Header { kid: Some(key_id.clone()), nonce, ..Header::new(Algorithm::EdDSA) };
        let uris = [format!("{} {}{}", request.method, request.url.authority(), request.url.path())];
        let claims =
            json!({ "sub": key_id, "iss": "cdp", "iat": now_s, "nbf": now_s, "exp": now_s + 120, "uris": uris });
        let jwt = jsonwebtoken::encode(&header, &claims, key).ok()?;
        Some((http::header::AUTHORIZATION, format!("Bearer {jwt}").parse().ok()?))
    }
}

impl Facilitator {
    pub fn new(client: Client, url: Url, credential: Option<&Secret>) -> Result<Self> {
        let wrong = || {
            Error::invalid("`STALLAGE_X402_FACILITATOR_AUTH` must be `Header-Name: value` or `cdp:KEY_ID:KEY_SECRET`.")
        };
        let credential = credential.map(|text| Credential::parse(text.expose()).ok_or_else(wrong)).transpose()?;
        Ok(Self { client, url, credential })
    }

    fn url_of(&self, step: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{step}", self.url.path().trim_end_matches('/')));
        url
    }

    /// A verdict may come with any status, so an answer counts if its body has the field `verdict`.
    async fn ask(&self, mut request: Request, verdict: &str, timeout: Duration) -> Result<Value, NoVerdict> {
        let path = request.url.path().to_owned();
        let credential = self.credential.as_ref().and_then(|credential| credential.header(&request));
        request.headers.extend(credential);
        let answer = self.client.fetch(request, ANSWER_MAX_BYTES, timeout).await.map_err(|cause| {
            tracing::warn!(path, %cause, "the facilitator failed");
            if matches!(cause, Failure::Unreachable(_)) { NoVerdict::NotRead } else { NoVerdict::Lost }
        })?;
        let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        if !body[verdict].is_null() {
            return Ok(body);
        }
        let said = what_it_said(answer.status, &body);
        // The caller logs this one, once for each outage.
        if matches!(answer.status.as_u16(), 401..=403) {
            return Err(NoVerdict::TurnedAway(said));
        }
        tracing::warn!(path, cause = said, "the facilitator failed");
        Err(match answer.status.as_u16() {
            429 => NoVerdict::NotRead,
            400 | 413 | 422 => NoVerdict::BadRequest(said),
            _ => NoVerdict::Lost,
        })
    }

    pub async fn verify(&self, request: &FacilitatorRequest) -> Result<Verified, NoVerdict> {
        let answer = self.ask(Request::json(self.url_of("verify"), request), "isValid", VERIFY_TIMEOUT).await?;
        Ok(match answer["isValid"].as_bool().ok_or(NoVerdict::Lost)? {
            true => Verified::Valid,
            false => Verified::Invalid { reason: quoted_reason(answer["invalidReason"].as_str()) },
        })
    }

    pub async fn settle(&self, request: &FacilitatorRequest) -> Result<SettleAnswer, NoVerdict> {
        let answer = self.ask(Request::json(self.url_of("settle"), request), "success", SETTLE_TIMEOUT).await?;
        let answer = SettleAnswer::deserialize(answer).map_err(|_| NoVerdict::Lost)?;
        Ok(SettleAnswer { transaction: answer.sent().map(|hash| shortened(hash, QUOTED_MAX_CHARS)), ..answer })
    }

    /// Whether it settles `exact` payments on this chain.
    pub async fn supports_exact(&self, chain_id: u64) -> Result<bool, NoVerdict> {
        let answer = self.ask(Request::get(self.url_of("supported")), "kinds", VERIFY_TIMEOUT).await?;
        let is_ours =
            |network: &str| network == "eip155:*" || crate::x402::network::chain_id(network) == Some(chain_id);
        let kinds = answer["kinds"].as_array().ok_or(NoVerdict::Lost)?;
        Ok(kinds.iter().any(|kind| kind["scheme"] == "exact" && kind["network"].as_str().is_some_and(is_ours)))
    }
}

fn what_it_said(status: StatusCode, body: &Value) -> String {
    let words: Vec<&str> = ["errorType", "errorMessage", "error", "message"]
        .into_iter()
        .filter_map(|field| body[field].as_str())
        .collect();
    let said = format!("the facilitator answered HTTP {}: {}", status.as_u16(), words.join(", "));
    shortened(said.trim_end_matches([':', ' ', '.']), 2 * QUOTED_MAX_CHARS)
}

pub fn quoted_reason(given: Option<&str>) -> String {
    shortened(given.unwrap_or("the facilitator gave no reason"), QUOTED_MAX_CHARS)
}
