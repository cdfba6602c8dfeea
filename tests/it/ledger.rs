//! The ledger's rules on a store, with time as an argument.

use std::sync::Arc;

use stallage::clock::{self, DAY_MS};
use stallage::error::{Code, Error};
use stallage::ids::{Account, EntryId, EntryKind};
use stallage::ledger::command::{Command, Recorded};
use stallage::ledger::entry::{Source, Transfer};
use stallage::ledger::funds::Funds;
use stallage::ledger::order::{Held, Opening, Order, Refusal};
use stallage::ledger::token::{Ancestry, Lineage};
use stallage::ledger::{Charge, Entry, Event, Outcome, Token, keys};
use stallage::money::Amount;

use crate::rig::Rig;

on_both_stores!(
    a_new_day_starts_from_zero_and_an_old_hold_closes_against_the_old_one,
    exactly_one_of_capture_release_and_expiry_wins
);

pub fn micros(micros: i64) -> Amount {
    Amount::from_micros(micros)
}

pub fn deposit(id: EntryId, account: &Account, amount: i64, now_ms: i64) -> Command {
    let transfer = Transfer {
        account: account.clone(),
        amount: micros(amount),
        source: Source::Operator,
        reference: String::new(),
        wallet: None,
    };
    Command::unique(Entry::new(id, now_ms, Event::Deposit(transfer)))
}

pub async fn commit(rig: &Rig, command: &Command) -> Result<Recorded, Error> {
    command.conclude(&rig.apply(command.batch()).await)
}

pub async fn hold(rig: &Rig, ancestry: &Ancestry, amount: i64, now_ms: i64) -> Result<Held, Code> {
    let buyer = ancestry[0].account.clone();
    let token = Some(ancestry[0].id.clone());
    let version = rig.get(keys::lineage_version(&buyer)).await;
    let lineage = Lineage { ancestry: ancestry.into(), is_stopped: false, version };
    let order =
        Order { id: EntryId::new(EntryKind::Charge, now_ms), buyer, token, amount: micros(amount), ..Order::default() };
    let (opening, batch) = Opening::new(&order, &lineage, now_ms).map_err(|refusal| refusal.code)?;
    let outcome = rig.apply(batch).await;
    opening
        .conclude(outcome)
        .map_err(|refusal| if let Refusal::Denied(error) = refusal { error.code } else { panic!("{refusal:?}") })
}

pub struct Price {
    pub amount: i64,
    pub fee: i64,
}

pub fn charge(held: &Held, ancestry: &Ancestry, provider: &str, price: Price, now_ms: i64) -> Entry {
    let charge = Charge {
        buyer: held.hold.buyer.clone(),
        tokens: ancestry.iter().map(|token| token.id.clone()).collect(),
        service: format!("{provider}_api").as_str().into(),
        amount: micros(price.amount),
        fee: micros(price.fee),
        held_at_ms: held.held_at_ms,
        ..Charge::default()
    };
    Entry::new(held.hold.id.clone(), now_ms, Event::Charge(Box::new(charge)))
}

async fn funded_token(rig: &Rig, per_day: i64) -> [Arc<Token>; 1] {
    let account = Account::from("buyer");
    let limit = micros(1000);
    commit(rig, &deposit("dep_1".into(), &account, 1000, 0)).await.unwrap();
    [Token {
        id: "tok_1".into(),
        account,
        limit,
        per_call: limit,
        per_day: Some(micros(per_day)),
        expires_at_ms: i64::MAX,
        ..Token::default()
    }
    .into()]
}

async fn a_new_day_starts_from_zero_and_an_old_hold_closes_against_the_old_one(rig: Rig) {
    let token = funded_token(&rig, 30).await;
    let midnight = clock::parse("2027-03-01").unwrap();
    let captured = hold(&rig, &token, 20, midnight - 2).await.unwrap();
    let released = hold(&rig, &token, 10, midnight - 2).await.unwrap();
    assert_eq!(hold(&rig, &token, 1, midnight - 1).await.unwrap_err(), Code::BudgetExceeded);

    assert_eq!(hold(&rig, &token, 25, midnight).await.unwrap().remaining, Some(micros(5)));
    rig.apply(captured.hold.capture(&charge(&captured, &token, "seller", Price { amount: 15, fee: 0 }, midnight + 1)))
        .await;
    rig.apply(released.hold.expire(midnight + 1).unwrap()).await;
    assert_eq!(hold(&rig, &token, 6, midnight + 2).await.unwrap_err(), Code::BudgetExceeded);
    assert!(hold(&rig, &token, 5, midnight + DAY_MS - 1).await.is_ok());
    assert_eq!(rig.count(keys::used(&token[0].id)).await, 15 + 25 + 5);
}

#[tokio::test]
async fn a_hold_that_midnight_overtakes_is_tried_again() {
    let rig = Rig::embedded().await;
    let midnight = 20_830 * DAY_MS;
    let token =
        Token { per_day: Some(micros(30)), expires_at_ms: i64::MAX, ..(*funded_token(&rig, 1000).await[0]).clone() };
    let lineage = Lineage { ancestry: [token.into()].into(), ..Lineage::default() };
    hold(&rig, &lineage.ancestry, 1, midnight).await.unwrap();
    let buyer = lineage.ancestry[0].account.clone();
    let token = Some(lineage.ancestry[0].id.clone());
    let order =
        Order { id: EntryId::new(EntryKind::Charge, midnight), buyer, token, amount: micros(1), ..Order::default() };
    let (late, batch) = Opening::new(&order, &lineage, midnight - 1).unwrap();
    let outcome = rig.apply(batch).await;
    assert!(matches!(late.conclude(outcome), Err(Refusal::StaleWindow)));
}

async fn exactly_one_of_capture_release_and_expiry_wins(rig: Rig) {
    let token = funded_token(&rig, 1000).await;
    for winner in 0..3 {
        let held = hold(&rig, &token, 10, DAY_MS).await.unwrap();
        let hold = &held.hold;
        let cause = Error::invalid("failed");
        let mut endings = [
            hold.capture(&charge(&held, &token, "seller", Price { amount: 10, fee: 1 }, DAY_MS)),
            hold.release(&cause, DAY_MS),
            hold.expire(DAY_MS).unwrap(),
        ];
        endings.rotate_left(winner);
        let outcomes = futures_util::future::join_all(endings.map(|batch| rig.apply(batch))).await;
        assert!(
            matches!(outcomes[..], [Outcome::Applied(_), Outcome::Refused { .. }, Outcome::Refused { .. }]),
            "{outcomes:?}"
        );
    }
    assert_eq!(rig.funds(&token[0].account).await, Funds { free: micros(990), held: micros(0) });
    assert_eq!([rig.count(keys::earned(&"seller".into())).await, rig.count(keys::fees()).await], [9, 1]);
}
