//! Passes a reply on as it arrives, in constant memory, and charges for what was delivered.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::Outcome;
use super::sale::{Funding, Sale};
use super::types::{Answer, Streaming};
use super::verdict::Arriving;
use crate::catalog::pricing::{Pricing, Usage};
use crate::clock::MINUTE_MS;
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ledger::Hold;
use crate::ledger::hold::MARGIN_MS;
use crate::money::Amount;
use crate::upstream::{HttpReply, Reply};

pub const STREAM_MAX_MS: i64 = 10 * MINUTE_MS;
/// A buyer who reads nothing for this long has left.
const UNREAD_MAX: Duration = Duration::from_secs(60);
/// A keyed stream up to this size is kept for repeats.
const KEPT_MAX_BYTES: usize = 1 << 20;
/// A longer line is not read for a meter's count.
const LINE_MAX_BYTES: usize = 1 << 20;

pub struct Pump<'a> {
    sale: Box<Sale<'a>>,
    arriving: Arriving,
    head: HttpReply,
    buyer: mpsc::Sender<Result<Bytes>>,
    /// Room for an error, so that a stream cut short never looks whole, however slowly the buyer reads.
    last_word: mpsc::OwnedPermit<Result<Bytes>>,
    delivered: Delivered,
}

struct Delivered {
    bytes: u64,
    hash: aws_lc_rs::digest::Context,
    copy: Option<Vec<u8>>,
}

#[derive(PartialEq)]
enum End {
    Whole,
    BuyerLeft,
    Cut,
}

pub(super) async fn begin(mut sale: Box<Sale<'_>>, arriving: Arriving) -> Result<Outcome<'_>> {
    let now_ms = sale.hub().now_ms();
    let extended = Hold { expires_at_ms: now_ms + STREAM_MAX_MS + MARGIN_MS, ..sale.hold.clone() };
    sale.change(sale.hold.advance(sale.hold.is_open(), &extended, now_ms)).await?;
    sale.hold = extended;
    let head =
        HttpReply::new(arriving.start.status, &arriving.start.headers, Bytes::new(), &sale.quote.listing.redactor);
    let (buyer, body) = mpsc::channel(2);
    let last_word = buyer.clone().try_reserve_owned().map_err(Error::internal)?;
    let answer = Answer::Streaming(Box::new(Streaming { head: head.clone(), charge: sale.hold.id.clone(), body }));
    let delivered = Delivered { bytes: 0, hash: Digest::hasher(), copy: (!sale.hold.claims.is_empty()).then(Vec::new) };
    Ok((answer, Some(Box::new(Pump { sale, arriving, head, buyer, last_word, delivered }))))
}

impl Pump<'_> {
    /// Returns what was charged.
    pub(super) async fn run(mut self: Box<Self>) -> Result<Amount> {
        let (hub, deadline) = (self.sale.hub(), Instant::now() + Duration::from_millis(STREAM_MAX_MS as u64));
        let end = tokio::select! {
            end = self.pump() => end,
            () = sleep_until(deadline) => End::Cut,
            () = hub.cut_streams.cancelled() => End::Cut,
        };
        let Self { sale, arriving, head, last_word, delivered, .. } = *self;
        let length: Option<u64> =
            arriving.start.headers.get("content-length").and_then(|length| length.to_str().ok()?.parse().ok());
        let price = sale.quote.pricing.price(&arriving.usage);
        drop((arriving.rest, arriving.slot));
        let cut = Error::uncharged(Code::UpstreamError, "The provider's reply was cut off. Try again.");
        let charged = match (&end, length) {
            _ if matches!(sale.funding, Funding::Nobody(_)) => {
                sale.change(sale.hold.finish_unpaid()).await.map(|()| Amount::ZERO)
            }
            (End::Cut, _) if delivered.bytes == 0 => {
                sale.fail(cut.clone().into()).await;
                Err(cut.clone())
            }
            (_, length) => {
                // A file costs the share of it that arrived. A stream of unknown length costs its base and the use reported.
                let price = length
                    .filter(|_| end != End::Whole)
                    .map_or(price, |length| price.scale(delivered.bytes.min(length), length));
                let kept = delivered
                    .copy
                    .filter(|_| end == End::Whole)
                    .map(|body| Reply::Http(head.with_body(body.into())).to_stored());
                let entry = sale.entry(price, delivered.hash.into());
                sale.capture(entry, kept)
                    .await
                    .map(|entry| entry.charge().map(|charge| charge.amount).unwrap_or_default())
            }
        };
        if end != End::Whole {
            last_word.send(Err(cut));
        }
        charged
    }

    async fn pump(&mut self) -> End {
        let (listing, pricing) = (self.sale.quote.listing.clone(), self.sale.quote.pricing.clone());
        let silence_max = Duration::from_millis(listing.manifest().timeout_ms().into());
        let (mut piece, mut held_back, mut line) =
            (std::mem::take(&mut self.arriving.start.body), Bytes::new(), Vec::new());
        let mut buyer_is_here = true;
        loop {
            if pricing.reads_body() {
                read_counts(&pricing, &mut line, &piece, &mut self.arriving.usage);
            }
            buyer_is_here = buyer_is_here && self.deliver(listing.redactor.piece(&mut held_back, piece)).await;
            // The count usually comes last, so a buyer cannot escape it by leaving just before.
            if !buyer_is_here && !pricing.reads_body() {
                return End::BuyerLeft;
            }
            piece = match timeout(silence_max, self.arriving.rest.chunk()).await {
                Ok(Ok(Some(piece))) => piece,
                Ok(Ok(None)) => break,
                _ => return End::Cut,
            };
        }
        read_counts(&pricing, &mut line, b"\n", &mut self.arriving.usage);
        if buyer_is_here && self.deliver(held_back).await { End::Whole } else { End::BuyerLeft }
    }

    async fn deliver(&mut self, piece: Bytes) -> bool {
        if !piece.is_empty() && self.buyer.send_timeout(Ok(piece.clone()), UNREAD_MAX).await.is_err() {
            return false;
        }
        let delivered = &mut self.delivered;
        delivered.bytes += piece.len() as u64;
        delivered.hash.update(&piece);
        delivered.copy.take_if(|copy| copy.len() + piece.len() > KEPT_MAX_BYTES);
        delivered.copy.iter_mut().for_each(|copy| copy.extend_from_slice(&piece));
        true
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
