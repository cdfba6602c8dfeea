//! Everything that leaves the hub over HTTP goes through the one client here.

mod client;
pub mod guard;
pub mod mcp;
pub mod provider;
mod reply;

pub use client::{Client, Failure, Request, Response};
pub use reply::{HttpReply, Reply, is_reserved_meta};
