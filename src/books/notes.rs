//! Short-lived notes that replicas share through the store. The journal does not record them.

use bytes::Bytes;

use super::Books;
use crate::error::Result;
use crate::ledger::{Batch, Op, keys};

impl Books {
    /// False if the nonce was used before, on any replica.
    pub async fn use_sign_in_nonce(&self, nonce: &str, until_ms: i64) -> Result<bool> {
        let key = keys::sign_in_nonce(nonce);
        let use_once = Batch::of([Op::Absent(key.clone()), Op::Put(key, Bytes::from_static(b"1"), until_ms)]);
        Ok(self.writer.apply(use_once).await?.is_applied())
    }

    /// Why a replica found that wallet payments cannot settle.
    pub async fn wallet_outage(&self) -> Result<Option<String>> {
        Ok(self.store.get(keys::wallet_outage()).await?.map(|cause| String::from_utf8_lossy(&cause).into_owned()))
    }

    pub async fn begin_wallet_outage(&self, cause: &str, until_ms: i64) -> Result<()> {
        self.writer.apply(Batch::of([Op::Put(keys::wallet_outage(), cause.to_owned().into(), until_ms)])).await?;
        Ok(())
    }

    pub async fn end_wallet_outage(&self) -> Result<()> {
        self.writer.apply(Batch::of([Op::Delete(keys::wallet_outage())])).await?;
        Ok(())
    }
}
