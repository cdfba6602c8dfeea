//! Checks the live store against the journal, while calls go on.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::Serialize;

use super::Books;
use super::journal::Replaying;
use super::progress::AWAIT_ARCHIVE;
use super::reads::HeldNow;
use crate::error::{Code, Error, Result};
use crate::ledger::counter::Counter;
use crate::ledger::replay::OpenReservations;
use crate::ledger::{Space, keys};
use crate::money::Amount;

const KEYS_PER_SNAPSHOT: usize = 5000;
const DIFFERENCES_SHOWN: usize = 100;

#[derive(Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    pub balanced: bool,
    pub entries: i64,
    pub open_holds: usize,
    pub held: Amount,
    /// The operator's fees so far.
    pub fees: Amount,
    pub differences: Vec<String>,
}

impl Books {
    /// Each page of keys is read at one instant with the open holds, and compared with the journal up to that instant.
    pub async fn audit(&self) -> Result<Audit> {
        let mut audit = Audit::default();
        let mut replaying = Replaying::new(i64::MAX);
        self.flush().await?;
        self.replay_to(&mut replaying, self.archived_seq()).await?;
        let mut all_keys = self.store.state_keys().await?;
        all_keys.extend(replaying.replay.cells.keys().cloned().chain([keys::fees()]));
        all_keys.retain(|key| key.space == Space::State && key.is_journaled());
        all_keys.sort_unstable();
        all_keys.dedup();
        for page in all_keys.chunks(KEYS_PER_SNAPSHOT) {
            let snapshot = self.store.snapshot(page).await?;
            self.progress.wait_for_entry(snapshot.epoch, snapshot.seq, AWAIT_ARCHIVE).await?;
            // A recovery may have numbered the entries anew.
            if self.store.read(&[]).await?.epoch != snapshot.epoch {
                return Err(Error::new(
                    Code::Unavailable,
                    "The ledger store was recovered during the audit. Run it again.",
                ));
            }
            self.replay_to(&mut replaying, snapshot.seq).await?;
            let holds = HeldNow::read(snapshot.holds).holds;
            let open = OpenReservations::of(&holds);
            for (key, stored) in page.iter().zip(&snapshot.values) {
                if !replaying.replay.agrees(key, stored.as_ref(), &open) {
                    let stored = shown(stored.as_ref());
                    let expected = shown(replaying.replay.value(key));
                    audit
                        .differences
                        .push(format!("`{}` is {stored} in the store, and {expected} by the journal", key.name));
                }
            }
            audit.open_holds = holds.len();
            audit.held = holds.iter().map(|hold| hold.amount).sum();
        }
        let Replaying { replay, seq, gaps } = replaying;
        audit.entries = seq;
        audit.fees = Counter::amount(replay.value(&keys::fees()));
        audit.differences.extend(gaps.iter().map(|seq| format!("entry {seq} is missing from the journal")));
        audit.differences.extend(replay.unbalanced.iter().map(|id| format!("the postings of {id} do not sum to zero")));
        for kind in self.database.misreported_kinds().await? {
            audit.differences.push(format!("the daily sums of `{kind}` differ from the journal"));
        }
        audit.balanced = audit.differences.is_empty();
        audit.differences.truncate(DIFFERENCES_SHOWN);
        Ok(audit)
    }
}

fn shown(value: Option<&Bytes>) -> String {
    match (value, Counter::parse(value)) {
        (None, _) => "nothing".into(),
        (_, Some(counter)) => format!("{:?}", counter.lanes.map(|tally| tally.count)),
        (Some(text), None) => String::from_utf8_lossy(text).into_owned(),
    }
}
