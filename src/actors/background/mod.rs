//! The background actor: one for each process. Each of its chores is safe to run on many replicas at once.

mod archiver;
mod catalog;
mod expiry;
mod payouts;
pub mod webhooks;

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, WrapFuture};

use self::archiver::Archiver;
use super::{Hub, Worker};
use crate::database::Filter;
use crate::database::models::{Approval, Draft, Invitation, Login, OAuthClient, OAuthGrant, SentForm};
use crate::error::Result;

pub struct Background;

impl Actor for Background {
    type Context = Context<Self>;
}

impl Background {
    /// Returns once the ledger store agrees with the archive and the catalog is loaded.
    pub async fn start(hub: Arc<Hub>) -> Result<(Addr<Self>, Worker)> {
        let mut archiver = Archiver::new(hub.clone());
        archiver.first_check().await?;
        let mut catalog_seq = 0;
        catalog::refresh(&hub, &mut catalog_seq).await?;
        let worker = Worker::start(hub);
        let background = Self::create(|context| {
            context.spawn(archiver.run().into_actor(&Self));
            let mut chores = Chores { context, worker: &worker };
            chores.every(1, "refreshing the catalog", async move |worker| {
                catalog::refresh(&worker.hub, &mut catalog_seq).await
            });
            chores.every(1, "expiring holds", expiry::sweep);
            chores.every(1, "queueing webhooks", async |worker| webhooks::follow_journal(&worker.hub).await);
            chores.every(1, "sending webhooks", webhooks::deliver_due);
            chores.every(1, "sending payouts", async |worker| payouts::send_due(&worker.hub).await);
            chores.every(10, "sharing success rates", async |worker| catalog::share_counts(&worker.hub).await);
            chores.every(15, "reading the hot wallet", async |worker| payouts::watch_wallet(&worker.hub).await);
            chores.every(60, "forgetting what has expired", async |worker| forget_expired(&worker.hub).await);
            Self
        });
        Ok((background, worker))
    }

    /// The last work before the process ends.
    pub async fn finish(hub: &Hub) -> Result<()> {
        hub.books.flush().await?;
        catalog::save_counts(hub).await
    }
}

struct Chores<'a> {
    context: &'a mut Context<Background>,
    worker: &'a Worker,
}

impl Chores<'_> {
    fn every(
        &mut self,
        pause_seconds: u64,
        name: &'static str,
        mut work: impl AsyncFnMut(&Worker) -> Result<()> + 'static,
    ) {
        let worker = self.worker.clone();
        let forever = async move {
            loop {
                if let Err(cause) = work(&worker).await {
                    tracing::debug!(chore = name, %cause, "a chore failed and will run again");
                }
                tokio::time::sleep(Duration::from_secs(pause_seconds)).await;
            }
        };
        self.context.spawn(forever.into_actor(&Background));
    }
}

async fn forget_expired(hub: &Hub) -> Result<()> {
    hub.limits.forget_idle();
    let (database, expired) = (&hub.books.database, Filter { due_by_ms: Some(hub.now_ms()), ..Filter::default() });
    database.delete_all::<Approval>(expired).await?;
    database.delete_all::<Draft>(expired).await?;
    database.delete_all::<Invitation>(expired).await?;
    database.delete_all::<Login>(expired).await?;
    database.delete_all::<OAuthClient>(expired).await?;
    database.delete_all::<OAuthGrant>(expired).await?;
    database.delete_all::<SentForm>(expired).await
}
