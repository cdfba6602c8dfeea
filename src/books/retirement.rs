//! Moves what has ended from the ledger store to the database, and finds it there. `ledger/retirement.rs` has the rules.

use bytes::Bytes;
use foldhash::HashSet;

use super::Books;
use super::progress::AWAIT_ARCHIVE;
use super::reads::HeldNow;
use crate::error::Result;
use crate::ids::TokenId;
use crate::json::decode;
use crate::ledger::keys::{Retirable, Selection};
use crate::ledger::retirement::{self, Stored};
use crate::ledger::{Batch, Hold, Key, Token, keys};

/// With their counters, this many tokens stay within what one batch may hold.
const KEYS_PER_BATCH: usize = 200;

impl Books {
    /// Values from the store or, where they have retired, from the database.
    pub(super) async fn live_or_retired(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
        let mut values = self.store.read(keys).await?.values;
        let missing: Vec<_> =
            keys.iter().zip(&values).filter(|(_, value)| value.is_none()).map(|(key, _)| key).collect();
        let retired = self.database.retired(&missing).await?;
        for (key, value) in keys.iter().zip(&mut values).filter(|(_, value)| value.is_none()) {
            *value = retired.get(key).cloned();
        }
        Ok(values)
    }

    /// The ops that must come before those of `batch`, in case it touches something that has retired.
    pub(super) async fn recall_for(&self, batch: &Batch) -> Result<Batch> {
        let mut wanted = retirement::keys_to_recall(batch);
        if wanted.is_empty() {
            return Ok(Batch::default());
        }
        wanted.push(keys::last_retirement());
        let mut values = self.store.read(&wanted).await?.values;
        let last_retirement = values.pop().flatten();
        let missing = wanted.iter().zip(values).filter(|(_, value)| value.is_none()).map(|(key, _)| key);
        let mut missing: Vec<_> = missing.collect();
        // What a token has spent retires only with the token. So a stop needs no database for one that is live.
        if missing.iter().all(|key| matches!(Retirable::of(key), Some(Retirable::Used))) {
            missing.clear();
        }
        let mut found = self.database.retired(&missing).await?;
        let retired =
            missing.into_iter().filter_map(|key| Some(Stored { value: found.remove(key)?, key: key.clone() }));
        Ok(retirement::recall(retired.collect(), last_retirement, self.now_ms()))
    }

    /// Retires all that has ended.
    pub async fn retire_ended(&self) -> Result<()> {
        let mut candidates = self.store.keys(Selection::Journaled).await?;
        candidates.retain(|key| Retirable::of(key).is_some_and(|kind| !matches!(kind, Retirable::Used)));
        candidates.sort_unstable();
        candidates.dedup();
        for page in candidates.chunks(KEYS_PER_BATCH) {
            let ended = self.ended_among(page).await?;
            if !ended.is_empty() {
                self.retire(ended).await?;
            }
        }
        Ok(())
    }

    async fn ended_among(&self, page: &[Key]) -> Result<Vec<Key>> {
        let mut ended = Vec::new();
        let mut tokens: Vec<Token> = Vec::new();
        for (key, value) in page.iter().zip(self.store.read(page).await?.values) {
            match (Retirable::of(key), value) {
                (Some(Retirable::Token(_)), Some(record)) => tokens.push(decode(&record)?),
                (Some(Retirable::Payout), Some(state)) if retirement::is_closed_payout(&state) => {
                    ended.push(key.clone())
                }
                (Some(Retirable::Record), Some(_)) => ended.push(key.clone()),
                _ => {}
            }
        }
        let mut above: Vec<TokenId> = tokens.iter().flat_map(|token| token.ancestors.clone()).collect();
        above.sort_unstable();
        above.dedup();
        let now_ms = self.now_ms();
        let ancestors = self.tokens(&above).await?;
        let ended_above: HashSet<_> =
            ancestors.iter().filter(|token| retirement::has_ended(token, now_ms)).map(|token| &token.id).collect();
        for token in tokens {
            if retirement::has_ended(&token, now_ms) || token.ancestors.iter().any(|id| ended_above.contains(id)) {
                ended.extend([keys::token(&token.id), keys::used(&token.id)]);
            }
        }
        Ok(ended)
    }

    async fn retire(&self, ended: Vec<Key>) -> Result<()> {
        let snapshot = self.store.snapshot(&ended).await?;
        // No new hold opens on a token that has ended, but one that is open has yet to be charged to it.
        let holds = HeldNow::read(snapshot.holds).holds;
        let reserved: HashSet<&Key> =
            holds.iter().flat_map(Hold::reserved).map(|reservation| &reservation.key).collect();
        let is_in_use = |key: &Key| match Retirable::of(key) {
            Some(Retirable::Token(id)) => reserved.contains(&keys::used(&id)),
            _ => reserved.contains(key),
        };
        let stored =
            ended.into_iter().zip(snapshot.values).filter_map(|(key, value)| Some(Stored { key, value: value? }));
        let stored: Vec<_> = stored.filter(|stored| !is_in_use(&stored.key)).collect();
        // Only what is archived is certain, and a recovery may have dropped the rest.
        self.progress.wait_for_entry(snapshot.epoch, snapshot.seq, AWAIT_ARCHIVE).await?;
        if stored.is_empty() || self.store.read(&[]).await?.epoch != snapshot.epoch {
            return Ok(());
        }
        self.database.save_retired(&stored, snapshot.seq).await?;
        self.writer.apply(retirement::retire(&stored, self.now_ms())).await?;
        Ok(())
    }
}
