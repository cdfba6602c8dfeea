//! The wire form of a group of batches, as `apply.lua` reads and answers it.
//!
//! Lua hashes each string that a script makes, which is slow for long ones. So values travel as arguments of their own,
//! which the script passes on untouched, and numbers travel as doubles, which it need not parse.

use bytes::Bytes;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::names::timed_key;
use crate::ledger::counter::{Counter, STORED_BYTES};
use crate::ledger::{Batch, Key, Op, Outcome, Space};
use crate::store::shared::link::Applied;

const OWN_FIELDS: [&str; 3] = ["#epoch", "#seq", "#archived"];

pub struct Packed<'a> {
    batches: &'a [Batch],
    /// The names of the expiring keys, which the script is given as keys of their own.
    pub timed: Vec<String>,
    /// The other names, as two MessagePack arrays.
    pub names: Vec<u8>,
    /// For each batch its length, then for each op its code, slot, text and number, and an add's steps.
    pub program: Vec<u8>,
    pub texts: Vec<&'a [u8]>,
}

/// An op as the script sees it.
struct Instruction<'a> {
    code: u8,
    key: Option<&'a Key>,
    text: Option<&'a Bytes>,
    number: i64,
}

fn instruction(op: &Op) -> Instruction<'_> {
    let (code, key, text, number) = match op {
        Op::Absent(key) => (1, Some(key), None, 0),
        Op::Present(key) => (2, Some(key), None, 0),
        Op::Equals(key, value) => (3, Some(key), Some(value), 0),
        Op::Backlog(limit) => (4, None, None, *limit),
        Op::Add(add) => (5, Some(&add.key), None, add.expires_at_ms),
        Op::Put(key, value, expires_at_ms) => (6, Some(key), Some(value), *expires_at_ms),
        Op::Delete(key) => (7, Some(key), None, 0),
        Op::Append(entry) => (8, None, Some(entry), 0),
        Op::Room => (9, None, None, 0),
        Op::Lacks(key, part) => (10, Some(key), Some(part), 0),
        Op::Remember(key, trace) => (11, Some(key), Some(trace), 0),
    };
    Instruction { code, key, text, number }
}

fn double(number: i64) -> [u8; 8] {
    (number as f64).to_le_bytes()
}

impl<'a> Packed<'a> {
    pub fn new(batches: &'a [Batch]) -> Self {
        // Each key is named once. An op refers to it by its slot: its place among all the names, counted from 1.
        let mut spaces: [IndexSet<&str, RandomState>; 3] = Default::default();
        spaces[Space::State as usize].reserve(4 * batches.len() + 8);
        spaces[Space::State as usize].extend(OWN_FIELDS);
        let keys = batches.iter().flat_map(|batch| &batch.ops).filter_map(|op| instruction(op).key);
        let place_of = |key: &'a Key| {
            let (place, _is_new) = spaces[key.space as usize].insert_full(&key.name);
            place
        };
        let mut places = keys.map(place_of).collect::<Vec<_>>().into_iter();
        let [state, holds, timed] = spaces;
        let first_slots = [1, 1 + state.len(), 1 + state.len() + holds.len()];

        let mut program = Vec::with_capacity(320 * batches.len());
        let mut texts = Vec::with_capacity(3 * batches.len());
        for batch in batches {
            let start = program.len();
            program.extend([0; 4]);
            for op in &batch.ops {
                let Instruction { code, key, text, number } = instruction(op);
                let slot = key.and_then(|key| Some(first_slots[key.space as usize] + places.next()?)).unwrap_or(0);
                program.push(code);
                program.extend([slot, texts.len()].map(|index| (index as u16).to_le_bytes()).as_flattened());
                program.extend(double(number));
                texts.extend(text.map(|text| &text[..]));
                if let Op::Add(add) = op {
                    let steps = add.steps.map(|step| [step.delta, step.min, step.max, step.window].map(double));
                    program.extend(steps.as_flattened().as_flattened());
                }
            }
            let length = (program.len() - start - 4) as u32;
            program[start..start + 4].copy_from_slice(&length.to_le_bytes());
        }
        let mut names = Vec::with_capacity(128 * batches.len());
        for space in [state, holds] {
            rmp_serde::encode::write(&mut names, &space).expect("names serialise into memory");
        }
        Self { batches, timed: timed.into_iter().map(timed_key).collect(), names, program, texts }
    }

    /// The reply holds the group's number, the journal's last number, the refusals as MessagePack, and then the
    /// counters of the batches that were applied.
    pub fn read_reply(&self, reply: &[u8]) -> Option<Applied> {
        let (_group_number, rest) = reply.split_first_chunk::<8>()?;
        let (seq, mut rest) = rest.split_first_chunk::<8>()?;
        let refusals: Vec<(usize, usize, Bytes)> = rmp_serde::from_read(&mut rest).ok()?;
        let mut refusals = refusals.into_iter().peekable();
        let (counters, _) = rest.as_chunks::<STORED_BYTES>();
        let mut counters = counters.iter();
        let outcome = |(index, batch): (usize, &Batch)| match refusals.next_if(|(refused, ..)| *refused == index) {
            Some((_, op, found)) => Some(Outcome::Refused { op, found: Some(found).filter(|found| !found.is_empty()) }),
            None => {
                let adds = batch.ops.iter().filter(|op| matches!(op, Op::Add(_)));
                adds.map(|_| counters.next().map(Counter::from)).collect::<Option<_>>().map(Outcome::Applied)
            }
        };
        let outcomes = self.batches.iter().enumerate().map(outcome).collect::<Option<_>>()?;
        Some(Applied { outcomes, seq: f64::from_le_bytes(*seq) as i64 })
    }
}
