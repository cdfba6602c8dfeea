//! The database: a real SQLite file with the real tables, behind a simulated wire.
//!
//! Each statement runs to its end before the simulation goes on, so SQLite's own thread cannot change the order of events.

use std::sync::Arc;
use std::time::Duration;

use futures_executor::block_on;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sqlx::ConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteJournalMode, SqliteSynchronous};
use tempfile::TempDir;
use tokio::sync::OwnedMutexGuard;

use super::world::Wire;
use crate::database::IfOlder;
use crate::database::driver::{Connection, Driver, Origin, Purpose, Reply};
use crate::database::query::{Dialect, Query};
use crate::database::sqlite::{FILE_NAME, migrate};
use crate::database::value::Row;

const AWAIT_WRITE_LOCK: Duration = Duration::from_secs(4);

pub struct DatabaseServer {
    options: SqliteConnectOptions,
    idle: Mutex<Vec<SqliteConnection>>,
    /// Writers queue here, in simulated time, so that SQLite itself never waits.
    write_lock: Arc<tokio::sync::Mutex<()>>,
    _folder: TempDir,
}

/// One replica's way to the database.
#[derive(Clone)]
pub struct DatabaseAddress {
    pub server: Arc<DatabaseServer>,
    pub wire: Arc<Wire>,
}

struct Session {
    address: DatabaseAddress,
    connection: Option<SqliteConnection>,
    is_in_transaction: bool,
    _write_lock: Option<OwnedMutexGuard<()>>,
}

impl DatabaseServer {
    pub fn new() -> Arc<Self> {
        let folder = TempDir::new().unwrap();
        let options = SqliteConnectOptions::new()
            .filename(folder.path().join(FILE_NAME))
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Off)
            .disable_statement_logging();
        let mut first = block_on(options.connect()).unwrap();
        block_on(migrate(&mut first, IfOlder::Migrate)).unwrap();
        Arc::new(Self { options, idle: Mutex::new(vec![first]), write_lock: Arc::default(), _folder: folder })
    }
}

impl Driver for DatabaseAddress {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn connect(&self, purpose: Purpose) -> Reply<'_, Box<dyn Connection>> {
        Box::pin(async move {
            let server = &self.server;
            let write_lock = match purpose {
                Purpose::Read | Purpose::Snapshot => None,
                Purpose::Write | Purpose::Transaction | Purpose::Archive => {
                    let locked = tokio::time::timeout(AWAIT_WRITE_LOCK, server.write_lock.clone().lock_owned()).await;
                    Some(locked.map_err(|_| sqlx::Error::PoolTimedOut)?)
                }
            };
            let idle = server.idle.lock().pop();
            let mut connection = idle.unwrap_or_else(|| block_on(server.options.connect()).unwrap());
            let is_in_transaction = !matches!(purpose, Purpose::Read | Purpose::Write);
            if is_in_transaction {
                run_now(&mut connection, "BEGIN")?;
            }
            let address = self.clone();
            let session = Session { address, connection: Some(connection), is_in_transaction, _write_lock: write_lock };
            Ok(Box::new(session) as Box<dyn Connection>)
        })
    }

    fn origin(&self) -> Reply<'_, Origin> {
        Box::pin(async { Ok(Origin::default()) })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

fn run_now(connection: &mut SqliteConnection, sql: &'static str) -> sqlx::Result<()> {
    block_on(sqlx::raw_sql(sql).execute(connection)).map(drop)
}

fn builder_of(query: Query) -> sqlx::QueryBuilder<sqlx::Sqlite> {
    let Query::Sqlite(builder) = query else { panic!("the query is not for SQLite") };
    builder
}

impl Session {
    async fn ask<T>(&mut self, work: impl FnOnce(&mut SqliteConnection) -> sqlx::Result<T>) -> sqlx::Result<T> {
        let connection = self.connection.as_mut().expect("it is taken only when the session ends");
        let answer = self.address.wire.ask(async { work(connection) }).await;
        answer.map_err(|_| sqlx::Error::Io(std::io::ErrorKind::ConnectionReset.into()))?
    }
}

impl Connection for Session {
    fn rows(&mut self, query: Query) -> Reply<'_, Vec<Row>> {
        Box::pin(self.ask(|connection| {
            let rows = block_on(builder_of(query).build().fetch_all(connection))?;
            Ok(rows.into_iter().map(Row::Sqlite).collect())
        }))
    }

    fn run(&mut self, query: Query) -> Reply<'_, u64> {
        Box::pin(self.ask(|connection| Ok(block_on(builder_of(query).build().execute(connection))?.rows_affected())))
    }

    fn commit(mut self: Box<Self>) -> Reply<'static, ()> {
        Box::pin(async move {
            if self.is_in_transaction {
                self.ask(|connection| run_now(connection, "COMMIT")).await?;
                self.is_in_transaction = false;
            }
            Ok(())
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        if self.is_in_transaction {
            // This fails, harmlessly, after a commit whose reply was lost.
            let _ = run_now(&mut connection, "ROLLBACK");
        }
        self.address.server.idle.lock().push(connection);
    }
}
