//! Decides what a provider's answer is: a result, a stream, a pending job or a failure. Only the first two cost.

use http::{HeaderMap, StatusCode};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use super::invoke::Invoked;
use super::metering;
use super::quote::Quote;
use super::types::Failed;
use crate::catalog::model::UsageChunkFilter;
use crate::catalog::reading::{Reader, Reading};
use crate::catalog::terms::Bill;
use crate::error::{Code, Error, Result};
use crate::json::json_bytes;
use crate::memory::{LARGE_BYTES, Memory};
use crate::text::shortened;
use crate::upstream::call::Exchange;
use crate::upstream::{HttpReply, Reply, Response};
use crate::x402::payer::{HttpAnswer, ToolAnswer};
use crate::x402::upstream_challenge;

const RETRY_AFTER_DEFAULT_MS: u64 = 5000;

pub(super) enum Verdict {
    Result(Reply, Bill),
    Stream(Arriving),
    Pending(PendingJob),
    Failure(Box<Failed>),
}

pub(super) struct Arriving {
    pub start: HttpAnswer,
    pub rest: Box<Response>,
    pub place: Option<OwnedSemaphorePermit>,
}

pub(super) struct PendingJob {
    pub intent_id: Option<String>,
    pub retry_after_ms: u64,
}

impl PendingJob {
    /// The job as it stands after a question about it has failed.
    pub fn after(failed: &Failed) -> Self {
        let retry_after_ms = failed.error.details.get("retryAfterMs").and_then(Value::as_u64);
        Self { intent_id: None, retry_after_ms: retry_after_ms.unwrap_or(RETRY_AFTER_DEFAULT_MS) }
    }
}

/// A large reply takes long to read and hash, so that is done on another thread. It is never refused for the hub's load:
/// the provider has done the work, and the hub may have paid for it.
pub(super) async fn of(invoked: Result<Invoked>, quote: &Quote, memory: &Memory) -> Verdict {
    if !matches!(&invoked, Ok(Invoked { exchange: Exchange::Http(answer), .. }) if answer.body.len() > LARGE_BYTES) {
        return judge(invoked, quote);
    }
    let quote = quote.clone();
    let judged = Box::pin(memory.off_thread_soon(move || judge(invoked, &quote))).await;
    judged.unwrap_or_else(|failure| Verdict::Failure(failure.into_uncharged().into()))
}

fn judge(invoked: Result<Invoked>, quote: &Quote) -> Verdict {
    let read = match invoked {
        Err(error) => Err(error.into()),
        Ok(Invoked { exchange: Exchange::Stream(start, rest), place }) => {
            return Verdict::Stream(Arriving { start, rest, place });
        }
        Ok(Invoked { exchange: Exchange::Http(mut answer), .. }) => {
            if let Some(job) = pending_job(&answer, quote) {
                return Verdict::Pending(job);
            }
            let reading = Reader::whole(quote.plan(), &answer.headers, &answer.body);
            if quote.terms.hides_usage() {
                answer.body = UsageChunkFilter::whole(&answer.body);
            }
            of_http(answer, quote).map(|reply| (reply, reading))
        }
        Ok(Invoked { exchange: Exchange::Mcp(answer), .. }) => of_tool(answer).map(|result| {
            let reading = metering::read_tool_result(quote, &result);
            (Reply::of_tool(result), reading)
        }),
    };
    let billed =
        read.and_then(|(reply, reading): (Reply, Reading)| Ok((metering::bill(quote, &reading, &reply)?, reply)));
    billed.map_or_else(Verdict::Failure, |(bill, reply)| Verdict::Result(reply, bill))
}

impl From<Error> for Box<Failed> {
    fn from(error: Error) -> Self {
        Self::new(error.into())
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// `Retry-After` in either of its forms.
fn retry_after_ms(headers: &HeaderMap) -> Option<u64> {
    let text = header(headers, "retry-after")?;
    let until = || {
        let at_ms = chrono::DateTime::parse_from_rfc2822(text).ok()?.timestamp_millis();
        Some(at_ms.saturating_sub(crate::clock::now_ms()).max(0) as u64)
    };
    text.parse::<u32>().map(|seconds| u64::from(seconds) * 1000).ok().or_else(until)
}

fn pending_job(answer: &HttpAnswer, quote: &Quote) -> Option<PendingJob> {
    (answer.status == StatusCode::ACCEPTED
        && header(&answer.headers, "x-payment-status")?.eq_ignore_ascii_case("pending"))
    .then(|| PendingJob {
        intent_id: header(&answer.headers, "x-payment-intent-id")
            .map(|id| shortened(&quote.listing.redactor.text(id), 200)),
        retry_after_ms: retry_after_ms(&answer.headers).unwrap_or(RETRY_AFTER_DEFAULT_MS),
    })
}

fn of_http(HttpAnswer { status, headers, body }: HttpAnswer, quote: &Quote) -> Result<Reply, Box<Failed>> {
    let redactor = &quote.listing.redactor;
    let reply = HttpReply::new(status, &headers, body, redactor);
    if status.is_success() {
        return Ok(Reply::Http(reply));
    }
    let challenge =
        (status == StatusCode::PAYMENT_REQUIRED).then(|| upstream_challenge::in_http(&headers, &reply.body)).flatten();
    let advice = match status.as_u16() {
        300..=399 => "The hub follows no redirects; the provider must correct its URL.",
        401 => "The API refused the stored credential, which its provider must replace. Choose another service.",
        402 if challenge.is_some() => {
            "It asks for a payment of its own, which the hub does not make; see `x402Challenge`."
        }
        402 => "It asks for a payment of its own, which the hub does not make.",
        429 | 500.. => "Try again later, or choose another service.",
        _ => "Read `response`, correct the arguments and call again.",
    };
    let mut error =
        Error::uncharged(Code::UpstreamError, format!("The provider answered HTTP {}. {advice}", status.as_u16()))
            .with("status", status.as_u16());
    if let Some(wait_ms) = retry_after_ms(&headers) {
        error = error.retry_after_ms(wait_ms as i64);
    }
    if matches!(status.as_u16(), 429 | 500..) {
        error = error.transient();
    }
    let x402_challenge =
        challenge.and_then(|challenge| serde_json::from_slice(&redactor.bytes(json_bytes(&challenge).into())).ok());
    Err(Box::new(Failed { reply: Some(Reply::Http(reply)), x402_challenge, ..error.into() }))
}

fn of_tool(answer: ToolAnswer) -> Result<Value, Box<Failed>> {
    let failure = |message: &str| Error::uncharged(Code::UpstreamError, message);
    if let Some(challenge) = upstream_challenge::standard_in_mcp(&answer) {
        let error =
            failure("The provider asks for a payment of its own, which the hub does not make; see `x402Challenge`.");
        return Err(Box::new(Failed {
            x402_challenge: Some(upstream_challenge::described("mcp", challenge)),
            ..error.into()
        }));
    }
    let result = answer.map_err(|error| {
        let said = shortened(error["message"].as_str().unwrap_or_default(), 500);
        failure(&format!("The provider answered with JSON-RPC error {}: {}.", error["code"], Value::from(said)))
    })?;
    if result["isError"] == true {
        let error = failure("The provider's tool reported an error. Read `response`, and correct the call.");
        return Err(Box::new(Failed { reply: Some(Reply::of_tool(result)), ..error.into() }));
    }
    // What the hub could not hand on is no result: malformed content, or a request for more input.
    let content = result.get("content").map(<Vec<rmcp::model::ContentBlock> as serde::Deserialize>::deserialize);
    let is_whole = result["resultType"].as_str().is_none_or(|kind| kind == "complete");
    if !is_whole || content.map_or(result.get("structuredContent").is_none(), |content| content.is_err()) {
        return Err(failure("The provider's answer is not a finished tool result. Choose another service.").into());
    }
    Ok(result)
}
