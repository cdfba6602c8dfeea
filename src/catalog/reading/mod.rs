//! The one reader of replies. It finds the last count of each meter, and any sign that the reply is an error.
//!
//! Every reply goes through it in the same way, whole or in pieces, whichever route its buyer took.

mod lines;
mod scanner;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use encoding_rs::Decoder;
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use self::lines::Lines;
use self::scanner::{PATHS_MAX, Segment, Watcher, segments};
use super::error_rule::{ErrorRule, RULES_MAX, Seen};
use super::media::{self, BodyKind};
use super::meter::{METERS_MAX, OTHER_PLACES_MAX, is_pointer};
use super::terms::Counts;
use crate::text::shortened;
use crate::usage::Count;

const DECODED_AT_ONCE_BYTES: usize = 4 << 10;
const _: () = assert!(2 * (METERS_MAX * (1 + OTHER_PLACES_MAX) + RULES_MAX) <= PATHS_MAX);

/// What to look for in a tool's replies.
#[derive(Debug, Default)]
pub struct Plan {
    paths: Vec<Vec<Segment>>,
    /// One for each path.
    purposes: Vec<Purpose>,
    headers: Vec<HeaderPlace>,
}

#[derive(Debug)]
struct HeaderPlace {
    name: String,
    meter: usize,
    rank: usize,
}

#[derive(Clone, Debug)]
enum Purpose {
    /// Of two counts in one document, the one with the lower `rank` is taken.
    Count {
        meter: usize,
        rank: usize,
    },
    Error(ErrorRule),
}

impl Plan {
    /// `meters` gives the places of each meter, the preferred one first.
    pub fn new<'a>(meters: impl Iterator<Item = impl Iterator<Item = &'a str>>, rules: &[ErrorRule]) -> Self {
        let mut plan = Self::default();
        for (meter, places) in meters.enumerate() {
            for (rank, place) in places.enumerate() {
                if is_pointer(place) {
                    plan.watch(segments(place), Purpose::Count { meter, rank });
                } else {
                    plan.headers.push(HeaderPlace { name: place.into(), meter, rank });
                }
            }
        }
        for rule in rules {
            plan.watch(segments(&rule.pointer), Purpose::Error(rule.clone()));
        }
        // Some metered APIs stream their documents as the items of one list. Elsewhere a list's items are only rows.
        if plan.counts_in_body() {
            for (path, purpose) in plan.paths.clone().into_iter().zip(plan.purposes.clone()) {
                plan.watch([Segment::AnyItem].into_iter().chain(path), purpose);
            }
        }
        plan
    }

    fn watch(&mut self, path: impl Iterator<Item = Segment>, purpose: Purpose) {
        self.paths.push(path.collect());
        self.purposes.push(purpose);
    }

    /// Whether there is nothing to look for in a JSON document.
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Whether a count may come in the reply's body.
    pub fn counts_in_body(&self) -> bool {
        self.purposes.iter().any(|purpose| matches!(purpose, Purpose::Count { .. }))
    }
}

/// What a reply said.
#[derive(Debug, Default, PartialEq)]
pub struct Reading {
    pub counts: Counts,
    /// Why the reply is an error, as the end of a sentence that starts "Its reply has".
    pub error: Option<String>,
}

struct Findings {
    plan: Arc<Plan>,
    reading: Reading,
    /// The rank of the place where each meter has found a count in the current document.
    ranks: [Option<usize>; METERS_MAX],
    /// The same for the headers, which belong to every document.
    header_ranks: [Option<usize>; METERS_MAX],
}

impl Watcher for Findings {
    fn paths(&self) -> &[Vec<Segment>] {
        &self.plan.paths
    }

    fn saw(&mut self, path: usize, seen: Seen<'_>) {
        match (&self.plan.purposes[path], seen) {
            (&Purpose::Count { meter, rank }, Seen::Scalar(text)) => {
                if let Some(count) = Count::parse(text).filter(|_| self.ranks[meter].is_none_or(|best| rank <= best)) {
                    self.reading.counts[meter] = Some(count);
                    self.ranks[meter] = Some(rank);
                }
            }
            (Purpose::Error(rule), _) if rule.matches(seen) => {
                self.reading.error.get_or_insert_with(|| format!("an error at `{}`", shortened(&rule.pointer, 100)));
            }
            _ => {}
        }
    }

    fn document_ended(&mut self) {
        self.ranks = self.header_ranks;
    }
}

pub struct Reader {
    findings: Findings,
    /// Nothing if there is nothing to look for in the body.
    body: Option<Box<Body>>,
}

struct Body {
    decoder: Decoder,
    lines: Lines,
    is_labelled_json: bool,
}

impl Reader {
    pub fn new(plan: Arc<Plan>, headers: &HeaderMap) -> Self {
        let text_of = |name: &str| headers.get(name)?.to_str().ok();
        let mut reading = Reading::default();
        let mut ranks = [None; METERS_MAX];
        for HeaderPlace { name, meter, rank } in plan.headers.iter().rev() {
            if let Some(count) = text_of(name).and_then(Count::parse) {
                reading.counts[*meter] = Some(count);
                ranks[*meter] = Some(*rank);
            }
        }
        let media_type = text_of(CONTENT_TYPE.as_str()).unwrap_or_default();
        let is_event_stream = media::is_event_stream(media_type);
        let body = (is_event_stream || !plan.is_empty()).then(|| {
            // The decoder follows a byte order mark if there is one.
            Box::new(Body {
                decoder: media::encoding(media_type).new_decoder(),
                lines: Lines::new(is_event_stream),
                is_labelled_json: BodyKind::of(media_type) == BodyKind::Json || media::is_stream(media_type),
            })
        });
        Self { findings: Findings { plan, reading, ranks, header_ranks: ranks }, body }
    }

    pub fn whole(plan: Arc<Plan>, headers: &HeaderMap, body: &[u8]) -> Reading {
        let mut reader = Self::new(plan, headers);
        reader.push(body);
        reader.finish()
    }

    pub fn push(&mut self, mut piece: &[u8]) {
        let Some(body) = &mut self.body else { return };
        let mut decoded = [0; DECODED_AT_ONCE_BYTES];
        while !piece.is_empty() {
            let (_, taken, written, _) = body.decoder.decode_to_utf8(piece, &mut decoded, false);
            body.lines.push(&decoded[..written], &mut self.findings);
            piece = &piece[taken..];
        }
    }

    /// Call it once, when no more of the reply will come.
    pub fn finish(&mut self) -> Reading {
        if let Some(mut body) = self.body.take() {
            body.lines.finish(&mut self.findings);
            // Prose may quote the buyer, who could then make any result look like an error.
            if body.lines.is_prose() && !body.is_labelled_json {
                self.findings.reading.error = None;
            }
            if body.lines.has_error_event {
                self.findings.reading.error = Some("an `error` event".into());
            }
        }
        std::mem::take(&mut self.findings.reading)
    }
}
