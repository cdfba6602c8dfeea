//! What a copy of the database needs from the ledger store, so that it lacks no charge that was answered.

use std::path::Path;

use super::peers::{entries_in, hold_to_hand_in};
use super::reads::HeldNow;
use super::recovery::restore_mark;
use crate::database::Database;
use crate::database::meta::Meta;
use crate::database::recovery::HandedInKind;
use crate::database::results::SavedResult;
use crate::error::{Error, Result};
use crate::ids::Account;
use crate::ledger::hold::Stage;
use crate::ledger::idempotency::OUTCOME_KEPT_MS;
use crate::ledger::{delivery, keys};
use crate::store::{Chunk, Embedded, Store, StoreError};

const CHUNKS_PER_READ: usize = 1000;

/// The part of the journal that is still in the ledger store. Read it before the database is copied: whatever the
/// archiver takes from the store meanwhile is then in the copy.
#[derive(Default)]
pub struct JournalTail {
    chunks: Vec<Chunk>,
    /// The hub and the epoch that the store belongs to. Nothing for a data folder, where the two lie side by side.
    origin: Option<(String, i64)>,
}

fn unreadable(cause: StoreError) -> Error {
    Error::invalid(format!("The ledger store cannot be read, so the copy would lack the newest charges: {cause}."))
}

impl JournalTail {
    /// A running hub may be using the folder.
    pub fn in_folder(folder: &Path) -> Result<Self> {
        Ok(Self { chunks: Embedded::journal_in(folder).map_err(unreadable)?, origin: None })
    }

    pub async fn in_store(store: &Store) -> Result<Self> {
        let head = store.head().await.map_err(unreadable)?;
        let mut chunks: Vec<Chunk> = Vec::new();
        loop {
            let from_seq = chunks.last().map_or(0, |chunk| chunk.last_seq + 1);
            let more = store.journal(from_seq, CHUNKS_PER_READ).await.map_err(unreadable)?;
            if more.is_empty() || from_seq > head.seq {
                return Ok(Self { chunks, origin: Some((head.owner, head.epoch)) });
            }
            chunks.extend(more);
        }
    }

    /// Adds what `copy` lacks. Its first start then archives that.
    pub async fn add_to(&self, copy: &Database) -> Result<()> {
        let cursor = copy.cursor().await?;
        let hub_id = copy.meta(Meta::HubId).await?.unwrap_or_default();
        if self.origin.as_ref().is_some_and(|origin| *origin != (hub_id, cursor.opened_epoch)) {
            return Ok(());
        }
        let entries = self.chunks.iter().flat_map(|chunk| entries_in(chunk, cursor.opened_epoch));
        Ok(copy.hand_in(&entries.filter(|entry| entry.seq > cursor.seq).collect::<Vec<_>>()).await?)
    }
}

/// Makes a hub that starts on `copy` start stopped, and gives the moment that the copy holds.
///
/// That is `moment_ms`, or else the time of the last entry. A copy that is marked already keeps its moment.
pub async fn mark_as_restored(copy: &Database, moment_ms: Option<i64>) -> Result<i64> {
    let earlier = copy.handed_in().await?.into_iter().find(|item| item.kind == HandedInKind::Restore);
    if let Some(moment_ms) = earlier.and_then(|mark| mark.body.parse().ok()) {
        return Ok(moment_ms);
    }
    let moment_ms = match moment_ms {
        Some(moment_ms) => moment_ms,
        None => copy.last_entry_at_ms().await?,
    };
    copy.hand_in(&[restore_mark(moment_ms)]).await?;
    Ok(moment_ms)
}

/// How many journal entries a hub that starts on `copy` will have.
pub async fn entries_in_copy(copy: &Database) -> Result<i64> {
    let handed_in = copy.handed_in().await?.iter().filter(|item| item.kind == HandedInKind::Entry).count();
    Ok(copy.cursor().await?.seq + handed_in as i64)
}

/// Carries a stopped hub's pending jobs and kept replies over to `copy`.
pub async fn carry_over(embedded: Embedded, copy: &Database) -> Result<()> {
    let store = Store::Embedded(embedded.into());
    let epoch = copy.cursor().await?.opened_epoch;
    let HeldNow { holds, marks } = HeldNow::read(store.unchecked_holds().await.map_err(unreadable)?);
    let jobs = holds.iter().filter(|hold| matches!(hold.stage(), Stage::Pending(_) | Stage::Polling { .. }));
    copy.hand_in(&jobs.map(|hold| hold_to_hand_in(hold, epoch)).collect::<Vec<_>>()).await?;
    let replies = store.keys(keys::REPLIES).await.map_err(unreadable)?;
    let kept = replies.into_iter().filter_map(|key| Some((keys::charge_of_reply(&key)?, key)));
    let undelivered = marks.into_iter().map(|mark| (mark.charge.clone(), keys::delivery_mark(&mark.charge)));
    for (charge, key) in kept.chain(undelivered) {
        let reply = store.get(key).await.map_err(unreadable)?.map(|stored| delivery::unpack(stored).reply);
        if let Some(reply) = reply.filter(|reply| !reply.is_empty()) {
            let expires_at_ms = store.now_ms() + OUTCOME_KEPT_MS;
            copy.save_result(SavedResult { charge: &charge, buyer: &Account::hub(), reply: &reply, expires_at_ms })
                .await?;
        }
    }
    Ok(())
}
