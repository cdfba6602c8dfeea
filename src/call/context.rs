//! What the call path works with, on one worker thread.

use std::ops::Deref;
use std::sync::Arc;

use actix::Addr;

use super::quote::Quoter;
use crate::actors::{Providers, Route, Router, Routers, SessionAddress, ask};
use crate::books::{Books, Holds, Listings};
use crate::error::Result;
use crate::identity::Identity;
use crate::ids::{Account, ServiceId};
use crate::memory::Budget;
use crate::metrics::Metrics;
use crate::payment::Methods;
use crate::rails::HotWallet;
use crate::shutdown::Shutdown;
use crate::upstream::Client;

/// The part that every thread of a replica shares.
pub struct WorkerParts {
    pub books: Arc<Books>,
    pub listings: Arc<Listings>,
    pub identity: Arc<Identity>,
    pub quoter: Arc<Quoter>,
    pub methods: Arc<Methods>,
    pub hot_wallet: Option<HotWallet>,
    pub routers: Arc<Routers>,
    pub providers: Providers,
    /// It has no address guard, and is used only to call the hub's own `/healthz`.
    pub own_client: Client,
    pub memory: Arc<Budget>,
    pub metrics: Arc<Metrics>,
    pub shutdown: Shutdown,
}

pub(super) struct WorkerContext {
    shared: Arc<WorkerParts>,
    pub router: Addr<Router>,
    pub holds: Holds,
    /// For providers' URLs.
    pub client: Client,
}

impl Deref for WorkerContext {
    type Target = WorkerParts;

    fn deref(&self) -> &WorkerParts {
        &self.shared
    }
}

impl WorkerContext {
    /// Starts this thread's router.
    pub fn start(shared: Arc<WorkerParts>, client: Client) -> Self {
        let holds = Holds::new(shared.books.clone());
        Self { router: shared.routers.start(holds.clone()), shared, holds, client }
    }

    pub fn now_ms(&self) -> i64 {
        self.books.now_ms()
    }

    /// The buyer's session. With a service, the call counts against that service's rate.
    pub async fn session(&self, buyer: Account, service: Option<ServiceId>) -> Result<SessionAddress> {
        ask(&self.router, Route { buyer, service }).await?
    }
}
