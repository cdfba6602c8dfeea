//! A ledger store that replicas share. This file reads from it, `writer` writes, and `trust` says when either may.

pub mod link;
pub mod trust;
pub(super) mod writer;

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use self::link::{Connector, Link, Step};
use self::trust::{Trust, being_checked};
use super::types::{Chunk, Head, Snapshot, StoreMemory, StoreResult};
use crate::ledger::Key;
use crate::ledger::batch::Cell;
use crate::ledger::keys::Selection;

pub struct Shared {
    pub trust: Arc<Trust>,
    reader: Mutex<Reader>,
}

#[derive(Default)]
struct Reader {
    link: Option<Arc<dyn Link>>,
    has_broken: bool,
}

impl Shared {
    pub fn new(connector: Box<dyn Connector>) -> Self {
        Self { trust: Trust::new(connector).into(), reader: Mutex::default() }
    }

    /// Makes the next read look for the primary again. The old link may lead to one that has been replaced.
    pub fn reconnect(&self) {
        self.reader.lock().link = None;
    }

    async fn reader(&self) -> StoreResult<Arc<dyn Link>> {
        let has_broken = match &*self.reader.lock() {
            Reader { link: Some(link), .. } => return Ok(link.clone()),
            reader => reader.has_broken,
        };
        let link = self.trust.connect(has_broken).await?;
        *self.reader.lock() = Reader { link: Some(link.clone()), has_broken: false };
        Ok(link)
    }

    /// Runs a command that is safe to repeat, once more on a new link if the old one has broken.
    async fn query<T, F>(&self, command: impl Fn(Arc<dyn Link>) -> F) -> StoreResult<T>
    where
        F: Future<Output = StoreResult<T>>,
    {
        let mut retries_left = 1;
        loop {
            let failure = match command(self.reader().await?).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            *self.reader.lock() = Reader { link: None, has_broken: true };
            if retries_left == 0 {
                return Err(failure);
            }
            retries_left -= 1;
        }
    }

    pub(super) async fn snapshot(&self, keys: &[Key], with_holds: bool) -> StoreResult<Snapshot> {
        for _attempt in 0..2 {
            // Taken before the read: while the reply is on its way, the position may move past what it shows.
            let read = |link: Arc<dyn Link>| async move {
                let position = self.trust.trusts(&*link);
                Ok((link.snapshot(keys, with_holds).await?, position, link))
            };
            let (snapshot, position, link) = self.query(read).await?;
            match position {
                Some(position) if snapshot.epoch == position.epoch && snapshot.seq >= position.min_seq => {
                    return Ok(snapshot);
                }
                Some(position) => drop(self.trust.suspect(position.epoch)),
                None => {}
            }
            self.trust.wait_for(&*link).await?;
        }
        Err(being_checked())
    }

    pub(super) async fn unchecked_holds(&self) -> StoreResult<Vec<Bytes>> {
        Ok(self.query(|link| async move { link.snapshot(&[], true).await }).await?.holds)
    }

    pub(super) async fn keys(&self, selection: Selection) -> StoreResult<Vec<Key>> {
        self.query(|link| async move { link.keys(selection).await }).await
    }

    pub(super) async fn memory(&self) -> StoreResult<StoreMemory> {
        self.query(|link| async move { link.memory().await }).await
    }

    /// Also sets our clock by the server's.
    pub(super) async fn head(&self) -> StoreResult<Head> {
        let before = self.trust.position();
        let (head, server_now_ms) = self.query(|link| async move { link.head().await }).await?;
        self.trust.set_clock(server_now_ms);
        if head.epoch == before.epoch && head.seq < before.min_seq {
            self.trust.suspect(before.epoch);
        }
        Ok(Head { is_suspect: head.epoch == before.epoch && self.trust.is_suspect(), ..head })
    }

    pub(super) async fn journal(&self, from_seq: i64, chunks_max: usize) -> StoreResult<Vec<Chunk>> {
        self.query(|link| async move { link.journal(from_seq, chunks_max).await }).await
    }

    pub(super) async fn step(&self, step: Step) -> StoreResult<()> {
        self.query(|link| async move { link.step(step).await }).await
    }

    /// On a link of its own, which is never retried: a server that restarted midway may have lost part of the work.
    pub(super) async fn install(&self, head: &Head, cells: Vec<(Key, Cell)>) -> StoreResult<()> {
        self.trust.connect(false).await?.install(head, &cells).await
    }

    pub(super) async fn unsafe_setting(&self) -> StoreResult<Option<String>> {
        self.query(|link| async move { link.unsafe_setting().await }).await
    }
}
