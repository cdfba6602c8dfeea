//! One exchange with a provider, within its bulkhead and its circuit breaker.

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::context::WorkerContext;
use crate::catalog::listing::{Counts, Stats};
use crate::catalog::request::Outgoing;
use crate::error::{Code, Error, Result};
use crate::ids::Account;
use crate::upstream::call::{Exchange, UpstreamCall};
use crate::upstream::{Client, Failure};
use crate::x402::payer::Paywalled;

pub(super) struct Invoked {
    pub exchange: Exchange,
    /// A stream keeps its place among the provider's calls until it ends.
    pub place: Option<OwnedSemaphorePermit>,
}

impl Paywalled for Invoked {
    fn challenge(&self) -> Option<serde_json::Value> {
        self.exchange.challenge()
    }

    fn receipt(&self) -> Option<serde_json::Value> {
        self.exchange.receipt()
    }
}

/// What an exchange says about the provider.
#[derive(Clone, Copy, PartialEq)]
enum Health {
    Succeeded,
    /// It says more about the request than about the provider, as most 4xx do.
    Neutral,
    Failed,
    /// It failed in a way that counts towards the circuit breaker.
    Down,
}

/// The call is counted in `stats`, which a provider's own test leaves out.
pub(super) async fn invoke(
    context: &WorkerContext,
    call: &UpstreamCall,
    buyer: &Account,
    stats: Option<&Stats>,
) -> Result<Invoked> {
    let listing = &call.listing;
    let provider = context.providers.get(&listing.provider);
    let place = provider.enter(listing.id(), buyer).await?;
    let started = Instant::now();
    let exchange = call.make(client_for(context, call), &*provider).await;
    let health = health_of(&exchange);
    if let Some(stats) = stats {
        stats.record(match health {
            Health::Succeeded => Counts { succeeded: 1, failed: 0, latency_ms: started.elapsed().as_millis() as u64 },
            Health::Neutral => Counts::default(),
            Health::Failed | Health::Down => Counts { failed: 1, ..Counts::default() },
        });
    }
    provider.report(listing.id(), buyer, health == Health::Down).await;
    match exchange {
        Ok(exchange) => Ok(Invoked { place: matches!(exchange, Exchange::Stream(..)).then_some(place), exchange }),
        Err(Failure::NoRoom(refusal)) => Err(refusal.into_uncharged()),
        Err(Failure::Timeout) => {
            let message =
                format!("The provider did not answer within {} ms. Try again.", listing.manifest().timeout_ms());
            Err(Error::uncharged(Code::UpstreamTimeout, message))
        }
        Err(failure) => {
            let cause = listing.redactor.text(&failure.to_string()).into_owned();
            let message = format!("The provider failed: {cause}. Try later, or choose another service.");
            let error = Error::uncharged(Code::UpstreamError, message);
            Err(if matches!(failure, Failure::Unreachable(_) | Failure::CutOff) { error.transient() } else { error })
        }
    }
}

/// The hub's own `/healthz` may be sold even at a private address, so that any install has a paid smoke test.
fn client_for<'a>(context: &'a WorkerContext, call: &UpstreamCall) -> &'a Client {
    let is_health = matches!(&*call.outgoing, Outgoing::Http(request) if request.path == "/healthz");
    let is_own = || call.listing.tools[call.tool].base.as_str().trim_end_matches('/') == context.identity.url();
    if is_health && is_own() { &context.own_client } else { &context.client }
}

fn health_of(exchange: &Result<Exchange, Failure>) -> Health {
    match exchange {
        Ok(Exchange::Http(answer) | Exchange::Stream(answer, _)) => match answer.status.as_u16() {
            200..=299 => Health::Succeeded,
            500.. => Health::Down,
            300..=399 | 401 | 429 => Health::Failed,
            _ => Health::Neutral,
        },
        Ok(Exchange::Mcp(Ok(result))) if result["isError"] != true => Health::Succeeded,
        Ok(Exchange::Mcp(answer)) if answer.challenge().is_some() => Health::Neutral,
        Ok(Exchange::Mcp(_)) | Err(Failure::TooLarge(_)) => Health::Failed,
        Err(Failure::NoRoom(_)) => Health::Neutral,
        Err(_) => Health::Down,
    }
}
