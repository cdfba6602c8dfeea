//! The hub's HTTP surface. Each part translates a protocol to and from the call path and the operations, and holds no rules.

mod api;
mod connection;
mod console;
mod discovery;
mod health;
mod limits;
mod llm;
pub mod mcp;
mod oauth;
mod paced;
mod proxy;
mod request;
mod response;
mod server;
mod site;
mod wallet;

pub use self::limits::Limits;
pub use self::server::{Listener, Server};
pub use self::site::{Site, SiteParts};
