//! What a handler works with. It reaches money and records only through the call path and the operations.

use std::ops::Deref;
use std::sync::Arc;

use super::limits::Limits;
use super::mcp::cancelling::RunningCalls;
use crate::auth::pay_token::Claims;
use crate::books::Listings;
use crate::call::{Quoter, Worker};
use crate::catalog::Catalog;
use crate::config::Settings;
use crate::error::Result;
use crate::identity::Identity;
use crate::memory::Budget;
use crate::metrics::Metrics;
use crate::operations::Operations;
use crate::shutdown::Shutdown;
use crate::x402::challenge::Payee;

/// The part that every thread of a replica shares.
pub struct SiteParts {
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub listings: Arc<Listings>,
    pub quoter: Arc<Quoter>,
    /// Where wallets pay, if the hub takes them.
    pub wallet_payee: Option<Payee>,
    pub limits: Limits,
    pub running_calls: RunningCalls,
    pub memory: Arc<Budget>,
    pub metrics: Arc<Metrics>,
    pub shutdown: Shutdown,
}

pub struct Site {
    pub shared: Arc<SiteParts>,
    pub worker: Worker,
    pub operations: Operations,
}

impl Deref for Site {
    type Target = SiteParts;

    fn deref(&self) -> &SiteParts {
        &self.shared
    }
}

impl SiteParts {
    pub fn url(&self) -> &str {
        self.identity.url()
    }

    pub fn now_ms(&self) -> i64 {
        self.listings.now_ms()
    }

    pub fn catalog(&self) -> &Catalog {
        &self.listings.catalog
    }

    pub fn verify_jwt(&self, jwt: &str) -> Result<Claims> {
        self.identity.verify_jwt(jwt, self.now_ms())
    }

    /// What x402 v1 calls the chain that wallets pay on.
    pub fn v1_network(&self) -> Option<&'static str> {
        self.wallet_payee.as_ref()?.asset.v1_network()
    }
}
