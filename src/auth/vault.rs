//! Encryption at rest, and identifiers that only this hub can derive.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::hmac_sha256;
use crate::config::Secret;
use crate::digest::Digest;

/// Encrypts and derives with one key. The hub's data key is itself stored encrypted, by a vault made from the hub's
/// secret. So when the secret is rotated, only the data key has to be encrypted again.
pub struct Vault {
    cipher: RandomizedNonceKey,
    deriver: hmac::Key,
}

impl Vault {
    pub fn new(key: &[u8]) -> Self {
        let cipher = RandomizedNonceKey::new(&AES_256_GCM, &hmac_sha256(key, b"stallage encryption").0);
        Self {
            cipher: cipher.expect("a digest is a valid AES-256 key"),
            deriver: hmac::Key::new(hmac::HMAC_SHA256, &hmac_sha256(key, b"stallage derivation").0),
        }
    }

    pub fn of_secret(secret: &Secret) -> Self {
        Self::new(secret.expose().as_bytes())
    }

    /// Encrypts `plain`. The result can be opened only with the same `owner`, so it is useless if copied to another
    /// record.
    pub fn seal(&self, owner: &str, plain: &[u8]) -> String {
        let mut sealed = plain.to_vec();
        let nonce = self.cipher.seal_in_place_append_tag(Aad::from(owner), &mut sealed).expect("the input is small");
        sealed.extend_from_slice(nonce.as_ref());
        BASE64_STANDARD.encode(sealed)
    }

    pub fn open(&self, owner: &str, sealed: &str) -> Option<Vec<u8>> {
        let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
        let (body, nonce) = bytes.split_last_chunk_mut::<NONCE_LEN>()?;
        Some(self.cipher.open_in_place(Nonce::from(&*nonce), Aad::from(owner), body).ok()?.to_vec())
    }

    /// A keyed hash of `parts`: always the same for this vault, and not predictable without its key.
    pub fn derive(&self, parts: &[&str]) -> Digest {
        Digest::from_slice(hmac::sign(&self.deriver, &Digest::of_parts(parts).0).as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::Vault;

    #[test]
    fn sealed_bytes_open_only_with_the_same_key_and_owner() {
        let vault = Vault::new(b"one key");
        let sealed = vault.seal("acme_weather", b"s3cret");
        assert_eq!(vault.open("acme_weather", &sealed), Some(b"s3cret".to_vec()));
        assert!(vault.open("other_weather", &sealed).is_none());
        assert!(Vault::new(b"another key").open("acme_weather", &sealed).is_none());
    }
}
