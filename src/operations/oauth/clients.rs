//! OAuth clients: registered here, or described by a metadata document at their id. All are public clients.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::OAuthError;
use crate::clock::DAY_MS;
use crate::database::tables::OAuthClient;
use crate::error::{Error, Result};
use crate::ids::ClientId;
use crate::operations::Caller;
use crate::text::shortened;
use crate::upstream::Request;

/// A client that no one has consented to is forgotten after this.
const UNUSED_KEPT_MS: i64 = 2 * DAY_MS;
const REDIRECT_URIS_MAX: usize = 10;
const DOCUMENT_MAX_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
pub struct Metadata {
    client_id: Option<String>,
    client_name: Option<String>,
    #[serde(default)]
    redirect_uris: Vec<String>,
}

pub struct Client {
    pub name: String,
    /// The host that vouches for the name, if a metadata document gave it.
    pub published_by: Option<String>,
    redirect_uris: Vec<String>,
}

pub fn is_loopback(url: &Url) -> bool {
    url.scheme() == "http" && matches!(url.host_str(), Some("127.0.0.1" | "[::1]" | "localhost"))
}

/// HTTPS, loopback, or a desktop application's own scheme.
fn is_safe_redirect(uri: &str) -> bool {
    const RUNS_IN_BROWSER: [&str; 10] =
        ["http", "javascript", "data", "vbscript", "file", "blob", "about", "ftp", "ws", "wss"];
    let is_safe = |url: Url| {
        url.fragment().is_none()
            && url.username().is_empty()
            && (is_loopback(&url) || !RUNS_IN_BROWSER.contains(&url.scheme()))
    };
    uri.len() <= 1000 && Url::parse(uri).is_ok_and(is_safe)
}

impl Metadata {
    fn checked(self, published_by: Option<String>) -> Result<Client, &'static str> {
        if !(1..=REDIRECT_URIS_MAX).contains(&self.redirect_uris.len())
            || !self.redirect_uris.iter().all(|uri| is_safe_redirect(uri))
        {
            return Err(
                "redirect_uris must hold 1 to 10 URIs with no fragment, each HTTPS, loopback or an application's own scheme",
            );
        }
        let name = self
            .client_name
            .filter(|name| !name.trim().is_empty())
            .map_or_else(|| "An unnamed application".into(), |name| shortened(name.trim(), 80));
        Ok(Client { name, published_by, redirect_uris: self.redirect_uris })
    }
}

impl Client {
    /// Matching is exact, except that a loopback URI takes any port, as RFC 8252 requires.
    pub fn redirect(&self, asked: Option<&str>) -> Option<String> {
        let Some(asked) = asked else {
            return self.redirect_uris.first().filter(|_| self.redirect_uris.len() == 1).cloned();
        };
        let without_port = |uri: &str| {
            let mut url = Url::parse(uri).ok().filter(is_loopback)?;
            url.set_port(None).ok().map(|()| url)
        };
        // A URI that parsing would rewrite, such as one with `..`, matches only as it is.
        let is_plain = Url::parse(asked).is_ok_and(|url| [asked, &format!("{asked}/")].contains(&url.as_str()));
        let on_any_port = without_port(asked).filter(|_| is_plain);
        let matches = |known: &String| known == asked || on_any_port.is_some() && on_any_port == without_port(known);
        self.redirect_uris.iter().any(matches).then(|| asked.into())
    }
}

pub async fn register(caller: &Caller, body: &[u8]) -> Result<Value, OAuthError> {
    let metadata: Metadata = serde_json::from_slice(body)
        .map_err(|_| OAuthError::new("invalid_client_metadata", "the body must be JSON client metadata"))?;
    let Client { name, redirect_uris, .. } =
        metadata.checked(None).map_err(|cause| OAuthError::new("invalid_redirect_uri", cause))?;
    let now_ms = caller.now_ms();
    let client = OAuthClient {
        id: ClientId::new(now_ms),
        created_at_ms: now_ms,
        name,
        redirect_uris,
        expires_at_ms: now_ms + UNUSED_KEPT_MS,
    };
    caller.database().insert(&client).await?;
    Ok(json!({
        "client_id": client.id,
        "client_id_issued_at": now_ms / 1000,
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }))
}

pub async fn find(caller: &Caller, client_id: &str) -> Result<Client> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("The application cannot be identified: {cause}. Connect again from the application."))
    };
    let Some(url) =
        Url::parse(client_id).ok().filter(|url| (url.scheme() == "https" || is_loopback(url)) && url.path() != "/")
    else {
        let known = caller
            .database()
            .get::<OAuthClient>(&client_id.into())
            .await?
            .ok_or_else(|| unusable(&"it is not registered here"))?;
        return Ok(Client { name: known.name, published_by: None, redirect_uris: known.redirect_uris });
    };
    let request = Request::get(url.clone()).header("accept", "application/json");
    let answer = caller
        .client()
        .fetch(request, DOCUMENT_MAX_BYTES, Duration::from_secs(10))
        .await
        .map_err(|failure| unusable(&failure))?;
    let metadata = serde_json::from_slice::<Metadata>(&answer.body)
        .ok()
        .filter(|metadata| answer.status == 200 && metadata.client_id.as_deref() == Some(client_id));
    let metadata = metadata.ok_or_else(|| unusable(&"its metadata document is missing, or names another client"))?;
    metadata.checked(Some(url.authority().into())).map_err(|cause| unusable(&cause))
}

/// Whether the id has the form that registration gives, and is not registered.
pub async fn is_forgotten(caller: &Caller, client_id: &str) -> Result<bool> {
    Ok(client_id.starts_with("cli_") && caller.database().get::<OAuthClient>(&client_id.into()).await?.is_none())
}

/// Keeps a registration for as long as a person may come back to it.
pub async fn keep_until(caller: &Caller, client_id: &str, expires_at_ms: i64) -> Result<()> {
    let extend = |client: &mut OAuthClient| {
        client.expires_at_ms = client.expires_at_ms.max(expires_at_ms + 365 * DAY_MS);
        true
    };
    caller.database().update(&ClientId::from(client_id), extend).await.map(drop)
}
