//! Routes that take money in: a wallet's top-up and sign-in, and Stripe's webhook.

use actix_web::web::{Data, Payload, ServiceConfig, post, route};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;

use super::request::{self, header};
use super::{proxy, response};
use crate::call::TopUp;
use crate::error::Result;
use crate::money::Amount;
use crate::operations::cards;
use crate::operations::wallets::{self, WalletAnswer};
use crate::web::site::Site;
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

async fn top_up(request: HttpRequest, payload: Payload, site: Data<Site>) -> Result<HttpResponse> {
    let body = request::body(&request, payload, BODY_MAX_BYTES, &request::memory(&request, &site, None)).await?;
    let Wanted { amount } = match request.query_string() {
        "" if !body.is_empty() => request::typed(&mut serde_json::Deserializer::from_slice(&body))?,
        query => request::query(query)?,
    };
    let payment = proxy::payment(&request);
    let proof = proxy::sign_in_proof(&request);
    answer(&request, &site, TopUp::Pay { amount, payment, proof, idempotency_key: request::idempotency_key(&request) })
        .await
}

async fn sign_in(request: HttpRequest, site: Data<Site>) -> Result<HttpResponse> {
    answer(&request, &site, TopUp::SignIn { proof: proxy::sign_in_proof(&request) }).await
}

async fn answer(request: &HttpRequest, site: &Site, top_up: TopUp) -> Result<HttpResponse> {
    request::limit_address(request, site)?;
    Ok(match wallets::top_up(&site.operations.anonymous(), top_up).await? {
        WalletAnswer::Unpaid(challenge) => response::challenge(&challenge),
        WalletAnswer::Done(token, settlement) => {
            let mut response = response::inert(200);
            if let Some(mut settlement) = settlement {
                response.insert_header((x402::header::SETTLEMENT, x402::to_header(&settlement)));
                settlement["network"] = site.v1_network().into();
                response.insert_header((x402::header::SETTLEMENT_V1, x402::to_header(&settlement)));
            }
            response.json(token)
        }
    })
}

async fn stripe(request: HttpRequest, payload: Payload, site: Data<Site>) -> Result<HttpResponse> {
    let body = request::body(&request, payload, BODY_MAX_BYTES, &request::memory(&request, &site, None)).await?;
    cards::receive(&site.operations.anonymous(), header(&request, "stripe-signature").unwrap_or_default(), &body)
        .await?;
    Ok(response::inert(200).json(serde_json::json!({ "received": true })))
}
