//! Sends one event, signed as Standard Webhooks describes.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::auth::{Vault, hmac_sha256};
use crate::database::tables::{Delivery, Webhook};
use crate::digest::Digest;
use crate::upstream::{Client, Request};

pub const TIMEOUT: Duration = Duration::from_secs(10);

fn key(webhook: &Webhook, vault: &Vault) -> [u8; 32] {
    let Digest(key) = vault.derive(&["webhook", &webhook.id]);
    key
}

pub fn secret(webhook: &Webhook, vault: &Vault) -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(key(webhook, vault)))
}

/// Why the receiver did not take it, if it did not.
pub async fn send(
    client: &Client,
    webhook: &Webhook,
    delivery: &Delivery,
    vault: &Vault,
    now_ms: i64,
) -> Result<(), String> {
    let timestamp = (now_ms / 1000).to_string();
    let signature =
        hmac_sha256(&key(webhook, vault), format!("{}.{timestamp}.{}", delivery.id, delivery.body).as_bytes());
    let request =
        Request::post(webhook.url.parse().map_err(|_| "its URL is wrong")?, "application/json", delivery.body.clone())
            .header("webhook-id", &delivery.id)
            .header("webhook-timestamp", &timestamp)
            .header("webhook-signature", &format!("v1,{}", BASE64_STANDARD.encode(signature.0)));
    match tokio::time::timeout(TIMEOUT, client.send(request)).await {
        Ok(Ok(response)) if response.status().is_success() => Ok(()),
        Ok(Ok(response)) => Err(format!("it answered HTTP {}", response.status())),
        Ok(Err(failure)) => Err(failure.to_string()),
        Err(_) => Err("it did not answer in time".into()),
    }
}
