//! Routes that take money in: a wallet's top-up and sign-in, and Stripe's webhook.

use actix_web::web::{Data, Payload, ServiceConfig, post, route};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;

use super::request::{self, header};
use super::{proxy, response};
use crate::actors::Worker;
use crate::actors::call::TopUp;
use crate::error::Result;
use crate::money::Amount;
use crate::operations::wallets::{self, WalletAnswer};
use crate::operations::{Caller, Principal, cards};
use crate::x402;

const BODY_MAX_BYTES: usize = 512 << 10;

pub fn routes(config: &mut ServiceConfig) {
    config
        .route("/x402/top-up", route().to(top_up))
        .route("/x402/sign-in", route().to(sign_in))
        .route("/webhooks/stripe", post().to(stripe));
}

#[derive(Deserialize)]
struct Wanted {
    amount: Amount,
}

async fn top_up(request: HttpRequest, payload: Payload, worker: Data<Worker>) -> Result<HttpResponse> {
    let body = request::body(&request, payload, BODY_MAX_BYTES).await?;
    let Wanted { amount } = match request.query_string() {
        "" if !body.is_empty() => request::typed(&mut serde_json::Deserializer::from_slice(&body))?,
        query => request::query(query)?,
    };
    answer(
        &request,
        &worker,
        TopUp::Pay { amount, payment: proxy::payment(&request), idempotency_key: request::idempotency_key(&request) },
    )
    .await
}

async fn sign_in(request: HttpRequest, worker: Data<Worker>) -> Result<HttpResponse> {
    answer(&request, &worker, TopUp::SignIn { proof: header(&request, x402::header::SIGN_IN).map(str::to_owned) }).await
}

async fn answer(request: &HttpRequest, worker: &Worker, top_up: TopUp) -> Result<HttpResponse> {
    request::limit_address(request, &worker.hub)?;
    Ok(match wallets::top_up(&Caller::new(worker, Principal::Anonymous), top_up).await? {
        WalletAnswer::Unpaid(challenge) => response::challenge(&challenge),
        WalletAnswer::Done(token, settlement) => {
            let mut response = response::inert(200);
            if let Some(mut settlement) = settlement {
                response.insert_header((x402::header::SETTLEMENT, x402::to_header(&settlement)));
                settlement["network"] = worker.hub.rails.asset.as_ref().and_then(|asset| asset.v1_network()).into();
                response.insert_header((x402::header::SETTLEMENT_V1, x402::to_header(&settlement)));
            }
            response.json(token)
        }
    })
}

async fn stripe(request: HttpRequest, payload: Payload, worker: Data<Worker>) -> Result<HttpResponse> {
    let body = request::body(&request, payload, BODY_MAX_BYTES).await?;
    cards::receive(&worker.hub, header(&request, "stripe-signature").unwrap_or_default(), &body).await?;
    Ok(response::inert(200).json(serde_json::json!({ "received": true })))
}
