//! What anyone may learn of the hub: its public keys, and its catalog in x402 Bazaar's form.

use std::sync::Arc;

use actix_web::web::{Data, ServiceConfig, get};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::{Value, json};

use super::request;
use crate::catalog::Listing;
use crate::clock::rfc3339;
use crate::error::Result;
use crate::operations::catalog;
use crate::web::site::Site;
use crate::x402::challenge::Payee;

const PAGE_DEFAULT: usize = 20;
const PAGE_MAX: usize = 100;
/// A search looks at this many of the best services.
const SEARCHED_SERVICES: usize = 200;

pub fn routes(config: &mut ServiceConfig) {
    config
        .route(
            "/.well-known/jwks.json",
            get()
                .to(async |site: Data<Site>| public(&site.identity.issuer.keyring.jwks(&site.identity.published_keys))),
        )
        .route(
            "/.well-known/did.json",
            get().to(async |site: Data<Site>| {
                public(&site.identity.issuer.keyring.did_document(&site.identity.published_keys))
            }),
        )
        .route("/discovery/resources", get().to(resources))
        .route("/discovery/search", get().to(search));
}

pub fn public(document: &Value) -> HttpResponse {
    HttpResponse::Ok().insert_header(("access-control-allow-origin", "*")).json(document)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Filters {
    #[serde(rename = "type")]
    kind: Option<String>,
    pay_to: Option<String>,
    scheme: Option<String>,
    network: Option<String>,
    extensions: Option<String>,
    query: Option<String>,
    limit: Option<usize>,
    offset: Option<usize>,
    cursor: Option<usize>,
}

/// A paid tool, as reached over MCP or over HTTP.
struct Item<'a> {
    listing: &'a Arc<Listing>,
    tool: usize,
    kind: &'static str,
}

impl Filters {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(PAGE_DEFAULT).clamp(1, PAGE_MAX)
    }

    fn items<'a>(
        &'a self,
        site: &'a Site,
        listing: &'a Arc<Listing>,
        tools: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = Item<'a>> {
        let fits = |wanted: &Option<String>, actual: &str| {
            wanted.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(actual))
        };
        let offers = |scheme, network: &str, pay_to: &str| {
            fits(&self.scheme, scheme) && fits(&self.network, network) && fits(&self.pay_to, pay_to)
        };
        let by_token = offers(crate::x402::TOKEN_SCHEME, site.identity.issuer.network, listing.id());
        let by_wallet = site
            .wallet_payee
            .as_ref()
            .is_some_and(|Payee { asset, pay_to }| offers("exact", &asset.network(), &pay_to.to_string()));
        tools
            .filter(move |tool| {
                let quote = site.quoter.quote(listing, *tool);
                !quote.ceiling.is_zero()
                    && (by_token || by_wallet && quote.is_exact())
                    && fits(&self.extensions, "bazaar")
            })
            .flat_map(move |tool| ["mcp", "http"].map(|kind| Item { listing, tool, kind }))
            .filter(move |item| fits(&self.kind, item.kind))
    }
}

impl Item<'_> {
    fn describe(&self, site: &Site) -> Value {
        let listing = self.listing;
        let quote = site.quoter.quote(listing, self.tool);
        let spec = quote.spec();
        let method = quote.tool().method.as_str();
        let (path, input) = match (self.kind, method) {
            ("mcp", _) => (
                format!("/mcp/services/{}", listing.id()),
                json!({ "type": "mcp", "toolName": spec.name, "inputSchema": spec.input.plain() }),
            ),
            (_, "GET" | "HEAD" | "DELETE") => {
                (format!("/proxy/{}{}", listing.id(), spec.path()), json!({ "type": "http", "method": method }))
            }
            _ => (
                format!("/proxy/{}{}", listing.id(), spec.path()),
                json!({ "type": "http", "method": method, "bodyType": "json", "body": {} }),
            ),
        };
        let short_ascii = |text: &&String| text.is_ascii() && text.len() <= 32;
        json!({
            "resource": format!("{}{path}", site.url()),
            "type": self.kind,
            "x402Version": 2,
            "accepts": site.quoter.challenge(&quote, &path, None).accepts,
            "lastUpdated": rfc3339(listing.revision.at_ms),
            "description": if spec.description.is_empty() { &listing.manifest().description } else { &spec.description },
            "serviceName": listing.manifest().name,
            "tags": listing.manifest().tags.iter().filter(short_ascii).take(5).collect::<Vec<_>>(),
            "extensions": { "bazaar": { "info": { "input": input }, "schema": { "type": "object", "required": ["input"] } } },
        })
    }
}

async fn resources(request: HttpRequest, site: Data<Site>) -> Result<HttpResponse> {
    let site = &**site;
    let filters: Filters = request::query(request.query_string())?;
    request::limit_address(&request, site)?;
    let listings = site.catalog().browse(0, usize::MAX, |listing| listing.is_on_sale_to(None));
    let offset = filters.offset.unwrap_or(0);
    let mut items = Vec::new();
    let mut total = 0;
    for item in listings.iter().flat_map(|listing| filters.items(site, listing, 0..listing.tools.len())) {
        items.extend((total >= offset && items.len() < filters.limit()).then(|| item.describe(site)));
        total += 1;
    }
    let pagination = json!({ "limit": filters.limit(), "offset": offset, "total": total });
    Ok(public(&json!({ "x402Version": 2, "items": items, "pagination": pagination })))
}

async fn search(request: HttpRequest, site: Data<Site>) -> Result<HttpResponse> {
    let site = &**site;
    let filters: Filters = request::query(request.query_string())?;
    request::limit_address(&request, site)?;
    let found = catalog::find(site.catalog(), filters.query.as_deref(), 0, SEARCHED_SERVICES, |listing| {
        listing.is_on_sale_to(None)
    });
    let skip = filters.cursor.unwrap_or(0);
    let mut matches =
        found.iter().flat_map(|found| filters.items(site, &found.listing, found.tools.iter().copied())).skip(skip);
    let resources: Vec<_> = matches.by_ref().take(filters.limit()).map(|item| item.describe(site)).collect();
    let cursor = matches.next().map(|_| (skip + resources.len()).to_string());
    Ok(public(
        &json!({ "x402Version": 2, "resources": resources, "pagination": { "limit": filters.limit(), "cursor": cursor } }),
    ))
}
