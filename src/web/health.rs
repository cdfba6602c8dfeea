//! Liveness, readiness and metrics.

use actix_web::web::{Data, ServiceConfig, get};
use actix_web::{HttpRequest, HttpResponse};
use serde_json::json;

use super::request;
use super::response::inert;
use super::site::{Site, SiteParts};
use crate::books::Readiness;
use crate::error::{Code, Error, Result};
use crate::operations::{AsOperator, Purpose};

pub fn routes(config: &mut ServiceConfig) {
    config
        .route("/healthz", get().to(async || inert(200).json(json!({ "status": "ok" }))))
        .route("/readyz", get().to(readiness))
        .route("/metrics", get().to(guarded_metrics));
}

async fn readiness(site: Data<Site>) -> Result<HttpResponse> {
    let readiness = match site.shutdown.draining.is_cancelled() {
        true => Err("this replica is shutting down.".into()),
        false => site.operations.readiness().await,
    };
    let Readiness { archive, store } =
        readiness.map_err(|cause| Error::new(Code::Unavailable, format!("Not ready: {cause}")))?;
    Ok(inert(200).json(json!({ "status": "ready", "archive": archive, "store": store })))
}

async fn guarded_metrics(request: HttpRequest, site: Data<Site>) -> Result<HttpResponse> {
    request::caller(&request, &site, Purpose::Any).await?.grant::<AsOperator>()?;
    Ok(metrics(&site))
}

pub fn metrics(site: &SiteParts) -> HttpResponse {
    site.metrics.calls_in_flight.set(site.shutdown.in_flight.len() as i64);
    let memory = &site.memory.pool;
    site.metrics.memory_budget_bytes.set(memory.capacity() as i64);
    site.metrics.memory_in_use_bytes.set(memory.used() as i64);
    inert(200).content_type(prometheus::TEXT_FORMAT).body(site.metrics.text())
}
