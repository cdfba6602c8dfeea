//! The operator's review of new and changed services.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ServiceView, edit, notice_ms, view};
use crate::actors::Edited;
use crate::catalog::{Manifest, Revision, diff};
use crate::database::Page;
use crate::error::{Code, Error, Result};
use crate::ids::ServiceId;
use crate::operations::{AsOperator, PAGE_MAX, short_text};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    pub id: ServiceId,
    pub version: u32,
    pub is_new: bool,
    pub difference: Vec<String>,
    pub manifest: Manifest,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Verdict")]
pub struct ReviewDecision {
    /// The version that was reviewed, so that a later one is not waved through unseen.
    pub version: u32,
    /// Told to the provider on rejection.
    pub reason: Option<String>,
}

pub async fn reviews(operator: &AsOperator) -> Result<Page<Review>> {
    let waiting = operator.listings().catalog.browse(0, PAGE_MAX, |listing| listing.revision.proposed.is_some());
    Ok(Page::whole(waiting).map(|listing| {
        let revision = &listing.revision;
        let proposed = revision.latest();
        let difference = if revision.approved { diff::between(&revision.version, proposed) } else { Vec::new() };
        Review {
            id: revision.service.clone(),
            version: proposed.number,
            is_new: !revision.approved,
            difference,
            manifest: proposed.manifest.clone(),
        }
    }))
}

pub async fn approve(operator: &AsOperator, id: &str, decision: ReviewDecision) -> Result<ServiceView> {
    decide(operator, id, decision, true).await
}

pub async fn reject(operator: &AsOperator, id: &str, decision: ReviewDecision) -> Result<ServiceView> {
    decide(operator, id, decision, false).await
}

async fn decide(operator: &AsOperator, id: &str, decision: ReviewDecision, approved: bool) -> Result<ServiceView> {
    let notice_ms = notice_ms(operator, &id.into()).await?;
    let now_ms = operator.now_ms();
    let reason = short_text("reason", decision.reason)?;
    let change = move |revision: &mut Revision| {
        let stale = || {
            Error::new(
                Code::Conflict,
                format!("Version {} is not waiting for review. Look at the queue again.", decision.version),
            )
        };
        let version = revision.proposed.take_if(|proposed| proposed.number == decision.version).ok_or_else(stale)?;
        if approved {
            revision.adopt(version, notice_ms, now_ms);
        } else {
            revision.rejected_because = Some(reason);
        }
        Ok(())
    };
    let action = if approved { "service.approved" } else { "service.rejected" };
    Ok(view(&*edit(&operator.grant()?, id, action, Edited::More, change).await?))
}
