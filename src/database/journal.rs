//! Reads the archived journal's entries. The recent ones are rows, and the older ones are in packs.

use super::driver::{Connection, Purpose};
use super::handle::Database;
use super::migrate::stretch;
use super::query::{Dialect, Query};
use super::scope::{Archived, Order, Scope, Span};
use super::value::Row;
use crate::clock::day_number;
use crate::error::Result;
use crate::ids::{Account, EntryId, TokenId};
use crate::ledger::Entry;

/// An entry as the JSON that it was written in.
pub struct Line {
    pub seq: i64,
    pub body: String,
}

impl Line {
    pub(super) fn parse(&self) -> sqlx::Result<Archived> {
        let entry = serde_json::from_str(&self.body).map_err(|cause| sqlx::Error::Decode(cause.into()))?;
        Ok(Archived { seq: self.seq, entry })
    }
}

fn archived_in(rows: &[Row]) -> sqlx::Result<Vec<Archived>> {
    rows.iter().map(|row| Ok(Archived { seq: row.get("seq")?, entry: row.json("body")? })).collect()
}

/// One moment's view of the journal, in which no entry moves from a row to a pack.
pub(super) struct View {
    pub connection: Box<dyn Connection>,
    /// The entries up to here are read from packs.
    packed_through: i64,
}

impl View {
    pub fn packed(&self, span: Span) -> Span {
        span.overlap(Span { first_seq: 1, last_seq: self.packed_through })
    }

    pub fn in_rows(&self, span: Span) -> Span {
        span.overlap(Span { first_seq: self.packed_through + 1, ..Span::ALL })
    }
}

impl Scope {
    /// Whether the query must go through SQLite's index of buyers, which is sorted by stretches of the journal.
    fn goes_by_stretches(&self, dialect: Dialect) -> bool {
        dialect == Dialect::Sqlite && self.buyer.is_some()
    }

    pub(super) fn in_journal(&self, select: Query, span: Span) -> Query {
        let query = if self.goes_by_stretches(select.dialect()) {
            self.narrow(select.sql(" FROM journal INDEXED BY journal_by_buyer"))
                .sql(concat!(" AND seq / ", stretch!(), " IN (WITH RECURSIVE stretch (n) AS"))
                .with(" (SELECT ", &span.first_seq)
                .with(concat!(" / ", stretch!(), " UNION ALL SELECT n + 1 FROM stretch WHERE n < "), &span.last_seq)
                .sql(concat!(" / ", stretch!(), ") SELECT n FROM stretch)"))
        } else {
            self.narrow(select.sql(" FROM journal"))
        };
        query
            .with(" AND seq >= ", &span.first_seq)
            .with(" AND seq <= ", &span.last_seq)
            .with(" AND at_ms >= ", &self.from_ms)
            .with(" AND at_ms < ", &self.to_ms)
    }

    /// The rows of `daily` for the days that the scope touches.
    fn in_daily(&self, select: Query) -> Query {
        self.narrow(select.sql(" FROM daily"))
            .with(" AND day >= ", &day_number(self.from_ms))
            .with(" AND day <= ", &day_number(self.to_ms - 1))
    }
}

impl Database {
    pub(super) async fn view(&self) -> sqlx::Result<View> {
        let mut connection = self.begin(Purpose::Snapshot).await?;
        let head = connection.rows(self.query("SELECT packed_through FROM head")).await?;
        let packed_through = head.first().ok_or(sqlx::Error::RowNotFound)?.get("packed_through")?;
        Ok(View { connection, packed_through })
    }

    pub async fn entry(&self, id: &EntryId) -> Result<Option<Entry>> {
        // Rows are read first, because an entry moves only from there to a pack.
        let rows = self.rows(self.query("SELECT seq, body FROM journal").with(" WHERE id = ", id)).await?;
        match archived_in(&rows)?.pop() {
            Some(archived) => Ok(Some(archived.entry)),
            None => Ok(self.packed_entry(id).await?),
        }
    }

    fn within(&self, select: &'static str, span: Span) -> Query {
        self.query(select).with(" FROM journal WHERE seq >= ", &span.first_seq).with(" AND seq <= ", &span.last_seq)
    }

    /// The first entries of the span, of every kind. It may give fewer than `limit` although there are more.
    pub async fn lines_in(&self, span: Span, limit: i64) -> sqlx::Result<Vec<Line>> {
        let mut view = self.view().await?;
        let mut lines = self.packed_lines(&mut view, span).await?;
        lines.truncate(limit as usize);
        if lines.is_empty() {
            let select = self.within("SELECT seq, body", view.in_rows(span)).with(" ORDER BY seq LIMIT ", &limit);
            for row in view.connection.rows(select).await? {
                lines.push(Line { seq: row.get("seq")?, body: row.get("body")? });
            }
        }
        view.connection.commit().await?;
        Ok(lines)
    }

    /// As [`Self::lines_in`], parsed.
    pub async fn entries_in(&self, span: Span, limit: i64) -> sqlx::Result<Vec<Archived>> {
        self.lines_in(span, limit).await?.iter().map(Line::parse).collect()
    }

    /// For entries that are not packed yet.
    pub async fn entries_other_than_charges(&self, span: Span) -> Result<Vec<Archived>> {
        let select =
            self.within("SELECT seq, body", span).sql(" AND kind NOT IN ('charge', 'wallet_charge') ORDER BY seq");
        Ok(archived_in(&self.rows(select).await?)?)
    }

    /// The buyers and tokens that were charged, among accounts that have a webhook. For entries that are not packed yet.
    pub async fn watched_spenders(&self, span: Span) -> Result<Vec<(Account, TokenId)>> {
        let select = self.within("SELECT DISTINCT buyer, token", span);
        let rows = self.rows(select.sql(" AND kind = 'charge' AND buyer IN (SELECT account FROM webhooks)")).await?;
        rows.iter().map(|row| Ok((row.get("buyer")?, row.get("token")?))).collect()
    }

    /// The part of the journal in which the scope's entries lie, so that no query reads past it.
    pub async fn span(&self, scope: &Scope) -> Result<Span> {
        let select = "SELECT COALESCE(MIN(first_seq), 1) AS first_seq, COALESCE(MAX(last_seq), 0) AS last_seq";
        let row = self.row(scope.in_daily(self.query(select))).await?.ok_or(sqlx::Error::RowNotFound)?;
        Ok(Span { first_seq: row.get("first_seq")?, last_seq: row.get("last_seq")? })
    }

    /// The parts of `span` that hold the scope's entries, one for each day or run of days. They do not overlap.
    pub(super) async fn busy_spans(&self, view: &mut View, scope: &Scope, span: Span) -> sqlx::Result<Vec<Span>> {
        let select = scope.in_daily(self.query("SELECT MIN(first_seq) AS first_seq, MAX(last_seq) AS last_seq"));
        let mut spans: Vec<Span> = Vec::new();
        for row in view.connection.rows(select.sql(" GROUP BY day ORDER BY 1")).await? {
            let of_day = span.overlap(Span { first_seq: row.get("first_seq")?, last_seq: row.get("last_seq")? });
            match spans.last_mut() {
                _ if of_day.is_empty() => {}
                Some(last) if of_day.first_seq <= last.last_seq => last.last_seq = last.last_seq.max(of_day.last_seq),
                _ => spans.push(of_day),
            }
        }
        Ok(spans)
    }

    pub async fn entries(&self, scope: &Scope, span: Span, order: Order, limit: usize) -> Result<Vec<Archived>> {
        let mut view = self.view().await?;
        let mut found = Vec::new();
        let oldest_first = order == Order::OldestFirst;
        for is_packed in [oldest_first, !oldest_first] {
            let wanted = limit - found.len();
            let part = if is_packed { view.packed(span) } else { view.in_rows(span) };
            found.extend(match is_packed {
                _ if wanted == 0 || part.is_empty() => Vec::new(),
                true => self.packed_entries(&mut view, scope, part, order, wanted).await?,
                false => archived_in(&view.connection.rows(self.select_entries(scope, part, order, wanted)).await?)?,
            });
        }
        view.connection.commit().await?;
        Ok(found)
    }

    fn select_entries(&self, scope: &Scope, span: Span, order: Order, limit: usize) -> Query {
        let order_by = match (scope.goes_by_stretches(self.dialect()), order) {
            (true, Order::NewestFirst) => concat!(" ORDER BY seq / ", stretch!(), " DESC, seq DESC"),
            (true, Order::OldestFirst) => concat!(" ORDER BY seq / ", stretch!(), ", seq"),
            (false, Order::NewestFirst) => " ORDER BY seq DESC",
            (false, Order::OldestFirst) => " ORDER BY seq",
        };
        scope.in_journal(self.query("SELECT seq, body"), span).sql(order_by).with(" LIMIT ", &(limit as i64))
    }

    /// The time of the journal's last entry, or zero if it has none.
    pub async fn last_entry_at_ms(&self) -> sqlx::Result<i64> {
        let last = self.entries_in(Span::only(self.cursor().await?.seq), 1).await?;
        Ok(last.first().map_or(0, |archived| archived.entry.at_ms))
    }
}
