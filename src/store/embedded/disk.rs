//! The embedded store's SQLite file. A commit appends one row to a redo log; a checkpoint folds the log into the
//! table of values, so a busy counter is written there once a second and not once a call. Expiring values are seldom
//! written twice, and go straight to the table.

use std::path::Path;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Transaction, params};

use crate::ledger::batch::Cell;
use crate::ledger::keys::Selection;
use crate::ledger::{Key, Space};
use crate::store::types::{Chunk, Head, StoreError};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Of the tables. The layout of keys and records has its own number, in the head.
const FORMAT: i64 = 1;
const EXPIRED_PER_COMMIT_MAX: i64 = 500;
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS head (only INTEGER PRIMARY KEY, head TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS cells (
        space INTEGER NOT NULL, name TEXT NOT NULL, expires_at_ms INTEGER NOT NULL, value BLOB NOT NULL,
        UNIQUE (space, name));
    CREATE INDEX IF NOT EXISTS cells_by_expiry ON cells (expires_at_ms) WHERE expires_at_ms > 0;
    CREATE TABLE IF NOT EXISTS redo (number INTEGER PRIMARY KEY, cells BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS journal (last_seq INTEGER PRIMARY KEY, lines BLOB NOT NULL);";

type Changed = Vec<(Key, Option<Cell>)>;

pub fn unreadable(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Unreachable(format!("the embedded ledger failed: {cause}"))
}

pub struct Commit {
    pub head: Head,
    pub checkpoint: bool,
    /// The archive has moved on since the last commit.
    pub trims: bool,
    pub cells: Changed,
    pub journal_lines: Vec<u8>,
}

pub struct Disk {
    connection: Connection,
}

impl Disk {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        let format: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if format > FORMAT {
            return Err(
                format!("it has format {format}, and this version reads up to {FORMAT}. Upgrade Stallage").into()
            );
        }
        // Calls wait while the write-ahead log is copied back, so it is kept short.
        connection
            .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 500")?;

        if format < FORMAT {
            connection.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT"))?;
        }
        Ok(Self { connection })
    }

    /// Each commit empties a reader's cache, so it gets a small one.
    pub fn open_reader(path: &Path) -> Result<Self> {
        let reader = Self::open(path)?;
        reader.connection.pragma_update(None, "cache_size", -128)?;
        Ok(reader)
    }

    /// Folds in whatever the redo log still holds.
    pub fn recover(&mut self) -> Result<Head> {
        let transaction = self.connection.transaction()?;
        let saved: Option<String> = transaction.query_row("SELECT head FROM head", [], |row| row.get(0)).optional()?;
        let mut head: Head = saved.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default();
        let last: Option<i64> = transaction.query_row("SELECT MAX(last_seq) FROM journal", [], |row| row.get(0))?;
        head.seq = head.seq.max(last.unwrap_or(0));
        let logged: Vec<Vec<u8>> = transaction
            .prepare("SELECT cells FROM redo ORDER BY number")?
            .query_map([], |row| row.get(0))?
            .collect::<rusqlite::Result<_>>()?;
        for cells in logged {
            let cells: Changed = rmp_serde::from_slice(&cells)?;
            save(&transaction, cells.iter().map(|(key, cell)| (key, cell.as_ref())))?;
        }
        transaction.execute("DELETE FROM redo", [])?;
        transaction.commit()?;
        Ok(head)
    }

    pub fn commit(&mut self, commit: &Commit, now_ms: i64) -> Result<()> {
        let transaction = self.connection.transaction()?;
        if !commit.journal_lines.is_empty() {
            // A commit that reported failure may still have landed; its retry then repeats these lines.
            let sql = "INSERT OR REPLACE INTO journal VALUES (?, ?)";
            transaction.prepare_cached(sql)?.execute(params![commit.head.seq, commit.journal_lines])?;
        }
        if commit.checkpoint || commit.trims {
            save_head(&transaction, &commit.head)?;
            transaction.execute("DELETE FROM journal WHERE last_seq < ?", [commit.head.archived])?;
        }
        let (to_save, to_log): (Vec<_>, Vec<_>) =
            commit.cells.iter().partition(|(key, _)| commit.checkpoint || key.space == Space::Timed);
        if !to_save.is_empty() {
            save(&transaction, to_save.iter().map(|(key, cell)| (key, cell.as_ref())))?;
            // Twice as many as were saved keeps up with any load, in steps too small to hold up a call.
            let sql = "DELETE FROM cells WHERE rowid IN \
                       (SELECT rowid FROM cells WHERE expires_at_ms > 0 AND expires_at_ms <= ? LIMIT ?)";
            transaction
                .prepare_cached(sql)?
                .execute([now_ms, (2 * to_save.len() as i64).min(EXPIRED_PER_COMMIT_MAX)])?;
        }
        if commit.checkpoint {
            transaction.execute("DELETE FROM redo", [])?;
        } else {
            transaction
                .prepare_cached("INSERT INTO redo (cells) VALUES (?)")?
                .execute([rmp_serde::to_vec(&to_log)?])?;
        }
        Ok(transaction.commit()?)
    }

    pub fn replace(&mut self, head: &Head, cells: &[(Key, Cell)]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        transaction
            .execute_batch("DELETE FROM redo; DELETE FROM journal; DELETE FROM cells WHERE expires_at_ms = 0")?;
        save(&transaction, cells.iter().map(|(key, cell)| (key, Some(cell))))?;
        save_head(&transaction, head)?;
        Ok(transaction.commit()?)
    }

    pub fn save_head(&mut self, head: &Head) -> Result<()> {
        let transaction = self.connection.transaction()?;
        save_head(&transaction, head)?;
        Ok(transaction.commit()?)
    }

    pub fn keys(&self, selection: Selection) -> Result<Vec<Key>> {
        let space = selection.space();
        let mut query = self.connection.prepare("SELECT name FROM cells WHERE space = ? AND name GLOB ?")?;
        let key_in = |row: &rusqlite::Row<'_>| Ok(Key::new(space, &row.get::<_, String>(0)?));
        let rows = query.query_map(params![space as u8, selection.glob()], key_in)?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    pub fn cell(&self, key: &Key) -> Result<Option<Cell>> {
        let mut query =
            self.connection.prepare_cached("SELECT value, expires_at_ms FROM cells WHERE space = ? AND name = ?")?;
        Ok(query.query_row(params![key.space as u8, key.name.as_str()], read_cell).optional()?)
    }

    pub fn cells_in(&self, space: Space) -> Result<Vec<(Key, Cell)>> {
        let mut query = self.connection.prepare("SELECT value, expires_at_ms, name FROM cells WHERE space = ?")?;
        let rows =
            query.query_map([space as u8], |row| Ok((Key::new(space, &row.get::<_, String>(2)?), read_cell(row)?)))?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    pub fn chunks(&self, from_seq: i64, chunks_max: usize) -> Result<Vec<Chunk>> {
        let mut query = self
            .connection
            .prepare_cached("SELECT last_seq, lines FROM journal WHERE last_seq >= ? ORDER BY 1 LIMIT ?")?;
        let rows = query.query_map([from_seq, chunks_max as i64], |row| {
            Ok(Chunk { last_seq: row.get(0)?, lines: row.get::<_, Vec<u8>>(1)?.into() })
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }
}

fn read_cell(row: &rusqlite::Row<'_>) -> rusqlite::Result<Cell> {
    Ok(Cell { value: Bytes::from(row.get::<_, Vec<u8>>(0)?), expires_at_ms: row.get(1)? })
}

fn save<'a>(transaction: &Transaction<'_>, cells: impl Iterator<Item = (&'a Key, Option<&'a Cell>)>) -> Result<()> {
    let mut put = transaction.prepare_cached(
        "INSERT INTO cells VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET expires_at_ms = ?3, value = ?4",
    )?;
    let mut delete = transaction.prepare_cached("DELETE FROM cells WHERE space = ? AND name = ?")?;
    for (Key { space, name }, cell) in cells {
        match cell {
            Some(cell) => put.execute(params![*space as u8, name.as_str(), cell.expires_at_ms, &cell.value[..]])?,
            None => delete.execute(params![*space as u8, name.as_str()])?,
        };
    }
    Ok(())
}

fn save_head(transaction: &Transaction<'_>, head: &Head) -> Result<()> {
    transaction.prepare_cached("INSERT OR REPLACE INTO head VALUES (1, ?)")?.execute([serde_json::to_string(head)?])?;
    Ok(())
}
