//! Browsing and searching what is on sale.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Caller, number_in};
use crate::call::{Quoter, unknown_service};
use crate::catalog::manifest::Kind;
use crate::catalog::pricing::Pricing;
use crate::catalog::{Catalog, Found, Listing, TOOLS_SHOWN};
use crate::clock::rfc3339;
use crate::database::Page;
use crate::error::{Code, Error, Result, suggestion};
use crate::ids::{Account, ServiceId};
use crate::ledger::token::Ancestry;
use crate::money::Amount;
use crate::usage::Rate;

const SERVICES_DEFAULT: usize = 10;
const SERVICES_MAX: usize = 50;
const QUERY_MAX_BYTES: usize = 2000;
const TOOLS_PER_PAGE: usize = 50;
/// Keeps an answer from filling a model's context. The first tool is always shown, whatever its size.
const SCHEMAS_PER_PAGE_BYTES: usize = 32 << 10;
const SCHEMAS_PER_RESULT_BYTES: usize = 4 << 10;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// What you need, in a few words of any language. Leave it out to list everything.
    pub query: Option<String>,
    /// How many services; 10 unless set.
    #[schemars(range(min = 1, max = 50))]
    pub limit: Option<usize>,
    /// `nextCursor` of the previous page.
    pub cursor: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolChoice {
    /// Only this tool.
    pub tool: Option<String>,
    /// `nextCursor` of the previous page.
    pub cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceOffer {
    pub id: ServiceId,
    pub name: String,
    pub provider: Account,
    pub description: String,
    /// The price of the first of `tools`.
    pub price_per_call: Amount,
    /// The rates of the first of `tools`, if its price is not flat.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub rates: Vec<Rate>,
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub tags: Vec<String>,
    pub version: u32,
    /// Over the last seven days, from 0 to 1; null before the first call.
    pub success_rate: Option<f64>,
    /// The mean over successful calls.
    pub latency_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial_calls: Option<u32>,
    /// Only tokens made with `autoPay` can buy it.
    #[serde(skip_serializing_if = "std::ops::Not::not", default)]
    pub needs_auto_pay: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not", default)]
    pub paused: bool,
    pub tool_count: usize,
    pub tools: Vec<ToolOffer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolOffer {
    pub name: String,
    pub description: String,
    /// The price of a call. With `rates`, only its base.
    pub price: Amount,
    /// Every rate of a price that is not flat.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub rates: Vec<Rate>,
    /// With `rates`, the most that a call costs. For a model, that follows from the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Amount>,
    /// The name that `/llm/v1` knows this model by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Where the counts are read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metered: Option<Pricing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_price: Option<NextPrice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pass_seconds: Option<u32>,
    /// With `path`, where the tool is below `/proxy/{serviceId}`.
    pub method: String,
    pub path: String,
    pub input_schema: Map<String, Value>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NextPrice {
    /// The most that a call will cost.
    pub price: Amount,
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub rates: Vec<Rate>,
    pub effective_at: String,
}

fn tool_offer(quoter: &Quoter, listing: &Arc<Listing>, place: usize) -> ToolOffer {
    let quote = quoter.quote(listing, place);
    let spec = quote.spec();
    let pricing = &*quote.terms.pricing;
    ToolOffer {
        name: spec.name.clone(),
        description: spec.description.clone(),
        price: quote.ceiling - (pricing.ceiling - pricing.base),
        rates: pricing.rates(),
        ceiling: quote.stated_ceiling().filter(|_| pricing.varies()),
        model: spec.model.as_ref().map(|model| format!("{}/{}", listing.id(), model.name)),
        metered: (pricing.is_metered() && spec.model.is_none()).then(|| pricing.clone()),
        next_price: quoter.coming_price(&quote).map(|coming| NextPrice {
            price: coming.ceiling,
            effective_at: rfc3339(coming.from_ms),
            rates: coming.rates,
        }),
        pass_seconds: spec.pass_seconds,
        method: quote.tool().method.to_string(),
        path: spec.path(),
        input_schema: if listing.manifest().kind == Kind::Mcp { spec.input.repaired() } else { spec.input.plain() },
    }
}

/// Shows as many of `places` as fit in `schemas_bytes`.
fn offer(
    caller: &Caller,
    listing: &Arc<Listing>,
    places: impl Iterator<Item = usize>,
    schemas_bytes: usize,
) -> ServiceOffer {
    let manifest = listing.manifest();
    let counts = listing.stats.counts();
    let mut bytes = 0;
    let fitting = places.enumerate().take_while(|(index, place)| {
        bytes += manifest.tools[*place].input.size_bytes();
        *index == 0 || bytes <= schemas_bytes
    });
    let tools: Vec<_> = fitting.map(|(_, place)| tool_offer(&caller.parts().quoter, listing, place)).collect();
    ServiceOffer {
        id: listing.id().clone(),
        name: manifest.name.clone(),
        provider: listing.provider.clone(),
        description: manifest.description.clone(),
        price_per_call: tools.first().map(|tool| tool.price).unwrap_or_default(),
        rates: tools.first().map(|tool| tool.rates.clone()).unwrap_or_default(),
        tags: manifest.tags.iter().take(8).cloned().collect(),
        version: listing.revision.version.number,
        success_rate: counts.success_rate(),
        latency_ms: counts.mean_latency_ms(),
        trial_calls: manifest.trial_calls,
        needs_auto_pay: listing.revision.auto_pay(caller.now_ms()).is_some(),
        paused: listing.revision.is_paused(),
        tool_count: manifest.tools.len(),
        tools,
        next_cursor: None,
    }
}

/// A token's ancestry, for narrowing what it is shown. Browsing works even if the store does not.
pub async fn scope_of(caller: &Caller) -> Arc<Ancestry> {
    let Some(claims) = caller.token() else { return Arc::default() };
    caller.books().lineage(&claims.sub, &claims.jti).await.ok().flatten().unwrap_or_default().ancestry
}

/// The services that match and pass `wanted`, each with its best tools; with no query, all in order of id.
pub fn find(
    catalog: &Catalog,
    query: Option<&str>,
    skip: usize,
    limit: usize,
    wanted: impl Fn(&Listing) -> bool,
) -> Vec<Found> {
    match query.map(str::trim).filter(|query| !query.is_empty()) {
        Some(query) => catalog.search(&query[..query.floor_char_boundary(QUERY_MAX_BYTES)], skip, limit, wanted),
        None => {
            let with_first_tools =
                |listing: Arc<Listing>| Found { tools: (0..listing.tools.len().min(TOOLS_SHOWN)).collect(), listing };
            catalog.browse(skip, limit, wanted).into_iter().map(with_first_tools).collect()
        }
    }
}

pub async fn search(caller: &Caller, search: Search) -> Result<Page<ServiceOffer>> {
    let skip = number_in(search.cursor.as_deref())?.unwrap_or(0) as usize;
    let limit = search.limit.unwrap_or(SERVICES_DEFAULT).clamp(1, SERVICES_MAX);
    let scope = scope_of(caller).await;
    let wanted = |listing: &Listing| {
        listing.is_on_sale_to(caller.own_account()) && scope.iter().all(|token| token.allows(listing.id()))
    };
    let found =
        Page::cut(find(&caller.listings().catalog, search.query.as_deref(), skip, limit + 1, wanted), limit, |_| {
            (skip + limit).to_string()
        });
    Ok(found.map(|Found { listing, tools }| offer(caller, &listing, tools.into_iter(), SCHEMAS_PER_RESULT_BYTES)))
}

pub async fn visible_listing(caller: &Caller, id: &str) -> Result<Arc<Listing>> {
    let is_visible = |listing: &Arc<Listing>| {
        listing.is_visible_to(if caller.is_operator() { Some(&listing.provider) } else { caller.own_account() })
    };
    match caller.listings().catalog.get(id).filter(is_visible) {
        Some(listing) => Ok(listing),
        None => caller.listings().current(&id.into()).await?.filter(is_visible).ok_or_else(|| unknown_service(id)),
    }
}

pub async fn describe(caller: &Caller, id: &str, choice: ToolChoice) -> Result<ServiceOffer> {
    let listing = visible_listing(caller, id).await?;
    if let Some(name) = &choice.tool {
        let hint = || suggestion(name, listing.manifest().tools.iter().map(|tool| tool.name.as_str()));
        let tool = listing.tool(name).ok_or_else(|| {
            Error::new(Code::UnknownTool, format!("`{id}` has no such tool.{} Leave `tool` out to list them.", hint()))
        })?;
        return Ok(offer(caller, &listing, std::iter::once(tool.place), 0));
    }
    let first = number_in(choice.cursor.as_deref())?.unwrap_or(0) as usize;
    let offer = offer(caller, &listing, (first..listing.tools.len()).take(TOOLS_PER_PAGE), SCHEMAS_PER_PAGE_BYTES);
    let next = first + offer.tools.len();
    Ok(ServiceOffer { next_cursor: (next < offer.tool_count).then(|| next.to_string()), ..offer })
}
