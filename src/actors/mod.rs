//! The three actors. Each owns its state, and only its handlers change that. Between replicas, the store decides.
//!
//! - A [`Router`] on each worker thread admits calls, and knows that thread's sessions.
//! - A [`Session`] for each active buyer, on each worker thread, caches its tokens and opens its holds.
//! - One provider actor for each provider, in the whole process, changes its services and guards its upstream.

mod breaker;
mod provider;
mod router;
mod session;

use actix::{Actor, Addr, Context, Handler, Message};

pub use self::provider::{Edited, ProviderHandle, Providers};
pub use self::router::{Admit, Refused, Route, Router, Routers, SessionAddress, Ticket};
pub use self::session::{Adopt, Open, Opened, OwnedHold, Session};
use crate::error::{Error, Result};

/// Sends a message, and waits for the handler's answer.
pub async fn ask<A, M>(actor: &Addr<A>, message: M) -> Result<M::Result>
where
    A: Actor<Context = Context<A>> + Handler<M>,
    M: Message<Result: Send> + Send + 'static,
{
    actor.send(message).await.map_err(Error::internal)
}

/// Starts an actor on this thread. Its mailbox has no bound of its own, since the router bounds the calls that write to it.
fn start<A: Actor<Context = Context<A>>>(actor: A) -> Addr<A> {
    let mut context = Context::new();
    context.set_mailbox_capacity(0);
    context.run(actor)
}
