//! `/proxy/{serviceId}/{path}`: the paid call for ordinary programs.

use std::sync::Arc;

use actix_web::http::header::{HeaderName, HeaderValue};
use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder};
use bytes::Bytes;
use serde_json::Value;
use tokio_stream::wrappers::ReceiverStream;

use super::connection::Connection;
use super::paced;
use super::request::{self, header};
use super::response::{self, error_head, inert};
use crate::call::{Answer, Call, Failed, HungUp, Served};
use crate::catalog::manifest::is_settable_header;
use crate::catalog::request::{REQUEST_MAX_BYTES, Target};
use crate::error::{Code, Error, Result};
use crate::json::json_value;
use crate::ledger::Entry;
use crate::memory::Memory;
use crate::payment::Tender;
use crate::text::shortened;
use crate::upstream::{HttpReply, Reply};
use crate::web::site::Site;
use crate::x402::{self, from_header, to_header};

pub const PREFIX: &str = "/proxy/";
/// How much is shown of an error that came with a successful status.
const ERROR_SHOWN_CHARS: usize = 4000;

/// A payment that cannot be read is passed on as null, and refused with a new challenge.
pub fn payment(request: &HttpRequest) -> Option<Value> {
    let sent = header(request, x402::header::PAYMENT).or_else(|| header(request, x402::header::PAYMENT_V1))?;
    Some(from_header(sent.as_bytes()).unwrap_or_default())
}

pub fn sign_in_proof(request: &HttpRequest) -> Option<String> {
    header(request, x402::header::SIGN_IN).map(str::to_owned)
}

pub async fn handle(request: HttpRequest, payload: Payload, site: Data<Site>) -> Result<HttpResponse> {
    let tender = match request::pay_token(&request, &site)? {
        Some(claims) => Tender::Token(claims),
        None => Tender::X402 { payment: payment(&request), sign_in: sign_in_proof(&request) },
    };
    let memory = request::memory(&request, &site, tender.token());
    // The path is taken as it was sent: a router's decoding would change what it means.
    let below = request.uri().path().strip_prefix(PREFIX).unwrap_or_default();
    let query = request.uri().query();
    let (service, path) = below.split_at(below.find('/').unwrap_or(below.len()));
    let path =
        [if path.is_empty() { "/" } else { path }, query.map_or("", |_| "?"), query.unwrap_or_default()].concat();
    let body = request::body(&request, payload, REQUEST_MAX_BYTES, &memory).await?;
    let call = call(&request, service, path, body, tender, memory.clone())?;
    let connection = Connection::of(&request);
    let is_v1 = request.headers().contains_key(x402::header::PAYMENT_V1);
    let response = render(&site, &connection, site.worker.call(call).await, is_v1);
    Ok(paced::response(response, connection, memory))
}

/// The call for a request to `path` of a service.
pub fn call(
    request: &HttpRequest,
    service: &str,
    path: String,
    body: Bytes,
    tender: Tender,
    memory: Arc<Memory>,
) -> Result<Call> {
    let max_price = header(request, "x-max-price").map(str::parse).transpose();
    let max_price =
        max_price.map_err(|cause| Error::uncharged(Code::InvalidArguments, format!("`X-Max-Price`: {cause}.")))?;
    let passable =
        request.headers().iter().filter(|(name, _)| *name == "content-type" || is_settable_header(name.as_str()));
    let as_text =
        |(name, value): (&HeaderName, &HeaderValue)| Some((name.as_str().into(), value.to_str().ok()?.into()));
    let target = Target::Route {
        method: request.method().as_str().into(),
        path,
        headers: passable.filter_map(as_text).collect(),
        body,
    };
    Ok(Call {
        idempotency_key: request::idempotency_key(request),
        max_price,
        resource_path: request.uri().path().into(),
        may_stream: true,
        hung_up: HungUp::when(Connection::of(request).closed()),
        traceparent: request::traceparent(header(request, "traceparent")),
        ..Call::new(service.into(), target, tender, memory)
    })
}

pub fn render(site: &Site, connection: &Connection, answer: Answer, is_v1: bool) -> HttpResponse {
    match answer {
        Answer::Served(served) => {
            let Served { reply, entry, remaining, is_repeat, guard } = *served;
            connection.sending(guard);
            let mut response = head_of(&reply, 200);
            add_receipt(&mut response, site, entry.as_ref(), is_v1);
            if let Some(remaining) = remaining {
                response.insert_header(("x-remaining-usdc", remaining.to_string()));
            }
            if is_repeat {
                response.insert_header(("idempotent-replayed", "true"));
            }
            with_body(response, reply)
        }
        Answer::Streaming(streaming) => head(&streaming.head)
            .insert_header(("x-charge-id", &*streaming.charge))
            .streaming(ReceiverStream::new(streaming.body)),
        Answer::Pending(pending) => inert(202)
            .insert_header(("x-payment-status", "pending"))
            .insert_header(("retry-after", pending.retry_after_ms.div_ceil(1000)))
            .json(pending),
        Answer::Unpaid(challenge) => response::challenge(&challenge),
        Answer::Failed(failed) => failure(site, *failed, is_v1),
    }
}

/// A provider's refusal keeps its status, except where that could be taken for the hub's.
pub fn is_providers_own(status: u16) -> bool {
    matches!(status, 304 | 400 | 403..=406 | 408..)
}

fn failure(site: &Site, Failed { error, reply, x402_challenge, entry, .. }: Failed, is_v1: bool) -> HttpResponse {
    let is_providers = |reply: &Reply| matches!(reply, Reply::Http(reply) if is_providers_own(reply.status.as_u16()));
    let is_plain = entry.is_none() && !error.details.contains_key("chargeId");
    let mut body = error.body();
    match reply {
        Some(reply) if is_plain && is_providers(&reply) => {
            let mut response = head_of(&reply, 502);
            response.insert_header(("x-stallage-error", error.code.name()));
            return with_body(response, reply);
        }
        Some(Reply::Mcp(result)) => body["response"] = result,
        Some(Reply::Http(reply)) if reply.status.is_success() => {
            let text = || shortened(&String::from_utf8_lossy(&reply.body), ERROR_SHOWN_CHARS).into();
            let json = (reply.body.len() <= ERROR_SHOWN_CHARS).then(|| reply.json()).flatten();
            body["response"] = json.unwrap_or_else(text);
        }
        _ => {}
    }
    if let Some(challenge) = x402_challenge {
        body["x402Challenge"] = challenge;
    }
    if let Some((entry, charge)) = entry.as_ref().and_then(|entry| Some((entry, entry.charge()?))) {
        body["x402Receipt"] = json_value(&site.identity.issuer.short(entry, charge));
    }
    let mut response = error_head(&error);
    add_receipt(&mut response, site, entry.as_ref(), is_v1);
    response.json(body)
}

/// A result as `/proxy` would give it, without the receipt.
pub fn result(reply: Reply) -> HttpResponse {
    with_body(head_of(&reply, 200), reply)
}

fn head(reply: &HttpReply) -> HttpResponseBuilder {
    let mut response = inert(reply.status.as_u16());
    for (name, value) in &reply.headers {
        response.append_header((name.as_str(), value.as_bytes()));
    }
    response
}

fn head_of(reply: &Reply, status_of_a_tool: u16) -> HttpResponseBuilder {
    if let Reply::Http(reply) = reply { head(reply) } else { inert(status_of_a_tool) }
}

fn with_body(mut response: HttpResponseBuilder, reply: Reply) -> HttpResponse {
    match reply {
        Reply::Http(reply) => response.body(reply.body),
        Reply::Mcp(result) => response.json(Reply::covered(result)),
    }
}

fn add_receipt(response: &mut HttpResponseBuilder, site: &Site, entry: Option<&Entry>, is_v1: bool) {
    let Some((entry, charge)) = entry.and_then(|entry| Some((entry, entry.charge()?))) else { return };
    let mut settlement = site.identity.issuer.settlement(entry, charge);
    response.insert_header(("x-charge-id", &*entry.id)).insert_header(("x-amount-usdc", charge.amount.to_string()));
    response.insert_header((x402::header::SETTLEMENT, to_header(&settlement)));
    if let Some(network) = site.v1_network().filter(|_| is_v1 && charge.wallet.is_some()) {
        settlement.network = network;
        response.insert_header((x402::header::SETTLEMENT_V1, to_header(&settlement)));
    }
}
