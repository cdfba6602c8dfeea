//! What the hub needs of a database. PostgreSQL and SQLite provide it, and so does the simulator.

use futures_util::future::BoxFuture;

use super::query::{Dialect, Query};
use super::value::Row;

pub type Reply<'a, T> = BoxFuture<'a, sqlx::Result<T>>;

/// What a connection is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// One statement that only reads.
    Read,
    /// One statement that writes.
    Write,
    Transaction,
    /// A transaction on the archive's own connection, which reports and requests cannot use up.
    Archive,
    /// A transaction that only reads, and sees one moment throughout.
    Snapshot,
}

#[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Origin {
    /// The path of SQLite's file. Nothing for a server.
    pub path: Option<String>,
    /// Differs for a copy.
    pub identity: String,
}

pub trait Driver: Send + Sync {
    fn dialect(&self) -> Dialect;

    fn connect(&self, purpose: Purpose) -> Reply<'_, Box<dyn Connection>>;

    fn origin(&self) -> Reply<'_, Origin>;

    fn close(&self) -> BoxFuture<'_, ()>;
}

/// A transaction is rolled back if its connection is dropped before [`Self::commit`].
pub trait Connection: Send {
    fn rows(&mut self, query: Query) -> Reply<'_, Vec<Row>>;

    /// Gives the number of rows that changed.
    fn run(&mut self, query: Query) -> Reply<'_, u64>;

    fn commit(self: Box<Self>) -> Reply<'static, ()>;
}

/// Implements [`Connection`] on sqlx's pooled connections and transactions, for one kind of database.
macro_rules! pooled_connection {
    ($database:ident) => {
        enum Pooled {
            Plain(sqlx::pool::PoolConnection<sqlx::$database>),
            InTransaction(sqlx::Transaction<'static, sqlx::$database>),
        }

        impl Pooled {
            fn prepare(
                &mut self,
                query: Query,
            ) -> sqlx::Result<(&mut <sqlx::$database as sqlx::Database>::Connection, sqlx::QueryBuilder<sqlx::$database>)>
            {
                let Query::$database(builder) = query else {
                    return Err(sqlx::Error::InvalidArgument("the query is for another kind of database".into()));
                };
                Ok(match self {
                    Self::Plain(connection) => (connection, builder),
                    Self::InTransaction(transaction) => (transaction, builder),
                })
            }
        }

        impl Connection for Pooled {
            fn rows(&mut self, query: Query) -> Reply<'_, Vec<Row>> {
                Box::pin(async move {
                    let (connection, mut builder) = self.prepare(query)?;
                    Ok(builder.build().fetch_all(connection).await?.into_iter().map(Row::$database).collect())
                })
            }

            fn run(&mut self, query: Query) -> Reply<'_, u64> {
                Box::pin(async move {
                    let (connection, mut builder) = self.prepare(query)?;
                    Ok(builder.build().execute(connection).await?.rows_affected())
                })
            }

            fn commit(self: Box<Self>) -> Reply<'static, ()> {
                Box::pin(async move {
                    match *self {
                        Self::Plain(_) => Ok(()),
                        Self::InTransaction(transaction) => transaction.commit().await,
                    }
                })
            }
        }
    };
}
pub(super) use pooled_connection;

/// For requests and reports. The archive has one more.
pub(super) const CONNECTIONS_MAX: u32 = 8;
pub(super) const ACQUIRE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(4);
