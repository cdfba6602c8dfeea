//! An account's money for buying. Its counter has three lanes: what is free, what is held, and how many holds are open.

use bytes::Bytes;

use super::counter::{Add, Counter, Step};
use super::keys;
use crate::ids::Account;
use crate::money::Amount;

pub const OPEN_HOLDS_MAX: i64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Funds {
    /// Negative for a debt.
    pub free: Amount,
    pub held: Amount,
}

impl Funds {
    pub fn read(stored: Option<&Bytes>) -> Self {
        Counter::read(stored).into()
    }

    pub fn total(self) -> Amount {
        self.free + self.held
    }

    pub(super) fn hold(account: &Account, amount: Amount) -> Add {
        let amount = amount.micros();
        let steps = [Step::by(-amount).at_least(0), Step::by(amount), Step::by(1).at_most(OPEN_HOLDS_MAX)];
        Add::new(keys::funds(account), steps)
    }
}

impl From<Counter> for Funds {
    fn from(counter: Counter) -> Self {
        let [free, held, _open_holds] = counter.lanes;
        Self { free: Amount::from_micros(free.count), held: Amount::from_micros(held.count) }
    }
}
