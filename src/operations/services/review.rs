//! The operator's review of new and changed services.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ServiceView, edit, notice_ms, view};
use crate::catalog::{Manifest, Revision, diff};
use crate::database::Page;
use crate::error::{Code, Error, Result};
use crate::ids::ServiceId;
use crate::operations::{Caller, PAGE_MAX, short_text};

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
pub struct Verdict {
    /// The version that was reviewed, so that a later one is not waved through unseen.
    pub version: u32,
    /// Told to the provider on rejection.
    pub reason: Option<String>,
}

pub async fn reviews(caller: &Caller) -> Result<Page<Review>> {
    caller.operator()?;
    let waiting = caller.hub().catalog.browse(0, PAGE_MAX, |listing| listing.revision.proposed.is_some());
    Ok(Page::whole(waiting).map(|listing| {
        let (revision, proposed) = (&listing.revision, listing.revision.latest());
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

pub async fn review(caller: &Caller, id: &str, verdict: Verdict, approved: bool) -> Result<ServiceView> {
    caller.operator()?;
    let (notice_ms, now_ms, reason) =
        (notice_ms(caller, &id.into()).await?, caller.hub().now_ms(), short_text("reason", verdict.reason)?);
    let change = move |revision: &mut Revision| {
        let stale = || {
            Error::new(
                Code::Conflict,
                format!("Version {} is not waiting for review. Look at the queue again.", verdict.version),
            )
        };
        let version = revision.proposed.take_if(|proposed| proposed.number == verdict.version).ok_or_else(stale)?;
        if approved {
            revision.adopt(version, notice_ms, now_ms);
        } else {
            revision.rejected_because = Some(reason);
        }
        Ok(())
    };
    Ok(view(&*edit(caller, id, if approved { "service.approved" } else { "service.rejected" }, change).await?))
}
