//! The session: one for each active buyer, on each worker thread. It caches the buyer's tokens, opens its holds, and
//! wakes the repeats that wait for one of them to end.

use std::sync::Arc;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, MessageResult, ResponseFuture};
use foldhash::HashMap;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use crate::books::Holds;
use crate::error::{Code, Error};
use crate::ids::{EntryId, TokenId};
use crate::ledger::Hold;
use crate::ledger::order::{Held, Opening, Order, Refusal};
use crate::ledger::token::{Ancestry, Lineage, Token, TokenState};
use crate::store::StoreError;

const CACHED_MAX_BYTES: usize = 16 << 20;
const TOKEN_BYTES: usize = 600;
const SERVICE_ID_BYTES: usize = 90;
const OPEN_ATTEMPTS_MAX: usize = 8;

pub struct Session {
    holds: Holds,
    in_flight: TaskTracker,
    /// Each hold checks the lineage's version in the store, so one that is out of date buys nothing.
    lineages: HashMap<TokenId, Lineage>,
    /// Roughly, since the cache was last emptied.
    cached_bytes: usize,
    /// The holds that a call on this thread is working on, each with the repeats that wait for it.
    open_holds: HashMap<EntryId, Vec<oneshot::Sender<()>>>,
}

impl Session {
    pub(super) fn new(holds: Holds, in_flight: TaskTracker) -> Self {
        Self { holds, in_flight, lineages: HashMap::default(), cached_bytes: 0, open_holds: HashMap::default() }
    }

    fn own(&mut self, hold: EntryId, context: &Context<Self>) -> OwnedHold {
        self.open_holds.entry(hold.clone()).or_default();
        OwnedHold { session: context.address(), hold }
    }
}

impl Actor for Session {
    type Context = Context<Self>;
}

/// The call that has this is working on the hold. Dropping it tells the session that the call has ended.
pub struct OwnedHold {
    session: Addr<Session>,
    hold: EntryId,
}

impl Drop for OwnedHold {
    fn drop(&mut self) {
        self.session.do_send(Ended { hold: std::mem::take(&mut self.hold) });
    }
}

/// Opens a hold.
#[derive(Message)]
#[rtype(result = "Result<Opened, Refusal>")]
pub struct Open {
    pub order: Order,
}

pub struct Opened {
    pub held: Held,
    pub owned: OwnedHold,
    pub ancestry: Arc<Ancestry>,
    pub is_trial: bool,
}

impl Handler<Open> for Session {
    type Result = ResponseFuture<Result<Opened, Refusal>>;

    /// The store is asked outside the mailbox, so that one buyer's calls do not wait for each other.
    fn handle(&mut self, Open { order }: Open, context: &mut Context<Self>) -> Self::Result {
        let cached = order.token.as_ref().and_then(|token| self.lineages.get(token)).cloned();
        let opener = Opener {
            holds: self.holds.clone(),
            in_flight: self.in_flight.clone(),
            owned: self.own(order.id.clone(), context),
        };
        Box::pin(opener.open(order, cached))
    }
}

/// A call takes over a hold that is open already: that of a pending job.
#[derive(Message)]
#[rtype(result = "OwnedHold")]
pub struct Adopt {
    pub hold: EntryId,
}

impl Handler<Adopt> for Session {
    type Result = MessageResult<Adopt>;

    fn handle(&mut self, Adopt { hold }: Adopt, context: &mut Context<Self>) -> Self::Result {
        MessageResult(self.own(hold, context))
    }
}

#[derive(Message)]
#[rtype(result = "Option<oneshot::Receiver<()>>")]
pub(super) struct AwaitEnd {
    pub hold: EntryId,
}

impl Handler<AwaitEnd> for Session {
    type Result = Option<oneshot::Receiver<()>>;

    fn handle(&mut self, AwaitEnd { hold }: AwaitEnd, _: &mut Context<Self>) -> Self::Result {
        let waiting = self.open_holds.get_mut(&hold)?;
        // A stream may last minutes, through which repeats come and give up.
        if waiting.len() == waiting.capacity() {
            waiting.retain(|repeat| !repeat.is_closed());
        }
        let (wake, woken) = oneshot::channel();
        waiting.push(wake);
        Some(woken)
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Ended {
    hold: EntryId,
}

impl Handler<Ended> for Session {
    type Result = ();

    fn handle(&mut self, Ended { hold }: Ended, _: &mut Context<Self>) {
        for repeat in self.open_holds.remove(&hold).into_iter().flatten() {
            let _ = repeat.send(());
        }
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Cache {
    token: TokenId,
    lineage: Lineage,
}

impl Handler<Cache> for Session {
    type Result = ();

    fn handle(&mut self, Cache { token, lineage }: Cache, _: &mut Context<Self>) {
        let size_of = |token: &Arc<Token>| TOKEN_BYTES + token.services.as_ref().map_or(0, Vec::len) * SERVICE_ID_BYTES;
        if self.cached_bytes >= CACHED_MAX_BYTES {
            self.lineages.clear();
            self.cached_bytes = 0;
        }
        self.cached_bytes += lineage.ancestry.iter().map(size_of).sum::<usize>();
        self.lineages.insert(token, lineage);
    }
}

/// The part of opening a hold that waits for the store.
struct Opener {
    holds: Holds,
    in_flight: TaskTracker,
    owned: OwnedHold,
}

impl Opener {
    async fn open(self, mut order: Order, mut cached: Option<Lineage>) -> Result<Opened, Refusal> {
        for _ in 0..OPEN_ATTEMPTS_MAX {
            let was_cached = cached.is_some();
            let lineage = match (cached.take(), &order.token) {
                (Some(lineage), _) => lineage,
                (None, Some(token)) => Box::pin(self.load(&order, token)).await.map_err(Refusal::Denied)?,
                (None, None) => Lineage::default(),
            };
            let (opening, batch) = match Opening::new(&order, &lineage, self.holds.books().now_ms()) {
                // The store has not vouched for the cache, so a refusal from it may be out of date.
                Err(_) if was_cached => continue,
                opening => opening.map_err(Refusal::Denied)?,
            };
            let outcome = match self.holds.open(batch).await {
                Ok(outcome) => outcome,
                Err(failure) => return Err(Refusal::Denied(self.abandon(opening.hold, failure))),
            };
            match opening.conclude(outcome) {
                Ok(held) => {
                    let is_trial = order.trial_calls.is_some();
                    return Ok(Opened { held, owned: self.owned, ancestry: lineage.ancestry, is_trial });
                }
                Err(Refusal::StaleLineage) => continue,
                Err(Refusal::StaleWindow) => {}
                Err(Refusal::TrialUsed) => order.trial_calls = None,
                Err(Refusal::Brake { token, reason, refusal }) => {
                    Box::pin(self.brake(&token, &reason)).await;
                    return Err(Refusal::Denied(refusal));
                }
                Err(refusal) => return Err(refusal),
            }
            cached = Some(lineage);
        }
        let message = "The account's tokens or stops keep changing, or the hub's clock was set back. Try again.";
        Err(Refusal::Denied(Error::uncharged(Code::Unavailable, message).retry_after_ms(100)))
    }

    async fn load(&self, order: &Order, token: &TokenId) -> Result<Lineage, Error> {
        let lineage = self.holds.books().lineage_of_bearer(&order.buyer, token).await?;
        self.owned.session.do_send(Cache { token: token.clone(), lineage: lineage.clone() });
        Ok(lineage)
    }

    /// A hold that may or may not have opened is released in the background, so that it does not wait for expiry.
    fn abandon(&self, hold: Hold, failure: StoreError) -> Error {
        let may_be_open = matches!(failure, StoreError::Unknown(_));
        let refusal = Error::from(failure);
        if may_be_open {
            let holds = self.holds.clone();
            let cause = refusal.clone();
            self.in_flight.spawn_local(async move { holds.release(&hold, &cause).await });
        }
        refusal
    }

    async fn brake(&self, token: &TokenId, reason: &str) {
        let books = self.holds.books();
        let pause = |token: &mut Token| {
            if token.state == TokenState::Active {
                token.state = TokenState::Paused;
                token.paused_because = Some(reason.into());
                token.braked_at_ms = Some(books.now_ms());
            }
            Ok(())
        };
        if let Err(cause) = books.change_token(token, pause, |_, _| None).await {
            tracing::warn!(%token, %cause, "the brake's pause is not confirmed");
        }
    }
}
