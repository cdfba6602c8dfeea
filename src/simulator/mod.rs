//! A simulator: the real call path and background jobs, on several replicas in one thread, with a paused clock.
//!
//! The store, the database, the providers, the facilitator and the chain are simulated, and drop, delay, repeat and
//! lose things. Every choice follows from one seed, so a seed replays exactly. After each run, `checks` compares the
//! journal with what buyers were told and with what moved outside the hub.
//!
//! `STALLAGE_SEEDS=1..1000` chooses the seeds, and `STALLAGE_SEEDS=17` replays one and prints what happened.

mod checks;
mod cluster;
mod database;
mod dice;
mod faults;
mod outside;
mod people;
mod run;
mod store;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use self::run::simulate;

const QUICK_SEEDS: Range<u64> = 0..12;

/// Each must come up in the quick seeds, or they prove less than they seem to.
const COVERED: [&str; 16] = [
    "charge by token",
    "charge by wallet",
    "charge with auto-pay",
    "top-up",
    "stream",
    "pending job",
    "repeat",
    "refund",
    "refund refused",
    "payout by hand",
    "payout in USDC",
    "budget_exceeded",
    "outcome_unknown",
    "charges on both sides of midnight",
    "the store loses data",
    "a replica is killed",
];

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("STALLAGE_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("STALLAGE_SEEDS is a seed or a range, such as 17 or 1..1000");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

#[test]
fn the_promises_hold_under_faults() {
    let seeds = chosen_seeds().unwrap_or(QUICK_SEEDS);
    let is_replay = seeds.end - seeds.start == 1;
    let mut seen: BTreeMap<&str, usize> = BTreeMap::new();
    let mut failed_seeds = Vec::new();
    for seed in seeds.clone() {
        let report = simulate(seed);
        if is_replay {
            println!("{}", report.history.join("\n"));
        }
        for broken in &report.broken_promises {
            println!("seed {seed}: {broken}");
        }
        failed_seeds.extend((!report.broken_promises.is_empty()).then_some(seed));
        for (what, count) in report.seen {
            *seen.entry(what).or_default() += count;
        }
    }
    println!("seeds {seeds:?} met {seen:#?}");
    assert!(failed_seeds.is_empty(), "these seeds broke a promise: {failed_seeds:?}");
    if seeds == QUICK_SEEDS {
        let missed: Vec<_> = COVERED.iter().filter(|what| !seen.contains_key(*what)).collect();
        assert!(missed.is_empty(), "no seed met {missed:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let seeds = chosen_seeds().unwrap_or(100..102);
    for seed in seeds {
        let first = simulate(seed).history;
        let second = simulate(seed).history;
        let difference = first.iter().zip(&second).find(|(first, second)| first != second);
        assert_eq!(difference, None, "seed {seed}");
        assert_eq!(first.len(), second.len(), "seed {seed}");
    }
}
