//! The MCP endpoint: `rmcp` makes every decision about the wire, and this module mounts it on actix-web.

mod definitions;
mod handler;
mod own_tools;
mod results;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use actix_web::web::{Data, Payload, ServiceConfig, resource};
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder};
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::value::RawValue;

pub use self::handler::forward_progress;
use self::handler::{Handler, Visitor};
pub use self::results::refusal;
use super::request::{self, header};
use super::response::{error_head, inert};
use crate::actors::{Hub, Worker};
use crate::catalog::request::REQUEST_MAX_BYTES;
use crate::error::{Code, Error, Result};

pub const LOGIN_PATH: &str = "/mcp/login";
const SERVICE_PREFIX: &str = "/mcp/services/";
/// A silent call is kept alive this often, for proxies that close idle connections.
const HEARTBEAT: Duration = Duration::from_secs(1);
const EVENT_NAME: &[u8] = b"event: message\n";
const BATCH_MAX: usize = 32;

type Answer = http::Response<BoxBody<Bytes, Infallible>>;

pub fn routes(config: &mut ServiceConfig) {
    // One resource with several paths would match each request against a regular expression.
    for path in ["/mcp", "/mcp/", LOGIN_PATH, "/mcp/login/", "/mcp/services/{id}", "/mcp/services/{id}/"] {
        config.service(resource(path).to(handle));
    }
}

pub struct Endpoint {
    service: StreamableHttpService<Handler, NeverSessionManager>,
    hub: Arc<Hub>,
}

impl Endpoint {
    pub fn new(worker: &Worker) -> Self {
        let (hub, handler) = (worker.hub.clone(), Handler(Arc::new(worker.clone())));
        let mut origins = [&hub.settings.allowed_origins[..], &[hub.url().into()]].concat();
        let mut config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_sse_keep_alive(Some(HEARTBEAT))
            .with_sse_retry(None)
            .with_max_request_body_bytes(REQUEST_MAX_BYTES);
        // Only a hub that is known by a loopback address can be reached through DNS rebinding alone.
        if hub.settings.public_url.is_none() && hub.settings.listen.ip().is_loopback() {
            config.allowed_hosts.push(hub.settings.listen.ip().to_string());
            origins.extend(["http://localhost:*", "http://127.0.0.1:*", "http://[::1]:*"].map(String::from));
        } else {
            config = config.disable_allowed_hosts();
        }
        let service = StreamableHttpService::new(
            move || Ok(handler.clone()),
            Arc::default(),
            config.with_allowed_origins(origins),
        );
        Self { service, hub }
    }

    /// Hands one JSON-RPC message to `rmcp`, with only the headers that it reads.
    async fn answer(&self, request: &HttpRequest, visitor: Visitor, message: Bytes) -> Result<Answer> {
        let mut passed = http::Request::builder().method(request.method().as_str()).extension(visitor);
        for (name, value) in request.headers() {
            if matches!(name.as_str(), "host" | "origin" | "content-type") || name.as_str().starts_with("mcp-") {
                passed = passed.header(name.as_str(), value.as_bytes());
            }
        }
        // A client that takes only JSON, such as curl, is served too: it is never sent a stream.
        let passed =
            passed.header(http::header::ACCEPT, http::HeaderValue::from_static("application/json, text/event-stream"));
        Ok(self
            .service
            .handle(passed.body(Full::new(message)).map_err(|cause| Error::invalid(cause.to_string()))?)
            .await)
    }

    /// Revision 2025-03-26 obliges servers to take JSON-RPC batches.
    async fn answer_batch(
        &self,
        request: &HttpRequest,
        visitor: Visitor,
        messages: Vec<&RawValue>,
    ) -> Result<HttpResponse> {
        if messages.len() > BATCH_MAX {
            return Err(Error::uncharged(Code::TooLarge, format!("A batch takes at most {BATCH_MAX} messages.")));
        }
        if visitor.claims.is_none() {
            messages[1..].iter().try_for_each(|_| request::limit_address(request, &self.hub))?;
        }
        let visitor = Visitor { takes_streams: false, ..visitor };
        let answers = messages.iter().map(async |message| {
            let answer =
                self.answer(request, visitor.clone(), Bytes::copy_from_slice(message.get().as_bytes())).await.ok()?;
            serde_json::from_slice::<Box<RawValue>>(&whole(answer.into_body()).await).ok()
        });
        let answers: Vec<_> = join_all(answers).await.into_iter().flatten().collect();
        Ok(if answers.is_empty() { inert(202).finish() } else { inert(200).json(answers) })
    }
}

async fn handle(request: HttpRequest, payload: Payload, endpoint: Data<Endpoint>) -> HttpResponse {
    let hub = endpoint.hub.clone();
    let listed_origin = request
        .headers()
        .get("origin")
        .filter(|origin| hub.settings.allowed_origins.iter().any(|allowed| *origin == allowed))
        .cloned();
    let path = request.path().to_owned();
    let mut response = match &listed_origin {
        Some(_) if request.method() == "OPTIONS" => {
            inert(204).insert_header(("access-control-allow-headers", "authorization, *")).finish()
        }
        _ => respond(request, payload, endpoint).await.unwrap_or_else(|error| refuse_request(&error, &hub, &path)),
    };
    if let Some(origin) = listed_origin {
        use actix_web::http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, WWW_AUTHENTICATE};
        response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        response.headers_mut().insert(ACCESS_CONTROL_EXPOSE_HEADERS, WWW_AUTHENTICATE.into());
    }
    response
}

/// A 401 points to the metadata with which a client can start OAuth.
fn refuse_request(error: &Error, hub: &Hub, path: &str) -> HttpResponse {
    let mut response = error_head(error);
    if error.code == Code::Unauthorized {
        response.insert_header((
            "www-authenticate",
            format!("Bearer resource_metadata=\"{}/.well-known/oauth-protected-resource{path}\"", hub.url()),
        ));
    }
    response.json(error.body())
}

async fn respond(request: HttpRequest, payload: Payload, endpoint: Data<Endpoint>) -> Result<HttpResponse> {
    let path = request.path().trim_end_matches('/');
    let (claims, throttled) = match request::pay_token(&request, &endpoint.hub) {
        Ok(None) if path == LOGIN_PATH => {
            return Err(Error::new(
                Code::Unauthorized,
                "Sign in with OAuth, or send a pay token as `Authorization: Bearer`.",
            ));
        }
        Ok(claims) => (claims, None),
        // The model can read a refusal only if it comes as a tool's result.
        Err(refusal)
            if refusal.code == Code::RateLimited
                && !request.headers().contains_key("authorization")
                && path != LOGIN_PATH =>
        {
            (None, Some(refusal))
        }
        Err(refusal) => return Err(refusal),
    };
    let visitor = Visitor {
        claims,
        throttled,
        service: path.strip_prefix(SERVICE_PREFIX).map(Into::into),
        takes_streams: header(&request, "accept").is_some_and(|accept| accept.contains("text/event-stream")),
        idempotency_key: request::idempotency_key(&request),
        traceparent: request::traceparent(header(&request, "traceparent")),
    };
    let body = request::body(&request, payload, REQUEST_MAX_BYTES).await?;
    if body.trim_ascii_start().starts_with(b"[")
        && header(&request, "mcp-protocol-version").is_none_or(|version| version == "2025-03-26")
        && let Ok(messages @ [_, ..]) = serde_json::from_slice::<Vec<&RawValue>>(&body).as_deref()
    {
        return Box::pin(endpoint.answer_batch(&request, visitor, messages.to_vec())).await;
    }
    let takes_streams = visitor.takes_streams;
    let mut answer = Box::pin(async move { endpoint.answer(&request, visitor, body).await });
    let answer = match tokio::time::timeout(HEARTBEAT, &mut answer).await {
        Ok(answer) => answer?,
        Err(_) if takes_streams => return Ok(with_heartbeats(answer)),
        Err(_) => answer.await?,
    };
    let mut response = head(&answer);
    Ok(if is_stream(&answer) {
        response.streaming(named_events(answer))
    } else {
        response.body(whole(answer.into_body()).await)
    })
}

fn head(answer: &Answer) -> HttpResponseBuilder {
    let mut response = inert(answer.status().as_u16());
    for (name, value) in answer.headers() {
        response.insert_header((name.as_str(), value.as_bytes()));
    }
    response
}

fn is_stream(answer: &Answer) -> bool {
    answer
        .headers()
        .get(http::header::CONTENT_TYPE)
        .is_some_and(|media_type| media_type.as_bytes().starts_with(b"text/event-stream"))
}

/// Some clients drop an event that has no name.
fn named_events(answer: Answer) -> impl futures_util::Stream<Item = Result<Bytes, Infallible>> {
    answer
        .into_body()
        .into_data_stream()
        .map_ok(|event| if event.starts_with(b"data:") { [EVENT_NAME, &event].concat().into() } else { event })
}

async fn whole(body: BoxBody<Bytes, Infallible>) -> Bytes {
    let Ok(collected) = body.collect().await;
    collected.to_bytes()
}

/// Starts an event stream of comments, and ends it with the answer when that comes.
fn with_heartbeats(answer: impl Future<Output = Result<Answer>> + Unpin + 'static) -> HttpResponse {
    let events = stream::unfold(Some(answer), |waiting| async move {
        let mut answer = waiting?;
        Some(match tokio::time::timeout(HEARTBEAT, &mut answer).await {
            Err(_) => (comment().boxed_local(), Some(answer)),
            Ok(Ok(answer)) if is_stream(&answer) => (named_events(answer).boxed_local(), None),
            Ok(answer) => {
                let message = whole(answer.ok()?.into_body())
                    .map(|message| Ok([EVENT_NAME, b"data: ", &message, b"\n\n"].concat().into()));
                (message.into_stream().boxed_local(), None)
            }
        })
    });
    inert(200)
        .content_type("text/event-stream")
        .insert_header(("x-accel-buffering", "no"))
        .streaming(comment().chain(events.flatten()))
}

fn comment() -> impl futures_util::Stream<Item = Result<Bytes, Infallible>> {
    stream::iter([Ok(Bytes::from_static(b": working\n\n"))])
}
