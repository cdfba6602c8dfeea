//! Remembers a day's idempotency keys in seven bytes each.
//!
//! The filter is a fixed number of buckets. A key's hash picks one, and leaves a *trace* there: four more bytes of the
//! hash, and the minute of its entry. A key with no trace is new. One with a trace has almost certainly been used, and
//! the database then has the last word.

use std::sync::OnceLock;

use bytes::Bytes;

use super::batch::Op;
use super::keys::{self, Key};
use crate::clock::{DAY_MS, MINUTE_MS};
use crate::digest::Digest;

/// Few enough to cost under a megabyte, and enough for a bucket to stay small at twenty million keys.
const BUCKETS: u16 = 16_384;
const FINGERPRINT_BYTES: usize = 4;
const TRACE_BYTES: usize = FINGERPRINT_BYTES + 3;
/// Minutes are stored in three bytes, and so wrap around after this many.
const MINUTES: i64 = 1 << 24;
/// A day, and some minutes for clocks that differ. `store/redis/apply.lua` has the same number.
pub const KEPT_MINUTES: i64 = DAY_MS / MINUTE_MS + 5;

/// A buyer can compute its keys' hashes. Without a secret it could aim them all at one bucket, which the store would then
/// copy on every call. A process serves one hub, so it has one salt.
static SALT: OnceLock<Digest> = OnceLock::new();

/// Call it before any key is used. The salt must be the same on every replica, and for as long as the database lasts.
pub fn set_salt(salt: Digest) {
    SALT.get_or_init(|| salt);
}

/// The part of a key's salted hash that the filter uses: two bytes for the bucket, and then the fingerprint.
#[derive(Clone, Copy, PartialEq)]
pub struct ShortHash(pub [u8; 2 + FINGERPRINT_BYTES]);

pub fn minute_of(at_ms: i64) -> i64 {
    at_ms.div_euclid(MINUTE_MS)
}

impl ShortHash {
    pub fn of(hash: &Digest) -> Self {
        let salted = Digest::of([SALT.get_or_init(Digest::default).0, hash.0].as_flattened());
        Self(std::array::from_fn(|index| salted.0[index]))
    }

    fn bucket_number(self) -> u16 {
        u16::from_be_bytes([self.0[0], self.0[1]]) % BUCKETS
    }

    pub fn bucket(self) -> Key {
        keys::key_bucket(self.bucket_number())
    }

    fn fingerprint(&self) -> &[u8] {
        &self.0[2..]
    }

    fn trace(self, minute: i64) -> [u8; TRACE_BYTES] {
        let [_, _, first, second, third, fourth] = self.0;
        let [low, middle, high, ..] = minute.to_le_bytes();
        [first, second, third, fourth, low, middle, high]
    }

    /// The guard that the key has left no trace.
    pub fn is_new(self) -> Op {
        Op::Lacks(self.bucket(), Bytes::copy_from_slice(self.fingerprint()))
    }

    /// Whether the guard [`Self::is_new`] fails on this bucket.
    pub fn may_be_in(self, bucket: &[u8]) -> bool {
        memchr::memmem::find(bucket, self.fingerprint()).is_some()
    }

    pub fn remember(self, at_ms: i64) -> Op {
        Op::Remember(self.bucket(), Bytes::copy_from_slice(&self.trace(minute_of(at_ms))))
    }

    /// The minutes in which the key may have been used, by the traces in its bucket.
    pub fn minutes_in(self, bucket: &[u8], now_ms: i64) -> Vec<i64> {
        let now = minute_of(now_ms);
        let own = bucket.chunks_exact(TRACE_BYTES).filter(|trace| trace.starts_with(self.fingerprint()));
        own.map(|trace| age(trace, now)).filter(|age| *age <= KEPT_MINUTES).map(|age| now - age).collect()
    }
}

fn stored_minute(trace: &[u8]) -> i64 {
    trace[FINGERPRINT_BYTES..].iter().rev().fold(0, |minute, byte| minute << 8 | i64::from(*byte))
}

/// Negative for a trace from a later minute.
fn age(trace: &[u8], minute: i64) -> i64 {
    (minute - stored_minute(trace) + MINUTES / 2).rem_euclid(MINUTES) - MINUTES / 2
}

/// The bucket with `trace` at its end, and without the traces at its start that are a day older.
pub(super) fn with_trace(bucket: &[u8], trace: &[u8]) -> Bytes {
    let is_stale = |old: &&[u8]| age(old, stored_minute(trace)) > KEPT_MINUTES;
    let stale = bucket.chunks_exact(TRACE_BYTES).take_while(is_stale).count();
    [&bucket[stale * TRACE_BYTES..], trace].concat().into()
}

/// The whole filter, as a rebuild makes it.
pub struct Filter {
    buckets: Vec<Vec<u8>>,
}

impl Default for Filter {
    fn default() -> Self {
        Self { buckets: vec![Vec::new(); BUCKETS.into()] }
    }
}

impl Filter {
    /// Add keys in the order of their minutes.
    pub fn add(&mut self, hash: ShortHash, minute: i64) {
        let bucket = &mut self.buckets[usize::from(hash.bucket_number())];
        if bucket.len() == bucket.capacity() {
            // Doubling would waste half of what may be over 100 MB.
            bucket.reserve_exact((bucket.len() / TRACE_BYTES / 8 + 4) * TRACE_BYTES);
        }
        bucket.extend(hash.trace(minute));
    }

    pub fn minutes_of(&self, hash: ShortHash, now_ms: i64) -> Vec<i64> {
        hash.minutes_in(&self.buckets[usize::from(hash.bucket_number())], now_ms)
    }

    pub fn into_buckets(self) -> impl Iterator<Item = (Key, Bytes)> {
        let used = (0..).zip(self.buckets).filter(|(_, bucket)| !bucket.is_empty());
        used.map(|(number, bucket)| (keys::key_bucket(number), bucket.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_key_is_found_for_a_day_whatever_follows_it_and_in_whatever_order(
            start in prop_oneof![0..1_i64 << 26, Just(2 * MINUTES - 700)],
            uses in proptest::collection::vec((any::<[u8; 6]>(), 0..3000_i64), 1..60),
        ) {
            let add = |bucket: Bytes, (hash, after): &([u8; 6], i64)| with_trace(&bucket, &ShortHash(*hash).trace(start + after));
            let bucket = uses.iter().fold(Bytes::new(), add);
            let now = start + uses.iter().map(|(_, after)| *after).max().unwrap();
            for (hash, after) in uses {
                let is_found = ShortHash(hash).minutes_in(&bucket, now * MINUTE_MS).contains(&(start + after));
                prop_assert_eq!(is_found, now - (start + after) <= KEPT_MINUTES);
            }
        }
    }

    #[test]
    fn a_bucket_in_steady_use_stays_level() {
        let add = |bucket: Bytes, minute| with_trace(&bucket, &ShortHash([7; 6]).trace(minute));
        assert_eq!((0..5000).fold(Bytes::new(), add).len(), (KEPT_MINUTES as usize + 1) * TRACE_BYTES);
    }
}
