//! A paid result on its way to the buyer.
//!
//! The batch that charges a keyed call also stores its reply, and a mark that says "not delivered yet". The hub clears
//! the mark once it has sent the reply. A mark that stays means that the hub died, or that the buyer left, and the reply
//! must then be kept for as long as the key.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::batch::{Batch, Op};
use super::counter::{Counter, Step};
use super::entry::Entry;
use super::keys;
use crate::clock::{MINUTE_MS, SECOND_MS};
use crate::ids::{Account, EntryId};
use crate::json::encode;

/// How long a delivered reply is kept for repeats.
pub const REPLY_KEPT_MS: i64 = 15 * MINUTE_MS;
/// A wallet cannot simply buy again with a new key, so its replies are kept longer.
pub const WALLET_REPLY_KEPT_MS: i64 = 4 * REPLY_KEPT_MS;
/// The delivered replies that one account may keep in each period of [`REPLY_KEPT_MS`].
pub const STORED_QUOTA_BYTES: i64 = 64 << 20;
/// A mark that is older than this is taken to mean that the result was not delivered.
const DELIVERY_MAX_MS: i64 = 15 * SECOND_MS;

/// Stored beside the open holds, so that the job that expires those finds it too.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mark {
    #[serde(rename = "undelivered")]
    pub charge: EntryId,
    pub overdue_at_ms: i64,
}

impl Mark {
    /// Tells a stored mark from a stored hold.
    pub fn is_mark(stored: &[u8]) -> bool {
        stored.starts_with(br#"{"undelivered":"#)
    }
}

/// Adds the reply and its mark to the batch that records `entry`. The last counter of the outcome is then the buyer's
/// use of its quota.
pub fn keep_reply(batch: &mut Batch, entry: &Entry, buyer: &Account, reply: &[u8]) {
    let is_wallets = entry.charge().is_some_and(|charge| charge.wallet.is_some());
    let kept_ms = if is_wallets { WALLET_REPLY_KEPT_MS } else { REPLY_KEPT_MS };
    let kept = pack_reply(Some(entry), reply);
    let used = quota_step(kept.len(), entry.at_ms).on(keys::stored_bytes(buyer));
    batch.ops.extend([Op::Put(keys::reply(&entry.id), kept, entry.at_ms + kept_ms), mark(entry), Op::Add(used)]);
}

pub fn mark(entry: &Entry) -> Op {
    let mark = Mark { charge: entry.id.clone(), overdue_at_ms: entry.at_ms + DELIVERY_MAX_MS };
    Op::Put(keys::delivery_mark(&entry.id), encode(&mark), 0)
}

pub(super) fn quota_step(bytes: usize, now_ms: i64) -> Step {
    Step::by(bytes as i64).in_window(now_ms / REPLY_KEPT_MS)
}

pub fn is_over_quota(used: Counter) -> bool {
    used.first().count > STORED_QUOTA_BYTES
}

/// The results have been delivered, or are safe in the database.
pub fn clear_marks(charges: &[EntryId]) -> Batch {
    Batch::transient(charges.iter().map(|charge| Op::Delete(keys::delivery_mark(charge))))
}

/// Deletes a delivered reply that is past its buyer's quota, unless a repeat is waiting for it.
pub fn drop_reply(charge: &EntryId) -> Batch {
    Batch::transient([
        Op::Absent(keys::awaited(charge)),
        Op::Delete(keys::delivery_mark(charge)),
        Op::Delete(keys::reply(charge)),
    ])
}

/// Notes that a repeat is waiting for this call's result.
pub fn note_waiting_repeat(hold: &EntryId, until_ms: i64) -> Batch {
    Batch::transient([Op::Put(keys::awaited(hold), Bytes::from_static(b"1"), until_ms)])
}

/// A stored reply is preceded by its entry, if that is known, so that a repeat needs no database.
pub fn pack_reply(entry: Option<&Entry>, reply: &[u8]) -> Bytes {
    [&entry.map(encode).unwrap_or_default()[..], b"\n", reply].concat().into()
}

/// The two parts of a stored reply. Either may be empty.
#[derive(Default)]
pub struct KeptReply {
    pub entry: Bytes,
    pub reply: Bytes,
}

pub fn unpack_reply(kept: Bytes) -> KeptReply {
    match memchr::memchr(b'\n', &kept) {
        Some(end) => KeptReply { entry: kept.slice(..end), reply: kept.slice(end + 1..) },
        None => KeptReply { entry: Bytes::new(), reply: kept },
    }
}
