//! The router: one for each worker thread. It admits calls within the replica's capacity and rate limits, and sends
//! each to its buyer's session.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::session::{AwaitEnd, Session};
use super::{ask, start};
use crate::books::Holds;
use crate::config::Settings;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, EntryId, ServiceId};
use crate::rate_limit::RateLimit;

const STOP_IDLE_SESSIONS_EVERY: Duration = Duration::from_secs(30);
/// Past this many sessions, idle ones are stopped without waiting for the timer.
const SESSIONS_MAX: usize = 150_000;
const CALLS_IN_FLIGHT_MAX: usize = 16_384;
const FILES_WANTED: u64 = 1 << 17;
const SERVICE_RATE_FACTOR: NonZeroU32 = NonZeroU32::new(50).unwrap();
const PROMPT_REFUSALS_PER_SECOND: NonZeroU32 = NonZeroU32::new(200).unwrap();

/// A call keeps its session running by holding this.
pub type SessionAddress = Arc<Addr<Session>>;

/// All the routers of this replica. Its limits are for the whole replica, so the routers draw on the same ones.
pub struct Routers {
    started: Mutex<Vec<Addr<Router>>>,
    in_flight: TaskTracker,
    /// Each call takes two sockets, so this is lower where the system allows few open files.
    in_flight_max: usize,
    per_account: RateLimit<Account>,
    per_service: RateLimit<ServiceId>,
    /// An account's calls that were refused. Past this rate, its refusals are slowed.
    refusals: RateLimit<Account>,
}

pub struct Router {
    replica: Arc<Routers>,
    holds: Holds,
    sessions: HashMap<Account, SessionEntry>,
}

struct SessionEntry {
    address: SessionAddress,
    /// Since idle sessions were last stopped.
    was_used: bool,
}

impl Routers {
    pub fn new(settings: &Settings, in_flight: TaskTracker) -> Self {
        let per_account = settings.rate_limit;
        let per_service = settings.service_rate_limit.unwrap_or(per_account.saturating_mul(SERVICE_RATE_FACTOR));
        let files = rlimit::increase_nofile_limit(FILES_WANTED).unwrap_or(FILES_WANTED) as usize;
        Self {
            started: Mutex::default(),
            in_flight,
            in_flight_max: CALLS_IN_FLIGHT_MAX.min(files * 2 / 5),
            per_account: RateLimit::per_second(
                per_account,
                format!("The account may make {per_account} calls a second."),
            ),
            per_service: RateLimit::per_second(per_service, format!("The service takes {per_service} calls a second.")),
            refusals: RateLimit::per_second(PROMPT_REFUSALS_PER_SECOND, ""),
        }
    }

    /// Starts a router on the current thread.
    pub fn start(self: &Arc<Self>, holds: Holds) -> Addr<Router> {
        let router = start(Router { replica: self.clone(), holds, sessions: HashMap::default() });
        self.started.lock().push(router.clone());
        router
    }

    /// Resolves when the call that works on the hold ends. Nothing if no call on this replica does.
    pub async fn end_of(&self, buyer: &Account, hold: &EntryId) -> Option<oneshot::Receiver<()>> {
        let routers = self.started.lock().clone();
        for router in routers {
            if let Ok(Some(session)) = ask(&router, FindSession { buyer: buyer.clone() }).await
                && let Ok(Some(end)) = ask(&session, AwaitEnd { hold: hold.clone() }).await
            {
                return Some(end);
            }
        }
        None
    }
}

impl Actor for Router {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(STOP_IDLE_SESSIONS_EVERY, |router, _| router.stop_idle_sessions());
    }
}

impl Router {
    /// An actor stops once nothing holds its address.
    fn stop_idle_sessions(&mut self) {
        self.sessions.retain(|_, entry| std::mem::take(&mut entry.was_used) || Arc::strong_count(&entry.address) > 1);
    }

    fn check_capacity(&self) -> Result<()> {
        let Routers { in_flight, in_flight_max, .. } = &*self.replica;
        let cause = if in_flight.is_closed() {
            "This replica is shutting down."
        } else if in_flight.len() >= *in_flight_max {
            "The hub has too many calls in flight."
        } else {
            return Ok(());
        };
        Err(Error::uncharged(Code::Unavailable, format!("{cause} Try again shortly.")).retry_after_ms(500))
    }
}

/// Asks for a place among the calls in flight.
#[derive(Message)]
#[rtype(result = "Result<Ticket, Refused>")]
pub struct Admit {
    /// The account whose rate of calls it counts against.
    pub account: Option<Account>,
}

/// A place among the calls in flight, until it is dropped.
pub struct Ticket {
    _place: TaskTrackerToken,
}

pub struct Refused {
    pub error: Error,
    /// The account is retrying faster than it can be refused without slowing the others.
    pub is_flood: bool,
}

impl Handler<Admit> for Router {
    type Result = Result<Ticket, Refused>;

    fn handle(&mut self, Admit { account }: Admit, _: &mut Context<Self>) -> Self::Result {
        let replica = &*self.replica;
        let within_rate = || account.as_ref().map_or(Ok(()), |account| replica.per_account.check(account));
        match self.check_capacity().and_then(|()| within_rate()) {
            Ok(()) => Ok(Ticket { _place: replica.in_flight.token() }),
            Err(error) => Err(Refused {
                error,
                is_flood: account.is_some_and(|account| replica.refusals.check(&account).is_err()),
            }),
        }
    }
}

/// Asks for the buyer's session, which is started if need be.
#[derive(Message)]
#[rtype(result = "Result<SessionAddress>")]
pub struct Route {
    pub buyer: Account,
    /// The service whose rate of calls it counts against.
    pub service: Option<ServiceId>,
}

impl Handler<Route> for Router {
    type Result = Result<SessionAddress>;

    fn handle(&mut self, Route { buyer, service }: Route, _: &mut Context<Self>) -> Self::Result {
        if let Some(service) = &service {
            self.replica.per_service.check(service)?;
        }
        if self.sessions.len() >= SESSIONS_MAX && !self.sessions.contains_key(&buyer) {
            self.stop_idle_sessions();
        }
        let entry = self.sessions.entry(buyer).or_insert_with(|| {
            let session = Session::new(self.holds.clone(), self.replica.in_flight.clone());
            SessionEntry { address: Arc::new(start(session)), was_used: true }
        });
        entry.was_used = true;
        Ok(entry.address.clone())
    }
}

#[derive(Message)]
#[rtype(result = "Option<SessionAddress>")]
struct FindSession {
    buyer: Account,
}

impl Handler<FindSession> for Router {
    type Result = Option<SessionAddress>;

    fn handle(&mut self, FindSession { buyer }: FindSession, _: &mut Context<Self>) -> Self::Result {
        self.sessions.get(&buyer).map(|entry| entry.address.clone())
    }
}
