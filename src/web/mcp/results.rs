//! Answers as MCP tool results: in `structuredContent` and, as JSON text, in `content`.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{ContentBlock, ProtocolVersion, ResourceContents};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::wire::{self, Responder};
use crate::call::{Answer, Failed, Served};
use crate::catalog::media::{BodyKind, encoding, essence, is_stream};
use crate::error::Error;
use crate::json::{json_bytes_sized, json_raw, json_value};
use crate::ledger::Entry;
use crate::money::Amount;
use crate::text::shortened;
use crate::upstream::{HttpReply, Reply};
use crate::web::site::Site;
use crate::x402::receipt::{Settlement, ShortReceipt};

/// A provider's error page is shown only this far.
const FAILURE_SHOWN_CHARS: usize = 4000;
/// Room for the receipts and the envelope.
const WRAPPING_BYTES: usize = 2048;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a, Content, Structured> {
    #[serde(skip_serializing_if = "Option::is_none")]
    result_type: Option<&'static str>,
    content: Content,
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<Structured>,
    is_error: bool,
    #[serde(rename = "_meta", skip_serializing_if = "Meta::is_empty")]
    meta: Meta<'a>,
}

#[derive(Default, Serialize)]
struct Meta<'a> {
    #[serde(flatten)]
    others: Map<String, Value>,
    #[serde(rename = "x402/payment-response", skip_serializing_if = "Option::is_none")]
    settlement: Option<Settlement<'a>>,
}

impl Meta<'_> {
    fn is_empty(&self) -> bool {
        self.others.is_empty() && self.settlement.is_none()
    }
}

/// The structured result of a paid call.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Fields<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    x402_challenge: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    charge_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    amount_usdc: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remaining_usdc: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    x402_receipt: Option<ShortReceipt<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    repeated: bool,
}

/// What goes into a result beside its structured part.
#[derive(Default)]
struct Extras<'a> {
    /// Content that is not text, which a host can show or hand to the model as what it is.
    blocks: Vec<ContentBlock>,
    meta: Meta<'a>,
    is_error: bool,
    response_bytes: usize,
}

impl Extras<'_> {
    fn around(self, to: &Responder, structured: &impl Serialize) -> wire::Reply {
        let text = json_bytes_sized(structured, self.response_bytes + WRAPPING_BYTES / 4);
        let expected_bytes = text.len() * 9 / 4 + WRAPPING_BYTES / 2;
        let text = ContentBlock::text(String::from_utf8(text).expect("JSON is UTF-8"));
        let content: Vec<_> = std::iter::once(text).chain(self.blocks).collect();
        let result_type = to.result_type();
        let is_error = self.is_error;
        let meta = self.meta;
        to.result(
            ToolResult { result_type, content, structured_content: Some(structured), is_error, meta },
            expected_bytes,
        )
    }
}

pub fn plain(to: &Responder, structured: &impl Serialize, is_error: bool) -> wire::Reply {
    Extras { is_error, ..Extras::default() }.around(to, structured)
}

/// `is_own_endpoint` passes an MCP provider's result on as it is, if the client can read it so.
pub fn of_call(site: &Site, to: &Responder, answer: Answer, is_own_endpoint: bool) -> wire::Reply {
    match answer {
        Answer::Served(served) => {
            let Served { reply, entry, remaining, is_repeat, .. } = *served;
            let mut parts = Parts::of_charge(site, entry.as_ref());
            parts.fields.remaining_usdc = remaining;
            parts.fields.repeated = is_repeat;
            match reply {
                Reply::Mcp(result) if is_own_endpoint && is_readable(&result, to) => parts.beside(to, result),
                reply => {
                    parts.fields.amount_usdc.get_or_insert_default();
                    parts.with_reply(to, reply).finish(to)
                }
            }
        }
        Answer::Pending(pending) => plain(to, &pending, false),
        Answer::Unpaid(challenge) => plain(to, &challenge.v2(), true),
        Answer::Failed(failed) => failure(site, to, *failed),
        Answer::Streaming(_) => plain(to, &Error::internal("a stream was offered over MCP").body(), true),
    }
}

/// The provider's words appear only nested, so that they cannot pass for the hub's.
fn failure(site: &Site, to: &Responder, Failed { error, reply, x402_challenge, entry, .. }: Failed) -> wire::Reply {
    let mut parts =
        reply.into_iter().fold(Parts::of_charge(site, entry.as_ref()), |parts, reply| parts.with_reply(to, reply));
    if let Some(response) = parts.fields.response.as_mut().filter(|response| response.get().len() > FAILURE_SHOWN_CHARS)
    {
        let text = serde_json::from_str(response.get()).unwrap_or_else(|_| response.get().to_owned());
        *response = json_raw(&shortened(&text, FAILURE_SHOWN_CHARS));
    }
    parts.fields.error = Some(error.body()["error"].take());
    parts.fields.x402_challenge = x402_challenge;
    parts.extras.is_error = true;
    parts.finish(to)
}

fn knows_block(block: &Value, to: &Responder) -> bool {
    block["type"] != "resource_link" || to.version.as_str() >= ProtocolVersion::V_2025_06_18.as_str()
}

fn is_readable(result: &Value, to: &Responder) -> bool {
    result["content"].as_array().into_iter().flatten().all(|block| knows_block(block, to))
        && (to.is_stateless() || result.get("structuredContent").is_none_or(Value::is_object))
}

#[derive(Default)]
struct Parts<'a> {
    fields: Fields<'a>,
    extras: Extras<'a>,
}

impl<'a> Parts<'a> {
    fn of_charge(site: &'a Site, entry: Option<&'a Entry>) -> Self {
        let mut parts = Self::default();
        if let Some((entry, charge)) = entry.and_then(|entry| Some((entry, entry.charge()?))) {
            parts.fields.charge_id = Some(&*entry.id);
            parts.fields.amount_usdc = Some(charge.amount);
            parts.fields.x402_receipt = Some(site.identity.issuer.short(entry, charge));
            parts.extras.meta.settlement = Some(site.identity.issuer.settlement(entry, charge));
        }
        parts
    }

    fn with_reply(mut self, to: &Responder, reply: Reply) -> Self {
        let (status, response) = match reply {
            Reply::Http(reply) => (reply.status.as_u16(), self.http_body(&reply)),
            Reply::Mcp(result) => (200, self.tool_result(to, result)),
        };
        self.extras.response_bytes = response.get().len();
        self.fields.status = Some(status);
        self.fields.response = Some(response);
        self
    }

    fn http_body(&mut self, reply: &HttpReply) -> Box<RawValue> {
        if let Some(json) = reply.json_on_one_line() {
            return json;
        }
        let media_type = reply.media_type().map(essence);
        if reply.body.is_empty() {
            return json_raw(&());
        }
        if let Some(text) = text_of(reply) {
            return json_raw(&text);
        }
        let data = BASE64_STANDARD.encode(&reply.body);
        let media_type = media_type.unwrap_or_else(|| "application/octet-stream".into());
        self.extras.blocks.push(match media_type.split('/').next() {
            Some("image") => ContentBlock::image(data, &media_type),
            Some("audio") => ContentBlock::audio(data, &media_type),
            _ => ContentBlock::resource(ResourceContents::blob(data, "stallage:///reply").with_mime_type(&media_type)),
        });
        json_raw(&json!({ "mimeType": media_type, "bytes": reply.body.len(), "inContent": 1 }))
    }

    fn tool_result(&mut self, to: &Responder, mut result: Value) -> Box<RawValue> {
        self.take_meta(&mut result);
        let mut response = Reply::covered(result);
        let blocks = response.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten();
        for block in blocks.filter(|block| block["type"] != "text" && knows_block(block, to)) {
            let stand_in = json!({ "type": block["type"], "inContent": self.extras.blocks.len() + 1 });
            self.extras.blocks.extend(serde_json::from_value(std::mem::replace(block, stand_in)));
        }
        json_raw(&response)
    }

    fn take_meta(&mut self, result: &mut Value) {
        if let Some(Value::Object(meta)) = result.get_mut("_meta").map(Value::take) {
            self.extras.meta.others = meta;
        }
    }

    fn finish(self, to: &Responder) -> wire::Reply {
        self.extras.around(to, &self.fields)
    }

    /// The provider's own result, with the charge in its `_meta`.
    fn beside(mut self, to: &Responder, mut result: Value) -> wire::Reply {
        self.take_meta(&mut result);
        let mut meta = self.extras.meta;
        meta.others.extend(self.fields.charge_id.map(|_| ("stallage/charge".into(), json_value(&self.fields))));
        let content = result["content"].as_array().map_or(&[][..], Vec::as_slice);
        let result_type = to.result_type();
        let structured_content = result.get("structuredContent");
        to.result(ToolResult { result_type, content, structured_content, is_error: false, meta }, WRAPPING_BYTES)
    }
}

/// Nothing for a file, or for text that decoding would damage. A model can still read JSON with a damaged character.
fn text_of(reply: &HttpReply) -> Option<Cow<'_, str>> {
    let media_type = reply.media_type().unwrap_or("text/plain");
    let kind = Some(BodyKind::of(media_type)).filter(|kind| *kind != BodyKind::Binary)?;
    let encoding = encoding(media_type);
    // UTF-8 stays as it came, so that the receipt's hash can be checked against it.
    if let Some(text) = str::from_utf8(&reply.body).ok().filter(|_| encoding.is_ascii_compatible()) {
        return Some(text.into());
    }
    let (text, _, is_damaged) = encoding.decode(&reply.body);
    (!is_damaged || kind == BodyKind::Json || is_stream(media_type)).then_some(text)
}
