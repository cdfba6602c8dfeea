//! Who is at the MCP endpoint, and by which path.

use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::web::Data;
use tokio_util::sync::CancellationToken;

use crate::auth::pay_token::Claims;
use crate::error::{Code, Error, Result};
use crate::ids::ServiceId;
use crate::memory::Memory;
use crate::web::connection::Connection;
use crate::web::request::{self, header};
use crate::web::site::Site;

pub const LOGIN_PATH: &str = "/mcp/login";
pub const SERVICE_PREFIX: &str = "/mcp/services/";

/// What the HTTP request said.
#[derive(Clone)]
pub struct Visitor {
    pub site: Data<Site>,
    pub claims: Option<Claims>,
    pub memory: Arc<Memory>,
    /// It came by the path for OAuth, whose hosts offer to sign in again only on a 401.
    pub must_sign_in: bool,
    /// Its address has made too many requests.
    pub throttled: Option<Box<Error>>,
    /// Set on one service's own endpoint.
    pub service: Option<ServiceId>,
    pub idempotency_key: Option<String>,
    pub traceparent: Option<String>,
    pub closed: CancellationToken,
}

impl Visitor {
    pub fn of(request: &HttpRequest, site: &Data<Site>) -> Result<Self> {
        let path = request.path().trim_end_matches('/');
        let must_sign_in = path == LOGIN_PATH;
        let (claims, throttled) = match request::pay_token(request, site) {
            Ok(None) if must_sign_in => {
                let advice = "Sign in with OAuth, or send a pay token as `Authorization: Bearer`.";
                return Err(Error::new(Code::Unauthorized, advice));
            }
            Ok(claims) => (claims, None),
            // The model can read a refusal only if it comes as a tool's result.
            Err(refusal) if !must_sign_in && !request.headers().contains_key("authorization") => {
                (None, Some(refusal.into()))
            }
            Err(refusal) => return Err(refusal),
        };
        Ok(Self {
            site: site.clone(),
            memory: request::memory(request, site, claims.as_ref()),
            claims,
            must_sign_in,
            throttled,
            service: path.strip_prefix(SERVICE_PREFIX).map(Into::into),
            idempotency_key: request::idempotency_key(request),
            traceparent: request::traceparent(header(request, "traceparent")),
            closed: Connection::of(request).closed(),
        })
    }
}
