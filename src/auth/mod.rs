//! Keys, credentials and who may do what. No I/O.

pub mod keyring;
pub mod pay_token;
pub mod role;
pub mod vault;

pub use keyring::Keyring;
pub use role::{Permission, Role};
pub use vault::Vault;

use aws_lc_rs::hmac;

use crate::digest::Digest;

pub fn hmac_sha256(key: &[u8], message: &[u8]) -> Digest {
    Digest::from_slice(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message).as_ref())
}

/// Compares two secrets in constant time. Their digests are compared, so that both sides have the same length.
pub fn same_secret(a: &str, b: &str) -> bool {
    let Digest(a) = Digest::of(a.as_bytes());
    let Digest(b) = Digest::of(b.as_bytes());
    aws_lc_rs::constant_time::verify_slices_are_equal(&a, &b).is_ok()
}
