//! Pay tokens: their limits, and how a child may narrow them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, ServiceId, TokenId};
use crate::money::Amount;

/// A root token and seven generations below it.
pub const DEPTH_MAX: usize = 8;

pub type Labels = BTreeMap<String, String>;

/// A token, then its parent, and so on up to the root.
pub type Ancestry = [Arc<Token>];

/// What a session caches about a token. A hold checks `version`, so a cache that is out of date buys nothing.
#[derive(Clone, Default)]
pub struct Lineage {
    pub ancestry: Arc<Ancestry>,
    /// The operator or the account's owner has stopped the account.
    pub is_stopped: bool,
    pub version: Option<bytes::Bytes>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub id: TokenId,
    pub account: Account,
    pub name: String,
    /// The parent first, the root last.
    pub ancestors: Vec<TokenId>,
    pub limit: Amount,
    pub per_call: Amount,
    pub per_day: Option<Amount>,
    pub per_month: Option<Amount>,
    pub rate_per_minute: Option<u32>,
    pub services: Option<Vec<ServiceId>>,
    pub delegate: bool,
    pub auto_pay: bool,
    pub labels: Labels,
    pub brake: Brake,
    pub state: TokenState,
    pub paused_because: Option<String>,
    /// Whether an ancestor token set the pause, in which case a token may lift it.
    pub paused_by_token: bool,
    pub braked_at_ms: Option<i64>,
    /// When the brake last began to count: at creation, and again on each resume.
    pub brake_from_ms: i64,
    pub created_at_ms: i64,
    pub expires_at_ms: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TokenState {
    #[default]
    Active,
    Paused,
    Revoked,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Brake {
    /// Pause a token of this branch that makes one identical call more often than this in a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats_per_minute: Option<u32>,
    /// Pause this branch when it spends more than this in a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spend_per_minute: Option<Amount>,
}

impl Token {
    pub fn allows(&self, service: &ServiceId) -> bool {
        self.services.as_ref().is_none_or(|services| services.contains(service))
    }

    /// Names this token in a message for the holder of `caller`.
    pub fn described_to(&self, caller: &TokenId) -> String {
        if self.id == *caller { "This token".into() } else { format!("This token's ancestor `{}`", self.id) }
    }

    /// Refuses any setting that is wider than the parent's. A hold checks every ancestor again, so a parent that is
    /// narrowed later still binds.
    pub fn check_within(&self, parent: &Self) -> Result<()> {
        fn above<T: PartialOrd>(child: Option<T>, parent: Option<T>) -> bool {
            child.zip(parent).is_some_and(|(child, parent)| child > parent)
        }
        let cap = |cap: Option<Amount>| cap.unwrap_or_default().to_string();
        let services = || parent.services.iter().flatten().map(|id| &**id).collect::<Vec<_>>().join(", ");
        let wider = [
            (self.limit > parent.limit).then(|| ("limit", parent.limit.to_string())),
            (self.per_call > parent.per_call).then(|| ("perCall", parent.per_call.to_string())),
            above(self.per_day, parent.per_day).then(|| ("perDay", cap(parent.per_day))),
            above(self.per_month, parent.per_month).then(|| ("perMonth", cap(parent.per_month))),
            above(self.rate_per_minute, parent.rate_per_minute)
                .then(|| ("ratePerMinute", parent.rate_per_minute.unwrap_or(0).to_string())),
            self.services.iter().flatten().any(|service| !parent.allows(service)).then(|| ("services", services())),
            (self.expires_at_ms > parent.expires_at_ms)
                .then(|| ("expiresInSeconds", clock::rfc3339(parent.expires_at_ms))),
            (self.auto_pay && !parent.auto_pay).then(|| ("autoPay", "false".into())),
        ];
        if let Some((field, parents)) = wider.into_iter().flatten().next() {
            return Err(Error::of_field(
                field,
                format!(" is wider than the parent token's ({parents}). A child can only narrow: stay within that."),
            ));
        }
        if self.ancestors.len() >= DEPTH_MAX {
            return Err(Error::invalid(format!("Tokens nest at most {DEPTH_MAX} deep. Delegate from a higher token.")));
        }
        Ok(())
    }

    /// Refuses a change to this token that lifts or raises anything in `before`.
    pub fn check_narrows(&self, before: &Self) -> Result<()> {
        let lifted = before.per_day.is_some() && self.per_day.is_none()
            || before.per_month.is_some() && self.per_month.is_none()
            || before.rate_per_minute.is_some() && self.rate_per_minute.is_none()
            || before.services.is_some() && self.services.is_none()
            || self.delegate && !before.delegate
            || before.labels.iter().any(|(name, value)| self.labels.get(name) != Some(value))
            || before.brake != Brake::default() && self.brake != before.brake;
        if lifted || self.check_within(before).is_err() {
            return Err(Error::new(
                Code::Forbidden,
                "A token can only narrow another. Widening needs the account's API key.",
            ));
        }
        Ok(())
    }
}

/// Refuses a token that is revoked, expired or paused, or that is below one that is.
pub fn check_live(ancestry: &Ancestry, now_ms: i64) -> Result<()> {
    let Some(caller) = ancestry.first() else { return Ok(()) };
    let find = |state| ancestry.iter().find(|token| token.state == state);
    if let Some(token) = find(TokenState::Revoked) {
        let message = format!("{} is revoked. Ask the account's owner for a new one.", token.described_to(&caller.id));
        return Err(Error::uncharged(Code::TokenRevoked, message));
    }
    if let Some(token) = ancestry.iter().find(|token| token.expires_at_ms <= now_ms) {
        let who = token.described_to(&caller.id);
        let when = clock::rfc3339(token.expires_at_ms);
        return Err(Error::uncharged(Code::Unauthorized, format!("{who} expired at {when}. Ask for a new one.")));
    }
    match find(TokenState::Paused) {
        Some(token) => Err(paused(token, &caller.id, token.paused_because.as_deref())),
        None => Ok(()),
    }
}

pub fn paused(token: &Token, caller: &TokenId, reason: Option<&str>) -> Error {
    let because = reason.map_or_else(String::new, |reason| format!(": {reason}"));
    let message =
        format!("{} is paused{because}. Stop, and ask the account's owner to resume it.", token.described_to(caller));
    Error::uncharged(Code::TokenPaused, message).with("tokenId", &token.id)
}

/// An ancestor's label wins, so that a child cannot move its spend to another cost centre.
pub fn merged_labels(ancestry: &Ancestry) -> Labels {
    ancestry.iter().flat_map(|token| token.labels.clone()).collect()
}

/// The services that every token in the line allows, in order. Nothing if none of them has a list.
pub fn allowed_services(ancestry: &Ancestry) -> Option<Vec<ServiceId>> {
    let listed: BTreeSet<_> = ancestry.iter().find_map(|token| token.services.as_ref())?.iter().collect();
    Some(listed.into_iter().filter(|id| ancestry.iter().all(|token| token.allows(id))).cloned().collect())
}
