//! Checks the `Origin` and `Host` of requests to the MCP endpoint. A browser lets any web page send requests to any
//! address, even `localhost`, so pages that the operator has not allowed must be refused here.

use std::net::IpAddr;

use actix_web::HttpRequest;
use http::uri::Authority;

use crate::error::{Code, Error, Result};
use crate::web::request::header;
use crate::web::site::Site;

/// The request's origin, if the operator has listed it.
pub fn listed<'a>(request: &'a HttpRequest, site: &Site) -> Option<&'a str> {
    let origin = header(request, "origin")?;
    let is_same = |allowed: &String| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin);
    site.settings.allowed_origins.iter().any(is_same).then_some(origin)
}

pub fn check(request: &HttpRequest, site: &Site, is_origin_listed: bool) -> Result<()> {
    // In DNS rebinding, a page points its own host name at a loopback address. A hub that is known only by such an
    // address therefore refuses every other `Host`.
    let is_local = site.settings.public_url.is_none() && site.settings.listen.ip().is_loopback();
    if is_local && !header(request, "host").is_some_and(is_loopback) {
        return Err(Error::new(
            Code::Forbidden,
            "This hub answers only to `localhost`. Set STALLAGE_PUBLIC_URL to give it a name.",
        ));
    }
    let is_own =
        |origin: &str| origin == site.url() || is_local && origin.strip_prefix("http://").is_some_and(is_loopback);
    if request.headers().contains_key("origin") && !header(request, "origin").is_some_and(is_own) && !is_origin_listed {
        return Err(Error::new(
            Code::Forbidden,
            "Pages of this origin may not call the hub. Add it to STALLAGE_ALLOWED_ORIGINS.",
        ));
    }
    Ok(())
}

fn is_loopback(authority: &str) -> bool {
    authority.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
