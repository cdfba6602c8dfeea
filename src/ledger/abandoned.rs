//! Calls with no idempotency key whose buyers hung up before the answer.
//!
//! Stock SDKs retry such a call, and send no key. So the call is listed under its token and its request. The next such
//! request finds the list when it tries to open a hold, takes one call off it, and gets that call's result.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::batch::{Batch, Op};
use super::keys::Key;
use crate::clock::MINUTE_MS;
use crate::ids::EntryId;
use crate::json::{decode, encode};

/// A retry comes within this long of its call's deadline.
pub const RETRY_WITHIN_MS: i64 = 5 * MINUTE_MS;
const LISTED_MAX: usize = 256;

#[derive(Clone, Debug)]
pub struct Abandoned {
    pub list: Key,
    pub call: Listed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub hold: EntryId,
    pub until_ms: i64,
}

fn read(stored: Option<&Bytes>, now_ms: i64) -> Vec<Listed> {
    let listed: Vec<Listed> = stored.and_then(|stored| decode(stored).ok()).unwrap_or_default();
    listed.into_iter().filter(|call| call.until_ms > now_ms).collect()
}

fn replace(list: &Key, stored: Option<Bytes>, listed: &[Listed]) -> Batch {
    let write = match listed.iter().map(|call| call.until_ms).max() {
        Some(until_ms) => Op::Put(list.clone(), encode(&listed), until_ms),
        None => Op::Delete(list.clone()),
    };
    Batch::of([Op::unchanged(list.clone(), stored), write])
}

impl Abandoned {
    /// Adds the call to its list, which was last seen as `stored`.
    pub fn add_to(&self, stored: Option<Bytes>, now_ms: i64) -> Batch {
        let mut listed = read(stored.as_ref(), now_ms);
        if !listed.contains(&self.call) && listed.len() < LISTED_MAX {
            listed.push(self.call.clone());
        }
        replace(&self.list, stored, &listed)
    }

    /// Takes the oldest call off a list. The call is the taker's only if the batch is applied.
    pub fn take_from(list: &Key, stored: Option<Bytes>, now_ms: i64) -> (Batch, Option<Self>) {
        let listed = read(stored.as_ref(), now_ms);
        let taken = listed.first().map(|call| Self { list: list.clone(), call: call.clone() });
        (replace(list, stored, listed.get(1..).unwrap_or_default()), taken)
    }
}
