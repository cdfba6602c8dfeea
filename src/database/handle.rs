//! The handle on the database. Other files in this folder add their queries to it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::driver::{Connection, Driver, Origin, Purpose};
use super::migrate::IfOlder;
use super::postgres::Postgres;
use super::query::{Dialect, Query};
use super::sqlite::Sqlite;
use super::value::{FromColumn, Row, Value};
use crate::error::Result;

/// Inserts come in a few fixed sizes, so that each is prepared once.
const INSERT_SIZES: [usize; 4] = [128, 16, 4, 1];

#[derive(Clone)]
pub struct Database {
    driver: Arc<dyn Driver>,
}

impl Database {
    pub fn new(driver: impl Driver + 'static) -> Self {
        Self { driver: Arc::new(driver) }
    }

    pub async fn embedded(folder: &Path, if_older: IfOlder) -> Result<Self> {
        Sqlite::open(folder, if_older).await.map(Self::new)
    }

    pub async fn postgres(url: &str, if_older: IfOlder) -> Result<Self> {
        Postgres::open(url, if_older).await.map(Self::new)
    }

    pub async fn close(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.driver.close()).await;
    }

    /// In bytes, with indexes and free space.
    pub async fn size(&self) -> sqlx::Result<i64> {
        let select = match self.dialect() {
            Dialect::Sqlite => "SELECT page_count * page_size AS bytes FROM pragma_page_count, pragma_page_size",
            Dialect::Postgres => "SELECT pg_database_size(current_database()) AS bytes",
        };
        Ok(self.value(self.query(select), "bytes").await?.unwrap_or_default())
    }

    /// Where the data lies. A copy that was made with another tool has another origin.
    pub async fn origin(&self) -> sqlx::Result<Origin> {
        self.driver.origin().await
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.driver.dialect()
    }

    pub(super) fn query(&self, sql: &'static str) -> Query {
        Query::new(self.dialect(), sql)
    }

    pub(super) async fn begin(&self, purpose: Purpose) -> sqlx::Result<Box<dyn Connection>> {
        self.driver.connect(purpose).await
    }

    pub(super) async fn rows(&self, query: Query) -> sqlx::Result<Vec<Row>> {
        let mut connection = self.begin(Purpose::Read).await?;
        let rows = connection.rows(query).await?;
        connection.commit().await?;
        Ok(rows)
    }

    pub(super) async fn row(&self, query: Query) -> sqlx::Result<Option<Row>> {
        Ok(self.rows(query).await?.pop())
    }

    /// One column of the only row, if there is a row.
    pub(super) async fn value<T: FromColumn>(&self, query: Query, column: &str) -> sqlx::Result<Option<T>> {
        self.row(query).await?.map(|row| row.get(column)).transpose()
    }

    /// Gives the number of rows that changed.
    pub(super) async fn run(&self, query: Query) -> sqlx::Result<u64> {
        let mut connection = self.begin(Purpose::Write).await?;
        let changed = connection.run(query).await?;
        connection.commit().await?;
        Ok(changed)
    }

    /// Runs `start (values), (values) end` until all of `rows` are in.
    pub(super) async fn insert_many<'a, T: Sync, V: IntoIterator<Item = Value<'a>>>(
        &self,
        connection: &mut dyn Connection,
        [start, end]: [&'static str; 2],
        mut rows: &'a [T],
        values: impl Fn(&'a T) -> V,
    ) -> sqlx::Result<()> {
        while let Some(size) = INSERT_SIZES.into_iter().find(|size| *size <= rows.len()) {
            let (now, later) = rows.split_at(size);
            let mut insert = self.query(start);
            for (index, row) in now.iter().enumerate() {
                insert = insert.sql(if index == 0 { "" } else { ", " }).tuple(values(row));
            }
            connection.run(insert.sql(end)).await?;
            rows = later;
        }
        Ok(())
    }
}
