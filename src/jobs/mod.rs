//! Background work. Every replica runs every job, and each is safe to run on many replicas at once.

mod expiry;
mod housekeeping;
mod payouts;
mod upkeep;
mod webhooks;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;

use self::expiry::Expiry;
use self::payouts::Payouts;
use self::webhooks::{Announcer, Sender};
use crate::books::{Books, Listings};
use crate::call::Worker;
use crate::error::Result;
use crate::identity::Identity;
use crate::metrics::Metrics;
use crate::money::Amount;
use crate::payment::Methods;
use crate::rails::HotWallet;
use crate::shutdown::Shutdown;
use crate::upstream::Client;

const SECOND: Duration = Duration::from_secs(1);

/// What the jobs work with. Each is given only its own share of this.
pub struct JobParts {
    pub books: Arc<Books>,
    pub listings: Arc<Listings>,
    pub identity: Arc<Identity>,
    pub methods: Arc<Methods>,
    pub worker: Worker,
    /// For webhooks' URLs.
    pub client: Client,
    pub hot_wallet: Option<HotWallet>,
    /// The hot wallet counts as low below this.
    pub auto_pay_per_day: Amount,
    pub metrics: Arc<Metrics>,
    pub shutdown: Shutdown,
}

/// The running jobs. Dropping this stops them.
pub struct Jobs {
    metrics: Arc<Metrics>,
    tasks: Vec<JoinHandle<()>>,
}

impl Jobs {
    /// Returns once the catalog is loaded.
    pub async fn start(parts: JobParts) -> Result<Self> {
        let JobParts {
            books,
            listings,
            identity,
            methods,
            worker,
            client,
            hot_wallet,
            auto_pay_per_day,
            metrics,
            shutdown,
        } = parts;
        let mut catalog_seq = 0;
        listings.refresh(&mut catalog_seq).await?;
        let mut jobs = Self { metrics: metrics.clone(), tasks: Vec::new() };

        jobs.every(SECOND, "catalog", listings.clone(), async move |listings| listings.refresh(&mut catalog_seq).await);
        jobs.every(10 * SECOND, "success_rates", listings, async |listings| listings.share_counts().await);
        jobs.every(SECOND, "expiry", Expiry::new(books.clone(), worker, metrics.clone(), shutdown), Expiry::sweep);
        jobs.every(SECOND, "payment_methods", methods, async |methods| methods.watch().await);
        jobs.every(SECOND, "webhooks", Announcer { books: books.clone() }, Announcer::follow_journal);
        let sender = Sender { books: books.clone(), identity: identity.clone(), client, metrics: metrics.clone() };
        jobs.every(SECOND, "deliveries", sender, Sender::deliver_due);
        if let Some(hot_wallet) = hot_wallet {
            let payouts = Payouts { books: books.clone(), identity, hot_wallet, low_below: auto_pay_per_day, metrics };
            jobs.every(SECOND, "payouts", payouts.clone(), Payouts::send_due);
            jobs.every(15 * SECOND, "hot_wallet", payouts, Payouts::watch_wallet);
        }
        jobs.every(SECOND, "api_keys", books.clone(), async |books| books.copy_all_api_keys().await);
        jobs.every(10 * SECOND, "housekeeping", books.clone(), async |books| housekeeping::forget_expired(books).await);
        jobs.every(SECOND, "store_memory", books.clone(), async |books| books.watch_store_memory().await);
        jobs.every(5 * SECOND, "undelivered", books.clone(), async |books| books.watch_undelivered_results().await);
        jobs.every(60 * SECOND, "database_size", books.clone(), async |books| books.measure_database().await);
        jobs.every(2 * SECOND, "retirement", books.clone(), upkeep::retire);
        jobs.every(2 * SECOND, "checkpoints", books.clone(), upkeep::checkpoint);
        jobs.every(2 * SECOND, "packs", books.clone(), upkeep::pack);
        jobs.every(10 * SECOND, "moved_out", books.clone(), upkeep::drop_moved_out);
        // These two wait for their own work, and so need no pause.
        jobs.every(Duration::ZERO, "marks", books.clone(), async |books| {
            books.outbox.has_marks_to_clear().await;
            books.clear_marks().await
        });
        jobs.every(Duration::ZERO, "results", books, async |books| {
            books.outbox.has_results_to_save().await;
            books.save_undelivered().await
        });
        Ok(jobs)
    }

    /// Runs `work` on `state` for ever, with a pause after each run.
    fn every<S: 'static>(
        &mut self,
        pause: Duration,
        name: &'static str,
        mut state: S,
        mut work: impl AsyncFnMut(&mut S) -> Result<()> + 'static,
    ) {
        let failures = self.metrics.job_failures.with_label_values(&[name]);
        self.tasks.push(tokio::task::spawn_local(async move {
            let mut was_failing = false;
            loop {
                let failure = work(&mut state).await.err();
                match &failure {
                    Some(cause) if !was_failing => {
                        tracing::warn!(job = name, cause = cause.message, "a job failed, and will run again")
                    }
                    None if was_failing => tracing::info!(job = name, "a job works again"),
                    _ => {}
                }
                was_failing = failure.is_some();
                failures.inc_by(was_failing.into());
                tokio::time::sleep(if was_failing { pause.max(SECOND) } else { pause }).await;
            }
        }));
    }
}

impl Drop for Jobs {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}
