//! A type for each kind of id, so that one cannot be passed where another is meant.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;

use compact_str::{CompactString, format_compact};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::random;

const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// Declares types that are text underneath.
macro_rules! text_types {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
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

        impl TextId for $name {}
    )*};
}

/// Declares ids that the hub generates, each with the prefix that it starts with.
macro_rules! generated_ids {
    ($($(#[$doc:meta])* $name:ident = $prefix:literal,)*) => {
        text_types! { $($(#[$doc])* $name,)* }

        $(impl $name {
            /// A new id. Ids sort by time, so that indexes grow at one end.
            pub fn new(now_ms: i64) -> Self {
                Self(time_ordered($prefix, now_ms))
            }

            /// The same id for the same cause, so that a retry finds the first record.
            pub fn derived(cause: Digest) -> Self {
                Self(encode($prefix, cause.leading_bits(), 20))
            }
        })*
    };
}

/// Any of the types in this file.
pub trait TextId: for<'a> From<&'a str> + Deref<Target = str> {}

text_types! {
    /// An account's name.
    Account,
    /// `<account>_<name>`.
    ServiceId,
    /// A pay token's id, which is the `jti` of its JWT.
    TokenId,
    /// A journal entry's id. Its prefix is an [`EntryKind`]. A hold has the id of the entry that it will become.
    EntryId,
    /// Stripe's id for a dispute or a refund.
    ReversalId,
}

generated_ids! {
    ApprovalId = "apr",
    ChangeId = "log",
    /// A registered OAuth client.
    ClientId = "cli",
    /// One event on its way to one webhook.
    DeliveryId = "msg",
    /// One sending of a console form.
    FormId = "frm",
    /// A person's OAuth consent.
    GrantId = "grt",
    HubId = "hub",
    InvitationId = "inv",
    /// An API key. The key itself is a secret, and is not an id.
    KeyId = "kid",
    LoginId = "ses",
    MemberId = "mem",
    PayoutId = "pay",
    /// One running process of a hub.
    ReplicaId = "rep",
    RevisionId = "rev",
    WebhookId = "whk",
    /// One connection that writes to Redis.
    WriterId = "wtr",
}

#[derive(Clone, Copy, Debug)]
pub enum EntryKind {
    Charge,
    Chargeback,
    /// A card payment that Stripe is asked to take, which is never journaled under this id.
    Checkout,
    Correction,
    Deposit,
    Refund,
    /// An entry that moves no money.
    Event,
    /// A provider's test call, which is never journaled.
    Test,
}

impl EntryKind {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Charge => "chg",
            Self::Chargeback => "cbk",
            Self::Checkout => "cko",
            Self::Correction => "cor",
            Self::Deposit => "dep",
            Self::Refund => "ref",
            Self::Event => "evt",
            Self::Test => "test",
        }
    }
}

impl EntryId {
    pub fn new(kind: EntryKind, now_ms: i64) -> Self {
        Self(time_ordered(kind.prefix(), now_ms))
    }

    /// The time in an id that [`Self::new`] made.
    pub fn began_at_ms(&self) -> i64 {
        let digits = self.bytes().skip_while(|byte| *byte != b'_').skip(1).take(9);
        digits.fold(0, |time, digit| time << 5 | ALPHABET.iter().position(|known| *known == digit).unwrap_or(0) as i64)
    }

    /// The same id for the same cause, so that the entry is recorded only once.
    pub fn derived(kind: EntryKind, cause: Digest) -> Self {
        Self(encode(kind.prefix(), cause.leading_bits(), 20))
    }
}

impl Account {
    /// Stands for the whole hub where an account is expected: in a stop, and as the operators' team.
    pub const HUB: &str = "*";

    pub fn hub() -> Self {
        Self::HUB.into()
    }

    pub fn is_hub(&self) -> bool {
        self.0 == Self::HUB
    }

    pub fn parse(name: &str) -> Result<Self> {
        let is_legal = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        if !is_legal || !(2..=24).contains(&name.len()) {
            let problem =
                format!(": `{name}` is not an account name. Use 2 to 24 lower-case letters, digits or hyphens.");
            return Err(Error::of_field("name", problem));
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

    /// The name of the account that sells the service.
    pub fn provider(&self) -> &str {
        self.split('_').next().unwrap_or_default()
    }

    pub fn account(&self) -> Account {
        self.provider().into()
    }
}

impl TokenId {
    pub fn random() -> Self {
        Self(encode("tok", random::value(), 16))
    }

    pub fn derived(cause: Digest) -> Self {
        Self(encode("tok", cause.leading_bits(), 16))
    }
}

/// A bearer secret of 250 bits.
pub fn random_secret(prefix: &str) -> String {
    format!("{}{}", encode(prefix, random::value(), 25), &encode("", random::value(), 25)[1..])
}

/// The time in the high bits, then 55 random bits.
fn time_ordered(prefix: &str, now_ms: i64) -> CompactString {
    encode(prefix, (now_ms as u128) << 55 | u128::from(random::value::<u64>() >> 9), 20)
}

fn encode(prefix: &str, bits: u128, length: u32) -> CompactString {
    let mut id = CompactString::new(prefix);
    id.push('_');
    for place in (0..length).rev() {
        id.push(ALPHABET[(bits >> (5 * place)) as usize % 32].into());
    }
    id
}
