//! An account's webhooks, and what was sent to them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::may::Govern;
use super::{AsMember, AsMemberOrOperator, Paging, page_size};
use crate::books::Quota;
use crate::books::events::NAMES as EVENTS;
use crate::clock::rfc3339;
use crate::database::tables::{Delivery, Webhook};
use crate::database::{Filter, Page};
use crate::error::{Error, Result};
use crate::ids::{DeliveryId, WebhookId};
use crate::ledger::idempotency;
use crate::money::Amount;
use crate::rails::webhook;

const WEBHOOKS_MAX: usize = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewWebhook {
    pub url: String,
    /// All unless set.
    pub events: Option<Vec<String>>,
    /// `balance.low` is sent when the balance falls below this; 1.00 unless set.
    pub low_balance: Option<Amount>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebhookView {
    pub id: WebhookId,
    pub url: String,
    pub events: Vec<String>,
    pub low_balance: Option<Amount>,
    /// For a Standard Webhooks verifier. Shown only when the webhook is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeliveryView {
    pub id: DeliveryId,
    pub event: String,
    pub delivered: bool,
    pub attempts: u32,
    pub last_failure: Option<String>,
    pub next_attempt_at: Option<String>,
    pub created_at: String,
}

fn view(webhook: Webhook) -> WebhookView {
    let events = if webhook.events.is_empty() { EVENTS.map(str::to_owned).into() } else { webhook.events };
    WebhookView { id: webhook.id, url: webhook.url, events, low_balance: webhook.low_balance, secret: None }
}

pub async fn create(caller: &AsMember<Govern>, new: NewWebhook) -> Result<WebhookView> {
    let account = &caller.account;
    let mut events = new.events.unwrap_or_default();
    let url =
        url::Url::parse(&new.url).ok().filter(|url| matches!(url.scheme(), "http" | "https") && new.url.len() <= 2000);
    let url = url.ok_or_else(|| Error::of_field("url", " must start with https:// or http://."))?;
    caller
        .parts()
        .guard
        .check_obvious(&url)
        .map_err(|cause| Error::of_field("url", format!(": the hub will not call it: {cause}.")))?;
    if !events.iter().all(|event| EVENTS.contains(&event.as_str())) {
        return Err(Error::of_field("events", format!(" may hold: {}.", EVENTS.join(", "))));
    }
    events.sort();
    events.dedup();
    let now_ms = caller.now_ms();
    let webhook = Webhook {
        id: caller.repeatable("whk", account)?.map_or_else(|| WebhookId::new(now_ms), WebhookId::derived),
        account: account.clone(),
        created_at_ms: now_ms,
        url: url.into(),
        events,
        low_balance: new.low_balance.or(Some(Amount::ONE)),
    };
    let mut change = caller.begin_change(account).await?;
    if change.insert_within(Quota { account, counted: Filter::account(account), max: WEBHOOKS_MAX }, &webhook).await? {
        change.commit("webhook.created", &webhook.id).await?;
    } else {
        drop(change);
        let is_same = |first: Webhook| {
            first.url == webhook.url && first.events == webhook.events && first.low_balance == webhook.low_balance
        };
        if !caller.database().get(&webhook.id).await?.is_some_and(is_same) {
            return Err(idempotency::conflict());
        }
    }
    Ok(WebhookView { secret: Some(webhook::secret(&webhook, &caller.identity().vault)), ..view(webhook) })
}

pub async fn list(caller: &AsMember<Govern>) -> Result<Page<WebhookView>> {
    Ok(Page::whole(caller.books().webhooks_of(&caller.account).await?).map(view))
}

/// Its deliveries go with it.
pub async fn delete(caller: &AsMemberOrOperator<Govern>, id: &str) -> Result<WebhookView> {
    let webhook: Webhook = caller.record(id).await?;
    let mut change = caller.begin_change(&webhook.account).await?;
    change.take::<Webhook>(&webhook.id).await?.ok_or_else(|| Error::not_found("webhook", id))?;
    change.commit("webhook.deleted", id).await?;
    Ok(view(webhook))
}

pub async fn deliveries(caller: &AsMemberOrOperator<Govern>, id: &str, paging: Paging) -> Result<Page<DeliveryView>> {
    let webhook: Webhook = caller.record(id).await?;
    let page = caller
        .database()
        .list(&Filter::webhook(&webhook.id), paging.cursor.as_deref(), page_size(paging.limit)?)
        .await?;
    Ok(page.map(|delivery: Delivery| DeliveryView {
        id: delivery.id,
        event: delivery.event,
        delivered: delivery.delivered,
        attempts: delivery.attempts,
        last_failure: delivery.last_result,
        next_attempt_at: delivery.next_attempt_ms.map(rfc3339),
        created_at: rfc3339(delivery.created_at_ms),
    }))
}
