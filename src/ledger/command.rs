//! Commands: every change to the ledger other than a call. Each is one journal entry and the guards around it.

use bytes::Bytes;

use super::allowance::Cap;
use super::batch::{Batch, Op, Outcome};
use super::counter::Step;
use super::entry::{Change, Entry, Event};
use super::keys::{self, Key};
use super::order::store_is_full;
use super::payout::{Payout, PayoutRail, PayoutSource, PayoutState};
use super::token::Token;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, RevisionId, ServiceId};
use crate::json::json_bytes;
use crate::money::Amount;

/// The database keeps every token for ever, so these two bound how fast one account can make it grow.
const TOKENS_PER_DAY_MAX: i64 = 100_000;
const TOKEN_MB_PER_DAY_MAX: i64 = 64;
/// What one account's tokens may take in the store. An ordinary token takes 500 bytes.
const TOKEN_MB_MAX: i64 = 32;

#[derive(Clone)]
pub struct Command {
    pub entry: Entry,
    /// Checked before the entry's effects.
    precondition: Precondition,
    /// Checked on the state that the entry leaves behind, each with the error for its failure.
    postconditions: Vec<(Op, Error)>,
}

#[derive(Clone)]
enum Precondition {
    None,
    /// If this fails, the entry was recorded before, which is not an error.
    NotYetRecorded(Op),
    Guard(Op, Error),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Recorded {
    Now,
    /// An entry with this id was recorded before.
    Already,
}

impl Command {
    fn new(precondition: Precondition, entry: Entry) -> Self {
        Self { entry, precondition, postconditions: Vec::new() }
    }

    pub fn unguarded(entry: Entry) -> Self {
        Self::new(Precondition::None, entry)
    }

    /// An entry whose id is used once for ever, such as a deposit.
    pub fn unique(entry: Entry) -> Self {
        Self::new(Precondition::NotYetRecorded(Op::Absent(keys::once(&entry.id))), entry)
    }

    /// Notes who gave the command.
    pub fn by(self, change: impl Into<Option<Change>>) -> Self {
        Self { entry: self.entry.by(change), ..self }
    }

    /// Adds a guard on the state that the entry leaves behind.
    pub(super) fn then(mut self, guard: Op, refusal: Error) -> Self {
        self.postconditions.push((guard, refusal));
        self
    }

    pub(super) fn unless_stopped(self, account: &Account) -> Self {
        let refusal = Error::new(Code::AccountSuspended, "The account or the hub is stopped, so no money leaves it.");
        keys::stops(account).into_iter().fold(self, |command, key| command.then(Op::Absent(key), refusal.clone()))
    }

    /// Counts the command on `counter`, and refuses it if that would pass `max`.
    pub fn counted(self, counter: Key, max: i64, refusal: Error) -> Self {
        self.then(Op::Add(Step::by(1).at_most(max).on(counter)), refusal)
    }

    pub fn batch(&self) -> Batch {
        let mut batch = match &self.precondition {
            Precondition::None => Batch::default(),
            Precondition::NotYetRecorded(guard) | Precondition::Guard(guard, _) => Batch::of([guard.clone()]),
        };
        self.entry.record(&mut batch);
        batch.ops.extend(self.postconditions.iter().map(|(guard, _)| guard.clone()));
        batch
    }

    /// What the store's answer to [`Self::batch`] means.
    pub fn conclude(&self, outcome: &Outcome) -> Result<Recorded> {
        let Outcome::Refused { op, .. } = *outcome else { return Ok(Recorded::Now) };
        let first_postcondition = self.batch().ops.len() - self.postconditions.len();
        match (&self.precondition, op.checked_sub(first_postcondition)) {
            (Precondition::NotYetRecorded(_), _) if op == 0 => Ok(Recorded::Already),
            (Precondition::Guard(_, refusal), _) if op == 0 => Err(refusal.clone()),
            (_, Some(place)) => {
                let (_, refusal) = &self.postconditions[place];
                Err(refusal.clone())
            }
            (_, None) => Err(Error::invalid(format!("That would take a balance past {}. Nothing moved.", Amount::MAX))),
        }
    }

    pub fn create_token(token: Token) -> Self {
        let unused = Precondition::NotYetRecorded(Op::Absent(keys::token(&token.id)));
        let today = Step::by(1)
            .at_most(TOKENS_PER_DAY_MAX)
            .in_window(Cap::Day.window(token.created_at_ms))
            .on(keys::tokens_today(&token.account));
        let too_many = format!("An account makes at most {TOKENS_PER_DAY_MAX} tokens a day. Use one that it has.");
        let entry = Entry::event(token.created_at_ms, Event::Token { token: Box::new(token.clone()), created: true });
        Self::new(unused, entry)
            .then(Op::Add(today), Error::new(Code::LimitReached, too_many))
            .within_token_bytes(&token, 0)
    }

    /// Refuses a token, or a change to one of `bytes_before`, that takes more room than its account has.
    fn within_token_bytes(self, token: &Token, bytes_before: usize) -> Self {
        let bytes = json_bytes(token).len() as i64;
        let growth = Step::by(bytes - bytes_before as i64);
        let limit_reached = |message: String| Error::new(Code::LimitReached, message);
        let today = Step::by(bytes).at_most(TOKEN_MB_PER_DAY_MAX << 20).in_window(Cap::Day.window(self.entry.at_ms));
        let too_large =
            format!("The account's tokens may take {TOKEN_MB_MAX} MB. Revoke some, or list fewer `services`.");
        let too_busy =
            format!("An account may make or change {TOKEN_MB_PER_DAY_MAX} MB of tokens a day. Use one that it has.");
        let growth = if growth.delta > 0 { growth.at_most(TOKEN_MB_MAX << 20) } else { growth };
        self.then(Op::Room, store_is_full())
            .then(Op::Add(growth.on(keys::token_bytes(&token.account))), limit_reached(too_large))
            .then(Op::Add(today.on(keys::token_bytes_today(&token.account))), limit_reached(too_busy))
    }

    /// `stored` is the record that `token` was made from.
    pub fn change_token(stored: Bytes, token: Token, now_ms: i64) -> Self {
        Self::replace_token(stored.clone(), &token, now_ms).within_token_bytes(&token, stored.len())
    }

    /// As [`Self::change_token`], for a pause or a revocation, which no limit may refuse.
    pub fn stop_token(stored: Bytes, token: Token, now_ms: i64) -> Self {
        let growth = Step::by(json_bytes(&token).len() as i64 - stored.len() as i64);
        let count = Op::Add(growth.on(keys::token_bytes(&token.account)));
        Self::replace_token(stored, &token, now_ms).then(count, raced("token"))
    }

    fn replace_token(stored: Bytes, token: &Token, now_ms: i64) -> Self {
        let unchanged = Precondition::Guard(Op::Equals(keys::token(&token.id), stored), raced("token"));
        Self::new(unchanged, Entry::event(now_ms, Event::Token { token: Box::new(token.clone()), created: false }))
    }

    pub fn revise_service(id: ServiceId, from: Option<&RevisionId>, revision: RevisionId, now_ms: i64) -> Self {
        let from = from.map(|revision| Bytes::copy_from_slice(revision.as_bytes()));
        let unchanged = Precondition::Guard(Op::unchanged(keys::service_revision(&id), from), raced("service"));
        Self::new(unchanged, Entry::event(now_ms, Event::Service { id, revision }))
    }

    /// Sets a payout's money aside. `too_recent` is the part of the earnings that must stay.
    pub fn request_payout(payout: Payout, too_recent: Amount) -> Self {
        let account = payout.account.clone();
        let must_stay = if payout.source == PayoutSource::Earned { too_recent.max(Amount::ZERO) } else { Amount::ZERO };
        let short = Error::new(
            Code::InsufficientBalance,
            "The account does not have that much to pay out, or has a debt. Nothing moved.",
        );
        Self::record_payout(payout)
            .then(at_least(keys::earned(&account), must_stay), short.clone())
            .then(at_least(keys::funds(&account), Amount::ZERO), short)
            .unless_stopped(&account)
    }

    /// Takes the money of a payout that has been made already, even if that leaves a debt.
    pub fn record_payout(payout: Payout) -> Self {
        let unused = Precondition::NotYetRecorded(Op::Absent(keys::payout(&payout.id)));
        Self::new(unused, Entry::new((*payout.id).into(), payout.requested_at_ms, Event::Payout(Box::new(payout))))
    }

    /// Moves a payout to the state of `next`, if no one else has moved it first.
    pub fn advance_payout(payout: &Payout, next: Payout, now_ms: i64) -> Result<Self> {
        use PayoutState::{Approved, Failed, Paid, Rejected, Requested, Unknown};
        let next_state = next.state;
        let conflict = |state: &str| {
            let message = format!("Payout `{}` is {state}, so it cannot become {}.", payout.id, next_state.name());
            Error::new(Code::Conflict, message)
        };
        let is_allowed = matches!(
            (payout.rail, payout.state, next_state),
            (_, Requested, Approved)
                | (_, Requested | Approved, Rejected)
                | (PayoutRail::Manual, Requested | Approved, Paid)
                | (PayoutRail::Usdc, Approved, Unknown)
                | (PayoutRail::Usdc, Unknown, Paid | Failed)
        );
        if !is_allowed {
            return Err(conflict(payout.state.name()));
        }
        let unmoved = Op::Equals(keys::payout(&payout.id), Bytes::from_static(payout.state.name().as_bytes()));
        let entry = Entry::event(now_ms, Event::Payout(Box::new(next)));
        let command = Self::new(Precondition::Guard(unmoved, conflict("being changed")), entry);
        let debt =
            Error::new(Code::Conflict, "The account has a debt, which blocks payouts. Reject this one, or wait.");
        Ok(match next_state {
            Approved => command
                .then(at_least(keys::earned(&payout.account), Amount::ZERO), debt.clone())
                .then(at_least(keys::funds(&payout.account), Amount::ZERO), debt)
                .unless_stopped(&payout.account),
            // Approved money stays set aside whatever debt comes later. Only a stop holds its transfer back.
            Unknown => command.unless_stopped(&payout.account),
            // These record what has already happened, which nothing may block.
            _ => command,
        })
    }
}

pub(super) fn raced(what: &str) -> Error {
    Error::new(Code::Conflict, format!("Someone else changed this {what} at the same moment. Send the request again."))
}

pub(super) fn at_least(key: Key, min: Amount) -> Op {
    Op::Add(Step::by(0).at_least(min.micros()).on(key))
}
