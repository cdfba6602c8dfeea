//! Which entries answer the idempotency keys of the last day.
//!
//! A row for each key would cost the archive a random write for each call. So each round of archiving packs the keys of
//! one minute into one row, and the filter in the ledger store says which minute to read.

use std::collections::BTreeMap;

use super::driver::{Connection, Purpose};
use super::handle::Database;
use super::meta::Meta;
use super::scope::Span;
use super::value::ToValue;
use crate::clock::DAY_MS;
use crate::ledger::Entry;
use crate::ledger::key_filter::{Filter, KEPT_MINUTES, ShortHash, minute_of};

/// A short hash, and then how far its entry is past the row's `first_seq`.
const ITEM_BYTES: usize = size_of::<ShortHash>() + size_of::<u32>();
const ENTRIES_PER_PAGE: i64 = 2000;

struct Page {
    first_seq: i64,
    items: Vec<u8>,
}

impl Page {
    fn keys(&self) -> impl Iterator<Item = (ShortHash, i64)> {
        let (items, _) = self.items.as_chunks::<ITEM_BYTES>();
        items.iter().map(|[hash @ .., first, second, third, fourth]| {
            (ShortHash(*hash), self.first_seq + i64::from(u32::from_le_bytes([*first, *second, *third, *fourth])))
        })
    }
}

impl Database {
    /// `entries` come with their numbers, in order.
    pub(super) async fn add_used_keys(
        &self,
        connection: &mut dyn Connection,
        entries: &[(i64, &Entry)],
    ) -> sqlx::Result<()> {
        let mut by_minute: BTreeMap<i64, Page> = BTreeMap::new();
        for (seq, entry) in entries {
            for key in &entry.keys {
                let page =
                    by_minute.entry(minute_of(entry.at_ms)).or_insert(Page { first_seq: *seq, items: Vec::new() });
                page.items.extend(ShortHash::of(&key.hash).0);
                page.items.extend(((seq - page.first_seq) as u32).to_le_bytes());
            }
        }
        let pages: Vec<_> = by_minute.into_iter().collect();
        let insert = ["INSERT INTO used_keys VALUES ", " ON CONFLICT DO NOTHING"];
        self.insert_many(connection, insert, &pages, |(minute, page)| {
            [minute.to_value(), page.first_seq.to_value(), page.items[..].to_value()]
        })
        .await
    }

    async fn key_pages(&self, minute: i64) -> sqlx::Result<Vec<Page>> {
        let rows =
            self.rows(self.query("SELECT first_seq, items FROM used_keys").with(" WHERE minute = ", &minute)).await?;
        rows.iter().map(|row| Ok(Page { first_seq: row.get("first_seq")?, items: row.get("items")? })).collect()
    }

    /// The entries of that minute that answer a key with this short hash.
    pub async fn entries_with_key(&self, hash: ShortHash, minute: i64) -> sqlx::Result<Vec<Entry>> {
        let pages = self.key_pages(minute).await?;
        let numbers: Vec<_> =
            pages.iter().flat_map(Page::keys).filter(|(used, _)| *used == hash).map(|(_, seq)| seq).collect();
        let mut entries = Vec::new();
        for seq in numbers {
            entries.extend(self.entries_in(Span::only(seq), 1).await?.into_iter().map(|archived| archived.entry));
        }
        Ok(entries)
    }

    /// The filter of all keys that still count.
    pub async fn key_filter(&self, now_ms: i64) -> sqlx::Result<Filter> {
        let select = self.query("SELECT DISTINCT minute FROM used_keys");
        let minutes =
            self.rows(select.with(" WHERE minute >= ", &first_minute(now_ms)).sql(" ORDER BY minute")).await?;
        let mut filter = Filter::default();
        for row in minutes {
            let minute = row.get("minute")?;
            self.key_pages(minute).await?.iter().flat_map(Page::keys).for_each(|(hash, _)| filter.add(hash, minute));
        }
        Ok(filter)
    }

    pub async fn delete_old_keys(&self, now_ms: i64) -> sqlx::Result<()> {
        self.run(self.query("DELETE FROM used_keys").with(" WHERE minute < ", &first_minute(now_ms))).await.map(drop)
    }

    /// Lists the last day's keys of a journal that was written before there was such a table.
    pub async fn list_keys_of_earlier_format(&self, now_ms: i64) -> crate::error::Result<()> {
        let Some(unlisted) = self.meta(Meta::KeysUnlistedThrough).await? else { return Ok(()) };
        let mut last_seq: i64 = unlisted.parse().unwrap_or_default();
        while last_seq > 0 {
            let first_seq = last_seq + 1 - ENTRIES_PER_PAGE;
            let page = self.entries_in(Span { first_seq, last_seq }, ENTRIES_PER_PAGE).await?;
            let recent = page.iter().filter(|archived| archived.entry.at_ms + DAY_MS > now_ms);
            let recent: Vec<_> = recent.map(|archived| (archived.seq, &archived.entry)).collect();
            let mut transaction = self.begin(Purpose::Transaction).await?;
            self.add_used_keys(&mut *transaction, &recent).await?;
            transaction.commit().await?;
            last_seq = if recent.is_empty() { 0 } else { first_seq - 1 };
        }
        Ok(self.run(self.delete_meta(Meta::KeysUnlistedThrough)).await.map(drop)?)
    }
}

fn first_minute(now_ms: i64) -> i64 {
    minute_of(now_ms) - KEPT_MINUTES
}
