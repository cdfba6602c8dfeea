//! The console's memory of the forms that were sent, by which a second click does nothing twice.

use std::time::Duration;

use tokio::time::Instant;

use super::Caller;
use crate::clock::{DAY_MS, MINUTE_MS};
use crate::database::tables::SentForm;
use crate::error::{Code, Error, Result};
use crate::ids::FormId;

/// An outcome may hold a new secret, so it is given only for a short while.
const OUTCOME_SHOWN_MS: i64 = 5 * MINUTE_MS;
const AWAIT_FIRST_SENDING: Duration = Duration::from_secs(130);
const ASK_EVERY: Duration = Duration::from_millis(100);

/// Whether this is the form's first sending. If it is not, this waits until the first has finished.
pub async fn is_first_sending(caller: &Caller, id: &FormId) -> Result<bool> {
    let started = Instant::now();
    let now_ms = caller.now_ms();
    let sent = SentForm { id: id.clone(), created_at_ms: now_ms, expires_at_ms: now_ms + DAY_MS, outcome: None };
    while !caller.database().insert(&sent).await? {
        if caller.database().get::<SentForm>(id).await?.is_some_and(|first| first.outcome.is_some()) {
            return Ok(false);
        }
        if started.elapsed() > AWAIT_FIRST_SENDING {
            return Err(Error::new(Code::OutcomeUnknown, "This form was sent before. Check whether it took effect."));
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
    Ok(true)
}

/// A form that failed may be sent again.
pub async fn forget(caller: &Caller, id: &FormId) -> Result<()> {
    caller.database().delete::<SentForm>(id).await
}

/// Keeps the outcome, encrypted so that only the browser `reader` can get it.
pub async fn finish(caller: &Caller, id: &FormId, reader: &str, outcome: &[u8]) -> Result<()> {
    let note_outcome = |sent: &mut SentForm| {
        sent.outcome = Some(caller.identity().vault.seal(reader, outcome));
        true
    };
    caller.database().update(id, note_outcome).await.map(drop)
}

pub async fn outcome(caller: &Caller, id: &FormId, reader: &str) -> Option<Vec<u8>> {
    let sent: SentForm = caller.database().get(id).await.ok()??;
    let sealed = sent.outcome.filter(|_| caller.now_ms() < sent.created_at_ms + OUTCOME_SHOWN_MS)?;
    caller.identity().vault.open(reader, &sealed)
}
