//! The one call path. MCP, `/proxy` and the console all hand a [`Call`] to a [`Worker`], which runs `serve::serve`.

mod admission;
mod auto_pay;
mod context;
mod ending;
mod expiry;
mod fitting;
mod invoke;
mod metering;
mod pending;
mod prepare;
mod quote;
mod repeat;
mod retry;
mod sale;
mod serve;
mod settlement;
mod stream;
mod test_call;
mod top_up;
mod types;
mod verdict;
mod worker;

pub use self::context::WorkerParts;
pub use self::prepare::prepare;
pub use self::quote::{ComingPrice, Quote, Quoter, unknown_service};
pub use self::repeat::read_again;
pub use self::settlement::is_unknown_settlement;
pub use self::test_call::TestCall;
pub use self::top_up::{TopUp, ToppedUp};
pub use self::types::{Answer, Call, Failed, HungUp, Pending, Served, Streaming};
pub use self::worker::Worker;
