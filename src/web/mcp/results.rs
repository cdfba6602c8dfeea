//! Answers as MCP tool results: in `structuredContent` and, as JSON text, in `content`.

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{CallToolResult, ContentBlock, MetaObject, ResourceContents};
use serde_json::{Map, Value, json};

use crate::actors::Hub;
use crate::actors::call::{Answer, Failed, Served};
use crate::catalog::media::{BodyKind, essence};
use crate::digest::{json_text, json_value};
use crate::error::Error;
use crate::ledger::Entry;
use crate::money::Amount;
use crate::text::shortened;
use crate::upstream::{HttpReply, Reply};
use crate::x402::meta;

/// A provider's error page is shown only this far.
const FAILURE_SHOWN_CHARS: usize = 4000;

pub fn structured(value: Value) -> CallToolResult {
    let mut result = CallToolResult::success(vec![ContentBlock::text(json_text(&value))]);
    result.structured_content = Some(value);
    result
}

fn as_error(mut result: CallToolResult) -> CallToolResult {
    result.is_error = Some(true);
    result
}

pub fn refusal(error: &Error) -> CallToolResult {
    as_error(structured(error.body()))
}

/// `is_verbatim` passes an MCP provider's result on as it is, for its service's own endpoint.
pub fn of_call(hub: &Hub, answer: Answer, is_verbatim: bool) -> CallToolResult {
    match answer {
        Answer::Served(served) => success(hub, *served, is_verbatim),
        Answer::Pending(pending) => structured(json_value(&pending)),
        Answer::Unpaid(challenge) => as_error(structured(challenge.v2())),
        Answer::Failed(failed) => failure(hub, *failed),
        Answer::Streaming(_) => refusal(&Error::internal("a stream was offered over MCP")),
    }
}

/// What a reply gives to a result.
#[derive(Default)]
struct Parts {
    fields: Map<String, Value>,
    /// Content that is not text, which a host can show or hand to the model as what it is.
    blocks: Vec<ContentBlock>,
    meta: Map<String, Value>,
}

impl Parts {
    fn of(reply: Reply) -> Self {
        let mut parts = Self { fields: Map::with_capacity(8), ..Self::default() };
        let (status, response) = match reply {
            Reply::Http(reply) => (reply.status.as_u16(), parts.http_body(reply)),
            Reply::Mcp(result) => (200, parts.tool_result(result)),
        };
        parts.fields.extend([("status".into(), status.into()), ("response".into(), response)]);
        parts
    }

    fn http_body(&mut self, mut reply: HttpReply) -> Value {
        if let Some(json) = reply.json.take() {
            return json;
        }
        let media_type = reply.media_type().map(essence);
        let is_text = media_type.as_ref().is_none_or(|media_type| BodyKind::of(media_type) != BodyKind::Binary);
        match str::from_utf8(&reply.body) {
            Ok("") => return Value::Null,
            Ok(text) if is_text => return text.into(),
            _ => {}
        }
        let (data, media_type) =
            (BASE64_STANDARD.encode(&reply.body), media_type.unwrap_or_else(|| "application/octet-stream".into()));
        self.blocks.push(match media_type.split('/').next() {
            Some("image") => ContentBlock::image(data, &media_type),
            Some("audio") => ContentBlock::audio(data, &media_type),
            _ => ContentBlock::resource(ResourceContents::blob(data, "stallage:///reply").with_mime_type(&media_type)),
        });
        json!({ "mimeType": media_type, "bytes": reply.body.len(), "inContent": 1 })
    }

    fn tool_result(&mut self, mut result: Value) -> Value {
        if let Some(Value::Object(meta)) = result.get_mut("_meta").map(Value::take) {
            self.meta = meta;
        }
        let mut response = Reply::covered(&result);
        for block in response
            .get_mut("content")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .filter(|block| block["type"] != "text")
        {
            let stand_in = json!({ "type": block["type"], "inContent": self.blocks.len() + 1 });
            self.blocks.extend(serde_json::from_value(std::mem::replace(block, stand_in)));
        }
        response
    }

    fn add_receipt(&mut self, hub: &Hub, entry: Option<&Entry>, remaining: Option<Amount>) {
        let Some((entry, charge)) = entry.and_then(|entry| Some((entry, entry.charge()?))) else { return };
        self.fields
            .extend([("chargeId".into(), (*entry.id).into()), ("amountUsdc".into(), json_value(&charge.amount))]);
        self.fields.extend(remaining.map(|remaining| ("remainingUsdc".into(), json_value(&remaining))));
        self.fields.insert("x402Receipt".into(), json_value(&hub.issuer.short(entry, charge)));
        self.meta.insert(meta::SETTLEMENT.into(), json_value(&hub.issuer.settlement(entry, charge)));
    }

    fn into_result(self) -> CallToolResult {
        let mut result = structured(self.fields.into());
        result.content.extend(self.blocks);
        result.meta = (!self.meta.is_empty()).then_some(MetaObject(self.meta));
        result
    }
}

fn success(hub: &Hub, Served { reply, entry, remaining, is_repeat }: Served, is_verbatim: bool) -> CallToolResult {
    let verbatim = match &reply {
        Reply::Mcp(result) if is_verbatim => serde_json::from_value::<CallToolResult>(result.clone()).ok(),
        _ => None,
    };
    let mut parts = if verbatim.is_some() { Parts::default() } else { Parts::of(reply) };
    parts.add_receipt(hub, entry.as_ref(), remaining);
    parts.fields.extend(is_repeat.then(|| ("repeated".into(), true.into())));
    let Some(mut result) = verbatim else {
        parts.fields.entry("amountUsdc").or_insert_with(|| json_value(&Amount::ZERO));
        return parts.into_result();
    };
    if entry.is_some() {
        parts.meta.insert("stallage/charge".into(), parts.fields.into());
        result.meta.get_or_insert_default().0.extend(parts.meta);
    }
    result
}

/// The provider's words appear only nested, so that they cannot pass for the hub's.
fn failure(hub: &Hub, Failed { error, reply, x402_challenge, entry }: Failed) -> CallToolResult {
    let mut parts = reply.map(Parts::of).unwrap_or_default();
    if let Some(response) = parts.fields.get_mut("response") {
        let text = response.as_str().map_or_else(|| json_text(response), str::to_owned);
        if text.len() > FAILURE_SHOWN_CHARS {
            *response = shortened(&text, FAILURE_SHOWN_CHARS).into();
        }
    }
    parts.fields.shift_insert(0, "error".into(), error.body()["error"].take());
    parts.fields.extend(x402_challenge.map(|challenge| ("x402Challenge".into(), challenge)));
    parts.add_receipt(hub, entry.as_ref(), None);
    as_error(parts.into_result())
}
