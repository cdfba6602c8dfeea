//! A retry with no key is not a purchase. `ledger::abandoned` says how it finds the call that its buyer gave up on.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};

use super::context::WorkerContext;
use super::repeat::{self, FirstOutcome, Patience};
use super::types::{Answer, Call};
use crate::books::unconfirmed;
use crate::error::{Code, Result};
use crate::ids::{Account, EntryId};
use crate::ledger::abandoned::Abandoned;
use crate::ledger::hold::Stage;

/// Lists a call as abandoned, once, as soon as it is clear that its buyer will not get the answer.
pub(super) struct HangUpWatch<'a> {
    context: &'a WorkerContext,
    call: &'a Call,
    unlisted: RefCell<Option<Abandoned>>,
}

impl<'a> HangUpWatch<'a> {
    pub fn new(context: &'a WorkerContext, call: &'a Call) -> Self {
        Self { context, call, unlisted: RefCell::default() }
    }

    /// Says which hold the buyer is waiting for: its own, or the one that it has joined.
    pub fn follow(&self, awaited: Option<Abandoned>) {
        self.unlisted.replace(awaited);
    }

    fn list(&self) {
        let Some(call) = self.unlisted.take() else { return };
        let books = self.context.books.clone();
        self.context.shutdown.in_flight.spawn_local(async move { books.list_abandoned(&call).await });
    }

    pub async fn during<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        let mut hang_up = pin!(self.call.hung_up.wait());
        poll_fn(|task| {
            let polled = work.as_mut().poll(task);
            let is_followed = self.unlisted.borrow().is_some();
            if is_followed && (self.call.hung_up.get() || hang_up.as_mut().poll(task).is_ready()) {
                self.list();
            }
            polled
        })
        .await
    }

    /// The buyer may still miss the result, or be told to ask again.
    pub fn hand_over(&self, answer: &mut Answer) {
        match answer {
            Answer::Served(served) => {
                if let Some((guard, call)) = served.guard.as_mut().zip(self.unlisted.take()) {
                    guard.keep_for_retry(call);
                }
            }
            Answer::Failed(failed)
                if matches!(failed.error.code, Code::OutcomeUnknown | Code::CallInProgress)
                    || failed.entry.is_some() && failed.error.is_retryable() =>
            {
                self.list();
            }
            _ => {}
        }
    }
}

/// What became of an abandoned call.
pub(super) enum Joined {
    Result(Box<FirstOutcome>),
    /// It left a job, whose key is the hold's id.
    Pending,
    /// It ended with nothing to give.
    Nothing,
}

pub(super) async fn join(context: &WorkerContext, id: &EntryId, buyer: &Account, timeout_ms: u32) -> Result<Joined> {
    let mut patience = Patience::new(context, timeout_ms);
    loop {
        let hold = context.books.hold(id).await.map_err(|_| unconfirmed(id))?;
        match hold {
            Some(hold) if matches!(hold.stage(), Stage::Pending(_)) => return Ok(Joined::Pending),
            Some(hold) => patience.wait_for(&hold).await?,
            None => match repeat::first_outcome(context, id, buyer).await {
                Err(busy) if busy.code == Code::CallInProgress => patience.pause(id).await?,
                first => {
                    let first = first?.filter(|first| first.has_reply());
                    return Ok(first.map_or(Joined::Nothing, Joined::Result));
                }
            },
        }
    }
}
