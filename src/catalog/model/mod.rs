//! Language models: a manifest's `models`, and the tool that each one is sold as.

mod api;
mod coverage;
mod request;
mod usage_chunk;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::api::Api;
pub(super) use self::request::{prepare_route, prepare_tool};
pub use self::usage_chunk::UsageChunkFilter;
use super::import::names;
use super::manifest::{TOOL_NAME_MAX, ToolSpec};
use super::meter::Meter;
use super::pricing::Pricing;
use super::request::REQUEST_MAX_BYTES;
use super::schema::InputSchema;
use crate::document::Fault;
use crate::money::Amount;
use crate::usage::{Count, total};

const MILLION: u32 = 1_000_000;
const NAME_MAX_BYTES: usize = 200;

/// A model's meters, by their places in its pricing.
const INPUT: usize = 0;
const CACHED_INPUT: usize = 1;
const CACHE_WRITE: usize = 2;
const OUTPUT: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Model {
    /// Buyers ask for the service's id, a slash, and this.
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// The name on the model server, where it differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_name: Option<String>,
    /// The longest answer that is sold. An embedding model has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    /// The field by which the server limits a chat completion: `max_tokens` or `max_completion_tokens`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit_field: Option<String>,
    pub per_million: PerMillion,
}

/// The price of a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PerMillion {
    pub input: Amount,
    /// As `input`, unless set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_input: Option<Amount>,
    /// As `input`, unless set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<Amount>,
    /// An embedding model has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Amount>,
}

/// What the hub knows of a request to a model, beyond its price.
#[derive(Clone, Copy, Debug)]
pub struct ModelCall {
    pub api: Api,
    /// The hub asked for the stream's usage, and the buyer did not.
    pub hides_usage: bool,
    /// The buyer set no limit on the output, so the hub may set it to what the buyer can afford.
    pub fits_any_budget: bool,
}

/// Model names often hold dots and slashes, which a tool's name may not.
pub fn tool_name(model: &str) -> String {
    let is_legal = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
    let name: String = model.chars().map(|letter| if is_legal(letter) { letter } else { '_' }).collect();
    if name.len() <= TOOL_NAME_MAX { name } else { names::marked(&name, model, TOOL_NAME_MAX) }
}

impl Model {
    pub fn upstream_name(&self) -> &str {
        self.upstream_name.as_ref().unwrap_or(&self.name)
    }

    fn writes(&self) -> bool {
        self.per_million.output.is_some()
    }

    /// The API that a call by the tool's name goes to.
    fn default_api(&self) -> Api {
        if self.writes() { Api::Chat } else { Api::Embeddings }
    }

    /// With no `ceiling` from the manifest, it is what the largest request would cost.
    pub(super) fn pricing(&self, base: Amount, ceiling: Option<Amount>) -> Pricing {
        let PerMillion { input, cached_input, cache_write, output } = self.per_million;
        let mut rates = vec![("input", input)];
        if let Some(output) = output {
            let cached_input = cached_input.unwrap_or(input);
            let cache_write = cache_write.unwrap_or(input);
            rates.extend([("cachedInput", cached_input), ("cacheWrite", cache_write), ("output", output)]);
        }
        let meter = |(unit, price): (&str, Amount)| Meter {
            unit: Some(unit.into()),
            price,
            per: Some(MILLION),
            ..Meter::default()
        };
        let meters: Vec<_> = rates.into_iter().map(meter).collect();
        let largest: Vec<_> = meters.iter().map(|meter| meter.used(Count::from(REQUEST_MAX_BYTES as u64))).collect();
        Pricing::new(base, None, meters, ceiling.unwrap_or(base + total(&largest)))
    }

    pub(super) fn tool(&self) -> ToolSpec {
        let (about, input) = match self.max_output_tokens.filter(|_| self.writes()) {
            Some(most) => {
                let message = json!({ "role": "user", "content": "Name a market town." });
                let properties = json!({
                    "messages": {
                        "type": "array",
                        "minItems": 1,
                        "items": { "type": "object" },
                        "description": "The conversation, as for OpenAI's chat completions",
                        "examples": [[message]],
                    },
                    "max_tokens": { "type": "integer", "minimum": 1, "description": format!("Up to {most}") },
                });
                (
                    "A language model that chats, writes and answers questions",
                    json!({ "type": "object", "properties": properties, "required": ["messages"] }),
                )
            }
            None => {
                let text = json!({ "type": ["string", "array"], "description": "A text, or a list of texts" });
                (
                    "A model that turns text into embedding vectors",
                    json!({ "type": "object", "properties": { "input": text }, "required": ["input"] }),
                )
            }
        };
        ToolSpec {
            name: tool_name(&self.name),
            description: if self.description.is_empty() { about.into() } else { self.description.clone() },
            method: Some("POST".into()),
            path: Some(self.default_api().path().into()),
            upstream_name: Some(self.upstream_name().into()),
            input: InputSchema::new(&input),
            model: Some(Box::new(self.clone())),
            ..ToolSpec::default()
        }
    }

    pub(in crate::catalog) fn check(&self) -> Result<(), Fault> {
        let is_name = |name: &str| (1..=NAME_MAX_BYTES).contains(&name.len()) && !name.contains(char::is_control);
        if !is_name(&self.name) || !is_name(self.upstream_name()) {
            return Err(Fault::new("name", format!("use one line of 1 to {NAME_MAX_BYTES} bytes")));
        }
        match (self.writes(), self.max_output_tokens) {
            (true, None | Some(0)) => Err(Fault::new("maxOutputTokens", "set the longest answer that you sell")),
            (false, Some(_)) => Err(Fault::new("perMillion", "a model with `maxOutputTokens` needs an `output` rate")),
            _ if self.limit_field.as_deref().is_some_and(|field| !request::CHAT_LIMITS.contains(&field)) => {
                Err(Fault::new("limitField", format!("use {}", request::CHAT_LIMITS.join(" or "))))
            }
            _ => Ok(()),
        }
    }
}
