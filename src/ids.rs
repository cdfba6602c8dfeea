//! Typed ids and names.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;

use compact_str::{CompactString, format_compact};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error::{Error, Result};

const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

macro_rules! text_types {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(CompactString);

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str(&self.0)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": "string" })
            }
        }
    )*};
}

text_types! {
    /// A tenant's name.
    Account,
    /// `<account>_<name>`.
    ServiceId,
    /// A pay token's id, which is the `jti` of its JWT.
    TokenId,
    /// The id of a journal entry or another record, with a prefix that says which: `chg_`, `dep_`...
    Id
}

impl Account {
    pub fn parse(name: &str) -> Result<Self> {
        let legal = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        if !legal || !(2..=24).contains(&name.len()) {
            return Err(Error::invalid(format!(
                "`name`: `{name}` is not an account name. Use 2 to 24 lower-case letters, digits or hyphens."
            )));
        }
        Ok(name.into())
    }

    /// The account that holds a wallet's balance.
    pub fn of_wallet(address: &str) -> Self {
        Self(format_compact!("w-{}", &Digest::of(address.to_ascii_lowercase().as_bytes()).hex()[..22]))
    }

    pub fn is_wallet(&self) -> bool {
        self.len() == 24 && self.strip_prefix("w-").is_some_and(|rest| rest.bytes().all(|b| b.is_ascii_hexdigit()))
    }
}

impl ServiceId {
    pub fn new(account: &Account, name: &str) -> Self {
        Self(format_compact!("{account}_{name}"))
    }

    pub fn account(&self) -> Account {
        self.split('_').next().unwrap_or_default().into()
    }
}

impl TokenId {
    pub fn random() -> Self {
        Self(encode("tok", rand::random(), 16))
    }

    pub fn derived(digest: Digest) -> Self {
        Self(encode("tok", digest.leading_bits(), 16))
    }
}

impl Id {
    /// Ids sort by time, so that indexes grow at one end.
    pub fn new(prefix: &str, now_ms: i64) -> Self {
        Self(encode(prefix, (now_ms as u128) << 55 | u128::from(rand::random::<u64>() >> 9), 20))
    }

    /// The same id for the same cause, so that a repeat finds the first record.
    pub fn derived(prefix: &str, digest: Digest) -> Self {
        Self(encode(prefix, digest.leading_bits(), 20))
    }
}

/// A bearer secret of 250 bits.
pub fn random_secret(prefix: &str) -> String {
    format!("{}{}", encode(prefix, rand::random(), 25), &encode("", rand::random(), 25)[1..])
}

fn encode(prefix: &str, bits: u128, length: u32) -> CompactString {
    let mut id = CompactString::new(prefix);
    id.push('_');
    for place in (0..length).rev() {
        id.push(ALPHABET[(bits >> (5 * place)) as usize % 32].into());
    }
    id
}
