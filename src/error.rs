//! The one error table, shared by REST, MCP, the CLI and the docs.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::money::Amount;

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! codes {
    ($($variant:ident $name:literal $status:literal $retryable:literal $meaning:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Code {
            $(#[doc = $meaning] #[serde(rename = $name)] $variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn http_status(self) -> u16 {
                match self { $(Self::$variant => $status),* }
            }

            pub fn retryable(self) -> bool {
                match self { $(Self::$variant => $retryable),* }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning),* }
            }
        }
    };
}

codes! {
    InvalidArguments "invalid_arguments" 400 false "An argument, field or file is wrong; the message names it.";
    Unauthorized "unauthorized" 401 false "The key or token is missing, forged, expired or from another hub.";
    PaymentRequired "payment_required" 402 false "The call carried no payment; an x402 challenge comes with it.";
    PaymentInvalid "payment_invalid" 402 false "The wallet payment or sign-in was refused.";
    BudgetExceeded "budget_exceeded" 402 false "A limit of the token, or of an ancestor, is used up.";
    InsufficientBalance "insufficient_balance" 402 false "The account has too little money.";
    PriceTooHigh "price_too_high" 402 false "The price is above the token's `perCall` or the call's `maxPrice`.";
    Forbidden "forbidden" 403 false "The credential's role does not allow this.";
    TokenRevoked "token_revoked" 403 false "The token, or an ancestor, is revoked.";
    TokenPaused "token_paused" 403 false "The token, or an ancestor, was paused by a person or by its brake.";
    AccountSuspended "account_suspended" 403 false "The account is stopped.";
    ServiceNotAllowed "service_not_allowed" 403 false "The token may not buy this service.";
    NotFound "not_found" 404 false "There is no such route or record.";
    UnknownService "unknown_service" 404 false "No service that the caller can see has this id.";
    UnknownTool "unknown_tool" 404 false "The service declares no such tool or path.";
    MethodNotAllowed "method_not_allowed" 405 false "The route does not take this HTTP method.";
    Conflict "conflict" 409 false "The record exists already, or its state does not allow this.";
    LimitReached "limit_reached" 409 false "The account has as many of these as it may.";
    IdempotencyConflict "idempotency_conflict" 409 false "The key was used for another request.";
    CallInProgress "call_in_progress" 409 true "The first call with this key has not finished.";
    ReplyExpired "reply_expired" 410 false "The call was charged once, and its reply is no longer kept.";
    TooLarge "too_large" 413 false "The request is past a size limit.";
    RateLimited "rate_limited" 429 true "Too many calls; `retryAfterMs` says how long to wait.";
    Internal "internal" 500 false "A fault in the hub; its log has the cause.";
    UpstreamError "upstream_error" 502 false "The provider failed, refused, or asked for a payment that the hub does not make. Retryable after a 429, a 5xx or a broken connection.";
    Unavailable "unavailable" 503 true "A store, a rail or the provider cannot take the call now.";
    ServicePaused "service_paused" 503 true "The service or its provider is paused.";
    OutcomeUnknown "outcome_unknown" 503 true "The change may have happened; look it up, or repeat it with the same key.";
    UpstreamTimeout "upstream_timeout" 504 true "The provider did not answer in time.";
}

/// Its `Display` is the wording for programs and agents. The console words it for people, from [`Self::fact`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub code: Code,
    /// What went wrong, and what to do next. No code reads it.
    pub message: String,
    /// The error ended a call with no money moved, which its wording then says.
    #[serde(rename = "uncharged", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_uncharged: bool,
    #[serde(skip)]
    pub fact: Option<Box<Fact>>,
    /// Fields for programs, such as `retryAfterMs`; boxed to keep every `Result` small.
    #[serde(flatten)]
    pub details: Box<Map<String, Value>>,
}

/// What an interface needs in order to say an error in its own terms.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// A failed transaction has put the payment on the chain, where anyone can copy it.
    PaymentIsPublic,
    /// The value of this input field is wrong. `problem` is the message without the field's name.
    WrongField {
        name: String,
        problem: String,
    },
    NeedsOperator,
    /// Only a member of an account, with one of these roles, may do it.
    NeedsRole(Vec<&'static str>),
    /// The call costs up to this much, and came with nothing to pay with.
    NeedsPayment {
        price: Amount,
    },
    /// A payout asked for more than `ready`, while `too_recent` has yet to wait out the delay.
    EarningsTooRecent {
        ready: Amount,
        too_recent: Amount,
        delay_seconds: u32,
    },
    DatabaseIsAway,
    /// A metered reply had no count.
    CountIsMissing,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), is_uncharged: false, fact: None, details: Box::default() }
    }

    /// A call that ended with no money moved.
    pub fn uncharged(code: Code, message: impl Into<String>) -> Self {
        Self { is_uncharged: true, ..Self::new(code, message) }
    }

    /// The same error, as the end of a call with no money moved.
    pub fn into_uncharged(self) -> Self {
        Self { is_uncharged: true, ..self }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArguments, message)
    }

    /// A wrong input field. `problem` follows the field's name in the message, so it starts with a space or a colon.
    pub fn of_field(name: &str, problem: impl Into<String>) -> Self {
        let problem = problem.into();
        Self::invalid(format!("`{name}`{problem}")).because(Fact::WrongField { name: name.into(), problem })
    }

    pub fn because(self, fact: Fact) -> Self {
        Self { fact: Some(Box::new(fact)), ..self }
    }

    pub fn is_database_away(&self) -> bool {
        self.fact.as_deref() == Some(&Fact::DatabaseIsAway)
    }

    pub fn is_retryable(&self) -> bool {
        self.details.get("retryable").and_then(Value::as_bool).unwrap_or(self.code.retryable())
    }

    pub fn not_found(what: &str, id: &str) -> Self {
        Self::new(Code::NotFound, format!("There is no {what} `{id}`. Check the id against the list."))
    }

    /// Logs the cause, which may hold details that a caller must not see.
    pub fn internal(cause: impl fmt::Display) -> Self {
        tracing::error!(%cause, "internal error");
        Self::new(Code::Internal, "The hub hit a fault of its own. Its operator can find the cause in the log.")
    }

    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.details.insert(name.into(), json!(value));
        self
    }

    pub fn retry_after_ms(self, wait_ms: i64) -> Self {
        self.with("retryAfterMs", wait_ms.max(1))
    }

    /// Worth trying again, although errors with this code usually are not.
    pub fn transient(self) -> Self {
        self.with("retryable", true)
    }

    pub fn body(&self) -> Value {
        let mut error = json!({ "code": self.code, "message": self.to_string(), "retryable": self.code.retryable() });
        for (name, value) in self.details.iter() {
            error[name] = value.clone();
        }
        json!({ "error": error })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)?;
        if self.is_uncharged { out.write_str(" Nothing was charged.") } else { Ok(()) }
    }
}

impl std::error::Error for Error {}

/// ` Did you mean `x`?`, or nothing when no known name is close.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed: String = typed.chars().take(100).collect::<String>().to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&typed, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.4)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, name)| format!(" Did you mean `{name}`?"))
}
