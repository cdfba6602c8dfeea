//! Reads the archived journal: single entries, pages, and sums over any period.

use super::columns::kind;
use super::handle::Database;
use super::migrate::stretch;
use super::query::{Dialect, Query};
use crate::clock::{DAY_MS, day_number};
use crate::error::Result;
use crate::ids::{Account, EntryId, TokenId};
use crate::ledger::Entry;
use crate::money::Amount;

/// The start of the year 9000, which a date can still spell.
const END_OF_TIME_MS: i64 = 2_567_655 * DAY_MS;

/// Which entries a report covers.
#[derive(Clone, Debug)]
pub struct Scope {
    pub buyer: Option<String>,
    pub provider: Option<String>,
    pub service: Option<String>,
    pub token: Option<String>,
    pub only_charges: bool,
    pub from_ms: i64,
    /// Exclusive.
    pub to_ms: i64,
}

impl Default for Scope {
    fn default() -> Self {
        Self {
            buyer: None,
            provider: None,
            service: None,
            token: None,
            only_charges: false,
            from_ms: 0,
            to_ms: END_OF_TIME_MS,
        }
    }
}

/// A part of the journal, by entry numbers. Both ends are included.
#[derive(Clone, Copy)]
pub struct Span {
    pub first_seq: i64,
    pub last_seq: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

pub struct Archived {
    pub seq: i64,
    pub entry: Entry,
}

impl Scope {
    /// The conditions that `journal` and `daily` share.
    fn narrow(&self, query: Query) -> Query {
        query
            .sql(if self.only_charges {
                " WHERE kind IN ('charge', 'wallet_charge')"
            } else {
                " WHERE kind <> 'change'"
            })
            .with_some(" AND buyer = ", self.buyer.as_ref())
            .with_some(" AND provider = ", self.provider.as_ref())
            .with_some(" AND service = ", self.service.as_ref())
            .with_some(" AND token = ", self.token.as_ref())
    }

    /// Whether the query must go through SQLite's index of buyers, which is sorted by stretches of the journal.
    fn goes_by_stretches(&self, dialect: Dialect) -> bool {
        dialect == Dialect::Sqlite && self.buyer.is_some()
    }

    fn in_journal(&self, select: Query, span: Span) -> Query {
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
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grouping {
    Whole,
    Day,
    Service,
    Token,
    Labels,
    Buyer,
}

/// The sums of one kind of entry in one group.
#[derive(Clone, Debug)]
pub struct Total {
    pub group: String,
    pub kind: String,
    pub entries: i64,
    pub amount: Amount,
    pub fee: Amount,
    pub cost: Amount,
}

impl Total {
    pub fn is_charge(&self) -> bool {
        [kind::CHARGE, kind::WALLET_CHARGE].contains(&self.kind.as_str())
    }
}

impl Database {
    pub async fn entry(&self, id: &EntryId) -> Result<Option<Entry>> {
        let select = self.query("SELECT seq, body FROM journal").with(" WHERE id = ", id);
        Ok(self.archived(select).await?.pop().map(|archived| archived.entry))
    }

    async fn archived(&self, select: Query) -> sqlx::Result<Vec<Archived>> {
        let rows = self.rows(select).await?;
        rows.iter().map(|row| Ok(Archived { seq: row.get("seq")?, entry: row.json("body")? })).collect()
    }

    /// Every entry after `seq`, oldest first.
    pub async fn entries_after(&self, seq: i64, limit: i64) -> sqlx::Result<Vec<Archived>> {
        let select = self.query("SELECT seq, body FROM journal").with(" WHERE seq > ", &seq);
        self.archived(select.with(" ORDER BY seq LIMIT ", &limit)).await
    }

    fn within(&self, select: &'static str, span: Span) -> Query {
        self.query(select).with(" FROM journal WHERE seq >= ", &span.first_seq).with(" AND seq <= ", &span.last_seq)
    }

    pub async fn entries_other_than_charges(&self, span: Span) -> Result<Vec<Archived>> {
        let select =
            self.within("SELECT seq, body", span).sql(" AND kind NOT IN ('charge', 'wallet_charge') ORDER BY seq");
        Ok(self.archived(select).await?)
    }

    /// The buyers and tokens that were charged, among accounts that have a webhook.
    pub async fn watched_spenders(&self, span: Span) -> Result<Vec<(Account, TokenId)>> {
        let select = self.within("SELECT DISTINCT buyer, token", span);
        let rows = self.rows(select.sql(" AND kind = 'charge' AND buyer IN (SELECT account FROM webhooks)")).await?;
        rows.iter().map(|row| Ok((row.get("buyer")?, row.get("token")?))).collect()
    }

    /// What a provider has given back, up to the entry `last_seq`, of the sales that it made since `from_ms`.
    pub async fn refunded_of_sales_since(&self, provider: &Account, from_ms: i64, last_seq: i64) -> Result<Amount> {
        // The refund's JSON may hold an escaped NUL, which PostgreSQL's JSON operators refuse. Its charge comes first.
        let charge_id = match self.dialect() {
            Dialect::Sqlite => "refund.body ->> '$.event.refund.charge'",
            Dialect::Postgres => r#"substring(refund.body FROM '"charge":"([^"]*)"') COLLATE "C""#,
        };
        let select = self
            .query("SELECT CAST(COALESCE(SUM(refund.amount - refund.fee), 0) AS BIGINT) AS refunded")
            .with(" FROM journal AS refund WHERE refund.kind = 'refund' AND refund.provider = ", provider)
            .with(" AND refund.at_ms >= ", &from_ms)
            .with(" AND refund.seq + 0 <= ", &last_seq)
            .sql(" AND (SELECT sale.at_ms FROM journal AS sale WHERE sale.id = ")
            .sql(charge_id)
            .with(") >= ", &from_ms);
        Ok(self.value(select, "refunded").await?.unwrap_or_default())
    }

    /// The part of the journal in which the scope's entries lie, so that no query reads past it.
    pub async fn span(&self, scope: &Scope) -> Result<Span> {
        let select =
            "SELECT COALESCE(MIN(first_seq), 1) AS first_seq, COALESCE(MAX(last_seq), 0) AS last_seq FROM daily";
        let query = scope
            .narrow(self.query(select))
            .with(" AND day >= ", &day_number(scope.from_ms))
            .with(" AND day <= ", &day_number(scope.to_ms - 1));
        let row = self.row(query).await?.ok_or(sqlx::Error::RowNotFound)?;
        Ok(Span { first_seq: row.get("first_seq")?, last_seq: row.get("last_seq")? })
    }

    pub async fn entries(&self, scope: &Scope, span: Span, order: Order, limit: usize) -> Result<Vec<Archived>> {
        let order_by = match (scope.goes_by_stretches(self.dialect()), order) {
            (true, Order::NewestFirst) => concat!(" ORDER BY seq / ", stretch!(), " DESC, seq DESC"),
            (true, Order::OldestFirst) => concat!(" ORDER BY seq / ", stretch!(), ", seq"),
            (false, Order::NewestFirst) => " ORDER BY seq DESC",
            (false, Order::OldestFirst) => " ORDER BY seq",
        };
        let select = scope.in_journal(self.query("SELECT seq, body"), span);
        Ok(self.archived(select.sql(order_by).with(" LIMIT ", &(limit as i64))).await?)
    }

    /// Whole days come from the daily sums, and only the part days at the period's ends from the journal. A group may
    /// therefore appear more than once.
    pub async fn totals(&self, scope: &Scope, grouping: Grouping) -> Result<Vec<Total>> {
        let select = |day: &'static str, count: &'static str| {
            let group = match grouping {
                Grouping::Whole => "CAST('' AS TEXT)",
                Grouping::Day => day,
                Grouping::Service => "service",
                Grouping::Token => "token",
                Grouping::Labels => "labels",
                Grouping::Buyer => "buyer",
            };
            let sums = " AS grouped, kind, CAST(SUM(amount) AS BIGINT) AS amount, CAST(SUM(fee) AS BIGINT) AS fee, \
                        CAST(SUM(cost) AS BIGINT) AS cost, ";
            self.query("SELECT ").sql(group).sql(sums).sql(count).sql(" AS entries")
        };
        let first_day = day_number(scope.from_ms + DAY_MS - 1);
        let end_day = day_number(scope.to_ms);
        let whole_days = scope.narrow(select("CAST(day AS TEXT)", "CAST(SUM(entries) AS BIGINT)").sql(" FROM daily"));
        let mut queries = vec![whole_days.with(" AND day >= ", &first_day).with(" AND day < ", &end_day)];
        let first_part_ends_ms = scope.to_ms.min(first_day * DAY_MS);
        let first_part = Scope { to_ms: first_part_ends_ms, ..scope.clone() };
        let last_part = Scope { from_ms: first_part_ends_ms.max(end_day * DAY_MS), ..scope.clone() };
        for part in [first_part, last_part].into_iter().filter(|part| part.from_ms < part.to_ms) {
            queries
                .push(part.in_journal(select("CAST(at_ms / 86400000 AS TEXT)", "COUNT(*)"), self.span(&part).await?));
        }
        let mut totals = Vec::new();
        for query in queries {
            for row in self.rows(query.sql(" GROUP BY 1, 2")).await? {
                totals.push(Total {
                    group: row.get("grouped")?,
                    kind: row.get("kind")?,
                    entries: row.get("entries")?,
                    amount: row.get("amount")?,
                    fee: row.get("fee")?,
                    cost: row.get("cost")?,
                });
            }
        }
        Ok(totals)
    }

    /// The kinds of entry whose daily sums differ from the journal's rows.
    pub async fn misreported_kinds(&self) -> Result<Vec<String>> {
        let select = "SELECT kind FROM (SELECT kind, 1 AS entries, amount, fee FROM journal WHERE kind <> 'change' \
                      UNION ALL SELECT kind, -entries, -amount, -fee FROM daily) AS both_sides \
                      GROUP BY kind HAVING SUM(entries) <> 0 OR SUM(amount) <> 0 OR SUM(fee) <> 0";
        self.rows(self.query(select)).await?.iter().map(|row| Ok(row.get("kind")?)).collect()
    }
}
