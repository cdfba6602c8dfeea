//! Whether an idempotency key has been used. The store has a key's whole record only while its call is recent. After
//! that it has a trace in the filter, and the database has the rest.

use bytes::Bytes;

use super::Books;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, EntryId};
use crate::json::encode;
use crate::ledger::idempotency::{IdempotencyKey, KeyRecord, KeyState, OUTCOME_KEPT_MS};
use crate::ledger::key_filter::Filter;
use crate::ledger::{Hold, keys};

/// What the books know of a key.
pub struct KeyUse {
    /// The store's record, or one made from the entry that answers the key.
    pub record: Option<Bytes>,
    /// The key's bucket of the filter, if it has a trace that proved to be of no use that still counts.
    pub cleared_bucket: Option<Bytes>,
}

/// An idempotency key's record, and the hold that it named, read at one instant.
pub struct KeyStatus {
    pub record: Option<Bytes>,
    pub hold: Option<Hold>,
}

fn cannot_tell() -> Error {
    let message = "This idempotency key or payment may have been used, and the hub cannot look that up just now. Repeat \
                   the call shortly; it is never charged twice.";
    Error::new(Code::OutcomeUnknown, message).retry_after_ms(2000)
}

impl Books {
    pub async fn key_use(&self, key: &IdempotencyKey, buyer: &Account) -> Result<KeyUse> {
        let [record, bucket] = self.values([key.store_key(), key.short_hash().bucket()]).await?;
        let bucket = bucket.filter(|bucket| key.short_hash().may_be_in(bucket));
        let Some(bucket) = bucket else { return Ok(KeyUse { record, cleared_bucket: None }) };
        let is_recent =
            record.as_ref().is_some_and(|record| KeyRecord::read(record).is_ok_and(|record| record.is_done()));
        if is_recent {
            return Ok(KeyUse { record, cleared_bucket: None });
        }
        Ok(match self.traced_use(key, &bucket, buyer).await? {
            Some(done) => KeyUse { record: Some(done), cleared_bucket: None },
            None => KeyUse { record, cleared_bucket: Some(bucket) },
        })
    }

    /// Follows the key's traces in `bucket`. Gives a record as the store had it, if an entry answers the key.
    pub async fn traced_use(&self, key: &IdempotencyKey, bucket: &[u8], buyer: &Account) -> Result<Option<Bytes>> {
        let minutes = key.short_hash().minutes_in(bucket, self.now_ms());
        if minutes.is_empty() {
            return Ok(None);
        }
        let look_up = async {
            let _turn = self.lookups.turn(buyer).await?;
            if let Some(record) = self.archived_use(key, &minutes).await? {
                return Ok(Some(record));
            }
            self.flush().await?;
            Ok::<_, Error>(self.archived_use(key, &minutes).await?)
        };
        Ok(look_up.await.map_err(|_| cannot_tell())?.map(|record| encode(&record)))
    }

    /// Whether an archived entry answers any of these keys. `filter` is the archive's.
    pub(super) async fn is_any_archived(&self, keys: &[IdempotencyKey], filter: &Filter) -> sqlx::Result<bool> {
        for key in keys {
            let minutes = filter.minutes_of(key.short_hash(), self.now_ms());
            if self.archived_use(key, &minutes).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn archived_use(&self, key: &IdempotencyKey, minutes: &[i64]) -> sqlx::Result<Option<KeyRecord>> {
        for minute in minutes {
            for entry in self.database.entries_with_key(key.short_hash(), *minute).await? {
                let used = entry.keys.iter().find(|used| used.hash == key.hash);
                if let Some(used) = used.filter(|_| entry.at_ms + OUTCOME_KEPT_MS > self.now_ms()) {
                    return Ok(Some(KeyRecord { request: used.request, state: KeyState::Done(entry.id) }));
                }
            }
        }
        Ok(None)
    }

    pub async fn key_status(&self, key: &IdempotencyKey, hold: &EntryId) -> Result<KeyStatus> {
        let [record, hold] = self.values([key.store_key(), keys::hold(hold)]).await?;
        Ok(KeyStatus { record, hold: hold.map(Hold::read).transpose()? })
    }
}
