//! An MCP client over Streamable HTTP. It speaks both to servers that begin with an `initialize` handshake and to
//! stateless ones. Each call is one request and one answer, so no stream or task stays open for each buyer, and results
//! stay the JSON that they came in.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Number, Value, json};
use sse_stream::SseStream;
use url::Url;

use super::client::{Client, Failure, REPLY_COPIES, REPLY_MAX_BYTES, Request, Response, read_whole, within};
use crate::catalog::import::mcp::Listed;
use crate::catalog::manifest::TOOLS_MAX;
use crate::catalog::media::essence;
use crate::json::{parse_leniently, tree_bytes};
use crate::memory::{Memory, UNCOUNTED_BYTES};
use crate::x402::payer::{HttpAnswer, ToolAnswer};

const STATELESS_VERSION: &str = "2026-07-28";
const HANDSHAKE_VERSION: &str = "2025-11-25";
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const SESSION_HEADER: &str = "mcp-session-id";
const LIST_TIMEOUT: Duration = Duration::from_secs(60);

/// The most times that one request is sent to a server that keeps saying to come back. The timeout still applies.
const ROUNDS_MAX: u32 = 32;
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Server<'a> {
    /// Applied to each request just before it is sent, when nothing else will change it.
    pub sign: &'a (dyn Fn(Request) -> Request + Sync),
    pub client: Client,
    pub url: Url,
    pub headers: HeaderMap,
    pub memory: Arc<Memory>,
}

#[derive(Serialize)]
struct Message<'a> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u32>,
    method: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<Params<'a>>,
}

#[derive(Serialize)]
struct Params<'a> {
    #[serde(flatten)]
    fields: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<&'a RawValue>,
}

impl<'a> Message<'a> {
    fn notification(method: &'a str) -> Self {
        Self { jsonrpc: "2.0", id: None, method, params: None }
    }

    fn request(id: u32, method: &'a str, fields: &'a Value, arguments: Option<&'a RawValue>) -> Self {
        Self { id: Some(id), params: Some(Params { fields, arguments }), ..Self::notification(method) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Session {
    version: String,
    id: Option<String>,
    /// Where the server moved its endpoint within its origin, as from `/mcp` to `/mcp/`.
    path: Option<String>,
    pub about: Arc<ServerInfo>,
}

/// What a server said about itself when we connected.
#[derive(Clone, Debug, Default)]
pub struct ServerInfo {
    pub name: Value,
    pub instructions: Value,
}

pub enum Answer {
    Rpc(ToolAnswer),
    /// The server refused at the level of HTTP.
    Refused(HttpAnswer),
}

pub type OnProgress<'a> = &'a (dyn Fn(Value) + Sync);

impl Answer {
    /// The server no longer knows the session, and did not run the request. Many say so with 400 rather than 404.
    pub fn lost(&self, session: &Session) -> bool {
        let Self::Refused(HttpAnswer { status, body, .. }) = self else { return false };
        let code = serde_json::from_slice::<Value>(body).ok().and_then(|body| body["error"]["code"].as_i64());
        let is_about_the_request = matches!(code, Some(-32602 | -32603));
        session.id.is_some() && matches!(status.as_u16(), 400 | 404) && !is_about_the_request
    }

    /// Whether the session should be dropped after this answer, and a new one opened. A server that is only busy keeps
    /// its session.
    pub fn spoils(&self, session: &Session) -> bool {
        let is_harmless = |status| matches!(status, 429 | 503) || status == 400 && session.id.is_some();
        self.lost(session) || matches!(self, Self::Refused(answer) if !is_harmless(answer.status.as_u16()))
    }

    pub fn into_rpc(self) -> Result<ToolAnswer, Failure> {
        match self {
            Self::Rpc(answer) => Ok(answer),
            Self::Refused(HttpAnswer { status, headers, body }) => {
                // A redirect's target is quoted without its query, which may hold a credential.
                let moved = || Some(format!(" to {}", headers.get(LOCATION)?.to_str().ok()?.split('?').next()?));
                let said = serde_json::from_slice::<Value>(&body)
                    .ok()
                    .and_then(|body| Some(format!(": {}", body["error"]["message"].as_str()?)));
                let detail = crate::text::shortened(&said.or_else(moved).unwrap_or_default(), 300);
                Err(Failure::Unexpected(format!("it answered HTTP {status}{detail}")))
            }
        }
    }

    fn moved_within(&self, url: &Url) -> Option<Url> {
        let Self::Refused(HttpAnswer { status, headers, .. }) = self else { return None };
        let location = headers.get(LOCATION).filter(|_| matches!(status.as_u16(), 307 | 308))?;
        url.join(location.to_str().ok()?).ok().filter(|moved| moved.origin() == url.origin())
    }

    fn result(self, method: &str) -> Result<Value, Failure> {
        self.into_rpc()?
            .map_err(|error| Failure::Unexpected(format!("it refused `{method}` with error {}", error["code"])))
    }
}

/// Header values are ASCII; anything else travels as base64.
fn header_text(text: &str) -> String {
    let is_plain =
        text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text && !text.starts_with("=?");
    if is_plain { text.into() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) }
}

/// The headers in which a server wants marked arguments repeated.
pub fn argument_headers(marked: &[(String, String)]) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    marked.iter().filter_map(|(name, text)| Some((name.parse().ok()?, header_text(text).parse().ok()?)))
}

pub fn text_of_header(value: &str) -> Option<Cow<'_, str>> {
    match value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned),
        None => Some(value.into()),
    }
}

/// A server's report of progress, for the client that asked with `token`. Only the standard fields pass, so that the
/// server cannot speak as whoever passes the report on.
pub fn progress_for(token: &Value, report: &Value) -> Option<Value> {
    #[derive(Serialize, Deserialize)]
    struct Report {
        progress: Number,
        #[serde(skip_serializing_if = "Option::is_none")]
        total: Option<Number>,
        #[serde(skip_serializing_if = "Option::is_none")]
        message: Option<String>,
    }
    let mut params = crate::json::json_value(&Report::deserialize(report).ok()?);
    params["progressToken"] = token.clone();
    Some(params)
}

fn client_info() -> Value {
    json!({ "name": "stallage", "version": env!("CARGO_PKG_VERSION") })
}

impl Server<'_> {
    /// Tries the stateless protocol first, and falls back to the `initialize` handshake.
    pub async fn connect(&self) -> Result<Session, Failure> {
        let mut stateless = Session { version: STATELESS_VERSION.into(), ..Session::default() };
        let mut discovered = self.request(&stateless, "server/discover", json!({}), &drop).await?;
        if let Some(moved) = discovered.moved_within(&self.url) {
            stateless.path = Some(moved.path().into());
            discovered = self.request(&stateless, "server/discover", json!({}), &drop).await?;
        }
        if let Answer::Rpc(Ok(found)) = discovered
            && found["supportedVersions"]
                .as_array()
                .is_some_and(|versions| versions.contains(&STATELESS_VERSION.into()))
        {
            let name = found["_meta"]["io.modelcontextprotocol/serverInfo"]["name"].clone();
            let about = Arc::new(ServerInfo { name, instructions: found["instructions"].clone() });
            return Ok(Session { about, ..stateless });
        }
        let hello = json!({ "protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": client_info() });
        let opening = Session { version: String::new(), ..stateless };
        let response = self.post(&opening, &Message::request(0, "initialize", &hello, None)).await?;
        let id = response.headers().get(SESSION_HEADER).and_then(|id| Some(id.to_str().ok()?.to_owned()));
        let welcome =
            read_answer(response, Some(0), &drop, &mut Resume::default(), &self.memory).await?.result("initialize")?;
        let version = welcome["protocolVersion"].as_str().unwrap_or(HANDSHAKE_VERSION).into();
        let about = Arc::new(ServerInfo {
            name: welcome["serverInfo"]["name"].clone(),
            instructions: welcome["instructions"].clone(),
        });
        let session = Session { version, id, about, ..opening };
        self.post(&session, &Message::notification("notifications/initialized")).await?;
        Ok(session)
    }

    pub async fn request(
        &self,
        session: &Session,
        method: &str,
        params: Value,
        on_progress: OnProgress<'_>,
    ) -> Result<Answer, Failure> {
        self.request_with(session, method, params, None, on_progress).await
    }

    /// `arguments` join the parameters as they are.
    pub async fn request_with(
        &self,
        session: &Session,
        method: &str,
        mut params: Value,
        arguments: Option<&RawValue>,
        on_progress: OnProgress<'_>,
    ) -> Result<Answer, Failure> {
        if session.version == STATELESS_VERSION {
            let meta = &mut params["_meta"];
            meta[VERSION_KEY] = STATELESS_VERSION.into();
            meta[CAPABILITIES_KEY] = json!({});
            meta["io.modelcontextprotocol/clientInfo"] = client_info();
        }
        let mut rounds = 1..ROUNDS_MAX;
        loop {
            let message = Message::request(crate::random::value(), method, &params, arguments);
            let answer = self.exchange(session, &message, on_progress).await?;
            // `input_required` with no `inputRequests` asks nothing of us. It only means: send the request again, with
            // this `requestState`.
            let state = match &answer {
                Answer::Rpc(Ok(result))
                    if result["resultType"] == "input_required" && result.get("inputRequests").is_none() =>
                {
                    result.get("requestState")
                }
                _ => None,
            };
            let Some((state, round)) = state.zip(rounds.next()) else { return Ok(answer) };
            params["requestState"] = state.clone();
            tokio::time::sleep(ASK_AGAIN_AFTER * round).await;
        }
    }

    /// Sends one message and reads its answer. Before revision 2026-07-28 a server may close its stream early, and
    /// expect the client to fetch the rest with `Last-Event-ID`. This loop has no limit of its own, so the caller must
    /// set a timeout.
    async fn exchange(
        &self,
        session: &Session,
        message: &Message<'_>,
        on_progress: OnProgress<'_>,
    ) -> Result<Answer, Failure> {
        let mut response = self.post(session, message).await?;
        let mut resume = Resume::default();
        loop {
            let answer = read_answer(response, message.id, on_progress, &mut resume, &self.memory).await;
            let is_cut = matches!(answer, Err(Failure::CutOff)) && session.id.is_some();
            let Some(event_id) = resume.event_id.as_ref().filter(|_| is_cut) else { return answer };
            tokio::time::sleep(resume.after.max(ASK_AGAIN_AFTER)).await;
            let request = self.addressed(session, Request::get(self.url.clone())).header("last-event-id", event_id);
            response = self.client.send((self.sign)(request)).await?;
            if response.status() != StatusCode::OK {
                return Err(Failure::CutOff);
            }
        }
    }

    fn addressed(&self, session: &Session, mut request: Request) -> Request {
        request.headers.extend(self.headers.clone());
        if let Some(path) = &session.path {
            request.url.set_path(path);
        }
        for (name, value) in [("mcp-protocol-version", Some(&session.version)), (SESSION_HEADER, session.id.as_ref())] {
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                request = request.header(name, value);
            }
        }
        request.header("accept", "application/json, text/event-stream")
    }

    async fn post(&self, session: &Session, message: &Message<'_>) -> Result<Response, Failure> {
        let mut request = self.addressed(session, Request::json(self.url.clone(), message));
        if session.version == STATELESS_VERSION {
            request = request.header("mcp-method", message.method);
            if let Some(name) = message.params.as_ref().and_then(|params| params.fields["name"].as_str()) {
                request = request.header("mcp-name", &header_text(name));
            }
        }
        self.client.send((self.sign)(request)).await
    }

    /// Lets the server free a session. It may refuse, and that is fine.
    pub async fn end(&self, session: &Session) {
        if session.id.is_some() {
            let request = self.addressed(session, Request { method: Method::DELETE, ..Request::get(self.url.clone()) });
            let _ = within(Duration::from_secs(2), self.client.send((self.sign)(request))).await;
        }
    }

    /// Every page of tools, each tool once.
    pub async fn list_tools(&self) -> Result<Listed, Failure> {
        within(LIST_TIMEOUT, async {
            let session = self.connect().await?;
            let ServerInfo { name: title, instructions } = (*session.about).clone();
            let mut listed = Listed { title, instructions, ..Listed::default() };
            let mut names = HashSet::new();
            let mut cursors = HashSet::new();
            let mut params = json!({});
            while listed.tools.len() <= TOOLS_MAX {
                let page = self.request(&session, "tools/list", params, &drop).await?.result("tools/list")?;
                for tool in page["tools"].as_array().into_iter().flatten() {
                    if let Some(name) = tool["name"].as_str()
                        && names.insert(name.to_owned())
                    {
                        listed.tools.push(tool.clone());
                    }
                }
                // Before revision 2026-07-28, an empty cursor is taken to mean that this is the last page.
                let is_real = |cursor: &&str| !cursor.is_empty() || session.version == STATELESS_VERSION;
                let Some(cursor) = page["nextCursor"].as_str().filter(is_real) else { break };
                if !cursors.insert(cursor.to_owned()) || cursors.len() > TOOLS_MAX {
                    listed
                        .warnings
                        .push("The server repeats its cursor, so its list of tools may be incomplete.".into());
                    break;
                }
                params = json!({ "cursor": cursor });
            }
            self.end(&session).await;
            Ok(listed)
        })
        .await
    }
}

/// Where to take up an event stream that was cut off, and how long the server asked us to wait first.
#[derive(Default)]
struct Resume {
    event_id: Option<String>,
    after: Duration,
}

async fn read_answer(
    response: Response,
    id: Option<u32>,
    on_progress: OnProgress<'_>,
    resume: &mut Resume,
    memory: &Memory,
) -> Result<Answer, Failure> {
    let answer_in = |mut message: Value| match (message.get_mut("result").map(Value::take), message.get_mut("error")) {
        (Some(result @ Value::Object(_)), _) => Some(Answer::Rpc(Ok(result))),
        (_, error) => Some(Answer::Rpc(Err(error?.take()))),
    };
    let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).map(essence);
    if response.status() != StatusCode::OK {
        return Ok(Answer::Refused(read_with_tree(response, memory).await?));
    }
    if media_type.as_deref() != Some("text/event-stream") {
        let message = parse_leniently(&read_with_tree(response, memory).await?.body);
        return message
            .and_then(answer_in)
            .ok_or_else(|| Failure::Unexpected("its reply is not a JSON-RPC answer".into()));
    }
    let failure = OnceLock::new();
    let pieces =
        stream::unfold((response, memory.growing(REPLY_COPIES), 0), async |(mut response, mut room, bytes)| {
            let piece = response.chunk().await.ok()??;
            let bytes = bytes + piece.len();
            let fits = match bytes {
                ..=REPLY_MAX_BYTES => room.cover(bytes).await.map_err(Failure::NoRoom),
                _ => Err(Failure::TooLarge(REPLY_MAX_BYTES)),
            };
            let piece = fits.map(|()| piece).map_err(|cause| failure.get_or_init(|| cause).clone());
            Some((piece, (response, room, bytes)))
        });
    let mut events = std::pin::pin!(SseStream::from_bytes_stream(Box::pin(pieces)));
    while let Some(Ok(event)) = events.next().await {
        resume.after = event.retry.map_or(resume.after, Duration::from_millis);
        resume.event_id = event.id.or(resume.event_id.take());
        let data = event.data.unwrap_or_default();
        make_room_for_tree(data.as_bytes(), memory).await?;
        let Some(mut message) = parse_leniently(data.as_bytes()) else { continue };
        if message["method"] == "notifications/progress" {
            on_progress(message["params"].take());
        } else if id.is_some_and(|id| message["id"] == id)
            && let Some(answer) = answer_in(message)
        {
            return Ok(answer);
        }
    }
    Err(failure.get().cloned().unwrap_or(Failure::CutOff))
}

async fn read_with_tree(response: Response, memory: &Memory) -> Result<HttpAnswer, Failure> {
    let answer = read_whole(response, REPLY_MAX_BYTES, Some(memory)).await?;
    make_room_for_tree(&answer.body, memory).await?;
    Ok(answer)
}

/// A result stays a tree until its call ends, and is parsed a second time to be redacted.
async fn make_room_for_tree(json: &[u8], memory: &Memory) -> Result<(), Failure> {
    if json.len() <= UNCOUNTED_BYTES {
        return Ok(());
    }
    memory.reserve(2 * tree_bytes(json)).await.map_err(Failure::NoRoom)
}
