//! Who holds an API key. The database decides. The shared store has a copy, so that an account can still set a stop
//! while the database is away.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Books;
use crate::auth::Role;
use crate::clock::HOUR_MS;
use crate::database::Filter;
use crate::database::failure::database_is_away;
use crate::database::tables::ApiKey;
use crate::error::Result;
use crate::ids::Account;
use crate::json::{decode, encode};
use crate::ledger::{Batch, Op, keys};

/// After this, the copy answers in the database's place.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(1500);
const KEYS_PER_PAGE: usize = 500;

#[derive(Serialize, Deserialize)]
pub struct KeyHolder {
    pub account: Account,
    pub role: Role,
    /// Names the key in the log of changes.
    pub actor: String,
}

impl KeyHolder {
    fn of(key: &ApiKey) -> Self {
        Self { account: key.account.clone(), role: key.role, actor: format!("{} ({})", key.id, key.name) }
    }
}

fn copying(key: &ApiKey) -> Batch {
    Batch::of([
        Op::Absent(keys::api_key_revoked(&key.hash)),
        Op::Put(keys::api_key_copy(&key.hash), encode(&KeyHolder::of(key)), 0),
    ])
}

impl Books {
    pub async fn key_holder(&self, hash: &str) -> Result<Option<KeyHolder>> {
        Ok(self.database.newest(&Filter::<ApiKey>::hash(hash)).await?.as_ref().map(KeyHolder::of))
    }

    /// As [`Self::key_holder`], but from the copy if the database does not answer soon. Use it only to set a stop.
    pub async fn key_holder_for_a_stop(&self, hash: &str) -> Result<Option<KeyHolder>> {
        let mut lookup = std::pin::pin!(self.key_holder(hash));
        let early = tokio::time::timeout(LOOKUP_TIMEOUT, &mut lookup).await.ok();
        if let Some(Ok(holder)) = early {
            return Ok(holder);
        }
        match (self.store.get(keys::api_key_copy(hash)).await?, early) {
            (Some(copy), _) => decode(&copy).map(Some),
            (None, Some(_)) => Err(database_is_away()),
            (None, None) => lookup.await,
        }
    }

    /// Call it after the key is in the database.
    pub async fn copy_api_key(&self, key: &ApiKey) {
        self.change_copy(copying(key)).await;
    }

    /// Call it after the key has left the database.
    pub async fn forget_api_key(&self, hash: &str) {
        let revoked = Op::Put(keys::api_key_revoked(hash), Bytes::from_static(b"1"), self.now_ms() + HOUR_MS);
        self.change_copy(Batch::of([revoked, Op::Delete(keys::api_key_copy(hash))])).await;
    }

    /// If the store is away, the next [`Self::copy_all_api_keys`] makes up for it.
    async fn change_copy(&self, batch: Batch) {
        if self.store.shared().is_some() && self.writer.apply(batch).await.is_err() {
            self.are_key_copies_stale.store(true, Ordering::Relaxed);
        }
    }

    /// Makes the copies agree with the database. It does so once for each epoch of the store, and after a failure.
    pub async fn copy_all_api_keys(&self) -> Result<()> {
        if self.store.shared().is_none() {
            return Ok(());
        }
        let read = self.store.read(&[keys::api_keys_copied()]).await?;
        let epoch = Bytes::from(read.epoch.to_string());
        if !self.are_key_copies_stale.swap(false, Ordering::Relaxed) && read.values == [Some(epoch.clone())] {
            return Ok(());
        }
        self.compare_copies(epoch).await.inspect_err(|_| self.are_key_copies_stale.store(true, Ordering::Relaxed))
    }

    async fn compare_copies(&self, epoch: Bytes) -> Result<()> {
        // Copies are listed before keys, so a copy that is listed and has no key is of one that has ended.
        let copies = self.store.keys(keys::API_KEY_COPIES).await?;
        let mut stale: HashSet<&str> = copies.iter().filter_map(keys::hash_of_api_key_copy).collect();
        let mut cursor = None;
        loop {
            let page = self.database.list(&Filter::<ApiKey>::all(), cursor.as_deref(), KEYS_PER_PAGE).await?;
            let missing = page.items.iter().filter(|key| !stale.remove(key.hash.as_str()));
            futures_util::future::try_join_all(missing.map(|key| self.writer.apply(copying(key)))).await?;
            cursor = page.next_cursor;
            if cursor.is_none() {
                break;
            }
        }
        for hash in stale {
            self.forget_api_key(hash).await;
        }
        self.writer.apply(Batch::of([Op::Put(keys::api_keys_copied(), epoch, 0)])).await?;
        Ok(())
    }
}
