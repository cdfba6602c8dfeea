//! Reading and writing records, one at a time or in a transaction.

use super::driver::{Connection, Purpose};
use super::handle::Database;
use super::query::{Dialect, Query};
use super::record::{Filter, Page, Record};
use super::value::{Row, ToValue};
use crate::error::{Error, Result};

/// A page's cursor is a record's time of creation in this many digits, and then its id.
const CURSOR_DIGITS: usize = 14;
/// Bounds [`Database::all`], which is for kinds of which there are few.
const ALL_MAX: usize = 1_000_000;

fn select<R: Record>(dialect: Dialect, id: &R::Id) -> Query {
    Query::new(dialect, "SELECT * FROM ").sql(R::TABLE).with(" WHERE id = ", id)
}

fn insertion<R: Record>(dialect: Dialect, record: &R) -> Query {
    let insert = Query::new(dialect, "INSERT INTO ").sql(R::TABLE).sql(" (").names(R::COLUMNS).sql(") VALUES ");
    insert.tuple(record.values())
}

pub(super) fn insert_if_new<R: Record>(dialect: Dialect, record: &R) -> Query {
    insertion(dialect, record).sql(" ON CONFLICT DO NOTHING")
}

pub(super) fn upsert<R: Record>(dialect: Dialect, record: &R) -> Query {
    let mut query = insertion(dialect, record).sql(" ON CONFLICT (id) DO UPDATE SET ");
    for (index, column) in R::COLUMNS.iter().skip(1).enumerate() {
        query = query.sql(if index == 0 { "" } else { ", " }).sql(column).sql(" = excluded.").sql(column);
    }
    query
}

fn counting<R: Record>(dialect: Dialect, filter: &Filter<R>) -> Query {
    filter.apply(Query::new(dialect, "SELECT COUNT(*) AS count"))
}

fn count_in(rows: &[Row]) -> Result<usize> {
    Ok(rows.first().map_or(Ok(0), |row| row.get::<i64>("count"))? as usize)
}

fn only<R: Record>(rows: &[Row]) -> Result<Option<R>> {
    Ok(rows.first().map(R::from_row).transpose()?)
}

impl Database {
    pub async fn get<R: Record>(&self, id: &R::Id) -> Result<Option<R>> {
        only(&self.rows(select::<R>(self.dialect(), id)).await?)
    }

    pub async fn count<R: Record>(&self, filter: &Filter<R>) -> Result<usize> {
        count_in(&self.rows(counting(self.dialect(), filter)).await?)
    }

    /// Newest first.
    pub async fn list<R: Record>(&self, filter: &Filter<R>, cursor: Option<&str>, limit: usize) -> Result<Page<R>> {
        let mut query = filter.apply(self.query("SELECT *"));
        if let Some(cursor) = cursor.filter(|cursor| !cursor.is_empty()) {
            let wrong = || Error::of_field("cursor", " must be the `nextCursor` of the previous page.");
            let (time, id) = cursor.split_at_checked(CURSOR_DIGITS).ok_or_else(wrong)?;
            let created_at_ms: i64 = time.parse().map_err(|_| wrong())?;
            query =
                query.sql(" AND (").sql(R::CREATED_AT).sql(", id) < ").tuple([created_at_ms.to_value(), id.to_value()]);
        }
        // No index is in the order of an expression, so adding zero makes the planner use the filter's own.
        let descending = if filter.is_narrow() { " + 0 DESC, id DESC" } else { " DESC, id DESC" };
        let query = query.sql(" ORDER BY ").sql(R::CREATED_AT).sql(descending).with(" LIMIT ", &(limit as i64 + 1));
        let records = self.rows(query).await?.iter().map(R::from_row).collect::<sqlx::Result<_>>()?;
        Ok(Page::cut(records, limit, |last: &R| format!("{:0CURSOR_DIGITS$}{}", last.created_at_ms(), &**last.id())))
    }

    pub async fn all<R: Record>(&self, filter: &Filter<R>) -> Result<Vec<R>> {
        Ok(self.list(filter, None, ALL_MAX).await?.items)
    }

    pub async fn newest<R: Record>(&self, filter: &Filter<R>) -> Result<Option<R>> {
        Ok(self.list(filter, None, 1).await?.items.pop())
    }

    /// False if its id, or another unique value, is taken.
    pub async fn insert<R: Record>(&self, record: &R) -> Result<bool> {
        Ok(self.run(insert_if_new(self.dialect(), record)).await? == 1)
    }

    pub async fn put<R: Record>(&self, record: &R) -> Result<()> {
        self.run(upsert(self.dialect(), record)).await?;
        Ok(())
    }

    /// As [`Transaction::update`], in a transaction of its own.
    pub async fn update<R: Record>(&self, id: &R::Id, change: impl FnOnce(&mut R) -> bool) -> Result<Option<R>> {
        let mut transaction = self.transaction().await?;
        let updated = transaction.update(id, change).await?;
        transaction.commit().await?;
        Ok(updated)
    }

    pub async fn delete<R: Record>(&self, id: &R::Id) -> Result<()> {
        self.delete_all(&Filter::<R>::all().and("id = ", id)).await
    }

    pub async fn delete_all<R: Record>(&self, filter: &Filter<R>) -> Result<()> {
        self.run(filter.apply(self.query("DELETE"))).await?;
        Ok(())
    }

    /// A page at a time, so that a long backlog does not hold up other writes.
    pub async fn delete_older<R: Record>(&self, created_before_ms: i64) -> Result<()> {
        let page = || {
            let delete = self.query("DELETE FROM ").sql(R::TABLE).sql(" WHERE id IN (SELECT id FROM ").sql(R::TABLE);
            delete.sql(" WHERE ").sql(R::CREATED_AT).with(" < ", &created_before_ms).sql(" LIMIT 1000)")
        };
        while self.run(page()).await? > 0 {}
        Ok(())
    }

    /// Until it ends, use no other query: SQLite has only one connection that writes.
    pub async fn transaction(&self) -> Result<Transaction> {
        Ok(Transaction { connection: self.begin(Purpose::Transaction).await?, dialect: self.dialect() })
    }
}

/// Writes that take effect together at [`Self::commit`], or not at all.
pub struct Transaction {
    connection: Box<dyn Connection>,
    dialect: Dialect,
}

impl Transaction {
    /// False if its id, or another unique value, is taken.
    pub async fn insert<R: Record>(&mut self, record: &R) -> Result<bool> {
        Ok(self.connection.run(insert_if_new(self.dialect, record)).await? == 1)
    }

    /// Gives the changed record, or nothing if there is none or `change` returned false.
    pub async fn update<R: Record>(&mut self, id: &R::Id, change: impl FnOnce(&mut R) -> bool) -> Result<Option<R>> {
        // On SQLite, the transaction has locked the whole database already.
        let lock = if self.dialect == Dialect::Postgres { " FOR NO KEY UPDATE" } else { "" };
        let found = self.connection.rows(select::<R>(self.dialect, id).sql(lock)).await?;
        let Some(mut record) = only(&found)? else { return Ok(None) };
        if !change(&mut record) {
            return Ok(None);
        }
        self.connection.run(upsert(self.dialect, &record)).await?;
        Ok(Some(record))
    }

    /// Deletes a record, and gives it to exactly one of several callers.
    pub async fn take<R: Record>(&mut self, id: &R::Id) -> Result<Option<R>> {
        let delete =
            Query::new(self.dialect, "DELETE FROM ").sql(R::TABLE).with(" WHERE id = ", id).sql(" RETURNING *");
        only(&self.connection.rows(delete).await?)
    }

    pub async fn delete_all<R: Record>(&mut self, filter: &Filter<R>) -> Result<()> {
        self.connection.run(filter.apply(Query::new(self.dialect, "DELETE"))).await?;
        Ok(())
    }

    /// Waits for every other transaction, on any replica, that has locked the same account.
    pub async fn lock_account(&mut self, account: &str) -> Result<()> {
        if self.dialect == Dialect::Postgres {
            let lock =
                Query::new(self.dialect, "SELECT pg_advisory_xact_lock(8402, hashtext(").with("", account).sql("))");
            self.connection.run(lock).await?;
        }
        Ok(())
    }

    pub async fn count<R: Record>(&mut self, filter: &Filter<R>) -> Result<usize> {
        count_in(&self.connection.rows(counting(self.dialect, filter)).await?)
    }

    pub async fn commit(self) -> Result<()> {
        Ok(self.connection.commit().await?)
    }
}
