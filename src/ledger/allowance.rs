//! A token's spending caps, and how much is left under them.

use schemars::JsonSchema;
use serde::Serialize;

use super::counter::{Add, Counter, Step};
use super::funds::Funds;
use super::keys;
use super::token::{self, Ancestry, Token};
use crate::clock::{self, DAY_MS};
use crate::error::{Code, Error};
use crate::ids::{ServiceId, TokenId};
use crate::money::Amount;

/// Every hold counts under all three, capped or not, so a cap that is set later sees what was already spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cap {
    Total,
    Day,
    Month,
}

/// What is left under one cap.
#[derive(Clone, Copy)]
pub struct Headroom {
    pub cap: Cap,
    pub left: Amount,
}

impl Cap {
    pub const ALL: [Self; 3] = [Self::Total, Self::Day, Self::Month];

    /// The token's field that sets it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Total => "limit",
            Self::Day => "perDay",
            Self::Month => "perMonth",
        }
    }

    pub fn of(self, token: &Token) -> Option<Amount> {
        match self {
            Self::Total => Some(token.limit),
            Self::Day => token.per_day,
            Self::Month => token.per_month,
        }
    }

    pub fn window(self, at_ms: i64) -> i64 {
        match self {
            Self::Total => 0,
            Self::Day => clock::day_number(at_ms),
            Self::Month => clock::month_number(at_ms),
        }
    }

    pub fn resets_at_ms(self, at_ms: i64) -> Option<i64> {
        match self {
            Self::Total => None,
            Self::Day => Some((self.window(at_ms) + 1) * DAY_MS),
            Self::Month => Some(clock::month_start_ms(self.window(at_ms) + 1)),
        }
    }

    /// Counts `amount` against each cap of a token, up to the bound that `max` gives for it.
    pub fn spend(token: &TokenId, amount: Amount, at_ms: i64, max: impl Fn(Self) -> Option<Amount>) -> Add {
        let step = |cap: Self| {
            Step::by(amount.micros()).in_window(cap.window(at_ms)).at_most(max(cap).unwrap_or(Amount::MAX).micros())
        };
        Add::new(keys::used(token), Self::ALL.map(step))
    }

    pub fn used(self, counter: Counter, at_ms: i64) -> Amount {
        Amount::from_micros(counter.lanes[self as usize].in_window(self.window(at_ms)))
    }

    /// The cap of `token` under which the least is left.
    pub fn tightest(token: &Token, counter: Counter, at_ms: i64) -> Headroom {
        let headroom = |cap: Self| Some(Headroom { cap, left: cap.of(token)? - cap.used(counter, at_ms) });
        let tightest = Self::ALL.into_iter().filter_map(headroom).min_by_key(|headroom| headroom.left);
        tightest.unwrap_or(Headroom { cap: Self::Total, left: Amount::MAX })
    }

    pub fn exceeded(self, token: &Token, caller: &TokenId, used: Amount, price: Amount, now_ms: i64) -> Error {
        let cap = self.of(token).unwrap_or(Amount::MAX);
        let left = (cap - used).max(Amount::ZERO);
        let resets_at = self.resets_at_ms(now_ms).map(clock::rfc3339);
        let next = match &resets_at {
            Some(_) if price > cap => {
                "Waiting will not help: choose a cheaper service, or ask the account's owner to raise it.".into()
            }
            Some(time) => format!("It resets at {time}."),
            None => "It does not reset: choose a cheaper service, or ask the account's owner to raise it.".into(),
        };
        let who = token.described_to(caller);
        let name = self.name();
        Error::uncharged(
            Code::BudgetExceeded,
            format!("{who} has {left} left of its `{name}` of {cap}, and the call needs {price}. {next}"),
        )
        .with("limit", name)
        .with("tokenId", &token.id)
        .with("remainingUsdc", left)
        .with("resetsAt", resets_at)
    }
}

/// What a token can still spend, and which limit binds.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Allowance {
    pub remaining_usdc: Amount,
    /// `limit`, `perDay`, `perMonth`, or `balance` for the account's own.
    pub bound_by: &'static str,
    /// The token, or the ancestor, whose limit binds.
    pub token_id: Option<TokenId>,
    pub resets_at: Option<String>,
    pub per_call: Amount,
    pub expires_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_per_minute: Option<u32>,
    /// The only services that it may buy, if it is limited to some.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub services: Option<Vec<ServiceId>>,
}

impl Allowance {
    /// `used` has the spending of each token in `ancestry`.
    pub fn new(ancestry: &Ancestry, funds: Funds, used: &[Counter], now_ms: i64) -> Self {
        let tightest = ancestry
            .iter()
            .zip(used)
            .map(|(token, used)| (token, Cap::tightest(token, *used, now_ms)))
            .min_by_key(|(_, headroom)| headroom.left)
            .filter(|(_, headroom)| headroom.left <= funds.free);
        let (token, headroom) = tightest.unzip();
        Self {
            remaining_usdc: headroom.map_or(funds.free, |headroom| headroom.left).max(Amount::ZERO),
            bound_by: headroom.map_or("balance", |headroom| headroom.cap.name()),
            token_id: token.map(|token| token.id.clone()),
            resets_at: headroom.and_then(|headroom| headroom.cap.resets_at_ms(now_ms)).map(clock::rfc3339),
            rate_per_minute: ancestry.iter().filter_map(|token| token.rate_per_minute).min(),
            services: token::allowed_services(ancestry),
            per_call: ancestry.iter().map(|token| token.per_call).min().unwrap_or_default(),
            expires_at: clock::rfc3339(ancestry.iter().map(|token| token.expires_at_ms).min().unwrap_or_default()),
        }
    }
}
