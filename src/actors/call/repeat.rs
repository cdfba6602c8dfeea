//! A call whose key or payment is already claimed: it gets the first call's outcome, waiting for it if need be.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::types::{Answer, Failed, Served};
use crate::actors::Hub;
use crate::actors::session::unconfirmed;
use crate::error::{Code, Error, Result};
use crate::ids::Id;
use crate::ledger::claim::{self, Claim, ClaimRecord, ClaimState};
use crate::ledger::hold::Stage;
use crate::ledger::{Entry, Hold, decode, keys};
use crate::money::Amount;
use crate::upstream::Reply;

const FIRST_WAIT: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// Beyond the provider's timeout, for the capture.
const WAIT_MARGIN: Duration = Duration::from_secs(2);
/// For a payment on a chain, after which the repeat is told that the outcome is still unknown.
const AWAIT_CHAIN: Duration = Duration::from_secs(8);

/// Waiting repeats hold no money, so no account's limit bounds them. They may take only this much of a replica.
static WAITING: Semaphore = Semaphore::const_new(4096);

pub enum Earlier {
    /// The key may be taken, replacing this record.
    Free(Option<Bytes>),
    /// With its reply, if that is still kept.
    Done(Box<Entry>, Option<Box<Reply>>),
    /// The call that this one waited for failed.
    Failed(Error),
    /// A job that may be asked about again, and its hold as stored.
    Pending(Box<Hold>, Bytes),
}

pub async fn follow(hub: &Hub, claim: &Claim, mut found: Option<Bytes>, timeout_ms: u32) -> Result<Earlier> {
    let (mut wait, started, mut on_chain_since) = (FIRST_WAIT, Instant::now(), None);
    let (mut awaited, place) = (None, WAITING.try_acquire());
    loop {
        let Some(record) = found.as_deref().map(decode::<ClaimRecord>).transpose()? else {
            return Ok(Earlier::Free(None));
        };
        let id = match record.state {
            ClaimState::Failed(id, error) if awaited.as_ref() == Some(&id) => return Ok(Earlier::Failed(error)),
            ClaimState::Failed(..) => return Ok(Earlier::Free(found)),
            ClaimState::Done(id) if record.request == claim.request => return outcome(hub, &id, found).await,
            ClaimState::Done(_) => return Err(claim::conflict()),
            ClaimState::Open(id) => id,
        };
        let mut read = hub.books.store.read(&[claim.store_key(), keys::hold(&id)]).await?;
        let (stored, now_found) = (read.pop().flatten(), read.pop().flatten());
        let is_unchanged = std::mem::replace(&mut found, now_found) == found;
        match stored.filter(|_| is_unchanged) {
            // The hold was lost in a rebuild, and its call with it.
            None if is_unchanged => return Ok(Earlier::Free(found)),
            None => {}
            Some(_) if record.request != claim.request => return Err(claim::conflict()),
            Some(stored) => {
                let hold: Hold = decode(&stored)?;
                match hold.stage {
                    Stage::Pending { .. } => return Ok(Earlier::Pending(Box::new(hold), stored)),
                    Stage::Settling { .. }
                        if on_chain_since.get_or_insert_with(Instant::now).elapsed() > AWAIT_CHAIN =>
                    {
                        return Err(unconfirmed(&id));
                    }
                    _ if started.elapsed() > Duration::from_millis(timeout_ms.into()) + WAIT_MARGIN
                        || hub.calls.is_closed()
                        || place.is_err() =>
                    {
                        let message = "The first call with this key has not finished. Repeat it shortly; it is never charged twice.";
                        return Err(Error::new(Code::CallInProgress, message)
                            .with("chargeId", &id)
                            .retry_after_ms(1000));
                    }
                    _ => tokio::time::sleep(wait).await,
                }
                wait = LONGEST_WAIT.min(wait * 2);
            }
        }
        awaited = Some(id).filter(|_| record.request == claim.request);
    }
}

async fn outcome(hub: &Hub, id: &Id, record: Option<Bytes>) -> Result<Earlier> {
    let kept = hub.books.store.get(keys::reply(id)).await.map_err(|_| unconfirmed(id))?.unwrap_or_default();
    let (entry, reply) = claim::unpack_reply(&kept);
    let entry = match entry {
        [] => hub.books.entry(id).await.map_err(|_| unconfirmed(id))?,
        entry => hub.books.store.confirm().await.map_err(|_| unconfirmed(id)).and_then(|()| decode(entry))?,
    };
    // With no entry, a rollback took the charge, and the key is free again.
    Ok(entry
        .map_or(Earlier::Free(record), |entry| Earlier::Done(Box::new(entry), Reply::from_stored(reply).map(Box::new))))
}

pub async fn answer(hub: &Hub, entry: Entry, reply: Option<Box<Reply>>) -> Result<Answer> {
    let Some(reply) = reply.map(|reply| *reply) else {
        let message = format!(
            "This call was charged once, as {}, and its reply is no longer kept. Nothing more was charged. Use a new key to buy it again.",
            entry.id
        );
        let error = Error::new(Code::ReplyExpired, message).with("chargeId", &entry.id);
        return Ok(Answer::Failed(Box::new(Failed { entry: Some(entry), ..error.into() })));
    };
    Ok(Answer::Served(Box::new(Served {
        reply,
        remaining: remaining_after(hub, &entry).await,
        entry: Some(entry),
        is_repeat: true,
    })))
}

/// What the token that paid `entry` can spend now.
pub async fn remaining_after(hub: &Hub, entry: &Entry) -> Option<Amount> {
    let charge = entry.charge()?;
    let lineage = hub.books.lineage(&charge.buyer, charge.tokens.first()?).await.ok()??;
    Some(hub.books.allowance(&lineage.ancestry).await.ok()?.remaining_usdc)
}
