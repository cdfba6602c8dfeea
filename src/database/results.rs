//! Paid results that did not reach their buyers.

use bytes::Bytes;

use super::handle::Database;
use super::value::ToValue;
use crate::error::Result;
use crate::ids::{Account, EntryId};

pub struct SavedResult<'a> {
    pub charge: &'a EntryId,
    pub buyer: &'a Account,
    pub reply: &'a [u8],
    pub expires_at_ms: i64,
}

impl Database {
    pub async fn save_result(
        &self,
        SavedResult { charge, buyer, reply, expires_at_ms }: SavedResult<'_>,
    ) -> Result<()> {
        let bytes = reply.len() as i64;
        let values =
            [charge.to_value(), buyer.to_value(), bytes.to_value(), expires_at_ms.to_value(), reply.to_value()];
        let insert = self.query("INSERT INTO results VALUES ").tuple(values);
        self.run(insert.sql(" ON CONFLICT (charge) DO UPDATE SET expires_at_ms = excluded.expires_at_ms")).await?;
        Ok(())
    }

    pub async fn result(&self, charge: &EntryId) -> Result<Option<Bytes>> {
        let select = self.query("SELECT reply FROM results").with(" WHERE charge = ", charge);
        Ok(self.value::<Vec<u8>>(select, "reply").await?.map(Bytes::from))
    }

    /// Brings the end of collected results forward. Until then a quarter of their size counts against their buyer, so
    /// that fetching makes room at once, and fetching without end still cannot fill the database.
    pub async fn expire_results_by(&self, charges: &[EntryId], at_ms: i64) -> Result<()> {
        let update = self
            .query("UPDATE results")
            .with(" SET bytes = bytes / 4, expires_at_ms = ", &at_ms)
            .with(" WHERE expires_at_ms > ", &at_ms);
        self.run(update.sql(" AND charge IN ").tuple(charges.iter().map(ToValue::to_value))).await?;
        Ok(())
    }

    pub async fn delete_expired_results(&self, now_ms: i64) -> Result<()> {
        let expired = "DELETE FROM results WHERE charge IN (SELECT charge FROM results WHERE expires_at_ms <= ";
        // A few at a time, since each may be large.
        while self.run(self.query(expired).with("", &now_ms).sql(" LIMIT 50)")).await? > 0 {}
        Ok(())
    }

    pub async fn buyers_with_results_past(&self, max_bytes: i64, now_ms: i64) -> Result<Vec<Account>> {
        let select = self.query("SELECT buyer FROM results").with(" WHERE expires_at_ms > ", &now_ms);
        let rows = self.rows(select.with(" GROUP BY buyer HAVING SUM(bytes) > ", &max_bytes)).await?;
        rows.iter().map(|row| Ok(row.get("buyer")?)).collect()
    }
}
