//! What goes in and out of the operations on tokens.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::clock::SECOND_MS;
use crate::error::{Error, Result};
use crate::ids::{ServiceId, TokenId};
use crate::json::json_bytes;
use crate::ledger::token::{Brake, Labels, Token, TokenState};
use crate::money::Amount;
use crate::operations::{nullable, short_text};

const SERVICES_MAX: usize = 200;
/// As JSON. A charge carries the labels of every ancestor, and those are a key of the database's daily sums.
const LABELS_MAX_BYTES: usize = 256;
const LIFETIME_MAX_S: u32 = 10 * 366 * 86_400;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewToken {
    /// The most that the token and its descendants can ever spend, in USDC, such as "0.50".
    pub limit: Amount,
    /// Who or what it is for.
    pub name: Option<String>,
    /// The most for one call: 1.00, or the parent's, unless set.
    pub per_call: Option<Amount>,
    /// The most in a UTC day.
    pub per_day: Option<Amount>,
    /// The most in a UTC month.
    pub per_month: Option<Amount>,
    pub rate_per_minute: Option<u32>,
    /// The ids of the only services that it may buy.
    pub services: Option<Vec<ServiceId>>,
    /// 30 days, or as long as the parent, unless set.
    pub expires_in_seconds: Option<u32>,
    /// Whether it may make child tokens.
    pub delegate: Option<bool>,
    /// Whether it may buy outside x402 services, whose cost is passed on even if they then fail.
    pub auto_pay: Option<bool>,
    /// Such as a cost centre; they reach the statement.
    pub labels: Option<Labels>,
    pub brake: Option<Brake>,
}

/// A field that is left out stays as it is, and null removes a limit.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TokenChange {
    pub name: Option<String>,
    pub limit: Option<Amount>,
    pub per_call: Option<Amount>,
    #[serde(default, deserialize_with = "nullable")]
    pub per_day: Option<Option<Amount>>,
    #[serde(default, deserialize_with = "nullable")]
    pub per_month: Option<Option<Amount>>,
    #[serde(default, deserialize_with = "nullable")]
    pub rate_per_minute: Option<Option<u32>>,
    #[serde(default, deserialize_with = "nullable")]
    pub services: Option<Option<Vec<ServiceId>>>,
    pub delegate: Option<bool>,
    pub auto_pay: Option<bool>,
    pub labels: Option<Labels>,
    #[serde(default, deserialize_with = "nullable")]
    pub brake: Option<Option<BrakeChange>>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BrakeChange {
    #[serde(default, deserialize_with = "nullable")]
    pub repeats_per_minute: Option<Option<u32>>,
    #[serde(default, deserialize_with = "nullable")]
    pub spend_per_minute: Option<Option<Amount>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenFilter {
    /// Leave out those that are revoked or expired.
    pub live: Option<bool>,
    pub cursor: Option<String>,
    #[schemars(range(min = 1, max = 1000))]
    pub limit: Option<usize>,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenView {
    pub id: TokenId,
    pub name: String,
    pub parent_id: Option<TokenId>,
    /// How many ancestors it has.
    pub depth: usize,
    /// Counting its ancestors'.
    pub state: TokenState,
    pub expired: bool,
    pub paused_because: Option<String>,
    pub limit: Amount,
    pub per_call: Amount,
    pub per_day: Option<Amount>,
    pub per_month: Option<Amount>,
    /// By it and its descendants, with what is held for calls in flight.
    pub spent: Amount,
    pub spent_today: Amount,
    pub spent_this_month: Amount,
    /// What it can still spend, under its own limits, its ancestors' and the balance.
    pub remaining_usdc: Amount,

    pub rate_per_minute: Option<u32>,
    pub services: Option<Vec<ServiceId>>,
    pub delegate: bool,
    pub auto_pay: bool,
    pub labels: Labels,
    pub brake: Brake,
    pub created_at: String,
    pub expires_at: String,
}

#[derive(Serialize, JsonSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub view: TokenView,
    /// The JWT to send as `Authorization: Bearer`. Shown only now.
    pub token: String,
}

impl NewToken {
    /// Sets what was asked for on a token that has its defaults.
    pub(super) fn apply(self, token: &mut Token) -> Result<()> {
        if let Some(seconds) = self.expires_in_seconds {
            if !(1..=LIFETIME_MAX_S).contains(&seconds) {
                return Err(Error::of_field("expiresInSeconds", " must be from one second to ten years."));
            }
            token.expires_at_ms = token.created_at_ms + i64::from(seconds) * SECOND_MS;
        }
        TokenChange::from(self).apply(token)
    }
}

/// Sets every limit, and so removes those that are left out.
impl From<NewToken> for TokenChange {
    fn from(new: NewToken) -> Self {
        Self {
            name: new.name,
            limit: Some(new.limit),
            per_call: new.per_call,
            per_day: Some(new.per_day),
            per_month: Some(new.per_month),
            rate_per_minute: Some(new.rate_per_minute),
            services: Some(new.services),
            delegate: new.delegate,
            auto_pay: new.auto_pay,
            labels: new.labels,
            brake: Some(new.brake.map(|brake| BrakeChange {
                repeats_per_minute: Some(brake.repeats_per_minute),
                spend_per_minute: Some(brake.spend_per_minute),
            })),
        }
    }
}

impl TokenChange {
    pub(super) fn apply(self, token: &mut Token) -> Result<()> {
        macro_rules! set {
            ($($field:ident),*) => {$(
                if let Some(value) = self.$field {
                    token.$field = value;
                }
            )*};
        }
        set!(limit, per_call, per_day, per_month, rate_per_minute, services, delegate, auto_pay, labels);
        match self.brake {
            Some(Some(change)) => {
                token.brake.repeats_per_minute = change.repeats_per_minute.unwrap_or(token.brake.repeats_per_minute);
                token.brake.spend_per_minute = change.spend_per_minute.unwrap_or(token.brake.spend_per_minute);
            }
            Some(None) => token.brake = Brake::default(),
            None => {}
        }
        if self.name.is_some() {
            token.name = short_text("name", self.name)?;
        }
        check_limits(token)
    }
}

fn check_limits(token: &Token) -> Result<()> {
    let is_service_id = |id: &ServiceId| id.contains('_') && id.len() <= 64;
    let is_service_list =
        |ids: &Vec<ServiceId>| (1..=SERVICES_MAX).contains(&ids.len()) && ids.iter().all(is_service_id);
    if token.rate_per_minute == Some(0) {
        return Err(Error::of_field("ratePerMinute", " must be 1 or more. To stop a token, pause it."));
    }
    if token.brake.repeats_per_minute == Some(0) {
        return Err(Error::of_field("brake.repeatsPerMinute", " must be 1 or more."));
    }
    if !token.services.as_ref().is_none_or(is_service_list) {
        let problem = format!(" takes 1 to {SERVICES_MAX} ids such as `demo_fx`. Leave it out to allow all.");
        return Err(Error::of_field("services", problem));
    }
    if json_bytes(&token.labels).len() > LABELS_MAX_BYTES {
        return Err(Error::of_field("labels", format!(" take at most {LABELS_MAX_BYTES} bytes as JSON.")));
    }
    Ok(())
}
