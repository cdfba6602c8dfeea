//! BM25 over services and their tools. Replacing a service touches only its own terms.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;

use super::words::terms;
use super::{Found, Listing};
use crate::ids::ServiceId;

/// BM25's `k1`: how soon more occurrences of a term stop raising the score.
const SATURATION: f32 = 1.2;
/// BM25's `b`: how much a long document is marked down.
const LENGTH_WEIGHT: f32 = 0.5;
/// A term in a name or a tag counts this many times as much as one in a description.
const NAME_WEIGHT: f32 = 3.0;
/// Scores within about this ratio count as equally relevant, and the success rate decides.
const TIE_RATIO: f32 = 1.05;
const QUERY_TERMS_MAX: usize = 24;
const PREFIX_MATCHES_MAX: usize = 20;
/// Dropped from a query that has other words. BM25 discounts common words by itself, but only with more documents than
/// a small catalog has.
const FILLER_WORDS: &str = "a an and at by for from i in is it me my of on or the to what with";
pub const TOOLS_SHOWN: usize = 3;

/// A service in the index. Its documents have consecutive numbers: first its own text, then one for each tool.
struct Indexed {
    listing: Arc<Listing>,
    first_document: usize,
}

/// One document that holds a term.
struct Posting {
    document: u32,
    /// How often the term occurs there, with `NAME_WEIGHT` applied.
    count: f32,
}

/// The order of search results. The least comes first, and the fields are compared in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    /// How many steps of `TIE_RATIO` the service's score is below the best one.
    steps_below_best: u32,
    success_per_mille: Reverse<u64>,
    id: &'a ServiceId,
}

#[derive(Default)]
pub struct Index {
    /// For each term, the documents that hold it.
    postings: BTreeMap<CompactString, Vec<Posting>>,
    /// The length of each document. Zero for the documents of a service that was replaced.
    lengths: Vec<f32>,
    services: HashMap<ServiceId, Indexed>,
    live_documents: usize,
    live_length: f64,
}

impl Index {
    pub fn replace(&mut self, listing: &Arc<Listing>) {
        if let Some(old) = self.services.remove(listing.id()) {
            for length in &mut self.lengths[old.first_document..=old.first_document + old.listing.tools.len()] {
                self.live_length -= f64::from(std::mem::take(length));
                self.live_documents -= 1;
            }
        }
        if listing.revision.is_published() {
            self.add(listing);
        }
        // Replaced documents stay in `postings`, so the index is rebuilt once they are the great majority.
        if self.lengths.len() > 4 * self.live_documents + 10_000 {
            for indexed in std::mem::take(self).services.into_values() {
                self.add(&indexed.listing);
            }
        }
    }

    fn add(&mut self, listing: &Arc<Listing>) {
        let manifest = listing.manifest();
        self.services
            .insert(listing.id().clone(), Indexed { listing: listing.clone(), first_document: self.lengths.len() });
        self.add_document(&format!("{} {}", listing.id(), manifest.tags.join(" ")), &manifest.description);
        for tool in &manifest.tools {
            self.add_document(&tool.name, &tool.description);
        }
    }

    fn add_document(&mut self, name: &str, description: &str) {
        let document = self.lengths.len() as u32;
        let mut length = 1.0;
        for (text, weight) in [(name, NAME_WEIGHT), (description, 1.0)] {
            terms(text, |term| {
                length += 1.0;
                let postings = self.postings.entry(term).or_default();
                match postings.last_mut() {
                    Some(last) if last.document == document => last.count += weight,
                    _ => postings.push(Posting { document, count: weight }),
                }
            });
        }
        self.lengths.push(length);
        self.live_documents += 1;
        self.live_length += f64::from(length);
    }

    fn scores(&self, query: &str) -> Vec<f32> {
        let mut wanted: Vec<CompactString> = Vec::new();
        terms(query, |term| {
            if wanted.len() < QUERY_TERMS_MAX && !wanted.contains(&term) {
                wanted.push(term);
            }
        });
        let is_filler = |term: &CompactString| FILLER_WORDS.split(' ').any(|word| word == *term);
        if !wanted.iter().all(is_filler) {
            wanted.retain(|term| !is_filler(term));
        }
        let mut scores = vec![0.0; self.lengths.len()];
        let documents = self.live_documents.max(1) as f32;
        let per_length = SATURATION * LENGTH_WEIGHT * documents / self.live_length.max(1.0) as f32;
        for term in &wanted {
            // A term that is in no document is tried as a prefix, if it has at least three bytes.
            let longer = if self.postings.contains_key(term) || term.len() < 3 { 1 } else { PREFIX_MATCHES_MAX };
            let matches =
                self.postings.range(term.clone()..).take(longer).take_while(|(known, _)| known.starts_with(&**term));
            for (_, postings) in matches.filter(|(known, _)| term.len() >= 3 || *known == term) {
                let rarity = (1.0 + (documents + 1.0) / postings.len() as f32).ln();
                for Posting { document, count } in postings {
                    let damping = SATURATION * (1.0 - LENGTH_WEIGHT) + per_length * self.lengths[*document as usize];
                    scores[*document as usize] += rarity * count / (count + damping);
                }
            }
        }
        scores
    }

    pub fn search(&self, query: &str, skip: usize, limit: usize, wanted: impl Fn(&Listing) -> bool) -> Vec<Found> {
        let scores = self.scores(query);
        let tool_scores = |indexed: &Indexed| &scores[indexed.first_document + 1..][..indexed.listing.tools.len()];
        let mut ranked: Vec<_> = self
            .services
            .values()
            .filter_map(|indexed| {
                let relevance =
                    scores[indexed.first_document] + tool_scores(indexed).iter().copied().fold(0.0, f32::max);
                (relevance > 0.0 && wanted(&indexed.listing)).then_some((relevance, indexed))
            })
            .collect();
        let best = ranked.iter().map(|(relevance, _)| *relevance).fold(0.0, f32::max);
        let mut ranked: Vec<_> = ranked
            .drain(..)
            .map(|(relevance, indexed)| {
                let counts = indexed.listing.stats.counts();
                // An unmeasured service ranks between one that works and one that fails.
                let success_per_mille = 1000 * (counts.succeeded + 1) / (counts.succeeded + counts.failed + 2);
                let rank = Rank {
                    steps_below_best: (best / relevance).log(TIE_RATIO) as u32,
                    success_per_mille: Reverse(success_per_mille),
                    id: indexed.listing.id(),
                };
                (rank, indexed)
            })
            .collect();
        let end = skip.saturating_add(limit);
        if end < ranked.len() {
            ranked.select_nth_unstable_by_key(end, |(rank, _)| *rank);
            ranked.truncate(end);
        }
        ranked.sort_unstable_by_key(|(rank, _)| *rank);
        let found = |(_, indexed): &(_, &Indexed)| {
            let scores = tool_scores(indexed);
            let mut tools: Vec<usize> = (0..scores.len()).collect();
            tools.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
            tools.truncate(TOOLS_SHOWN);
            Found { listing: indexed.listing.clone(), tools }
        };
        ranked.iter().skip(skip).map(found).collect()
    }
}
