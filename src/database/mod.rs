//! The database, on SQLite or PostgreSQL from one set of queries: the archived journal, services and other records.
//!
//! To add a table, write a migration (see `migrate`), declare its record in `tables`, and list it in `copy` so that
//! backups have it.

pub mod archive;
pub mod checkpoints;
pub mod columns;
mod compression;
pub mod copy;
pub mod driver;
pub mod failure;
mod handle;
pub mod journal;
pub mod meta;
mod migrate;
mod packs;
mod postgres;
pub mod query;
pub mod record;
mod records;
pub mod recovery;
pub mod reports;
pub mod results;
mod retired;
pub mod scope;
mod services;
pub mod sqlite;
pub mod tables;
mod used_keys;
pub mod value;

pub use self::handle::Database;
pub use self::migrate::IfOlder;
pub use self::record::{Filter, Owned, Page, Record};
pub use self::records::Transaction;
