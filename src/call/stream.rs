//! Passes a reply on as it arrives, in constant memory, and charges for what was delivered.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::sale::Sale;
use super::types::{Answer, Streaming};
use super::verdict::Arriving;
use super::{ending, metering};
use crate::books::{Holds, OpenStream};
use crate::catalog::model::UsageChunkFilter;
use crate::catalog::reading::{Reader, Reading};
use crate::clock::{DAY_MS, MINUTE_MS};
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ledger::hold::STREAM_LEASE_MS;
use crate::ledger::{Batch, Hold, Key, Op, keys};
use crate::money::Amount;
use crate::upstream::{HttpReply, REPLY_MAX_BYTES, Reply};

const STREAM_MAX: Duration = Duration::from_secs(600);
const RENEW_LEASE_EVERY: Duration = Duration::from_millis(STREAM_LEASE_MS as u64 * 3 / 10);
/// A buyer who reads nothing for this long has left.
const UNREAD_MAX: Duration = Duration::from_secs(60);
/// A keyed stream up to this size is kept for repeats.
const KEPT_MAX_BYTES: usize = 1 << 20;
/// A piece is in the provider's connection, in the queue and in the buyer's connection at once.
const STREAM_COPIES: usize = 3;
/// After a metered stream that ended with no count, that buyer gets the service's streams only once they are whole, and
/// so pays for each or sees nothing. That lasts this long, or until the service changes.
const UNCOUNTED_GATHERS_FOR_MS: i64 = DAY_MS;
/// The same, after one that broke off. That is seldom the buyer's doing.
const BROKEN_GATHERS_FOR_MS: i64 = 30 * MINUTE_MS;

/// The work of a stream whose head has been answered.
pub(super) struct Pump<'a> {
    flow: Flow<'a>,
    /// Room for an error, so that a stream that is cut short never looks whole, however slowly the buyer reads.
    last_word: mpsc::OwnedPermit<Result<Bytes>>,
}

struct Flow<'a> {
    sale: Box<Sale<'a>>,
    arriving: Arriving,
    head: HttpReply,
    reader: Reader,
    /// Nothing once the buyer has left. The rest is then read if all of it can be kept, for the buyer's repeat.
    buyer: Option<mpsc::Sender<Result<Bytes>>>,
    /// Set if the buyer left after the stream had begun.
    left: Option<Left>,
    bytes_passed: u64,
    hash: aws_lc_rs::digest::Context,
    /// All of it so far, if a repeat may want it, until that is too much to keep.
    copy: Option<Vec<u8>>,
    _open: OpenStream,
}

/// What a buyer had been sent when it left. That is what it pays for, unless the whole reply can be kept.
struct Left {
    at: Instant,
    bytes_passed: u64,
    hash: Digest,
}

#[derive(PartialEq)]
enum End {
    Whole,
    BuyerLeft,
    Cut,
}

fn cut_off() -> Error {
    Error::uncharged(Code::UpstreamError, "The provider's reply was cut off. Try again.")
}

fn uncounted_stream(sale: &Sale<'_>) -> Key {
    keys::uncounted_stream(&sale.hold.buyer, &sale.call.service, sale.charge.version)
}

/// Moves the hold to its streaming stage. False if this buyer may not have the reply before it has been counted.
async fn start(sale: &mut Sale<'_>) -> Result<bool> {
    let mut start = sale.hold.start_stream(sale.context.now_ms())?;
    if !sale.quote.terms.pricing.reads_reply() {
        return sale.advance(start).await.map(|()| true);
    }
    start.batch.ops.push(Op::Absent(uncounted_stream(sale)));
    if let Some(streaming) = sale.context.holds.advance(start).await? {
        sale.hold = streaming;
        return Ok(true);
    }
    sale.advance(sale.hold.start_stream(sale.context.now_ms())?).await.map(|()| false)
}

pub(super) async fn begin(mut sale: Box<Sale<'_>>, arriving: Arriving) -> Result<(Answer, Option<Box<Pump<'_>>>)> {
    let must_gather = !start(&mut sale).await? || sale.call.hung_up.get();
    let has_key = !sale.hold.idempotency_keys().is_empty();
    let mut flow = Flow {
        head: HttpReply::new(
            arriving.start.status,
            &arriving.start.headers,
            Bytes::new(),
            &sale.quote.listing.redactor,
        ),
        reader: Reader::new(sale.quote.plan(), &arriving.start.headers),
        _open: sale.context.holds.keep_through_recovery(&sale.hold),
        sale,
        arriving,
        buyer: None,
        left: None,
        bytes_passed: 0,
        hash: Digest::hasher(),
        copy: (has_key || must_gather).then(Vec::new),
    };
    if must_gather {
        return Ok((flow.gather().await?, None));
    }
    let (buyer, body) = mpsc::channel(2);
    let last_word = buyer.clone().try_reserve_owned().map_err(Error::internal)?;
    flow.buyer = Some(buyer);
    let answer =
        Answer::Streaming(Box::new(Streaming { head: flow.head.clone(), charge: flow.sale.hold.id.clone(), body }));
    Ok((answer, Some(Box::new(Pump { flow, last_word }))))
}

impl Pump<'_> {
    /// Returns what was charged. The stream ends whole only if that has been recorded.
    pub async fn run(self: Box<Self>) -> Result<Amount> {
        let Self { mut flow, last_word } = *self;
        let end = flow.run().await;
        let was_passed_whole = end == End::Whole && flow.left.is_none();
        let reading = flow.reader.finish();
        flow.guard_against_repeat(&end, &reading).await;
        let charged = flow.charge(&end, &reading).await;
        // A reply that reports an error ends as it came, so that the buyer can read the error.
        if !was_passed_whole || charged.is_err() && reading.error.is_none() {
            last_word.send(Err(cut_off()));
        }
        charged
    }
}

/// Renews the hold's lease. It returns only if the hold is lost.
async fn keep_lease(holds: &Holds, hold: &Hold) {
    let mut renewed_at = Instant::now();
    loop {
        sleep_until(renewed_at + RENEW_LEASE_EVERY).await;
        renewed_at = Instant::now();
        let Ok(renewal) = hold.renew_stream(holds.books().now_ms()) else { return };
        if let Ok(None) = holds.advance(renewal).await {
            return;
        }
    }
}

impl Flow<'_> {
    async fn run(&mut self) -> End {
        let context = self.sale.context;
        let hold = self.sale.hold.clone();
        tokio::select! {
            biased;
            () = context.shutdown.cut_streams.cancelled() => End::Cut,
            () = sleep(STREAM_MAX) => End::Cut,
            () = keep_lease(&context.holds, &hold) => End::Cut,
            end = self.pass_all() => end,
        }
    }

    /// Reads the stream to its end, and answers with it as one result.
    async fn gather(mut self) -> Result<Answer> {
        let end = self.run().await;
        let Some(body) = self.copy.take().filter(|_| end == End::Whole) else {
            return Err(self.release(cut_off()).await);
        };
        let reply = Reply::Http(self.head.clone().with_body(body.into()));
        match metering::bill(&self.sale.quote, &self.reader.finish(), &reply) {
            Ok(bill) => ending::charge(self.sale, reply, bill).await,
            Err(failed) => Ok(ending::fail(self.sale, *failed).await),
        }
    }

    async fn release(&self, cause: Error) -> Error {
        let context = self.sale.context;
        let _ = context.holds.apply(self.sale.hold.abandon_stream(&cause, context.now_ms())).await;
        cause
    }

    /// What has gone out cannot be withheld. If it could not be charged in full, the same cannot happen again.
    async fn guard_against_repeat(&self, end: &End, reading: &Reading) {
        let context = self.sale.context;
        let terms = &self.sale.quote.terms;
        let sent_bytes = self.left.as_ref().map_or(self.bytes_passed, |left| left.bytes_passed);
        let is_only_an_error = reading.error.is_some() && sent_bytes <= metering::ERROR_SHOWN_MAX_BYTES as u64;
        if !terms.pricing.reads_reply()
            || sent_bytes == 0
            || is_only_an_error
            || context.shutdown.cut_streams.is_cancelled()
        {
            return;
        }
        let for_ms = if reading.error.is_some() || *end == End::Cut && self.sale.quote.plan().counts_in_body() {
            BROKEN_GATHERS_FOR_MS
        } else if terms.lacks_count(&reading.counts) {
            metering::tell_provider(context, &self.sale.quote);
            UNCOUNTED_GATHERS_FOR_MS
        } else {
            return;
        };
        let note = Op::Put(uncounted_stream(&self.sale), Bytes::from_static(b"1"), context.now_ms() + for_ms);
        let _ = context.holds.apply(Batch::of([note])).await;
    }

    async fn charge(mut self, end: &End, reading: &Reading) -> Result<Amount> {
        let context = self.sale.context;
        self.arriving.place = None;
        if self.sale.payment.is_none() {
            return context.holds.apply(self.sale.hold.finish_unpaid()).await.map(|_| Amount::ZERO);
        }
        let is_undelivered = self.left.is_some() || self.sale.call.hung_up.get();
        let (bytes_passed, hash) = match self.left.take().filter(|_| *end != End::Whole) {
            Some(left) => (left.bytes_passed, left.hash),
            None => (self.bytes_passed, self.hash.clone().into()),
        };
        if *end != End::Whole && bytes_passed == 0 {
            return Err(self.release(cut_off()).await);
        }
        if let Some(sign) = &reading.error {
            return Err(self.release(metering::reported_error(sign)).await);
        }
        // A file costs the share of it that arrived. A stream of unknown length costs its base and the use reported.
        let mut bill = self.sale.quote.terms.bill(&reading.counts);
        let has_final_count = self.sale.quote.plan().counts_in_body() && *end == End::BuyerLeft;
        if let Some(length) = self.declared_length().filter(|_| *end != End::Whole && !has_final_count) {
            bill.price = bill.price.scale(bytes_passed.min(length), length);
        }
        let charge = self.sale.charge_for(bill, hash);
        let amount = charge.amount;
        let entry = self.sale.entry(charge);
        let Some(body) = self.copy.filter(|_| *end == End::Whole) else {
            return context.holds.capture(&self.sale.hold, &entry).await.map(|()| amount);
        };
        let stored = Reply::Http(self.head.with_body(body.into())).to_stored();
        let guard = context.holds.capture_result(&self.sale.hold, &entry, stored).await?;
        // A guard that is not confirmed saves the reply.
        if !is_undelivered {
            guard.confirm();
        }
        Ok(amount)
    }

    fn declared_length(&self) -> Option<u64> {
        self.arriving.start.headers.get("content-length")?.to_str().ok()?.parse().ok()
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.sale.quote.timeout_ms().into())
    }

    async fn pass_all(&mut self) -> End {
        let listing = self.sale.quote.listing.clone();
        let counts_in_body = self.sale.quote.plan().counts_in_body();
        let mut filter = self.sale.quote.terms.hides_usage().then(UsageChunkFilter::default);
        let silence_max = self.timeout();
        let mut piece = std::mem::take(&mut self.arriving.start.body);
        // The end of a piece is held back while it could be the start of the provider's secret.
        let mut held_back = Bytes::new();
        let mut is_wanted = true;
        let call = self.sale.call;
        let mut room = call.memory.growing(STREAM_COPIES);
        loop {
            let kept_bytes = self.copy.as_ref().map_or(0, Vec::len);
            if room.cover(kept_bytes + piece.len()).await.is_err() {
                return End::Cut;
            }
            self.reader.push(&piece);
            if let Some(filter) = &mut filter {
                piece = filter.push(&piece);
            }
            is_wanted = is_wanted && self.pass(listing.redactor.piece(&mut held_back, piece)).await;
            // The count usually comes last, so a buyer cannot escape it by leaving just before.
            let owes_a_count = counts_in_body && self.left.as_ref().is_some_and(|left| left.bytes_passed > 0);
            if !is_wanted && !owes_a_count {
                return End::BuyerLeft;
            }
            piece = match timeout(silence_max, self.arriving.rest.chunk()).await {
                Ok(Ok(Some(piece))) => piece,
                Ok(Ok(None)) => break,
                _ => return End::Cut,
            };
        }
        let last = listing.redactor.piece(&mut held_back, filter.map(UsageChunkFilter::finish).unwrap_or_default());
        if is_wanted && self.pass(last).await && self.pass(held_back).await { End::Whole } else { End::BuyerLeft }
    }

    /// False once no one can get the rest.
    async fn pass(&mut self, piece: Bytes) -> bool {
        if let Some(buyer) = self.buyer.as_ref().filter(|_| !piece.is_empty())
            && buyer.send_timeout(Ok(piece.clone()), UNREAD_MAX).await.is_err()
        {
            self.buyer = None;
            let hash = self.hash.clone().into();
            self.left = Some(Left { at: Instant::now(), bytes_passed: self.bytes_passed, hash });
        }
        // A stream may never end, so one whose buyer has left is given only the tool's timeout.
        let has_run_on = self.left.as_ref().is_some_and(|left| left.at.elapsed() > self.timeout());
        if has_run_on || self.declared_length().is_some_and(|length| length > REPLY_MAX_BYTES as u64) {
            self.copy = None;
        }
        self.bytes_passed += piece.len() as u64;
        self.hash.update(&piece);
        let copy_max_bytes = if self.buyer.is_some() { KEPT_MAX_BYTES } else { REPLY_MAX_BYTES };
        self.copy.take_if(|copy| copy.len() + piece.len() > copy_max_bytes);
        if let Some(copy) = &mut self.copy {
            copy.extend_from_slice(&piece);
        }
        self.buyer.is_some() || self.copy.is_some()
    }
}
