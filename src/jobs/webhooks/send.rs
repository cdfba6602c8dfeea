//! Sends queued events, and tries again after a failure.

use std::sync::Arc;

use futures_util::StreamExt;

use crate::books::Books;
use crate::clock::{HOUR_MS, MINUTE_MS, SECOND_MS};
use crate::database::Filter;
use crate::database::tables::{Delivery, Webhook};
use crate::error::Result;
use crate::identity::Identity;
use crate::ids::DeliveryId;
use crate::metrics::Metrics;
use crate::rails::webhook;
use crate::upstream::Client;

/// The waits after each failed attempt: a little over a day in all.
const RETRY_AFTER_MS: [i64; 9] = [
    SECOND_MS,
    5 * SECOND_MS,
    30 * SECOND_MS,
    5 * MINUTE_MS,
    30 * MINUTE_MS,
    2 * HOUR_MS,
    5 * HOUR_MS,
    10 * HOUR_MS,
    10 * HOUR_MS,
];
const DELIVERIES_PER_ROUND: usize = 256;
const TAKEN_AT_ONCE: usize = 4;

#[derive(Clone)]
pub struct Sender {
    pub books: Arc<Books>,
    pub identity: Arc<Identity>,
    pub client: Client,
    pub metrics: Arc<Metrics>,
}

impl Sender {
    pub async fn deliver_due(&mut self) -> Result<()> {
        let now_ms = self.books.now_ms();
        let due = self.books.database.list(&Filter::<Delivery>::due(now_ms), None, DELIVERIES_PER_ROUND).await?;
        let mut taken =
            futures_util::stream::iter(due.items).map(|due| self.take(due.id, now_ms)).buffer_unordered(TAKEN_AT_ONCE);
        while let Some(delivery) = taken.next().await {
            // A receiver that hangs must not hold up another's events.
            if let Some(delivery) = delivery? {
                tokio::task::spawn_local(self.clone().attempt(delivery));
            }
        }
        Ok(())
    }

    /// Moves the next attempt past this one's timeout, so that no other replica makes it too.
    async fn take(&self, id: DeliveryId, now_ms: i64) -> Result<Option<Delivery>> {
        let lease = |delivery: &mut Delivery| {
            let is_due = delivery.next_attempt_ms.is_some_and(|next_attempt_ms| next_attempt_ms <= now_ms);
            delivery.attempts += 1;
            delivery.next_attempt_ms = Some(now_ms + 2 * webhook::TIMEOUT.as_millis() as i64);
            is_due
        };
        self.books.database.update(&id, lease).await
    }

    /// If the outcome cannot be stored, the delivery is simply tried again when its lease ends.
    async fn attempt(self, delivery: Delivery) -> Result<()> {
        let database = &self.books.database;
        let Some(webhook) = database.get::<Webhook>(&delivery.webhook).await? else { return Ok(()) };
        let failure =
            webhook::send(&self.client, &webhook, &delivery, &self.identity.vault, self.books.now_ms()).await.err();
        self.metrics.webhook_failures.inc_by(failure.is_some().into());
        let wait_ms = RETRY_AFTER_MS.get(delivery.attempts as usize - 1).filter(|_| failure.is_some());
        let note_outcome = |delivery: &mut Delivery| {
            delivery.delivered = failure.is_none();
            delivery.last_result = failure;
            delivery.next_attempt_ms = wait_ms.map(|wait_ms| self.books.now_ms() + wait_ms);
            true
        };
        database.update(&delivery.id, note_outcome).await.map(drop)
    }
}
