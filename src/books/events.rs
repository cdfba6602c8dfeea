//! Queueing events for webhooks. `jobs::webhooks` sends them.

use serde_json::{Value, json};

use super::Books;
use crate::clock;
use crate::database::Filter;
use crate::database::tables::{Delivery, Webhook};
use crate::digest::Digest;
use crate::error::Result;
use crate::ids::{Account, DeliveryId};

pub const NAMES: [&str; 7] = [
    "budget.threshold",
    "balance.low",
    "token.braked",
    "approval.wanted",
    "price.changed",
    "payout.updated",
    "meter.missing",
];

pub struct WebhookEvent {
    /// One of [`NAMES`].
    pub name: &'static str,
    /// Tells this event from others of its name, so that seeing it twice queues it once.
    pub cause: String,
    pub data: Value,
}

impl Books {
    pub async fn webhooks_of(&self, account: &Account) -> Result<Vec<Webhook>> {
        self.database.all(&Filter::account(account)).await
    }

    /// Queues the event for each of the webhooks that wants it.
    pub async fn queue_event(&self, webhooks: &[Webhook], event: WebhookEvent) -> Result<()> {
        let now_ms = self.now_ms();
        let wants_it =
            |webhook: &&Webhook| webhook.events.is_empty() || webhook.events.iter().any(|name| name == event.name);
        for webhook in webhooks.iter().filter(wants_it) {
            let body = json!({ "type": event.name, "timestamp": clock::rfc3339(now_ms), "account": webhook.account, "data": event.data });
            let delivery = Delivery {
                id: DeliveryId::derived(Digest::of_parts(&[&webhook.id, event.name, &event.cause])),
                account: webhook.account.clone(),
                created_at_ms: now_ms,
                webhook: webhook.id.clone(),
                event: event.name.into(),
                body: body.to_string(),
                next_attempt_ms: Some(now_ms),
                ..Delivery::default()
            };
            self.database.insert(&delivery).await?;
        }
        Ok(())
    }
}
