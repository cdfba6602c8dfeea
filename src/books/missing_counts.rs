//! Telling a provider that a metered reply had no count.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Books;
use super::events::WebhookEvent;
use crate::clock::{DAY_MS, MINUTE_MS};
use crate::error::Result;
use crate::ids::ServiceId;
use crate::json::{decode, encode, json_value};
use crate::ledger::{Batch, Op, keys};

const TOLD_EVERY_MS: i64 = 60 * MINUTE_MS;
const SHOWN_FOR_MS: i64 = 7 * DAY_MS;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MissingCount {
    pub service_id: ServiceId,
    pub version: u32,
    pub tool: String,
    /// What to mend.
    pub message: String,
    pub at: String,
}

impl Books {
    /// Tells the provider once an hour for each version of a service.
    pub async fn report_missing_count(&self, missing: MissingCount) -> Result<()> {
        let service = &missing.service_id;
        let cause = format!("count {service} {}", missing.version);
        if !self.take_turn(&cause, TOLD_EVERY_MS).await? {
            return Ok(());
        }
        tracing::warn!(service = &**service, tool = missing.tool, "a metered reply had no count");
        let now_ms = self.now_ms();
        let note = Op::Put(keys::missing_count(service), encode(&missing), now_ms + SHOWN_FOR_MS);
        self.writer.apply(Batch::of([note])).await?;
        let webhooks = self.webhooks_of(&service.account()).await?;
        let event =
            WebhookEvent { name: "meter.missing", cause: format!("{cause} {now_ms}"), data: json_value(&missing) };
        self.queue_event(&webhooks, event).await
    }

    /// The last such report about this version of a service.
    pub async fn missing_count(&self, service: &ServiceId, version: u32) -> Result<Option<MissingCount>> {
        let stored = self.store.get(keys::missing_count(service)).await?;
        let missing: Option<MissingCount> = stored.map(|stored| decode(&stored)).transpose()?;
        Ok(missing.filter(|missing| missing.version == version))
    }
}
