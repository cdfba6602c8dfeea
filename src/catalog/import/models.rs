//! Makes a manifest from a model server's answer to `GET /models`.

use std::collections::HashSet;

use serde_json::Value;

use super::{DESCRIPTION_CHARS, Imported, Options, Skipped, plain_text};
use crate::catalog::manifest::{Kind, Manifest};
use crate::catalog::model::{Model, PerMillion, tool_name};
use crate::catalog::style::scalar;
use crate::error::{Error, Result};
use crate::money::Amount;
use crate::usage::{Count, Used, total};

const OUTPUT_TOKENS_DEFAULT: u32 = 4096;
/// Where the servers that state it put a model's longest answer.
const OUTPUT_LIMITS: [&str; 3] = ["/top_provider/max_completion_tokens", "/max_completion_tokens", "/max_tokens"];

/// The entries of a list of models, if that is what the document is.
pub fn listed(document: &Value) -> Option<&[Value]> {
    let entries = document["data"].as_array().or(document.as_array())?;
    (!entries.is_empty() && entries.iter().all(|entry| entry["id"].is_string())).then_some(entries)
}

/// Some servers list a price for one token.
fn listed_rates(prices: &Value) -> Option<PerMillion> {
    let rate = |name: &str| {
        let count = Count::parse(&scalar(&prices[name]))?.times(1_000_000);
        Some(total(&[Used { count, per: 1, price: Amount::ONE, unit: String::new() }]))
    };
    Some(PerMillion {
        input: rate("prompt")?,
        cached_input: rate("input_cache_read"),
        cache_write: rate("input_cache_write"),
        output: Some(rate("completion")?),
    })
}

fn model(entry: &Value, given: Option<PerMillion>) -> Model {
    let id = entry["id"].as_str().unwrap_or_default();
    // llama.cpp names a model by the path of its file, which buyers have no use for.
    let name = id.strip_suffix(".gguf").and_then(|path| path.rsplit(['/', '\\']).next()).unwrap_or(id);
    let rates = given.or_else(|| listed_rates(&entry["pricing"])).unwrap_or_default();
    let writes = !id.to_lowercase().contains("embed") && given.is_none_or(|given| given.output.is_some());
    let stated_limit = OUTPUT_LIMITS.iter().find_map(|place| u32::try_from(entry.pointer(place)?.as_u64()?).ok());
    Model {
        name: name.into(),
        description: plain_text(&entry["description"], DESCRIPTION_CHARS),
        upstream_name: (name != id).then(|| id.into()),
        max_output_tokens: writes.then(|| stated_limit.filter(|limit| *limit > 0).unwrap_or(OUTPUT_TOKENS_DEFAULT)),
        limit_field: None,
        per_million: PerMillion { output: writes.then(|| rates.output.unwrap_or_default()), ..rates },
    }
}

/// `url` is the server's base URL, which has `/models` below it.
pub fn manifest(url: &str, entries: &[Value], options: &Options) -> Result<Imported> {
    let mut models = Vec::new();
    let mut skipped = Vec::new();
    let mut names = HashSet::new();
    for model in entries.iter().map(|entry| model(entry, options.per_million)) {
        if !options.selects([&model.name, model.upstream_name()], "", &[]) {
            continue;
        }
        let has_rates = model.per_million.input > Amount::ZERO || model.per_million.output > Some(Amount::ZERO);
        let reason = if !has_rates && options.per_million.is_none() && options.price.is_zero() {
            "it has no rates; set `perMillion` (in the CLI, `--per-million input=0.15,output=0.60`)"
        } else if model.check().is_err() || !names.insert(tool_name(&model.name)) {
            "its name is too long, or too like another's"
        } else {
            models.push(model);
            continue;
        };
        skipped.push(Skipped { operation: model.name, reason: reason.into() });
    }
    if models.is_empty() {
        let why =
            skipped.first().map_or("no model has that name".into(), |it| format!("{}: {}", it.operation, it.reason));
        return Err(Error::invalid(format!("There is nothing to sell. {why}.")));
    }
    let mut notes = vec![format!(
        "Check each model's `maxOutputTokens`. It is {OUTPUT_TOKENS_DEFAULT} unless the server states one."
    )];
    if !options.price.is_zero() {
        notes.push("Each call costs `price`, plus its tokens at the rates in `perMillion`.".into());
    }
    let manifest = Manifest {
        name: options.name.clone(),
        description: "Language models".into(),
        kind: Kind::Llm,
        url: options.url.clone().unwrap_or_else(|| url.into()),
        price: Some(options.price).filter(|price| !price.is_zero()),
        models,
        ..Manifest::default()
    };
    manifest.check()?;
    Ok(Imported { manifest: manifest.with_model_tools(), skipped, notes })
}
