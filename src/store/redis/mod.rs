//! The shared ledger store on one Redis primary.

mod address;
mod group;
mod link;
mod names;

pub use self::address::RedisAddress;
