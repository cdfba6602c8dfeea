//! What all parts of a run share: the true time, the state of the wires, and the record of what happened.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::dice::{self, chance};
use crate::clock::simulated::Clock;

pub struct World {
    started: Instant,
    /// What the true clock showed at the start, plus all time that was skipped since.
    origin_ms: AtomicI64,
    /// Wires lose things only while this is set.
    is_stormy: AtomicBool,
    history: Mutex<Vec<String>>,
    seen: Mutex<BTreeMap<&'static str, usize>>,
}

impl World {
    pub fn new(origin_ms: i64) -> Self {
        Self {
            started: Instant::now(),
            origin_ms: origin_ms.into(),
            is_stormy: false.into(),
            history: Mutex::default(),
            seen: Mutex::default(),
        }
    }

    /// A machine's clock, which is `error_ms` ahead of the true time.
    pub fn clock(&self, error_ms: i64) -> Clock {
        Clock { started: self.started, origin_ms: self.origin_ms.load(Ordering::Relaxed) + error_ms }
    }

    pub fn now_ms(&self) -> i64 {
        self.clock(0).now_ms()
    }

    /// Moves every clock on at once, which is quicker than simulating an idle hour.
    pub fn skip(&self, ms: i64) {
        self.origin_ms.fetch_add(ms, Ordering::Relaxed);
    }

    pub fn set_stormy(&self, is_stormy: bool) {
        self.is_stormy.store(is_stormy, Ordering::Relaxed);
    }

    pub fn is_stormy(&self) -> bool {
        self.is_stormy.load(Ordering::Relaxed)
    }

    pub fn log(&self, line: impl std::fmt::Display) {
        self.history.lock().push(format!("{:>9.3} {line}", self.started.elapsed().as_secs_f64()));
    }

    /// Counts a kind of event, so that a test can tell what the seeds covered.
    pub fn count(&self, what: &'static str) {
        *self.seen.lock().entry(what).or_default() += 1;
    }

    pub fn history(&self) -> Vec<String> {
        self.history.lock().clone()
    }

    pub fn seen(&self) -> BTreeMap<&'static str, usize> {
        self.seen.lock().clone()
    }
}

/// The way from one replica to one other machine.
pub struct Wire {
    world: Arc<World>,
    /// The share of messages that are lost. As many again are slow.
    loss: f64,
    cut_until: Mutex<Instant>,
}

pub enum Lost {
    /// The sender knows that nothing was sent.
    Unsent,
    /// The sender cannot tell whether the other side acted.
    Unanswered,
}

impl Wire {
    pub fn new(world: Arc<World>, loss: f64) -> Arc<Self> {
        Arc::new(Self { world, loss, cut_until: Mutex::new(Instant::now()) })
    }

    pub fn cut_for(&self, duration: Duration) {
        let mut cut_until = self.cut_until.lock();
        *cut_until = cut_until.max(Instant::now() + duration);
    }

    fn is_cut(&self) -> bool {
        Instant::now() < *self.cut_until.lock()
    }

    pub fn misbehaves(&self) -> bool {
        self.world.is_stormy() && chance(self.loss)
    }

    /// Takes one message across. False if it is lost.
    async fn carry(&self) -> bool {
        dice::pause(if self.misbehaves() { 10..1500 } else { 1..3 }).await;
        !self.is_cut() && !self.misbehaves()
    }

    /// Runs `work` on the other side.
    pub async fn ask<T>(&self, work: impl Future<Output = T>) -> Result<T, Lost> {
        let is_refused = self.is_cut();
        if !self.carry().await || is_refused {
            return Err(if is_refused { Lost::Unsent } else { Lost::Unanswered });
        }
        let answer = work.await;
        if self.carry().await { Ok(answer) } else { Err(Lost::Unanswered) }
    }
}
