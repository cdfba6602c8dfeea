//! A rate limit for each key, on one replica.

use std::hash::Hash;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering};

use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};

use crate::error::{Code, Error, Result};

/// governor counts in nanoseconds, so it can tell no higher rate.
const PER_SECOND_MAX: NonZeroU32 = NonZeroU32::new(1_000_000_000).unwrap();
/// Keys that are far from their limit are forgotten after this many checks, which bounds the memory that they take.
const FORGET_IDLE_EVERY_CHECKS: u32 = 1 << 16;

pub struct RateLimit<K: Hash + Eq + Clone> {
    limiter: DefaultKeyedRateLimiter<K>,
    refusal: String,
    checks: AtomicU32,
}

impl<K: Hash + Eq + Clone> RateLimit<K> {
    pub fn per_second(rate: NonZeroU32, refusal: impl Into<String>) -> Self {
        Self::new(Quota::per_second(rate.min(PER_SECOND_MAX)), refusal.into())
    }

    pub fn per_minute(rate: NonZeroU32, refusal: impl Into<String>) -> Self {
        Self::new(Quota::per_minute(rate), refusal.into())
    }

    fn new(quota: Quota, refusal: String) -> Self {
        Self { limiter: RateLimiter::keyed(quota), refusal, checks: AtomicU32::new(1) }
    }

    pub fn check(&self, key: &K) -> Result<()> {
        if self.checks.fetch_add(1, Ordering::Relaxed).is_multiple_of(FORGET_IDLE_EVERY_CHECKS) {
            self.limiter.retain_recent();
            self.limiter.shrink_to_fit();
        }
        self.limiter.check_key(key).map_err(|not_until| {
            let wait_ms = not_until.wait_time_from(self.limiter.clock().now()).as_millis() as i64 + 1;
            Error::uncharged(Code::RateLimited, format!("{} Try again in {wait_ms} ms.", self.refusal))
                .retry_after_ms(wait_ms)
        })
    }
}
