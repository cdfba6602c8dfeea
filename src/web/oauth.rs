//! OAuth's metadata and its endpoints for programs. The consent page is part of the console.

use actix_web::web::{self, Data, Payload, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder};
use serde::Deserialize;
use serde_json::{Value, json};

use super::discovery::public;
use super::request;
use super::response::{error_head, inert};
use crate::error::{Code, Error, Result};
use crate::operations::oauth::{self, OAuthError, clients};
use crate::web::site::Site;

const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
const BODY_MAX_BYTES: usize = 16 << 10;

pub fn routes(config: &mut ServiceConfig) {
    config
        .route(&format!("{RESOURCE_METADATA}{{path:.*}}"), web::route().to(resource_metadata))
        .route("/.well-known/oauth-authorization-server{path:.*}", web::route().to(server_metadata))
        .service(web::resource(["/oauth/register", "/oauth/token", "/oauth/revoke"]).to(endpoint));
}

/// None of these takes a cookie, so any page may call them.
fn from_any_origin(mut response: HttpResponseBuilder) -> HttpResponseBuilder {
    response
        .insert_header(("access-control-allow-origin", "*"))
        .insert_header(("access-control-allow-headers", "authorization, *"));
    response
}

fn metadata(request: &HttpRequest, document: &Value) -> HttpResponse {
    if request.method() == "OPTIONS" { from_any_origin(inert(204)).finish() } else { public(document) }
}

/// The resource is the URL that the client used, slash or no slash.
async fn resource_metadata(request: HttpRequest, site: Data<Site>) -> Result<HttpResponse> {
    let url = site.url();
    let resource = [url, request.path().strip_prefix(RESOURCE_METADATA).unwrap_or_default()].concat();
    if !oauth::is_own_resource(&site.operations.anonymous(), &resource) {
        return Err(Error::new(Code::NotFound, "That is not one of this hub's MCP endpoints."));
    }
    Ok(metadata(
        &request,
        &json!({ "resource": resource, "authorization_servers": [url], "bearer_methods_supported": ["header"], "resource_name": "Stallage" }),
    ))
}

async fn server_metadata(request: HttpRequest, site: Data<Site>) -> HttpResponse {
    let url = site.url();
    let document = json!({
        "issuer": url,
        "authorization_endpoint": format!("{url}/oauth/authorize"),
        "token_endpoint": format!("{url}/oauth/token"),
        "registration_endpoint": format!("{url}/oauth/register"),
        "revocation_endpoint": format!("{url}/oauth/revoke"),
        "jwks_uri": format!("{url}/.well-known/jwks.json"),
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    });
    metadata(&request, &document)
}

#[derive(Deserialize)]
struct Revocation {
    token: String,
    client_id: Option<String>,
}

async fn endpoint(request: HttpRequest, payload: Payload, site: Data<Site>) -> HttpResponse {
    let (head, body) = match act(&request, payload, &site).await {
        Ok((status, body)) => (inert(status), body),
        Err(OAuthError::Refused(error, description)) => {
            (inert(400), json!({ "error": error, "error_description": description }))
        }
        Err(OAuthError::Failed(failure)) => {
            let error = if failure.code.retryable() { "temporarily_unavailable" } else { "invalid_request" };
            (error_head(&failure), json!({ "error": error, "error_description": failure.to_string() }))
        }
    };
    from_any_origin(head).json(body)
}

async fn act(request: &HttpRequest, payload: Payload, site: &Site) -> Result<(u16, Value), OAuthError> {
    let caller = &site.operations.anonymous();
    request::limit_address(request, site)?;
    let body = request::body(request, payload, BODY_MAX_BYTES, &request::memory(request, site, None)).await?;
    let form = oauth::tidy_parameters(caller, &String::from_utf8_lossy(&body));
    Ok(match (request.method().as_str(), request.path()) {
        ("OPTIONS", _) => (200, json!({})),
        ("POST", "/oauth/register") => {
            site.limits.entry.check(&request::client_address(request, site))?;
            (201, clients::register(caller, &body).await?)
        }
        ("POST", "/oauth/token") => (200, oauth::exchange(caller, request::query(&form)?).await?),
        ("POST", _) => {
            let Revocation { token, client_id } = request::query(&form)?;
            (200, oauth::revoke(caller, &token, client_id.as_deref()).await.map(|()| json!({}))?)
        }
        _ => return Err(Error::new(Code::MethodNotAllowed, "This endpoint takes POST.").into()),
    })
}
