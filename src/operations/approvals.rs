//! An owner's approval of one call above a token's `perCall`.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::may::{Govern, Read};
use super::{AsMember, AsMemberOrOperator, Caller};
use crate::clock::rfc3339;
use crate::database::tables::{Approval, Decision};
use crate::database::{Filter, Page};
use crate::error::{Code, Error, Result};
use crate::ids::{ApprovalId, EntryId, EntryKind, ServiceId, TokenId};
use crate::ledger::command::Command;
use crate::ledger::token::TokenState;
use crate::ledger::{Entry, Event};
use crate::money::Amount;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalState {
    Wanted,
    Approved,
    Used,
    Rejected,
    /// Its token was revoked or has expired.
    Void,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalView {
    pub id: ApprovalId,
    pub state: ApprovalState,
    pub token_id: TokenId,
    pub service_id: ServiceId,
    pub tool: String,
    pub arguments: String,
    pub price: Amount,
    pub created_at: String,
    pub expires_at: String,
}

/// `requests` come newest first. Of the approved requests for one call, only the newest can still be unused.
async fn views(caller: &Caller, requests: Vec<Approval>) -> Result<Vec<ApprovalView>> {
    let books = caller.books();
    let now_ms = caller.now_ms();
    let approved = requests.iter().filter(|request| request.decision == Decision::Approved);
    let mut unspent: HashSet<_> = books.unspent_approvals(approved.map(|request| &request.call_id)).await?;
    let tokens =
        books.tokens_with_ancestors(&requests.iter().map(|request| request.token.clone()).collect::<Vec<_>>()).await?;
    let has_ended = |id: &TokenId| {
        let line = tokens.get(id).into_iter().flat_map(|token| token.ancestors.iter().chain([id]));
        line.filter_map(|id| tokens.get(id))
            .any(|token| token.state == TokenState::Revoked || token.expires_at_ms <= now_ms)
    };
    let view = |request: Approval| ApprovalView {
        state: match request.decision {
            Decision::Rejected => ApprovalState::Rejected,
            Decision::Approved if !unspent.remove(&request.call_id) => ApprovalState::Used,
            Decision::Wanted if !has_ended(&request.token) => ApprovalState::Wanted,
            Decision::Approved if !has_ended(&request.token) => ApprovalState::Approved,
            _ => ApprovalState::Void,
        },
        id: request.id,
        token_id: request.token,
        service_id: request.service,
        tool: request.tool,
        arguments: request.arguments,
        price: request.price,
        created_at: rfc3339(request.created_at_ms),
        expires_at: rfc3339(request.expires_at_ms),
    };
    Ok(requests.into_iter().map(view).collect())
}

pub async fn list(caller: &AsMember<Read>) -> Result<Page<ApprovalView>> {
    let requests = caller.database().all(&Filter::account(&caller.account).unexpired(caller.now_ms())).await?;
    Ok(Page::whole(views(caller, requests).await?))
}

/// The request as it stands, with its record.
async fn find(caller: &AsMember<Govern>, id: &str) -> Result<(Approval, ApprovalView)> {
    let request: Approval = caller.grant::<AsMemberOrOperator<Govern>>()?.record(id).await?;
    let for_same_call = caller.database().all(&Filter::call(&request.call_id).unexpired(caller.now_ms())).await?;
    let view = views(caller, for_same_call).await?.into_iter().find(|view| view.id == request.id);
    Ok((request, view.ok_or_else(|| Error::not_found("approval", id))?))
}

fn token_has_ended() -> Error {
    Error::new(Code::Conflict, "The token that asked is revoked or has expired, so there is nothing to decide.")
}

pub async fn approve(caller: &AsMember<Govern>, id: &str) -> Result<ApprovalView> {
    let (request, view) = find(caller, id).await?;
    match view.state {
        ApprovalState::Approved | ApprovalState::Used => return Ok(view),
        ApprovalState::Void => return Err(token_has_ended()),
        ApprovalState::Wanted | ApprovalState::Rejected => {}
    }
    // The entry's id follows from this one request, so approving it twice still allows one call.
    let cause = caller.identity().vault.derive(&["approval", id, &request.created_at_ms.to_string()]);
    let event = Event::Approval { id: request.call_id, account: request.account, request: Some(request.id) };
    let entry = Entry::new(EntryId::derived(EntryKind::Event, cause), caller.now_ms(), event);
    let change = caller.change(&caller.account, "call.approved", format!("{id} {}", request.price));
    caller.books().commit(&Command::unique(entry).by(change)).await?;
    find(caller, id).await.map(|(_, view)| view)
}

pub async fn reject(caller: &AsMember<Govern>, id: &str) -> Result<ApprovalView> {
    let (request, view) = find(caller, id).await?;
    match view.state {
        ApprovalState::Rejected => return Ok(view),
        ApprovalState::Void => return Err(token_has_ended()),
        _ => {}
    }
    let mut change = caller.begin_change(&caller.account).await?;
    let reject =
        |request: &mut Approval| std::mem::replace(&mut request.decision, Decision::Rejected) != Decision::Approved;
    if change.update(&request.id, reject).await?.is_none() {
        return Err(Error::new(Code::Conflict, "This call is approved already. To stop it, pause the token."));
    }
    change.commit("call.rejected", format!("{id} {}", request.price)).await?;
    Ok(ApprovalView { state: ApprovalState::Rejected, ..view })
}
