//! What a model's token rates cover. Anything else has a price of its own at the provider, or brings in input that the
//! request does not show, and so is refused.

use serde_json::{Map, Value};

use crate::error::{Code, Error, Result};
use crate::json::json_text;
use crate::text::shortened;

const UNCOVERED_FIELDS: [&str; 17] = [
    "audio",
    "background",
    "best_of",
    "container",
    "conversation",
    "fallbacks",
    "inference_geo",
    "mcp_servers",
    "models",
    "n_cmpl",
    "plugins",
    "prediction",
    "previous_response_id",
    "prompt",
    "search_parameters",
    "speed",
    "web_search_options",
];
const COVERED_TIERS: [&str; 4] = ["auto", "default", "flex", "standard_only"];
/// The starts of the types of tools that the buyer runs itself.
const BUYERS_TOOLS: [&str; 8] =
    ["function", "custom", "bash_", "text_editor_", "memory_", "computer_", "local_shell", "apply_patch"];
const IMAGE_PARTS: [&str; 3] = ["image", "image_url", "input_image"];
const UNCOVERED_PARTS: [&str; 5] = ["input_audio", "audio_url", "video_url", "item_reference", "container_upload"];
/// What a server may add around the messages: its chat template, and its instructions for tools.
const TEMPLATE_TOKENS: u64 = 256;
const TOOL_INSTRUCTIONS_TOKENS: u64 = 1024;
/// Held for each image, whose tokens do not follow its bytes.
const IMAGE_TOKENS: u64 = 16_000;

fn uncovered(what: &str) -> Error {
    let message =
        format!("The model's rates do not cover {}. Leave it out, or send its content.", shortened(what, 100));
    Error::uncharged(Code::InvalidArguments, message)
}

fn is_set(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

fn items(value: Option<&Value>) -> &[Value] {
    value.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn check_cache_time(part: Option<&Value>) -> Result<()> {
    match part.and_then(|control| control.get("ttl")) {
        Some(time) if is_set(time) && time != "5m" => Err(uncovered("a cache with a longer `ttl`")),
        _ => Ok(()),
    }
}

#[derive(Default)]
struct Images {
    count: u64,
    bytes: u64,
}

fn check_parts(parts: &[Value], images: &mut Images) -> Result<()> {
    for part in parts {
        let kind = part["type"].as_str().unwrap_or_default();
        let is_elsewhere = [&part["file_id"], &part["file_url"], &part["file"]["file_id"], &part["source"]["file_id"]]
            .into_iter()
            .any(is_set);
        if UNCOVERED_PARTS.contains(&kind) || is_elsewhere || kind == "document" && is_set(&part["source"]["url"]) {
            return Err(uncovered(&format!("this `{kind}` part")));
        }
        if IMAGE_PARTS.contains(&kind) {
            let sources = [&part["image_url"], &part["image_url"]["url"], &part["source"]["data"]];
            let text_bytes = sources.into_iter().filter_map(Value::as_str).map(str::len).max();
            images.count += 1;
            images.bytes += text_bytes.unwrap_or(0) as u64;
        }
        check_cache_time(part.get("cache_control"))?;
        check_parts(items(part.get("content")), images)?;
        check_parts(items(part.get("output")), images)?;
    }
    Ok(())
}

/// Refuses what the rates do not cover, and gives the most input tokens that the request can be. No token is shorter
/// than a byte.
pub fn input_tokens_max(fields: &Map<String, Value>, request_bytes: usize) -> Result<u64> {
    if let Some(name) = UNCOVERED_FIELDS.iter().find(|name| fields.get(**name).is_some_and(is_set)) {
        return Err(uncovered(&format!("`{name}`")));
    }
    let is_covered_tier = |tier: &&Value| tier.is_null() || COVERED_TIERS.iter().any(|covered| *tier == covered);
    if let Some(tier) = fields.get("service_tier").filter(|tier| !is_covered_tier(tier)) {
        return Err(uncovered(&format!("the `service_tier` {}", json_text(tier))));
    }
    if items(fields.get("modalities")).iter().any(|modality| modality != "text") {
        return Err(uncovered("`modalities` other than text"));
    }
    check_cache_time(fields.get("cache_control"))?;
    let tools = items(fields.get("tools"));
    for tool in tools {
        if let Some(kind) = tool["type"].as_str().filter(|kind| !BUYERS_TOOLS.iter().any(|own| kind.starts_with(own))) {
            return Err(uncovered(&format!("the tool `{kind}`, which runs on the server")));
        }
        check_cache_time(tool.get("cache_control"))?;
    }
    let mut images = Images::default();
    for name in ["messages", "input", "system"] {
        check_parts(items(fields.get(name)), &mut images)?;
    }
    let added = TEMPLATE_TOKENS + if tools.is_empty() { 0 } else { TOOL_INSTRUCTIONS_TOKENS };
    Ok((request_bytes as u64).saturating_sub(images.bytes) + images.count * IMAGE_TOKENS + added)
}
