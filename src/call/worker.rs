//! The way into the call path, on one thread. Whatever it begins is finished, even if the caller stops waiting.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::context::{WorkerContext, WorkerParts};
use super::test_call::{self, TestCall};
use super::top_up::{self, TopUp, ToppedUp};
use super::types::{Answer, Call};
use super::{expiry, serve, settlement};
use crate::actors::{Admit, Edited, Refused, Ticket, ask};
use crate::catalog::request::Target;
use crate::catalog::{Listing, Revision};
use crate::error::{Error, Result};
use crate::ids::{Account, EntryId, ServiceId};
use crate::ledger::Hold;
use crate::ledger::entry::Change;
use crate::memory::Memory;
use crate::upstream::Client;

/// A client that retries each refusal at once would otherwise take the processor from other accounts.
const FLOOD_PAUSE: Duration = Duration::from_millis(100);

/// What a call takes beside its bodies: its task, its hold and the buffers of two connections.
const CALL_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Worker {
    context: Rc<WorkerContext>,
}

impl Worker {
    /// `client` is for providers' URLs.
    pub fn start(parts: Arc<WorkerParts>, client: Client) -> Self {
        Self { context: Rc::new(WorkerContext::start(parts, client)) }
    }

    async fn admit(&self, account: Option<Account>) -> Result<Ticket> {
        match ask(&self.context.router, Admit { account }).await? {
            Ok(ticket) => Ok(ticket),
            Err(Refused { error, is_flood }) => {
                self.context.metrics.calls.with_label_values(&[error.code.name()]).inc();
                if is_flood {
                    tokio::time::sleep(FLOOD_PAUSE).await;
                }
                Err(error)
            }
        }
    }

    pub async fn call(&self, call: Call) -> Answer {
        let account = call.tender.token().filter(|_| call.resumes.is_none()).map(|claims| claims.sub.clone());
        let ticket = match self.admit(account).await {
            Ok(ticket) => ticket,
            Err(refusal) => return refusal.into(),
        };
        if let Err(refusal) = call.memory.reserve(CALL_BYTES).await {
            self.context.metrics.calls.with_label_values(&[refusal.code.name()]).inc();
            return refusal.into();
        }
        let (answer, answered) = oneshot::channel();
        tokio::task::spawn_local(serve::run(self.context.clone(), Box::new(call), ticket, answer));
        answered.await.unwrap_or_else(|_| Error::internal("a call ended without an answer").into())
    }

    /// Runs work in a task of its own, which a shutdown waits for.
    pub async fn finish<T: 'static>(&self, work: impl Future<Output = Result<T>> + 'static) -> Result<T> {
        self.context.shutdown.in_flight.spawn_local(work).await.map_err(Error::internal)?
    }

    pub async fn top_up(&self, top_up: TopUp) -> Result<ToppedUp> {
        let _ticket = self.admit(None).await?;
        let context = self.context.clone();
        self.finish(async move { top_up::top_up(&context, top_up).await }).await
    }

    pub async fn test_call(&self, listing: Arc<Listing>, target: Target, memory: Arc<Memory>) -> Result<TestCall> {
        let _ticket = self.admit(Some(listing.provider.clone())).await?;
        test_call::make(&self.context, &listing, target, memory).await
    }

    /// Changes a service through its provider's actor.
    pub async fn revise(
        &self,
        service: ServiceId,
        edit: impl FnOnce(&mut Revision) -> Result<Edited> + Send + 'static,
    ) -> Result<Arc<Listing>> {
        self.context.providers.get(&service.account()).revise(service, edit).await
    }

    /// Ends a wallet payment whose outcome only the operator could learn: with its transaction, or as unpaid.
    pub async fn resolve_settlement(&self, hold: &EntryId, transaction: Option<String>, change: Change) -> Result<()> {
        settlement::resolve(&self.context, hold, transaction, change).await
    }

    /// Does whatever the stage of a hold asks for, once its deadline has passed.
    pub async fn end_overdue(&self, hold: Hold) -> Result<()> {
        if let Some(last_question) = expiry::last_question(&self.context, &hold).await? {
            self.call(last_question).await;
        }
        let context = self.context.clone();
        self.finish(async move { expiry::end(&context, hold).await }).await
    }
}
