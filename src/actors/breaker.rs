//! A circuit breaker, which holds calls back from a service that keeps failing.

use crate::error::{Code, Error, Result};
use crate::ids::Account;

const FAILURES_TO_OPEN: u32 = 15;
const OPEN_FOR_MS: i64 = 5000;

/// Counts failures in a row. Once open, it lets one call through after each pause. Any success ends it.
pub struct Breaker {
    failures: u32,
    /// While all failures are one buyer's, it opens only for that buyer, who may simply be sending what crashes the API.
    only_for: Option<Account>,
    open_until_ms: i64,
}

impl Breaker {
    pub fn new(first_buyer: Account) -> Self {
        Self { failures: 0, only_for: Some(first_buyer), open_until_ms: 0 }
    }

    pub fn admit(&mut self, buyer: &Account, now_ms: i64) -> Result<()> {
        if self.failures < FAILURES_TO_OPEN || self.only_for.as_ref().is_some_and(|only| only != buyer) {
            return Ok(());
        }
        if now_ms < self.open_until_ms {
            let message = "The provider keeps failing, so calls to it are held back for a moment. Try again, or choose \
                           another service.";
            return Err(Error::uncharged(Code::Unavailable, message).retry_after_ms(self.open_until_ms - now_ms));
        }
        self.open_until_ms = now_ms + OPEN_FOR_MS;
        Ok(())
    }

    pub fn count_failure(&mut self, buyer: &Account, now_ms: i64) {
        self.only_for.take_if(|only| only != buyer);
        self.failures = self.failures.saturating_add(1);
        self.open_until_ms = now_ms + OPEN_FOR_MS;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened_by(buyer: &Account) -> Breaker {
        let mut breaker = Breaker::new(buyer.clone());
        for _ in 0..FAILURES_TO_OPEN {
            assert!(breaker.admit(buyer, 0).is_ok());
            breaker.count_failure(buyer, 0);
        }
        breaker
    }

    #[test]
    fn an_open_breaker_lets_one_call_through_after_each_pause() {
        let buyer = Account::from("ann");
        let mut breaker = opened_by(&buyer);

        let admitted = [OPEN_FOR_MS - 1, OPEN_FOR_MS, OPEN_FOR_MS].map(|now_ms| breaker.admit(&buyer, now_ms).is_ok());

        assert_eq!(admitted, [false, true, false]);
    }

    #[test]
    fn one_buyers_failures_hold_back_others_only_once_they_fail_too() {
        let other = Account::from("bob");
        let mut breaker = opened_by(&"ann".into());
        assert!(breaker.admit(&other, 1).is_ok());

        breaker.count_failure(&other, 1);

        assert!(breaker.admit(&other, 2).is_err());
    }
}
