//! Single values about the hub as a whole.

use super::handle::Database;
use super::query::Query;
use super::value::ToValue;
use crate::error::Result;

#[derive(Clone, Copy)]
pub enum Meta {
    HubId,
    /// Whether the money is real or a sandbox's.
    Network,
    /// The key that encrypts providers' secrets, itself encrypted with the hub's secret.
    DataKey,
    /// Every key that has ever signed a receipt.
    PublicKeys,
    /// The last journal entry that was looked at for webhook events.
    WebhookCursor,
    /// The moment that a restored hub went back to, until the operator resumes it.
    RestoredTo,
    /// Where the database lay when a hub last ran on it.
    Origin,
    /// The last entry that a version without the table `used_keys` archived, until its keys have been listed there.
    KeysUnlistedThrough,
}

impl Meta {
    fn name(self) -> &'static str {
        match self {
            Self::HubId => "hub_id",
            Self::Network => "network",
            Self::DataKey => "data_key",
            Self::PublicKeys => "public_keys",
            Self::WebhookCursor => "webhook_cursor",
            Self::RestoredTo => "restored_to",
            Self::Origin => "origin",
            Self::KeysUnlistedThrough => "keys_unlisted_through",
        }
    }
}

impl Database {
    pub async fn meta(&self, meta: Meta) -> sqlx::Result<Option<String>> {
        self.value(self.query("SELECT value FROM meta").with(" WHERE name = ", meta.name()), "value").await
    }

    /// The stored value, which is `proposed` only for the first replica to get here.
    pub async fn meta_or(&self, meta: Meta, proposed: &str) -> Result<String> {
        if let Some(value) = self.meta(meta).await? {
            return Ok(value);
        }
        self.run(self.insert_meta(meta, proposed).sql("DO NOTHING")).await?;
        Ok(self.meta(meta).await?.unwrap_or_default())
    }

    pub async fn set_meta(&self, meta: Meta, value: &str) -> sqlx::Result<()> {
        self.run(self.insert_meta(meta, value).sql("DO UPDATE SET value = excluded.value")).await?;
        Ok(())
    }

    pub(super) fn delete_meta(&self, meta: Meta) -> Query {
        self.query("DELETE FROM meta").with(" WHERE name = ", meta.name())
    }

    fn insert_meta(&self, meta: Meta, value: &str) -> Query {
        let values = [str::to_value(meta.name()), value.to_value()];
        self.query("INSERT INTO meta VALUES ").tuple(values).sql(" ON CONFLICT (name) ")
    }
}
