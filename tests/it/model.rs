//! Seeded work on token trees, windows, refunds and payouts. A plain model predicts every answer while batches are
//! lost, repeated and late, and at the end the store, the model and the replayed journal must agree.

use std::collections::HashMap;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use stallage::clock::{self, HOUR_MS};
use stallage::error::{Code, Error};
use stallage::ids::{Account, EntryId, EntryKind, PayoutId};
use stallage::ledger::Space;
use stallage::ledger::command::{Command, Recorded};
use stallage::ledger::order::Held;
use stallage::ledger::payout::{Payout, PayoutRail, PayoutSource, PayoutState};
use stallage::ledger::refund::RefundTerms;
use stallage::ledger::replay::{OpenReservations, Replay};
use stallage::ledger::token::{Token, TokenState};
use stallage::ledger::{Batch, Entry, Outcome, encode, keys};

use crate::ledger::{Price, charge, commit, deposit, hold, micros};
use crate::rig::Rig;

on_both_stores!(the_books_balance_under_lost_and_repeated_batches);

const ACCOUNTS: [&str; 3] = ["ant", "bee", "cat"];
const STEPS: usize = 1500;

#[derive(Default, Clone, Copy, Debug, PartialEq)]
struct Books {
    balance: i64,
    held: i64,
    earned: i64,
}

/// What a call has taken, or holds, from a token and its ancestors.
struct Spend {
    tokens: Vec<usize>,
    at_ms: i64,
    amount: i64,
}

struct World {
    rig: Rig,
    dice: StdRng,
    now_ms: i64,
    books: HashMap<Account, Books>,
    fees: i64,
    /// Each with its parent's place.
    tokens: Vec<(Token, Option<usize>)>,
    spends: Vec<Spend>,
    /// Each with its place in `spends`.
    open: Vec<(Held, usize)>,
    /// Each with what has been refunded.
    charges: Vec<(Entry, i64)>,
    payouts: Vec<Payout>,
    /// Batches that were applied once, and must do nothing when they come again.
    applied: Vec<Batch>,
    seen: HashMap<&'static str, usize>,
}

impl World {
    fn account(&mut self) -> Account {
        (*ACCOUNTS.choose(&mut self.dice).unwrap()).into()
    }

    fn of(&mut self, account: &Account) -> &mut Books {
        self.books.entry(account.clone()).or_default()
    }

    fn note(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }

    fn place_among(&mut self, count: usize) -> Option<usize> {
        (count > 0).then(|| self.dice.random_range(0..count))
    }

    fn line_of(&self, place: usize) -> Vec<usize> {
        std::iter::successors(Some(place), |place| self.tokens[*place].1).collect()
    }

    fn ancestry(&self, line: &[usize]) -> Vec<Arc<Token>> {
        line.iter().map(|place| self.tokens[*place].0.clone().into()).collect()
    }

    fn used(&self, token: usize, window: fn(i64) -> i64) -> i64 {
        let counts = |spend: &&Spend| spend.tokens.contains(&token) && window(spend.at_ms) == window(self.now_ms);
        self.spends.iter().filter(counts).map(|spend| spend.amount).sum()
    }

    async fn commit(&mut self, command: Command) -> bool {
        let done = commit(&self.rig, &command).await == Ok(Recorded::Now);
        self.applied.extend(done.then(|| command.batch()));
        done
    }

    async fn deposit(&mut self) -> Option<()> {
        let account = self.account();
        let amount = self.dice.random_range(1..400);
        assert!(
            self.commit(deposit(EntryId::new(EntryKind::Deposit, self.now_ms), &account, amount, self.now_ms)).await
        );
        self.of(&account).balance += amount;
        Some(())
    }

    async fn make_token(&mut self) -> Option<()> {
        let parent = self
            .place_among(self.tokens.len())
            .filter(|parent| self.line_of(*parent).len() < 5 && self.dice.random_bool(0.7));
        let token = Token {
            id: format!("tok_{}", self.tokens.len()).as_str().into(),
            account: match parent {
                Some(parent) => self.tokens[parent].0.account.clone(),
                None => self.account(),
            },
            limit: micros(self.dice.random_range(100..2000)),
            per_call: micros(1000),
            per_day: self.dice.random_bool(0.5).then_some(micros(120)),
            per_month: self.dice.random_bool(0.5).then_some(micros(400)),
            created_at_ms: self.now_ms,
            expires_at_ms: i64::MAX,
            ..Token::default()
        };
        assert!(self.commit(Command::create_token(token.clone())).await);
        self.tokens.push((token, parent));
        Some(())
    }

    async fn revoke(&mut self) -> Option<()> {
        let place =
            self.place_among(self.tokens.len()).filter(|place| self.tokens[*place].0.state == TokenState::Active)?;
        let stored = encode(&self.tokens[place].0);
        self.tokens[place].0.state = TokenState::Revoked;
        assert!(self.commit(Command::change_token(stored, self.tokens[place].0.clone(), self.now_ms)).await);
        Some(())
    }

    async fn hold(&mut self) -> Option<()> {
        let place = self.place_among(self.tokens.len())?;
        let amount = self.dice.random_range(1..90);
        let line = self.line_of(place);
        let buyer = self.tokens[place].0.account.clone();
        let passes_a_cap = |place: &usize| {
            let token = &self.tokens[*place].0;
            let caps = [
                (Some(token.limit), self.used(*place, |_| 0)),
                (token.per_day, self.used(*place, clock::day_number)),
                (token.per_month, self.used(*place, clock::month_number)),
            ];
            caps.iter().any(|(cap, used)| cap.is_some_and(|cap| used + amount > cap.micros()))
        };
        let books = self.books.get(&buyer).copied().unwrap_or_default();
        let expected = match () {
            () if line.iter().any(|place| self.tokens[*place].0.state == TokenState::Revoked) => {
                Some(Code::TokenRevoked)
            }
            () if line.iter().any(passes_a_cap) => Some(Code::BudgetExceeded),
            () => (books.balance - books.held < amount).then_some(Code::InsufficientBalance),
        };
        let held = hold(&self.rig, &self.ancestry(&line), amount, self.now_ms).await;
        assert_eq!(held.as_ref().err(), expected.as_ref());
        self.note(expected.map_or("held", Code::name));
        self.open.push((held.ok()?, self.spends.len()));
        self.spends.push(Spend { tokens: line, at_ms: self.now_ms, amount });
        self.of(&buyer).held += amount;
        Some(())
    }

    /// Captures, releases or expires a hold. The endings that lost the race arrive later.
    async fn close(&mut self) -> Option<()> {
        let place = self.place_among(self.open.len())?;
        let (held, spend) = self.open.swap_remove(place);
        let provider = self.account();
        let ceiling = self.spends[spend].amount;
        let hold = &held.hold;
        let price = self.dice.random_range(1..=ceiling);
        let entry = charge(
            &held,
            &self.ancestry(&self.spends[spend].tokens),
            &provider,
            Price { amount: price, fee: price / 7 },
            self.now_ms,
        );
        let endings = [
            hold.capture(&entry),
            hold.release(&Error::invalid("failed"), self.now_ms),
            hold.expire(self.now_ms).unwrap(),
        ];
        let winner = [0, 0, 0, 1, 2][self.dice.random_range(0..5)];
        assert!(matches!(self.rig.apply(endings[winner].clone()).await, Outcome::Applied(_)));
        self.applied.extend(endings);
        self.of(&hold.buyer).held -= ceiling;
        self.spends[spend].amount = 0;
        (winner == 0).then_some(())?;
        self.spends[spend].amount = price;
        self.of(&hold.buyer).balance -= price;
        self.of(&provider).earned += price - price / 7;
        self.fees += price / 7;
        self.charges.push((entry, 0));
        Some(())
    }

    async fn refund(&mut self) -> Option<()> {
        let place = self.place_among(self.charges.len())?;
        let amount = self.dice.random_range(1..40);
        let (entry, earlier) = self.charges[place].clone();
        let charge = entry.charge()?;
        let by_operator = self.dice.random_bool(0.5);
        let terms = RefundTerms {
            id: EntryId::new(EntryKind::Refund, self.now_ms),
            amount: Some(micros(amount)),
            by_operator,
            earlier: micros(earlier),
            reason: String::new(),
        };
        let command = Command::refund(&entry.id, charge, terms, self.now_ms);
        assert_eq!(command.is_ok(), earlier + amount <= charge.amount.micros());
        let fee_of = |refunded: i64| charge.fee.micros() * refunded / charge.amount.micros();
        let fee = fee_of(earlier + amount) - fee_of(earlier);
        let is_allowed = by_operator || self.of(&charge.service.account()).earned >= amount - fee;
        assert_eq!(self.commit(command.ok()?).await, is_allowed);
        if !is_allowed {
            self.note("refund not covered");
            return None;
        }
        self.charges[place].1 += amount;
        self.of(&charge.buyer).balance += amount;
        self.of(&charge.service.account()).earned -= amount - fee;
        self.fees -= fee;
        self.note("refunded");
        let provider = charge.service.account();
        (self.of(&provider).earned < 0).then_some(())?;
        self.request_payout(provider).await
    }

    fn take(&mut self, payout: &Payout, sign: i64) {
        let books = self.of(&payout.account);
        *if payout.source == PayoutSource::Earned { &mut books.earned } else { &mut books.balance } -=
            sign * payout.amount.micros();
    }

    async fn request_payout(&mut self, account: Account) -> Option<()> {
        let books = *self.of(&account);
        let source = *[PayoutSource::Earned, PayoutSource::Balance].choose(&mut self.dice)?;
        let amount = if self.dice.random_bool(0.5) { books.earned.max(1) } else { self.dice.random_range(1..300) };
        let id = PayoutId::new(self.now_ms);
        let state = PayoutState::Requested;
        let rail = PayoutRail::Manual;
        let payout = Payout {
            id,
            account,
            source,
            amount: micros(amount),
            rail,
            destination: String::new(),
            state,
            reference: None,
            requested_at_ms: self.now_ms,
            valid_before_ms: 0,
            is_restored: false,
        };
        let (from_earnings, from_balance) = if source == PayoutSource::Earned { (amount, 0) } else { (0, amount) };
        let is_covered = books.earned >= from_earnings && books.balance - books.held >= from_balance;
        assert_eq!(self.commit(Command::request_payout(payout.clone(), micros(0))).await, is_covered);
        self.note(if books.earned < 0 { "in debt" } else { "payout asked" });
        is_covered.then(|| self.take(&payout, 1))?;
        self.payouts.push(payout);
        Some(())
    }

    async fn end_payout(&mut self) -> Option<()> {
        let place = self.place_among(self.payouts.len())?;
        let payout = self.payouts.swap_remove(place);
        let [pay, reject] = [PayoutState::Paid, PayoutState::Rejected]
            .map(|state| Command::advance_payout(&payout, Payout { state, ..payout.clone() }, self.now_ms).unwrap());
        let both = [pay.batch(), reject.batch()];
        let tries_to_pay = self.dice.random_bool(0.7);
        let is_paid = tries_to_pay && self.commit(pay).await;
        assert_eq!(is_paid, tries_to_pay, "a payment that was made is recorded, whatever debt has come since");
        assert_eq!(self.commit(reject).await, !is_paid);
        self.take(&payout, if is_paid { 0 } else { -1 });
        self.applied.extend(both);
        Some(())
    }

    async fn repeat_an_old_batch(&mut self) -> Option<()> {
        let batch = self.applied.choose(&mut self.dice)?.clone();
        assert!(matches!(self.rig.apply(batch).await, Outcome::Refused { op: 0, .. }));
        Some(())
    }

    async fn check(&self) {
        for (account, books) in &self.books {
            let funds = self.rig.funds(account).await;
            let earned = self.rig.count(keys::earned(account)).await;
            assert_eq!(Books { balance: funds.total().micros(), held: funds.held.micros(), earned }, *books);
        }
        assert_eq!(self.rig.count(keys::fees()).await, self.fees);
        for (place, (token, _)) in self.tokens.iter().enumerate() {
            assert_eq!(self.rig.count(keys::used(&token.id)).await, self.used(place, |_| 0));
        }
        let mut replay = Replay::new(0);
        self.rig.entries().await.iter().for_each(|entry| replay.apply(entry));
        assert_eq!(replay.unbalanced, []);
        let open = OpenReservations::of(&self.open.iter().map(|(held, _)| held.hold.clone()).collect::<Vec<_>>());
        let all_keys = [
            self.rig.store.keys(keys::Selection::Journaled).await.unwrap(),
            replay.cells.keys().filter(|key| key.space == Space::State).cloned().collect(),
        ]
        .concat();
        let snapshot = self.rig.store.snapshot(&all_keys).await.unwrap();
        assert_eq!(snapshot.holds.len(), self.open.len());
        let journaled = all_keys.iter().zip(&snapshot.values).filter(|(key, _)| key.is_journaled());
        for (key, stored) in journaled {
            assert!(replay.agrees(key, stored.as_ref(), &open), "{key:?} is {stored:?}");
        }
    }
}

async fn the_books_balance_under_lost_and_repeated_batches(rig: Rig) {
    let seed = std::env::var("MODEL_SEED").map_or(402, |seed| seed.parse().unwrap());
    rig.link.iter().for_each(|link| link.misbehave(seed));
    let mut world = World {
        rig,
        dice: StdRng::seed_from_u64(seed),
        now_ms: clock::parse("2027-01-20").unwrap(),
        books: HashMap::new(),
        fees: 0,
        tokens: Vec::new(),
        spends: Vec::new(),
        open: Vec::new(),
        charges: Vec::new(),
        payouts: Vec::new(),
        applied: Vec::new(),
        seen: HashMap::new(),
    };
    for step in 1..=STEPS {
        world.now_ms += world.dice.random_range(0..2 * HOUR_MS);
        let _ = match world.dice.random_range(0..200) {
            0..8 => world.deposit().await,
            8..16 => world.make_token().await,
            16 => world.revoke().await,
            17..90 => world.hold().await,
            90..135 => world.close().await,
            135..155 => world.refund().await,
            155..167 => {
                let account = world.account();
                world.request_payout(account).await
            }
            167..175 => world.end_payout().await,
            _ => world.repeat_an_old_batch().await,
        };
        if step % 500 == 0 {
            world.check().await;
        }
    }
    for case in [
        "held",
        "budget_exceeded",
        "insufficient_balance",
        "token_revoked",
        "refunded",
        "refund not covered",
        "payout asked",
        "in debt",
    ] {
        assert!(world.seen.contains_key(case), "the run never met `{case}`: {:?}", world.seen);
    }
    assert!(world.rig.link.is_none_or(|link| link.faults() > 100));
}
