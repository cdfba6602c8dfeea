//! Sums of the journal over any period.

use super::columns::Sum;
use super::handle::Database;
use super::query::Query;
use super::scope::{Grouping, Scope, Total};
use super::value::Row;
use crate::clock::{DAY_MS, HOUR_MS, day_number};
use crate::error::Result;
use crate::ids::Account;
use crate::ledger::{Entry, Event};
use crate::money::Amount;

/// The sums of one kind of entry on one day.
pub struct DayTotal {
    pub day: i64,
    pub kind: String,
    pub sum: Sum,
}

fn total_in(row: &Row) -> sqlx::Result<Total> {
    Ok(Total {
        group: row.get("grouped")?,
        kind: row.get("kind")?,
        entries: row.get("entries")?,
        amount: row.get("amount")?,
        fee: row.get("fee")?,
        cost: row.get("cost")?,
    })
}

impl Database {
    /// What a provider has given back, up to the entry `last_seq`, of the sales that it made since `from_ms`.
    pub async fn refunded_of_sales_since(&self, provider: &Account, from_ms: i64, last_seq: i64) -> Result<Amount> {
        let select = self
            .query("SELECT body FROM journal")
            .with(" WHERE kind = 'refund' AND provider = ", provider)
            .with(" AND at_ms >= ", &from_ms)
            .with(" AND seq + 0 <= ", &last_seq);
        let mut refunded = Amount::ZERO;
        for row in self.rows(select).await? {
            let Event::Refund(refund) = row.json::<Entry>("body")?.event else { continue };
            // A charge's id tells when its call began, so the charge is read only if that was before the period.
            let is_since = refund.charge.began_at_ms() >= from_ms + HOUR_MS
                || self.entry(&refund.charge).await?.is_some_and(|sale| sale.at_ms >= from_ms);
            if is_since {
                refunded += refund.provider_share();
            }
        }
        Ok(refunded)
    }

    fn select_totals(&self, grouping: Grouping, day: &'static str, count: &'static str) -> Query {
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
    }

    fn select_daily(&self, scope: &Scope, grouping: Grouping) -> Query {
        scope.narrow(
            self.select_totals(grouping, "CAST(day AS TEXT)", "CAST(SUM(entries) AS BIGINT)").sql(" FROM daily"),
        )
    }

    /// Whole days come from the daily sums, and only the part days at the period's ends from the journal. A group may
    /// therefore appear more than once.
    pub async fn totals(&self, scope: &Scope, grouping: Grouping) -> Result<Vec<Total>> {
        let first_day = day_number(scope.from_ms + DAY_MS - 1);
        let end_day = day_number(scope.to_ms);
        let whole_days =
            self.select_daily(scope, grouping).with(" AND day >= ", &first_day).with(" AND day < ", &end_day);
        let rows = self.rows(whole_days.sql(" GROUP BY 1, 2")).await?;
        let mut totals = rows.iter().map(total_in).collect::<sqlx::Result<Vec<_>>>()?;
        let first_part_ends_ms = scope.to_ms.min(first_day * DAY_MS);
        let first_part = Scope { to_ms: first_part_ends_ms, ..scope.clone() };
        let last_part = Scope { from_ms: first_part_ends_ms.max(end_day * DAY_MS), ..scope.clone() };
        for part in [first_part, last_part].into_iter().filter(|part| part.from_ms < part.to_ms) {
            totals.extend(self.totals_within_a_day(&part, grouping).await?);
        }
        Ok(totals)
    }

    async fn totals_within_a_day(&self, part: &Scope, grouping: Grouping) -> Result<Vec<Total>> {
        let span = self.span(part).await?;
        if span.is_empty() {
            return Ok(Vec::new());
        }
        self.check_not_moved_out(span).await?;
        let mut view = self.view().await?;
        let mut totals = self.packed_totals(&mut view, part, span, grouping).await?;
        let select = self.select_totals(grouping, "CAST(at_ms / 86400000 AS TEXT)", "COUNT(*)");
        let in_rows = part.in_journal(select, view.in_rows(span)).sql(" GROUP BY 1, 2");
        for row in view.connection.rows(in_rows).await? {
            totals.push(total_in(&row)?);
        }
        view.connection.commit().await?;
        Ok(totals)
    }

    /// The daily sums from `first_day` on, and the last entry that they include.
    pub async fn day_totals(&self, first_day: i64) -> Result<(Vec<DayTotal>, i64)> {
        let mut view = self.view().await?;
        let head = view.connection.rows(self.query("SELECT seq FROM head")).await?;
        let select = self.select_daily(&Scope::default(), Grouping::Day).with(" AND day >= ", &first_day);
        let mut totals = Vec::new();
        for row in view.connection.rows(select.sql(" GROUP BY 1, 2")).await? {
            let Total { group, kind, entries, amount, fee, cost } = total_in(&row)?;
            totals.push(DayTotal {
                day: group.parse().unwrap_or_default(),
                kind,
                sum: Sum { entries, amount, fee, cost },
            });
        }
        view.connection.commit().await?;
        Ok((totals, head.first().ok_or(sqlx::Error::RowNotFound)?.get("seq")?))
    }
}
