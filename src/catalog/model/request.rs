//! A buyer's request to a model. The hub names the model, asks for its usage, and limits the output to what is held.

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use serde_json::{Map, Value};

use super::{Api, CACHE_WRITE, INPUT, Model, ModelCall, OUTPUT, coverage, tool_name};
use crate::catalog::listing::{Listing, Tool};
use crate::catalog::request::{HttpRequest, Occasion, Outgoing, Prepared, json_body, unknown_tool, wrong};
use crate::catalog::terms::{Counts, Terms};
use crate::error::Result;
use crate::json::json_bytes;
use crate::money::Amount;
use crate::text::shortened;
use crate::usage::Count;

pub(super) const CHAT_LIMITS: [&str; 2] = ["max_tokens", "max_completion_tokens"];
/// Every name by which some server takes a limit on the output. Only one is sent on, so that no other can lift it.
const OUTPUT_LIMITS: [&str; 6] =
    ["max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict", "num_predict"];
/// These refuse `max_tokens` for their reasoning models.
const NEWER_LIMIT_HOSTS: [&str; 2] = ["api.openai.com", ".openai.azure.com"];
/// The Responses API takes no lower limit.
const OUTPUT_TOKENS_MIN: u64 = 16;
const CHOICES_MAX: u64 = 128;
const VERSION_HEADER: &str = "anthropic-version";
const VERSION_DEFAULT: HeaderValue = HeaderValue::from_static("2023-06-01");

/// One request, once its model and its API are known.
struct Asked<'a> {
    tool: &'a Tool,
    model: &'a Model,
    api: Api,
    fields: Map<String, Value>,
    request_bytes: usize,
    version: Option<HeaderValue>,
}

/// A call by the tool's name. `arguments` have been checked against its schema.
pub fn prepare_tool(
    tool: &Tool,
    model: &Model,
    arguments: Value,
    request_bytes: usize,
    occasion: Occasion,
) -> Result<Prepared> {
    let Value::Object(fields) = arguments else { return Err(wrong("The arguments must be an object")) };
    Asked { tool, model, api: model.default_api(), fields, request_bytes, version: None }.prepare(occasion)
}

/// A request as an SDK writes it, which names the model in its body.
pub fn prepare_route(
    listing: &Listing,
    method: &str,
    target: &str,
    headers: &[(String, String)],
    body: &[u8],
    occasion: Occasion,
) -> Result<Prepared> {
    let path = target.split('?').next().unwrap_or_default();
    let api = Api::at(path).filter(|_| method == Method::POST);
    let api = api.ok_or_else(|| unknown_tool(listing, &format!("model API at {method} {}.", shortened(path, 200))))?;
    let Some(Value::Object(fields)) = json_body(body)? else { return Err(wrong("The body must be a JSON object")) };
    let tool = match (fields.get("model").and_then(Value::as_str), &listing.tools[..]) {
        (None, [only]) => only,
        (None, _) => return Err(wrong("`model` is missing. Name one of the service's models")),
        (Some(asked), _) => {
            let name = asked.strip_prefix(&**listing.id()).and_then(|rest| rest.strip_prefix('/')).unwrap_or(asked);
            let tool = listing.tool(&tool_name(name));
            tool.ok_or_else(|| unknown_tool(listing, &format!("model `{}`.", shortened(name, 200))))?
        }
    };
    let model = listing.spec(tool).model.as_deref().ok_or_else(|| unknown_tool(listing, "models."))?;
    let version = headers.iter().find(|(name, _)| name == VERSION_HEADER).and_then(|(_, value)| value.parse().ok());
    Asked { tool, model, api, fields, request_bytes: body.len(), version }.prepare(occasion)
}

fn positive(name: &str, value: &Value) -> Result<u64> {
    let whole = value.as_f64().filter(|number| *number >= 1.0 && number.fract() == 0.0);
    whole.map(|number| number as u64).ok_or_else(|| wrong(format_args!("`{name}` must be a whole number from 1 up")))
}

/// The largest output, up to `most` tokens, whose `cost` is within the budget.
fn affordable(most: u64, budget: Amount, cost: impl Fn(u64) -> Amount) -> u64 {
    let mut lowest = OUTPUT_TOKENS_MIN.min(most);
    let mut highest = most;
    // The first guess is the whole, which most budgets cover.
    let mut guess = most;
    while lowest < highest {
        if cost(guess) <= budget {
            lowest = guess;
        } else {
            highest = guess - 1;
        }
        guess = lowest.midpoint(highest + 1);
    }
    lowest
}

impl Asked<'_> {
    fn prepare(mut self, occasion: Occasion) -> Result<Prepared> {
        let is_embedding = self.api == Api::Embeddings;
        if !is_embedding && !self.model.writes() {
            return Err(wrong(format_args!("`{}` only makes embeddings. Choose another model", self.model.name)));
        }
        // Some servers match names in any letter case, and would take `Model` for the field that the hub sets.
        if let Some(name) = self.fields.keys().find(|name| !name.is_ascii() || name.contains(char::is_uppercase)) {
            return Err(wrong(format_args!("The field `{}` must be written in lower case", shortened(name, 80))));
        }
        let input_tokens = coverage::input_tokens_max(&self.fields, self.request_bytes)?;
        let choices = self.choices()?;
        let asked_tokens = self.take_output_limit()?;
        let mut terms = Terms::of_any_request(self.tool.pricing(occasion.now_ms).clone());
        // Any input token may turn out to be of the dearest kind.
        let input_meters = terms.pricing.meters.iter().enumerate().take(if is_embedding { 1 } else { CACHE_WRITE + 1 });
        let dearest = input_meters.max_by_key(|(_, meter)| meter.price).map_or(INPUT, |(place, _)| place);
        let bounds = |output_tokens: u64| {
            let mut bounds: Counts = std::array::from_fn(|_| Some(Count::ZERO));
            bounds[dearest] = Some(input_tokens.into());
            bounds[OUTPUT] = Some(Count::from(output_tokens).times(choices));
            bounds
        };
        let most = self.model.max_output_tokens.unwrap_or(0).into();
        let output_tokens = match asked_tokens {
            _ if is_embedding => 0,
            Some(asked) => asked.min(most),
            None => {
                let budget = occasion.budget.unwrap_or(Amount::MAX).min(terms.ceiling);
                affordable(most, budget, |tokens| terms.cost_of(&bounds(tokens)))
            }
        };
        if !is_embedding {
            self.fields.insert(self.limit_field().into(), output_tokens.into());
        }
        self.fields.insert("model".into(), self.model.upstream_name().into());
        let hides_usage = self.ask_for_usage()?;
        terms.model =
            Some(ModelCall { api: self.api, hides_usage, fits_any_budget: !is_embedding && asked_tokens.is_none() });
        let terms = terms.bounded_by(&bounds(output_tokens))?;
        Ok(Prepared { tool: self.tool.place, terms, outgoing: Outgoing::Http(self.into_request()) })
    }

    fn choices(&self) -> Result<u64> {
        let choices = self.fields.get("n").filter(|value| !value.is_null()).map_or(Ok(1), |n| positive("n", n))?;
        if choices > CHOICES_MAX { Err(wrong(format_args!("`n` is at most {CHOICES_MAX}"))) } else { Ok(choices) }
    }

    /// The lowest limit that the buyer set, under any name.
    fn take_output_limit(&mut self) -> Result<Option<u64>> {
        let mut lowest = None;
        for name in OUTPUT_LIMITS {
            if let Some(value) = self.fields.shift_remove(name).filter(|value| !value.is_null()) {
                lowest = Some(positive(name, &value)?.min(lowest.unwrap_or(u64::MAX)));
            }
        }
        Ok(lowest)
    }

    fn limit_field(&self) -> &'static str {
        let host = self.tool.base.host_str().unwrap_or_default();
        let takes_newer = match &self.model.limit_field {
            Some(field) => field == CHAT_LIMITS[1],
            None => NEWER_LIMIT_HOSTS.iter().any(|known| host.ends_with(known)),
        };
        match self.api {
            Api::Responses => "max_output_tokens",
            Api::Chat if takes_newer => CHAT_LIMITS[1],
            _ => CHAT_LIMITS[0],
        }
    }

    /// A streamed chat completion reports its tokens only if asked to. True if the buyer had not asked.
    fn ask_for_usage(&mut self) -> Result<bool> {
        let streams = match self.fields.get("stream") {
            None | Some(Value::Null) => false,
            Some(Value::Bool(streams)) => *streams,
            Some(_) => return Err(wrong("`stream` must be true or false")),
        };
        if !streams || self.api != Api::Chat {
            return Ok(false);
        }
        let options = self.fields.entry("stream_options").or_insert(Value::Null);
        let mut kept = if let Value::Object(sent) = options.take() { sent } else { Map::new() };
        kept.retain(|name, _| name.is_ascii() && !name.contains(char::is_uppercase));
        let was_asked = kept.insert("include_usage".into(), true.into()).is_some_and(|sent| sent == true);
        *options = kept.into();
        Ok(!was_asked)
    }

    fn into_request(self) -> HttpRequest {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        if self.api == Api::Messages {
            headers.insert(VERSION_HEADER, self.version.unwrap_or(VERSION_DEFAULT));
        }
        let body = json_bytes(&self.fields).into();
        HttpRequest { method: Method::POST, path: self.api.path().into(), query: String::new(), headers, body }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_affordable_output_is_the_largest_within_the_budget(most in 1..200_000u64, budget in 0..900_000u64) {
            let tokens = affordable(most, Amount::from_micros(budget as i64), |it| Amount::from_micros(3 * it as i64));
            prop_assert_eq!(tokens, (budget / 3).max(OUTPUT_TOKENS_MIN).min(most));
        }
    }
}
