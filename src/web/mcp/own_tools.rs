//! A provider's tools shown as MCP tools: for a token with a short list of services, and on a service's own endpoint.

use std::sync::Arc;

use rmcp::model::Tool;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::definitions::{CallArguments, Members, arguments_as, members_of, payment_arguments};
use crate::catalog::Listing;
use crate::catalog::import::names;
use crate::catalog::manifest::TOOL_NAME_MAX;
use crate::error::Result;
use crate::ids::ServiceId;
use crate::json::json_raw;
use crate::ledger::token::{Ancestry, allowed_services};
use crate::usage::rates_text;
use crate::web::site::Site;

const OWN_TOOLS_MAX: usize = 30;
const SEPARATOR: &str = "__";

/// The tools of the services that a token is limited to, or none if there are more than `OWN_TOOLS_MAX`. Each is given
/// as the name that it is shown under, its listing, and its index there.
pub fn of_token(site: &Site, ancestry: &Ancestry) -> Vec<(String, Arc<Listing>, usize)> {
    let listings: Vec<_> = allowed_services(ancestry)
        .iter()
        .flatten()
        .filter_map(|id| site.catalog().get(id).filter(|listing| listing.is_visible_to(Some(&ancestry[0].account))))
        .collect();
    if listings.iter().map(|listing| listing.tools.len()).sum::<usize>() > OWN_TOOLS_MAX {
        return Vec::new();
    }
    let tools = listings.iter().flat_map(|listing| (0..listing.tools.len()).map(move |tool| (listing, tool)));
    tools
        .map(|(listing, tool)| (name(listing.id(), &listing.manifest().tools[tool].name), listing.clone(), tool))
        .collect()
}

/// `service__tool`, if that is short enough and splits back into the same two parts. Otherwise the tool's name with a
/// hash appended.
fn name(service: &str, tool: &str) -> String {
    let joined = [service, SEPARATOR, tool].concat();
    if joined.len() <= TOOL_NAME_MAX && split(&joined) == Some((service, tool)) {
        return joined;
    }
    // Runs of underscores are collapsed, so that the name cannot be mistaken for `service__tool`.
    let words: Vec<_> = tool.split('_').filter(|word| !word.is_empty()).collect();
    names::marked(&words.join("_"), &format!("{service} {tool}"), TOOL_NAME_MAX)
}

pub fn split(name: &str) -> Option<(&str, &str)> {
    name.split_once(SEPARATOR)
}

pub fn definition(
    site: &Site,
    name: String,
    listing: &Arc<Listing>,
    tool: usize,
    mut schema: Map<String, Value>,
) -> Tool {
    let quote = site.quoter.quote(listing, tool);
    let about = quote.spec().description.trim_end();
    let description = if quote.ceiling.is_zero() {
        if about.is_empty() { "Free.".into() } else { about.to_owned() }
    } else {
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            for (argument, described) in payment_arguments() {
                properties.entry(argument).or_insert(described);
            }
        }
        let rates = quote.terms.pricing.rates();
        let price = match quote.stated_ceiling() {
            _ if rates.is_empty() => format!("{}{}", if quote.is_exact() { "" } else { "up to " }, quote.ceiling),
            Some(ceiling) => format!("{}, and up to {ceiling}", rates_text(&rates)),
            None => rates_text(&rates),
        };
        format!("{about}\nCosts {price} USDC, charged only for a result.").trim().into()
    };
    let mut tool = Tool::new(name, description, schema);
    tool.annotations = quote.spec().annotations.clone().and_then(|hints| serde_json::from_value(hints.into()).ok());
    tool
}

/// Separates `idempotencyKey` and `maxPrice`, which are for the hub, from the tool's arguments. If the tool declares an
/// argument with one of those names, it stays with the tool.
pub fn call_arguments(site: &Site, service: ServiceId, tool: &str, arguments: &RawValue) -> Result<CallArguments> {
    let mut arguments = members_of(arguments)?;
    let listing = site.catalog().get(&service);
    let is_tools_own = |name: &str| {
        listing.as_ref().is_some_and(|listing| listing.tool(tool).is_some_and(|tool| listing.declares(tool, name)))
    };
    let service = json_raw(&service);
    let tool = json_raw(&tool);
    let mut ours = Members::from_iter([("serviceId".into(), &*service), ("tool".into(), &*tool)]);
    for name in ["idempotencyKey", "maxPrice"] {
        if arguments.contains_key(name) && !is_tools_own(name) {
            ours.extend(arguments.shift_remove_entry(name));
        }
    }
    Ok(CallArguments { arguments: Some(json_raw(&arguments)), ..arguments_as(&json_raw(&ours))? })
}
