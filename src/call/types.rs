//! What every interface hands to the call path, and what it gets back.

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::books::DeliveryGuard;
use crate::catalog::request::Target;
use crate::error::Error;
use crate::ids::{EntryId, ServiceId};
use crate::ledger::Entry;
use crate::memory::Memory;
use crate::money::Amount;
use crate::payment::Tender;
use crate::upstream::{HttpReply, Reply};
use crate::x402::challenge::Challenge;

/// Set once the caller has closed its connection.
#[derive(Clone, Default)]
pub struct HungUp(Option<CancellationToken>);

impl HungUp {
    pub fn when(closed: CancellationToken) -> Self {
        Self(Some(closed))
    }

    pub fn get(&self) -> bool {
        self.0.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    pub async fn wait(&self) {
        match &self.0 {
            Some(closed) => closed.cancelled().await,
            None => std::future::pending().await,
        }
    }
}

pub struct Call {
    pub service: ServiceId,
    pub target: Arc<Target>,
    pub tender: Tender,
    pub memory: Arc<Memory>,
    pub idempotency_key: Option<String>,
    pub max_price: Option<Amount>,
    /// The path on this hub at which the call was made, which a challenge names.
    pub resource_path: String,
    /// Whether the caller can take a reply piece by piece.
    pub may_stream: bool,
    pub hung_up: HungUp,
    pub progress: Option<mpsc::Sender<Value>>,
    pub traceparent: Option<String>,
    /// Set when the hub asks about this pending hold for the last time. Such a call never opens a new one.
    pub resumes: Option<EntryId>,
}

impl Call {
    pub fn new(service: ServiceId, target: impl Into<Arc<Target>>, tender: Tender, memory: Arc<Memory>) -> Self {
        Self {
            service,
            target: target.into(),
            tender,
            memory,
            idempotency_key: None,
            max_price: None,
            resource_path: String::new(),
            may_stream: false,
            hung_up: HungUp::default(),
            progress: None,
            traceparent: None,
            resumes: None,
        }
    }
}

pub enum Answer {
    Served(Box<Served>),
    Streaming(Box<Streaming>),
    Pending(Box<Pending>),
    Unpaid(Box<Challenge>),
    Failed(Box<Failed>),
}

pub struct Served {
    pub reply: Reply,
    /// Nothing for a free call without a token.
    pub entry: Option<Entry>,
    pub remaining: Option<Amount>,
    pub is_repeat: bool,
    /// Confirm it once the buyer has the result. If it is dropped instead, the result is saved for the buyer.
    pub guard: Option<DeliveryGuard>,
}

/// The body ends only once the charge is captured, and with an error if it was cut short.
pub struct Streaming {
    pub head: HttpReply,
    pub charge: EntryId,
    pub body: mpsc::Receiver<Result<Bytes, Error>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    pub status: &'static str,
    pub payment_intent_id: String,
    pub charge_id: EntryId,
    pub retry_after_ms: u64,
    pub idempotency_key: String,
    pub retry_contract: String,
}

pub struct Failed {
    pub error: Error,
    /// The provider's own words, if it answered.
    pub reply: Option<Reply>,
    /// A reply that no buyer may see, since none pays for it. It is shown to a provider who tests the tool.
    pub withheld: Option<Reply>,
    pub x402_challenge: Option<Value>,
    /// A charge that stands although there is no result to give.
    pub entry: Option<Entry>,
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self { error, reply: None, withheld: None, x402_challenge: None, entry: None }
    }
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error.into()))
    }
}

impl Answer {
    /// A word from a fixed list, for the log and the metrics.
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::Served(served) if served.is_repeat => "repeated",
            Self::Served(served) if served.entry.is_none() => "free",
            Self::Served(_) | Self::Streaming(_) => "charged",
            Self::Pending(_) => "pending",
            Self::Unpaid(_) => "unpaid",
            Self::Failed(failed) => failed.error.code.name(),
        }
    }
}
