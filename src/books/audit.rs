//! Checks the live store against the journal, while calls go on.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::Serialize;

use super::Books;
use super::progress::AWAIT_ARCHIVE;
use super::reads::HeldNow;
use super::replaying::Replaying;
use crate::clock::{self, DAY_MS};
use crate::database::reports::DayTotal;
use crate::error::{Code, Error, Result};
use crate::ledger::counter::Counter;
use crate::ledger::keys::{self, Selection};
use crate::ledger::replay::OpenReservations;
use crate::money::Amount;

const KEYS_PER_SNAPSHOT: usize = 5000;
const DIFFERENCES_SHOWN: usize = 100;

#[derive(Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    pub balanced: bool,
    pub entries: i64,
    /// The entries up to this one were not read again, but taken from a checkpoint. Zero if all were read.
    pub from_checkpoint: i64,
    pub open_holds: usize,
    pub held: Amount,
    /// The operator's fees so far.
    pub fees: Amount,
    pub differences: Vec<String>,
}

impl Books {
    /// Each page of keys is read at one instant with the open holds, and compared with the journal up to that instant.
    /// A full audit reads every entry that the database has. Otherwise it begins at the last checkpoint.
    pub async fn audit(&self, is_full: bool) -> Result<Audit> {
        self.flush().await?;
        let start_seq = if is_full { self.database.moved_out_through().await? } else { self.archived_seq() };
        let mut replaying = self.replay_from_checkpoint(start_seq).await?;
        let mut audit = Audit { from_checkpoint: replaying.seq, ..Audit::default() };
        let last_day_before = replaying.sums.keys().next_back().filter(|_| !is_full).map(|(day, _)| *day);
        self.replay_to(&mut replaying, self.archived_seq()).await?;
        let mut all_keys = self.store.keys(Selection::Journaled).await?;
        all_keys.extend(replaying.replay.cells.keys().cloned().chain([keys::fees()]));
        all_keys.retain(|key| Selection::Journaled.has(key));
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
        audit.differences.extend(self.misreported_days(&mut replaying, last_day_before.unwrap_or(0)).await?);
        let Replaying { replay, seq, gaps, .. } = replaying;
        audit.entries = seq;
        audit.fees = Counter::amount(replay.value(&keys::fees()));
        audit.differences.extend(gaps.iter().map(|seq| format!("entry {seq} is missing from the journal")));
        audit.differences.extend(replay.unbalanced.iter().map(|id| format!("the postings of {id} do not sum to zero")));
        audit.balanced = audit.differences.is_empty();
        audit.differences.truncate(DIFFERENCES_SHOWN);
        Ok(audit)
    }

    /// Compares the daily sums, which statements use, with the entries.
    async fn misreported_days(&self, replaying: &mut Replaying, first_day: i64) -> Result<Vec<String>> {
        let (totals, as_of_seq) = self.database.day_totals(first_day).await?;
        self.replay_to(replaying, as_of_seq).await?;
        let mut expected = replaying.sums.split_off(&(first_day, String::new()));
        let mut wrong = Vec::new();
        for DayTotal { day, kind, sum } in totals {
            let key = (day, kind);
            if expected.remove(&key) != Some(sum) {
                wrong.push(key);
            }
        }
        let describe = |(day, kind)| {
            format!("the daily sums of `{kind}` differ from the journal on {}", clock::date(day * DAY_MS))
        };
        Ok(wrong.into_iter().chain(expected.into_keys()).map(describe).collect())
    }
}

fn shown(value: Option<&Bytes>) -> String {
    match (value, Counter::parse(value)) {
        (None, _) => "nothing".into(),
        (_, Some(counter)) => format!("{:?}", counter.lanes.map(|tally| tally.count)),
        (Some(text), None) => String::from_utf8_lossy(text).into_owned(),
    }
}
