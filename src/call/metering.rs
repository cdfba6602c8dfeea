//! What a reply is worth, once it has been read: a bill, or nothing because it is an error or has no count.

use http::HeaderMap;
use serde_json::Value;

use super::context::WorkerContext;
use super::quote::Quote;
use super::types::Failed;
use crate::books::MissingCount;
use crate::catalog::meter::Meter;
use crate::catalog::reading::{Reader, Reading};
use crate::catalog::terms::Bill;
use crate::clock::rfc3339;
use crate::error::{Code, Error, Fact};
use crate::json::json_bytes;
use crate::text::shortened;
use crate::upstream::Reply;

/// A longer reply may hold much of a result beside its error.
pub(super) const ERROR_SHOWN_MAX_BYTES: usize = 4 << 10;

/// A tool's result holds its documents in up to three places. Each meter takes its count from the first that has one.
pub(super) fn read_tool_result(quote: &Quote, result: &Value) -> Reading {
    let plan = quote.plan();
    if plan.is_empty() {
        return Reading::default();
    }
    let read = |document: &[u8]| Reader::whole(plan.clone(), &HeaderMap::new(), document);
    let texts: Vec<_> =
        result["content"].as_array().into_iter().flatten().filter_map(|it| it["text"].as_str()).collect();
    let mut readings = vec![read(&json_bytes(result)), read(&json_bytes(&result["structuredContent"]))];
    let of_text = read(texts.join("\n").as_bytes());
    readings.push(Reading { error: of_text.error.filter(|_| result["structuredContent"].is_null()), ..of_text });
    let counts = std::array::from_fn(|meter| readings.iter().find_map(|reading| reading.counts[meter]));
    Reading { counts, error: readings.into_iter().find_map(|reading| reading.error) }
}

/// The bill for a reply that the buyer has seen nothing of yet.
pub(super) fn bill(quote: &Quote, reading: &Reading, reply: &Reply) -> Result<Bill, Box<Failed>> {
    if let Some(sign) = &reading.error {
        let is_withheld = quote.terms.pricing.reads_reply() && reply.to_stored().len() > ERROR_SHOWN_MAX_BYTES;
        let withheld = is_withheld.then(|| reply.clone());
        let reply = (!is_withheld).then(|| reply.clone());
        return Err(Box::new(Failed { reply, withheld, ..reported_error(sign).into() }));
    }
    if quote.terms.lacks_count(&reading.counts) {
        let message = format!("{} Until then, its replies are withheld.", what_is_missing(quote));
        let error = Error::uncharged(Code::UpstreamError, message).because(Fact::CountIsMissing);
        return Err(Box::new(Failed { withheld: Some(reply.clone()), ..error.into() }));
    }
    Ok(quote.terms.bill(&reading.counts))
}

pub(super) fn reported_error(sign: &str) -> Error {
    let message =
        format!("The provider's reply has {sign}, so it is no result. Correct the call, or choose another service.");
    Error::uncharged(Code::UpstreamError, message)
}

fn what_is_missing(quote: &Quote) -> String {
    if quote.terms.model.is_some() {
        return "The model server reported no full `usage`, which its provider must turn on.".into();
    }
    let places: Vec<_> = quote.terms.pricing.meters.iter().flat_map(Meter::places).collect();
    format!(
        "The reply has no count at `{}`. Its provider must mend the meter, add the right place to `also`, or use `fixed` \
         for the field that asks for the count.",
        shortened(&places.join("` or `"), 500)
    )
}

/// The call does not wait for it.
pub(super) fn tell_provider(context: &WorkerContext, quote: &Quote) {
    let missing = MissingCount {
        service_id: quote.listing.id().clone(),
        version: quote.listing.revision.version.number,
        tool: quote.spec().name.clone(),
        message: what_is_missing(quote),
        at: rfc3339(context.now_ms()),
    };
    let books = context.books.clone();
    context.shutdown.in_flight.spawn_local(async move { books.report_missing_count(missing).await });
}
