//! One call, from top to bottom.

use std::pin::pin;
use std::rc::Rc;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::admission::{self, Admitted};
use super::context::WorkerContext;
use super::retry::HangUpWatch;
use super::stream::{self, Pump};
use super::types::{Answer, Call};
use super::verdict::{self, Verdict};
use super::{auto_pay, ending, pending};
use crate::actors::Ticket;
use crate::error::Result;
use crate::ids::{EntryId, EntryKind};

/// An answer, and for a stream the work that goes on after the answer has been given.
async fn serve<'a>(
    context: &'a WorkerContext,
    call: &'a Call,
    id: &EntryId,
    watch: &HangUpWatch<'_>,
) -> Result<(Answer, Option<Box<Pump<'a>>>)> {
    // Find the tool, check the arguments and the payment, and hold the price. A repeat ends here.
    let mut sale = match admission::admit(context, call, id, watch).await? {
        Admitted::Held(sale) => sale,
        Admitted::Answered(answer) => return Ok((answer, None)),
    };

    // From here on, every way out ends the hold, or leaves it in a stage that says what happens next.
    if let Err(refusal) = sale.verify_payment().await {
        return Ok((Box::pin(ending::fail(sale, refusal.into())).await, None));
    }
    let invoked = match sale.quote.auto_pay_max {
        Some(_) => Box::pin(auto_pay::pay_and_invoke(&mut sale)).await,
        None => sale.invoke().await,
    };

    let answer = match verdict::of(invoked, &sale.quote, &call.memory).await {
        // The result is released only once the charge is recorded.
        Verdict::Result(reply, bill) => ending::charge(sale, reply, bill).await?,
        Verdict::Stream(arriving) => return Box::pin(stream::begin(sale, arriving)).await,
        Verdict::Pending(job) => Box::pin(pending::keep_waiting(sale, job)).await?,
        Verdict::Failure(failed) if pending::outlives(&sale, &failed) => {
            Box::pin(pending::keep_waiting(sale, verdict::PendingJob::after(&failed))).await?
        }
        Verdict::Failure(failed) => Box::pin(ending::fail(sale, *failed)).await,
    };
    Ok((answer, None))
}

/// Runs a call to its end, whether or not anyone still waits for it. Then counts it and logs it.
pub(super) async fn run(
    context: Rc<WorkerContext>,
    call: Box<Call>,
    _ticket: Ticket,
    waiting: oneshot::Sender<Answer>,
) {
    let started = Instant::now();
    let metrics = &context.metrics;
    let id = EntryId::new(EntryKind::Charge, context.now_ms());
    let watch = HangUpWatch::new(&context, &call);
    let served = watch.during(pin!(serve(&context, &call, &id, &watch))).await;
    let (mut answer, pump) = served.unwrap_or_else(|error| (error.into(), None));
    watch.hand_over(&mut answer);
    if let Answer::Served(served) = &mut answer
        && let Some(guard) = &mut served.guard
    {
        guard.count_against(&call.memory);
    }
    let mut outcome = answer.outcome();
    let entry = if let Answer::Served(served) = &answer { served.entry.as_ref() } else { None };
    let mut amount = entry.and_then(|entry| Some(entry.charge()?.amount));
    let charge = entry.map_or(&id, |entry| &entry.id).clone();
    metrics.call_seconds.observe(started.elapsed().as_secs_f64());
    // If the buyer has left, the answer is dropped here, and its guard saves the result.
    drop(waiting.send(answer));
    if let Some(pump) = pump {
        match Box::pin(pump.run()).await {
            Ok(charged) => amount = Some(charged),
            Err(error) => outcome = error.code.name(),
        }
    }
    metrics.calls.with_label_values(&[outcome]).inc();
    tracing::info!(
        charge = &*charge,
        outcome,
        buyer = call.tender.token().map_or("", |claims| &*claims.sub),
        service = call.service.get(..64).unwrap_or(&call.service),
        micros = amount.unwrap_or_default().micros(),
        ms = started.elapsed().as_millis() as u64,
        traceparent = call.traceparent.as_deref(),
        "call"
    );
}
