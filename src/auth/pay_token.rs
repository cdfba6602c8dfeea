//! The JWT of a pay token. It says only which token it is; the limits live in the store.

use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::{Deserialize, Serialize};

use super::Keyring;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, TokenId};
use crate::json::json_bytes;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    pub sub: Account,
    pub jti: TokenId,
    pub exp: i64,
}

#[derive(Serialize)]
struct Issued<'a> {
    iss: &'a str,
    aud: &'a str,
    #[serde(flatten)]
    claims: &'a Claims,
}

/// `audience` names the hub's books rather than its URL, so tokens survive a move to another address.
pub fn issue(claims: &Claims, issuer: &str, audience: &str, keyring: &Keyring) -> String {
    keyring.sign(&json_bytes(&Issued { iss: issuer, aud: audience, claims }))
}

/// Checks the signature and the audience. Expiry is left to [`Claims::check_unexpired`], so the result can be cached.
pub fn verify(jwt: &str, audience: &str, keyring: &Keyring) -> Result<Claims> {
    let mut validation = Validation::new(Algorithm::EdDSA);
    validation.set_audience(&[audience]);
    validation.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
    validation.validate_exp = false;
    let keys = keyring.accepted.iter().filter_map(|key| DecodingKey::from_ed_components(&key.0).ok());
    keys.into_iter()
        .find_map(|key| jsonwebtoken::decode(jwt, &key, &validation).ok())
        .map(|data| data.claims)
        .ok_or_else(|| {
            let message = "The bearer is not a pay token of this hub. Make one with `stallage token create`.";
            Error::uncharged(Code::Unauthorized, message)
        })
}

impl Claims {
    pub fn check_unexpired(&self, now_ms: i64) -> Result<()> {
        if self.exp.saturating_mul(1000) <= now_ms {
            return Err(Error::uncharged(Code::Unauthorized, "The pay token has expired. Ask for a new one."));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Secret;

    const HUB_URL: &str = "https://hub.example.com";

    fn claims() -> Claims {
        Claims { sub: Account::from("acme"), jti: TokenId::from("tok_1"), exp: 10 }
    }

    #[test]
    fn a_token_is_valid_for_its_audience_while_its_secret_is_configured() {
        let old = Keyring::new(&Secret::new("old"), &[], HUB_URL);
        let rotating = Keyring::new(&Secret::new("new"), &[Secret::new("old")], HUB_URL);
        let rotated = Keyring::new(&Secret::new("new"), &[], HUB_URL);
        let jwt = issue(&claims(), HUB_URL, "books", &old);
        assert_eq!(verify(&jwt, "books", &rotating).unwrap(), claims());
        assert!(verify(&jwt, "other books", &rotating).is_err());
        assert!(verify(&jwt, "books", &rotated).is_err());
    }

    #[test]
    fn a_token_is_refused_from_the_instant_it_expires() {
        assert!(claims().check_unexpired(9_999).is_ok());
        assert!(claims().check_unexpired(10_000).is_err());
    }
}
