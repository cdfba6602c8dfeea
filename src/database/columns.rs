//! The columns that a journal entry is found and summed by.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::json::json_text;
use crate::ledger::payout::{PayoutSource, PayoutState};
use crate::ledger::token::Labels;
use crate::ledger::{Entry, Event};
use crate::money::Amount;

/// The values of the `kind` column.
pub mod kind {
    pub const DEPOSIT: &str = "deposit";
    pub const CHARGEBACK: &str = "chargeback";
    pub const CORRECTION: &str = "correction";
    pub const CHARGE: &str = "charge";
    /// A charge that brought its own money, and so is also a deposit.
    pub const WALLET_CHARGE: &str = "wallet_charge";
    pub const REFUND: &str = "refund";
    /// Negative when the money comes back.
    pub const PAYOUT: &str = "payout";
    pub const WITHDRAWAL: &str = "withdrawal";
    /// Moves no balance.
    pub const CHANGE: &str = "change";

    /// Once packed, these kinds are only in their pack.
    pub const LOSE_THEIR_ROWS: [&str; 3] = [CHARGE, WALLET_CHARGE, CHANGE];

    pub fn is_charge(kind: &str) -> bool {
        kind == CHARGE || kind == WALLET_CHARGE
    }
}

/// What entries are summed by. The order of the fields is that of the key of the table `daily`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dimensions<'a> {
    pub buyer: &'a str,
    pub day: i64,
    pub kind: &'a str,
    pub provider: &'a str,
    pub service: &'a str,
    pub token: &'a str,
    pub labels: CompactString,
}

#[derive(Default)]
pub struct Columns<'a> {
    pub by: Dimensions<'a>,
    pub amount: Amount,
    pub fee: Amount,
    /// What the hub paid to an outside service.
    pub cost: Amount,
}

/// The sums of some entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sum {
    pub entries: i64,
    pub amount: Amount,
    pub fee: Amount,
    pub cost: Amount,
}

impl Sum {
    pub fn of(Columns { amount, fee, cost, .. }: &Columns<'_>) -> Self {
        Self { entries: 1, amount: *amount, fee: *fee, cost: *cost }
    }
}

impl std::ops::AddAssign for Sum {
    fn add_assign(&mut self, more: Self) {
        self.entries += more.entries;
        self.amount += more.amount;
        self.fee += more.fee;
        self.cost += more.cost;
    }
}

fn text_of(labels: &Labels) -> CompactString {
    if labels.is_empty() { CompactString::default() } else { json_text(labels).into() }
}

impl<'a> Columns<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        let plain = Dimensions { day: clock::day_number(entry.at_ms), kind: kind::CHANGE, ..Dimensions::default() };
        let moving = |amount, by| Self { by, amount, ..Self::default() };
        match &entry.event {
            Event::Deposit(moved) => {
                moving(moved.amount, Dimensions { kind: kind::DEPOSIT, buyer: &moved.account, ..plain })
            }
            Event::Chargeback(moved) => {
                moving(moved.amount, Dimensions { kind: kind::CHARGEBACK, buyer: &moved.account, ..plain })
            }
            Event::Correction(moved) => {
                moving(moved.amount, Dimensions { kind: kind::CORRECTION, buyer: &moved.account, ..plain })
            }
            Event::Charge(charge) => {
                let by = Dimensions {
                    kind: if charge.wallet.is_some() { kind::WALLET_CHARGE } else { kind::CHARGE },
                    buyer: &charge.buyer,
                    provider: charge.service.provider(),
                    service: &charge.service,
                    token: charge.tokens.first().map_or("", |id| id),
                    labels: text_of(&charge.labels),
                    ..plain
                };
                Self { by, amount: charge.amount, fee: charge.fee, cost: charge.cost }
            }
            Event::Refund(refund) => {
                let by = Dimensions {
                    kind: kind::REFUND,
                    buyer: &refund.buyer,
                    provider: refund.service.provider(),
                    service: &refund.service,
                    token: refund.token.as_deref().unwrap_or_default(),
                    labels: text_of(&refund.labels),
                    ..plain
                };
                Self { by, amount: refund.amount, fee: refund.fee, cost: Amount::ZERO }
            }
            Event::Payout(payout) => {
                let amount = match payout.state {
                    PayoutState::Requested => payout.amount,
                    PayoutState::Rejected | PayoutState::Failed => -payout.amount,
                    _ => return moving(Amount::ZERO, plain),
                };
                let by = match payout.source {
                    PayoutSource::Earned => Dimensions { kind: kind::PAYOUT, provider: &payout.account, ..plain },
                    PayoutSource::Balance => Dimensions { kind: kind::WITHDRAWAL, buyer: &payout.account, ..plain },
                };
                moving(amount, by)
            }
            _ => moving(Amount::ZERO, plain),
        }
    }
}
