//! Sends waiting batches to the shared store as numbered groups, one group at a time, and each exactly once.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::link::{Applied, Group, Link, NotApplied};
use super::trust::Trust;
use crate::ids::WriterId;
use crate::ledger::{Batch, Op, Outcome};
use crate::store::types::{Chunk, StoreError, StoreResult, Unarchived};

/// Keeps a group within the 8,000 values that Lua can unpack at once.
const GROUP_MAX_OPS: usize = 3000;
/// Keeps a group of large replies well within the time that Redis has to answer.
const GROUP_MAX_BYTES: usize = 4 << 20;
/// How long a group whose reply was lost is resent. The server refuses it after this.
const RESEND_FOR: Duration = Duration::from_secs(5);
const RESEND_EVERY: Duration = Duration::from_millis(50);

struct Waiting {
    batch: Batch,
    reply: oneshot::Sender<StoreResult<Outcome>>,
}

/// The queue is bounded by the router's limit on calls in flight.
#[derive(Clone)]
pub struct Writer {
    queue: mpsc::UnboundedSender<Waiting>,
}

impl Writer {
    pub fn start(trust: Arc<Trust>) -> Self {
        let (queue, waiting) = mpsc::unbounded_channel();
        let id = WriterId::new(trust.now_ms());
        tokio::task::spawn_local(Sender { trust, id, link: None, link_has_broken: false, number: 0 }.run(waiting));
        Self { queue }
    }

    pub async fn apply(&self, batch: Batch) -> StoreResult<Outcome> {
        let (reply, outcome) = oneshot::channel();
        self.queue.send(Waiting { batch, reply }).map_err(|_| StoreError::Unreachable("the hub is stopping".into()))?;
        outcome.await.map_err(|_| StoreError::Unknown("the hub is stopping".into()))?
    }
}

struct Sender {
    trust: Arc<Trust>,
    id: WriterId,
    link: Option<Arc<dyn Link>>,
    link_has_broken: bool,
    number: u64,
}

/// One group, across the attempts to send it.
struct Sending<'a> {
    batches: &'a [Batch],
    deadline_ms: i64,
    /// The epoch of an attempt that got no reply, and so may have been applied.
    unanswered_in: Option<i64>,
}

fn value_bytes(batch: &Batch) -> usize {
    batch.ops.iter().map(|op| if let Op::Put(_, value, _) = op { value.len() } else { 0 }).sum()
}

impl Sender {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Waiting>) {
        while let Some(first) = queue.recv().await {
            // Lets the other calls that are ready on this thread join the group.
            tokio::task::yield_now().await;
            let mut ops = 0;
            let mut bytes = value_bytes(&first.batch);
            let mut batches = Vec::with_capacity(1 + queue.len().min(GROUP_MAX_OPS));
            let mut replies = Vec::with_capacity(batches.capacity());
            batches.push(first.batch);
            replies.push(first.reply);
            while ops < GROUP_MAX_OPS
                && bytes < GROUP_MAX_BYTES
                && let Ok(Waiting { batch, reply }) = queue.try_recv()
            {
                ops += batch.ops.len();
                bytes += value_bytes(&batch);
                batches.push(batch);
                replies.push(reply);
            }
            match self.send(&batches).await {
                Ok(outcomes) => {
                    for (reply, outcome) in replies.into_iter().zip(outcomes) {
                        let _ = reply.send(Ok(outcome));
                    }
                }
                Err(failure) => {
                    for reply in replies {
                        let _ = reply.send(Err(failure.clone()));
                    }
                    // What queued up meanwhile would only wait for the same failure.
                    while let Ok(waiting) = queue.try_recv() {
                        let _ = waiting.reply.send(Err(StoreError::Unreachable(failure.to_string())));
                    }
                }
            }
        }
    }

    async fn send(&mut self, batches: &[Batch]) -> StoreResult<Vec<Outcome>> {
        self.number += 1;
        let started = Instant::now();
        let deadline_ms = self.trust.now_ms() + RESEND_FOR.as_millis() as i64;
        let mut sending = Sending { batches, deadline_ms, unanswered_in: None };
        loop {
            let had_link = self.link.is_some();
            let failure = match self.attempt(&mut sending).await {
                Ok(outcomes) => return Ok(outcomes),
                Err(failure) => failure,
            };
            match sending.unanswered_in {
                // The link may have led to a primary that has since been replaced.
                None if had_link => {}
                None => return Err(failure),
                Some(epoch) if epoch == self.trust.position().epoch && started.elapsed() < RESEND_FOR => {
                    tokio::time::sleep(RESEND_EVERY).await;
                }
                Some(_) => return Err(StoreError::Unknown(failure.to_string())),
            }
        }
    }

    /// Any failure drops the link, so the next attempt looks for the primary again.
    async fn attempt(&mut self, sending: &mut Sending<'_>) -> StoreResult<Vec<Outcome>> {
        let link = match self.link.take() {
            Some(link) => link,
            None => self.trust.connect(self.link_has_broken).await?,
        };
        self.link_has_broken = false;
        let (position, _in_flight) = self.trust.begin_write(&*link).await?;
        // A recovery may have dropped what the earlier attempt wrote, and yet kept the reply that says it was applied.
        if sending.unanswered_in.is_some_and(|epoch| epoch != position.epoch) {
            return Err(StoreError::Unknown("the store was recovered while a reply was missing".into()));
        }
        let group = Group {
            writer: &self.id,
            number: self.number,
            deadline_ms: sending.deadline_ms,
            epoch: position.epoch,
            min_seq: position.min_seq,
            batches: sending.batches,
        };
        match link.apply(&group).await {
            Ok(applied) => {
                if let Some(chunk) = appended(sending.batches, &applied) {
                    self.trust.keep(Unarchived { epoch: position.epoch, chunk });
                }
                self.link = Some(link);
                Ok(applied.outcomes)
            }
            Err(NotApplied::Untrusted) => Err(self.trust.suspect(position.epoch)),
            Err(NotApplied::Failed(failure)) => {
                self.link_has_broken = true;
                if matches!(failure, StoreError::Unknown(_)) {
                    sending.unanswered_in = Some(position.epoch);
                }
                Err(failure)
            }
        }
    }
}

/// What the group added to the journal.
fn appended(batches: &[Batch], applied: &Applied) -> Option<Chunk> {
    let ops = batches.iter().zip(&applied.outcomes).filter(|(_, outcome)| outcome.is_applied());
    let lines: Vec<&[u8]> = ops
        .flat_map(|(batch, _)| &batch.ops)
        .filter_map(|op| if let Op::Append(line) = op { Some(&line[..]) } else { None })
        .collect();
    (!lines.is_empty()).then(|| Chunk { last_seq: applied.seq, lines: lines.join(&b'\n').into() })
}
