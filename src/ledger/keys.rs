//! The name of everything in the ledger store. These are part of its format.

use compact_str::CompactString;

use super::batch::{Key, Space};
use crate::digest::Digest;
use crate::ids::{Account, Id, ServiceId, TokenId};

/// Stands for the whole hub where an account's name is expected.
pub const HUB: &str = "*";

fn key(space: Space, parts: &[&str]) -> Key {
    let mut name = CompactString::new(parts[0]);
    for part in &parts[1..] {
        name.push(':');
        name.push_str(part);
    }
    Key(space, name)
}

fn state(parts: &[&str]) -> Key {
    key(Space::State, parts)
}

fn timed(parts: &[&str]) -> Key {
    key(Space::Timed, parts)
}

pub fn balance(account: &Account) -> Key {
    state(&["b", account])
}

pub fn held(account: &Account) -> Key {
    state(&["h", account])
}

pub fn earned(account: &Account) -> Key {
    state(&["e", account])
}

pub fn fees() -> Key {
    state(&["fees"])
}

pub fn open_holds(account: &Account) -> Key {
    state(&["n", account])
}

/// Changes whenever one of the account's tokens does, so one guard covers a cached ancestry of any depth.
pub fn tokens_version(account: &Account) -> Key {
    state(&["v", account])
}

/// An account's name, or [`HUB`].
pub fn stopped(scope: &str) -> Key {
    state(&["x", scope])
}

/// A stop that the account set itself, and so may lift.
pub fn self_stopped(account: &Account) -> Key {
    state(&["z", account])
}

/// Any of these keeps money from leaving the account.
pub fn stops(account: &Account) -> [Key; 3] {
    [stopped(HUB), stopped(account), self_stopped(account)]
}

pub fn token(id: &TokenId) -> Key {
    state(&["t", id])
}

pub fn used_in_total(id: &TokenId) -> Key {
    state(&["u", id])
}

pub fn used_today(id: &TokenId) -> Key {
    state(&["d", id])
}

pub fn used_this_month(id: &TokenId) -> Key {
    state(&["m", id])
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

/// Marks an id as used for ever.
pub fn once(id: &Id) -> Key {
    state(&["o", id])
}

pub fn refunded(charge: &Id) -> Key {
    state(&["r", charge])
}

pub fn payout(id: &Id) -> Key {
    state(&["p", id])
}

pub fn service_in_flight(id: &ServiceId) -> Key {
    state(&["c", id])
}

/// Counters that only slow things down. The journal does not record them, and the audit passes over them.
pub const THROTTLE_PREFIX: &str = "~";

pub fn calls_this_minute(token_or_service: &str) -> Key {
    state(&[THROTTLE_PREFIX, token_or_service])
}

pub fn spent_this_minute(id: &TokenId) -> Key {
    state(&[THROTTLE_PREFIX, "s", id])
}

pub fn keys_today(account: &Account) -> Key {
    state(&[THROTTLE_PREFIX, "k", account])
}

pub fn tokens_today(account: &Account) -> Key {
    state(&[THROTTLE_PREFIX, "t", account])
}

pub fn stored_bytes(account: &Account) -> Key {
    state(&[THROTTLE_PREFIX, "y", account])
}

pub fn hold(id: &Id) -> Key {
    key(Space::Holds, &[id])
}

pub fn claim(key_hash: &Digest) -> Key {
    timed(&["i", &key_hash.hex()[..32]])
}

pub fn reply(charge: &Id) -> Key {
    timed(&["y", charge])
}

pub fn pending_request(charge: &Id) -> Key {
    timed(&["q", charge])
}

pub fn repeats(id: &TokenId, request: &Digest) -> Key {
    timed(&["r", id, &request.hex()[..16]])
}

pub fn approval(id: &Id) -> Key {
    timed(&["a", id])
}

pub fn pass(account: &Account, service: &ServiceId, tool: &str) -> Key {
    timed(&["p", account, service, tool])
}

pub fn sign_in_nonce(nonce: &str) -> Key {
    timed(&["n", nonce])
}
