//! Packs: the older part of the journal, stored a thousand entries at a time and compressed.
//!
//! A pack has every entry of its span, byte for byte. Beside them it has short hashes of the accounts, services and
//! tokens that they name, and their sums, so that most reports need not open it. The rows of charges and of changes
//! are then deleted. The few rows of other money stay, so that the database still refuses an id that was used before.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::columns::{Columns, Dimensions, Sum, kind};
use super::compression::{SplitText, compress, expand};
use super::driver::Purpose;
use super::handle::Database;
use super::journal::{Line, View};
use super::query::{Dialect, Query};
use super::scope::{Archived, Grouping, Order, Scope, Span, Total};
use super::value::{Row, ToValue};
use crate::digest::Digest;
use crate::ids::EntryId;
use crate::ledger::Entry;

/// With more groups than this, a pack's sums leave out who bought, since they would be as large as its entries.
const DETAILED_GROUPS_MAX: usize = 100;
/// An id's kind and the start of its time: all ids of about 17 minutes share it.
const ID_PREFIX_CHARS: usize = 9;
const SUMS_PER_READ: i64 = 200;

#[derive(Serialize, Deserialize)]
struct Sums {
    has_buyers: bool,
    groups: Vec<Group>,
}

#[derive(Serialize, Deserialize)]
struct Group {
    day: i64,
    /// The kind, the buyer, the provider, the service, the token and the labels.
    names: [String; 6],
    sum: Sum,
}

impl Sums {
    fn of(columns: &[Columns<'_>]) -> Self {
        let detailed = Self::grouped(columns, true);
        if detailed.groups.len() <= DETAILED_GROUPS_MAX { detailed } else { Self::grouped(columns, false) }
    }

    fn grouped(columns: &[Columns<'_>], has_buyers: bool) -> Self {
        let mut sums: BTreeMap<Dimensions<'_>, Sum> = BTreeMap::new();
        for columns in columns.iter().filter(|columns| columns.by.kind != kind::CHANGE) {
            let by = columns.by.clone();
            let by = if has_buyers { by } else { Dimensions { buyer: "", token: "", labels: "".into(), ..by } };
            *sums.entry(by).or_default() += Sum::of(columns);
        }
        let group = |(by, sum): (Dimensions<'_>, Sum)| {
            let names = [by.kind, by.buyer, by.provider, by.service, by.token, &by.labels].map(str::to_owned);
            Group { day: by.day, names, sum }
        };
        Self { has_buyers, groups: sums.into_iter().map(group).collect() }
    }

    fn can_answer(&self, scope: &Scope, grouping: Grouping) -> bool {
        let is_about_sellers = matches!(grouping, Grouping::Whole | Grouping::Day | Grouping::Service);
        self.has_buyers || is_about_sellers && scope.buyer.is_none() && scope.token.is_none()
    }
}

impl Group {
    fn by(&self) -> Dimensions<'_> {
        let [kind, buyer, provider, service, token, labels] = &self.names;
        Dimensions { day: self.day, kind, buyer, provider, service, token, labels: labels.into() }
    }
}

fn name_hash(name: &str) -> [u8; 3] {
    let Digest([first, second, third, ..]) = Digest::of(name.as_bytes());
    [first, second, third]
}

fn id_prefix(id: &str) -> &str {
    id.get(..ID_PREFIX_CHARS).unwrap_or(id)
}

fn span_of(row: &Row) -> sqlx::Result<Span> {
    Ok(Span { first_seq: row.get("first_seq")?, last_seq: row.get("last_seq")? })
}

/// The pack's entries that are within `span` and that contain all of `words`.
fn lines_of<'a>(row: &Row, span: Span, words: impl Iterator<Item = &'a str>) -> sqlx::Result<Vec<Line>> {
    let text = expand::<SplitText>(&row.get::<Vec<u8>>("entries")?)?.join();
    let text = String::from_utf8(text).map_err(|cause| sqlx::Error::Decode(cause.into()))?;
    let finders: Vec<_> = words.map(memchr::memmem::Finder::new).collect();
    let numbered = (row.get("first_seq")?..).zip(text.lines());
    let wanted = numbered.filter(|(seq, body)| {
        (span.first_seq..=span.last_seq).contains(seq)
            && finders.iter().all(|word| word.find(body.as_bytes()).is_some())
    });
    Ok(wanted.map(|(seq, body)| Line { seq, body: body.into() }).collect())
}

fn entries_of(row: &Row, scope: &Scope, span: Span) -> sqlx::Result<Vec<Archived>> {
    let mut entries = lines_of(row, span, scope.names())?.iter().map(Line::parse).collect::<sqlx::Result<Vec<_>>>()?;
    entries.retain(|Archived { entry, .. }| scope.has_time(entry.at_ms) && scope.covers(&Columns::of(entry).by));
    Ok(entries)
}

/// Writing.
impl Database {
    pub async fn packed_through(&self) -> sqlx::Result<i64> {
        Ok(self.value(self.query("SELECT packed_through FROM head"), "packed_through").await?.unwrap_or_default())
    }

    /// The time of an entry that is not packed yet.
    pub async fn time_of_row(&self, seq: i64) -> sqlx::Result<Option<i64>> {
        self.value(self.query("SELECT at_ms FROM journal").with(" WHERE seq = ", &seq), "at_ms").await
    }

    /// Packs entries that follow the last pack with no gap. It does nothing if another replica was first.
    pub async fn pack(&self, lines: &[Line]) -> sqlx::Result<()> {
        let Some((first, last)) = lines.first().zip(lines.last()) else { return Ok(()) };
        let span = Span { first_seq: first.seq, last_seq: last.seq };
        let entries = lines.iter().map(|line| Ok(line.parse()?.entry)).collect::<sqlx::Result<Vec<Entry>>>()?;
        let columns: Vec<_> = entries.iter().map(Columns::of).collect();
        let insert = self.insertion_of_pack(span, lines, &entries, &columns)?;
        let mut ids: BTreeMap<&str, [&EntryId; 2]> = BTreeMap::new();
        let losing_rows =
            entries.iter().zip(&columns).filter(|(_, columns)| kind::LOSE_THEIR_ROWS.contains(&columns.by.kind));
        for (Entry { id, .. }, _) in losing_rows {
            let [lowest, highest] = ids.entry(id_prefix(id)).or_insert([id, id]);
            *lowest = id.min(lowest);
            *highest = id.max(highest);
        }
        let ids: Vec<_> = ids.into_iter().collect();

        let mut transaction = self.begin(Purpose::Transaction).await?;
        let advance = self.query("UPDATE head").with(" SET packed_through = ", &span.last_seq);
        if transaction.run(advance.with(" WHERE packed_through = ", &(span.first_seq - 1))).await? == 0 {
            return Ok(());
        }
        transaction.run(insert).await?;
        self.insert_many(
            &mut *transaction,
            ["INSERT INTO pack_ids VALUES ", ""],
            &ids,
            |(prefix, [lowest, highest])| {
                [prefix.to_value(), span.first_seq.to_value().into_owned(), lowest.to_value(), highest.to_value()]
            },
        )
        .await?;
        let delete = self
            .query("DELETE FROM journal")
            .with(" WHERE seq >= ", &span.first_seq)
            .with(" AND seq <= ", &span.last_seq);
        transaction.run(delete.sql(" AND kind IN ").tuple(kind::LOSE_THEIR_ROWS.map(ToValue::to_value))).await?;
        transaction.commit().await
    }

    fn insertion_of_pack(
        &self,
        span: Span,
        lines: &[Line],
        entries: &[Entry],
        columns: &[Columns<'_>],
    ) -> sqlx::Result<Query> {
        let names: BTreeSet<_> =
            columns.iter().flat_map(|Columns { by, .. }| [by.buyer, by.provider, by.service, by.token]).collect();
        let name_hashes: Vec<u8> = names.into_iter().flat_map(name_hash).collect();
        let times = || entries.iter().map(|entry| entry.at_ms);
        let numbers = [span.first_seq, span.last_seq, times().min().unwrap_or(0), times().max().unwrap_or(0)];
        let text = lines.iter().map(|line| line.body.as_str()).collect::<Vec<_>>().join("\n");
        let blobs = [name_hashes, compress(&Sums::of(columns))?, compress(&SplitText::of(text.as_bytes()))?];
        let values = numbers.iter().map(ToValue::to_value).chain(blobs.iter().map(ToValue::to_value));
        Ok(self.query("INSERT INTO packs VALUES ").tuple(values))
    }

    /// Deletes some of the packs that end by this entry. Gives whether there were any.
    pub async fn delete_packs_through(&self, seq: i64) -> sqlx::Result<bool> {
        let oldest = self.query(
            "SELECT MAX(first_seq) AS through FROM (SELECT first_seq, last_seq FROM packs ORDER BY first_seq LIMIT 50)",
        );
        let through: Option<Option<i64>> =
            self.value(oldest.with(" AS oldest WHERE last_seq <= ", &seq), "through").await?;
        let Some(through) = through.flatten() else { return Ok(false) };
        self.run(self.query("DELETE FROM packs").with(" WHERE first_seq <= ", &through)).await?;
        Ok(true)
    }

    /// Deletes the index of packs that are gone.
    pub async fn delete_orphaned_pack_ids(&self) -> sqlx::Result<()> {
        let first_kept = "COALESCE((SELECT MIN(first_seq) FROM packs), (SELECT packed_through FROM head) + 1)";
        self.run(self.query("DELETE FROM pack_ids WHERE pack < ").sql(first_kept)).await.map(drop)
    }
}

/// Reading.
impl Database {
    pub(super) async fn packed_entry(&self, id: &EntryId) -> sqlx::Result<Option<Entry>> {
        let select = self
            .query("SELECT first_seq, entries FROM pack_ids JOIN packs ON first_seq = pack")
            .with(" WHERE prefix = ", id_prefix(id))
            .with(" AND lowest_id <= ", id)
            .with(" AND highest_id >= ", id);
        for row in self.rows(select).await? {
            for line in lines_of(&row, Span::ALL, std::iter::once(&**id))? {
                let entry = line.parse()?.entry;
                if entry.id == *id {
                    return Ok(Some(entry));
                }
            }
        }
        Ok(None)
    }

    /// The packs that overlap the span.
    fn packs_in(&self, select: &'static str, span: Span) -> Query {
        self.query(select)
            .with(
                " FROM packs WHERE first_seq >= COALESCE((SELECT MAX(first_seq) FROM packs WHERE first_seq <= ",
                &span.first_seq,
            )
            .with("), 0) AND first_seq <= ", &span.last_seq)
            .with(" AND last_seq >= ", &span.first_seq)
    }

    /// Those of them that may hold entries of the scope.
    fn packs_for(&self, select: &'static str, scope: &Scope, span: Span) -> Query {
        let query =
            self.packs_in(select, span).with(" AND to_ms >= ", &scope.from_ms).with(" AND from_ms < ", &scope.to_ms);
        scope.names().map(name_hash).fold(query, |query, hash| match self.dialect() {
            Dialect::Sqlite => query.with(" AND instr(names, ", &hash[..]).sql(") > 0"),
            Dialect::Postgres => query.with(" AND position(", &hash[..]).sql(" IN names) > 0"),
        })
    }

    /// The entries of the span that are in its first pack.
    pub(super) async fn packed_lines(&self, view: &mut View, span: Span) -> sqlx::Result<Vec<Line>> {
        let span = view.packed(span);
        if span.is_empty() {
            return Ok(Vec::new());
        }
        let select = self.packs_in("SELECT first_seq, entries", span).sql(" ORDER BY first_seq LIMIT 1");
        view.connection
            .rows(select)
            .await?
            .first()
            .map_or(Ok(Vec::new()), |row| lines_of(row, span, std::iter::empty()))
    }

    pub(super) async fn packed_entries(
        &self,
        view: &mut View,
        scope: &Scope,
        span: Span,
        order: Order,
        limit: usize,
    ) -> sqlx::Result<Vec<Archived>> {
        let is_reversed = order == Order::NewestFirst;
        let mut spans = self.busy_spans(view, scope, span).await?;
        if is_reversed {
            spans.reverse();
        }
        let mut found = Vec::new();
        for mut unread in spans {
            while found.len() < limit && !unread.is_empty() {
                let select = self.packs_for("SELECT first_seq, last_seq, entries", scope, unread);
                let next = if is_reversed { " ORDER BY first_seq DESC LIMIT 1" } else { " ORDER BY first_seq LIMIT 1" };
                let Some(row) = view.connection.rows(select.sql(next)).await?.pop() else { break };
                let entries = entries_of(&row, scope, unread)?.into_iter();
                if is_reversed {
                    found.extend(entries.rev())
                } else {
                    found.extend(entries)
                }
                unread = unread.beyond(span_of(&row)?, order);
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    pub(super) async fn packed_totals(
        &self,
        view: &mut View,
        scope: &Scope,
        span: Span,
        grouping: Grouping,
    ) -> sqlx::Result<Vec<Total>> {
        let mut totals: BTreeMap<(String, String), Sum> = BTreeMap::new();
        let mut add =
            |by: &Dimensions<'_>, sum| *totals.entry((grouping.group_of(by), by.kind.into())).or_default() += sum;
        let mut unread = view.packed(span);
        while !unread.is_empty() {
            let select = self.packs_for("SELECT first_seq, last_seq, from_ms, to_ms, sums", scope, unread);
            let rows = view.connection.rows(select.with(" ORDER BY first_seq LIMIT ", &SUMS_PER_READ)).await?;
            let Some(last) = rows.last() else { break };
            unread = unread.beyond(span_of(last)?, Order::OldestFirst);
            for row in rows {
                let sums: Sums = expand(&row.get::<Vec<u8>>("sums")?)?;
                let is_within = scope.has_time(row.get("from_ms")?) && scope.has_time(row.get("to_ms")?);
                if is_within && sums.can_answer(scope, grouping) {
                    let groups = sums.groups.iter().map(|group| (group.by(), group.sum));
                    groups.filter(|(by, _)| scope.covers(by)).for_each(|(by, sum)| add(&by, sum));
                    continue;
                }
                for pack in view.connection.rows(self.packs_in("SELECT first_seq, entries", span_of(&row)?)).await? {
                    for Archived { entry, .. } in entries_of(&pack, scope, Span::ALL)? {
                        let columns = Columns::of(&entry);
                        add(&columns.by, Sum::of(&columns));
                    }
                }
            }
        }
        let total =
            |((group, kind), Sum { entries, amount, fee, cost })| Total { group, kind, entries, amount, fee, cost };
        Ok(totals.into_iter().map(total).collect())
    }
}
