//! Finds the holds whose deadline has passed, and the results that no replica has seen delivered.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::books::{Books, HeldNow};
use crate::call::{Worker, is_unknown_settlement};
use crate::error::Result;
use crate::ids::EntryId;
use crate::ledger::Hold;
use crate::ledger::hold::Stage;
use crate::metrics::{Metrics, usdc};
use crate::shutdown::Shutdown;

const AT_ONCE_MAX: usize = 4096;
const RESCUES_AT_ONCE_MAX: usize = 64;
/// After the store has been away, running streams get this long to renew their leases.
const GRACE_FOR_STREAMS: Duration = Duration::from_secs(4);
/// Sweeps are a second apart, so a longer gap means that the store was away.
const GAP_BETWEEN_SWEEPS_MAX: Duration = Duration::from_secs(3);

pub struct Expiry {
    books: Arc<Books>,
    worker: Worker,
    metrics: Arc<Metrics>,
    shutdown: Shutdown,
    holds_in_hand: InHand,
    marks_in_hand: InHand,
    last_sweep: Instant,
    sweeping_since: Instant,
}

/// The ids that tasks of this replica are working on. Asking a provider or a chain may take longer than a sweep.
#[derive(Default)]
struct InHand(Rc<RefCell<BTreeSet<EntryId>>>);

impl InHand {
    /// Starts the work unless it is under way already, or `max` others are.
    fn start(&self, id: EntryId, max: usize, metrics: &Metrics, work: impl Future<Output = Result<()>> + 'static) {
        let ids = self.0.clone();
        if ids.borrow().len() >= max || !ids.borrow_mut().insert(id.clone()) {
            return;
        }
        let failures = metrics.job_failures.with_label_values(&["expiry"]);
        tokio::task::spawn_local(async move {
            if let Err(cause) = work.await {
                failures.inc();
                tracing::warn!(
                    charge = &*id,
                    cause = cause.message,
                    "an overdue hold or result will be looked at again"
                );
            }
            ids.borrow_mut().remove(&id);
        });
    }
}

impl Expiry {
    pub fn new(books: Arc<Books>, worker: Worker, metrics: Arc<Metrics>, shutdown: Shutdown) -> Self {
        let now = Instant::now();
        Self {
            books,
            worker,
            metrics,
            shutdown,
            holds_in_hand: InHand::default(),
            marks_in_hand: InHand::default(),
            last_sweep: now,
            sweeping_since: now,
        }
    }

    pub async fn sweep(&mut self) -> Result<()> {
        let HeldNow { holds, marks } = self.books.held_now().await?;
        let now_ms = self.books.now_ms();
        if std::mem::replace(&mut self.last_sweep, Instant::now()).elapsed() > GAP_BETWEEN_SWEEPS_MAX {
            self.sweeping_since = self.last_sweep;
        }
        self.metrics.open_holds.set(holds.len() as i64);
        self.metrics.held_usdc.set(usdc(holds.iter().map(|hold| hold.amount).sum()));
        self.metrics
            .settlements_unknown
            .set(holds.iter().filter(|hold| is_unknown_settlement(hold, now_ms)).count() as i64);
        if self.shutdown.in_flight.is_closed() {
            return Ok(());
        }
        for hold in holds.into_iter().filter(|hold| self.is_overdue(hold, now_ms)) {
            let worker = self.worker.clone();
            self.holds_in_hand
                .start(hold.id.clone(), AT_ONCE_MAX, &self.metrics, async move { worker.end_overdue(hold).await });
        }
        for mark in marks.into_iter().filter(|mark| mark.overdue_at_ms <= now_ms) {
            let books = self.books.clone();
            let charge = mark.charge.clone();
            self.marks_in_hand.start(mark.charge, RESCUES_AT_ONCE_MAX, &self.metrics, async move {
                books.rescue_overdue(&charge).await
            });
        }
        Ok(())
    }

    fn is_overdue(&self, hold: &Hold, now_ms: i64) -> bool {
        let may_yet_renew = *hold.stage() == Stage::Streaming && self.sweeping_since.elapsed() < GRACE_FOR_STREAMS;
        hold.expires_at_ms() <= now_ms && !may_yet_renew
    }
}
