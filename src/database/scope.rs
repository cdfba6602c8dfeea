//! Which part of the journal a report is about, and what it gets back.

use super::columns::{Dimensions, kind};
use super::query::Query;
use crate::clock::DAY_MS;
use crate::ledger::Entry;
use crate::money::Amount;

/// The start of the year 9000, which a date can still spell.
const END_OF_TIME_MS: i64 = 2_567_655 * DAY_MS;

/// Which entries a report covers.
#[derive(Clone, Debug)]
pub struct Scope {
    pub buyer: Option<String>,
    pub provider: Option<String>,
    pub service: Option<String>,
    pub token: Option<String>,
    pub only_charges: bool,
    pub from_ms: i64,
    /// Exclusive.
    pub to_ms: i64,
}

impl Default for Scope {
    fn default() -> Self {
        Self {
            buyer: None,
            provider: None,
            service: None,
            token: None,
            only_charges: false,
            from_ms: 0,
            to_ms: END_OF_TIME_MS,
        }
    }
}

/// A part of the journal, by entry numbers. Both ends are included.
#[derive(Clone, Copy)]
pub struct Span {
    pub first_seq: i64,
    pub last_seq: i64,
}

impl Span {
    pub const ALL: Self = Self { first_seq: 1, last_seq: i64::MAX - 1 };

    pub fn only(seq: i64) -> Self {
        Self { first_seq: seq, last_seq: seq }
    }

    pub fn is_empty(self) -> bool {
        self.first_seq > self.last_seq
    }

    pub(super) fn overlap(self, other: Self) -> Self {
        Self { first_seq: self.first_seq.max(other.first_seq), last_seq: self.last_seq.min(other.last_seq) }
    }

    /// What is left to read in this order, once `read` has been.
    pub(super) fn beyond(self, read: Self, order: Order) -> Self {
        match order {
            Order::OldestFirst => Self { first_seq: read.last_seq + 1, ..self },
            Order::NewestFirst => Self { last_seq: read.first_seq - 1, ..self },
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

pub struct Archived {
    pub seq: i64,
    pub entry: Entry,
}

impl Scope {
    /// The conditions that `journal` and `daily` share.
    pub(super) fn narrow(&self, query: Query) -> Query {
        query
            .sql(if self.only_charges {
                " WHERE kind IN ('charge', 'wallet_charge')"
            } else {
                " WHERE kind <> 'change'"
            })
            .with_some(" AND buyer = ", self.buyer.as_ref())
            .with_some(" AND provider = ", self.provider.as_ref())
            .with_some(" AND service = ", self.service.as_ref())
            .with_some(" AND token = ", self.token.as_ref())
    }

    /// The names that an entry must have. [`Self::narrow`] says the same in SQL.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        [&self.buyer, &self.provider, &self.service, &self.token].into_iter().filter_map(Option::as_deref)
    }

    /// As [`Self::narrow`], for an entry that is not a row.
    pub(super) fn covers(&self, by: &Dimensions<'_>) -> bool {
        let fits = |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|wanted| wanted == name);
        let is_of_kind = if self.only_charges { kind::is_charge(by.kind) } else { by.kind != kind::CHANGE };
        is_of_kind
            && fits(&self.buyer, by.buyer)
            && fits(&self.provider, by.provider)
            && fits(&self.service, by.service)
            && fits(&self.token, by.token)
    }

    pub(super) fn has_time(&self, at_ms: i64) -> bool {
        (self.from_ms..self.to_ms).contains(&at_ms)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grouping {
    Whole,
    Day,
    Service,
    Token,
    Labels,
    Buyer,
}

impl Grouping {
    pub(super) fn group_of(self, by: &Dimensions<'_>) -> String {
        match self {
            Self::Whole => String::new(),
            Self::Day => by.day.to_string(),
            Self::Service => by.service.into(),
            Self::Token => by.token.into(),
            Self::Labels => by.labels.to_string(),
            Self::Buyer => by.buyer.into(),
        }
    }
}

/// The sums of one kind of entry in one group.
#[derive(Clone, Debug)]
pub struct Total {
    pub group: String,
    pub kind: String,
    pub entries: i64,
    pub amount: Amount,
    pub fee: Amount,
    pub cost: Amount,
}

impl Total {
    pub fn is_charge(&self) -> bool {
        kind::is_charge(&self.kind)
    }
}
