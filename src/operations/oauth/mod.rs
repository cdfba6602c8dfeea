//! OAuth 2.1 for hosts that connect with only a URL. Consent makes one pay token; each access token is a short-lived
//! JWT for that same token, so refreshing never refills it.

pub mod clients;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use self::clients::Client;
use super::may::Build;
use super::tokens::{self, NewToken};
use super::{AsMember, Caller};
use crate::auth::same_secret;
use crate::clock::{MINUTE_MS, SECOND_MS};
use crate::database::tables::OAuthGrant;
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ids::GrantId;
use crate::ledger::entry::Change;
use crate::ledger::token::{Lineage, Token, TokenState, check_live};

const CODE_VALID_MS: i64 = 5 * MINUTE_MS;
/// A refresh token that comes again this soon is refused as a race, and not taken for theft.
const RACE_MS: i64 = 10 * SECOND_MS;

#[derive(Debug)]
pub enum OAuthError {
    /// One of OAuth's own codes, and its description.
    Refused(&'static str, &'static str),
    Failed(Error),
}

impl OAuthError {
    fn new(code: &'static str, description: &'static str) -> Self {
        Self::Refused(code, description)
    }
}

impl From<Error> for OAuthError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Deserialize)]
pub struct AuthorizeQuery {
    client_id: String,
    redirect_uri: Option<String>,
    response_type: Option<String>,
    code_challenge: Option<String>,
    code_challenge_method: Option<String>,
    resource: Option<String>,
    state: Option<String>,
}

/// A request whose client and redirect URI are known to belong together.
pub struct Authorization {
    pub client: Client,
    pub redirect: Url,
    redirect_uri: String,
    query: AuthorizeQuery,
}

/// OAuth reads an empty parameter as an absent one, and lets `resource` repeat. One that is not this hub's is kept first.
pub fn tidy_parameters(caller: &Caller, query: &str) -> String {
    let sent = url::form_urlencoded::parse(query.as_bytes()).filter(|(_, value)| !value.is_empty());
    let (resources, others): (Vec<_>, Vec<_>) = sent.partition(|(name, _)| name == "resource");
    let resource = resources.into_iter().min_by_key(|(_, resource)| is_own_resource(caller, resource));
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(others.into_iter().chain(resource)).finish()
}

/// Any of the hub's MCP endpoints, or the hub itself.
pub fn is_own_resource(caller: &Caller, resource: &str) -> bool {
    let resource = Url::parse(resource).map(String::from).unwrap_or_default();
    let path = resource.strip_prefix(caller.identity().url()).map(|path| path.trim_end_matches('/'));
    path.is_some_and(|path| {
        matches!(path, "" | "/mcp" | "/mcp/login") || path.starts_with("/mcp/services/") && !path.contains(['#', '?'])
    })
}

impl Authorization {
    /// An error here is shown to the person, and never sent to the redirect URI.
    pub async fn new(caller: &AsMember<Build>, query: AuthorizeQuery) -> Result<Self> {
        let client = clients::find(caller, &query.client_id).await?;
        let unknown = || {
            Error::invalid(
                "The application asked to return to an address that it did not register, so nothing was sent there.",
            )
        };
        let redirect_uri = client.redirect(query.redirect_uri.as_deref()).ok_or_else(unknown)?;
        Ok(Self { client, redirect: redirect_uri.parse().map_err(|_| unknown())?, redirect_uri, query })
    }

    fn returning(&self, caller: &Caller, pairs: &[(&str, &str)]) -> String {
        let mut url = self.redirect.clone();
        url.query_pairs_mut()
            .extend_pairs(pairs)
            .extend_pairs(self.query.state.iter().map(|state| ("state", state)))
            .append_pair("iss", caller.identity().url());
        url.into()
    }

    /// Where to send the browser back to, if the request is not one that can be granted.
    pub fn fault(&self, caller: &Caller) -> Option<String> {
        let query = &self.query;
        let has_pkce = query.code_challenge_method.as_deref() == Some("S256")
            && query.code_challenge.as_ref().is_some_and(|challenge| challenge.len() == 43);
        let (error, description) = match () {
            () if query.response_type.as_deref() != Some("code") => {
                ("unsupported_response_type", "only the code flow is offered")
            }
            () if !has_pkce => ("invalid_request", "PKCE with S256 is required"),
            () if query.resource.as_ref().is_some_and(|resource| !is_own_resource(caller, resource)) => {
                ("invalid_target", "the resource is not this hub")
            }
            () => return None,
        };
        Some(self.returning(caller, &[("error", error), ("error_description", description)]))
    }

    pub fn deny(&self, caller: &Caller) -> String {
        self.returning(caller, &[("error", "access_denied")])
    }

    /// Makes the pay token, and gives the URL that carries its authorization code.
    pub async fn grant(&self, caller: &AsMember<Build>, limits: NewToken) -> Result<String> {
        if let Some(refusal) = self.fault(caller) {
            return Ok(refusal);
        }
        if limits.limit.is_zero() {
            return Err(Error::of_field("limit", ": give a budget above zero, or choose Deny."));
        }
        let token =
            tokens::mint(caller, &caller.account, &[], NewToken { name: Some(self.client.name.clone()), ..limits })
                .await?;
        let grant = OAuthGrant {
            id: GrantId::new(caller.now_ms()),
            account: token.account,
            created_at_ms: caller.now_ms(),
            client_id: self.query.client_id.clone(),
            token: token.id,
            redirect_uri: self.redirect_uri.clone(),
            code_challenge: self.query.code_challenge.clone().unwrap_or_default(),
            expires_at_ms: token.expires_at_ms,
            ..OAuthGrant::default()
        };
        caller.database().insert(&grant).await?;
        clients::keep_until(caller, &grant.client_id, grant.expires_at_ms).await?;
        Ok(self.returning(caller, &[("code", &ticket(caller, &grant.id, 0))]))
    }
}

/// An authorization code is generation zero of its grant, and each refresh token is the next.
fn ticket(caller: &Caller, grant: &str, generation: u64) -> String {
    format!("{grant}-{generation}-{}", caller.identity().vault.derive(&["oauth", grant, &generation.to_string()]).hex())
}

#[derive(Deserialize)]
pub struct TokenRequest {
    grant_type: String,
    client_id: Option<String>,
    code: Option<String>,
    code_verifier: Option<String>,
    redirect_uri: Option<String>,
    refresh_token: Option<String>,
    resource: Option<String>,
}

async fn grant_of(caller: &Caller, sent: &str) -> Result<Option<(OAuthGrant, u64)>> {
    let mut parts = sent.split('-');
    let id = parts.next().unwrap_or_default();
    let generation = parts.next().and_then(|generation| generation.parse().ok()).unwrap_or(0);
    if !same_secret(sent, &ticket(caller, id, generation)) {
        return Ok(None);
    }
    Ok(caller.database().get(&GrantId::from(id)).await?.map(|grant| (grant, generation)))
}

pub async fn exchange(caller: &Caller, request: TokenRequest) -> Result<Value, OAuthError> {
    let invalid = |description| OAuthError::new("invalid_grant", description);
    let (sent, is_code) = match request.grant_type.as_str() {
        "authorization_code" => (&request.code, true),
        "refresh_token" => (&request.refresh_token, false),
        _ => return Err(OAuthError::new("unsupported_grant_type", "use authorization_code or refresh_token")),
    };
    if request.resource.as_ref().is_some_and(|resource| !is_own_resource(caller, resource)) {
        return Err(OAuthError::new("invalid_target", "the resource is not this hub"));
    }
    let sent = sent.as_ref().ok_or(OAuthError::new("invalid_request", "the code or the refresh_token is missing"))?;
    let is_clients = |(grant, generation): &(OAuthGrant, u64)| {
        request.client_id.as_ref().map_or(!is_code, |id| *id == grant.client_id) && is_code == (*generation == 0)
    };
    let Some((grant, generation)) = grant_of(caller, sent).await?.filter(is_clients) else {
        // On this a client registers again.
        if clients::is_forgotten(caller, request.client_id.as_deref().unwrap_or_default()).await? {
            return Err(OAuthError::new("invalid_client", "it is not registered here"));
        }
        return Err(invalid("it is unknown, or belongs to another client"));
    };
    let now_ms = caller.now_ms();
    if is_code {
        let Digest(hashed) = Digest::of(request.code_verifier.unwrap_or_default().as_bytes());
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(hashed);
        if !same_secret(&challenge, &grant.code_challenge)
            || request.redirect_uri.is_some_and(|uri| uri != grant.redirect_uri)
        {
            return Err(invalid("the code_verifier or the redirect_uri is not the one that the code was issued for"));
        }
        if now_ms > grant.created_at_ms + CODE_VALID_MS {
            return Err(invalid("the code has expired"));
        }
    }
    let lineage = caller.books().lineage(&grant.account, &grant.token).await?;
    let may_go_on = |lineage: &Lineage| {
        check_live(&lineage.ancestry, now_ms).err().is_none_or(|stop| stop.code == Code::TokenPaused)
    };
    let token = &lineage.filter(may_go_on).ok_or(invalid("its pay token is revoked or has expired"))?.ancestry[0];
    let rotate = |grant: &mut OAuthGrant| {
        let is_current = grant.generation == generation;
        grant.generation = generation + 1;
        grant.rotated_at_ms = now_ms;
        is_current
    };
    if caller.database().update(&grant.id, rotate).await?.is_none() {
        if grant.generation > generation + 1
            || grant.generation > generation && (is_code || now_ms > grant.rotated_at_ms + RACE_MS)
        {
            revoke_grant(caller, &grant).await?;
        }
        return Err(invalid("it was used before"));
    }
    let expires_at_ms =
        token.expires_at_ms.min(now_ms + i64::from(caller.settings().oauth_access_seconds.get()) * SECOND_MS);
    // Understated, because some clients refresh only by their own clock, and meet a 401 by asking for a new budget.
    let life_s = (expires_at_ms - now_ms) / 1000;
    Ok(json!({
        "access_token": caller.identity().issue_jwt(token, expires_at_ms),
        "token_type": "Bearer",
        "expires_in": (life_s - 60).max(life_s / 4),
        "refresh_token": ticket(caller, &grant.id, generation + 1),
    }))
}

async fn revoke_grant(caller: &Caller, grant: &OAuthGrant) -> Result<()> {
    let revoke = |token: &mut Token| {
        token.state = TokenState::Revoked;
        Ok(())
    };
    let change = Change {
        actor: format!("OAuth client {}", grant.client_id),
        ..caller.change(&grant.account, "token.revoked", &grant.token)
    };
    caller.books().change_token(&grant.token, revoke, |_, _| Some(change.clone())).await.map(drop)
}

/// A client gives up a refresh token, and with it the pay token. An unknown one is no error.
pub async fn revoke(caller: &Caller, refresh_token: &str, client_id: Option<&str>) -> Result<(), OAuthError> {
    match grant_of(caller, refresh_token).await? {
        Some((grant, 1..)) if client_id.is_some_and(|id| id != grant.client_id) => {
            Err(OAuthError::new("invalid_grant", "it belongs to another client"))
        }
        Some((grant, 1..)) => Ok(revoke_grant(caller, &grant).await?),
        _ if caller.identity().verify_jwt(refresh_token, caller.now_ms()).is_ok() => {
            Err(OAuthError::new("unsupported_token_type", "send the refresh token"))
        }
        _ => Ok(()),
    }
}
