//! Checkpoints: what a replay of the journal had come to at some entry, so that the next can begin there.
//!
//! The newest is kept, and for good the one at the end of each month. A month's checkpoint is also where the journal may
//! be cut, to move what comes before it out to a file.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::compression::{compress, expand};
use super::driver::Purpose;
use super::handle::Database;
use super::scope::Span;
use super::value::ToValue;
use crate::error::{Code, Error, Result};

/// A checkpoint is stored in parts, so that none is large. Making them first keeps the transaction short.
#[derive(Default)]
pub struct Parts(Vec<Vec<u8>>);

impl Parts {
    pub fn add(&mut self, part: &impl Serialize) -> sqlx::Result<()> {
        self.0.push(compress(part)?);
        Ok(())
    }

    pub fn expand<T: DeserializeOwned>(self) -> impl Iterator<Item = sqlx::Result<T>> {
        self.0.into_iter().map(|part| expand(&part))
    }
}

#[derive(Clone, Copy)]
pub struct Checkpoint {
    /// The last entry that it includes.
    pub seq: i64,
    pub made_at_ms: i64,
    /// How many values it holds.
    pub size: i64,
    /// The number of the month that ends with it.
    pub ends_month: Option<i64>,
}

impl Database {
    pub async fn save_checkpoint(&self, checkpoint: Checkpoint, parts: Parts) -> sqlx::Result<()> {
        let Checkpoint { seq, made_at_ms, size, ends_month } = &checkpoint;
        let mut transaction = self.begin(Purpose::Transaction).await?;
        let values = [seq.to_value(), made_at_ms.to_value(), size.to_value(), ends_month.to_value()];
        let upsert = self.query("INSERT INTO checkpoints VALUES ").tuple(values).sql(
            " ON CONFLICT (seq) DO UPDATE SET made_at_ms = excluded.made_at_ms, \
             ends_month = COALESCE(checkpoints.ends_month, excluded.ends_month)",
        );
        transaction.run(upsert).await?;
        transaction.run(self.query("DELETE FROM checkpoint_parts").with(" WHERE seq = ", seq)).await?;
        for (number, part) in (0_i64..).zip(&parts.0) {
            let insert = self.query("INSERT INTO checkpoint_parts VALUES ");
            transaction.run(insert.tuple([seq.to_value(), number.to_value(), part.to_value()])).await?;
        }
        transaction
            .run(self.query("DELETE FROM checkpoints").with(" WHERE ends_month IS NULL AND seq < ", seq))
            .await?;
        transaction.commit().await
    }

    /// Newest first.
    pub async fn checkpoints(&self) -> sqlx::Result<Vec<Checkpoint>> {
        let mut checkpoints = Vec::new();
        for row in self.rows(self.query("SELECT * FROM checkpoints ORDER BY seq DESC")).await? {
            checkpoints.push(Checkpoint {
                seq: row.get("seq")?,
                made_at_ms: row.get("made_at_ms")?,
                size: row.get("size")?,
                ends_month: row.get("ends_month")?,
            });
        }
        Ok(checkpoints)
    }

    /// Nothing if a later checkpoint has replaced it.
    pub async fn checkpoint_parts(&self, seq: i64) -> sqlx::Result<Option<Parts>> {
        let select =
            self.query("SELECT part FROM checkpoint_parts").with(" WHERE seq = ", &seq).sql(" ORDER BY number");
        let parts = self.rows(select).await?.iter().map(|row| row.get("part")).collect::<sqlx::Result<Vec<_>>>()?;
        Ok((!parts.is_empty()).then_some(Parts(parts)))
    }

    /// The entries up to this one are in files, and no longer here.
    pub async fn moved_out_through(&self) -> sqlx::Result<i64> {
        let select = self.query("SELECT moved_out_through FROM head");
        Ok(self.value(select, "moved_out_through").await?.unwrap_or_default())
    }

    /// False unless the span follows what was moved out before.
    pub async fn move_out(&self, span: Span) -> sqlx::Result<bool> {
        let update = self.query("UPDATE head").with(" SET moved_out_through = ", &span.last_seq);
        Ok(self.run(update.with(" WHERE moved_out_through = ", &(span.first_seq - 1))).await? == 1)
    }

    /// For a report that would be wrong without every entry of the span.
    pub async fn check_not_moved_out(&self, span: Span) -> Result<()> {
        if span.is_empty() || span.first_seq > self.moved_out_through().await? {
            return Ok(());
        }
        let message = "The operator has moved the entries of part of this period out to files. Ask for a later period, or \
                       for an unsigned statement of whole days, which still has their sums.";
        Err(Error::new(Code::Conflict, message))
    }
}
