//! Stallage: a self-hosted marketplace hub where AI agents buy priced APIs over MCP and x402.
//!
//! The modules are listed from the outside in, in groups. Each imports only from its own group or those below, with no
//! circle. `docs/concepts/architecture.md` follows one call through them, and says where to add a route, a way to pay,
//! a meter or a table.

// The program.
pub mod cli;
pub mod demo;
#[cfg(test)]
mod simulator;

// Wiring.
pub mod app;

// HTTP: MCP, `/proxy`, REST and the console.
pub mod web;

// What the hub does: one paid call, everything else that can be asked of it, and its background work.
pub mod call;
pub mod jobs;
pub mod operations;

// What those work with.
pub mod actors;
pub mod books;
pub mod payment;

// I/O.
pub mod database;
pub mod rails;
pub mod store;
pub mod upstream;
pub mod usage;

// Rules, with no I/O.
pub mod auth;
pub mod catalog;
pub mod identity;
pub mod ledger;
pub mod x402;

// Small things that any module may use.
pub mod clock;
pub mod config;
pub mod digest;
pub mod document;
pub mod error;
pub mod fair_share;
pub mod ids;
pub mod json;
pub mod memory;
pub mod metrics;
pub mod money;
mod random;
pub mod rate_limit;
pub mod shutdown;
mod text;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(402);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
