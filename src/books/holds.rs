//! Applying a hold's moves to the store. `ledger::hold` says what each move is; this file sees it through a fault.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Books, DeliveryGuard};
use crate::clock::MINUTE_MS;
use crate::error::{Code, Error, Result};
use crate::ids::EntryId;
use crate::ledger::delivery::{self, Copy};
use crate::ledger::hold::{MARGIN_MS, Move};
use crate::ledger::{Batch, Entry, Hold, Outcome};
use crate::metrics::usdc;
use crate::store::{StoreError, StoreResult, Writer};

/// How long a move is retried while the store is away. Within the margin by which a hold outlives its call.
const RETRY_FOR: Duration = Duration::from_millis(MARGIN_MS as u64 * 2 / 3);
const RETRY_EVERY: Duration = Duration::from_millis(100);
/// Longer than any call, so that a waiting repeat's note outlives the call that it waits for.
const WAITING_NOTE_KEPT_MS: i64 = 15 * MINUTE_MS;

/// One thread's way to write holds.
#[derive(Clone)]
pub struct Holds {
    books: Arc<Books>,
    writer: Writer,
}

/// What came of sending one batch until the store answered.
struct Sent {
    /// Nothing if the store never answered.
    outcome: Option<Outcome>,
    /// An earlier attempt may have been applied.
    may_have_run: bool,
}

/// The holds of this replica's streams. The journal does not have them, so they are handed in at a recovery.
#[derive(Default)]
pub(super) struct OpenStreams(Mutex<BTreeMap<EntryId, Hold>>);

impl OpenStreams {
    pub fn holds(&self) -> Vec<Hold> {
        self.0.lock().values().cloned().collect()
    }
}

/// While this lives, a recovery keeps the stream's hold.
pub struct OpenStream {
    streams: Arc<OpenStreams>,
    id: EntryId,
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.streams.0.lock().remove(&self.id);
    }
}

pub fn unconfirmed(charge: &EntryId) -> Error {
    let message = format!(
        "The hub cannot yet tell whether this call was charged. Repeat it with the same idempotency key or payment, which \
         never charges twice, or look it up at /v1/charges/{charge}."
    );
    Error::new(Code::OutcomeUnknown, message).with("chargeId", charge).retry_after_ms(2000)
}

fn store_is_away() -> Error {
    StoreError::Unreachable(String::new()).into()
}

impl Holds {
    /// Its writes run on the calling thread.
    pub fn new(books: Arc<Books>) -> Self {
        Self { writer: books.store.writer(), books }
    }

    pub fn books(&self) -> &Books {
        &self.books
    }

    /// Sends the batch that opens a hold. It is not retried, so that a call is refused quickly while the store is away.
    pub async fn open(&self, batch: Batch) -> StoreResult<Outcome> {
        self.writer.apply(batch).await
    }

    async fn send(&self, batch: impl Fn() -> Batch) -> Sent {
        let started = Instant::now();
        let mut may_have_run = false;
        loop {
            match self.writer.apply(batch()).await {
                Ok(outcome) => return Sent { outcome: Some(outcome), may_have_run },
                Err(failure) => may_have_run |= matches!(failure, StoreError::Unknown(_)),
            }
            if started.elapsed() >= RETRY_FOR {
                return Sent { outcome: None, may_have_run };
            }
            tokio::time::sleep(RETRY_EVERY).await;
        }
    }

    /// Gives the hold after the move, or nothing if it was no longer as the move requires.
    pub async fn advance(&self, next: Move) -> Result<Option<Hold>> {
        let outcome = self.send(|| next.batch.clone()).await.outcome.ok_or_else(store_is_away)?;
        Ok(next.has_happened(&outcome).then_some(next.next))
    }

    /// Applies a batch that ends a hold, or that stores something for it. False if its guard failed.
    pub async fn apply(&self, batch: Batch) -> Result<bool> {
        Ok(self.send(|| batch.clone()).await.outcome.ok_or_else(store_is_away)?.is_applied())
    }

    pub async fn release(&self, hold: &Hold, cause: &Error) -> Result<bool> {
        self.apply(hold.release(cause, self.books.now_ms())).await
    }

    /// Charges `entry`, which has no result to deliver.
    pub async fn capture(&self, hold: &Hold, entry: &Entry) -> Result<()> {
        let sent = self.send(|| hold.capture(entry)).await;
        self.conclude_capture(entry, sent).await
    }

    /// Charges `entry`, and stores its result with it. `reply` is as `Reply::to_stored` wrote it.
    pub async fn capture_result(&self, hold: &Hold, entry: &Entry, reply: Bytes) -> Result<DeliveryGuard> {
        let outbox = &self.books.outbox;
        let batch = |copy| {
            let mut batch = hold.capture(entry);
            delivery::add_result(&mut batch, entry, &reply, copy);
            batch
        };
        let mut copy = outbox.plan(entry, &reply);
        let mut sent = self.send(|| batch(copy)).await;
        // The hold's own guard comes first, so any other refusal is for lack of room.
        if copy == Copy::Apart && matches!(sent.outcome, Some(Outcome::Refused { op: 1.., .. })) {
            outbox.unplan(entry);
            copy = Copy::Nowhere;
            let Sent { outcome, may_have_run } = self.send(|| batch(copy)).await;
            sent = Sent { outcome, may_have_run: may_have_run || sent.may_have_run };
        }
        if let Err(failure) = self.conclude_capture(entry, sent).await {
            outbox.unplan(entry);
            // The buyer is told to look the charge up, so if there is one, its result must be there too.
            if failure.code == Code::OutcomeUnknown {
                drop(outbox.guard(entry, reply));
            }
            return Err(failure);
        }
        Ok(outbox.guard_marked(entry, reply, copy))
    }

    /// Charges `entry`, whose result has been lost. It gets a mark with no copy, which leads to a refund.
    pub async fn capture_lost_result(&self, hold: &Hold, entry: &Entry) -> Result<()> {
        let batch = || {
            let mut batch = hold.capture(entry);
            delivery::add_result(&mut batch, entry, &[], Copy::InMark);
            batch
        };
        self.conclude_capture(entry, self.send(batch).await).await
    }

    async fn conclude_capture(&self, entry: &Entry, Sent { outcome, may_have_run }: Sent) -> Result<()> {
        match outcome {
            Some(Outcome::Applied(_)) => {}
            None if may_have_run => return Err(unconfirmed(&entry.id)),
            // The hold is gone. Only the journal can tell our own earlier attempt from an expiry.
            Some(_) if may_have_run && Box::pin(self.is_journaled(&entry.id)).await? => {}
            _ => {
                let message = "The ledger could not record the call, so its result is withheld. Try again.";
                return Err(Error::uncharged(Code::Unavailable, message).retry_after_ms(1000));
            }
        }
        if let Some(charge) = entry.charge() {
            self.books.metrics.charged_usdc.inc_by(usdc(charge.amount));
            self.books.metrics.fees_usdc.inc_by(usdc(charge.fee));
        }
        Ok(())
    }

    async fn is_journaled(&self, id: &EntryId) -> Result<bool> {
        Ok(self.books.entry(id).await.map_err(|_| unconfirmed(id))?.is_some())
    }

    /// Money may move outside the ledger only after this. A recovery may have dropped the intent, so the hold is read
    /// back once the archive has caught up.
    pub async fn confirm_intent(&self, hold: &Hold) -> Result<()> {
        self.books.flush().await?;
        let stored = self.books.hold(&hold.id).await?;
        if stored.is_none_or(|stored| stored.stage() != hold.stage()) {
            let message = "The ledger lost this call before any money moved. Send it again.";
            return Err(Error::uncharged(Code::Unavailable, message));
        }
        Ok(())
    }

    pub fn keep_through_recovery(&self, stream: &Hold) -> OpenStream {
        let streams = self.books.streams.clone();
        streams.0.lock().insert(stream.id.clone(), stream.clone());
        OpenStream { streams, id: stream.id.clone() }
    }

    /// Keeps the call's reply from being dropped before this repeat has read it.
    pub async fn note_waiting_repeat(&self, hold: &EntryId) {
        let _ =
            self.writer.apply(delivery::note_waiting_repeat(hold, self.books.now_ms() + WAITING_NOTE_KEPT_MS)).await;
    }
}
