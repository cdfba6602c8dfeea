//! The MCP endpoint: Streamable HTTP with no sessions.

pub mod cancelling;
mod definitions;
mod events;
mod handler;
mod origin;
mod own_tools;
mod purchase;
mod results;
mod visitor;
mod wire;

use actix_web::http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, CONTENT_TYPE};
use actix_web::http::header::{HeaderValue, WWW_AUTHENTICATE};
use actix_web::web::{Data, Payload, ServiceConfig, resource};
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use futures_util::future::join_all;
use serde_json::value::RawValue;

use self::events::{Answered, Event};
pub use self::visitor::LOGIN_PATH;
use self::visitor::Visitor;
use self::wire::Reply;
use super::connection::Connection;
use super::paced;
use super::request::{self, header};
use super::response::inert;
use crate::catalog::media::BodyKind;
use crate::catalog::request::REQUEST_MAX_BYTES;
use crate::error::{Code, Error, Result};
use crate::web::site::Site;

const BATCH_MAX: usize = 32;

pub fn routes(config: &mut ServiceConfig) {
    // One resource with several paths would match each request against a regular expression.
    for path in ["/mcp", "/mcp/", LOGIN_PATH, "/mcp/login/", "/mcp/services/{id}", "/mcp/services/{id}/"] {
        config.service(resource(path).to(handle));
    }
}

async fn handle(request: HttpRequest, payload: Payload, site: Data<Site>) -> HttpResponse {
    let listed_origin = origin::listed(&request, &site).and_then(|origin| HeaderValue::from_str(origin).ok());
    let mut response = match &listed_origin {
        Some(_) if request.method() == "OPTIONS" => {
            inert(204).insert_header(("access-control-allow-headers", "authorization, *")).finish()
        }
        _ => respond(&request, payload, &site, listed_origin.is_some())
            .await
            .unwrap_or_else(|error| error.error_response()),
    };
    if response.status() == 401
        && let Ok(challenge) = challenge(&request, &site).try_into()
    {
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    if let Some(origin) = listed_origin {
        response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        response.headers_mut().insert(ACCESS_CONTROL_EXPOSE_HEADERS, WWW_AUTHENTICATE.into());
    }
    response
}

/// A 401 points to the metadata with which a client can start OAuth.
fn challenge(request: &HttpRequest, site: &Site) -> String {
    let cause = if request.headers().contains_key("authorization") { r#", error="invalid_token""# } else { "" };
    let metadata = format!("{}/.well-known/oauth-protected-resource{}", site.url(), request.path());
    format!(r#"Bearer resource_metadata="{metadata}"{cause}"#)
}

async fn respond(
    request: &HttpRequest,
    payload: Payload,
    site: &Data<Site>,
    is_origin_listed: bool,
) -> Result<HttpResponse> {
    let visitor = Visitor::of(request, site)?;
    origin::check(request, site, is_origin_listed)?;
    if request.method() != "POST" {
        return Ok(inert(405).insert_header(("allow", "POST")).body("This endpoint takes MCP messages by POST."));
    }
    // A page can post a form or plain text to any site without asking it first.
    if header(request, "content-type").is_none_or(|media_type| BodyKind::of(media_type) != BodyKind::Json) {
        return Ok(inert(415).body("Send the header `Content-Type: application/json`."));
    }
    let memory = visitor.memory.clone();
    let connection = Connection::of(request);
    let body = request::body(request, payload, REQUEST_MAX_BYTES, &memory).await?;
    if let Some(messages) = wire::batch(request, &body) {
        return Ok(paced::response(Box::pin(answer_batch(request, visitor, messages)).await?, connection, memory));
    }
    // A client that takes only JSON, such as curl, is served too: it is never sent a stream.
    let takes_streams = header(request, "accept").is_some_and(|accept| accept.contains("text/event-stream"));
    let mut answering = match wire::read(request, &body) {
        Ok(message) => visitor.answer(message, takes_streams),
        Err(reply) => {
            visitor.claims.inspect(|claims| site.running_calls.cancel(&claims.jti, &body));
            return Ok(as_json(reply));
        }
    };
    drop(body);
    match if takes_streams { answering.next().await } else { Event::Answer((&mut answering.answer).await) } {
        Event::Answer(Answered { reply, result }) => {
            let response = as_json(reply);
            if result.is_none() {
                paced::check_room(&response, &memory)?;
            }
            connection.sending(result);
            Ok(paced::response(response, connection, memory))
        }
        Event::Meanwhile(first) => Ok(answering.into_stream(first, connection, memory)),
    }
}

async fn answer_batch(request: &HttpRequest, visitor: Visitor, messages: Vec<&RawValue>) -> Result<HttpResponse> {
    if messages.len() > BATCH_MAX {
        return Err(Error::uncharged(Code::TooLarge, format!("A batch takes at most {BATCH_MAX} messages.")));
    }
    if visitor.claims.is_none() {
        messages[1..].iter().try_for_each(|_| request::limit_address(request, &visitor.site))?;
    }
    let answer = async |message: &&RawValue| match wire::read(request, message.get().as_bytes()) {
        Ok(message) => visitor.clone().answer(message, false).answer.await,
        Err(reply) => reply.into(),
    };
    let answers = join_all(messages.iter().map(answer)).await.into_iter();
    let (mut bodies, results): (Vec<_>, Vec<_>) =
        answers.map(|answered| (answered.reply.body, answered.result)).unzip();
    bodies.retain(|body| !body.is_empty());
    Connection::of(request).sending(results.into_iter().flatten());
    Ok(as_json(if bodies.is_empty() {
        Reply::accepted()
    } else {
        Reply { status: 200, body: [&b"["[..], &bodies.join(&b','), b"]"].concat() }
    }))
}

fn as_json(Reply { status, body }: Reply) -> HttpResponse {
    let mut response = inert(status);
    if !body.is_empty() {
        response.insert_header((CONTENT_TYPE, HeaderValue::from_static("application/json")));
    }
    response.body(body)
}
