//! Keeps replicas from all doing the same background work. The work itself must be safe to do twice.

use super::Books;
use crate::error::Result;
use crate::ledger::{Batch, Op, keys};

impl Books {
    /// Whether this replica is the one to do a background job, for as long as given.
    pub async fn take_turn(&self, job: &str, for_ms: i64) -> Result<bool> {
        let key = keys::turn(job);
        if self.store.get(key.clone()).await?.is_some() {
            return Ok(false);
        }
        let take = Batch::transient([Op::Absent(key.clone()), Op::Put(key, "1".into(), self.now_ms() + for_ms)]);
        Ok(self.writer.apply(take).await?.is_applied())
    }

    pub async fn end_turn(&self, job: &str) -> Result<()> {
        self.writer.apply(Batch::transient([Op::Delete(keys::turn(job))])).await?;
        Ok(())
    }
}
