//! Webhooks: the archived journal is turned into events, and each event is delivered at least once.

mod announce;
mod send;

pub use self::announce::Announcer;
pub use self::send::Sender;
