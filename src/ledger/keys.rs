//! The name of everything in the ledger store. These are part of its format.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::ids::{Account, ApprovalId, EntryId, PayoutId, ServiceId, TokenId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Space {
    /// Balances, tokens and switches: what the journal can rebuild.
    #[serde(rename = "s")]
    State,
    /// Open holds and undelivered results, which are few enough to list.
    #[serde(rename = "h")]
    Holds,
    /// Values that expire.
    #[serde(rename = "t")]
    Timed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "(Space, CompactString)", into = "(Space, CompactString)")]
pub struct Key {
    pub space: Space,
    pub name: CompactString,
}

impl From<(Space, CompactString)> for Key {
    fn from((space, name): (Space, CompactString)) -> Self {
        Self { space, name }
    }
}

impl From<Key> for (Space, CompactString) {
    fn from(Key { space, name }: Key) -> Self {
        (space, name)
    }
}

impl Key {
    pub fn new(space: Space, name: &str) -> Self {
        Self { space, name: name.into() }
    }

    /// Whether its value follows from the journal and the open holds, so that the audit can check it.
    pub fn is_journaled(&self) -> bool {
        !self.name.starts_with(UNJOURNALED)
    }
}

/// Starts the names of rate counters and of copies. The journal does not record them, so a rebuild starts them afresh.
const UNJOURNALED: &str = "~";

/// Some of the keys in one space.
#[derive(Clone, Copy)]
pub enum Selection {
    /// The keys of the state that follow from the journal.
    Journaled,
    StartingWith(Space, &'static str),
}

pub const API_KEY_COPIES: Selection = Selection::StartingWith(Space::State, "~:a:");
pub const REPLIES: Selection = Selection::StartingWith(Space::Timed, "y:");

impl Selection {
    pub fn space(self) -> Space {
        match self {
            Self::Journaled => Space::State,
            Self::StartingWith(space, _) => space,
        }
    }

    /// As Redis and SQLite both write it. The store's own fields start with `#`.
    pub fn glob(self) -> String {
        match self {
            Self::Journaled => format!("[^{UNJOURNALED}#]*"),
            Self::StartingWith(_, prefix) => format!("{prefix}*"),
        }
    }

    pub fn has(self, key: &Key) -> bool {
        key.space == self.space()
            && match self {
                Self::Journaled => key.is_journaled(),
                Self::StartingWith(_, prefix) => key.name.starts_with(prefix),
            }
    }
}

fn key(space: Space, parts: &[&str]) -> Key {
    let mut name = CompactString::new(parts[0]);
    for part in &parts[1..] {
        name.push(':');
        name.push_str(part);
    }
    Key { space, name }
}

fn state(parts: &[&str]) -> Key {
    key(Space::State, parts)
}

fn timed(parts: &[&str]) -> Key {
    key(Space::Timed, parts)
}

/// Read by [`super::funds::Funds`].
pub fn funds(account: &Account) -> Key {
    state(&["b", account])
}

pub fn earned(account: &Account) -> Key {
    state(&["e", account])
}

pub fn fees() -> Key {
    state(&["fees"])
}

/// Changes whenever one of the account's tokens or stops does, so one guard covers a cached lineage of any depth.
pub fn lineage_version(account: &Account) -> Key {
    state(&["v", account])
}

/// An account's name, or [`Account::HUB`].
pub fn stopped(scope: &str) -> Key {
    state(&["x", scope])
}

/// A stop that the account set itself, and so may lift.
pub fn self_stopped(account: &Account) -> Key {
    state(&["z", account])
}

/// Any of these keeps money from leaving the account.
pub fn stops(account: &Account) -> [Key; 3] {
    [stopped(Account::HUB), stopped(account), self_stopped(account)]
}

pub fn token(id: &TokenId) -> Key {
    state(&["t", id])
}

/// A lane for each [`super::allowance::Cap`].
pub fn used(id: &TokenId) -> Key {
    state(&["u", id])
}

pub fn service_revision(id: &ServiceId) -> Key {
    state(&["s", id])
}

pub fn trial_calls(account: &Account, service: &ServiceId) -> Key {
    state(&["f", account, service])
}

pub fn paid_outside_today() -> Key {
    state(&["outside"])
}

/// Marks an id as used.
pub fn once(id: &EntryId) -> Key {
    state(&["o", id])
}

pub fn refunded(charge: &EntryId) -> Key {
    state(&["r", charge])
}

pub fn payout(id: &PayoutId) -> Key {
    state(&["p", id])
}

/// The id of the last entry that retired something. While this stays the same, nothing leaves the store.
pub fn last_retirement() -> Key {
    state(&["retired"])
}

/// A value that leaves the store once it has ended.
pub enum Retirable {
    Token(TokenId),
    /// What a token has spent. It leaves with its token.
    Used,
    Payout,
    /// A used id, or what was refunded of a charge. Only a rare command reads it.
    Record,
}

impl Retirable {
    pub fn of(key: &Key) -> Option<Self> {
        match key.name.split_once(':').filter(|_| key.space == Space::State)? {
            ("t", id) => Some(Self::Token(id.into())),
            ("u", _) => Some(Self::Used),
            ("p", _) => Some(Self::Payout),
            ("o" | "r", _) => Some(Self::Record),
            _ => None,
        }
    }
}

pub fn service_in_flight(id: &ServiceId) -> Key {
    state(&["c", id])
}

pub fn calls_this_minute(token_or_service: &str) -> Key {
    state(&[UNJOURNALED, token_or_service])
}

pub fn spent_this_minute(id: &TokenId) -> Key {
    state(&[UNJOURNALED, "s", id])
}

pub fn keys_today(account: &Account) -> Key {
    state(&[UNJOURNALED, "k", account])
}

pub fn tokens_today(account: &Account) -> Key {
    state(&[UNJOURNALED, "t", account])
}

/// The size of the tokens that the account has made or changed today.
pub fn token_bytes_today(account: &Account) -> Key {
    state(&[UNJOURNALED, "w", account])
}

/// The size of the account's tokens that are in the store.
pub fn token_bytes(account: &Account) -> Key {
    state(&[UNJOURNALED, "b", account])
}

pub fn key_bucket(number: u16) -> Key {
    state(&[UNJOURNALED, "f", &const_hex::encode(number.to_be_bytes())])
}

pub fn stored_bytes(account: &Account) -> Key {
    state(&[UNJOURNALED, "y", account])
}

/// How many records of one kind the account has made. It keeps replicas from passing a limit together.
pub fn records_made(kind: &str, account: &Account) -> Key {
    state(&[UNJOURNALED, "n", kind, account])
}

/// A copy of who holds an API key, by the key's hash, for when the database is away.
pub fn api_key_copy(hash: &str) -> Key {
    state(&[UNJOURNALED, "a", hash])
}

/// The hash in a key that [`api_key_copy`] made.
pub fn hash_of_api_key_copy(key: &Key) -> Option<&str> {
    key.name.strip_prefix(UNJOURNALED)?.strip_prefix(":a:")
}

/// The epoch in which all API keys were last copied.
pub fn api_keys_copied() -> Key {
    state(&[UNJOURNALED, "c", "keys"])
}

/// Keeps a copying run that began earlier from bringing a revoked API key back.
pub fn api_key_revoked(hash: &str) -> Key {
    timed(&["k", hash])
}

/// Why wallet payments cannot settle just now.
pub fn wallet_outage() -> Key {
    timed(&["outage"])
}

/// Keeps replicas from all doing the same background work.
pub fn turn(job: &str) -> Key {
    timed(&["j", job])
}

pub fn delivery_mark(charge: &EntryId) -> Key {
    key(Space::Holds, &["d", charge])
}

/// A repeat is waiting for this call.
pub fn awaited(charge: &EntryId) -> Key {
    timed(&["w", charge])
}

pub fn hold(id: &EntryId) -> Key {
    key(Space::Holds, &[id])
}

pub fn idempotency(key_hash: &Digest) -> Key {
    timed(&["i", &key_hash.hex()[..32]])
}

pub fn reply(charge: &EntryId) -> Key {
    timed(&["y", charge])
}

/// The charge in a key that [`reply`] made.
pub fn charge_of_reply(key: &Key) -> Option<EntryId> {
    key.name.strip_prefix("y:").map(EntryId::from)
}

pub fn pending_request(charge: &EntryId) -> Key {
    timed(&["q", charge])
}

pub fn repeats(id: &TokenId, request: &Digest) -> Key {
    timed(&["r", id, &request.hex()[..16]])
}

pub fn approval(id: &ApprovalId) -> Key {
    timed(&["a", id])
}

pub fn pass(account: &Account, service: &ServiceId, tool: &str) -> Key {
    timed(&["p", account, service, tool])
}

pub fn sign_in_nonce(nonce: &str) -> Key {
    timed(&["n", nonce])
}

/// The calls with no key that this token made with this request, and whose answers it never got.
pub fn abandoned_calls(id: &TokenId, request: &Digest) -> Key {
    timed(&["g", id, &request.hex()[..32]])
}

/// A stream of this service went out to this buyer with no count to charge by.
pub fn uncounted_stream(buyer: &Account, service: &ServiceId, version: u32) -> Key {
    timed(&["u", buyer, service, &version.to_string()])
}

/// What the provider was last told about a reply with no count.
pub fn missing_count(service: &ServiceId) -> Key {
    timed(&["m", service])
}
