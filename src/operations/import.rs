//! Importing an API description, an MCP server or a model server. The CLI runs the same code without a hub.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::AsMember;
use super::may::Build;
use crate::catalog::credential::Auth;
use crate::catalog::import::{self, Imported, Options};
use crate::catalog::manifest::Kind;
use crate::document::{self, DOCUMENT_MAX_BYTES};
use crate::error::{Code, Error, Result};
use crate::json::{document_tree_bytes, json_bytes, tree_bytes};
use crate::memory::Memory;
use crate::upstream::call::add_credential;
use crate::upstream::mcp::Server;
use crate::upstream::{Client, Failure, Request};

const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
/// The description, and the schemas that are made from it.
const TREES_AT_ONCE: usize = 2;
const MODELS_MAX_BYTES: usize = 4 << 20;
const MODELS_TIMEOUT: Duration = Duration::from_secs(10);
const REDIRECTS_MAX: usize = 5;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImportRequest {
    /// A Swagger or OpenAPI description, as text or as JSON.
    pub document: Option<Value>,
    /// Or the URL of one, of an MCP server, or of a model server.
    pub source: Option<String>,
    /// Says what `source` is, where trying it does not tell.
    pub kind: Option<Kind>,
    /// The credential that a server needs to list its tools or models. It is not stored.
    pub auth: Option<Auth>,
    #[serde(flatten)]
    pub options: Options,
}

pub async fn import(caller: &AsMember<Build>, request: ImportRequest) -> Result<Imported> {
    match (request.document, request.source) {
        (Some(Value::String(text)), None) => from_bytes(text.into(), None, request.options, &caller.memory).await,
        (Some(json), None) => from_bytes(json_bytes(&json).into(), None, request.options, &caller.memory).await,
        (None, Some(source)) => {
            from_url(caller.client(), &source, request.kind, request.auth.as_ref(), request.options, &caller.memory)
                .await
        }
        _ => Err(Error::invalid("Give either `document` or `source`.")),
    }
}

pub async fn from_bytes(bytes: Bytes, location: Option<Url>, options: Options, memory: &Memory) -> Result<Imported> {
    memory
        .off_thread(TREES_AT_ONCE * document_tree_bytes(&bytes), move || {
            import::openapi(&bytes, location.as_ref(), &options)
        })
        .await
}

pub async fn from_url(
    client: &Client,
    source: &str,
    kind: Option<Kind>,
    auth: Option<&Auth>,
    options: Options,
    memory: &Arc<Memory>,
) -> Result<Imported> {
    let url = Url::parse(source.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| Error::invalid("The source must be a URL that starts with https:// or http://."))?;
    let is_model_server = kind == Some(Kind::Llm) || kind.is_none() && options.per_million.is_some();
    let failure = if is_model_server {
        Error::invalid("The source lists no models at /models or /v1/models. Check the URL, and the credential.")
    } else {
        match tools_at(client, url.clone(), kind, auth, options.clone(), memory).await {
            Err(failure) if kind.is_none() && failure.code == Code::InvalidArguments => failure,
            imported => return imported,
        }
    };
    let (base, document) = models_at(client, url, auth, memory).await?.ok_or(failure)?;
    import::models::manifest(base.as_str(), import::models::listed(&document).unwrap_or_default(), &options)
}

/// The server's base URL and its list of models. `url` may be that of the server, its API or the list itself.
async fn models_at(client: &Client, url: Url, auth: Option<&Auth>, memory: &Memory) -> Result<Option<(Url, Value)>> {
    let given = url.path().trim_end_matches('/').trim_end_matches("/models");
    memory.reserve(2 * MODELS_MAX_BYTES).await?;
    for path in [format!("{}/v1", given.trim_end_matches("/v1")), given.to_owned()] {
        let mut base = url.clone();
        base.set_query(None);
        base.set_path(&path);
        let mut request = Request::get(base.clone()).header("anthropic-version", "2023-06-01");
        request.url.set_path(&format!("{path}/models"));
        auth.and_then(Auth::credential).inspect(|it| add_credential(it, &mut request.url, &mut request.headers));
        let Ok(answer) = client.fetch(request, MODELS_MAX_BYTES, MODELS_TIMEOUT).await else { return Ok(None) };
        let needed_bytes = tree_bytes(&answer.body);
        let document = memory.off_thread(needed_bytes, move || Ok(serde_json::from_slice(&answer.body).ok())).await?;
        if let Some(document) = document.filter(|document| import::models::listed(document).is_some()) {
            return Ok(Some((base, document)));
        }
    }
    Ok(None)
}

/// A description, or else an MCP server.
async fn tools_at(
    client: &Client,
    mut url: Url,
    kind: Option<Kind>,
    auth: Option<&Auth>,
    options: Options,
    memory: &Arc<Memory>,
) -> Result<Imported> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("The source could not be imported: {cause}. Check the URL."))
    };
    let mut refused = None;
    if kind != Some(Kind::Mcp) {
        memory.reserve(2 * DOCUMENT_MAX_BYTES).await?;
        match fetch(client, url.clone()).await {
            Ok((bytes, location)) => return from_bytes(bytes, Some(location), options, memory).await,
            Err(Failure::TooLarge(_)) => return Err(document::too_large()),
            // An MCP endpoint refuses a plain GET.
            Err(Failure::Unexpected(answer)) if kind.is_none() => refused = Some(answer),
            Err(failure) => return Err(unreadable(&failure)),
        }
    }
    let own_url = url.to_string();
    let mut headers = http::HeaderMap::new();
    auth.and_then(Auth::credential).inspect(|credential| add_credential(credential, &mut url, &mut headers));
    let listed = Server { client: client.clone(), url, headers, sign: &std::convert::identity, memory: memory.clone() }
        .list_tools()
        .await
        .map_err(|failure| match refused {
            Some(answer) => unreadable(&format_args!("as a description, {answer}; as an MCP server, {failure}")),
            None => unreadable(&failure),
        })?;
    memory.off_thread(0, move || import::mcp::manifest(&own_url, listed, &options)).await
}

/// No credential travels with this request, so redirects are followed, each through the guard.
async fn fetch(client: &Client, mut url: Url) -> Result<(Bytes, Url), Failure> {
    for _ in 0..=REDIRECTS_MAX {
        let request =
            Request::get(url.clone()).header("accept", "application/json, application/yaml, text/yaml, text/plain");
        let answer = client.fetch(request, DOCUMENT_MAX_BYTES, FETCH_TIMEOUT).await?;
        let location =
            answer.headers.get(http::header::LOCATION).and_then(|location| url.join(location.to_str().ok()?).ok());
        match location.filter(|_| answer.status.is_redirection()) {
            Some(next) => url = next,
            None if answer.status.is_success() => return Ok((answer.body, url)),
            None => return Err(Failure::Unexpected(format!("it answered HTTP {}", answer.status))),
        }
    }
    Err(Failure::Unreachable("too many redirects".into()))
}
