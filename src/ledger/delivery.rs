//! A paid result on its way to the buyer.
//!
//! The batch that charges a call also stores its reply, and a mark that says "not delivered yet". The hub clears the
//! mark once it has sent the reply. A mark that stays means that the hub died, or that the buyer left, and the reply
//! must then be kept for a day.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::batch::{Batch, Op};
use super::entry::Entry;
use super::keys;
use crate::clock::{MINUTE_MS, SECOND_MS};
use crate::error::Result;
use crate::ids::EntryId;
use crate::json::{decode, json_bytes_sized};

/// How long a delivered reply is kept for repeats.
pub const REPLY_KEPT_MS: i64 = 15 * MINUTE_MS;
/// A wallet cannot simply buy again with a new key, so its replies are kept longer.
const WALLET_REPLY_KEPT_MS: i64 = 4 * REPLY_KEPT_MS;
/// Every replica reads all marks each second, so they stay small.
const IN_MARK_MAX_BYTES: usize = 4 << 10;
/// A mark that is older than this is taken to mean that the result was not delivered.
const DELIVERY_MAX_MS: i64 = 15 * SECOND_MS;
/// The same, for a result that only its replica has. That replica needs time to save it.
const UNCOPIED_DELIVERY_MAX_MS: i64 = MINUTE_MS;

/// Where the store has its copy of a result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Copy {
    /// It goes when the mark does, which costs the store least. For a small result that no repeat can ask for.
    InMark,
    /// Under a key of its own, which may outlast the mark.
    Apart,
    /// There was no room for it.
    Nowhere,
}

impl Copy {
    pub fn best_for(entry: &Entry, reply: &[u8]) -> Self {
        if entry.keys.is_empty() && reply.len() <= IN_MARK_MAX_BYTES { Self::InMark } else { Self::Apart }
    }
}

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

    pub fn read(stored: Bytes) -> Result<Self> {
        decode(&unpack(stored).header)
    }
}

pub fn kept_until_ms(entry: &Entry) -> i64 {
    let is_wallets = entry.charge().is_some_and(|charge| charge.wallet.is_some());
    entry.at_ms + if is_wallets { WALLET_REPLY_KEPT_MS } else { REPLY_KEPT_MS }
}

/// Adds the mark and the reply to the batch that records `entry`. If the store is full, the last op refuses the batch.
pub fn add_result(batch: &mut Batch, entry: &Entry, reply: &[u8], copy: Copy) {
    let wait_ms = if copy == Copy::Nowhere { UNCOPIED_DELIVERY_MAX_MS } else { DELIVERY_MAX_MS };
    let mark = Mark { charge: entry.id.clone(), overdue_at_ms: entry.at_ms + wait_ms };
    let in_mark = if copy == Copy::InMark { reply } else { &[] };
    batch.ops.push(Op::Put(keys::delivery_mark(&entry.id), pack(&mark, in_mark), 0));
    if copy == Copy::Apart {
        // The entry comes with the reply, so that a repeat needs no database.
        batch.ops.extend([Op::Put(keys::reply(&entry.id), pack(entry, reply), kept_until_ms(entry)), Op::Room]);
    }
}

/// The write that keeps a reply while its payment settles.
pub fn keep_while_settling(hold: &EntryId, reply: &[u8], until_ms: i64) -> Op {
    Op::Put(keys::reply(hold), [b"\n", reply].concat().into(), until_ms)
}

/// The results have been delivered, or are safe in the database.
pub fn clear_marks(charges: &[EntryId]) -> Batch {
    Batch::transient(charges.iter().map(|charge| Op::Delete(keys::delivery_mark(charge))))
}

/// Deletes the marks and the replies of results that no one is waiting for.
pub fn drop_replies(charges: &[EntryId]) -> Batch {
    let mut batch = clear_marks(charges);
    batch.ops.extend(charges.iter().map(|charge| Op::Delete(keys::reply(charge))));
    batch
}

/// As [`drop_replies`], unless a repeat is waiting for this one.
pub fn drop_unless_awaited(charge: &EntryId) -> Batch {
    let mut batch = drop_replies(std::slice::from_ref(charge));
    batch.ops.insert(0, Op::Absent(keys::awaited(charge)));
    batch
}

/// Deletes any replica's reply, if it has been delivered.
pub fn shed(charge: &EntryId) -> Batch {
    let still_needed = [keys::delivery_mark(charge), keys::hold(charge), keys::awaited(charge)];
    Batch::transient(still_needed.into_iter().map(Op::Absent).chain([Op::Delete(keys::reply(charge))]))
}

/// Notes that a repeat is waiting for this call's result.
pub fn note_waiting_repeat(hold: &EntryId, until_ms: i64) -> Batch {
    Batch::transient([Op::Put(keys::awaited(hold), Bytes::from_static(b"1"), until_ms)])
}

fn pack(header: &impl Serialize, reply: &[u8]) -> Bytes {
    let mut packed = json_bytes_sized(header, reply.len() + 128);
    packed.reserve_exact(1 + reply.len());
    packed.push(b'\n');
    packed.extend_from_slice(reply);
    packed.into()
}

/// A stored mark or reply. Either part may be empty.
#[derive(Default)]
pub struct Packed {
    /// The mark or the entry, as JSON.
    pub header: Bytes,
    pub reply: Bytes,
}

pub fn unpack(stored: Bytes) -> Packed {
    match memchr::memchr(b'\n', &stored) {
        Some(end) => Packed { header: stored.slice(..end), reply: stored.slice(end + 1..) },
        None => Packed { header: Bytes::new(), reply: stored },
    }
}
