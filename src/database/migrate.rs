//! The database's formats, as sqlx migrations. To change a table, add a file to `migrations/` that ends by inserting its
//! number into `format`, list it here, and raise [`FORMAT`].

use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, SqlSafeStr};

use super::query::Dialect;
use crate::error::{Code, Error};

/// Each is numbered by the format that it leads to. A released one is never edited: sqlx checks its hash.
const MIGRATIONS: [(i64, &str, &str); 2] = [
    (2, "the journal, services and records", include_str!("migrations/2.sql")),
    (3, "a table for each kind of record", include_str!("migrations/3.sql")),
];
pub const FORMAT: i64 = 3;
/// PostgreSQL's code for a table that does not exist.
const UNDEFINED_TABLE: &str = "42P01";

/// SQLite's index of buyers is sorted by stretches of this many entries first, so that new entries share a few pages.
/// Sorted by buyer alone, each entry would rewrite a page of its own, and writing those would hold up the ledger.
macro_rules! stretch {
    () => {
        "16384"
    };
}
pub(super) use stretch;

/// The words in braces that migrations may use, as PostgreSQL and as SQLite spell them.
const SPELLINGS: [[&str; 3]; 5] = [
    ["{key}", "BIGINT PRIMARY KEY", "INTEGER PRIMARY KEY"],
    // Text that sorts by bytes.
    ["{text}", "TEXT COLLATE \"C\"", "TEXT"],
    ["{bytes}", "BYTEA", "BLOB"],
    ["{by_buyer}", "buyer, seq", concat!("seq / ", stretch!(), ", buyer, seq")],
    // The column `body` as JSON. PostgreSQL cannot read an escaped NUL, so that becomes the replacement character.
    ["{document}", r"CAST(regexp_replace(body, '(?<!\\)((?:\\\\)*)\\u0000', '\1\\ufffd', 'g') AS JSON)", "body"],
];

/// Run it inside a transaction that holds a lock, so that replicas may start together.
pub fn migrator(dialect: Dialect) -> Migrator {
    let spelled = |sql: &str| {
        SPELLINGS.iter().fold(sql.to_owned(), |sql, [word, postgres, sqlite]| {
            sql.replace(word, if dialect == Dialect::Postgres { postgres } else { sqlite })
        })
    };
    let migrations = MIGRATIONS.map(|(format, description, sql)| {
        let sql = AssertSqlSafe(spelled(sql)).into_sql_str();
        Migration::new(format, description.into(), MigrationType::Simple, sql, false)
    });
    let mut migrator = Migrator::with_migrations(migrations.into());
    // sqlx's own lock belongs to a session, which a connection pooler does not keep.
    migrator.set_locking(false);
    // A later format is refused by `check_format`, with a better message.
    migrator.set_ignore_missing(true);
    migrator
}

pub const READ_FORMAT: &str = "SELECT MAX(version) FROM format";

/// What to do with a database of an earlier format.
#[derive(Clone, Copy, PartialEq)]
pub enum IfOlder {
    Migrate,
    /// For a database that is only read. An older hub may be running on it, or may need it again.
    Refuse,
}

pub fn check_format(format: i64) -> Result<(), Error> {
    if format < FORMAT {
        let message = format!(
            "The database has format {format}, from an earlier version of Stallage. Back it up with that version, or \
             start this one on it first."
        );
        return Err(Error::new(Code::Conflict, message));
    }
    if format > FORMAT {
        let message =
            format!("The database has format {format}, and this version reads up to {FORMAT}. Upgrade Stallage.");
        return Err(Error::invalid(message));
    }
    Ok(())
}

pub fn cannot_open(cause: sqlx::Error) -> Error {
    if cause.as_database_error().and_then(|answer| answer.code()).as_deref() == Some(UNDEFINED_TABLE) {
        return Error::invalid("The database holds no hub. Give the same settings as for `stallage serve`.");
    }
    Error::new(Code::Unavailable, format!("Cannot open the database: {cause}."))
}
