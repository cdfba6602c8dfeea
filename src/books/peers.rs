//! This replica's part in every recovery: it shows that it is alive, and hands in what only it may still have.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::Books;
use super::journal::parse_line;
use crate::database::recovery::{HandedIn, HandedInKind};
use crate::ids::ReplicaId;
use crate::ledger::{Event, Hold};
use crate::store::Chunk;

const BEAT_EVERY: Duration = Duration::from_secs(1);
/// A replica that misses this many of our beats is taken for dead, and no recovery waits for it.
const BEATS_MISSED_MAX: u32 = 5;
/// How long a recovery waits for a replica that beats, but hands nothing in.
const AWAIT_HAND_IN: Duration = Duration::from_secs(30);
const ASK_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Peer {
    books: Arc<Books>,
    id: ReplicaId,
    /// This replica has handed in all that it knew before this epoch. Nothing until it has joined.
    epoch: Cell<Option<i64>>,
}

/// What this replica last saw of another.
struct Sighting {
    beats: i64,
    missed: u32,
}

/// The entries of a chunk, to be handed in.
pub(super) fn entries_in(chunk: &Chunk, epoch: i64) -> impl Iterator<Item = HandedIn> {
    chunk.numbered_lines().filter_map(move |(seq, line)| {
        let (entry, body) = parse_line(line).ok()?;
        // No money moves for an intent before it is archived. So if the store has lost one, its call simply fails.
        if let Event::Intent { record, .. } = &entry.event
            && Hold::read(record.clone().into()).is_ok_and(|hold| hold.moves_outside_money())
        {
            return None;
        }
        Some(HandedIn { kind: HandedInKind::Entry, id: entry.id, epoch, seq, body: body.into() })
    })
}

pub(super) fn hold_to_hand_in(hold: &Hold, epoch: i64) -> HandedIn {
    let body = String::from_utf8_lossy(hold.stored()).into_owned();
    HandedIn { kind: HandedInKind::Hold, id: hold.id.clone(), epoch, seq: 0, body }
}

impl Peer {
    pub fn new(books: Arc<Books>) -> Self {
        Self { id: ReplicaId::new(books.now_ms()), books, epoch: Cell::new(None) }
    }

    /// Whether it has done its part for this epoch. The embedded store has one process, and loses nothing.
    pub fn is_ready_for(&self, epoch: i64) -> bool {
        self.books.store.shared().is_none() || self.epoch.get().is_some_and(|own| own >= epoch)
    }

    /// Stops using the store, and gives the database whatever the archive may lack. Only then does it say so.
    pub async fn prepare_for(&self, epoch: i64) -> sqlx::Result<()> {
        if self.is_ready_for(epoch) {
            return Ok(());
        }
        self.hand_in().await?;
        self.books.database.beat(&self.id, epoch).await?;
        self.epoch.set(Some(epoch));
        Ok(())
    }

    async fn hand_in(&self) -> sqlx::Result<()> {
        let Some(store) = self.books.store.shared() else { return Ok(()) };
        let unarchived = store.trust.withdraw().await;
        let mut items: Vec<_> = unarchived.iter().flat_map(|kept| entries_in(&kept.chunk, kept.epoch)).collect();
        let epoch = self.epoch.get().unwrap_or_default();
        items.extend(self.books.streams.holds().iter().map(|hold| hold_to_hand_in(hold, epoch)));
        if !items.is_empty() {
            self.books.database.hand_in(&items).await?;
        }
        store.trust.forget_unarchived();
        Ok(())
    }

    /// The last step of a shutdown.
    pub async fn leave(&self) -> sqlx::Result<()> {
        if self.epoch.take().is_some() {
            self.hand_in().await?;
            self.books.database.forget_replica(&self.id, None).await?;
        }
        Ok(())
    }

    /// Waits until every living replica is ready for the epoch.
    pub async fn wait_for_others(&self, epoch: i64) -> sqlx::Result<()> {
        let started = Instant::now();
        while self.books.store.shared().is_some() && started.elapsed() < AWAIT_HAND_IN {
            if self.books.database.replicas().await?.iter().all(|replica| replica.epoch >= epoch) {
                break;
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
        Ok(())
    }

    /// Beats, and forgets replicas that have stopped beating. It counts beats, so no two clocks need to agree.
    pub async fn keep_beating(&self) {
        let mut sightings = BTreeMap::new();
        loop {
            tokio::time::sleep(BEAT_EVERY).await;
            // While the database is away, the others cannot beat either.
            sightings = self.beat(sightings).await.unwrap_or_default();
        }
    }

    async fn beat(&self, earlier: BTreeMap<ReplicaId, Sighting>) -> sqlx::Result<BTreeMap<ReplicaId, Sighting>> {
        let database = &self.books.database;
        let mut sightings = BTreeMap::new();
        let Some(epoch) = self.epoch.get() else { return Ok(sightings) };
        database.beat(&self.id, epoch).await?;
        for replica in database.replicas().await? {
            let unchanged = earlier.get(&replica.id).filter(|sighting| sighting.beats == replica.beats);
            let missed = unchanged.map_or(0, |sighting| sighting.missed + 1);
            if missed >= BEATS_MISSED_MAX {
                database.forget_replica(&replica.id, Some(replica.beats)).await?;
            }
            sightings.insert(replica.id, Sighting { beats: replica.beats, missed });
        }
        self.books.replicas.store(sightings.len(), Ordering::Relaxed);
        Ok(sightings)
    }
}
