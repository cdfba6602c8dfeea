//! The replicas. Each is the real `Replica` on a task set of its own, so that it can be killed at any instant.

use std::cell::RefCell;
use std::future::poll_fn;
use std::net::{IpAddr, Ipv4Addr};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, LocalSet};

use super::database::{DatabaseAddress, DatabaseServer};
use super::dice;
use super::outside::chain::CHAIN_ID;
use super::outside::{FACILITATOR_URL, NODE_URL, Outside};
use super::store::{Servers, StoreAddress};
use super::world::{Wire, World};
use crate::app::{Replica, Secrets, Setup};
use crate::books::Books;
use crate::call::Worker;
use crate::clock::simulated;
use crate::config::{Settings, Sources};
use crate::database::Database;
use crate::operations::Operations;
use crate::rails::Rails;
use crate::store::Store;
use crate::store::shared::Shared;
use crate::upstream::guard::Guard;

pub const PAY_TO: alloy_primitives::Address = alloy_primitives::Address::repeat_byte(0x55);

/// What a request can reach on a replica.
#[derive(Clone)]
pub struct Hub {
    pub worker: Worker,
    pub operations: Operations,
    pub books: Arc<Books>,
}

type Request = Box<dyn FnOnce(Hub) -> LocalBoxFuture<'static, ()>>;

/// A machine, on which one replica after another runs.
pub struct Machine {
    pub to_store: Arc<Wire>,
    pub to_database: Arc<Wire>,
    to_outside: Arc<Wire>,
    clock_error_ms: i64,
    /// Nothing while no replica here takes requests.
    requests: RefCell<Option<mpsc::UnboundedSender<Request>>>,
    process: RefCell<Option<JoinHandle<()>>>,
}

pub struct Cluster {
    pub world: Arc<World>,
    pub store: Arc<Servers>,
    pub outside: Arc<Outside>,
    pub machines: Vec<Rc<Machine>>,
    database: Arc<DatabaseServer>,
    payout_delay_s: u32,
}

impl Cluster {
    /// Each seed has its own mix of faults, so that the frequent ones do not always mask the rare ones.
    pub fn new(world: &Arc<World>) -> Self {
        let store_loss = dice::one_of([0.0, 0.002, 0.01, 0.03]);
        let database_loss = dice::one_of([0.0, 0.002, 0.01]);
        let outside_loss = dice::one_of([0.0, 0.02, 0.08]);
        let machine = |_| Machine {
            to_store: Wire::new(world.clone(), store_loss),
            to_database: Wire::new(world.clone(), database_loss),
            to_outside: Wire::new(world.clone(), outside_loss),
            clock_error_ms: dice::between(-30_000..30_000),
            requests: RefCell::default(),
            process: RefCell::default(),
        };
        Self {
            machines: (0..dice::between(2..4)).map(machine).map(Rc::new).collect(),
            store: Servers::new(world.clone(), dice::between(-2000..2000)),
            outside: Outside::new(world),
            database: DatabaseServer::new(),
            payout_delay_s: dice::one_of([0, 15]),
            world: world.clone(),
        }
    }

    fn settings(&self) -> Settings {
        let mut sources = Sources::default();
        sources.set("secret", "a secret that is only for the simulator");
        sources.set("admin_key", "an admin key that is only for the simulator");
        // The rate limiter reads the real clock, so it must never decide anything.
        sources.set("rate_limit", "1000000");
        sources.set("fee_bps", "700");
        sources.set("x402_network", format!("eip155:{CHAIN_ID}"));
        sources.set("x402_facilitator_url", FACILITATOR_URL);
        sources.set("x402_rpc_url", NODE_URL);
        sources.set("x402_pay_to", PAY_TO.to_string());
        sources.set("x402_wallet_key", "11".repeat(32));
        sources.set("auto_pay_markup_bps", "1000");
        sources.set("payout_minimum", "0.000001");
        sources.set("payout_delay_seconds", self.payout_delay_s.to_string());
        Settings::load(&sources).unwrap()
    }

    fn setup(&self, machine: &Machine) -> Setup {
        let settings = self.settings();
        let client = self.outside.client(machine.to_outside.clone());
        let store = StoreAddress { servers: self.store.clone(), wire: machine.to_store.clone() };
        let loopback = IpAddr::from(Ipv4Addr::LOCALHOST);
        Setup {
            url: "https://hub.test".into(),
            network: crate::x402::receipt::MAIN_NETWORK,
            store: Store::Shared(Shared::new(Box::new(store)).into()),
            database: Database::new(DatabaseAddress {
                server: self.database.clone(),
                wire: machine.to_database.clone(),
            }),
            secrets: Secrets::load(&settings).unwrap(),
            rails: Rails::new(&settings, client.clone()).unwrap(),
            guard: Guard::with_lookup(
                &[loopback.into()],
                Arc::new(move |_| Box::pin(async move { Ok(vec![loopback]) })),
            ),
            tenant_client: client,
            settings,
        }
    }

    /// Returns once the replica takes requests. One that refuses to start is started again, as Kubernetes would.
    pub async fn start(&self, machine: &Machine) {
        loop {
            let (ready, is_ready) = oneshot::channel();
            let process = with_clock(self.world.clone(), machine.clock_error_ms, serve(self.setup(machine), ready));
            machine.process.replace(Some(tokio::task::spawn_local(process)));
            match is_ready.await.unwrap() {
                Ok(requests) => return drop(machine.requests.replace(Some(requests))),
                Err(cause) => self.world.log(format_args!("a replica did not start: {cause}")),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Sends a request to any replica that is up. Nothing if that one dies before it answers.
    pub async fn send<T: 'static>(&self, work: impl AsyncFnOnce(Hub) -> T + 'static) -> Option<T> {
        let up: Vec<_> = self.machines.iter().filter_map(|machine| machine.requests.borrow().clone()).collect();
        let (mut answer, answered) = oneshot::channel();
        let request: Request = Box::new(move |hub| {
            Box::pin(async move {
                // As in an HTTP server, a request is dropped when its client leaves.
                let result = tokio::select! {
                    biased;
                    result = work(hub) => result,
                    () = answer.closed() => return,
                };
                drop(answer.send(result));
            })
        });
        dice::pick(&up)?.send(request).ok()?;
        drop(up);
        answered.await.ok()
    }
}

impl Machine {
    pub fn kill(&self) {
        self.requests.take();
        self.process.take().inspect(|process| process.abort());
    }

    /// As on SIGTERM.
    pub async fn stop(&self) {
        self.requests.take();
        let process = self.process.take();
        process.expect("a replica is running").await.unwrap();
    }
}

/// One replica's life. It shuts down when its queue of requests is closed.
async fn serve(setup: Setup, ready: oneshot::Sender<crate::error::Result<mpsc::UnboundedSender<Request>>>) {
    let replica = match Replica::start(setup).await {
        Ok(replica) => replica,
        Err(refusal) => return drop(ready.send(Err(refusal))),
    };
    let site = &replica.site;
    let hub = Hub { worker: site.worker.clone(), operations: site.operations.clone(), books: replica.books() };
    let (requests, mut queue) = mpsc::unbounded_channel::<Request>();
    drop(ready.send(Ok(requests)));
    while let Some(request) = queue.recv().await {
        tokio::task::spawn_local(request(hub.clone()));
    }
    replica.stop().await;
}

/// Runs `main`, and every task that it starts, by a machine's own clock. They all end with it.
async fn with_clock(world: Arc<World>, clock_error_ms: i64, main: impl Future<Output = ()>) {
    let tasks = LocalSet::new();
    let mut process = pin!(tasks.run_until(main));
    poll_fn(|context| {
        let outer = simulated::replace(Some(world.clock(clock_error_ms)));
        let polled = process.as_mut().poll(context);
        simulated::replace(outer);
        polled
    })
    .await;
}
