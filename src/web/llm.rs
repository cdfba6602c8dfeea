//! `/llm/v1`: every model in the catalog, for stock SDKs. A call here is a `/proxy` call to the service that its `model`
//! names, with errors in the shape that the SDK expects.

use actix_web::web::{self, Data, Payload, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connection::Connection;
use super::request::{self, header};
use super::response::error_head;
use super::site::Site;
use super::{paced, proxy};
use crate::auth::pay_token::Claims;
use crate::call::{Answer, Failed};
use crate::catalog::model::Api;
use crate::catalog::request::REQUEST_MAX_BYTES;
use crate::error::{Code, Error, Result};
use crate::json::json_value;
use crate::operations::{Principal, models};
use crate::payment::Tender;
use crate::text::{percent_decoded, shortened};
use crate::upstream::Reply;

const PREFIX: &str = "/llm";

pub fn routes(config: &mut ServiceConfig) {
    config.service(web::scope(PREFIX).default_service(web::to(handle)));
}

async fn handle(request: HttpRequest, payload: Payload, site: Data<Site>) -> HttpResponse {
    let path = request.path().strip_prefix(PREFIX).unwrap_or_default().trim_start_matches("/v1");
    let api = Api::at(path);
    let is_anthropic =
        api.map_or_else(|| request.headers().contains_key("anthropic-version"), |it| it == Api::Messages);
    let answered = match (request.method().as_str(), api, path.strip_prefix("/models")) {
        ("POST", Some(api), _) => call(&request, payload, &site, api).await,
        ("GET", _, Some(id)) => list(&request, &site, &percent_decoded(id.trim_matches('/'))).await,
        _ => {
            let routes = Api::ALL.map(Api::path).join(", ");
            let message = format!("There is no such route. Below {PREFIX}/v1, GET /models, or POST to {routes}.");
            request::limit_address(&request, &site).and(Err(Error::new(Code::NotFound, message)))
        }
    };
    answered.unwrap_or_else(|error| refusal(&error, is_anthropic))
}

/// Anthropic's SDK sends its key in a header of its own.
fn pay_token(request: &HttpRequest, site: &Site) -> Result<Option<Claims>> {
    request::verified(request, site, header(request, "x-api-key").or_else(|| request::bearer(request)))
}

async fn list(request: &HttpRequest, site: &Site, id: &str) -> Result<HttpResponse> {
    let claims = pay_token(request, site)?;
    claims.as_ref().map_or(Ok(()), |claims| site.limits.browsing.check(&claims.sub))?;
    let memory = request::memory(request, site, claims.as_ref());
    let caller = site.operations.caller(claims.map_or(Principal::Anonymous, Principal::Token));
    let body = if id.is_empty() {
        let models = models::list(&caller).await;
        let id_of = |model: Option<&models::ModelOffer>| model.map(|model| model.id.clone());
        let first_id = id_of(models.first());
        let last_id = id_of(models.last());
        json!({ "object": "list", "data": models, "has_more": false, "first_id": first_id, "last_id": last_id })
    } else {
        json_value(&models::get(&caller, id).await?)
    };
    let response = super::response::inert(200).json(body);
    paced::check_room(&response, &memory)?;
    Ok(paced::response(response, Connection::of(request), memory))
}

#[derive(Deserialize)]
struct Named {
    model: String,
}

async fn call(request: &HttpRequest, payload: Payload, site: &Site, api: Api) -> Result<HttpResponse> {
    let claims = pay_token(request, site)?;
    let claims =
        claims.ok_or_else(|| Error::uncharged(Code::Unauthorized, "Give the SDK a pay token as its API key."))?;
    let memory = request::memory(request, site, Some(&claims));
    let body = request::body(request, payload, REQUEST_MAX_BYTES, &memory).await?;
    let unreadable = |cause: serde_json::Error| {
        let cause = shortened(&cause.to_string(), 200);
        Error::uncharged(Code::InvalidArguments, format!("The body must be a JSON object with a `model`: {cause}."))
    };
    let Named { model } = serde_json::from_slice(&body).map_err(unreadable)?;
    let (service, _) = model.split_once('/').ok_or_else(|| models::unknown(&model))?;
    if site.catalog().get(service).is_some_and(|listing| listing.manifest().models.is_empty()) {
        return Err(models::unknown(&model));
    }
    let call = proxy::call(request, service, api.path().into(), body, Tender::Token(claims), memory.clone())?;
    let connection = Connection::of(request);
    let response = match site.worker.call(call).await {
        Answer::Failed(failed) if matches!(failed.error.code, Code::UnknownService | Code::UnknownTool) => {
            return Err(models::unknown(&model));
        }
        Answer::Failed(failed) => failure(*failed, api == Api::Messages),
        // An SDK would take a 202 for a result. Its retry is a new call, and this hold ends uncharged.
        Answer::Pending(_) => {
            return Err(Error::new(Code::UpstreamError, "The model server answered with a job. Call it on /proxy."));
        }
        answer => proxy::render(site, &connection, answer, false),
    };
    Ok(paced::response(response, connection, memory))
}

/// A server's own refusal of the request keeps its status and its words.
fn failure(Failed { error, reply, .. }: Failed, is_anthropic: bool) -> HttpResponse {
    let Some(Reply::Http(reply)) = reply else { return refusal(&error, is_anthropic) };
    let said = reply.json().map(|mut body| body.get_mut("error").map(Value::take).unwrap_or(body)).unwrap_or_default();
    let status = if proxy::is_providers_own(reply.status.as_u16()) { reply.status.as_u16() } else { 502 };
    let words = said["message"].as_str().or(said.as_str()).map(|words| shortened(words, 4000));
    let mut fields = error_fields(&error, status, is_anthropic);
    if !reply.status.is_success() && status != 502 {
        fields["message"] = format!("The model server answered HTTP {status}. Nothing was charged.").into();
    }
    if let Some(words) = words.filter(|_| reply.status != 401) {
        fields["message"] = format!("{words} (Nothing was charged.)").into();
        // Programs act on these, such as `context_length_exceeded`.
        for name in ["code", "param"].into_iter().filter(|name| said[name].is_string()) {
            fields[name] = said[name].clone();
        }
    }
    respond(&error, status, fields, is_anthropic)
}

fn refusal(error: &Error, is_anthropic: bool) -> HttpResponse {
    let status = error.code.http_status();
    respond(error, status, error_fields(error, status, is_anthropic), is_anthropic)
}

fn error_fields(error: &Error, status: u16, is_anthropic: bool) -> Value {
    let kind = match (status, is_anthropic) {
        (401, _) => "authentication_error",
        (402, true) => "billing_error",
        (402, false) => "insufficient_quota",
        (403, _) => "permission_error",
        (404, true) => "not_found_error",
        (413, true) => "request_too_large",
        (429, _) => "rate_limit_error",
        (504, true) => "timeout_error",
        (500.., true) => "api_error",
        (500.., false) => "server_error",
        _ => "invalid_request_error",
    };
    let mut fields = error.body()["error"].take();
    fields["type"] = kind.into();
    fields["param"] = Value::Null;
    fields
}

fn respond(error: &Error, status: u16, fields: Value, is_anthropic: bool) -> HttpResponse {
    let mut response = error_head(error);
    response.status(status.try_into().unwrap_or(actix_web::http::StatusCode::BAD_GATEWAY));
    response.insert_header(("x-should-retry", error.is_retryable().to_string()));
    response.insert_header(("x-stallage-error", error.code.name()));
    response.json(if is_anthropic { json!({ "type": "error", "error": fields }) } else { json!({ "error": fields }) })
}
