//! The rules of money, with no I/O. A command becomes a [`Batch`] of guards and writes, which a store applies whole
//! or not at all. Time is always an argument.

pub mod abandoned;
pub mod allowance;
pub mod batch;
pub mod command;
pub mod counter;
pub mod delivery;
pub mod entry;
pub mod funds;
pub mod hold;
pub mod idempotency;
pub mod intent;
pub mod key_filter;
pub mod keys;
pub mod order;
pub mod payout;
mod postings;
pub mod refund;
pub mod replay;
pub mod retirement;
pub mod token;

pub use batch::{Batch, Op, Outcome};
pub use entry::{Charge, Entry, Event};
pub use hold::Hold;
pub use keys::{Key, Space};
pub use token::Token;

pub use crate::json::{decode, encode};
