//! Passes a reply on as it arrives, in constant memory, and charges for what was delivered.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::ending;
use super::sale::Sale;
use super::types::{Answer, Streaming};
use super::verdict::Arriving;
use crate::books::{Holds, OpenStream};
use crate::catalog::pricing::{Pricing, Usage};
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ledger::Hold;
use crate::ledger::hold::STREAM_LEASE_MS;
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
/// A longer line is not read for a meter's count.
const LINE_MAX_BYTES: usize = 1 << 20;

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

pub(super) async fn begin(mut sale: Box<Sale<'_>>, arriving: Arriving) -> Result<(Answer, Option<Box<Pump<'_>>>)> {
    sale.advance(sale.hold.start_stream(sale.context.now_ms())?).await?;
    let has_key = !sale.hold.idempotency_keys().is_empty();
    let has_buyer_left = sale.call.hung_up.get();
    let mut flow = Flow {
        head: HttpReply::new(
            arriving.start.status,
            &arriving.start.headers,
            Bytes::new(),
            &sale.quote.listing.redactor,
        ),
        _open: sale.context.holds.keep_through_recovery(&sale.hold),
        sale,
        arriving,
        buyer: None,
        left: None,
        bytes_passed: 0,
        hash: Digest::hasher(),
        copy: (has_key || has_buyer_left).then(Vec::new),
    };
    if has_buyer_left {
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
        let charged = flow.charge(&end).await;
        if !was_passed_whole || charged.is_err() {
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
        match self.copy.take().filter(|_| end == End::Whole) {
            Some(body) => {
                ending::charge(self.sale, Reply::Http(self.head.with_body(body.into())), &self.arriving.usage).await
            }
            None => Err(self.release().await),
        }
    }

    async fn release(&self) -> Error {
        let context = self.sale.context;
        let _ = context.holds.apply(self.sale.hold.abandon_stream(&cut_off(), context.now_ms())).await;
        cut_off()
    }

    async fn charge(mut self, end: &End) -> Result<Amount> {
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
            return Err(self.release().await);
        }
        // A file costs the share of it that arrived. A stream of unknown length costs its base and the use reported.
        let price = self.sale.quote.pricing.price(&self.arriving.usage);
        let price = match self.declared_length().filter(|_| *end != End::Whole) {
            Some(length) => price.scale(bytes_passed.min(length), length),
            None => price,
        };
        let charge = self.sale.charge_for(price, hash);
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
        let pricing = self.sale.quote.pricing.clone();
        let silence_max = self.timeout();
        let mut piece = std::mem::take(&mut self.arriving.start.body);
        // The end of a piece is held back while it could be the start of the provider's secret.
        let mut held_back = Bytes::new();
        let mut unfinished_line = Vec::new();
        let mut is_wanted = true;
        let call = self.sale.call;
        let mut room = call.memory.growing(STREAM_COPIES);
        loop {
            let kept_bytes = self.copy.as_ref().map_or(0, Vec::len) + unfinished_line.len();
            if room.cover(kept_bytes + piece.len()).await.is_err() {
                return End::Cut;
            }
            if pricing.reads_body() {
                read_counts(&pricing, &mut unfinished_line, &piece, &mut self.arriving.usage);
            }
            is_wanted = is_wanted && self.pass(listing.redactor.piece(&mut held_back, piece)).await;
            // The count usually comes last, so a buyer cannot escape it by leaving just before.
            let owes_a_count = pricing.reads_body() && self.left.as_ref().is_some_and(|left| left.bytes_passed > 0);
            if !is_wanted && !owes_a_count {
                return End::BuyerLeft;
            }
            piece = match timeout(silence_max, self.arriving.rest.chunk()).await {
                Ok(Ok(Some(piece))) => piece,
                Ok(Ok(None)) => break,
                _ => return End::Cut,
            };
        }
        read_counts(&pricing, &mut unfinished_line, b"\n", &mut self.arriving.usage);
        if is_wanted && self.pass(held_back).await { End::Whole } else { End::BuyerLeft }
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

/// Reads each finished line as JSON, which serves both server-sent events and JSON Lines.
fn read_counts(pricing: &Pricing, line: &mut Vec<u8>, piece: &[u8], usage: &mut Usage) {
    for part in piece.split_inclusive(|byte| *byte == b'\n') {
        line.extend_from_slice(&part[..part.len().min(LINE_MAX_BYTES - line.len())]);
        if part.ends_with(b"\n") {
            if let Ok(event) = serde_json::from_slice(line.strip_prefix(b"data:").unwrap_or(line)) {
                pricing.read_json(&event, usage);
            }
            line.clear();
        }
    }
}
