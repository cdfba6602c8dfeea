//! Opening a hold: every rule that can refuse a call before it reaches the provider.

use std::sync::Arc;

use bytes::Bytes;

use super::allowance::Cap;
use super::batch::{Batch, Op, Outcome};
use super::counter::{Add, Counter, Step};
use super::entry::APPROVAL_VALID_MS;
use super::funds::{Funds, OPEN_HOLDS_MAX};
use super::hold::{Hold, MARGIN_MS, NewHold, Reservation};
use super::idempotency::{KEYS_PER_DAY_MAX, WantedKey};
use super::keys::{self, Key};
use super::token::{self, Ancestry, Lineage, Token};
use crate::clock::MINUTE_MS;
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, ApprovalId, EntryId, RevisionId, ServiceId, TokenId};
use crate::money::Amount;

/// Entries that may await the archive before new calls are refused.
pub const BACKLOG_MAX: i64 = 500_000;

#[derive(Clone, Debug, Default)]
pub struct Order {
    pub id: EntryId,
    /// Empty for a caller with no account.
    pub buyer: Account,
    /// Without a token nothing is taken from a balance: the call is free, or a wallet pays.
    pub token: Option<TokenId>,
    /// The most that the call can cost.
    pub amount: Amount,
    pub timeout_ms: i64,
    pub request: Digest,
    pub keys: Vec<WantedKey>,
    /// For a call with no key: where the same request is listed, if its buyer abandoned it a moment ago.
    pub abandoned_list: Option<Key>,
    pub service: Option<ServiceGuard>,
    /// Take one of this many free calls instead of the price.
    pub trial_calls: Option<u32>,
    /// The tool for which the buyer must hold a pass.
    pub pass_for: Option<String>,
    pub auto_pay: Option<AutoPayLimits>,
}

/// What the hot wallet may pay outside services.
#[derive(Clone, Copy, Debug)]
pub struct AutoPayLimits {
    pub this_call: Amount,
    pub per_day: Amount,
}

/// The service as the caller last saw it. The hold is refused if it has changed since.
#[derive(Clone, Debug, Default)]
pub struct ServiceGuard {
    pub id: ServiceId,
    pub revision: RevisionId,
    pub rate_per_minute: Option<u32>,
    pub concurrency: Option<u32>,
}

#[derive(Debug)]
pub enum Refusal {
    /// What the order was built from has changed: reload it and order again.
    StaleLineage,
    StaleService,
    /// The clock moved into a new window meanwhile.
    StaleWindow,
    /// The key at `index` is taken, by `record` if that still exists.
    KeyTaken {
        index: usize,
        record: Option<Bytes>,
    },
    /// The filter has what looks like a trace of the key at `index`.
    KeyTraced {
        index: usize,
        bucket: Bytes,
    },
    /// The call may be a retry of one in this list.
    Abandoned(Option<Bytes>),
    TrialUsed,
    NoPass,
    NeedsApproval(AbovePerCall),
    Brake {
        token: TokenId,
        reason: String,
        refusal: Error,
    },
    Denied(Error),
}

/// A call whose price is above a token's `perCall`.
#[derive(Debug)]
pub struct AbovePerCall {
    /// Names the token, the request and the price.
    pub call_id: ApprovalId,
    price: Amount,
    caller: TokenId,
    /// The caller, or its ancestor, with the lowest `perCall`.
    tightest: Arc<Token>,
}

impl AbovePerCall {
    /// `request` is what the account's owner can approve.
    pub fn refusal(&self, request: &ApprovalId) -> Error {
        let message = format!(
            "The call can cost {}. {} pays at most {} a call (`perCall`). Choose a cheaper service, or ask the \
             account's owner to approve `{request}` and then repeat this exact call.",
            self.price,
            self.tightest.described_to(&self.caller),
            self.tightest.per_call
        );
        Error::uncharged(Code::PriceTooHigh, message)
            .with("limit", "perCall")
            .with("tokenId", &self.tightest.id)
            .with("approvalId", request)
    }

    pub fn rejected(&self, request: &ApprovalId) -> Error {
        let message = "The price is above the token's `perCall`, and the account's owner rejected this call. Do not \
                       repeat it; choose a cheaper service.";
        Error { message: message.into(), ..self.refusal(request) }
    }
}

#[derive(Debug)]
pub struct Held {
    pub hold: Hold,
    pub held_at_ms: i64,
    /// What the token can spend beside this hold.
    pub remaining: Option<Amount>,
    pub approval: Option<ApprovalId>,
}

/// Why an op is in the batch. A number is a place in the order's keys, or in the ancestry.
#[derive(Clone, Copy)]
enum Rule {
    LineageVersion,
    Revision,
    IdempotencyKey(usize),
    KeyUnused(usize),
    NotAbandoned,
    Room,
    HubStop,
    BuyerStop,
    ProviderStop,
    Backlog,
    Trial,
    Pass,
    Approval,
    Caps(usize),
    Funds,
    KeysPerDay,
    TokenRate(usize),
    Repeats(u32),
    SpendRate(usize),
    ServiceRate,
    ServiceConcurrency,
    OutsideBudget,
}

/// What one op of the batch checks.
#[derive(Clone, Copy)]
struct Check {
    rule: Rule,
    /// What it adds, if it adds to a counter.
    added: Option<Counter>,
}

/// Collects the ops that open a hold, and what each is for.
struct Rules<'a> {
    order: &'a Order,
    ancestry: &'a Ancestry,
    now_ms: i64,
    /// What is held: the order's amount, or nothing for a trial call.
    amount: Amount,
    approval: Option<ApprovalId>,
    reserved: Vec<Reservation>,
    ops: Vec<Op>,
    /// One for each op.
    checks: Vec<Check>,
}

/// A hold that has been sent to the store, or is about to be.
pub struct Opening<'a> {
    pub hold: Hold,
    rules: Rules<'a>,
}

impl<'a> Opening<'a> {
    /// Gives the batch to apply, whose outcome then goes to [`Self::conclude`].
    pub fn new(order: &'a Order, lineage: &'a Lineage, now_ms: i64) -> Result<(Self, Batch)> {
        let ancestry = &*lineage.ancestry;
        token::check_live(ancestry, now_ms)?;
        check_scope(order, ancestry)?;
        if lineage.is_stopped {
            return Err(account_stopped());
        }
        let mut rules = Rules {
            order,
            ancestry,
            now_ms,
            amount: if order.trial_calls.is_some() { Amount::ZERO } else { order.amount },
            approval: None,
            reserved: Vec::with_capacity(1 + ancestry.len()),
            ops: Vec::with_capacity(8 + ancestry.len()),
            checks: Vec::with_capacity(7 + ancestry.len()),
        };
        rules.guard_switches(lineage);
        // Keys come before every limit, so that a repeat gets its first outcome even when the budget is gone.
        for (index, wanted) in order.keys.iter().enumerate() {
            rules.guard(Rule::IdempotencyKey(index), Op::unchanged(wanted.key.store_key(), wanted.replaces.clone()));
            rules.guard(Rule::KeyUnused(index), wanted.is_unused());
        }
        if let Some(list) = &order.abandoned_list {
            rules.guard(Rule::NotAbandoned, Op::Absent(list.clone()));
        }
        rules.guard(Rule::Room, Op::Room);
        rules.guard(Rule::Backlog, Op::Backlog(BACKLOG_MAX));
        rules.take_entitlements();
        if !ancestry.is_empty() {
            rules.reserve_money();
            rules.throttle_tokens();
        }
        rules.throttle_service();
        let hold = Hold::open(NewHold {
            id: order.id.clone(),
            buyer: order.buyer.clone(),
            token: order.token.clone(),
            amount: rules.amount,
            expires_at_ms: now_ms + order.timeout_ms + MARGIN_MS,
            keys: order.keys.iter().map(|wanted| wanted.key.clone()).collect(),
            reserved: std::mem::take(&mut rules.reserved),
        });
        let mut ops = std::mem::take(&mut rules.ops);
        ops.extend(hold.writes());
        Ok((Self { hold, rules }, Batch { ops, transient: true }))
    }

    pub fn conclude(self, outcome: Outcome) -> Result<Held, Refusal> {
        let Self { hold, rules } = self;
        let counters = match outcome {
            Outcome::Applied(counters) => counters,
            Outcome::Refused { op, found } => return Err(rules.explain(op, found)),
        };
        let adds = rules.checks.iter().filter(|check| check.added.is_some());
        let left = adds.zip(counters).filter_map(|(check, counter)| match check.rule {
            Rule::Caps(place) => Some(Cap::tightest(&rules.ancestry[place], counter, rules.now_ms).left),
            Rule::Funds => Some(Funds::from(counter).free),
            _ => None,
        });
        let remaining = left.min().map(|left| left.max(Amount::ZERO));
        Ok(Held { hold, held_at_ms: rules.now_ms, remaining, approval: rules.approval })
    }
}

impl Rules<'_> {
    fn guard(&mut self, rule: Rule, op: Op) {
        let added = if let Op::Add(add) = &op { Some(add.tallies()) } else { None };
        self.checks.push(Check { rule, added });
        self.ops.push(op);
    }

    /// An add that is undone when the hold ends.
    fn reserve(&mut self, rule: Rule, add: Add) {
        self.reserved.push(Reservation { key: add.key.clone(), added: add.tallies() });
        self.guard(rule, Op::Add(add));
    }

    fn guard_switches(&mut self, lineage: &Lineage) {
        let order = self.order;
        if self.ancestry.is_empty() {
            self.guard(Rule::BuyerStop, Op::Absent(keys::stopped(&order.buyer)));
            self.guard(Rule::BuyerStop, Op::Absent(keys::self_stopped(&order.buyer)));
        } else {
            self.guard(
                Rule::LineageVersion,
                Op::unchanged(keys::lineage_version(&order.buyer), lineage.version.clone()),
            );
        }
        self.guard(Rule::HubStop, Op::Absent(keys::stopped(Account::HUB)));
        let Some(service) = &order.service else { return };
        let revision = Bytes::copy_from_slice(service.revision.as_bytes());
        self.guard(Rule::Revision, Op::Equals(keys::service_revision(&service.id), revision));
        self.guard(Rule::ProviderStop, Op::Absent(keys::stopped(&service.id.account())));
    }

    fn take_entitlements(&mut self) {
        let order = self.order;
        let Some(service) = &order.service else { return };
        if let Some(tool) = &order.pass_for {
            self.guard(Rule::Pass, Op::Present(keys::pass(&order.buyer, &service.id, tool)));
        }
        if let Some(calls) = order.trial_calls {
            self.reserve(
                Rule::Trial,
                Step::by(1).at_most(calls.into()).on(keys::trial_calls(&order.buyer, &service.id)),
            );
        }
    }

    fn reserve_money(&mut self) {
        let Self { order, amount, now_ms, .. } = *self;
        if self.ancestry.iter().any(|token| amount > token.per_call) {
            let id =
                ApprovalId::derived(Digest::of_parts(&[&self.ancestry[0].id, &order.request.hex(), &amount.atomic()]));
            self.reserve(
                Rule::Approval,
                Step::by(-1).at_least(0).on(keys::approval(&id)).until(now_ms + APPROVAL_VALID_MS),
            );
            self.approval = Some(id);
        }
        for (place, token) in self.ancestry.iter().enumerate() {
            // A free call passes even a cap that was lowered below what is spent.
            let max = |cap: Cap| cap.of(token).filter(|_| !amount.is_zero());
            self.reserve(Rule::Caps(place), Cap::spend(&token.id, amount, now_ms, max));
        }
        self.reserve(Rule::Funds, Funds::hold(&order.buyer, amount));
        if let Some(AutoPayLimits { this_call, per_day }) = order.auto_pay {
            let step = Step::by(this_call.micros()).at_most(per_day.micros()).in_window(Cap::Day.window(now_ms));
            self.reserve(Rule::OutsideBudget, step.on(keys::paid_outside_today()));
        }
    }

    fn throttle_tokens(&mut self) {
        let Self { ancestry, now_ms, .. } = *self;
        if !self.order.keys.is_empty() {
            let step = Step::by(1).at_most(KEYS_PER_DAY_MAX).in_window(Cap::Day.window(now_ms));
            self.guard(Rule::KeysPerDay, Op::Add(step.on(keys::keys_today(&self.order.buyer))));
        }
        for (place, token) in ancestry.iter().enumerate() {
            if let Some(rate) = token.rate_per_minute {
                let step = Step::by(1).at_most(rate.into()).in_window(minute_since(token.created_at_ms, now_ms));
                self.guard(Rule::TokenRate(place), Op::Add(step.on(keys::calls_this_minute(&token.id))));
            }
            if let Some(max) = token.brake.spend_per_minute {
                let window = minute_since(token.brake_from_ms, now_ms);
                let step = Step::by(self.amount.micros()).at_most(max.micros()).in_window(window);
                self.reserve(Rule::SpendRate(place), step.on(keys::spent_this_minute(&token.id)));
            }
        }
        if let Some(max) = ancestry.iter().filter_map(|token| token.brake.repeats_per_minute).min() {
            let window = minute_since(ancestry[0].brake_from_ms, now_ms);
            let add = Step::by(1)
                .at_most(max.into())
                .in_window(window)
                .on(keys::repeats(&ancestry[0].id, &self.order.request));
            self.guard(Rule::Repeats(max), Op::Add(add.until(window + MINUTE_MS)));
        }
    }

    fn throttle_service(&mut self) {
        let Some(service) = &self.order.service else { return };
        if let Some(rate) = service.rate_per_minute {
            let step = Step::by(1).at_most(rate.into()).in_window(minute_since(0, self.now_ms));
            self.guard(Rule::ServiceRate, Op::Add(step.on(keys::calls_this_minute(&service.id))));
        }
        if let Some(max) = service.concurrency {
            self.reserve(
                Rule::ServiceConcurrency,
                Step::by(1).at_most(max.into()).on(keys::service_in_flight(&service.id)),
            );
        }
    }

    fn explain(&self, op: usize, found: Option<Bytes>) -> Refusal {
        let Check { rule, added } = self.checks[op];
        let counter = Counter::read(found.as_ref());
        if added.is_some_and(|added| counter.is_later_than(added)) {
            return Refusal::StaleWindow;
        }
        let window = added.unwrap_or_default().first().window;
        let price = self.amount;
        let next_minute_ms = window + MINUTE_MS - self.now_ms;
        let next_day_ms = Cap::Day.resets_at_ms(self.now_ms).unwrap_or_default() - self.now_ms;
        let caller = self.order.token.clone().unwrap_or_default();
        let busy = |message: &str, wait_ms| Error::uncharged(Code::RateLimited, message).retry_after_ms(wait_ms);
        let brake = |place: usize, reason: String| {
            let token = &self.ancestry[place];
            Refusal::Brake { token: token.id.clone(), refusal: token::paused(token, &caller, Some(&reason)), reason }
        };
        Refusal::Denied(match rule {
            Rule::LineageVersion => return Refusal::StaleLineage,
            Rule::Revision => return Refusal::StaleService,
            Rule::IdempotencyKey(index) => return Refusal::KeyTaken { index, record: found },
            Rule::KeyUnused(index) => return Refusal::KeyTraced { index, bucket: found.unwrap_or_default() },
            Rule::NotAbandoned => return Refusal::Abandoned(found),
            Rule::Room => store_is_full(),
            Rule::Trial => return Refusal::TrialUsed,
            Rule::Pass => return Refusal::NoPass,
            Rule::Approval => return self.needs_approval(),
            Rule::Repeats(max) => {
                return brake(0, format!("the brake saw the same call more than {max} times in a minute"));
            }
            Rule::SpendRate(place) => {
                let max = self.ancestry[place].brake.spend_per_minute.unwrap_or_default();
                return brake(place, format!("the brake saw spending above {max} in a minute"));
            }
            Rule::Caps(place) => {
                let token = &self.ancestry[place];
                let is_passed =
                    |cap: &Cap| cap.of(token).is_some_and(|max| cap.used(counter, self.now_ms) + price > max);
                let cap = Cap::ALL.into_iter().find(is_passed).unwrap_or(Cap::Total);
                cap.exceeded(token, &caller, cap.used(counter, self.now_ms), price, self.now_ms)
            }
            Rule::Funds if Funds::from(counter).free >= price => {
                busy(&format!("The account has {OPEN_HOLDS_MAX} calls open. Wait for some to finish."), 1000)
            }
            Rule::Funds => Error::uncharged(
                Code::InsufficientBalance,
                format!("The account's balance does not cover {price}. Ask its owner to add money."),
            )
            .with("limit", "balance"),
            Rule::HubStop => Error::uncharged(Code::Unavailable, "The operator has stopped this hub. Try again later."),
            Rule::BuyerStop => account_stopped(),
            Rule::ProviderStop => {
                Error::uncharged(Code::ServicePaused, "The provider is suspended. Choose another service.")
            }
            Rule::Backlog => {
                Error::uncharged(Code::Unavailable, "The journal is waiting for its database. Try again shortly.")
                    .retry_after_ms(5000)
            }
            Rule::KeysPerDay => {
                busy(&format!("The account may use {KEYS_PER_DAY_MAX} idempotency keys in a UTC day."), next_day_ms)
            }
            Rule::TokenRate(place) => {
                let token = &self.ancestry[place];
                let who = token.described_to(&caller);
                let rate = token.rate_per_minute.unwrap_or_default();
                busy(&format!("{who} may make {rate} calls a minute. Wait, then call again."), next_minute_ms)
                    .with("limit", "ratePerMinute")
                    .with("tokenId", &token.id)
                    .with("resetsAt", crate::clock::rfc3339(window + MINUTE_MS))
            }
            Rule::ServiceRate => {
                busy("The provider's calls for this minute are used up. Wait, then call again.", next_minute_ms)
            }
            Rule::ServiceConcurrency => {
                busy("The provider has as many calls as it takes at once. Try again shortly.", 500)
            }
            Rule::OutsideBudget => Error::uncharged(
                Code::Unavailable,
                "The hub's daily budget for outside services is used up. Try tomorrow.",
            )
            .retry_after_ms(next_day_ms),
        })
    }

    fn needs_approval(&self) -> Refusal {
        let caller = &self.ancestry[0];
        Refusal::NeedsApproval(AbovePerCall {
            call_id: self.approval.clone().unwrap_or_default(),
            price: self.amount,
            caller: caller.id.clone(),
            tightest: self.ancestry.iter().min_by_key(|token| token.per_call).unwrap_or(caller).clone(),
        })
    }
}

pub(super) fn store_is_full() -> Error {
    let message =
        "The hub's Redis is out of memory. Try again shortly; if this lasts, its operator must raise `maxmemory`.";
    Error::uncharged(Code::Unavailable, message).with("limit", "storeMemory").retry_after_ms(2000)
}

fn account_stopped() -> Error {
    Error::uncharged(Code::AccountSuspended, "The account is stopped. Ask its owner or the operator.")
}

/// The start of the current minute, counted from `origin_ms`; it doubles as the window's number.
fn minute_since(origin_ms: i64, now_ms: i64) -> i64 {
    now_ms.max(origin_ms) - (now_ms - origin_ms).max(0) % MINUTE_MS
}

fn check_scope(order: &Order, ancestry: &Ancestry) -> Result<()> {
    let Some(ServiceGuard { id: service, .. }) = &order.service else { return Ok(()) };
    if let Some(token) = ancestry.iter().find(|token| !token.allows(service)) {
        let allowed: Vec<&str> = token.services.iter().flatten().take(20).map(|id| &**id).collect();
        let message = format!("This token may not buy `{service}`. It may buy: {}.", allowed.join(", "));
        return Err(Error::uncharged(Code::ServiceNotAllowed, message));
    }
    if order.auto_pay.is_some() && !ancestry.iter().all(|token| token.auto_pay) {
        let message =
            format!("The hub pays `{service}` from its wallet, which needs a token made with `autoPay: true`.");
        return Err(Error::uncharged(Code::ServiceNotAllowed, message));
    }
    Ok(())
}
