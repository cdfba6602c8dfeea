//! A stand-in for Redis, with the same rules as its two scripts. It can restart, fail over and lose data.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::dice;
use super::world::{Lost, Wire, World};
use crate::ids::WriterId;
use crate::ledger::batch::{Cell, evaluate};
use crate::ledger::keys::Selection;
use crate::ledger::{Batch, Key, Op, Space};
use crate::store::shared::link::{Applied, Connector, Group, Link, NotApplied, Reply, Step};
use crate::store::{Chunk, FORMAT, Head, Snapshot, StoreError, StoreMemory, StoreResult};

/// Longer than a writer resends, so that its caller must find out for itself whether the batch was applied.
const LONG_OUTAGE: Duration = Duration::from_millis(6500);

/// All that a server holds.
#[derive(Clone, Default)]
pub struct Data {
    head: Head,
    cells: BTreeMap<Key, Cell>,
    journal: Vec<Chunk>,
    last_replies: BTreeMap<WriterId, (u64, Applied)>,
}

/// Each server process has a number. Only those in `running` answer.
pub struct Servers {
    world: Arc<World>,
    clock_error_ms: i64,
    running: Mutex<BTreeMap<usize, Data>>,
}

/// A group that can outlive its sender's wait.
#[derive(Clone)]
struct SentGroup {
    writer: WriterId,
    number: u64,
    deadline_ms: i64,
    epoch: i64,
    min_seq: i64,
    batches: Vec<Batch>,
}

impl Data {
    fn value(&self, key: &Key, now_ms: i64) -> Option<Bytes> {
        let cell = self.cells.get(key).filter(|cell| key.space != Space::Timed || cell.expires_at_ms > now_ms)?;
        Some(cell.value.clone())
    }

    fn in_space(&self, space: Space) -> impl Iterator<Item = (&Key, &Cell)> {
        self.cells.iter().filter(move |(key, _)| key.space == space)
    }

    fn apply(&mut self, group: SentGroup, now_ms: i64) -> Result<Applied, NotApplied> {
        if self.head.epoch != group.epoch || self.head.seq < group.min_seq {
            return Err(NotApplied::Untrusted);
        }
        let late = || NotApplied::Failed(StoreError::Unreachable("the group came late".into()));
        match self.last_replies.get(&group.writer) {
            Some((number, reply)) if *number == group.number => return Ok(reply.clone()),
            Some((number, _)) if *number > group.number => return Err(late()),
            _ if now_ms > group.deadline_ms => return Err(late()),
            _ => {}
        }
        let mut lines = Vec::new();
        let mut outcomes = Vec::new();
        for batch in group.batches {
            let backlog = self.head.seq - self.head.archived;
            let Ok((outcome, changes)) = evaluate(batch, backlog, |key| Ok::<_, Infallible>(self.value(key, now_ms)));
            for (key, cell) in changes.cells {
                match cell {
                    Some(cell) => self.cells.insert(key, cell),
                    None => self.cells.remove(&key),
                };
            }
            self.head.seq += changes.entries.len() as i64;
            lines.extend(changes.entries);
            outcomes.push(outcome);
        }
        if !lines.is_empty() {
            self.journal.push(Chunk { last_seq: self.head.seq, lines: lines.join(&b'\n').into() });
        }
        let applied = Applied { outcomes, seq: self.head.seq };
        self.last_replies.insert(group.writer, (group.number, applied.clone()));
        Ok(applied)
    }

    fn step(&mut self, step: Step) {
        let head = &mut self.head;
        match step {
            Step::Trim { epoch, seq } if head.epoch == epoch && head.archived < seq => {
                self.journal.retain(|chunk| chunk.last_seq >= seq);
                head.archived = seq;
            }
            Step::Fence { epoch } if head.epoch.abs() < epoch => head.epoch = -epoch,
            Step::Reopen { epoch, seq } if head.epoch == -epoch && head.seq == seq => {
                head.epoch = epoch;
                head.format = FORMAT;
            }
            _ => {}
        }
    }

    /// As in Redis, expiring values are written at once and the old ones stay, while the rest is replaced whole.
    fn install(&mut self, head: &Head, cells: &[(Key, Cell)]) {
        let is_wanted = self.head.epoch == -head.epoch;
        if is_wanted {
            self.cells.retain(|key, _| key.space == Space::Timed);
            self.journal.clear();
            self.head = head.clone();
        }
        self.cells.extend(cells.iter().filter(|(key, _)| is_wanted || key.space == Space::Timed).cloned());
    }
}

impl Servers {
    pub fn new(world: Arc<World>, clock_error_ms: i64) -> Arc<Self> {
        Arc::new(Self { world, clock_error_ms, running: Mutex::new([(0, Data::default())].into()) })
    }

    fn now_ms(&self) -> i64 {
        self.world.now_ms() + self.clock_error_ms
    }

    /// The server that new connections reach.
    fn primary(&self) -> usize {
        self.running.lock().keys().copied().max().expect("a server is running")
    }

    pub fn snapshot(&self) -> Data {
        let primary = self.primary();
        self.running.lock()[&primary].clone()
    }

    /// `FLUSHALL`: the process and its connections stay.
    pub fn flush(&self) {
        let primary = self.primary();
        self.running.lock().insert(primary, Data::default());
    }

    /// Starts a new primary with `data`. The old one goes on answering those who are connected to it.
    pub fn promote(&self, data: Data) {
        let next = self.primary() + 1;
        self.running.lock().insert(next, data);
    }

    pub fn kill_old_primaries(&self) {
        let primary = self.primary();
        self.running.lock().retain(|number, _| *number == primary);
    }

    /// Nothing if that server is gone.
    fn on<T>(&self, server: usize, work: impl FnOnce(&mut Data, i64) -> T) -> Option<T> {
        self.running.lock().get_mut(&server).map(|data| work(data, self.now_ms()))
    }
}

/// One replica's way to the servers.
#[derive(Clone)]
pub struct StoreAddress {
    pub servers: Arc<Servers>,
    pub wire: Arc<Wire>,
}

struct StoreLink {
    address: StoreAddress,
    server: usize,
    name: String,
}

fn broken() -> StoreError {
    StoreError::Unreachable("the connection broke".into())
}

impl Connector for StoreAddress {
    fn connect(&self) -> Reply<'_, Arc<dyn Link>> {
        Box::pin(async move {
            let server = self.wire.ask(async { self.servers.primary() }).await.map_err(|_| broken())?;
            Ok(Arc::new(StoreLink { address: self.clone(), server, name: format!("server-{server}") }) as Arc<dyn Link>)
        })
    }
}

impl StoreLink {
    async fn ask<T>(&self, work: impl FnOnce(&mut Data, i64) -> T) -> Result<T, Lost> {
        let StoreAddress { servers, wire } = &self.address;
        wire.ask(async { servers.on(self.server, work) }).await?.ok_or(Lost::Unanswered)
    }

    async fn query<T>(&self, work: impl FnOnce(&mut Data, i64) -> T) -> StoreResult<T> {
        self.ask(work).await.map_err(|_| broken())
    }

    /// A copy of the group arrives later, as from a connection that was given up.
    fn send_again_later(&self, group: SentGroup) {
        let servers = self.address.servers.clone();
        let server = self.server;
        tokio::spawn(async move {
            dice::pause(1..8000).await;
            servers.on(server, |data, now_ms| data.apply(group, now_ms).is_ok());
        });
    }
}

impl Link for StoreLink {
    fn server(&self) -> &str {
        &self.name
    }

    fn apply<'a>(&'a self, group: &'a Group<'a>) -> BoxFuture<'a, Result<Applied, NotApplied>> {
        let Group { writer, number, deadline_ms, epoch, min_seq, batches } = *group;
        let group = SentGroup { writer: writer.clone(), number, deadline_ms, epoch, min_seq, batches: batches.into() };
        let wire = &self.address.wire;
        Box::pin(async move {
            if wire.misbehaves() {
                self.send_again_later(group.clone());
            }
            let journals = batches.iter().flat_map(|batch| &batch.ops).any(|op| matches!(op, Op::Append(_)));
            let apply = |data: &mut Data, now_ms| {
                // The worst moment for an outage: the entry is written, and its writer does not learn of it.
                if journals && wire.misbehaves() {
                    wire.cut_for(LONG_OUTAGE);
                }
                data.apply(group, now_ms)
            };
            self.ask(apply).await.unwrap_or_else(|_| Err(NotApplied::Failed(StoreError::Unknown("no reply".into()))))
        })
    }

    fn snapshot<'a>(&'a self, keys: &'a [Key], with_holds: bool) -> Reply<'a, Snapshot> {
        Box::pin(self.query(move |data, now_ms| Snapshot {
            epoch: data.head.epoch,
            seq: data.head.seq,
            values: keys.iter().map(|key| data.value(key, now_ms)).collect(),
            holds: data.in_space(Space::Holds).filter(|_| with_holds).map(|(_, cell)| cell.value.clone()).collect(),
        }))
    }

    fn keys(&self, selection: Selection) -> Reply<'_, Vec<Key>> {
        Box::pin(self.query(move |data, _| data.cells.keys().filter(|key| selection.has(key)).cloned().collect()))
    }

    fn memory(&self) -> Reply<'_, StoreMemory> {
        Box::pin(self.query(|_, _| StoreMemory::default()))
    }

    fn head(&self) -> Reply<'_, (Head, i64)> {
        Box::pin(self.query(|data, now_ms| (Head { server: self.name.clone(), ..data.head.clone() }, now_ms)))
    }

    fn journal(&self, from_seq: i64, chunks_max: usize) -> Reply<'_, Vec<Chunk>> {
        Box::pin(self.query(move |data, _| {
            data.journal.iter().filter(|chunk| chunk.last_seq >= from_seq).take(chunks_max).cloned().collect()
        }))
    }

    fn step(&self, step: Step) -> Reply<'_, ()> {
        Box::pin(self.query(move |data, _| data.step(step)))
    }

    fn install<'a>(&'a self, head: &'a Head, cells: &'a [(Key, Cell)]) -> Reply<'a, ()> {
        Box::pin(self.query(move |data, _| data.install(head, cells)))
    }

    fn unsafe_setting(&self) -> Reply<'_, Option<String>> {
        Box::pin(self.query(|_, _| None))
    }
}
