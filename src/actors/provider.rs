//! The provider actor: one for each provider, in the whole process. It makes the changes to each of the provider's
//! services one at a time, and owns their circuit breakers and their sessions with MCP servers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, MessageResult, WrapFuture};
use foldhash::HashMap;
use indexmap::IndexMap;
use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::breaker::Breaker;
use super::{ask, start};
use crate::books::Listings;
use crate::catalog::{Listing, Revision};
use crate::error::{Code, Error, Result};
use crate::ids::{Account, RevisionId, ServiceId};
use crate::ledger::entry::Change;
use crate::upstream::call::{McpSessions, SessionSlot};

/// Over all providers.
const MCP_SESSIONS_MAX: usize = 20_000;
const QUEUED_CHANGES_MAX: usize = 256;

/// Finds each provider's actor, and starts it on first use.
pub struct Providers {
    by_account: RwLock<HashMap<Account, Arc<ProviderHandle>>>,
    listings: Arc<Listings>,
    concurrency: usize,
    mcp_places: Arc<Semaphore>,
}

/// How calls on any thread reach a provider's actor.
pub struct ProviderHandle {
    actor: Addr<Provider>,
    /// A bulkhead: it bounds the calls in flight, so that one slow provider cannot take the whole replica.
    bulkhead: Arc<Semaphore>,
    view: Arc<View>,
}

/// What the actor shows to calls, so that one to a healthy provider need not wait for another thread. Only the actor writes it.
#[derive(Default)]
struct View {
    has_breakers: AtomicBool,
    mcp_sessions: RwLock<IndexMap<String, KeptSession>>,
}

struct KeptSession {
    slot: SessionSlot,
    _place: Option<OwnedSemaphorePermit>,
}

struct Provider {
    listings: Arc<Listings>,
    view: Arc<View>,
    mcp_places: Arc<Semaphore>,
    /// Only services whose last call failed have one.
    breakers: HashMap<ServiceId, Breaker>,
    /// The changes that wait, for each service that is being changed.
    queues: HashMap<ServiceId, VecDeque<Revise>>,
}

impl Actor for Provider {
    type Context = Context<Self>;
}

impl Providers {
    pub fn new(listings: Arc<Listings>, concurrency: usize) -> Self {
        Self {
            by_account: RwLock::default(),
            listings,
            concurrency,
            mcp_places: Semaphore::new(MCP_SESSIONS_MAX).into(),
        }
    }

    pub fn get(&self, account: &Account) -> Arc<ProviderHandle> {
        if let Some(handle) = self.by_account.read().get(account) {
            return handle.clone();
        }
        let start_actor = || {
            let view = Arc::<View>::default();
            let provider = Provider {
                listings: self.listings.clone(),
                view: view.clone(),
                mcp_places: self.mcp_places.clone(),
                breakers: HashMap::default(),
                queues: HashMap::default(),
            };
            Arc::new(ProviderHandle { actor: start(provider), bulkhead: Semaphore::new(self.concurrency).into(), view })
        };
        self.by_account.write().entry(account.clone()).or_insert_with(start_actor).clone()
    }
}

impl ProviderHandle {
    /// A place among the provider's calls in flight, if it has room and the service's breaker lets the call through.
    pub async fn enter(&self, service: &ServiceId, buyer: &Account) -> Result<OwnedSemaphorePermit> {
        if self.view.has_breakers.load(Ordering::Acquire) {
            Box::pin(ask(&self.actor, AskBreaker { service: service.clone(), buyer: buyer.clone() })).await??;
        }
        self.bulkhead.clone().try_acquire_owned().map_err(|_| {
            Error::uncharged(Code::Unavailable, "The provider has too many calls in flight. Try again shortly.")
                .retry_after_ms(1000)
        })
    }

    pub async fn report(&self, service: &ServiceId, buyer: &Account, is_down: bool) {
        if is_down || self.view.has_breakers.load(Ordering::Acquire) {
            let _ =
                Box::pin(ask(&self.actor, Report { service: service.clone(), buyer: buyer.clone(), is_down })).await;
        }
    }

    /// Changes a service, after the changes that came before. `edit` is given a copy of the current revision.
    pub async fn revise(
        &self,
        service: ServiceId,
        edit: impl FnOnce(&mut Revision) -> Result<Edited> + Send + 'static,
    ) -> Result<Arc<Listing>> {
        let (done, outcome) = oneshot::channel();
        self.actor.do_send(Revise { service, edit: Box::new(edit), done });
        outcome.await.map_err(Error::internal)?
    }
}

impl McpSessions for ProviderHandle {
    async fn slot(&self, key: &str) -> SessionSlot {
        if let Some(kept) = self.view.mcp_sessions.read().get(key) {
            return kept.slot.clone();
        }
        ask(&self.actor, KeepSession { key: key.into() }).await.unwrap_or_default()
    }

    async fn forget(&self, key: &str, slot: SessionSlot) {
        let _ = ask(&self.actor, ForgetSession { key: key.into(), slot }).await;
    }
}

#[derive(Message)]
#[rtype(result = "Result<()>")]
struct AskBreaker {
    service: ServiceId,
    buyer: Account,
}

impl Handler<AskBreaker> for Provider {
    type Result = Result<()>;

    fn handle(&mut self, AskBreaker { service, buyer }: AskBreaker, _: &mut Context<Self>) -> Self::Result {
        self.breakers.get_mut(&service).map_or(Ok(()), |breaker| breaker.admit(&buyer, self.listings.now_ms()))
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Report {
    service: ServiceId,
    buyer: Account,
    is_down: bool,
}

impl Handler<Report> for Provider {
    type Result = ();

    fn handle(&mut self, Report { service, buyer, is_down }: Report, _: &mut Context<Self>) {
        if !is_down {
            return self.end_breaker(&service);
        }
        let breaker = self.breakers.entry(service).or_insert_with(|| Breaker::new(buyer.clone()));
        breaker.count_failure(&buyer, self.listings.now_ms());
        self.view.has_breakers.store(true, Ordering::Release);
    }
}

#[derive(Message)]
#[rtype(result = "SessionSlot")]
struct KeepSession {
    key: String,
}

impl Handler<KeepSession> for Provider {
    type Result = MessageResult<KeepSession>;

    fn handle(&mut self, KeepSession { key }: KeepSession, _: &mut Context<Self>) -> Self::Result {
        let mut sessions = self.view.mcp_sessions.write();
        // When the replica is full, the provider gives up its own oldest session.
        if self.mcp_places.available_permits() == 0 && !sessions.contains_key(&key) {
            sessions.shift_remove_index(0);
        }
        let new =
            || KeptSession { slot: SessionSlot::default(), _place: self.mcp_places.clone().try_acquire_owned().ok() };
        MessageResult(sessions.entry(key).or_insert_with(new).slot.clone())
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct ForgetSession {
    key: String,
    slot: SessionSlot,
}

impl Handler<ForgetSession> for Provider {
    type Result = ();

    fn handle(&mut self, ForgetSession { key, slot }: ForgetSession, _: &mut Context<Self>) {
        let mut sessions = self.view.mcp_sessions.write();
        if sessions.get(&key).is_some_and(|kept| Arc::ptr_eq(&kept.slot, &slot)) {
            sessions.shift_remove(&key);
        }
    }
}

/// What an edit did to a revision, with the line for the log of changes.
pub enum Edited {
    Nothing,
    OnlyPauses(Change),
    More(Change),
}

type Edit = Box<dyn FnOnce(&mut Revision) -> Result<Edited> + Send>;

#[derive(Message)]
#[rtype(result = "()")]
struct Revise {
    service: ServiceId,
    edit: Edit,
    done: oneshot::Sender<Result<Arc<Listing>>>,
}

impl Handler<Revise> for Provider {
    type Result = ();

    fn handle(&mut self, revise: Revise, context: &mut Context<Self>) {
        match self.queues.get_mut(&revise.service) {
            None => {
                self.queues.insert(revise.service.clone(), VecDeque::new());
                self.begin(revise, context);
            }
            Some(queue) if queue.len() < QUEUED_CHANGES_MAX => queue.push_back(revise),
            Some(_) => {
                let message = format!("{QUEUED_CHANGES_MAX} changes to this service are waiting. Try again shortly.");
                let _ = revise.done.send(Err(Error::new(Code::RateLimited, message).retry_after_ms(1000)));
            }
        }
    }
}

impl Provider {
    fn end_breaker(&mut self, service: &ServiceId) {
        self.breakers.remove(service);
        self.view.has_breakers.store(!self.breakers.is_empty(), Ordering::Release);
    }

    /// Makes one change, and then the next one that waits for the same service.
    fn begin(&mut self, Revise { service, edit, done }: Revise, context: &mut Context<Self>) {
        let change = apply(self.listings.clone(), service.clone(), edit).into_actor(self);
        context.spawn(change.map(move |outcome, provider, context| {
            // A new version may have mended what was failing.
            if matches!(outcome, Ok(Applied { is_changed: true, .. })) {
                provider.end_breaker(&service);
            }
            let _ = done.send(outcome.map(|applied| applied.listing));
            match provider.queues.get_mut(&service).and_then(VecDeque::pop_front) {
                Some(next) => provider.begin(next, context),
                None => drop(provider.queues.remove(&service)),
            }
        }));
    }
}

struct Applied {
    listing: Arc<Listing>,
    is_changed: bool,
}

async fn apply(listings: Arc<Listings>, service: ServiceId, edit: Edit) -> Result<Applied> {
    let current = listings.current(&service).await?;
    let now_ms = listings.now_ms();
    let mut revision = current.as_ref().map(|listing| listing.revision.clone()).unwrap_or_default();
    revision.service = service.clone();
    revision.price_changes = Vec::new();
    let (next, change) = match edit(&mut revision)? {
        Edited::Nothing => {
            return Ok(Applied {
                listing: current.ok_or_else(|| Error::not_found("service", &service))?,
                is_changed: false,
            });
        }
        Edited::OnlyPauses(change) => {
            let pauses = revision.pauses();
            (revision.with_pauses(pauses, now_ms), change)
        }
        Edited::More(change) => {
            (Revision { id: RevisionId::new(now_ms), number: revision.number + 1, at_ms: now_ms, ..revision }, change)
        }
    };
    Ok(Applied { listing: listings.replace(current.as_deref(), next, change).await?, is_changed: true })
}
