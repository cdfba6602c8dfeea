//! The delivered replies that this replica has left in the store for repeats, and which must go to stay within a budget.
//!
//! The accounts that keep the most lose their oldest first. An account that keeps less than its share loses nothing.

use std::collections::{BTreeMap, VecDeque};

use crate::ids::{Account, EntryId};

/// What the store needs for a reply beside its bytes: its key, its entry and its own bookkeeping.
const OVERHEAD_BYTES: usize = 800;

#[derive(Default)]
pub(super) struct KeptReplies {
    bytes: usize,
    by_account: BTreeMap<Account, Replies>,
}

#[derive(Default)]
struct Replies {
    bytes: usize,
    oldest_first: VecDeque<Kept>,
}

pub(super) struct Kept {
    pub charge: EntryId,
    pub reply_bytes: usize,
    pub charged_at_ms: i64,
    pub until_ms: i64,
}

impl Kept {
    fn bytes(&self) -> usize {
        self.reply_bytes + OVERHEAD_BYTES
    }
}

impl Replies {
    fn take_oldest_if(&mut self, is_due: impl FnOnce(&Kept) -> bool) -> Option<Kept> {
        let oldest = self.oldest_first.pop_front_if(|oldest| is_due(oldest))?;
        self.bytes -= oldest.bytes();
        Some(oldest)
    }
}

impl KeptReplies {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add(&mut self, buyer: Account, kept: Kept) {
        let replies = self.by_account.entry(buyer).or_default();
        replies.bytes += kept.bytes();
        self.bytes += kept.bytes();
        replies.oldest_first.push_back(kept);
    }

    /// The store drops those by itself.
    pub fn forget_expired(&mut self, now_ms: i64) {
        for replies in self.by_account.values_mut() {
            while replies.take_oldest_if(|oldest| oldest.until_ms <= now_ms).is_some() {}
        }
        self.count_again();
    }

    /// Gives the replies that must be deleted. It makes some room to spare, so that this is not needed for every call.
    pub fn evict_beyond(&mut self, budget_bytes: usize) -> Vec<Kept> {
        let mut evicted = Vec::new();
        if self.bytes <= budget_bytes {
            return evicted;
        }
        let share = self.fair_share_of(budget_bytes - budget_bytes / 32);
        for replies in self.by_account.values_mut() {
            while replies.bytes > share {
                evicted.extend(replies.take_oldest_if(|_| true));
            }
        }
        self.count_again();
        evicted
    }

    /// The most that one account may keep, once those that keep less have left the rest to the others.
    fn fair_share_of(&self, mut left_bytes: usize) -> usize {
        let mut sizes: Vec<_> = self.by_account.values().map(|replies| replies.bytes).collect();
        sizes.sort_unstable();
        for (place, bytes) in sizes.iter().enumerate() {
            let even_share = left_bytes / (sizes.len() - place);
            if *bytes > even_share {
                return even_share;
            }
            left_bytes -= bytes;
        }
        usize::MAX
    }

    fn count_again(&mut self) {
        self.by_account.retain(|_, replies| replies.bytes > 0);
        self.bytes = self.by_account.values().map(|replies| replies.bytes).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_pushes_out_only_its_own_oldest_replies() {
        let mut replies = KeptReplies::default();
        let mut keep = |buyer: &str, number: usize, reply_bytes| {
            let charge = format!("{buyer}{number}").as_str().into();
            replies.add(buyer.into(), Kept { charge, reply_bytes, charged_at_ms: 0, until_ms: 1 });
        };
        (0..20).for_each(|number| keep("quiet", number, 200));
        (0..100).for_each(|number| keep("flood", number, 9200));

        let evicted = replies.evict_beyond(128_000);

        let expected: Vec<_> = (0..90).map(|number| format!("flood{number}")).collect();
        assert_eq!(evicted.iter().map(|kept| kept.charge.to_string()).collect::<Vec<_>>(), expected);
        assert_eq!(replies.bytes(), 120_000);
        replies.forget_expired(1);
        assert_eq!(replies.bytes(), 0);
    }
}
