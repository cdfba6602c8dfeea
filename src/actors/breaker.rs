//! What protects a provider, and the hub from it: a bound on calls in flight, and a circuit breaker for each service.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Code, Error, Result};
use crate::ids::{Account, ServiceId};

const FAILURES_TO_OPEN: u32 = 15;
const OPEN_FOR_MS: i64 = 5000;

/// One for each provider, shared by its actors on all workers.
pub struct Gate {
    slots: Arc<Semaphore>,
    /// Only services whose last call failed have one.
    breakers: Mutex<HashMap<ServiceId, Breaker>>,
}

/// Counts failures in a row. Once open, it lets one call through after each pause, and any success closes it.
struct Breaker {
    failures: u32,
    /// While all failures are one buyer's, it opens only for that buyer, who may simply be sending what crashes the API.
    only_for: Option<Account>,
    open_until_ms: i64,
}

impl Gate {
    pub fn new(concurrency: usize) -> Self {
        Self { slots: Semaphore::new(concurrency).into(), breakers: Mutex::default() }
    }

    pub fn enter(&self, service: &ServiceId, buyer: &Account, now_ms: i64) -> Result<OwnedSemaphorePermit> {
        if let Some(breaker) = self.breakers.lock().get_mut(service)
            && breaker.failures >= FAILURES_TO_OPEN
            && breaker.only_for.as_ref().is_none_or(|only| only == buyer)
        {
            if now_ms < breaker.open_until_ms {
                let message = "The provider keeps failing, so calls to it are held back for a moment. Try again, or choose another service.";
                return Err(Error::uncharged(Code::Unavailable, message).retry_after_ms(breaker.open_until_ms - now_ms));
            }
            breaker.open_until_ms = now_ms + OPEN_FOR_MS;
        }
        self.slots.clone().try_acquire_owned().map_err(|_| {
            Error::uncharged(Code::Unavailable, "The provider has too many calls in flight. Try again shortly.")
                .retry_after_ms(1000)
        })
    }

    pub fn report(&self, service: &ServiceId, buyer: &Account, is_down: bool, now_ms: i64) {
        let mut breakers = self.breakers.lock();
        if !is_down {
            breakers.remove(service);
            return;
        }
        let breaker = breakers.entry(service.clone()).or_insert_with(|| Breaker {
            failures: 0,
            only_for: Some(buyer.clone()),
            open_until_ms: 0,
        });
        breaker.only_for.take_if(|only| only != buyer);
        breaker.failures = breaker.failures.saturating_add(1);
        breaker.open_until_ms = now_ms + OPEN_FOR_MS;
    }

    /// A new version may have fixed what was failing.
    pub fn forgive(&self, service: &ServiceId) {
        self.breakers.lock().remove(service);
    }
}
