//! Keeps the ledger store and the database from filling up with replies.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use futures_util::future::try_join_all;
use parking_lot::RwLock;

use super::Books;
use super::results::CHARGES_PER_BATCH;
use crate::config::Settings;
use crate::error::{Code, Error, Result};
use crate::ids::Account;
use crate::ledger::{delivery, keys};
use crate::store::StoreMemory;

/// For a store that has no limit of its own.
const KEPT_REPLIES_DEFAULT_BYTES: usize = 256 << 20;
/// Past this share of its memory, the store's delivered replies are dropped, whichever replica kept them.
const SHED_ABOVE_PERCENT: u64 = 85;

pub struct Room {
    /// For the whole hub. A quarter of the store's memory, unless set.
    kept_replies_bytes: Option<usize>,
    uncollected_max_mb: u32,
    /// The accounts whose saved results take more than that.
    overfull: RwLock<BTreeSet<Account>>,
}

impl Room {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            kept_replies_bytes: settings.kept_replies_mb.map(|megabytes| (megabytes as usize) << 20),
            uncollected_max_mb: settings.undelivered_results_mb.get(),
            overfull: RwLock::default(),
        }
    }

    pub(super) fn kept_replies_bytes(&self, store: StoreMemory) -> usize {
        let of_store = (store.max_bytes > 0).then_some(store.max_bytes as usize / 4);
        self.kept_replies_bytes.or(of_store).unwrap_or(KEPT_REPLIES_DEFAULT_BYTES)
    }

    /// An undelivered result is always kept, so the only way to bound them is to stop selling more.
    pub fn check_buyer(&self, buyer: &Account) -> Result<()> {
        if !self.overfull.read().contains(buyer) {
            return Ok(());
        }
        let message = format!(
            "The hub is keeping over {} MB of results that this account paid for and did not read. Fetch them, by \
             repeating those calls with their keys or from /v1/charges/{{id}}/result, or wait until they are a day old.",
            self.uncollected_max_mb
        );
        Err(Error::uncharged(Code::RateLimited, message).with("limit", "undeliveredResults").retry_after_ms(60_000))
    }
}

fn is_short(memory: StoreMemory) -> bool {
    memory.max_bytes > 0 && memory.used_bytes * 100 > memory.max_bytes * SHED_ABOVE_PERCENT
}

impl Books {
    /// Sets this replica's part of the budget for replies, and makes room if the store is short of it all the same.
    pub async fn watch_store_memory(&self) -> Result<()> {
        let memory = self.store.memory().await?;
        let for_hub = self.room.kept_replies_bytes(memory);
        self.outbox.budget_bytes.store(for_hub / self.replicas.load(Ordering::Relaxed).max(1), Ordering::Relaxed);
        let kept_bytes = {
            let kept = &mut self.outbox.queues.lock().kept;
            kept.forget_expired(self.now_ms());
            kept.bytes()
        };
        self.metrics.kept_replies_bytes.set(kept_bytes as i64);
        self.metrics.store_memory_bytes.set(memory.used_bytes as i64);
        self.metrics.store_memory_max_bytes.set(memory.max_bytes as i64);
        let mut is_full = memory.is_full;
        let mut shed = Ok(());
        if is_full || is_short(memory) {
            shed = self.shed_replies().await;
            is_full = self.store.memory().await?.is_full;
        }
        if self.metrics.store_full.get() != i64::from(is_full) {
            self.metrics.store_full.set(is_full.into());
            match is_full {
                true => tracing::error!("Redis is out of memory, so new calls are refused; raise its `maxmemory`"),
                false => tracing::info!("Redis has memory again"),
            }
        }
        shed
    }

    /// Deletes delivered replies, oldest first, until the store has room.
    async fn shed_replies(&self) -> Result<()> {
        let mut charges: Vec<_> =
            self.store.keys(keys::REPLIES).await?.iter().filter_map(keys::charge_of_reply).collect();
        charges.sort_unstable();
        for charges in charges.chunks(CHARGES_PER_BATCH.min(charges.len() / 8 + 1)) {
            let outcomes = try_join_all(charges.iter().map(|charge| self.writer.apply(delivery::shed(charge)))).await?;
            self.metrics.replies_dropped.inc_by(outcomes.iter().filter(|outcome| outcome.is_applied()).count() as u64);
            let memory = self.store.memory().await?;
            if !memory.is_full && !is_short(memory) {
                break;
            }
        }
        Ok(())
    }

    pub async fn measure_database(&self) -> Result<()> {
        self.metrics.database_bytes.set(self.database.size().await?);
        Ok(())
    }

    pub async fn watch_undelivered_results(&self) -> Result<()> {
        let max_bytes = i64::from(self.room.uncollected_max_mb) << 20;
        let overfull = self.database.buyers_with_results_past(max_bytes, self.now_ms()).await?;
        *self.room.overfull.write() = overfull.into_iter().collect();
        Ok(())
    }
}
