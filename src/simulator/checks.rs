//! The promises, checked after a run against what people were told and what moved outside the hub.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::{Hub, PAY_TO};
use super::outside::Outside;
use super::outside::providers::PAYWALL_ADDRESS;
use super::people::buyers::Told;
use super::people::sellers::{BY_THE_PROVIDER, PAYOUT_ADDRESS};
use super::people::{Market, Notes};
use super::world::World;
use crate::books::{AccountState, Audit};
use crate::clock;
use crate::database::scope::Span;
use crate::error::Result;
use crate::ids::{Account, EntryId, PayoutId};
use crate::ledger::payout::{Payout, PayoutRail, PayoutSource, PayoutState};
use crate::ledger::{Charge, Entry, Event};
use crate::money::Amount;

/// What the hub says at the end.
struct FinalBooks {
    audit: Audit,
    journal: Vec<Entry>,
    accounts: Vec<AccountState>,
    /// The charges whose result can still be fetched.
    with_result: BTreeSet<EntryId>,
}

struct Checker<'a> {
    books: &'a FinalBooks,
    notes: &'a Notes,
    outside: &'a Outside,
    broken: Vec<String>,
}

pub async fn broken_promises(market: &Market<'_>) -> Vec<String> {
    let books = match market.cluster.send(FinalBooks::read).await.expect("no replica is killed any more") {
        Ok(books) => books,
        Err(cause) => return vec![format!("the books cannot be read: {cause}")],
    };
    books.record(&market.cluster.world);
    let notes = market.notes.borrow();
    let mut checker =
        Checker { books: &books, notes: &notes, outside: &market.cluster.outside, broken: notes.complaints.clone() };
    checker.the_books_are_whole();
    checker.each_charge_is_for_a_result_and_happens_once();
    checker.buyers_were_told_the_truth();
    checker.no_token_overspends();
    checker.the_journal_agrees_with_the_chain();
    checker.no_provider_refunds_what_it_does_not_have();
    checker.all_money_was_paid_in();
    checker.broken
}

impl FinalBooks {
    async fn read(hub: Hub) -> Result<Self> {
        let books = &hub.books;
        let audit = books.audit(true).await?;
        let mut journal: Vec<Entry> = Vec::new();
        loop {
            let page =
                books.database.entries_in(Span { first_seq: journal.len() as i64 + 1, ..Span::ALL }, 1000).await?;
            if page.is_empty() {
                break;
            }
            journal.extend(page.into_iter().map(|archived| archived.entry));
        }
        let mut names = BTreeSet::new();
        let mut with_result = BTreeSet::new();
        for entry in &journal {
            match &entry.event {
                Event::Deposit(deposit) => names.extend([deposit.account.clone()]),
                Event::Charge(charge) => {
                    names.extend([charge.buyer.clone(), charge.service.account()]);
                    with_result.extend(books.stored_result(&entry.id, &charge.buyer).await?.map(|_| entry.id.clone()));
                }
                _ => {}
            }
        }
        let accounts = books.accounts(&Vec::from_iter(names)).await?;
        Ok(Self { audit, journal, accounts, with_result })
    }

    fn charges(&self) -> impl Iterator<Item = (&EntryId, &Charge)> {
        self.journal.iter().filter_map(|entry| Some((&entry.id, entry.charge()?)))
    }

    fn refunded(&self, charge: &EntryId) -> Amount {
        let part = |entry: &Entry| match &entry.event {
            Event::Refund(refund) if refund.charge == *charge => refund.amount,
            _ => Amount::ZERO,
        };
        self.journal.iter().map(part).sum()
    }

    /// Each payout in its last state.
    fn payouts(&self) -> BTreeMap<&PayoutId, &Payout> {
        let events = self.journal.iter().map(|entry| &entry.event);
        events
            .filter_map(|event| if let Event::Payout(payout) = event { Some((&payout.id, &**payout)) } else { None })
            .collect()
    }

    /// Adds the journal to the run's history, and counts what it covers.
    fn record(&self, world: &World) {
        for entry in &self.journal {
            world.log(crate::json::json_text(entry));
            match &entry.event {
                Event::Charge(charge) if charge.wallet.is_some() => world.count("charge by wallet"),
                Event::Charge(charge) if !charge.cost.is_zero() => world.count("charge with auto-pay"),
                Event::Charge(_) => world.count("charge by token"),
                Event::Deposit(deposit) if deposit.wallet.is_some() => world.count("top-up"),
                Event::Refund(_) => world.count("refund"),
                Event::Payout(payout) if payout.state == PayoutState::Paid => {
                    world.count(if payout.rail == PayoutRail::Usdc { "payout in USDC" } else { "payout by hand" });
                }
                _ => {}
            }
        }
        let days: BTreeSet<_> = self.charges().map(|(_, charge)| clock::day_number(charge.held_at_ms)).collect();
        if days.len() > 1 {
            world.count("charges on both sides of midnight");
        }
    }
}

/// Notes a broken promise unless the condition holds.
macro_rules! require {
    ($checker:ident, $condition:expr, $($message:tt)+) => {
        if !$condition {
            $checker.broken.push(format!($($message)+));
        }
    };
}

impl Checker<'_> {
    fn the_books_are_whole(&mut self) {
        let audit = &self.books.audit;
        require!(self, audit.balanced, "the audit fails: {:?}", audit.differences);
        require!(self, audit.open_holds == 0, "{} holds never ended", audit.open_holds);
        let mut intents = BTreeSet::new();
        for entry in &self.books.journal {
            match &entry.event {
                Event::SetAside { cause, line } => self.broken.push(format!("the archive refused {line}: {cause}")),
                Event::Intent { hold, .. } => {
                    require!(self, intents.insert(hold), "the intent of {hold} is journaled twice")
                }
                _ => {}
            }
        }
        for (id, payout) in self.books.payouts() {
            let has_ended = matches!(payout.state, PayoutState::Paid | PayoutState::Rejected | PayoutState::Failed);
            require!(self, has_ended, "the payout {id} is still {}", payout.state.name());
        }
    }

    fn each_charge_is_for_a_result_and_happens_once(&mut self) {
        let mut charged = BTreeSet::new();
        for (id, charge) in self.books.charges() {
            let Some(work) = self.outside.providers.work_for(id) else {
                self.broken.push(format!("{id} is for a call that no provider saw"));
                continue;
            };
            let number = work.purchase;
            let purchase = &self.notes.purchases[number];
            // What an outside service took from the hub is passed on, even if it then failed.
            let is_only_its_cost = charge.amount == charge.cost;
            require!(self, work.gave_result || is_only_its_cost, "{id} is for a call that failed");
            require!(self, charged.insert(number), "purchase {number} was charged twice, again as {id}");
            require!(self, !purchase.came_after_revocation, "{id} was paid with a revoked token");
            let was_told_free = purchase.told.iter().all(|told| *told == Told::NothingWasCharged);
            require!(self, !was_told_free, "purchase {number} was told that nothing was charged, but {id} was");

            let has_it = purchase.told.iter().any(|told| matches!(told, Told::Result { .. }));
            let can_get_it = self.books.with_result.contains(id) || self.books.refunded(id) == charge.amount;
            // A stream is charged for what went out.
            let is_exempt = purchase.is_stream || is_only_its_cost;
            require!(self, has_it || can_get_it || is_exempt, "purchase {number} paid {id}, and cannot get its result");
        }
    }

    fn buyers_were_told_the_truth(&mut self) {
        let charges: BTreeMap<_, _> = self.books.charges().collect();
        for told in self.notes.purchases.iter().flat_map(|purchase| &purchase.told) {
            let Told::Result { charge: id, amount } = told else { continue };
            let is_recorded = charges.get(id).is_some_and(|charge| amount.is_none_or(|told| told == charge.amount));
            require!(self, is_recorded, "{id} was answered, but the journal does not have it as it was answered");
        }
    }

    fn no_token_overspends(&mut self) {
        for token in &self.notes.tokens {
            let id = &token.claims.jti;
            let ever: fn(i64) -> i64 = |_| 0;
            let caps =
                [(token.limit, ever), (token.per_day, clock::day_number), (token.per_month, clock::month_number)];
            for (cap, window_of) in caps {
                let mut spent_by_window: BTreeMap<i64, Amount> = BTreeMap::new();
                for (_, charge) in self.books.charges().filter(|(_, charge)| charge.tokens.contains(id)) {
                    *spent_by_window.entry(window_of(charge.held_at_ms)).or_default() += charge.amount;
                }
                let most = spent_by_window.into_values().max().unwrap_or_default();
                require!(self, most <= cap, "{id} spent {most}, past its cap of {cap}");
            }
        }
    }

    fn moved_to(&self, address: alloy_primitives::Address) -> Amount {
        self.outside.chain.moved().iter().filter(|moved| moved.to == address).map(|moved| moved.amount).sum()
    }

    fn the_journal_agrees_with_the_chain(&mut self) {
        let from_a_wallet = |entry: &Entry| match &entry.event {
            Event::Charge(charge) => Some((charge.wallet.clone()?.transaction, charge.amount)),
            Event::Deposit(deposit) => Some((deposit.wallet.clone()?.transaction, deposit.amount)),
            _ => None,
        };
        let mut recorded: Vec<_> = self.books.journal.iter().filter_map(from_a_wallet).collect();
        for moved in self.outside.chain.moved().into_iter().filter(|moved| moved.to == PAY_TO) {
            let payment = (moved.transaction, moved.amount);
            match recorded.iter().position(|recorded| *recorded == payment) {
                Some(place) => drop(recorded.swap_remove(place)),
                None => self.broken.push(format!("a wallet paid {payment:?}, and got nothing for it")),
            }
        }
        require!(self, recorded.is_empty(), "no wallet paid {recorded:?}");

        let passed_on: Amount = self.books.charges().map(|(_, charge)| charge.cost).sum();
        let paid = self.moved_to(PAYWALL_ADDRESS);
        require!(
            self,
            passed_on == paid,
            "the hub paid outside services {paid}, and charged buyers {passed_on} for it"
        );

        let is_paid_in_usdc = |payout: &&Payout| payout.rail == PayoutRail::Usdc && payout.state == PayoutState::Paid;
        let recorded: Amount =
            self.books.payouts().into_values().filter(is_paid_in_usdc).map(|payout| payout.amount).sum();
        let paid = self.moved_to(PAYOUT_ADDRESS);
        require!(self, recorded == paid, "the hub paid out {paid} in USDC, and recorded {recorded}");
    }

    /// Otherwise it could pay itself, take the payout, and refund itself money that is no longer there.
    fn no_provider_refunds_what_it_does_not_have(&mut self) {
        let mut earned: BTreeMap<Account, Amount> = BTreeMap::new();
        for entry in &self.books.journal {
            let (provider, change) = match &entry.event {
                Event::Charge(charge) => (charge.service.account(), charge.provider_share()),
                Event::Refund(refund) => (refund.service.account(), -refund.provider_share()),
                Event::Payout(payout) if payout.source == PayoutSource::Earned => match payout.state {
                    PayoutState::Requested => (payout.account.clone(), -payout.amount),
                    PayoutState::Rejected | PayoutState::Failed => (payout.account.clone(), payout.amount),
                    _ => continue,
                },
                _ => continue,
            };
            let left = earned.entry(provider).or_default();
            *left += change;
            let is_own_refund = matches!(&entry.event, Event::Refund(refund) if refund.reason == BY_THE_PROVIDER);
            require!(
                self,
                !is_own_refund || *left >= Amount::ZERO,
                "the refund {} made money that nobody paid in",
                entry.id
            );
        }
    }

    fn all_money_was_paid_in(&mut self) {
        let accounts = &self.books.accounts;
        let inside: Amount = accounts.iter().map(|account| account.funds.total() + account.earned).sum();
        let inside = inside + self.books.audit.fees;
        let by_hand: Amount = self.notes.paid_by_hand.iter().map(|(_, amount)| *amount).sum();
        let paid_in = self.notes.credited + self.moved_to(PAY_TO);
        let paid_out = by_hand + self.moved_to(PAYOUT_ADDRESS) + self.moved_to(PAYWALL_ADDRESS);
        require!(
            self,
            inside == paid_in - paid_out,
            "the hub holds {inside}, but {paid_in} came in and {paid_out} left"
        );
        require!(self, accounts.iter().all(|account| account.funds.free >= Amount::ZERO), "an account overspent");
    }
}
