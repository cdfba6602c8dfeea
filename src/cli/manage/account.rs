//! `stallage account`, `key`, `member` and `webhook`.

use clap::Subcommand;
use serde_json::json;

use super::common_flags::{Once, Paging, Quiet};
use crate::cli::client::Ask;
use crate::money::Amount;

const ROLES: [&str; 3] = ["owner", "developer", "finance"];

#[derive(Subcommand)]
pub enum Account {
    /// Make an account, and print its first API key
    Create {
        name: String,
        #[command(flatten)]
        quiet: Quiet,
    },
    /// Show your account, or, as the operator, another
    Show { name: Option<String> },
    /// List accounts, as the operator
    List(Paging),
    /// Add money to an account, as the operator
    Credit {
        name: String,
        amount: Amount,
        /// Shown on the statement
        #[arg(long)]
        note: Option<String>,
        #[command(flatten)]
        once: Once,
    },
    /// Take back money that was credited by mistake, as the operator
    Correct {
        name: String,
        amount: Amount,
        /// Shown on the statement
        #[arg(long)]
        reason: String,
        #[command(flatten)]
        once: Once,
    },
    /// Print a link on which to top up by card
    Checkout { amount: Amount },
    /// Set a provider's fee, as the operator
    Fee {
        name: String,
        /// In basis points; leave it out to go back to the hub's
        fee_bps: Option<u32>,
    },
    /// Stop all of your account's spending
    Stop,
    /// Stop an account's buying and selling, as the operator
    Suspend { name: String },
    /// Lift your own stop, or, as the operator, a suspension
    Resume { name: Option<String> },
    /// Show who changed what
    Changes(Paging),
}

impl Account {
    pub fn request(self) -> Ask {
        match self {
            Self::Create { name, quiet } => {
                Ask::new("POST /v1/accounts").with(json!({ "name": name })).by_operator().only("apiKey", quiet.quiet)
            }
            Self::Show { name: None } => Ask::new("GET /v1/account"),
            Self::Show { name: Some(name) } => Ask::of("GET /v1/accounts/{}", &name).by_operator(),
            Self::List(paging) => Ask::new("GET /v1/accounts").with(paging).by_operator().columns(&[
                "name",
                "balance",
                "held",
                "earned",
                "feeBps",
                "suspended",
            ]),
            Self::Credit { name, amount, note, once } => Ask::of("POST /v1/accounts/{}/credits", &name)
                .with(json!({ "amount": amount, "note": note }))
                .once(once.idempotency_key)
                .by_operator(),
            Self::Correct { name, amount, reason, once } => Ask::of("POST /v1/accounts/{}/corrections", &name)
                .with(json!({ "amount": amount, "reason": reason }))
                .once(once.idempotency_key)
                .by_operator(),
            Self::Checkout { amount } => Ask::new("POST /v1/account/checkouts").with(json!({ "amount": amount })),
            Self::Fee { name, fee_bps } => {
                Ask::of("PATCH /v1/accounts/{}", &name).with_exactly(json!({ "feeBps": fee_bps })).by_operator()
            }
            Self::Stop => Ask::new("POST /v1/account/stop"),
            Self::Suspend { name } => Ask::of("POST /v1/accounts/{}/suspend", &name).by_operator(),
            Self::Resume { name: None } => Ask::new("POST /v1/account/resume"),
            Self::Resume { name: Some(name) } => Ask::of("POST /v1/accounts/{}/resume", &name).by_operator(),
            Self::Changes(paging) => {
                Ask::new("GET /v1/changes").with(paging).columns(&["at", "account", "actor", "action", "subject"])
            }
        }
    }
}

#[derive(Subcommand)]
pub enum Key {
    /// Make a key
    Create {
        /// Who or what it is for
        #[arg(long)]
        name: Option<String>,
        /// What it may do [default: developer]
        #[arg(long, value_parser = ROLES)]
        role: Option<String>,
        #[command(flatten)]
        quiet: Quiet,
    },
    /// List keys
    List,
    /// Replace a key's secret; the old one stops working at once
    Rotate {
        id: String,
        #[command(flatten)]
        quiet: Quiet,
    },
    /// Revoke a key
    Revoke { id: String },
    /// Make an owner's key for an account that has lost its own, as the operator
    Recover {
        account: String,
        #[command(flatten)]
        quiet: Quiet,
    },
}

impl Key {
    pub fn request(self) -> Ask {
        match self {
            Self::Create { name, role, quiet } => {
                Ask::new("POST /v1/keys").with(json!({ "name": name, "role": role })).only("apiKey", quiet.quiet)
            }
            Self::List => Ask::new("GET /v1/keys").columns(&["id", "name", "role", "endsWith", "createdAt"]),
            Self::Rotate { id, quiet } => Ask::of("POST /v1/keys/{}/rotate", &id).only("apiKey", quiet.quiet),
            Self::Revoke { id } => Ask::of("DELETE /v1/keys/{}", &id),
            Self::Recover { account, quiet } => {
                Ask::of("POST /v1/accounts/{}/keys", &account).by_operator().only("apiKey", quiet.quiet)
            }
        }
    }
}

#[derive(Subcommand)]
pub enum Member {
    /// Print a one-time link with which a person joins
    Invite {
        /// What they may do [default: developer]
        #[arg(long, value_parser = ROLES)]
        role: Option<String>,
        /// As the operator: the account to invite to
        #[arg(long)]
        account: Option<String>,
        #[command(flatten)]
        quiet: Quiet,
    },
    /// List members
    List,
    /// Remove a member, and sign them out everywhere
    Remove { id: String },
}

impl Member {
    pub fn request(self) -> Ask {
        match self {
            Self::Invite { role, account, quiet } => {
                let ask = Ask::new("POST /v1/invitations")
                    .with(json!({ "role": role, "account": account }))
                    .only("url", quiet.quiet);
                if account.is_some() { ask.by_operator() } else { ask }
            }
            Self::List => Ask::new("GET /v1/members").columns(&["id", "email", "role", "createdAt"]),
            Self::Remove { id } => Ask::of("DELETE /v1/members/{}", &id),
        }
    }
}

#[derive(Subcommand)]
pub enum Webhook {
    /// Add a webhook, and print its signing secret
    Create {
        url: String,
        /// Send only these events
        #[arg(long = "event", value_delimiter = ',', value_parser = crate::books::events::NAMES)]
        events: Option<Vec<String>>,
        /// Send balance.low below this [default: 1.00]
        #[arg(long)]
        low_balance: Option<Amount>,
    },
    /// List webhooks
    List,
    /// Show what was sent to one
    Deliveries {
        id: String,
        #[command(flatten)]
        paging: Paging,
    },
    /// Remove a webhook
    Delete { id: String },
}

impl Webhook {
    pub fn request(self) -> Ask {
        match self {
            Self::Create { url, events, low_balance } => {
                Ask::new("POST /v1/webhooks").with(json!({ "url": url, "events": events, "lowBalance": low_balance }))
            }
            Self::List => Ask::new("GET /v1/webhooks").columns(&["id", "url", "events"]),
            Self::Deliveries { id, paging } => Ask::of("GET /v1/webhooks/{}/deliveries", &id).with(paging).columns(&[
                "id",
                "event",
                "delivered",
                "attempts",
                "lastFailure",
            ]),
            Self::Delete { id } => Ask::of("DELETE /v1/webhooks/{}", &id),
        }
    }
}
