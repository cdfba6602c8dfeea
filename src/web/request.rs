//! What every handler reads from a request: who sent it, from where, and its body.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::web::Payload;
use bytes::Bytes;
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;

use super::limits::address_key;
use crate::auth::pay_token::Claims;
use crate::error::{Code, Error, Result};
use crate::memory::{LARGE_BYTES, Memory};
use crate::operations::{Caller, Principal, Purpose};
use crate::web::site::Site;

/// As it came, as a tool's arguments, as the request to the provider, and as that is sent.
const BODY_COPIES: usize = 4;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub fn header<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    str::from_utf8(request.headers().get(name)?.as_bytes()).ok().map(str::trim)
}

/// An `Authorization` of another scheme is passed on whole, and so refused as a wrong credential.
pub fn bearer(request: &HttpRequest) -> Option<&str> {
    let value = header(request, "authorization").filter(|value| !value.is_empty())?;
    Some(
        value
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or(value, |(_, token)| token.trim()),
    )
}

/// The peer's address or, behind trusted proxies, the last forwarded one that is not itself a trusted proxy.
pub fn client_address(request: &HttpRequest, site: &Site) -> IpAddr {
    let is_trusted =
        |address: &IpAddr| site.settings.trusted_proxies.iter().any(|range| range.contains(&address.to_canonical()));
    let mut address = request.peer_addr().map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip());
    let forwarded = request.headers().get_all("x-forwarded-for").filter_map(|value| value.to_str().ok());
    for hop in forwarded.collect::<Vec<_>>().into_iter().flat_map(|hops| hops.split(',')).rev() {
        match hop.trim().parse() {
            Ok(earlier) if is_trusted(&address) => address = earlier,
            _ => break,
        }
    }
    address_key(address)
}

pub fn limit_address(request: &HttpRequest, site: &Site) -> Result<()> {
    site.limits.address.check(&client_address(request, site))
}

/// The pay token of a call. Requests without a valid one count against their address.
pub fn pay_token(request: &HttpRequest, site: &Site) -> Result<Option<Claims>> {
    verified(request, site, bearer(request))
}

/// The same, for a token that came in some other header.
pub fn verified(request: &HttpRequest, site: &Site, jwt: Option<&str>) -> Result<Option<Claims>> {
    let claims = jwt.map(|jwt| site.verify_jwt(jwt)).transpose();
    if !matches!(claims, Ok(Some(_))) {
        limit_address(request, site)?;
    }
    claims
}

/// Counts a request that is not a call against whoever made it.
pub fn limit(request: &HttpRequest, site: &Site, caller: &Caller) -> Result<()> {
    match &caller.principal {
        Principal::Anonymous => limit_address(request, site),
        Principal::Operator { .. } => Ok(()),
        Principal::Member { account, .. } => site.limits.management.check(account),
        Principal::Token(claims) => site.limits.browsing.check(&claims.sub),
    }
}

pub async fn caller(request: &HttpRequest, site: &Site, purpose: Purpose) -> Result<Caller> {
    let caller = site.operations.authenticate(bearer(request), purpose).await;
    caller.as_ref().map_or_else(|_| limit_address(request, site), |caller| limit(request, site, caller))?;
    let mut caller = caller?;
    caller.idempotency_key = idempotency_key(request);
    if matches!(caller.principal, Principal::Anonymous) {
        caller.memory = memory(request, site, None);
    }
    Ok(caller)
}

/// The value of the route's one placeholder.
pub fn placeholder(request: &HttpRequest) -> String {
    request.match_info().iter().next().map(|(_, id)| crate::text::percent_decoded(id)).unwrap_or_default()
}

pub fn idempotency_key(request: &HttpRequest) -> Option<String> {
    let key = request.headers().get("idempotency-key")?;
    Some(header(request, "idempotency-key").map_or_else(|| const_hex::encode(key.as_bytes()), str::to_owned))
}

/// A well-formed W3C trace context, which is passed to the provider and logged.
pub fn traceparent(value: Option<&str>) -> Option<String> {
    let is_well_formed = |value: &&str| {
        value.split('-').map(str::len).eq([2, 32, 16, 2])
            && value.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
    };
    value.filter(is_well_formed).map(str::to_owned)
}

/// The memory of a call: its account's or, without a token, its address's.
pub fn memory(request: &HttpRequest, site: &Site, token: Option<&Claims>) -> Arc<Memory> {
    match token {
        Some(claims) => site.memory.for_request(&claims.sub),
        None => site.memory.for_stranger(&client_address(request, site).to_string()),
    }
}

pub async fn body(request: &HttpRequest, mut payload: Payload, max_bytes: usize, memory: &Memory) -> Result<Bytes> {
    let too_large =
        || Error::uncharged(Code::TooLarge, format!("The request is past the size limit of {} kB.", max_bytes >> 10));
    let cut_short =
        || Error::uncharged(Code::InvalidArguments, "The request's body did not arrive whole. Send it again.");
    let length = header(request, "content-length").and_then(|length| length.parse().ok()).unwrap_or(0);
    if length > max_bytes {
        return Err(too_large());
    }
    let mut room = memory.growing(BODY_COPIES);
    // Announcing a length costs a stranger nothing, so it gets room only for what it has sent.
    let length = if memory.is_strangers() { length.min(LARGE_BYTES) } else { length };
    room.cover(length).await?;
    let read = async {
        let mut body = Vec::with_capacity(length);
        while let Some(piece) = payload.try_next().await.map_err(|_| cut_short())? {
            if body.len() + piece.len() > max_bytes {
                return Err(too_large());
            }
            room.cover(body.len() + piece.len()).await?;
            body.extend_from_slice(&piece);
        }
        Ok(body.into())
    };
    tokio::time::timeout(BODY_TIMEOUT, read).await.map_err(|_| cut_short())?
}

/// Reads typed input, naming the field that is wrong.
pub fn typed<'de, T: DeserializeOwned>(reader: impl serde::Deserializer<'de>) -> Result<T> {
    serde_path_to_error::deserialize(reader).map_err(|fault| {
        let field = fault.path().to_string();
        let problem = crate::text::shortened(
            &fault.into_inner().to_string().replace("expected a map", "expected an object"),
            500,
        );
        crate::document::Fault::new(if matches!(field.as_str(), "." | "?") { "" } else { &field }, problem).into()
    })
}

pub fn query<T: DeserializeOwned>(query: &str) -> Result<T> {
    typed(serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(query.as_bytes())))
}
