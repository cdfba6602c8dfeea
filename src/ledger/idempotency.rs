//! Idempotency keys. A key ties one request to one outcome, so that a retry is never a second purchase. A wallet's
//! nonce is used as a key too.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::batch::Op;
use super::key_filter::ShortHash;
use super::keys::{self, Key};
use crate::clock::{DAY_MS, MINUTE_MS};
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ids::EntryId;
use crate::json::{decode, encode};

pub const OUTCOME_KEPT_MS: i64 = DAY_MS;
/// How long the store has the whole record of a key that was charged. A later repeat needs the database.
const RECORD_KEPT_MS: i64 = 2 * MINUTE_MS;
/// Long enough for the repeats that were waiting on the call to read why it failed.
pub const FAILURE_KEPT_MS: i64 = MINUTE_MS;
/// Bounds the memory that one account's keys take in the store.
pub const KEYS_PER_DAY_MAX: i64 = 20_000_000;
const KEY_MAX_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdempotencyKey {
    /// The hash of the key together with its owner.
    #[serde(rename = "key")]
    pub hash: Digest,
    /// The hash of the request.
    pub request: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum KeyState {
    /// The hold with this id is working on it.
    Open(EntryId),
    /// That hold ended uncharged, so the key is free.
    Failed(EntryId, Error),
    /// That hold ended uncharged, but its payment has become public. No one may use the payment here again.
    Void(EntryId, Error),
    /// The entry with this id answers it.
    Done(EntryId),
}

/// What the store holds for a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyRecord {
    pub request: Digest,
    pub state: KeyState,
}

impl KeyRecord {
    pub fn read(stored: &[u8]) -> Result<Self> {
        decode(stored)
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, KeyState::Done(_))
    }
}

/// A key that a new hold wants to take.
#[derive(Clone, Debug)]
pub struct WantedKey {
    pub key: IdempotencyKey,
    /// The stored record of an earlier call that ended uncharged, which the new hold may replace.
    pub replaces: Option<Bytes>,
    /// The key's bucket of the filter, if the database has shown that what looks like its trace there is not.
    pub cleared_bucket: Option<Bytes>,
}

impl WantedKey {
    /// The guard that no entry of the last day answers the key.
    pub(super) fn is_unused(&self) -> Op {
        let hash = self.key.short_hash();
        self.cleared_bucket.clone().map_or_else(|| hash.is_new(), |bucket| Op::Equals(hash.bucket(), bucket))
    }
}

impl From<IdempotencyKey> for WantedKey {
    fn from(key: IdempotencyKey) -> Self {
        Self { key, replaces: None, cleared_bucket: None }
    }
}

impl IdempotencyKey {
    pub fn new(owner: &str, key: &str, request: Digest) -> Self {
        Self { hash: Digest::of_parts(&[owner, key]), request }
    }

    pub fn store_key(&self) -> Key {
        keys::idempotency(&self.hash)
    }

    pub fn short_hash(&self) -> ShortHash {
        ShortHash::of(&self.hash)
    }

    /// The writes that tie the key to the entry that answers it.
    pub(super) fn answered_by(&self, entry: &EntryId, at_ms: i64) -> [Op; 2] {
        [self.set(KeyState::Done(entry.clone()), at_ms + RECORD_KEPT_MS), self.short_hash().remember(at_ms)]
    }

    pub fn set(&self, state: KeyState, expires_at_ms: i64) -> Op {
        Op::Put(self.store_key(), encode(&KeyRecord { request: self.request, state }), expires_at_ms)
    }
}

pub fn check_key(key: &str) -> Result<()> {
    if key.is_empty() || key.len() > KEY_MAX_BYTES {
        let problem = format!(", or the header Idempotency-Key, takes 1 to {KEY_MAX_BYTES} bytes. Use a UUID.");
        return Err(Error::of_field("idempotencyKey", problem));
    }
    Ok(())
}

pub fn conflict() -> Error {
    Error::uncharged(
        Code::IdempotencyConflict,
        "This idempotency key or payment was already used for a different request. Send a new one for a new request.",
    )
}
