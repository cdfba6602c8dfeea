//! The wire form of a group of batches, as `apply.lua` reads and answers it.

use bytes::Bytes;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use rmp::encode::{self, ByteBuf};
use serde::Deserialize;

use crate::ledger::batch::{COUNTER_MAX, Space};
use crate::ledger::{Batch, Key, Op, Outcome};

const OWN_FIELDS: [&str; 3] = ["#epoch", "#seq", "#archived"];

pub struct Group {
    pub packed: Vec<u8>,
    /// The names of the expiring keys, which the script is given as keys of their own.
    pub timed: Vec<String>,
}

/// The distinct keys of each [`Space`], in the order of their slots.
struct Slots<'a>([IndexSet<&'a str, RandomState>; 3]);

impl<'a> Slots<'a> {
    fn of(batches: &'a [Batch]) -> Self {
        let mut spaces: [IndexSet<&str, RandomState>; 3] = Default::default();
        spaces[Space::State as usize].reserve(12 * batches.len());
        spaces[Space::State as usize].extend(OWN_FIELDS);
        let mut note = |key: &'a Key| spaces[key.0 as usize].insert(&key.1);
        for op in batches.iter().flat_map(|batch| &batch.ops) {
            match op {
                Op::Absent(key) | Op::Present(key) | Op::Equals(key, _) | Op::Put(key, ..) | Op::Delete(key) => {
                    note(key)
                }
                Op::Add(add) => note(&add.key),
                Op::Covers(key, other) => note(key) | note(other),
                Op::Backlog(_) | Op::Append(_) => false,
            };
        }
        Self(spaces)
    }

    fn slot(&self, key: &Key) -> Item<'static> {
        let before: usize = self.0[..key.0 as usize].iter().map(IndexSet::len).sum();
        Item::Number((before + self.0[key.0 as usize].get_index_of(key.1.as_str()).unwrap_or_default() + 1) as i64)
    }
}

#[derive(Clone, Copy)]
enum Item<'a> {
    Number(i64),
    Text(&'a [u8]),
    Unbounded,
}

impl Group {
    pub fn pack(batches: &[Batch]) -> Self {
        use Item::{Number, Text};
        let slots = Slots::of(batches);
        let mut out = ByteBuf::with_capacity(1024 * batches.len());
        for names in &slots.0[..Space::Timed as usize] {
            write_array(&mut out, names.iter().map(|name| Text(name.as_bytes())));
        }
        let _ = encode::write_array_len(&mut out, batches.len() as u32);
        let bound = |bound: i64| if bound.abs() == COUNTER_MAX { Item::Unbounded } else { Number(bound) };
        let mut items = Vec::with_capacity(128);
        for batch in batches {
            for op in &batch.ops {
                match op {
                    Op::Absent(key) => items.extend([Number(1), slots.slot(key)]),
                    Op::Present(key) => items.extend([Number(2), slots.slot(key)]),
                    Op::Equals(key, value) => items.extend([Number(3), slots.slot(key), Text(value)]),
                    Op::Covers(key, other) => items.extend([Number(4), slots.slot(key), slots.slot(other)]),
                    Op::Backlog(limit) => items.extend([Number(5), Number(*limit)]),
                    Op::Add(add) => {
                        items.extend([
                            Number(6),
                            slots.slot(&add.key),
                            Number(add.delta),
                            bound(add.min),
                            bound(add.max),
                        ]);
                        items.extend([Number(add.window), Number(add.expires_at_ms)]);
                    }
                    Op::Put(key, value, until_ms) => {
                        items.extend([Number(7), slots.slot(key), Text(value), Number(*until_ms)])
                    }
                    Op::Delete(key) => items.extend([Number(8), slots.slot(key)]),
                    Op::Append(entry) => items.extend([Number(9), Text(entry)]),
                }
            }
            write_array(&mut out, items.drain(..));
        }
        Self {
            packed: out.into_vec(),
            timed: slots.0[Space::Timed as usize].iter().map(|name| super::timed_key(name)).collect(),
        }
    }
}

/// Redis's MessagePack has no binary type, but its strings take any bytes. Writing to memory cannot fail.
fn write_array<'a>(out: &mut ByteBuf, items: impl ExactSizeIterator<Item = Item<'a>>) {
    let _ = encode::write_array_len(out, items.len() as u32);
    for item in items {
        match item {
            Item::Number(number) => drop(encode::write_sint(out, number)),
            Item::Unbounded => drop(encode::write_bool(out, false)),
            Item::Text(bytes) => {
                let _ = encode::write_str_len(out, bytes.len() as u32);
                out.as_mut_vec().extend_from_slice(bytes);
            }
        }
    }
}

pub fn unpack(reply: &[u8]) -> Result<Vec<Outcome>, rmp_serde::decode::Error> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(reply);
    let _group_number = u64::deserialize(&mut reader)?;
    let results = Vec::<(i64, Vec<i64>, Bytes)>::deserialize(&mut reader)?;
    let outcome = |(op, yields, found): (i64, _, Bytes)| match usize::try_from(op) {
        Ok(op) => Outcome::Refused { op, found: Some(found).filter(|found| !found.is_empty()) },
        Err(_) => Outcome::Applied(yields),
    };
    Ok(results.into_iter().map(outcome).collect())
}
