//! `stallage token` and `stallage approval`.

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::common_flags::{Once, Paging, Quiet};
use crate::cli::client::Ask;
use crate::cli::input::name_and_value;
use crate::ledger::token::{Brake, Labels};
use crate::money::Amount;

/// Limits by their flags, and by their fields in the API.
const CLEARABLE: [(&str, &str); 5] = [
    ("per-day", "perDay"),
    ("per-month", "perMonth"),
    ("rate-per-minute", "ratePerMinute"),
    ("service", "services"),
    ("brake", "brake"),
];

#[derive(Subcommand)]
#[command(after_help = "With only STALLAGE_PAY_TOKEN set, these act on that token's children.")]
pub enum Token {
    /// Make a token
    Create {
        /// The most that it can ever spend, in USDC
        #[arg(long)]
        limit: Amount,
        /// Its lifetime [default: 30 days]
        #[arg(long, alias = "expires-in", value_name = "SECONDS")]
        expires_in_seconds: Option<u32>,
        /// Make it a child of STALLAGE_PAY_TOKEN, even if an API key is set
        #[arg(long)]
        child: bool,
        #[command(flatten)]
        limits: Limits,
        #[command(flatten)]
        once: Once,
        #[command(flatten)]
        quiet: Quiet,
    },
    /// List tokens, with what each has spent
    List(Paging),
    /// Show one token
    Show { id: String },
    /// What STALLAGE_PAY_TOKEN can still spend
    Balance,
    /// Change a token's limits; its JWT stays the same
    Change {
        id: String,
        /// The most that it can ever spend, in USDC
        #[arg(long)]
        limit: Option<Amount>,
        #[command(flatten)]
        limits: Limits,
        /// Remove a limit
        #[arg(long, value_parser = CLEARABLE.map(|(flag, field)| clap::builder::PossibleValue::new(flag).alias(field)))]
        clear: Vec<String>,
    },
    /// Pause a token and all below it
    Pause { id: String },
    /// Resume a paused token
    Resume { id: String },
    /// Revoke a token and all below it, for good
    Revoke { id: String },
}

#[derive(Args)]
pub struct Limits {
    /// Who or what it is for
    #[arg(long)]
    name: Option<String>,
    /// The most for one call [default: 1.00]
    #[arg(long)]
    per_call: Option<Amount>,
    /// The most in a UTC day
    #[arg(long)]
    per_day: Option<Amount>,
    /// The most in a UTC month
    #[arg(long)]
    per_month: Option<Amount>,
    /// The most calls in a minute
    #[arg(long)]
    rate_per_minute: Option<u32>,
    /// The only services that it may buy
    #[arg(long = "service", alias = "services", value_delimiter = ',', value_name = "ID")]
    services: Option<Vec<String>>,
    /// Let it make child tokens
    #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    delegate: Option<bool>,
    /// Let it buy outside x402 services
    #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    auto_pay: Option<bool>,
    /// A label for the statement
    #[arg(long = "label", value_parser = name_and_value, value_name = "NAME=VALUE")]
    labels: Option<Vec<(String, String)>>,
    /// Pause it when one call is repeated more often than this in a minute
    #[arg(long, value_name = "COUNT")]
    brake_repeats: Option<u32>,
    /// Pause it when it spends more than this in a minute
    #[arg(long, value_name = "AMOUNT")]
    brake_spend: Option<Amount>,
}

impl Limits {
    /// The fields that were given, beside those of `more`.
    fn with(self, more: Value) -> Value {
        let has_brake = self.brake_repeats.is_some() || self.brake_spend.is_some();
        let given = json!({
                    "name": self.name,
                    "perCall": self.per_call,
                    "perDay": self.per_day,
                    "perMonth": self.per_month,
                    "ratePerMinute": self.rate_per_minute,
                    "services": self.services,
                    "delegate": self.delegate,
                    "autoPay": self.auto_pay,
                    "labels": self.labels.map(Labels::from_iter),
                    "brake": has_brake.then_some(Brake { repeats_per_minute: self.brake_repeats, spend_per_minute: self.brake_spend }),
        });
        let fields = [given, more].into_iter().filter_map(|object| object.as_object().cloned()).flatten();
        Value::Object(fields.filter(|(_, value)| !value.is_null()).collect())
    }
}

impl Token {
    pub fn request(self) -> Ask {
        match self {
            Self::Create { limit, expires_in_seconds, child, limits, once, quiet } => {
                let input = limits.with(json!({ "limit": limit, "expiresInSeconds": expires_in_seconds }));
                let ask = Ask::new("POST /v1/tokens").with(input).once(once.idempotency_key).only("token", quiet.quiet);
                if child { ask.by_token() } else { ask }
            }
            Self::List(paging) => Ask::new("GET /v1/tokens").with(paging).columns(&[
                "id",
                "name",
                "parentId",
                "state",
                "spent",
                "limit",
                "expiresAt",
            ]),
            Self::Show { id } => Ask::of("GET /v1/tokens/{}", &id),
            Self::Balance => Ask::new("GET /v1/balance").by_token(),
            Self::Change { id, limit, limits, clear } => {
                let mut input = limits.with(json!({ "limit": limit }));
                let is_named = |(flag, field): &&(&str, &str)| clear.iter().any(|name| name == flag || name == field);
                CLEARABLE.iter().filter(is_named).for_each(|(_, field)| input[field] = Value::Null);
                Ask::of("PATCH /v1/tokens/{}", &id).with_exactly(input)
            }
            Self::Pause { id } => Ask::of("POST /v1/tokens/{}/pause", &id),
            Self::Resume { id } => Ask::of("POST /v1/tokens/{}/resume", &id),
            Self::Revoke { id } => Ask::of("DELETE /v1/tokens/{}", &id),
        }
    }
}

#[derive(Subcommand)]
pub enum Approval {
    /// List the last day's requests
    List,
    /// Allow that one call
    Approve { id: String },
    /// Refuse it
    Reject { id: String },
}

impl Approval {
    pub fn request(self) -> Ask {
        match self {
            Self::List => Ask::new("GET /v1/approvals").columns(&[
                "id",
                "state",
                "tokenId",
                "serviceId",
                "tool",
                "price",
                "arguments",
            ]),
            Self::Approve { id } => Ask::of("POST /v1/approvals/{}/approve", &id),
            Self::Reject { id } => Ask::of("POST /v1/approvals/{}/reject", &id),
        }
    }
}
