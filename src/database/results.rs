//! Paid results that did not reach their buyers.

use bytes::Bytes;

use super::handle::Database;
use super::value::ToValue;
use crate::error::Result;
use crate::ids::EntryId;

impl Database {
    pub async fn save_result(&self, charge: &EntryId, reply: &[u8], expires_at_ms: i64) -> Result<()> {
        let values = [charge.to_value(), reply.to_value(), expires_at_ms.to_value()];
        let insert = self.query("INSERT INTO results VALUES ").tuple(values);
        self.run(insert.sql(" ON CONFLICT (charge) DO UPDATE SET expires_at_ms = excluded.expires_at_ms")).await?;
        Ok(())
    }

    pub async fn result(&self, charge: &EntryId) -> Result<Option<Bytes>> {
        let select = self.query("SELECT reply FROM results").with(" WHERE charge = ", charge);
        Ok(self.value::<Vec<u8>>(select, "reply").await?.map(Bytes::from))
    }

    pub async fn delete_expired_results(&self, now_ms: i64) -> Result<()> {
        self.run(self.query("DELETE FROM results").with(" WHERE expires_at_ms <= ", &now_ms)).await?;
        Ok(())
    }
}
