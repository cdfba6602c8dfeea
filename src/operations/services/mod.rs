//! A provider's own services: publishing, pausing, deleting and secrets.

mod days;
mod review;
mod test_call;

use std::sync::Arc;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::days::{ServiceDay, days};
pub use self::review::{Review, ReviewDecision, approve, reject, reviews};
pub use self::test_call::{TestRequest, TestResult, test, test_manifest};
use super::may::{Build, Read};
use super::{AsMember, AsMemberOrOperator, AsOperator, Caller};
use crate::actors::Edited;
use crate::auth::Permission;
use crate::books::MissingCount;
use crate::catalog::manifest::ToolSpec;
use crate::catalog::revision::{PriceChange, ServiceState, Version};
use crate::catalog::{Catalog, Listing, Manifest, Revision, diff};
use crate::clock::{SECOND_MS, rfc3339};
use crate::config::Signup;
use crate::database::Page;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, ServiceId};
use crate::json::document_tree_bytes;
use crate::ledger::entry::Change;

pub const SERVICES_MAX: usize = 2000;
/// Over all of one account's services.
const TOOLS_PER_ACCOUNT_MAX: usize = 200_000;
/// What a tool takes in memory beside its schema and its description.
const TOOL_BYTES: usize = 2000;
/// Deleted services stay in every replica's memory, so they have a limit too.
const WITH_DELETED_FACTOR: usize = 2;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceView {
    pub id: ServiceId,
    pub name: String,
    pub version: u32,
    pub state: ServiceState,
    /// A later version that waits for review.
    pub version_in_review: Option<u32>,
    pub rejected_because: Option<String>,
    pub url: String,
    pub tool_count: usize,
    pub success_rate: Option<f64>,
    pub latency_ms: Option<u64>,
    pub updated_at: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceDetail {
    #[serde(flatten)]
    pub service: ServiceView,
    /// The latest that was sent, with its secret redacted.
    pub manifest: Manifest,
    /// The key for checking `X-Stallage-Signature`; null for roles that do not build.
    pub signing_secret: Option<String>,
    /// Set if a metered reply of this version lately had no count, and so was not paid for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_count: Option<MissingCount>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Published {
    #[serde(flatten)]
    pub service: ServiceView,
    pub changed: bool,
    /// What differs from the version before.
    pub difference: Vec<String>,
    pub price_changes: Vec<PriceChange>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSecret {
    /// Replaces the secret, bearer token or password in `auth`.
    pub secret: String,
}

fn view(listing: &Listing) -> ServiceView {
    let revision = &listing.revision;
    let counts = listing.stats.counts();
    ServiceView {
        id: revision.service.clone(),
        name: listing.manifest().name.clone(),
        version: revision.version.number,
        state: revision.state(),
        version_in_review: revision.proposed.as_ref().map(|version| version.number),
        rejected_because: revision.rejected_because.clone(),
        url: listing.manifest().url.clone(),
        tool_count: listing.tools.len(),
        success_rate: counts.success_rate(),
        latency_ms: counts.mean_latency_ms(),
        updated_at: rfc3339(revision.at_ms),
    }
}

/// An account names its service by name or id, and the operator by id.
async fn existing<P>(caller: &AsMemberOrOperator<P>, name: &str) -> Result<Arc<Listing>> {
    let by_name = caller.account.as_ref().map(|account| ServiceId::new(account, name));
    let by_id = Some(ServiceId::from(name)).filter(|id| caller.reaches(&id.account()));
    for id in by_name.into_iter().chain(by_id) {
        if let Some(listing) = caller.listings().current(&id).await?.filter(|listing| !listing.revision.deleted) {
            return Ok(listing);
        }
    }
    Err(Error::not_found("service", name))
}

/// How long a rise in this service's prices must wait.
async fn notice_ms(caller: &Caller, id: &ServiceId) -> Result<i64> {
    caller.books().flush().await?;
    let is_bought = caller.database().has_other_buyers(id).await?;
    Ok(if is_bought { i64::from(caller.settings().price_notice_seconds) * SECOND_MS } else { 0 })
}

pub async fn publish(caller: &AsMember<Build>, name: &str, text: Bytes) -> Result<Published> {
    let name = name.to_owned();
    let parsed = caller.memory.off_thread(document_tree_bytes(&text), move || Manifest::parse(&text, Some(&name)));
    publish_manifest(caller, parsed.await?).await
}

/// `manifest` has been checked.
pub async fn publish_manifest(caller: &AsMember<Build>, manifest: Manifest) -> Result<Published> {
    publish_for(caller, &caller.account, manifest).await
}

/// What the operator publishes for an account needs no review.
async fn publish_for(caller: &Caller, account: &Account, manifest: Manifest) -> Result<Published> {
    let id = ServiceId::new(account, &manifest.name);
    let identity = caller.identity().clone();
    for url in manifest.urls().filter(|url| url.as_str().trim_end_matches('/') != identity.url()) {
        let refusal = |cause| Error::of_field("url", format!(": the hub will not call {}: {cause}.", url.authority()));
        caller.parts().guard.check_obvious(&url).map_err(refusal)?;
    }
    check_room(&caller.listings().catalog, &id, &manifest, caller.parts().memory.catalog_share_bytes())?;
    let before = caller.listings().current(&id).await?;
    let notice_ms = notice_ms(caller, &id).await?;
    let now_ms = caller.now_ms();
    let by_operator = caller.is_operator();
    let reviews_all = caller.settings().signup == Signup::Open;
    let change = caller.change(account, "service.published", "");
    let submit = move |revision: &mut Revision| {
        let previous = Some(revision.latest()).filter(|_| revision.number > 0 && !revision.deleted);
        let version = Version::sealed(manifest, previous, &revision.service, &identity.vault)?;
        if !revision.submit(version, reviews_all, notice_ms, now_ms) {
            return Ok(Edited::Nothing);
        }
        if let Some(version) = revision.proposed.take_if(|_| by_operator) {
            revision.adopt(version, notice_ms, now_ms);
        }
        Ok(Edited::More(Change {
            subject: format!("{} version {}", revision.service, revision.latest().number),
            ..change
        }))
    };
    let listing = caller.worker().revise(id, submit).await?;
    let latest = listing.revision.latest();
    let changed = before.as_ref().is_none_or(|before| before.revision.id != listing.revision.id);
    Ok(Published {
        service: view(&listing),
        changed,
        difference: before
            .filter(|before| changed && !before.revision.deleted)
            .map(|before| diff::between(before.revision.latest(), latest))
            .unwrap_or_default(),
        price_changes: if changed { listing.revision.price_changes.clone() } else { Vec::new() },
    })
}

/// Replicas that start together publish the same manifests; whoever comes second finds nothing to change.
pub async fn publish_at_start(operator: &AsOperator, account: &Account, manifest: Manifest) -> Result<Published> {
    super::accounts::open(operator, account).await?;
    match publish_for(operator, account, manifest.clone()).await {
        Err(raced) if raced.code == Code::Conflict => publish_for(operator, account, manifest).await,
        published => published,
    }
}

pub async fn list(caller: &AsMemberOrOperator<Read>) -> Result<Page<ServiceView>> {
    let catalog = &caller.listings().catalog;
    let listings = match &caller.account {
        Some(account) => catalog.owned_by(account),
        None => catalog.browse(0, usize::MAX, |listing| !listing.revision.deleted),
    };
    Ok(Page::whole(listings).map(|listing| view(&listing)))
}

async fn detail(caller: &Caller, listing: &Listing) -> ServiceDetail {
    let signing_secret = caller.may(Permission::Build).then(|| listing.signing_secret.clone());
    let manifest = listing.revision.latest().manifest.clone();
    // A service can be read while the store is away.
    let missing_count =
        caller.books().missing_count(listing.id(), listing.revision.version.number).await.ok().flatten();
    ServiceDetail { service: view(listing), manifest, signing_secret, missing_count }
}

pub async fn get(caller: &AsMemberOrOperator<Read>, name: &str) -> Result<ServiceDetail> {
    Ok(detail(caller, &*existing(caller, name).await?).await)
}

/// `edited` says how much of the revision `change` touches.
async fn edit(
    caller: &AsMemberOrOperator<Build>,
    name: &str,
    action: &str,
    edited: fn(Change) -> Edited,
    change: impl FnOnce(&mut Revision) -> Result<()> + Send + 'static,
) -> Result<Arc<Listing>> {
    let listing = existing(caller, name).await?;
    let line = caller.change(&listing.provider, action, listing.id());
    caller.worker().revise(listing.id().clone(), move |revision| change(revision).map(|()| edited(line))).await
}

pub async fn pause(caller: &AsMemberOrOperator<Build>, name: &str) -> Result<ServiceView> {
    set_pause(caller, name, true).await
}

pub async fn resume(caller: &AsMemberOrOperator<Build>, name: &str) -> Result<ServiceView> {
    set_pause(caller, name, false).await
}

/// The operator's pause is one that the provider cannot lift.
async fn set_pause(caller: &AsMemberOrOperator<Build>, name: &str, paused: bool) -> Result<ServiceView> {
    let by_operator = caller.is_operator();
    let change = move |revision: &mut Revision| {
        if by_operator {
            revision.paused_by_operator = paused;
        } else if paused || !revision.paused_by_operator {
            revision.paused = paused;
        } else {
            return Err(Error::new(
                Code::Forbidden,
                "The operator paused this service, so only the operator can resume it.",
            ));
        }
        Ok(())
    };
    let action = if paused { "service.paused" } else { "service.resumed" };
    Ok(view(&*edit(caller, name, action, Edited::OnlyPauses, change).await?))
}

pub async fn delete(caller: &AsMemberOrOperator<Build>, name: &str) -> Result<ServiceView> {
    let change = |revision: &mut Revision| {
        revision.deleted = true;
        revision.paused = false;
        revision.proposed = None;
        revision.version.sealed_auth = None;
        Ok(())
    };
    Ok(view(&*edit(caller, name, "service.deleted", Edited::More, change).await?))
}

pub async fn set_secret(caller: &AsMember<Build>, name: &str, new: NewSecret) -> Result<ServiceView> {
    let identity = caller.identity().clone();
    let change = move |revision: &mut Revision| {
        let none = || Error::invalid("The service has no `auth`. Add it to the manifest, and publish that.");
        let auth = revision.version.manifest.auth.clone().ok_or_else(none)?.with_secret(&new.secret);
        auth.check().map_err(|_| Error::of_field("secret", " must be one line of text."))?;
        let manifest = Manifest { auth: Some(auth), ..revision.version.manifest.clone() };
        let sealed_auth = Version::sealed(manifest, None, &revision.service, &identity.vault)?.sealed_auth;
        // A version in review that carried the old secret over gets the new one too.
        let old = std::mem::replace(&mut revision.version.sealed_auth, sealed_auth.clone());
        revision
            .proposed
            .iter_mut()
            .filter(|proposed| proposed.sealed_auth == old)
            .for_each(|proposed| proposed.sealed_auth = sealed_auth.clone());
        Ok(())
    };
    Ok(view(&*edit(&caller.grant()?, name, "service.secret_set", Edited::More, change).await?))
}

pub async fn rotate_signing_secret(caller: &AsMember<Build>, name: &str) -> Result<ServiceDetail> {
    let change = |revision: &mut Revision| {
        revision.signing_generation += 1;
        Ok(())
    };
    Ok(detail(caller, &*edit(&caller.grant()?, name, "service.signing_secret_rotated", Edited::More, change).await?)
        .await)
}

/// Roughly what a service takes in each replica's memory.
fn memory_of(manifest: &Manifest) -> usize {
    let of_tool = |tool: &ToolSpec| TOOL_BYTES + tool.input.size_bytes() + 3 * tool.description.len();
    manifest.tools.iter().map(of_tool).sum()
}

fn check_room(catalog: &Catalog, id: &ServiceId, manifest: &Manifest, bytes_max: usize) -> Result<()> {
    let others: Vec<_> = catalog.ever_owned_by(&id.account()).into_iter().filter(|other| other.id() != id).collect();
    let fits = |with_deleted: bool| {
        let counted = || others.iter().filter(|other| with_deleted || !other.revision.deleted);
        let factor = if with_deleted { WITH_DELETED_FACTOR } else { 1 };
        counted().count() < SERVICES_MAX * factor
            && counted().map(|other| other.tools.len()).sum::<usize>() + manifest.tools.len()
                <= TOOLS_PER_ACCOUNT_MAX * factor
            && counted().map(|other| memory_of(other.manifest())).sum::<usize>() + memory_of(manifest)
                <= bytes_max * factor
    };
    let limit = format!(
        "An account lists at most {SERVICES_MAX} services and {TOOLS_PER_ACCOUNT_MAX} tools, which may take {} MB of the hub's memory",
        bytes_max >> 20
    );
    let message = match (fits(false), fits(true)) {
        (true, true) => return Ok(()),
        (false, _) => format!("{limit}. Delete one first."),
        _ => format!(
            "{limit}, and {WITH_DELETED_FACTOR} times that with those it has deleted. Use a deleted one's name again."
        ),
    };
    Err(Error::new(Code::LimitReached, message))
}
