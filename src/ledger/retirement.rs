//! Retirement: what has ended leaves the store, so that the store holds what is live and not what has happened.
//!
//! A retired value is kept in the database under its key. A read that misses it in the store looks there. A command that
//! touches it *recalls* it first, in the same batch, so that the command's guards work as they always do.

use bytes::Bytes;

use super::batch::{Batch, Op};
use super::counter::Step;
use super::entry::{Entry, Event};
use super::keys::{self, Key, Retirable};
use super::payout::PayoutState;
use super::token::{Token, TokenState};
use crate::clock::MINUTE_MS;
use crate::json::decode;

/// A token stays for this long after it has expired, for clocks that differ.
const EXPIRED_STAYS_MS: i64 = MINUTE_MS;

/// A key with the value that the store has for it.
pub struct Stored {
    pub key: Key,
    pub value: Bytes,
}

/// Whether nothing can be spent with this token, or with any below it, ever again.
pub fn has_ended(token: &Token, now_ms: i64) -> bool {
    token.state == TokenState::Revoked || token.expires_at_ms + EXPIRED_STAYS_MS <= now_ms
}

pub fn is_closed_payout(state: &[u8]) -> bool {
    [PayoutState::Paid, PayoutState::Rejected, PayoutState::Failed].iter().any(|end| end.name().as_bytes() == state)
}

/// The keys that must be in the store, if they exist at all, for this batch to be judged rightly.
pub fn keys_to_recall(batch: &Batch) -> Vec<Key> {
    let mut wanted = Vec::new();
    for key in batch.ops.iter().filter_map(Op::key) {
        let Some(retirable) = Retirable::of(key) else { continue };
        wanted.push(key.clone());
        if let Retirable::Token(id) = retirable {
            wanted.push(keys::used(&id));
        }
    }
    wanted.sort_unstable();
    wanted.dedup();
    wanted
}

fn token_in(stored: &Stored) -> Option<Token> {
    matches!(Retirable::of(&stored.key), Some(Retirable::Token(_))).then(|| decode(&stored.value).ok()).flatten()
}

/// Keeps count of the bytes of an account's tokens as one enters the store, with `sign` 1, or leaves it, with -1.
pub(super) fn count_token_bytes(stored: &Stored, sign: i64) -> Option<Op> {
    let account = token_in(stored)?.account;
    Some(Op::Add(Step::by(sign * stored.value.len() as i64).on(keys::token_bytes(&account))))
}

/// Deletes the values, unless any has changed. The database must have them already.
pub fn retire(ended: &[Stored], now_ms: i64) -> Batch {
    let mut batch = Batch::of(ended.iter().map(|Stored { key, value }| Op::Equals(key.clone(), value.clone())));
    Entry::event(now_ms, Event::Retired { keys: ended.iter().map(|stored| stored.key.clone()).collect() })
        .record(&mut batch);
    for token in ended.iter().filter_map(token_in) {
        batch.ops.extend([keys::calls_this_minute(&token.id), keys::spent_this_minute(&token.id)].map(Op::Delete));
    }
    for count in ended.iter().filter_map(|stored| count_token_bytes(stored, -1)) {
        batch.push(count);
    }
    batch
}

/// The start of a batch that brings the values back. It is refused if anything was retired since they were looked for.
pub fn recall(retired: Vec<Stored>, last_retirement: Option<Bytes>, now_ms: i64) -> Batch {
    let mut batch = Batch::of([Op::unchanged(keys::last_retirement(), last_retirement)]);
    for stored in retired {
        batch.ops.push(Op::Absent(stored.key.clone()));
        batch.ops.extend(count_token_bytes(&stored, 1));
        Entry::event(now_ms, Event::Recalled { key: stored.key, value: stored.value.into() }).record(&mut batch);
    }
    batch
}
