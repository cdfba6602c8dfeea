//! Webhooks, and the events that are sent to them.

use crate::database::record::{Filter, owned, record};
use crate::ids::{Account, DeliveryId, WebhookId};
use crate::money::Amount;

record! {
    Webhook in "webhooks", called "webhook" {
        id: WebhookId,
        account: Account,
        url: String,
        /// Empty for all.
        events: Vec<String>,
        low_balance: Option<Amount>,
    }
}

record! {
    /// One event for one webhook. Its id follows from both, so no event is queued twice.
    Delivery in "deliveries", called "delivery" {
        id: DeliveryId,
        account: Account,
        webhook: WebhookId,
        event: String,
        body: String,
        attempts: u32,
        last_result: Option<String>,
        delivered: bool,
        /// Nothing once it has succeeded or been given up.
        next_attempt_ms: Option<i64>,
    }
}

owned!(Webhook);

impl Filter<Delivery> {
    pub fn webhook(webhook: &WebhookId) -> Self {
        Self::all().and("webhook = ", webhook)
    }

    pub fn due(now_ms: i64) -> Self {
        Self::all().and("next_attempt_ms <= ", &now_ms).narrow()
    }
}
