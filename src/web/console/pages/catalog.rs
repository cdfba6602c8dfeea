//! The catalog, a service's page, and its playground.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::auth::Permission;
use crate::call::{Answer, Call, prepare};
use crate::catalog::request::{Occasion, Target};
use crate::error::{Error, Result};
use crate::json::json_value;
use crate::money::Amount;
use crate::operations::catalog::{self, Search, ServiceOffer, ToolChoice, ToolOffer};
use crate::operations::tokens::{self, NewToken};
use crate::payment::Tender;
use crate::text::{percent_encoded, shortened};
use crate::upstream::Reply;
use crate::usage::rates_text;
use crate::web::console::blocks::{Block, Card, Cell, Screen, milliseconds, percent, time};
use crate::web::console::done::Done;
use crate::web::console::form::{Field, Form};
use crate::web::console::visit::{Fields, Visit};
use crate::web::console::wording::{self, money};

const SERVICES_PER_PAGE: usize = 24;
const REPLY_SHOWN_CHARS: usize = 20_000;
/// A model has no ceiling, so a call from the console is given this much for its tokens.
const MODEL_TRY_MAX: Amount = Amount::from_micros(100_000);

fn price(tool: &ToolOffer) -> String {
    let at_most = tool.ceiling.map(|ceiling| format!(", at most {}", money(ceiling))).unwrap_or_default();
    match tool {
        _ if !tool.rates.is_empty() => format!("{}{at_most} USDC", rates_text(&tool.rates)),
        _ if tool.price.is_zero() => "Free".into(),
        _ => format!("{} USDC", money(tool.price)),
    }
}

fn card(offer: ServiceOffer) -> Card {
    let mut notes: Vec<_> = offer.tools.first().map(price).into_iter().collect();
    notes.push(format!("{} tool{}", offer.tool_count, if offer.tool_count == 1 { "" } else { "s" }));
    notes.extend(offer.success_rate.map(|rate| format!("{} success", percent(Some(rate)))));
    Card {
        url: format!("/catalog/{}", offer.id),
        title: offer.id.to_string(),
        text: shortened(&offer.description, 140),
        notes,
    }
}

pub async fn list(visit: &Visit) -> Result<Screen> {
    let query = visit.query.text("query");
    let found = catalog::search(
        &visit.caller,
        Search { query: query.clone(), limit: Some(SERVICES_PER_PAGE), cursor: visit.query.text("cursor") },
    )
    .await?;
    let results = match (found.items.is_empty(), &query) {
        (true, Some(_)) => Block::table("", &[], "No service matches. Try other or fewer words.", []),
        (true, None) => Block::table("", &[], "Nothing is on sale yet. Sign in and publish an API under Services.", []),
        (false, _) => Block::Cards(found.items.into_iter().map(card).collect()),
    };
    let search =
        Form::new("", ("", "Search"), [Field::new("search", "query", "What do you need?").value_if(query)]).block();
    let more = found.next_cursor.map(|cursor| Block::link(&visit.url_with("cursor", &cursor), "Next page"));
    let connect = Block::code("Connect an agent", format!("{}{}", visit.site.url(), crate::web::mcp::LOGIN_PATH));
    Ok(Screen::new(
        "Catalog",
        "Priced APIs that agents call through one MCP endpoint, paying only for results.",
        [search, results],
    )
    .and(more)
    .and([connect]))
}

/// A start for the arguments: the required ones, each with a value of its type.
pub fn example_arguments(schema: &Map<String, Value>) -> Value {
    let example = |property: &Value| {
        let given = [&property["examples"][0], &property["default"], &property["enum"][0], &property["minimum"]]
            .into_iter()
            .find(|value| !value.is_null());
        given.cloned().unwrap_or_else(|| match property["type"].as_str() {
            Some("integer" | "number") => json!(1),
            Some("boolean") => json!(true),
            Some("array") => json!([]),
            Some("object") => json!({}),
            _ => json!(""),
        })
    };
    let required = schema.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    Value::Object(
        required
            .map(|name| {
                (name.into(), example(schema.get("properties").map_or(&Value::Null, |properties| &properties[name])))
            })
            .collect(),
    )
}

pub fn arguments_in(form: &Fields) -> Result<Map<String, Value>> {
    serde_json::from_str(form.text("arguments").as_deref().unwrap_or("{}"))
        .map_err(|cause| Error::of_field("arguments", format!(" must be a JSON object: {cause}.")))
}

/// Quoted for a POSIX shell, so that a provider's text stays text when it is pasted.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn snippets(visit: &Visit, service: &str, tool: &ToolOffer, arguments: &Value) -> [Block; 2] {
    let call = json!({ "serviceId": service, "tool": tool.name, "arguments": arguments });
    let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "call_service", "arguments": call } });
    let curl = format!(
        "curl {}/mcp \\\n  -H \"Authorization: Bearer $STALLAGE_PAY_TOKEN\" -H 'Content-Type: application/json' \\\n  -d {}",
        visit.site.url(),
        quoted(&message.to_string())
    );
    [
        Block::code(
            "From the command line",
            format!("stallage call {service} {} {}", tool.name, quoted(&arguments.to_string())),
        ),
        Block::code("Over MCP, with curl", curl),
    ]
}

pub async fn service(visit: &Visit) -> Result<Screen> {
    let offer =
        catalog::describe(&visit.caller, &visit.id, ToolChoice { tool: None, cursor: visit.query.text("cursor") })
            .await?;
    let wanted = visit.query.text("tool").or_else(|| offer.tools.first().map(|tool| tool.name.clone()));
    let tool =
        catalog::describe(&visit.caller, &visit.id, ToolChoice { tool: wanted, cursor: None }).await?.tools.remove(0);
    let stats = Block::Stats(vec![
        ("Price of a call", price(&tool)),
        ("Success rate", percent(offer.success_rate)),
        ("Latency", milliseconds(offer.latency_ms)),
        ("Provider", offer.provider.to_string()),
    ]);
    let row = |tool: &ToolOffer| {
        let rise = tool
            .next_price
            .as_ref()
            .map(|next| {
                format!(" Costs {} from {}.", wording::price(next.price, &next.rates), time(&next.effective_at))
            })
            .unwrap_or_default();
        let url = format!("{}?tool={}&cursor={}", visit.path, tool.name, percent_encoded(visit.query.raw("cursor")));
        vec![
            Cell::link(url, &tool.name),
            Cell::Text(shortened(&tool.description, 160) + &rise),
            Cell::number(price(tool)),
        ]
    };
    let tools = Block::table("Tools", &["Name", "What it does", ">Price"], "", offer.tools.iter().map(row))
        .paged(visit, offer.next_cursor.clone());
    let arguments = example_arguments(&tool.input_schema);
    let most = tool.ceiling.unwrap_or(if tool.model.is_some() { tool.price + MODEL_TRY_MAX } else { tool.price });
    let mut fields = vec![
        Field::new("hidden", "price", "The price").value(most),
        Field::new("textarea", "arguments", "Arguments").value(format!("{arguments:#}")),
    ];
    let about = match (most.is_zero(), visit.may(Permission::Build)) {
        (true, _) => "This makes a real call. It is free.".into(),
        (false, true) => {
            format!("This makes a real call, and takes {} from your balance if it gives a result.", price(&tool))
        }
        (false, false) => {
            fields.push(
                Field::new("password", "token", "Pay token").required().hint("Or sign in to pay from your account."),
            );
            format!("This makes a real call, which costs {} if it gives a result.", price(&tool))
        }
    };
    let playground =
        Form::new(&format!("Try {}", tool.name), ("call", "Call"), fields).about(about).on(&tool.name).block();
    let notices = [
        offer.paused.then(|| "This service is paused.".into()),
        offer.trial_calls.map(|calls| format!("Each account's first {calls} calls are free.")),
    ];
    Ok(Screen::new(&*offer.id, &offer.description, notices.iter().flatten().map(|text: &String| Block::notice(text)))
        .and([stats, tools, playground, Block::code("Input schema", format!("{:#}", json_value(&tool.input_schema)))])
        .and(snippets(visit, &offer.id, &tool, &arguments)))
}

/// A member pays with a token that is made for this one call.
async fn tender(visit: &Visit, price: Amount) -> Result<Tender> {
    let jwt = match visit.form.text("token") {
        Some(jwt) => jwt,
        None if !visit.may(Permission::Build) => return Ok(Tender::NOTHING),
        None => {
            let name = Some("Playground".into());
            let services = Some(vec![visit.id.as_str().into()]);
            let one_call = NewToken {
                limit: price,
                per_call: Some(price),
                name,
                services,
                expires_in_seconds: Some(60),
                ..NewToken::default()
            };
            tokens::create(&visit.grant()?, one_call).await?.token
        }
    };
    visit.site.verify_jwt(&jwt).map(Tender::Token)
}

pub async fn try_tool(visit: &Visit, _: &str) -> Result<Done> {
    let price = visit.form.required("price")?;
    let target = Target::Tool {
        name: visit.form.raw("subject").into(),
        arguments: arguments_in(&visit.form)?.into(),
        meta: Map::new(),
    };
    // Wrong arguments are refused before a token is made for them.
    let listing = catalog::visible_listing(&visit.caller, &visit.id).await?;
    let target = Arc::new(target);
    prepare(&target, &listing, Occasion::at(visit.site.now_ms()), &visit.caller.memory).await?;
    let call = Call {
        max_price: Some(price),
        ..Call::new(visit.id.as_str().into(), target, tender(visit, price).await?, visit.caller.memory.clone())
    };
    let mut served = match visit.site.worker.call(call).await {
        Answer::Served(served) => served,
        Answer::Failed(failed) => {
            let Some(reply) = &failed.reply else { return Err(failed.error) };
            return Err(Error::new(failed.error.code, format!("{} {}", failed.error, shortened(&text_of(reply), 500))));
        }
        Answer::Unpaid(challenge) => return Err(challenge.reason),
        Answer::Pending(_) | Answer::Streaming(_) => {
            return Ok(Done::saying(
                "The provider is still working on it. If a result comes, it will show under Charges.",
            ));
        }
    };
    // The page may show only a part of the result, so the whole of it is saved for `stallage charge result`.
    drop(served.guard.take());
    let response = shortened(&text_of(&served.reply), REPLY_SHOWN_CHARS);
    let done = match served.entry.as_ref().and_then(|entry| Some((entry, entry.charge()?))) {
        Some((entry, charge)) => Done::saying(format!("Paid {} USDC as {}.", money(charge.amount), entry.id))
            .showing("Response", response)
            .showing("Receipt", format!("{:#}", json_value(&visit.site.identity.issuer.settlement(entry, charge)))),
        None => Done::saying("That call was free.").showing("Response", response),
    };
    Ok(done.keeping_call(visit))
}

fn text_of(reply: &Reply) -> String {
    match reply {
        Reply::Mcp(result) => format!("{result:#}"),
        Reply::Http(reply) => match (reply.json(), str::from_utf8(&reply.body)) {
            (Some(json), _) => format!("{json:#}"),
            (None, Ok(text)) => text.into(),
            (None, Err(_)) => format!("A file of {} bytes.", reply.body.len()),
        },
    }
}
