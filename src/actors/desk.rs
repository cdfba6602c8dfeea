//! One worker thread's directory of actors, which it starts on first use and stops when idle.

use std::cell::RefCell;
use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message};
use foldhash::HashMap;

use super::hub::Hub;
use super::provider::Provider;
use super::session::Session;
use crate::error::{Error, Result};
use crate::ids::Account;
use crate::store::Writer;
use crate::upstream::Client;

/// Past this many actors of a kind, idle ones are stopped without waiting for the timer.
const ACTORS_MAX: usize = 150_000;

pub struct Desk {
    pub hub: Arc<Hub>,
    pub writer: Writer,
    pub client: Client,
    sessions: Directory<Session>,
    providers: Directory<Provider>,
}

/// Each actor, and whether it was used since the last sweep. An actor stops once nothing holds its address.
struct Directory<A: Actor>(RefCell<HashMap<Account, (Addr<A>, bool)>>);

impl<A: Actor<Context = Context<A>>> Directory<A> {
    fn get(&self, account: &Account, make: impl FnOnce() -> A) -> Addr<A> {
        if let Some((actor, used)) = self.0.borrow_mut().get_mut(account) {
            *used = true;
            return actor.clone();
        }
        while self.0.borrow().len() >= ACTORS_MAX {
            self.sweep();
        }
        // Mailboxes need no bound of their own: the router bounds the calls that write to them.
        let mut context = Context::new();
        context.set_mailbox_capacity(0);
        self.0.borrow_mut().entry(account.clone()).or_insert((context.run(make()), true)).0.clone()
    }

    fn sweep(&self) {
        self.0.borrow_mut().retain(|_, (_, used)| std::mem::take(used));
    }
}

impl Desk {
    pub fn new(hub: Arc<Hub>, client: Client) -> Self {
        let (sessions, providers) = (Directory(RefCell::default()), Directory(RefCell::default()));
        Self { writer: hub.books.store.writer(), hub, client, sessions, providers }
    }

    pub fn session(&self, buyer: &Account) -> Addr<Session> {
        self.sessions.get(buyer, || Session::new(self.hub.clone(), self.writer.clone()))
    }

    pub fn provider(&self, account: &Account) -> Addr<Provider> {
        self.providers.get(account, || Provider::new(self.hub.clone(), self.client.clone(), account))
    }

    pub fn stop_idle_actors(&self) {
        self.sessions.sweep();
        self.providers.sweep();
    }
}

pub async fn ask<A, M>(actor: &Addr<A>, message: M) -> Result<M::Result>
where
    A: Actor<Context = Context<A>> + Handler<M>,
    M: Message<Result: Send> + Send + 'static,
{
    actor.send(message).await.map_err(Error::internal)
}
