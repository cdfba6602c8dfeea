//! `stallage charge`, `payout`, `review` and `hub`.

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;

use super::common_flags::{Once, Paging};
use crate::cli::client::Ask;
use crate::money::Amount;

#[derive(Subcommand)]
pub enum Charge {
    /// List charges, newest first
    List(ChargeFilter),
    /// Show a charge and its receipt
    Show { id: String },
    /// Print the result that a charge bought, while it is kept
    Result { id: String },
    /// Refund a charge, as its provider or the operator
    Refund {
        id: String,
        /// A part of it [default: all that is left]
        #[arg(long)]
        amount: Option<Amount>,
        /// Kept in the journal
        #[arg(long)]
        reason: Option<String>,
        #[command(flatten)]
        once: Once,
    },
}

#[derive(Args, Serialize)]
pub struct ChargeFilter {
    /// What the account bought, or what it sold
    #[arg(long, value_parser = ["buyer", "provider"])]
    party: Option<String>,
    /// As the operator: only this account's
    #[arg(long)]
    account: Option<String>,
    /// Only this service's
    #[arg(long = "service-id", alias = "service", value_name = "ID")]
    #[serde(rename = "serviceId")]
    service: Option<String>,
    /// Only those of the token with this id
    #[arg(long = "token-id", alias = "token", value_name = "ID")]
    #[serde(rename = "tokenId")]
    token: Option<String>,
    /// From this date or time
    #[arg(long)]
    from: Option<String>,
    /// Before this date or time
    #[arg(long)]
    to: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    paging: Paging,
}

impl Charge {
    pub fn request(self) -> Ask {
        match self {
            Self::List(filter) => Ask::new("GET /v1/charges").with(filter).columns(&[
                "id",
                "createdAt",
                "serviceId",
                "tool",
                "tokenId",
                "amount",
                "refunded",
            ]),
            Self::Show { id } => Ask::of("GET /v1/charges/{}", &id),
            Self::Result { id } => Ask::of("GET /v1/charges/{}/result", &id).printed_as_it_comes(),
            Self::Refund { id, amount, reason, once } => Ask::of("POST /v1/charges/{}/refunds", &id)
                .with(json!({ "amount": amount, "reason": reason }))
                .once(once.idempotency_key),
        }
    }
}

#[derive(Subcommand)]
pub enum Payout {
    /// Show what can be paid out now
    Available,
    /// Ask for earnings, or for unspent deposits
    Request {
        /// How much [default: all that is available]
        #[arg(long)]
        amount: Option<Amount>,
        /// From where [default: earned]
        #[arg(long, value_parser = ["earned", "balance"])]
        source: Option<String>,
        /// How [default: manual]
        #[arg(long, value_parser = ["manual", "usdc"])]
        rail: Option<String>,
        /// An address, or what the operator needs in order to pay
        #[arg(long)]
        destination: Option<String>,
        #[command(flatten)]
        once: Once,
    },
    /// List payouts
    List {
        /// Only those in this state
        #[arg(long)]
        state: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show a payout
    Show { id: String },
    /// Approve a payout, as the operator; USDC is then sent
    Approve { id: String },
    /// Give the money back, as the operator
    Reject {
        id: String,
        /// Told to the account
        #[arg(long)]
        reason: Option<String>,
    },
    /// Record a payment made by hand, as the operator
    Paid {
        id: String,
        /// How the payment can be found
        #[arg(long)]
        reference: String,
    },
    /// Record a payout that the books do not know of, such as one made after a backup, as the operator
    Record {
        account: String,
        amount: Amount,
        /// How the payment can be found
        #[arg(long)]
        reference: String,
        /// From where it was paid [default: earned]
        #[arg(long, value_parser = ["earned", "balance"])]
        source: Option<String>,
    },
}

impl Payout {
    pub fn request(self) -> Ask {
        match self {
            Self::Available => Ask::new("GET /v1/payouts/available"),
            Self::Request { amount, source, rail, destination, once } => Ask::new("POST /v1/payouts")
                .with(json!({ "amount": amount, "source": source, "rail": rail, "destination": destination }))
                .once(once.idempotency_key),
            Self::List { state, paging } => Ask::new("GET /v1/payouts")
                .with(json!({ "state": state, "limit": paging.limit, "cursor": paging.cursor }))
                .columns(&["id", "account", "amount", "source", "rail", "state", "destination"]),
            Self::Show { id } => Ask::of("GET /v1/payouts/{}", &id),
            Self::Approve { id } => Ask::of("POST /v1/payouts/{}/approve", &id).by_operator(),
            Self::Reject { id, reason } => {
                Ask::of("POST /v1/payouts/{}/reject", &id).with(json!({ "reference": reason })).by_operator()
            }
            Self::Record { account, amount, reference, source } => Ask::of("POST /v1/accounts/{}/payouts", &account)
                .with(json!({ "amount": amount, "reference": reference, "source": source }))
                .by_operator(),
            Self::Paid { id, reference } => {
                Ask::of("POST /v1/payouts/{}/paid", &id).with(json!({ "reference": reference })).by_operator()
            }
        }
    }
}

#[derive(Subcommand)]
pub enum Review {
    /// List the versions that wait; --json has their manifests
    List,
    /// Put a version on sale
    Approve { id: String, version: u32 },
    /// Turn a version down
    Reject {
        id: String,
        version: u32,
        /// Told to the provider
        #[arg(long)]
        reason: Option<String>,
    },
}

impl Review {
    pub fn request(self) -> Ask {
        match self {
            Self::List => Ask::new("GET /v1/reviews").columns(&["id", "version", "isNew", "difference"]),
            Self::Approve { id, version } => {
                Ask::of("POST /v1/reviews/{}/approve", &id).with(json!({ "version": version }))
            }
            Self::Reject { id, version, reason } => {
                Ask::of("POST /v1/reviews/{}/reject", &id).with(json!({ "version": version, "reason": reason }))
            }
        }
        .by_operator()
    }
}

#[derive(Subcommand)]
pub enum Hub {
    /// Show the hub's state
    Show,
    /// Stop every call and payout, on all replicas
    Stop,
    /// Lift the stop
    Resume,
    /// List wallet payments whose outcome is unknown
    Settlements,
    /// End a payment that `hub settlements` lists, as the chain shows it
    #[command(group(clap::ArgGroup::new("outcome").required(true)))]
    Resolve {
        id: String,
        /// It was paid, in this transaction
        #[arg(long, group = "outcome")]
        transaction: Option<String>,
        /// It was never paid
        #[arg(long, group = "outcome")]
        unpaid: bool,
    },
}

impl Hub {
    pub fn request(self) -> Ask {
        match self {
            Self::Show => Ask::new("GET /v1/hub"),
            Self::Stop => Ask::new("POST /v1/hub/stop"),
            Self::Resume => Ask::new("POST /v1/hub/resume"),
            Self::Settlements => Ask::new("GET /v1/settlements"),
            Self::Resolve { id, transaction, unpaid } => Ask::of("POST /v1/settlements/{}/resolve", &id)
                .with(json!({ "paid": !unpaid, "transaction": transaction })),
        }
        .columns(&["id", "amount", "since", "authorization"])
        .by_operator()
    }
}
