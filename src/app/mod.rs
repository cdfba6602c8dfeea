//! The wiring: it opens the stores, builds each layer from the ones below it, starts them, and stops them in an order
//! that loses no call.

mod data;
mod secrets;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use actix_web::web::ServiceConfig;

pub use self::data::{MOVED_FILE, make_folder, open_database, open_store};
pub use self::secrets::{ADMIN_KEY_FILE, SECRET_FILE, Secrets};
use crate::actors::{Providers, Routers};
use crate::books::{Archiver, Books, Listings};
use crate::call::{Quoter, Worker, WorkerParts};
use crate::catalog::manifest::TIMEOUT_MAX_MS;
use crate::config::Settings;
use crate::database::{Database, IfOlder};
use crate::error::{Error, Result};
use crate::jobs::{JobParts, Jobs};
use crate::memory::Budget;
use crate::metrics::Metrics;
use crate::operations::{AsOperator, OperationParts, Operations, Principal};
use crate::payment::Methods;
use crate::rails::Rails;
use crate::rate_limit::RateLimit;
use crate::shutdown::Shutdown;
use crate::store::Store;
use crate::upstream::Client;
use crate::upstream::guard::Guard;
use crate::web::{Limits, Listener, Server, Site, SiteParts};
use crate::x402::challenge::Payee;
use crate::x402::receipt::SANDBOX_NETWORK;

/// Streams that still run this long into a shutdown are cut, and charged for what they delivered. Results that are
/// still being read are then saved instead.
const DRAIN: Duration = Duration::from_millis(TIMEOUT_MAX_MS as u64);
/// After the longest call: time to settle it.
const SETTLE_DRAIN: Duration = Duration::from_secs(45);
const SIGN_INS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(10).unwrap();

/// All that a replica takes from outside itself.
pub struct Setup {
    pub settings: Settings,
    pub url: String,
    pub network: &'static str,
    pub store: Store,
    pub database: Database,
    pub secrets: Secrets,
    pub rails: Rails,
    pub guard: Guard,
    /// For URLs that tenants chose, on the main thread.
    pub tenant_client: Client,
}

/// One running hub process.
pub struct Replica {
    /// On the main thread. Each thread of the server makes its own.
    pub site: Site,
    layers: Layers,
    archiver: Archiver,
    jobs: Jobs,
    server: Option<Server>,
}

/// What every thread shares, layer by layer.
#[derive(Clone)]
struct Layers {
    calls: Arc<WorkerParts>,
    operations: Arc<OperationParts>,
    web: Arc<SiteParts>,
}

impl Setup {
    /// Opens what the settings name.
    pub async fn open(settings: Settings, url: String, network: &'static str, guard: Guard) -> Result<Self> {
        let rails = Rails::new(&settings, Client::danger_unguarded())?;
        if network == SANDBOX_NETWORK && rails.moves_real_money() {
            return Err(Error::invalid(
                "The demo's money is not real, so it takes no wallet or card settings. Use `stallage serve`.",
            ));
        }
        let store = open_store(&settings)?;
        let secrets = Secrets::load(&settings)?;
        let database = open_database(&settings, IfOlder::Migrate).await?;
        Ok(Self {
            tenant_client: Client::guarded(guard.clone()),
            settings,
            url,
            network,
            store,
            database,
            secrets,
            rails,
            guard,
        })
    }
}

impl Layers {
    /// Starts the current thread's router.
    fn site(&self, tenant_client: Client) -> Site {
        let worker = Worker::start(self.calls.clone(), tenant_client.clone());
        let operations = Operations::new(self.operations.clone(), worker.clone(), tenant_client);
        Site { shared: self.web.clone(), worker, operations }
    }
}

impl Replica {
    /// Checks the stores and starts the background work. Nothing is served until [`Self::serve`].
    pub async fn start(setup: Setup) -> Result<Self> {
        let Setup { settings, url, network, store, database, secrets, rails, guard, tenant_client } = setup;
        let settings = Arc::new(settings);
        let metrics = Arc::new(Metrics::default());
        let memory = Budget::new(&settings, &metrics);
        let shutdown = Shutdown::default();
        let identity = Arc::new(secrets.establish_identity(&database, url, network).await?);

        let books = Arc::new(Books::new(store, database, &settings, metrics.clone()));
        let archiver = Archiver::start(books.clone(), identity.hub_id.clone()).await?;
        let listings = Arc::new(Listings::new(books.clone(), identity.clone(), settings.fee_bps));
        let methods = Arc::new(Methods::new(&books, &identity, &metrics, rails.wallet_sales.as_ref()));
        let quoter = Arc::new(Quoter::new(&settings, books.clone(), identity.clone(), methods.clone()));

        let calls = WorkerParts {
            books: books.clone(),
            listings: listings.clone(),
            identity: identity.clone(),
            quoter: quoter.clone(),
            methods: methods.clone(),
            hot_wallet: rails.hot_wallet.clone(),
            routers: Arc::new(Routers::new(&settings, shutdown.in_flight.clone())),
            providers: Providers::new(listings.clone(), settings.provider_concurrency.get() as usize),
            memory: memory.clone(),
            own_client: Client::danger_unguarded(),
            metrics: metrics.clone(),
            shutdown: shutdown.clone(),
        };
        let web = SiteParts {
            settings: settings.clone(),
            identity: identity.clone(),
            listings: listings.clone(),
            quoter: quoter.clone(),
            wallet_payee: rails
                .wallet_sales
                .as_ref()
                .map(|sales| Payee { asset: sales.asset.clone(), pay_to: sales.pay_to }),
            memory: memory.clone(),
            limits: Limits::new(&settings),
            running_calls: Default::default(),
            metrics: metrics.clone(),
            shutdown: shutdown.clone(),
        };
        let operations = OperationParts {
            settings: settings.clone(),
            books: books.clone(),
            listings: listings.clone(),
            identity: identity.clone(),
            quoter,
            methods: methods.clone(),
            rails,
            guard,
            memory,
            admin_key: secrets.admin_key,
            metrics: metrics.clone(),
            sign_ins: RateLimit::per_minute(SIGN_INS_PER_MINUTE, "There were too many attempts to sign in."),
        };
        let layers = Layers { calls: calls.into(), operations: operations.into(), web: web.into() };

        let site = layers.site(tenant_client.clone());
        let jobs = JobParts {
            books,
            listings,
            identity,
            methods,
            worker: site.worker.clone(),
            client: tenant_client,
            hot_wallet: layers.calls.hot_wallet.clone(),
            auto_pay_per_day: settings.auto_pay_per_day,
            metrics,
            shutdown,
        };
        Ok(Self { jobs: Jobs::start(jobs).await?, site, layers, archiver, server: None })
    }

    /// The operator, acting through the hub's own settings.
    pub fn operator(&self) -> Result<AsOperator> {
        self.site.operations.caller(Principal::Operator { actor: "start-up".into() }).grant()
    }

    pub fn serve(
        &mut self,
        listener: Listener,
        more_routes: impl Fn(&mut ServiceConfig) + Clone + Send + 'static,
    ) -> Result<()> {
        let layers = self.layers.clone();
        let new_site = move || layers.site(Client::guarded(layers.operations.guard.clone()));
        self.server = Some(Server::start(listener, self.layers.web.clone(), new_site, more_routes)?);
        Ok(())
    }

    /// Fails readiness, stops taking calls, finishes those in flight, archives them, and only then closes the stores.
    pub async fn stop(self) {
        let WorkerParts { books, listings, shutdown, .. } = &*self.layers.calls;
        shutdown.draining.cancel();
        tracing::info!(calls = shutdown.in_flight.len(), "shutting down");
        tokio::time::sleep(Duration::from_secs(self.site.settings.shutdown_delay_seconds.into())).await;
        shutdown.in_flight.close();
        let drained = async {
            shutdown.in_flight.wait().await;
            books.outbox.all_sent().await;
        };
        if tokio::time::timeout(DRAIN, drained).await.is_err() {
            shutdown.cut_streams.cancel();
            let _ = tokio::time::timeout(SETTLE_DRAIN, shutdown.in_flight.wait()).await;
        }
        if let Some(server) = self.server {
            server.stop().await;
        }
        drop(self.jobs);
        // Each step is tried whatever became of the others, since either store may be away on its own.
        let last_work = [
            books.save_undelivered().await,
            books.clear_marks().await,
            // Clearing may find results that a repeat is waiting for.
            books.save_undelivered().await,
            books.clear_marks_for_good().await,
            books.flush().await,
            listings.save_all_counts().await,
        ];
        if let Some(cause) = last_work.into_iter().find_map(Result::err) {
            tracing::warn!(%cause, "the last entries and results stay in the ledger store until a hub archives them");
        }
        self.archiver.stop().await;
        books.database.close().await;
    }

    #[cfg(test)]
    pub fn books(&self) -> Arc<Books> {
        self.layers.calls.books.clone()
    }
}
