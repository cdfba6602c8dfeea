//! The actors that own work and local state, and the process-wide state that they share. The store owns the truth.

pub mod audit;
pub mod background;
pub mod books;
mod breaker;
pub mod call;
mod desk;
pub mod hub;
mod identity;
pub mod limits;
pub mod metrics;
mod provider;
mod router;
mod session;

pub use hub::Hub;
pub use router::Worker;
