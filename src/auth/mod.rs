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

/// Compares in constant time.
pub fn same_secret(a: &str, b: &str) -> bool {
    aws_lc_rs::constant_time::verify_slices_are_equal(&Digest::of(a.as_bytes()).0, &Digest::of(b.as_bytes()).0).is_ok()
}
