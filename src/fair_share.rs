//! Something that all accounts draw on, such as memory or database connections, shared so that none can use it up.
//!
//! An owner may never hold more than is left free. So one alone gets half, two that are greedy a third each, and there
//! is always some left for the next. Callers with no account can appear under many addresses, so what they hold together
//! counts against each of them too.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use compact_str::CompactString;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::error::{Error, Result};

pub struct Terms {
    pub capacity: usize,
    /// How long a request waits for its share.
    pub patience: Duration,
    /// Further requests of the same owner are refused at once.
    pub waiting_max: usize,
    pub refusal: Error,
    pub refusals: prometheus::IntCounter,
}

pub struct Pool {
    terms: Terms,
    state: Mutex<State>,
    freed: Notify,
}

#[derive(Default)]
struct State {
    used: usize,
    held: HashMap<CompactString, usize>,
    held_by_strangers: usize,
    /// Only the first in each owner's queue competes with other owners, so a long queue is no advantage.
    queues: HashMap<CompactString, Arc<tokio::sync::Mutex<()>>>,
}

/// A part of a pool, which is given back when this is dropped.
pub struct Share {
    pool: Arc<Pool>,
    owner: CompactString,
    is_strangers: bool,
    amount: AtomicUsize,
}

impl Pool {
    pub fn new(terms: Terms) -> Arc<Self> {
        Arc::new(Self { terms, state: Mutex::default(), freed: Notify::new() })
    }

    /// It holds nothing yet.
    pub fn share(self: &Arc<Self>, owner: &str) -> Share {
        Share { pool: self.clone(), owner: owner.into(), is_strangers: false, amount: AtomicUsize::new(0) }
    }

    /// The same, for a caller that is known only by its address.
    pub fn strangers_share(self: &Arc<Self>, address: &str) -> Share {
        let mut share = self.share(address);
        share.is_strangers = true;
        share
    }

    /// Waits for one unit, of a pool that counts things done at once.
    pub async fn turn(self: &Arc<Self>, owner: &str) -> Result<Share> {
        let share = self.share(owner);
        share.take(1).await?;
        Ok(share)
    }

    pub fn capacity(&self) -> usize {
        self.terms.capacity
    }

    pub fn used(&self) -> usize {
        self.state.lock().used
    }

    fn refuse(&self) -> Error {
        self.terms.refusals.inc();
        self.terms.refusal.clone()
    }

    /// Nothing if too many wait there already.
    fn queue_of(&self, owner: &CompactString) -> Option<Arc<tokio::sync::Mutex<()>>> {
        let mut state = self.state.lock();
        if !state.queues.contains_key(owner) {
            state.queues.retain(|_, queue| Arc::strong_count(queue) > 1);
        }
        let queue = state.queues.entry(owner.clone()).or_default();
        (Arc::strong_count(queue) <= self.terms.waiting_max).then(|| queue.clone())
    }
}

impl Share {
    pub fn amount(&self) -> usize {
        self.amount.load(Ordering::Relaxed)
    }

    pub fn owner(&self) -> &str {
        &self.owner
    }

    pub fn is_strangers(&self) -> bool {
        self.is_strangers
    }

    /// The most that one owner can ever hold.
    pub fn max(&self) -> usize {
        self.pool.capacity().div_ceil(if self.is_strangers { 3 } else { 2 })
    }

    /// Another share of the same owner, for something that is given back at another time.
    pub fn sibling(&self) -> Self {
        if self.is_strangers { self.pool.strangers_share(&self.owner) } else { self.pool.share(&self.owner) }
    }

    /// Adds to the share, and waits briefly if need be.
    pub async fn take(&self, more: usize) -> Result<()> {
        if self.add_if_fair(more) { Ok(()) } else { Box::pin(self.wait_for(more)).await }
    }

    /// As [`Self::take`], for what is in use already and so cannot wait.
    pub fn take_at_once(&self, more: usize) -> Result<()> {
        if self.add_if_fair(more) { Ok(()) } else { Err(self.pool.refuse()) }
    }

    /// Sets the amount, even to more than is fair: for what can no longer be refused.
    pub fn set(&self, amount: usize) {
        let mut state = self.pool.state.lock();
        let before = self.amount();
        self.change_to(amount, &mut state);
        let has_waiters = !state.queues.is_empty();
        drop(state);
        if amount < before && has_waiters {
            self.pool.freed.notify_waiters();
        }
    }

    async fn wait_for(&self, more: usize) -> Result<()> {
        let pool = &*self.pool;
        let queue = pool.queue_of(&self.owner).ok_or_else(|| pool.refuse())?;
        let taken = async {
            let _first = queue.lock().await;
            loop {
                let freed = pool.freed.notified();
                if self.add_if_fair(more) {
                    return;
                }
                freed.await;
            }
        };
        tokio::time::timeout(pool.terms.patience, taken).await.map_err(|_| pool.refuse())
    }

    fn add_if_fair(&self, more: usize) -> bool {
        if more == 0 {
            return true;
        }
        let mut state = self.pool.state.lock();
        let held = state.held.get(&self.owner).copied().unwrap_or(0) + more;
        let held = if self.is_strangers { held + state.held_by_strangers + more } else { held };
        // An owner that has nothing may take the very last unit.
        let is_fair = self.pool.capacity().checked_sub(state.used + more).is_some_and(|free| held <= free || held == 1);
        if is_fair {
            self.change_to(self.amount() + more, &mut state);
        }
        is_fair
    }

    fn change_to(&self, amount: usize, state: &mut State) {
        let before = self.amount.swap(amount, Ordering::Relaxed);
        state.used = state.used + amount - before;
        if self.is_strangers {
            state.held_by_strangers = state.held_by_strangers + amount - before;
        }
        let held = state.held.entry(self.owner.clone()).or_default();
        *held = *held + amount - before;
        if *held == 0 {
            state.held.remove(&self.owner);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.amount() > 0 {
            self.set(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool_of(capacity: usize) -> Arc<Pool> {
        let refusals = prometheus::IntCounter::new("refusals", "Refusals.").unwrap();
        let refusal = Error::invalid("busy");
        Pool::new(Terms { capacity, patience: Duration::from_secs(5), waiting_max: 50, refusal, refusals })
    }

    fn take_all(share: &Share) -> usize {
        while share.take_at_once(10).is_ok() {}
        share.amount()
    }

    #[test]
    fn greedy_owners_always_leave_some_for_the_next() {
        let pool = pool_of(8000);
        let shares = ["a", "b", "c"].map(|owner| pool.share(owner));
        assert_eq!(shares.each_ref().map(take_all), [4000, 2000, 1000]);
        assert!(shares[0].sibling().take_at_once(1).is_err());
        drop(shares);
        assert_eq!(pool.used(), 0);
    }

    #[test]
    fn strangers_under_many_addresses_leave_half_to_accounts() {
        let pool = pool_of(9000);
        let shares: Vec<_> = (0..100).map(|address| pool.strangers_share(&address.to_string())).collect();
        let taken: Vec<_> = shares.iter().map(take_all).collect();
        assert_eq!(taken[..2], [3000, 1000]);
        assert!(pool.used() <= 4500);
    }

    #[tokio::test(start_paused = true)]
    async fn a_newcomer_does_not_wait_behind_the_queues_of_others() {
        let pool = pool_of(2);
        let work = async |pool: Arc<Pool>, owner: &'static str| {
            let _turn = pool.turn(owner).await?;
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok::<_, Error>(())
        };
        let busy: Vec<_> =
            ["a", "b"].repeat(40).into_iter().map(|owner| tokio::spawn(work(pool.clone(), owner))).collect();
        tokio::time::sleep(Duration::from_millis(500)).await;

        assert_eq!(work(pool.clone(), "quiet").await, Ok(()));
        let outcomes = futures_util::future::try_join_all(busy).await.unwrap();
        assert!(outcomes.iter().filter(|outcome| outcome.is_err()).count() > 60);
    }
}
