//! The database, on SQLite or PostgreSQL from one set of queries: the archived journal, services and other records.
//!
//! To add a table, write a migration (see `migrate`), declare its record in `tables`, and list it in `copy` so that
//! backups have it.

pub mod archive;
pub mod columns;
pub mod copy;
pub mod driver;
pub mod failure;
mod handle;
pub mod meta;
mod migrate;
mod postgres;
pub mod query;
pub mod record;
mod records;
pub mod recovery;
pub mod reports;
mod results;
mod services;
pub mod sqlite;
pub mod tables;
pub mod value;

pub use self::handle::Database;
pub use self::migrate::IfOlder;
pub use self::record::{Filter, Owned, Page, Record};
pub use self::records::Transaction;
