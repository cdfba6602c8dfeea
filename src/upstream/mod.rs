//! Everything that leaves the hub over HTTP goes through the one client here.

pub mod call;
mod client;
pub mod guard;
pub mod mcp;
mod reply;

#[cfg(test)]
pub use client::SimulatedNetwork;
pub use client::{Client, Failure, REPLY_MAX_BYTES, Request, Response};
pub use reply::{HttpReply, Reply, is_reserved_meta};
