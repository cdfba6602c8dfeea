//! A hold: money that is set aside for one call. It is a state machine, and this file has all of its moves.
//!
//! ```text
//!              ┌─> Streaming <─────────┐
//! Running ─────┼─> Pending <──> Polling┘       Any stage ends by `capture`, which charges,
//!              ├─> Settling                    or by `release`, which does not.
//!              └─> Owed
//! ```
//!
//! Each move gives a batch whose first op is its guard, so a move that is sent twice, or late, changes nothing. Most
//! moves require the exact version of the hold that they started from. The others say why they do not.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::batch::{Batch, Op, Outcome};
use super::counter::{Add, Counter, Step};
use super::entry::{APPROVAL_VALID_MS, Change, Charge, Entry, Event};
use super::idempotency::{FAILURE_KEPT_MS, IdempotencyKey, KeyState, OUTCOME_KEPT_MS};
use super::intent::Intent;
use super::keys::{self, Key, Space};
use crate::clock::{MINUTE_MS, SECOND_MS};
use crate::error::{Code, Error, Fact, Result};
use crate::ids::{Account, EntryId, TokenId};
use crate::json::{decode, encode};
use crate::money::Amount;

/// How long a hold outlives its call's timeout, so that the capture has time to land.
pub const MARGIN_MS: i64 = 15 * SECOND_MS;
/// How long a hold waits for a job that the provider reports as pending.
pub const PENDING_MAX_MS: i64 = 15 * MINUTE_MS;
/// The requests of pending jobs that one account may have stored in each period of [`PENDING_MAX_MS`].
const REQUESTS_QUOTA_BYTES: i64 = 16 << 20;
/// A stream's hold lasts this long from its last renewal, so a hub that dies frees it soon.
pub const STREAM_LEASE_MS: i64 = 10 * SECOND_MS;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub id: EntryId,
    pub buyer: Account,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<TokenId>,
    pub amount: Amount,
    expires_at_ms: i64,
    #[serde(rename = "claims", default, skip_serializing_if = "Vec::is_empty")]
    keys: Vec<IdempotencyKey>,
    reserved: Vec<Reservation>,
    stage: Stage,
    /// Counts the moves, so that no two versions of a hold are stored alike.
    #[serde(default, skip_serializing_if = "is_zero")]
    version: u32,
    /// Whether it has been a pending job, which the journal knows of.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    was_pending: bool,
    /// This version as the store has it.
    #[serde(skip)]
    stored: Bytes,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// A counter, and what the hold added to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Key, Counter)", into = "(Key, Counter)")]
pub struct Reservation {
    pub key: Key,
    pub added: Counter,
}

/// What the hold is waiting for, which also says what to do when it expires.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Stage {
    /// A hub is calling the provider. On expiry the hold is released.
    Running,
    /// A hub is passing a reply on as it arrives, and keeps renewing the hold. On expiry it is released.
    Streaming,
    /// The provider is working on a job. On expiry it is asked once more.
    Pending(Job),
    /// The call `by` is asking the provider about the job. On expiry the job is pending again.
    Polling { job: Job, by: EntryId },
    /// A payment from outside the ledger is being settled. The hold stays until the outcome is known.
    Settling {
        entry: Box<Entry>,
        #[serde(rename = "settlement")]
        intent: Intent,
    },
    /// The hot wallet signed a payment. On expiry the entry is captured if the chain shows that it was used.
    Owed { entry: Box<Entry>, nonce: String, valid_before_s: i64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// The charge so far. Its amount and reply are filled in when the result arrives.
    pub charge: Box<Charge>,
    /// When the waiting ends.
    pub until_ms: i64,
}

/// What a new hold is made of.
pub(super) struct NewHold {
    pub id: EntryId,
    pub buyer: Account,
    pub token: Option<TokenId>,
    pub amount: Amount,
    pub expires_at_ms: i64,
    pub keys: Vec<IdempotencyKey>,
    pub reserved: Vec<Reservation>,
}

/// A move that leaves the hold open.
#[derive(Clone, Debug)]
pub struct Move {
    pub batch: Batch,
    pub next: Hold,
}

impl Move {
    /// Whether the hold is now [`Self::next`], by this sending of the batch or by an earlier one.
    pub fn has_happened(&self, outcome: &Outcome) -> bool {
        match outcome {
            Outcome::Applied(_) => true,
            Outcome::Refused { op, found } => *op == 0 && found.as_ref() == Some(&self.next.stored),
        }
    }
}

/// Reading a hold.
impl Hold {
    pub fn read(stored: Bytes) -> Result<Self> {
        let hold: Self = decode(&stored)?;
        Ok(Self { stored, ..hold })
    }

    pub fn stored(&self) -> &Bytes {
        &self.stored
    }

    pub fn stage(&self) -> &Stage {
        &self.stage
    }

    pub fn expires_at_ms(&self) -> i64 {
        self.expires_at_ms
    }

    pub fn idempotency_keys(&self) -> &[IdempotencyKey] {
        &self.keys
    }

    pub fn reserved(&self) -> &[Reservation] {
        &self.reserved
    }

    /// Whether money may be moving for it outside the ledger.
    pub fn moves_outside_money(&self) -> bool {
        matches!(self.stage, Stage::Settling { .. } | Stage::Owed { .. })
    }

    /// Whether the journal has it, so that a rebuild opens it again.
    fn is_journaled(&self) -> bool {
        self.was_pending || self.moves_outside_money()
    }
}

/// The moves that leave it open.
impl Hold {
    pub(super) fn open(new: NewHold) -> Self {
        let NewHold { id, buyer, token, amount, expires_at_ms, keys, reserved } = new;
        let stage = Stage::Running;
        let stored = Bytes::new();
        Self { id, buyer, token, amount, expires_at_ms, keys, reserved, stage, version: 0, was_pending: false, stored }
            .sealed()
    }

    pub fn start_stream(&self, now_ms: i64) -> Result<Move> {
        self.require(matches!(self.stage, Stage::Running | Stage::Polling { .. }), "start a stream")?;
        let mut start = self.move_to(self.in_stage(Stage::Streaming, now_ms + STREAM_LEASE_MS), now_ms);
        // If the process dies, this hold ends uncharged in either stage, so the first bytes need not wait for a disk.
        start.batch.transient = self.stage == Stage::Running;
        Ok(start)
    }

    /// Any version will do: only the hub that streams renews, and a recovery may have put back an earlier one.
    pub fn renew_stream(&self, now_ms: i64) -> Result<Move> {
        self.require(self.stage == Stage::Streaming, "renew a stream")?;
        let mut renewal = self.move_to(self.in_stage(Stage::Streaming, now_ms + STREAM_LEASE_MS), now_ms);
        renewal.batch.ops[0] = self.is_open();
        Ok(renewal)
    }

    /// The provider reports a job that is not finished. From now on, `key` is how the buyer asks about it.
    pub fn wait_for_job(&self, job: Job, key: IdempotencyKey, now_ms: i64) -> Result<Move> {
        self.require(matches!(self.stage, Stage::Running | Stage::Polling { .. }), "wait for a job")?;
        let until_ms = job.until_ms;
        let next = Self { keys: vec![key], was_pending: true, ..self.in_stage(Stage::Pending(job), until_ms) };
        Ok(self.move_to(next, now_ms))
    }

    /// Gives the call `by` the only turn to ask about the job.
    pub fn poll(&self, by: &EntryId, timeout_ms: i64, now_ms: i64) -> Result<Move> {
        let Stage::Pending(job) = &self.stage else { return Err(self.illegal("poll")) };
        let polling = Stage::Polling { job: job.clone(), by: by.clone() };
        Ok(self.move_to(self.in_stage(polling, now_ms + timeout_ms + MARGIN_MS), now_ms))
    }

    /// Journals the intent to settle a payment. If that succeeds, `entry` is recorded.
    pub fn begin_settlement(&self, entry: Entry, intent: Intent, lease_ms: i64, now_ms: i64) -> Result<Move> {
        self.require(self.stage == Stage::Running, "begin a settlement")?;
        let settling = Stage::Settling { entry: Box::new(entry), intent };
        Ok(self.move_to(self.in_stage(settling, now_ms + lease_ms), now_ms))
    }

    /// Journals that the hot wallet has signed a payment. If that is used and no result comes, `entry` is recorded.
    pub fn owe(&self, entry: Entry, nonce: String, valid_before_s: i64, now_ms: i64) -> Result<Move> {
        self.require(self.stage == Stage::Running, "owe a payment")?;
        let owed = Stage::Owed { entry: Box::new(entry), nonce, valid_before_s };
        Ok(self.move_to(self.in_stage(owed, self.expires_at_ms), now_ms))
    }

    /// Sets when an unknown payment is next looked up. Until then, no other replica works on it.
    pub fn look_again_in(&self, wait_ms: i64, now_ms: i64) -> Result<Move> {
        self.require(self.moves_outside_money(), "wait for a payment")?;
        Ok(self.move_to(self.in_stage(self.stage.clone(), now_ms + wait_ms), now_ms))
    }

    fn in_stage(&self, stage: Stage, expires_at_ms: i64) -> Self {
        Self { stage, expires_at_ms, version: self.version + 1, ..self.clone() }
    }

    fn move_to(&self, next: Self, now_ms: i64) -> Move {
        let next = next.sealed();
        let mut batch = Batch::of([self.is_unchanged()].into_iter().chain(next.writes()));
        if next.is_journaled() && !self.is_journaled() {
            let record = String::from_utf8_lossy(&next.stored).into_owned();
            Entry::event(now_ms, Event::Intent { hold: next.id.clone(), record }).record(&mut batch);
        }
        Move { batch, next }
    }

    fn sealed(self) -> Self {
        Self { stored: encode(&self), ..self }
    }
}

/// The moves that end it. Each deletes the hold, so exactly one wins.
impl Hold {
    /// Records `entry`, and frees whatever that does not spend.
    pub fn capture(&self, entry: &Entry) -> Batch {
        // Once money has moved or a stream has gone out, the charge is due whichever version the store has.
        let is_due_anyway = self.moves_outside_money() || self.stage == Stage::Streaming;
        let mut batch = self.close(if is_due_anyway { self.is_open() } else { self.is_unchanged() });
        entry.record(&mut batch);
        // The journal does not know the brake's counters, so what was spent is left in them here.
        let spent = entry.charge().map_or(0, |charge| charge.amount.micros());
        for Reservation { key, added } in self.reserved.iter().filter(|held| !held.key.is_journaled()) {
            batch.push(Op::Add(Step::by(spent).in_window(added.first().window).on(key.clone())));
        }
        batch
    }

    /// Ends a call that has no payer, and so leaves no entry.
    pub fn finish_unpaid(&self) -> Batch {
        Batch { transient: true, ..self.close(self.is_open()) }
    }

    /// Frees the money and the keys. Repeats that were waiting are told `cause`.
    pub fn release(&self, cause: &Error, now_ms: i64) -> Batch {
        self.release_by(None, cause, now_ms)
    }

    /// As [`Self::release`], on someone's word, which the journal then notes.
    pub fn release_by(&self, change: Option<Change>, cause: &Error, now_ms: i64) -> Batch {
        let mut batch = self.close(self.is_unchanged());
        for (index, key) in self.keys.iter().enumerate() {
            // The first key of a payment from outside names the payment itself.
            batch.push(if index == 0 && cause.fact.as_deref() == Some(&Fact::PaymentIsPublic) {
                key.set(KeyState::Void(self.id.clone(), cause.clone()), now_ms + OUTCOME_KEPT_MS)
            } else {
                key.set(KeyState::Failed(self.id.clone(), cause.clone()), now_ms + FAILURE_KEPT_MS)
            });
        }
        if self.is_journaled() {
            batch.push(Op::Delete(keys::reply(&self.id)));
            Entry::event(now_ms, Event::IntentDropped { hold: self.id.clone() }).by(change).record(&mut batch);
        }
        batch.transient = self.stage == Stage::Running;
        batch
    }

    /// Releases a stream that delivered nothing. Any version will do, since a renewal may be on its way.
    pub fn abandon_stream(&self, cause: &Error, now_ms: i64) -> Batch {
        let mut release = self.release(cause, now_ms);
        release.ops[0] = self.is_open();
        release
    }

    /// What happens once the deadline has passed. A hold that moves outside money never simply expires.
    pub fn expire(&self, now_ms: i64) -> Result<Batch> {
        self.require(!self.moves_outside_money(), "expire")?;
        Ok(match &self.stage {
            // Only the hub that was asking has gone. The provider is still working.
            Stage::Polling { job, .. } if now_ms < job.until_ms => {
                self.move_to(self.in_stage(Stage::Pending(job.clone()), job.until_ms), now_ms).batch
            }
            _ => {
                let cause = Error::uncharged(Code::Unavailable, "The call did not finish in time. Send it again.");
                self.release(&cause, now_ms)
            }
        })
    }

    fn close(&self, guard: Op) -> Batch {
        let mut ops = Vec::with_capacity(self.reserved.len() + 8);
        ops.extend([guard, Op::Delete(self.key())]);
        ops.extend(self.reserved.iter().map(|reservation| reservation.times(-1, self.expires_at_ms)));
        Batch { ops, transient: false }
    }
}

/// Guards and writes.
impl Hold {
    fn key(&self) -> Key {
        keys::hold(&self.id)
    }

    fn is_unchanged(&self) -> Op {
        Op::Equals(self.key(), self.stored.clone())
    }

    fn is_open(&self) -> Op {
        Op::Present(self.key())
    }

    fn require(&self, is_legal: bool, action: &str) -> Result<()> {
        if is_legal { Ok(()) } else { Err(self.illegal(action)) }
    }

    fn illegal(&self, action: &str) -> Error {
        Error::internal(format_args!("the hold {} is in no stage to {action}", self.id))
    }

    pub(super) fn writes(&self) -> impl Iterator<Item = Op> {
        let take =
            |key: &IdempotencyKey| key.set(KeyState::Open(self.id.clone()), self.expires_at_ms + OUTCOME_KEPT_MS);
        self.keys.iter().map(take).chain([Op::Put(self.key(), self.stored.clone(), 0)])
    }

    /// The writes that make this hold exist, unguarded: for a rebuild.
    pub(super) fn restore(&self) -> Batch {
        let adds = self.reserved.iter().map(|reservation| reservation.times(1, self.expires_at_ms));
        Batch::of(adds.chain(self.writes()))
    }

    /// Stores a pending job's request, so that the hub can ask about it by itself. It counts against the buyer's quota.
    pub fn keep_request(&self, request: Bytes, now_ms: i64) -> Batch {
        let quota = Step::by(request.len() as i64).in_window(now_ms / PENDING_MAX_MS).at_most(REQUESTS_QUOTA_BYTES);
        Batch::of([
            Op::Room,
            Op::Add(quota.on(keys::stored_bytes(&self.buyer))),
            Op::Put(keys::pending_request(&self.id), request, self.expires_at_ms + PENDING_MAX_MS),
        ])
    }
}

impl Reservation {
    /// Makes the reservation if `sign` is 1, and undoes it if -1.
    fn times(&self, sign: i64, hold_expires_at_ms: i64) -> Op {
        let steps = self.added.lanes.map(|tally| Step::by(sign * tally.count).in_window(tally.window));
        // An approval is the only reserved counter that expires.
        let expires_at_ms = if self.key.space == Space::Timed { hold_expires_at_ms + APPROVAL_VALID_MS } else { 0 };
        Op::Add(Add::new(self.key.clone(), steps).until(expires_at_ms))
    }
}

impl From<(Key, Counter)> for Reservation {
    fn from((key, added): (Key, Counter)) -> Self {
        Self { key, added }
    }
}

impl From<Reservation> for (Key, Counter) {
    fn from(Reservation { key, added }: Reservation) -> Self {
        (key, added)
    }
}
