//! A token's spending caps, and how much is left under them.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::Serialize;

use super::batch::{Add, Counter, Key};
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

    pub fn key(self, token: &TokenId) -> Key {
        match self {
            Self::Total => keys::used_in_total(token),
            Self::Day => keys::used_today(token),
            Self::Month => keys::used_this_month(token),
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

    pub fn spend(self, token: &TokenId, amount: Amount, at_ms: i64) -> Add {
        Add::new(self.key(token), amount.micros()).in_window(self.window(at_ms))
    }

    pub fn used(self, stored: Option<&Bytes>, at_ms: i64) -> Amount {
        Amount::from_micros(Counter::read(stored).in_window(self.window(at_ms)))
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
        let (who, name) = (token.described_to(caller), self.name());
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
    /// The keys whose values [`Self::from_values`] takes.
    pub fn keys(ancestry: &Ancestry) -> Vec<Key> {
        let account = &ancestry[0].account;
        let caps = ancestry.iter().flat_map(|token| Cap::ALL.map(|cap| cap.key(&token.id)));
        [keys::balance(account), keys::held(account)].into_iter().chain(caps).collect()
    }

    pub fn from_values(ancestry: &Ancestry, values: &[Option<Bytes>], now_ms: i64) -> Self {
        let free = Cap::Total.used(values[0].as_ref(), 0) - Cap::Total.used(values[1].as_ref(), 0);
        let tightest = ancestry
            .iter()
            .flat_map(|token| Cap::ALL.map(|cap| (token, cap)))
            .zip(&values[2..])
            .filter_map(|((token, cap), used)| Some((cap.of(token)? - cap.used(used.as_ref(), now_ms), token, cap)))
            .min_by_key(|(left, ..)| *left)
            .filter(|(left, ..)| *left <= free);
        Self {
            remaining_usdc: tightest.map_or(free, |(left, ..)| left).max(Amount::ZERO),
            bound_by: tightest.map_or("balance", |(.., cap)| cap.name()),
            token_id: tightest.map(|(_, token, _)| token.id.clone()),
            resets_at: tightest.and_then(|(.., cap)| cap.resets_at_ms(now_ms)).map(clock::rfc3339),
            rate_per_minute: ancestry.iter().filter_map(|token| token.rate_per_minute).min(),
            services: token::allowed_services(ancestry),
            per_call: ancestry.iter().map(|token| token.per_call).min().unwrap_or_default(),
            expires_at: clock::rfc3339(ancestry.iter().map(|token| token.expires_at_ms).min().unwrap_or_default()),
        }
    }
}
