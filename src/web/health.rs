//! Liveness, readiness and metrics.

use std::sync::atomic::Ordering;
use std::time::Duration;

use actix_web::web::{Data, ServiceConfig, get};
use actix_web::{HttpRequest, HttpResponse};
use serde_json::json;

use super::request;
use super::response::inert;
use crate::actors::{Hub, Worker};
use crate::error::{Code, Error, Result};

const READINESS_TIMEOUT: Duration = Duration::from_millis(1500);

pub fn routes(config: &mut ServiceConfig) {
    config
        .route("/healthz", get().to(async || inert(200).json(json!({ "status": "ok" }))))
        .route("/readyz", get().to(readiness))
        .route("/metrics", get().to(guarded_metrics));
}

/// The database being away does not make a replica unready: calls on pay tokens go on without it.
async fn readiness(worker: Data<Worker>) -> Result<HttpResponse> {
    let (hub, store) = (&worker.hub, &worker.hub.books.store);
    let unready = |cause: &dyn std::fmt::Display| Error::new(Code::Unavailable, format!("Not ready: {cause}"));
    if hub.draining.load(Ordering::Relaxed) {
        return Err(unready(&"this replica is shutting down."));
    }
    let trouble = hub.trouble.lock().clone();
    if let Some(fault) = trouble.as_ref().filter(|trouble| trouble.code != Code::Unavailable) {
        return Err(unready(fault));
    }
    let probe = tokio::time::timeout(READINESS_TIMEOUT, async { store.head().await.and(store.seq().await) }).await;
    probe
        .map_err(|_| unready(&"the ledger store, Redis, does not answer."))?
        .map_err(|cause| unready(&format_args!("the ledger store is unusable: {cause}.")))?;
    Ok(inert(200)
        .json(json!({ "status": "ready", "archive": trouble.map_or_else(|| "ok".into(), |trouble| trouble.message) })))
}

async fn guarded_metrics(request: HttpRequest, worker: Data<Worker>) -> Result<HttpResponse> {
    request::caller(&request, &worker).await?.operator()?;
    Ok(metrics(&worker.hub))
}

pub fn metrics(hub: &Hub) -> HttpResponse {
    hub.metrics.calls_in_flight.set(hub.calls.len() as i64);
    inert(200).content_type(prometheus::TEXT_FORMAT).body(hub.metrics.text())
}
