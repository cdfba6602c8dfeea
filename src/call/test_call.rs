//! A provider's test of its own tool: the real request and the real verdict, with no hold and no charge.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::context::WorkerContext;
use super::invoke::invoke;
use super::prepare::prepare;
use super::types::Failed;
use super::verdict::{self, Verdict};
use crate::catalog::Listing;
use crate::catalog::request::{Occasion, Outgoing, Prepared, Target, ToolCall};
use crate::error::{Code, Error, Result};
use crate::ids::{EntryId, EntryKind};
use crate::memory::Memory;
use crate::money::Amount;
use crate::upstream::call::{CallHeaders, UpstreamCall};
use crate::upstream::{Reply, Request};

pub struct TestCall {
    /// With the credential in it.
    pub sent: Request,
    /// The reply, and what a buyer would have paid.
    pub outcome: Result<(Reply, Amount), Box<Failed>>,
    pub latency_ms: u64,
}

pub(super) async fn make(
    context: &WorkerContext,
    listing: &Arc<Listing>,
    target: Target,
    memory: Arc<Memory>,
) -> Result<TestCall> {
    let started = Instant::now();
    let now_ms = context.now_ms();
    let Prepared { tool, outgoing, terms } = prepare(&target.into(), listing, Occasion::at(now_ms), &memory).await?;
    let quote = context.quoter.with_terms(listing, tool, terms, now_ms);
    let charge = EntryId::new(EntryKind::Test, now_ms);
    let call = UpstreamCall {
        listing: listing.clone(),
        tool,
        outgoing: outgoing.into(),
        headers: CallHeaders {
            idempotency_key: charge.to_string(),
            charge,
            buyer: Some("test".into()),
            traceparent: None,
            now_ms,
        },
        attempt: Default::default(),
        deadline: started + Duration::from_millis(quote.timeout_ms().into()),
        may_stream: false,
        progress: None,
        memory,
    };
    let mut sent = call.signed(call.request());
    if let Outgoing::Mcp(ToolCall { params, arguments, .. }) = &*call.outgoing {
        sent.body = format!(r#"{{"name":{},"arguments":{arguments}}}"#, params["name"]).into();
    }
    let outcome = match verdict::of(invoke(context, &call, &listing.provider, None).await, &quote, &call.memory).await {
        Verdict::Result(reply, bill) => Ok((reply, bill.price)),
        Verdict::Failure(failed) => Err(failed),
        Verdict::Pending(_) | Verdict::Stream(_) => {
            let message = "The provider reports a pending job. A buyer would be told to ask again.";
            Err(Error::uncharged(Code::CallInProgress, message).into())
        }
    };
    Ok(TestCall { sent, outcome, latency_ms: started.elapsed().as_millis() as u64 })
}
