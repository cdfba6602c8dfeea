//! An import that a provider is still choosing tools and prices for. An account has one at a time.

use serde::{Deserialize, Serialize};

use super::may::Build;
use super::{AsMember, Caller};
use crate::catalog::Manifest;
use crate::catalog::import::Imported;
use crate::clock::DAY_MS;
use crate::database::tables::Draft;
use crate::error::{Code, Error, Result};
use crate::json::{decode, json_bytes};

#[derive(Serialize, Deserialize)]
pub struct Choices {
    pub imported: Imported,
    /// The names of the tools that are not to be sold.
    pub left_out: Vec<String>,
}

impl Choices {
    pub async fn manifest(&self, caller: &Caller) -> Result<Manifest> {
        let mut manifest = self.imported.manifest.clone();
        manifest.tools.retain(|tool| !self.left_out.contains(&tool.name));
        caller.memory.off_thread(0, move || Ok(manifest.check().map(|()| manifest)?)).await
    }
}

/// Sealed, since it may hold the upstream's secret.
pub async fn save(caller: &AsMember<Build>, choices: &Choices) -> Result<()> {
    let now_ms = caller.now_ms();
    let imported = caller.identity().vault.seal(&caller.account, &json_bytes(choices));
    caller
        .database()
        .put(&Draft { id: caller.account.clone(), created_at_ms: now_ms, imported, expires_at_ms: now_ms + DAY_MS })
        .await
}

pub async fn load(caller: &AsMember<Build>) -> Result<Choices> {
    let draft = caller.database().get::<Draft>(&caller.account).await?;
    let opened = draft.and_then(|draft| caller.identity().vault.open(&caller.account, &draft.imported));
    decode(
        &opened
            .ok_or_else(|| Error::new(Code::NotFound, "There is no import in progress. Start one under Services."))?,
    )
}

pub async fn discard(caller: &AsMember<Build>) -> Result<()> {
    caller.database().delete::<Draft>(&caller.account).await
}
