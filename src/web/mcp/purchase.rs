//! From a paid tool's arguments to the call that the worker takes.

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::definitions::{CallArguments, small_value};
use super::visitor::{SERVICE_PREFIX, Visitor};
use crate::call::Call;
use crate::catalog::request::Target;
use crate::catalog::style;
use crate::error::{Code, Error, Result};
use crate::payment::Tender;
use crate::upstream::is_reserved_meta;
use crate::web::request;
use crate::web::site::Site;
use crate::x402::meta;

pub fn call(visitor: &Visitor, mut wanted: CallArguments, mut passed: Map<String, Value>) -> Result<Call> {
    let mut take = |key: &str| passed.shift_remove(key).filter(|value| !value.is_null());
    let payment = take(meta::PAYMENT);
    let sign_in = take(meta::SIGN_IN).and_then(|proof| Some(proof.as_str()?.to_owned()));
    let traceparent = request::traceparent(passed.get("traceparent").and_then(Value::as_str));
    passed.retain(|key, _| !is_reserved_meta(key));
    let target = target(&visitor.site, &mut wanted, passed)?;
    let tender = visitor.claims.clone().map_or(Tender::X402 { payment, sign_in }, Tender::Token);
    Ok(Call {
        idempotency_key: wanted.idempotency_key.or_else(|| visitor.idempotency_key.clone()),
        max_price: wanted.max_price,
        resource_path: visitor
            .service
            .as_ref()
            .map_or_else(|| "/mcp".into(), |service| [SERVICE_PREFIX, service].concat()),
        traceparent: traceparent.or_else(|| visitor.traceparent.clone()),
        ..Call::new(wanted.service_id, target, tender, visitor.memory.clone())
    })
}

fn target(site: &Site, wanted: &mut CallArguments, meta: Map<String, Value>) -> Result<Target> {
    let only_tool =
        || match site.catalog().get(&wanted.service_id).as_ref().map(|listing| &listing.manifest().tools[..]) {
            Some([only]) => only.name.clone(),
            _ => String::new(),
        };
    match (wanted.tool.take(), wanted.arguments.take(), wanted.path.take(), wanted.body.take()) {
        (name, arguments, None, None) => Ok(Target::Tool {
            name: name.unwrap_or_else(only_tool),
            arguments: arguments.map_or_else(|| Map::new().into(), Into::into),
            meta,
        }),
        (None, None, Some(path), body) => route(wanted.method.as_deref(), path, body),
        _ => Err(Error::uncharged(
            Code::InvalidArguments,
            "Give either `tool` and `arguments`, or `path`, `method` and `body`.",
        )),
    }
}

/// A method that takes no body gets the body's fields in its query.
fn route(method: Option<&str>, mut path: String, mut body: Option<Box<RawValue>>) -> Result<Target> {
    let method = method.unwrap_or(if body.is_some() { "POST" } else { "GET" }).to_ascii_uppercase();
    if !path.starts_with('/') {
        path.insert(0, '/');
    }
    let in_query = body.take_if(|body| body.get().starts_with('{') && ["GET", "HEAD"].contains(&method.as_str()));
    if let Some(Value::Object(fields)) = in_query.as_deref().map(small_value).transpose()? {
        let mut pairs = Vec::new();
        let mut budget = style::PairBudget::default();
        for (name, value) in &fields {
            budget.spend(name.len(), value)?;
            style::pairs(name, value, &Default::default(), &mut pairs);
        }
        if !pairs.is_empty() {
            path =
                [path.as_str(), if path.contains('?') { "&" } else { "?" }, &style::query_string(&pairs, "&")].concat();
        }
    }
    let headers = body.iter().map(|_| ("content-type".into(), "application/json".into())).collect();
    Ok(Target::Route {
        method,
        path,
        headers,
        body: body.map(|body| String::from(Box::<str>::from(body)).into()).unwrap_or_default(),
    })
}
