//! The embedded database: one SQLite file.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::BoxFuture;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqlitePool, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection as _};

use super::driver::{ACQUIRE_TIMEOUT, CONNECTIONS_MAX, Connection, Driver, Origin, Purpose, Reply, pooled_connection};
use super::migrate::{IfOlder, READ_FORMAT, cannot_open, check_format, migrator};
use super::query::{Dialect, Query};
use super::value::Row;
use crate::error::Result;

pub const FILE_NAME: &str = "hub.db";
/// Takes the write lock at once, so that a transaction never fails halfway because another process has it.
const BEGIN: &str = "BEGIN IMMEDIATE";

pooled_connection!(Sqlite);

pub struct Sqlite {
    readers: SqlitePool,
    /// SQLite takes one writer at a time, and further connections would sleep and retry rather than queue.
    writer: SqlitePool,
}

impl Sqlite {
    pub async fn open(folder: &Path, if_older: IfOlder) -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(folder.join(FILE_NAME))
            .create_if_missing(true)
            .busy_timeout(Duration::from_secs(10))
            .synchronous(SqliteSynchronous::Full)
            .pragma("cache_size", "-400")
            .disable_statement_logging();
        let mut first = options.connect().await.map_err(cannot_open)?;
        sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&mut first).await.map_err(cannot_open)?;
        check_format(migrate(&mut first, if_older).await.map_err(cannot_open)?)?;
        // A short write-ahead log is copied back quickly, and so does not hold up the ledger's own flushes.
        let for_writer = options
            .clone()
            .pragma("wal_autocheckpoint", "400")
            .pragma("cache_size", "-3000")
            .pragma("temp_store", "MEMORY");
        let pool_of = |connections, options| {
            let pool = SqlitePoolOptions::new().max_connections(connections).acquire_timeout(ACQUIRE_TIMEOUT);
            pool.test_before_acquire(false).connect_lazy_with(options)
        };
        Ok(Self { readers: pool_of(CONNECTIONS_MAX, options), writer: pool_of(1, for_writer) })
    }
}

/// Gives the database's format.
pub async fn migrate(connection: &mut SqliteConnection, if_older: IfOlder) -> sqlx::Result<i64> {
    let mut transaction = connection.begin_with(BEGIN).await?;
    if if_older == IfOlder::Migrate {
        migrator(Dialect::Sqlite).run_direct(None, &mut *transaction, false).await?;
    }
    let format = sqlx::query_scalar(READ_FORMAT).fetch_one(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(format)
}

impl Driver for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn connect(&self, purpose: Purpose) -> Reply<'_, Box<dyn Connection>> {
        Box::pin(async move {
            let connection = match purpose {
                Purpose::Read => Pooled::Plain(self.readers.acquire().await?),
                Purpose::Write => Pooled::Plain(self.writer.acquire().await?),
                Purpose::Transaction | Purpose::Archive => Pooled::InTransaction(self.writer.begin_with(BEGIN).await?),
                Purpose::Snapshot => Pooled::InTransaction(self.readers.begin().await?),
            };
            Ok(Box::new(connection) as Box<dyn Connection>)
        })
    }

    fn origin(&self) -> Reply<'_, Origin> {
        Box::pin(async move {
            let path = self.writer.connect_options().get_filename().canonicalize()?;
            let created = path.metadata()?.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            let identity = created.map(|since| since.as_nanos().to_string()).unwrap_or_default();
            Ok(Origin { path: Some(path.display().to_string()), identity })
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            futures_util::future::join(self.writer.close(), self.readers.close()).await;
        })
    }
}
