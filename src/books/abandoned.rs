//! Listing calls whose buyers hung up, and handing each to one retry. `ledger::abandoned` has the rules.

use bytes::Bytes;

use super::Books;
use crate::error::Result;
use crate::ledger::abandoned::Abandoned;
use crate::ledger::{Key, Outcome};

/// Each attempt loses only to another change of the same list, so this many serve as many identical calls at once.
const ATTEMPTS_MAX: usize = 256;

impl Books {
    /// If the store is away, the result can still be fetched by its charge's id.
    pub async fn list_abandoned(&self, call: &Abandoned) {
        let mut stored = None;
        for _ in 0..ATTEMPTS_MAX {
            match self.writer.apply(call.add_to(stored, self.now_ms())).await {
                Ok(Outcome::Refused { found, .. }) => stored = found,
                Ok(Outcome::Applied(_)) | Err(_) => return,
            }
        }
    }

    /// `stored` is the list as it was last seen.
    pub async fn take_abandoned(&self, list: &Key, mut stored: Option<Bytes>) -> Result<Option<Abandoned>> {
        for _ in 0..ATTEMPTS_MAX {
            let (batch, taken) = Abandoned::take_from(list, stored, self.now_ms());
            match self.writer.apply(batch).await? {
                Outcome::Applied(_) => return Ok(taken),
                Outcome::Refused { found, .. } => stored = found,
            }
        }
        Ok(None)
    }
}
