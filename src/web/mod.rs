//! The hub's HTTP surface. Each part translates a protocol to and from the actors and operations, and holds no rules.

mod api;
mod console;
mod discovery;
mod health;
pub mod mcp;
mod oauth;
mod proxy;
mod request;
mod response;
mod server;
mod wallet;

pub use server::{Listener, Server};
