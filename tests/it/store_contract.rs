//! What any ledger store must do with a batch.

use bytes::Bytes;
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use stallage::clock::MINUTE_MS;
use stallage::clock::now_ms;
use stallage::ledger::batch::Cell;
use stallage::ledger::counter::{Add, COUNT_MAX, Counter, Step, Tally};
use stallage::ledger::key_filter::ShortHash;
use stallage::ledger::{Batch, Key, Op, Outcome, Space};

use crate::rig::Rig;

on_both_stores!(
    a_refused_batch_writes_nothing,
    parallel_adds_stop_at_the_bound,
    counters_are_exact_up_to_their_largest_value,
    a_window_restarts_a_counter_and_closes_the_one_before,
    an_expired_value_is_absent,
    the_journal_is_gapless_and_trimmed_only_up_to_the_cursor,
    a_fenced_store_takes_nothing_until_it_is_replaced,
    a_fenced_store_reopens_with_all_that_it_held,
);

fn key(name: &str) -> Key {
    Key::new(Space::State, name)
}

fn put(key: Key, value: &'static str) -> Op {
    Op::Put(key, value.into(), 0)
}

async fn a_refused_batch_writes_nothing(rig: Rig) {
    rig.apply(Batch::of([put(key("kept"), "old")])).await;
    let writes =
        [put(key("new"), "x"), Op::Delete(key("kept")), Op::Add(Step::by(5).on(key("n"))), Op::Append("entry".into())];
    let refused = rig.apply(Batch::of(writes.into_iter().chain([Op::Absent(key("new"))]))).await;
    assert_eq!(refused, Outcome::Refused { op: 4, found: Some("x".into()) });
    let after = rig.store.read(&["new", "kept", "n"].map(key)).await.unwrap();
    assert_eq!(after.values, [None, Some("old".into()), None]);
    assert_eq!(after.seq, 0);
}

async fn parallel_adds_stop_at_the_bound(rig: Rig) {
    let outcomes =
        join_all((0..5000).map(|_| rig.apply(Batch::of([Op::Add(Step::by(3).at_most(300).on(key("n")))])))).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_applied()).count(), 100);
    assert_eq!(rig.count(key("n")).await, 300);
}

async fn counters_are_exact_up_to_their_largest_value(rig: Rig) {
    let add = |delta| rig.apply(Batch::of([Op::Add(Step::by(delta).on(key("n")))]));
    assert_eq!(add(COUNT_MAX).await, Outcome::Applied(vec![Counter::of(COUNT_MAX)]));
    assert!(!add(1).await.is_applied());
    assert_eq!(add(-1).await, Outcome::Applied(vec![Counter::of(COUNT_MAX - 1)]));
    assert_eq!(rig.count(key("n")).await, 9_007_199_254_740_990);
}

async fn a_window_restarts_a_counter_and_closes_the_one_before(rig: Rig) {
    let add = |step: Step| rig.apply(Batch::of([Op::Add(Add::new(key("day"), [Step::by(1), step, Step::by(0)]))]));
    let spend = |amount, window| Step::by(amount).in_window(window);
    let counted = |adds, tally| {
        Outcome::Applied(vec![Counter { lanes: [Tally { count: adds, window: 0 }, tally, Tally::default()] }])
    };
    assert_eq!(add(spend(10, 7).at_most(10)).await, counted(1, Tally { count: 10, window: 7 }));
    assert_eq!(add(spend(4, 8).at_most(10)).await, counted(2, Tally { count: 4, window: 8 }));
    assert_eq!(add(spend(-10, 7)).await, counted(3, Tally { count: 4, window: 8 }));
    assert!(!add(spend(1, 7).at_most(10)).await.is_applied());
    assert_eq!(rig.count(key("day")).await, 3);
}

async fn an_expired_value_is_absent(rig: Rig) {
    let [gone, kept] = ["gone", "kept"].map(|name| Key::new(Space::Timed, name));
    let binary = Bytes::from_static(&[0, 255, b'\n']);
    rig.apply(Batch::of([
        Op::Put(gone.clone(), "x".into(), now_ms() - 1000),
        Op::Put(kept.clone(), binary.clone(), now_ms() + 600_000),
    ]))
    .await;
    assert!(rig.apply(Batch::of([Op::Absent(gone), Op::Equals(kept, binary)])).await.is_applied());
}

async fn the_journal_is_gapless_and_trimmed_only_up_to_the_cursor(rig: Rig) {
    for line in ["one", "two", "three"] {
        rig.apply(Batch::of([Op::Append(line.into()), Op::Present(key("missing"))])).await;
        rig.apply(Batch::of([Op::Append(line.into())])).await;
    }
    assert!(!rig.apply(Batch::of([Op::Backlog(3)])).await.is_applied());
    rig.store.trim(1, 2).await.unwrap();
    assert!(rig.apply(Batch::of([Op::Backlog(2)])).await.is_applied());
    let chunks = rig.store.journal(2, 10).await.unwrap();
    assert_eq!(
        chunks.iter().map(|chunk| (chunk.last_seq, &chunk.lines[..])).collect::<Vec<_>>(),
        [(2, &b"two"[..]), (3, b"three")]
    );
}

async fn a_fenced_store_takes_nothing_until_it_is_replaced(rig: Rig) {
    rig.apply(Batch::of([put(key("old"), "x"), put(Key::new(Space::Holds, "open"), "x"), Op::Append("entry".into())]))
        .await;
    rig.store.fence(2).await.unwrap();
    assert!(rig.try_apply(Batch::of([put(key("late"), "x")])).await.is_err());
    rig.install(2, 40, vec![(key("new"), Cell { value: "y".into(), expires_at_ms: 0 })]).await;
    let snapshot = rig.store.snapshot(&["old", "late", "new"].map(key)).await.unwrap();
    assert_eq!((snapshot.seq, snapshot.values, snapshot.holds), (40, vec![None, None, Some("y".into())], vec![]));
    assert!(rig.lines().await.is_empty());
}

async fn a_fenced_store_reopens_with_all_that_it_held(rig: Rig) {
    rig.apply(Batch::of([put(key("old"), "x"), Op::Append("entry".into())])).await;
    rig.store.fence(2).await.unwrap();
    rig.store.reopen(2, 1).await.unwrap();
    rig.trust(0).await;
    assert_eq!(rig.get(key("old")).await, Some("x".into()));
    assert_eq!(rig.lines().await, ["entry"]);
}

#[tokio::test]
async fn the_embedded_store_keeps_what_it_acknowledged() {
    let rig = Rig::embedded().await;
    let hold = Key::new(Space::Holds, "open");
    join_all((0..50).map(|_| {
        rig.apply(Batch::of([Op::Add(Step::by(2).on(key("n"))), put(hold.clone(), "x"), Op::Append("entry".into())]))
    }))
    .await;
    let rig = rig.reopened().await;
    let snapshot = rig.store.snapshot(&[key("n")]).await.unwrap();
    assert_eq!(
        (snapshot.seq, snapshot.values, snapshot.holds),
        (50, vec![Some(Counter::of(100).bytes())], vec!["x".into()])
    );
    assert_eq!(rig.lines().await.len(), 50);
}

fn random_op(dice: &mut StdRng) -> Op {
    let space = [Space::State, Space::Holds, Space::Timed][dice.random_range(0..3)];
    let key = Key::new(space, &format!("k{}", dice.random_range(0..3)));
    let small = dice.random_range(-3..6);
    let until_ms = if space == Space::Timed { now_ms() + 600_000 } else { 0 };
    let step = |_| {
        let step = Step::by(dice.random_range(-3..6)).in_window(dice.random_range(0..3));
        [step.at_most(4), step.at_least(0), step, step, step][dice.random_range(0..5)]
    };
    let add = Add::new(key.clone(), std::array::from_fn(step)).until(until_ms);
    let traced = ShortHash([0, dice.random_range(0..2), 0, 0, 0, dice.random_range(0..200)]);
    // These minutes lie on both sides of the one at which a trace's minute wraps around.
    let at_ms = ((2 << 24) + dice.random_range(-1500..1500)) * MINUTE_MS;
    match dice.random_range(0..15) {
        12 | 13 => traced.remember(at_ms),
        14 => traced.is_new(),
        0 => Op::Absent(key),
        1 => Op::Present(key),
        2 => Op::Equals(key, small.to_string().into()),
        3 => Op::Put(key, Counter::of(small).bytes(), until_ms),
        4 => Op::Put(key, small.to_string().into(), until_ms),
        5 | 6 => Op::Delete(key),
        7 => Op::Append(small.to_string().into()),
        _ => Op::Add(add),
    }
}

/// The Lua script and its Rust twin, on the same batches, sent in groups.
#[actix::test]
async fn both_stores_give_the_same_outcomes() {
    let rigs = [Rig::embedded().await, Rig::redis().await];
    let mut dice = StdRng::seed_from_u64(402);
    for _ in 0..150 {
        let group: Vec<_> = (0..20)
            .map(|_| Batch::of((0..dice.random_range(1..6)).map(|_| random_op(&mut dice)).collect::<Vec<_>>()))
            .collect();
        let [embedded, redis] = rigs.each_ref().map(|rig| join_all(group.iter().map(|batch| rig.apply(batch.clone()))));
        assert_eq!(embedded.await, redis.await, "{group:?}");
    }
    assert_eq!(rigs[0].lines().await, rigs[1].lines().await);
}
