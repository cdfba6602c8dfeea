//! PostgreSQL, reached directly or through a connection pooler such as PgBouncer.

use futures_util::future::BoxFuture;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgPool, PgPoolOptions};
use sqlx::{ConnectOptions, Connection as _};

use super::driver::{ACQUIRE_TIMEOUT, CONNECTIONS_MAX, Connection, Driver, Origin, Purpose, Reply, pooled_connection};
use super::migrate::{IfOlder, READ_FORMAT, cannot_open, check_format, migrator};
use super::query::{Dialect, Query};
use super::value::Row;
use crate::error::{Error, Result};

/// A replica that freezes inside a transaction must not keep its locks for ever. The setting is made for each
/// transaction, because a pooler may give the next one another session.
const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '30s'";
const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
const BEGIN_MIGRATION: &str = "BEGIN; SET LOCAL client_min_messages = warning; SELECT pg_advisory_xact_lock(8402)";
/// The SQLSTATE with which PgBouncer refuses a start-up parameter.
const PROTOCOL_VIOLATION: &str = "08P01";

const TABLE_IDENTITY: &str = "SELECT 'head'::regclass::oid::text";
const SERVER_IDENTITY: &str =
    "SELECT ' ' || system_identifier || ' ' || left(pg_walfile_name(pg_current_wal_lsn()), 8) FROM pg_control_system()";

/// Whether this SQLSTATE says that something is not allowed, not there, or not supported.
fn is_withheld(code: &str) -> bool {
    ["42", "0A", "55"].iter().any(|class| code.starts_with(class))
}

pooled_connection!(Postgres);

pub struct Postgres {
    pool: PgPool,
    /// One connection, which keeps the archive's statements prepared.
    archive_pool: PgPool,
    is_behind_pooler: bool,
}

impl Postgres {
    pub async fn open(url: &str, if_older: IfOlder) -> Result<Self> {
        if !url.starts_with("postgres") {
            return Err(Error::invalid(
                "`STALLAGE_DATABASE_URL` must start with postgres://. Leave it out for the embedded database.",
            ));
        }
        let options = url.parse::<PgConnectOptions>().map_err(cannot_open)?.disable_statement_logging();
        // A pool retries until its timeout and then hides the cause, so the first connection is made by hand.
        let direct = connect_directly(&options).await.map_err(cannot_open)?;
        let is_behind_pooler = direct.is_none();
        // A pooler may run each transaction in another session, where no named statement has been prepared.
        let options =
            if is_behind_pooler { options.extra_float_digits(None).statement_cache_capacity(0) } else { options };
        let first = match direct {
            Some(connection) => connection,
            None => options.connect().await.map_err(cannot_open)?,
        };
        check_format(migrate(first, if_older).await.map_err(cannot_open)?)?;
        let pool_of = |connections| {
            let pool = PgPoolOptions::new().max_connections(connections).acquire_timeout(ACQUIRE_TIMEOUT);
            pool.connect_lazy_with(options.clone())
        };
        Ok(Self { pool: pool_of(CONNECTIONS_MAX), archive_pool: pool_of(1), is_behind_pooler })
    }
}

/// Nothing if a pooler stands in between. sqlx sends `extra_float_digits` when it connects. PostgreSQL applies it, and a
/// pooler either refuses it or drops it.
async fn connect_directly(options: &PgConnectOptions) -> sqlx::Result<Option<PgConnection>> {
    let mut connection = match options.connect().await {
        Err(sqlx::Error::Database(refusal)) if refusal.code().as_deref() == Some(PROTOCOL_VIOLATION) => {
            return Ok(None);
        }
        connected => connected?,
    };
    let applied = "SELECT 1 FROM pg_settings WHERE name = 'extra_float_digits' AND source = 'client'";
    let is_direct = !sqlx::raw_sql(applied).fetch_all(&mut connection).await?.is_empty();
    Ok(is_direct.then_some(connection))
}

/// Gives the database's format.
async fn migrate(mut connection: PgConnection, if_older: IfOlder) -> sqlx::Result<i64> {
    let mut transaction = connection.begin_with(BEGIN_MIGRATION).await?;
    if if_older == IfOlder::Migrate {
        migrator(Dialect::Postgres).run_direct(None, &mut *transaction, false).await?;
    }
    let format = sqlx::query_scalar(READ_FORMAT).fetch_one(&mut *transaction).await?;
    transaction.commit().await?;
    connection.close().await?;
    Ok(format)
}

impl Driver for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn connect(&self, purpose: Purpose) -> Reply<'_, Box<dyn Connection>> {
        Box::pin(async move {
            let connection = match purpose {
                // sqlx prepares and runs a statement in two steps. Only a transaction keeps a pooler from sending
                // them to different sessions.
                Purpose::Read | Purpose::Write if !self.is_behind_pooler => Pooled::Plain(self.pool.acquire().await?),
                Purpose::Archive => Pooled::InTransaction(self.archive_pool.begin_with(BEGIN).await?),
                Purpose::Snapshot => Pooled::InTransaction(self.pool.begin_with(BEGIN_SNAPSHOT).await?),
                _ => Pooled::InTransaction(self.pool.begin_with(BEGIN).await?),
            };
            Ok(Box::new(connection) as Box<dyn Connection>)
        })
    }

    /// A dump makes its tables anew, and a restore to a point in time begins a new timeline. So does a failover.
    fn origin(&self) -> Reply<'_, Origin> {
        Box::pin(async move {
            let mut identity = String::new();
            for select in [TABLE_IDENTITY, SERVER_IDENTITY] {
                match sqlx::raw_sql(select).fetch_one(&self.pool).await {
                    Ok(row) => identity.push_str(sqlx::Row::try_get(&row, 0)?),
                    // A hosted server may keep these functions to itself.
                    Err(sqlx::Error::Database(refusal)) if refusal.code().is_some_and(|code| is_withheld(&code)) => {}
                    Err(failure) => return Err(failure),
                }
            }
            Ok(Origin { path: None, identity })
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            futures_util::future::join(self.archive_pool.close(), self.pool.close()).await;
        })
    }
}
