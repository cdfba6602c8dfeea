//! The models on sale, as the model SDKs list them.

use serde::Serialize;

use super::Caller;
use super::catalog::{scope_of, visible_listing};
use crate::catalog::Listing;
use crate::catalog::listing::Tool;
use crate::catalog::model::tool_name;
use crate::clock::rfc3339;
use crate::error::{Code, Error, Result};
use crate::ids::Account;
use crate::text::shortened;
use crate::usage::Rate;

/// The SDKs expect the whole list in one answer.
const LISTED_MAX: usize = 10_000;

/// It has the fields of both OpenAI's list and Anthropic's.
#[derive(Serialize)]
pub struct ModelOffer {
    pub id: String,
    object: &'static str,
    created: i64,
    owned_by: Account,
    #[serde(rename = "type")]
    kind: &'static str,
    display_name: String,
    created_at: String,
    #[serde(rename = "maxOutputTokens")]
    max_output_tokens: Option<u32>,
    rates: Vec<Rate>,
}

pub fn unknown(model: &str) -> Error {
    let model = shortened(model, 200);
    let message = format!("There is no model `{model}`. Use an `id` from /llm/v1/models, such as acme_writer/small.");
    Error::uncharged(Code::UnknownService, message)
}

fn offer(listing: &Listing, tool: &Tool, now_ms: i64) -> Option<ModelOffer> {
    let model = listing.spec(tool).model.as_ref()?;
    Some(ModelOffer {
        id: format!("{}/{}", listing.id(), model.name),
        object: "model",
        created: listing.revision.at_ms / 1000,
        owned_by: listing.provider.clone(),
        kind: "model",
        display_name: model.name.clone(),
        created_at: rfc3339(listing.revision.at_ms),
        max_output_tokens: model.max_output_tokens,
        rates: tool.pricing(now_ms).rates(),
    })
}

pub async fn list(caller: &Caller) -> Vec<ModelOffer> {
    let scope = scope_of(caller).await;
    let now_ms = caller.now_ms();
    let listings = caller.listings().catalog.browse(0, LISTED_MAX, |listing| {
        !listing.manifest().models.is_empty()
            && listing.is_on_sale_to(caller.own_account())
            && scope.iter().all(|token| token.allows(listing.id()))
    });
    let offers =
        listings.iter().flat_map(|listing| listing.tools.iter().filter_map(|tool| offer(listing, tool, now_ms)));
    offers.take(LISTED_MAX).collect()
}

pub async fn get(caller: &Caller, id: &str) -> Result<ModelOffer> {
    let (service, name) = id.split_once('/').ok_or_else(|| unknown(id))?;
    let listing = visible_listing(caller, service).await;
    let listing = listing.map_err(|error| if error.code == Code::UnknownService { unknown(id) } else { error })?;
    listing.tool(&tool_name(name)).and_then(|tool| offer(&listing, tool, caller.now_ms())).ok_or_else(|| unknown(id))
}
