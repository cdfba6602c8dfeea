//! Tests of the library, in one binary. The ledger's run on the embedded store and on a real Redis.
#![cfg(test)]

/// Runs each `async fn(Rig)` once on each store.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod embedded {
            $(#[actix::test] async fn $test() { super::$test(crate::rig::Rig::embedded().await).await })*
        }

        mod redis {
            $(#[actix::test] async fn $test() { super::$test(crate::rig::Rig::redis().await).await })*
        }
    };
}

mod address_guard;
mod ledger;
mod lossy_link;
mod model;
mod parsers;
mod payer;
mod rig;
mod store_contract;
