//! Committing commands: every change to the ledger other than a call.

use std::time::Duration;

use super::Books;
use crate::database::{Filter, Record};
use crate::error::{Code, Error, Result};
use crate::ids::{Account, EntryId, TokenId};
use crate::json::decode;
use crate::ledger::command::{Command, Recorded};
use crate::ledger::counter::Counter;
use crate::ledger::entry::Change;
use crate::ledger::refund::RefundTerms;
use crate::ledger::token::{Token, TokenState};
use crate::ledger::{Charge, Entry, Outcome, keys};
use crate::money::Amount;
use crate::store::StoreError;

/// How often a command is tried while others keep changing what it was built from.
const ATTEMPTS_MAX: usize = 20;
/// A stop holds as soon as the store has it. It waits this long for the archive only so that lists show it too.
const STOP_AWAITS_ARCHIVE: Duration = Duration::from_secs(2);

/// A limit on how many records of one kind an account may have.
pub struct Quota<'a, R> {
    pub account: &'a Account,
    /// Picks the records that count.
    pub counted: Filter<R>,
    pub max: usize,
}

impl<R: Record> Quota<'_, R> {
    pub fn reached(&self) -> Error {
        let message = format!("The account has {} {}s, which is the most it may. Remove one first.", self.max, R::NAME);
        Error::new(Code::LimitReached, message)
    }
}

/// A refund to make of a charge.
pub struct Refunded<'a> {
    pub charge_id: &'a EntryId,
    pub charge: &'a Charge,
    /// The id of the refund's own entry. A second refund with the same id gives the first one's entry.
    pub id: EntryId,
    /// All that is left, unless set.
    pub amount: Option<Amount>,
    pub by_operator: bool,
    pub reason: String,
    pub change: Change,
}

fn unconfirmed() -> Error {
    let message = "The change may have been made, but is not confirmed. Send the request again, with the same \
                   Idempotency-Key if it had one.";
    Error::new(Code::OutcomeUnknown, message)
}

impl Books {
    async fn apply(&self, command: &Command) -> Result<Recorded> {
        for _ in 0..ATTEMPTS_MAX {
            let own = command.batch();
            let mut batch = self.recall_for(&own).await?;
            let recalling = batch.ops.len();
            batch.ops.extend(own.ops);
            return match self.writer.apply(batch).await {
                // Something was retired or recalled meanwhile.
                Ok(Outcome::Refused { op, .. }) if op < recalling => continue,
                Ok(Outcome::Refused { op, found }) => command.conclude(&Outcome::Refused { op: op - recalling, found }),
                Ok(applied) => command.conclude(&applied),
                Err(StoreError::Unknown(_)) => Err(unconfirmed()),
                Err(unreachable) => Err(unreachable.into()),
            };
        }
        Err(Error::new(Code::Unavailable, "The ledger is busy with its upkeep. Try again.").retry_after_ms(1000))
    }

    /// Returns only once the database has the entry too.
    pub async fn commit(&self, command: &Command) -> Result<Recorded> {
        self.progress.wait_until_working().await?;
        let recorded = self.apply(command).await?;
        self.flush().await.map_err(|_| unconfirmed())?;
        // The flush also ends if the store was recovered meanwhile, which may have been without this entry.
        if recorded == Recorded::Now && !matches!(self.database.entry(&command.entry.id).await, Ok(Some(_))) {
            return Err(unconfirmed());
        }
        Ok(recorded)
    }

    /// For a command that only stops something. It succeeds even while the database is away.
    pub async fn commit_stop(&self, command: &Command) -> Result<Recorded> {
        let recorded = self.apply(command).await?;
        let _ = self.flush_within(STOP_AWAITS_ARCHIVE).await;
        Ok(recorded)
    }

    /// Commits an entry whose id may have been used before, and gives whichever entry then has that id.
    pub async fn commit_once(&self, command: Command) -> Result<Entry> {
        match self.commit(&command).await? {
            Recorded::Now => Ok(command.entry),
            Recorded::Already => self.database.entry(&command.entry.id).await?.ok_or_else(unconfirmed),
        }
    }

    /// Commits a command that makes one record, unless that would pass the quota.
    ///
    /// The database knows how many records there are, but is a moment behind. So each such command also raises a counter
    /// in the store, which tells how many were made after the database was asked.
    pub async fn commit_within<R: Record>(&self, quota: Quota<'_, R>, command: Command) -> Result<Recorded> {
        let counter = keys::records_made(R::TABLE, quota.account);
        for attempt in 0..ATTEMPTS_MAX {
            let read = self.store.read(std::slice::from_ref(&counter)).await?;
            let made_so_far = read.values.first().map_or(0, |value| Counter::read(value.as_ref()).first().count);
            // Far from the quota there is no need to wait: every unarchived entry can be taken to be such a record.
            if attempt > 0 {
                self.flush().await?;
            }
            let unarchived = (read.seq - self.archived_seq()).max(0);
            let turn = self.lookups.turn(quota.account).await?;
            let room = quota.max as i64 - self.database.count(&quota.counted).await? as i64 - unarchived;
            drop(turn);
            let no_room = Error::new(Code::Conflict, "");
            match self.commit(&command.clone().counted(counter.clone(), made_so_far + room, no_room)).await {
                Err(refusal) if refusal.code == Code::Conflict && room <= 0 && unarchived == 0 => break,
                Err(refusal) if refusal.code == Code::Conflict => {}
                committed => return committed,
            }
        }
        Err(quota.reached())
    }

    /// Changes a token's record, reading it again if someone else changes it first. Revocation is final.
    ///
    /// `describe` gives the line for the log of changes, from the token before and after.
    pub async fn change_token(
        &self,
        id: &TokenId,
        change: impl Fn(&mut Token) -> Result<()>,
        describe: impl Fn(&Token, &Token) -> Option<Change>,
    ) -> Result<Token> {
        let mut attempts_left = ATTEMPTS_MAX;
        loop {
            let stored = self
                .live_or_retired(&[keys::token(id)])
                .await?
                .remove(0)
                .ok_or_else(|| Error::not_found("token", id))?;
            let before: Token = decode(&stored)?;
            let mut token = before.clone();
            change(&mut token)?;
            if token == before {
                self.store.confirm().await?;
                return Ok(token);
            }
            if before.state == TokenState::Revoked {
                return Err(Error::new(Code::Conflict, "The token is revoked, and that is final. Make a new one."));
            }
            // An account that pauses a token again takes away its parent's right to resume it.
            let is_firmer = token.state != before.state || before.paused_by_token && !token.paused_by_token;
            let is_stop = is_firmer && token.state != TokenState::Active;
            let make = if is_stop { Command::stop_token } else { Command::change_token };
            let command = make(stored, token.clone(), self.now_ms()).by(describe(&before, &token));
            match if is_stop { self.commit_stop(&command).await } else { self.commit(&command).await } {
                Err(raced) if raced.code == Code::Conflict && attempts_left > 0 => attempts_left -= 1,
                committed => return committed.map(|_| token),
            }
        }
    }

    /// Gives the refund's entry.
    pub async fn refund(&self, refund: Refunded<'_>) -> Result<Entry> {
        let Refunded { charge_id, charge, id, amount, by_operator, reason, change } = refund;
        let mut attempts_left = ATTEMPTS_MAX;
        loop {
            let mut read = self.live_or_retired(&[keys::refunded(charge_id), keys::once(&id)]).await?;
            let is_id_used = read.pop().flatten().is_some();
            let earlier = read.pop().flatten();
            if is_id_used && let Some(first) = self.entry(&id).await? {
                return Ok(first);
            }
            let earlier = Counter::amount(earlier.as_ref());
            let terms = RefundTerms { id: id.clone(), amount, by_operator, earlier, reason: reason.clone() };
            let command = Command::refund(charge_id, charge, terms, self.now_ms())?.by(change.clone());
            match self.commit_once(command).await {
                Err(raced) if raced.code == Code::Conflict && attempts_left > 0 => attempts_left -= 1,
                committed => return committed,
            }
        }
    }
}
