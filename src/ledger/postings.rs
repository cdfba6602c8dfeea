//! What a journal entry does: its double-entry postings, and its writes to the store. The live call, the rebuild and
//! the audit all use these same rules.

use bytes::Bytes;

use super::allowance::Cap;
use super::batch::{Batch, Op};
use super::counter::{Counter, Step};
use super::entry::{APPROVAL_VALID_MS, Charge, Entry, Event, Transfer};
use super::keys::{self, Key};
use super::payout::{Payout, PayoutSource, PayoutState};
use crate::ids::Account;
use crate::json::encode;
use crate::money::Amount;

#[derive(Clone, Debug, PartialEq)]
enum Book {
    Balance(Account),
    Earned(Account),
    Fees,
    /// Set aside for payouts that are not yet paid.
    Payouts,
    /// The world beyond the hub, so that every entry sums to zero.
    Outside,
}

impl Book {
    /// Books that no rule reads have no counter in the store.
    fn key(&self) -> Option<Key> {
        match self {
            Self::Balance(account) => Some(keys::funds(account)),
            Self::Earned(account) => Some(keys::earned(account)),
            Self::Fees => Some(keys::fees()),
            Self::Payouts | Self::Outside => None,
        }
    }
}

fn put_text(key: Key, text: &str) -> Op {
    Op::Put(key, Bytes::copy_from_slice(text.as_bytes()), 0)
}

impl Entry {
    fn postings(&self) -> Vec<(Book, Amount)> {
        match &self.event {
            Event::Deposit(Transfer { account, amount, .. }) => {
                vec![(Book::Outside, -*amount), (Book::Balance(account.clone()), *amount)]
            }
            Event::Chargeback(Transfer { account, amount, .. })
            | Event::Correction(Transfer { account, amount, .. }) => {
                vec![(Book::Balance(account.clone()), -*amount), (Book::Outside, *amount)]
            }
            Event::Charge(charge) => {
                let payer = if charge.wallet.is_some() { Book::Outside } else { Book::Balance(charge.buyer.clone()) };
                vec![
                    (payer, -charge.amount),
                    (Book::Earned(charge.service.account()), charge.provider_share()),
                    (Book::Fees, charge.fee),
                    (Book::Outside, charge.cost),
                ]
            }
            Event::Refund(refund) => vec![
                (Book::Earned(refund.service.account()), -refund.provider_share()),
                (Book::Fees, -refund.fee),
                (Book::Balance(refund.buyer.clone()), refund.amount),
            ],
            Event::Payout(payout) => payout_postings(payout),
            _ => Vec::new(),
        }
    }

    /// Whether the postings sum to zero.
    pub fn is_balanced(&self) -> bool {
        self.postings().into_iter().map(|(_, amount)| amount).sum::<Amount>().is_zero()
    }

    /// Whether recording it writes anything but the journal.
    pub fn has_effects(&self) -> bool {
        let mut batch = Batch::default();
        self.effects(&mut batch);
        !batch.ops.is_empty()
    }

    /// Adds the entry's effects to a batch and journals it.
    pub fn record(&self, batch: &mut Batch) {
        self.effects(batch);
        batch.ops.extend(self.keys.iter().flat_map(|key| key.answered_by(&self.id, self.at_ms)));
        batch.push(Op::Append(encode(self)));
    }

    /// The writes that follow from this entry, both when it happens and when the journal is replayed. Its idempotency
    /// keys are not among them: a rebuild gets those from their own table.
    pub fn effects(&self, batch: &mut Batch) {
        for (book, amount) in self.postings() {
            if let Some(key) = book.key() {
                batch.push(Op::Add(Step::by(amount.micros()).on(key)));
            }
        }
        let mark_id_used = || put_text(keys::once(&self.id), "1");
        match &self.event {
            Event::Deposit(_) | Event::Chargeback(_) | Event::Correction(_) => batch.push(mark_id_used()),
            Event::Charge(charge) => self.charge_effects(charge, batch),
            Event::Refund(refund) => {
                batch.push(mark_id_used());
                batch.push(Op::Add(Step::by(refund.amount.micros()).on(keys::refunded(&refund.charge))));
            }
            Event::Payout(payout) | Event::PayoutReopened(payout) => {
                batch.push(put_text(keys::payout(&payout.id), payout.state.name()));
            }
            Event::Token { token, created } => {
                batch.push(Op::Put(keys::token(&token.id), encode(token), 0));
                if !created {
                    batch.push(put_text(keys::lineage_version(&token.account), &self.id));
                }
            }
            Event::Service { id, revision } => batch.push(put_text(keys::service_revision(id), revision)),
            Event::Stop { scope, by_operator, stopped } => {
                let key = if *by_operator { keys::stopped(scope) } else { keys::self_stopped(scope) };
                batch.push(if *stopped { put_text(key, "1") } else { Op::Delete(key) });
                batch.push(put_text(keys::lineage_version(scope), &self.id));
            }
            Event::Approval { id, .. } => {
                batch.push(mark_id_used());
                batch.push(Op::Put(keys::approval(id), Counter::of(1).bytes(), self.at_ms + APPROVAL_VALID_MS));
            }
            Event::Retired { keys } => {
                batch.ops.extend(keys.iter().cloned().map(Op::Delete));
                batch.push(put_text(keys::last_retirement(), &self.id));
            }
            Event::Recalled { key, value } => batch.push(Op::Put(key.clone(), value.clone().into(), 0)),
            Event::Intent { .. } | Event::IntentDropped { .. } | Event::SetAside { .. } => {}
        }
    }

    fn charge_effects(&self, charge: &Charge, batch: &mut Batch) {
        for token in &charge.tokens {
            batch.push(Op::Add(Cap::spend(token, charge.amount, charge.held_at_ms, |_| None)));
        }
        if !charge.cost.is_zero() {
            let today = Cap::Day.window(charge.held_at_ms);
            batch.push(Op::Add(Step::by(charge.cost.micros()).in_window(today).on(keys::paid_outside_today())));
        }
        if charge.trial {
            batch.push(Op::Add(Step::by(1).on(keys::trial_calls(&charge.buyer, &charge.service))));
        }
        if let Some(approval) = &charge.approval {
            // Zero rather than absent, so that a rebuild overwrites what an old snapshot still holds.
            batch.push(Op::Put(keys::approval(approval), Counter::of(0).bytes(), self.at_ms + APPROVAL_VALID_MS));
        }
        if let Some(until_ms) = charge.pass_until_ms {
            let pass = keys::pass(&charge.buyer, &charge.service, &charge.tool);
            batch.push(Op::Put(pass, Bytes::from_static(b"1"), until_ms));
        }
    }
}

fn payout_postings(payout: &Payout) -> Vec<(Book, Amount)> {
    let own = match payout.source {
        PayoutSource::Earned => Book::Earned(payout.account.clone()),
        PayoutSource::Balance => Book::Balance(payout.account.clone()),
    };
    let (from, to) = match payout.state {
        PayoutState::Requested => (own, Book::Payouts),
        PayoutState::Approved | PayoutState::Unknown => return Vec::new(),
        PayoutState::Paid => (Book::Payouts, Book::Outside),
        PayoutState::Rejected | PayoutState::Failed => (Book::Payouts, own),
    };
    vec![(from, -payout.amount), (to, payout.amount)]
}
