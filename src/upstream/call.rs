//! One exchange with a provider: the request with its credential and the hub's headers, and what came back.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, COOKIE};
use http::{HeaderMap, Method};
use serde_json::Value;
use tokio::sync::{OnceCell, mpsc};
use tokio::time::{Instant, timeout_at};

use super::client::{Client, Failure, Gathered, REPLY_MAX_BYTES, Request, Response, read_whole};
use super::mcp::{self, Answer, Server, Session};
use crate::auth::hmac_sha256;
use crate::catalog::Listing;
use crate::catalog::credential::Credential;
use crate::catalog::listing::Tool;
use crate::catalog::media::{self, BodyKind};
use crate::catalog::request::{HttpRequest, Outgoing, ToolCall};
use crate::digest::Digest;
use crate::ids::EntryId;
use crate::json::json_bytes;
use crate::memory::Memory;
use crate::x402::payer::{Attempt, HttpAnswer, Paywalled, ToolAnswer};

/// A reply of unknown length that is still arriving after this is passed on as a stream, unless it is JSON.
const STREAM_AFTER: Duration = Duration::from_millis(300);

/// A session with an MCP server, or the place for one. The first call that needs it connects, and the others wait.
pub type SessionSlot = Arc<OnceCell<Session>>;

/// Where a provider's MCP sessions are kept. A key names a service's version and a buyer, so no two buyers share one.
pub trait McpSessions {
    fn slot(&self, key: &str) -> impl Future<Output = SessionSlot>;

    /// Forgets the session, unless another has already taken its place.
    fn forget(&self, key: &str, slot: SessionSlot) -> impl Future<Output = ()>;
}

/// What the provider is told about a call.
#[derive(Clone)]
pub struct CallHeaders {
    pub charge: EntryId,
    /// The buyer's pseudonym; none for an anonymous call.
    pub buyer: Option<String>,
    pub idempotency_key: String,
    pub traceparent: Option<String>,
    pub now_ms: i64,
}

#[derive(Clone)]
pub struct UpstreamCall {
    pub listing: Arc<Listing>,
    pub tool: usize,
    pub outgoing: Arc<Outgoing>,
    pub headers: CallHeaders,
    /// The hub's own payment, to an outside x402 service.
    pub attempt: Attempt,
    pub deadline: Instant,
    pub may_stream: bool,
    pub progress: Option<mpsc::Sender<Value>>,
    pub memory: Arc<Memory>,
}

pub enum Exchange {
    Http(HttpAnswer),
    /// A successful reply that is still arriving: its head and first bytes, and the rest.
    Stream(HttpAnswer, Box<Response>),
    Mcp(ToolAnswer),
}

impl Paywalled for Exchange {
    fn challenge(&self) -> Option<Value> {
        match self {
            Self::Http(answer) | Self::Stream(answer, _) => answer.challenge(),
            Self::Mcp(answer) => answer.challenge(),
        }
    }

    fn receipt(&self) -> Option<Value> {
        match self {
            Self::Http(answer) | Self::Stream(answer, _) => answer.receipt(),
            Self::Mcp(answer) => answer.receipt(),
        }
    }
}

impl UpstreamCall {
    fn tool(&self) -> &Tool {
        &self.listing.tools[self.tool]
    }

    /// The request as it goes out. For an MCP provider, the envelope around the call is added later.
    pub fn request(&self) -> Request {
        let listing = &self.listing;
        let tool = self.tool();
        let mut request = Request::get(tool.base.clone());
        match &*self.outgoing {
            Outgoing::Http(HttpRequest { method, path, query, headers, body }) => {
                request.url.set_path(&[tool.base.path().trim_end_matches('/'), path].concat());
                request.url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
                request.method = method.clone();
                request.headers = headers.clone();
                request.body = body.clone();
                self.attempt.add_to_headers(&mut request.headers);
            }
            Outgoing::Mcp(call) => {
                request.method = Method::POST;
                request.headers.extend(mcp::argument_headers(&call.marked));
            }
        }
        request.headers.reserve(8);
        for (name, value) in &listing.fixed_headers {
            request.headers.insert(name, value.clone());
        }
        if let Some(credential) = listing.credential.as_ref().filter(|_| tool.gets_credential) {
            add_credential(credential, &mut request.url, &mut request.headers);
        }
        let CallHeaders { charge, buyer, idempotency_key, traceparent, .. } = &self.headers;
        for (name, value) in [("x-buyer-id", buyer), ("traceparent", traceparent)] {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        request.header("x-charge-id", charge).header("idempotency-key", idempotency_key)
    }

    /// Lets the provider check that this exact request came from the hub.
    pub fn signed(&self, request: Request) -> Request {
        let seconds = self.headers.now_ms / 1000;
        let target = &request.url[url::Position::BeforePath..];
        let text = format!(
            "{seconds}.{}.{}.{target}.{}",
            self.headers.charge,
            request.method,
            Digest::of(&request.body).hex()
        );
        let signature = hmac_sha256(self.listing.signing_secret.as_bytes(), text.as_bytes()).hex();
        request.header("x-stallage-signature", &format!("t={seconds},v1={signature}"))
    }

    pub async fn make(&self, client: &Client, sessions: &impl McpSessions) -> Result<Exchange, Failure> {
        let exchange = async {
            match &*self.outgoing {
                Outgoing::Http(_) => self.read_http(client.send(self.signed(self.request())).await?).await,
                Outgoing::Mcp(call) => Box::pin(self.call_mcp(client, sessions, call)).await,
            }
        };
        timeout_at(self.deadline, exchange).await.map_err(|_| Failure::Timeout)?
    }

    async fn read_http(&self, mut response: Response) -> Result<Exchange, Failure> {
        if !self.may_stream || !response.status().is_success() || response.headers().contains_key("x-payment-status") {
            return read_whole(response, REPLY_MAX_BYTES, Some(&self.memory)).await.map(Exchange::Http);
        }
        let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let length = response.content_length();
        let streams_now = self.listing.spec(self.tool()).stream
            || length.map_or_else(|| media::is_stream(media_type), |length| length > REPLY_MAX_BYTES as u64);
        let streams_at =
            (length.is_none() && BodyKind::of(media_type) != BodyKind::Json).then(|| Instant::now() + STREAM_AFTER);
        let mut body = Gathered::new(Some(&self.memory), length.filter(|_| !streams_now).unwrap_or(0) as usize).await?;
        let is_whole = loop {
            let piece = match streams_at {
                _ if streams_now => break false,
                Some(time) => timeout_at(time, response.chunk()).await,
                None => Ok(response.chunk().await),
            };
            let Ok(piece) = piece else { break false };
            let Some(piece) = piece.map_err(|_| Failure::CutOff)? else { break true };
            if body.push(piece).await? > REPLY_MAX_BYTES {
                break false;
            }
        };
        let answer = HttpAnswer {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body: body.into_bytes(),
        };
        Ok(if is_whole { Exchange::Http(answer) } else { Exchange::Stream(answer, Box::new(response)) })
    }

    async fn call_mcp(
        &self,
        client: &Client,
        sessions: &impl McpSessions,
        ToolCall { params, arguments, .. }: &ToolCall,
    ) -> Result<Exchange, Failure> {
        let Request { url, headers, .. } = self.request();
        let sign = &|request| self.signed(request);
        let server = Server { client: client.clone(), url, headers, sign, memory: self.memory.clone() };
        let mut params = params.clone();
        self.attempt.add_to_params(&mut params);
        if self.progress.is_some() {
            params["_meta"]["progressToken"] = (*self.headers.charge).into();
        }
        let on_progress = |progress: Value| {
            // Progress that the buyer is too slow to read is dropped.
            if let Some((sender, progress)) = self.progress.as_ref().zip(self.redacted(progress)) {
                let _ = sender.try_send(progress);
            }
        };
        let call = async |session: &Session| {
            server.request_with(session, "tools/call", params.clone(), Some(arguments), &on_progress).await
        };
        let answer = if let Some(buyer) = &self.headers.buyer {
            let key = format!("{} {} {buyer}", self.listing.id(), self.listing.revision.version.number);
            let slot = sessions.slot(&key).await;
            let session = slot.get_or_try_init(|| server.connect()).await?;
            let answer = call(session).await?;
            if answer.spoils(session) {
                sessions.forget(&key, slot.clone()).await;
            }
            if answer.lost(session) {
                call(sessions.slot(&key).await.get_or_try_init(|| server.connect()).await?).await?
            } else {
                answer
            }
        } else {
            let session = server.connect().await?;
            let answer = call(&session).await;
            server.end(&session).await;
            answer?
        };
        let redacted =
            |value| self.redacted(value).ok_or_else(|| Failure::Unexpected("its reply cannot be redacted".into()));
        Ok(match answer {
            Answer::Rpc(Ok(result)) => Exchange::Mcp(Ok(redacted(result)?)),
            Answer::Rpc(Err(error)) => Exchange::Mcp(Err(redacted(error)?)),
            Answer::Refused(answer) if answer.status.is_success() => {
                return Err(Failure::Unexpected("it sent no answer".into()));
            }
            Answer::Refused(answer) => Exchange::Http(answer),
        })
    }

    fn redacted(&self, value: Value) -> Option<Value> {
        if self.listing.credential.is_none() {
            return Some(value);
        }
        serde_json::from_slice(&self.listing.redactor.bytes(Bytes::from(json_bytes(&value)))).ok()
    }
}

pub fn add_credential(credential: &Credential, url: &mut url::Url, headers: &mut HeaderMap) {
    match credential {
        Credential::Query(pair) => {
            url.set_query(Some(&url.query().map_or_else(|| pair.clone(), |query| format!("{query}&{pair}"))))
        }
        Credential::Header(name, value) => {
            let beside_cookies = headers
                .get(COOKIE)
                .filter(|_| name == COOKIE)
                .map(|others| [value.as_bytes(), others.as_bytes()].join(&b"; "[..]));
            headers.insert(
                name,
                beside_cookies.and_then(|joined| joined.try_into().ok()).unwrap_or_else(|| value.clone()),
            );
        }
    }
}
