//! The outbound client: no redirects, no proxies, no retries, and a limit on every wait and body.

use std::error::Error as _;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{HeaderMap, Method};
pub use reqwest::Response;
use url::Url;

use super::guard::{Forbidden, Guard};
use crate::error::Error;
use crate::json::json_bytes;
use crate::memory::{Growing, Memory};
use crate::x402::payer::HttpAnswer;

/// The most that is held in memory. On `/proxy` a larger reply is streamed.
pub const REPLY_MAX_BYTES: usize = 8 << 20;
/// A reply is hashed, stored and written out, over MCP twice. About this many copies of it exist at the worst moment.
pub(super) const REPLY_COPIES: usize = 6;
const OPEN_ENDED_AFTER_BYTES: usize = 256 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than the five seconds after which many servers close an idle connection under a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Client {
    /// Made on first use, since loading the system's certificates is slow.
    inner: Arc<OnceLock<Result<reqwest::Client, String>>>,
    guard: Option<Guard>,
    #[cfg(test)]
    simulated: Option<SimulatedNetwork>,
}

/// Answers requests in place of the network.
#[cfg(test)]
pub type SimulatedNetwork =
    Arc<dyn Fn(Request) -> futures_util::future::BoxFuture<'static, Result<Response, Failure>> + Send + Sync>;

pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// Never holds a URL, which may hold a credential.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    Forbidden,
    /// The request was not sent.
    Unreachable(String),
    Timeout,
    CutOff,
    TooLarge(usize),
    /// The other side answered, but not as its protocol says.
    Unexpected(String),
    /// The account that asked has no memory left for the reply.
    NoRoom(Error),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Forbidden => Forbidden.fmt(out),
            Self::Unreachable(cause) => write!(out, "it could not be reached ({cause})"),
            Self::Timeout => out.write_str("it did not answer in time"),
            Self::CutOff => out.write_str("its reply was cut off"),
            Self::TooLarge(limit_bytes) => write!(out, "its reply is past the size limit of {} kB", limit_bytes >> 10),
            Self::Unexpected(what) => out.write_str(what),
            Self::NoRoom(refusal) => out.write_str(refusal.message.trim_end_matches('.')),
        }
    }
}

impl std::error::Error for Failure {}

impl From<reqwest::Error> for Failure {
    fn from(failure: reqwest::Error) -> Self {
        let causes = || std::iter::successors(failure.source(), |cause| (*cause).source());
        if causes().any(|cause| cause.is::<Forbidden>()) {
            Self::Forbidden
        } else if failure.is_connect() || failure.is_builder() {
            Self::Unreachable(causes().last().map(ToString::to_string).unwrap_or_default())
        } else {
            Self::CutOff
        }
    }
}

impl Request {
    pub fn get(url: Url) -> Self {
        Self { method: Method::GET, url, headers: HeaderMap::new(), body: Bytes::new() }
    }

    pub fn post(url: Url, media_type: &'static str, body: impl Into<Bytes>) -> Self {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(media_type))]);
        Self { method: Method::POST, url, headers, body: body.into() }
    }

    pub fn json(url: Url, body: &impl serde::Serialize) -> Self {
        Self::post(url, "application/json", json_bytes(body))
    }

    /// A value that cannot be a header is left out.
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers
            .extend(HeaderValue::from_str(value).ok().map(|value| (http::HeaderName::from_static(name), value)));
        self
    }
}

impl Client {
    /// For URLs that tenants chose.
    pub fn guarded(guard: Guard) -> Self {
        Self { guard: Some(guard), ..Self::danger_unguarded() }
    }

    /// Only for URLs that the operator configured, or that a person typed into the CLI.
    pub fn danger_unguarded() -> Self {
        Self {
            inner: Arc::default(),
            guard: None,
            #[cfg(test)]
            simulated: None,
        }
    }

    #[cfg(test)]
    pub fn simulated(network: SimulatedNetwork) -> Self {
        Self { simulated: Some(network), ..Self::danger_unguarded() }
    }

    #[expect(clippy::disallowed_methods, reason = "this is the one place that makes a client")]
    fn build(&self) -> Result<reqwest::Client, String> {
        let builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .user_agent(concat!("stallage/", env!("CARGO_PKG_VERSION")));
        let builder = match &self.guard {
            Some(guard) => builder.dns_resolver(guard.clone()),
            None => builder,
        };
        builder.build().map_err(|cause| format!("{cause:?}"))
    }

    /// Resolves once the head has arrived. The caller limits the time.
    pub async fn send(&self, request: Request) -> Result<Response, Failure> {
        #[cfg(test)]
        if let Some(network) = &self.simulated {
            return network(request).await;
        }
        if let Some(guard) = &self.guard {
            guard.check_literal(&request.url).map_err(|_| Failure::Forbidden)?;
        }
        let client =
            self.inner.get_or_init(|| self.build()).as_ref().map_err(|cause| Failure::Unreachable(cause.clone()))?;
        let mut sent = reqwest::Request::new(request.method, request.url);
        *sent.headers_mut() = request.headers;
        // Compression would hold a stream's pieces back. A reply that comes compressed anyway is still decoded.
        sent.headers_mut().insert(http::header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if !request.body.is_empty() {
            *sent.body_mut() = Some(request.body.into());
        } else if [Method::POST, Method::PUT, Method::PATCH].contains(sent.method()) {
            sent.headers_mut().insert(http::header::CONTENT_LENGTH, HeaderValue::from(0));
        }
        Ok(client.execute(sent).await?)
    }

    pub async fn fetch(&self, request: Request, max_bytes: usize, timeout: Duration) -> Result<HttpAnswer, Failure> {
        within(timeout, async { read_whole(self.send(request).await?, max_bytes, None).await }).await
    }
}

pub(super) async fn within<T>(timeout: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::time::timeout(timeout, work).await.map_err(|_| Failure::Timeout)?
}

/// `memory` is for a reply whose size a tenant decides.
pub(super) async fn read_whole(
    mut response: Response,
    max_bytes: usize,
    memory: Option<&Memory>,
) -> Result<HttpAnswer, Failure> {
    let length = response.content_length().unwrap_or(0) as usize;
    if length > max_bytes {
        return Err(Failure::TooLarge(max_bytes));
    }
    let mut body = Gathered::new(memory, length).await?;
    while let Some(piece) = response.chunk().await? {
        if body.push(piece).await? > max_bytes {
            return Err(Failure::TooLarge(max_bytes));
        }
    }
    Ok(HttpAnswer {
        status: response.status(),
        headers: std::mem::take(response.headers_mut()),
        body: body.into_bytes(),
    })
}

/// A body's pieces so far. One that came in a single piece is never copied.
pub(super) struct Gathered<'a> {
    first: Bytes,
    joined: Vec<u8>,
    expected_bytes: usize,
    room: Option<Growing<'a>>,
}

impl<'a> Gathered<'a> {
    /// Room for the expected length is made at once, so that large replies do not each wait with half of theirs.
    pub async fn new(memory: Option<&'a Memory>, expected_bytes: usize) -> Result<Self, Failure> {
        let room = memory.map(|memory| memory.growing(REPLY_COPIES));
        let mut body = Self { first: Bytes::new(), joined: Vec::new(), expected_bytes, room };
        body.cover(expected_bytes).await?;
        Ok(body)
    }

    async fn cover(&mut self, bytes: usize) -> Result<(), Failure> {
        let Some(room) = &mut self.room else { return Ok(()) };
        room.cover(bytes).await.map_err(Failure::NoRoom)
    }

    /// Returns the size so far.
    pub async fn push(&mut self, piece: Bytes) -> Result<usize, Failure> {
        let bytes = self.first.len() + self.joined.len() + piece.len();
        // A large reply of unknown length is taken to be as large as may be, for the same reason.
        let is_open_ended = self.expected_bytes == 0 && bytes > OPEN_ENDED_AFTER_BYTES;
        self.cover(if is_open_ended { REPLY_MAX_BYTES } else { bytes }).await?;
        if bytes == piece.len() {
            self.first = piece;
        } else {
            self.joined.reserve(self.expected_bytes.saturating_sub(self.joined.len()));
            self.joined.extend_from_slice(&std::mem::take(&mut self.first));
            self.joined.extend_from_slice(&piece);
        }
        Ok(bytes)
    }

    pub fn into_bytes(self) -> Bytes {
        if self.joined.is_empty() { self.first } else { self.joined.into() }
    }
}
