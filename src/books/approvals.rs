//! Requests for approval of a call above a token's `perCall`.
//!
//! The database has each request and the owner's decision. Whether an approval has been used is in the store, where a
//! hold takes it.

use std::collections::HashSet;

use serde_json::json;

use super::Books;
use super::events::WebhookEvent;
use super::reads::HeldNow;
use crate::database::Filter;
use crate::database::tables::{Approval, Decision};
use crate::digest::Digest;
use crate::error::Result;
use crate::ids::ApprovalId;
use crate::ledger::counter::Counter;
use crate::ledger::keys;

/// Undecided requests of one account. Past this, a further one is not listed.
const WANTED_MAX: usize = 200;

/// The request that stands for a call.
pub struct Asked {
    pub id: ApprovalId,
    pub is_rejected: bool,
}

impl Books {
    /// Notes that `wanted` was refused. It becomes a new request unless an earlier one for the same call still stands.
    pub async fn ask_for_approval(&self, wanted: Approval) -> Result<Asked> {
        let id = match self.database.newest(&Filter::<Approval>::call(&wanted.call_id)).await? {
            None => wanted.call_id.clone(),
            Some(last) if self.still_stands(&last).await? => {
                // The first refusal may have been cut short before it told anyone.
                if last.decision == Decision::Wanted {
                    self.announce(&last).await?;
                }
                return Ok(Asked { id: last.id, is_rejected: last.decision == Decision::Rejected });
            }
            // Replicas that get here together make the same id, and so one request.
            Some(last) => ApprovalId::derived(Digest::of_parts(&["after", &last.id, &last.created_at_ms.to_string()])),
        };
        let request = Approval { id, ..wanted };
        let undecided =
            Filter::account(&request.account).undecided().of_live_tokens(self.now_ms()).unexpired(self.now_ms());
        let mut transaction = self.database.transaction().await?;
        transaction.lock_account(&request.account).await?;
        let is_new = transaction.count(&undecided).await? < WANTED_MAX && transaction.insert(&request).await?;
        transaction.commit().await?;
        if is_new {
            self.announce(&request).await?;
        }
        Ok(Asked { id: request.id, is_rejected: false })
    }

    async fn still_stands(&self, request: &Approval) -> Result<bool> {
        Ok(request.expires_at_ms > self.now_ms()
            && (request.decision != Decision::Approved
                || !self.unspent_approvals([&request.call_id]).await?.is_empty()))
    }

    async fn announce(&self, request: &Approval) -> Result<()> {
        let data = json!({
            "approvalId": request.id,
            "tokenId": request.token,
            "serviceId": request.service,
            "tool": request.tool,
            "price": request.price,
        });
        let event =
            WebhookEvent { name: "approval.wanted", cause: format!("{} {}", request.id, request.created_at_ms), data };
        self.queue_event(&self.webhooks_of(&request.account).await?, event).await
    }

    /// Those of these calls that are approved and not yet charged. A call in flight may still fail and give it back.
    pub async fn unspent_approvals(&self, calls: impl IntoIterator<Item = &ApprovalId>) -> Result<HashSet<ApprovalId>> {
        let calls: Vec<_> = calls.into_iter().collect();
        if calls.is_empty() {
            return Ok(HashSet::new());
        }
        let wanted: Vec<_> = calls.iter().map(|call| keys::approval(call)).collect();
        let snapshot = self.store.snapshot(&wanted).await?;
        let holds = HeldNow::read(snapshot.holds).holds;
        let reserved: HashSet<_> =
            holds.iter().flat_map(|hold| hold.reserved()).map(|reservation| &reservation.key).collect();
        let is_unspent = |index: &usize| {
            Counter::read(snapshot.values[*index].as_ref()).first().count > 0 || reserved.contains(&wanted[*index])
        };
        Ok((0..calls.len()).filter(is_unspent).map(|index| calls[index].clone()).collect())
    }
}
