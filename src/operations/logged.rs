//! A change to an account's records, made in one transaction with its line in the log of changes.

use std::ops::{Deref, DerefMut};

use super::Caller;
use crate::books::Quota;
use crate::database::tables::ChangeRecord;
use crate::database::{Record, Transaction};
use crate::error::Result;
use crate::ids::{Account, ChangeId};

/// No other replica changes the same account's records until this has ended. Dropping it undoes it.
pub(super) struct LoggedChange<'a> {
    caller: &'a Caller,
    account: &'a Account,
    transaction: Transaction,
}

impl Caller {
    pub(super) async fn begin_change<'a>(&'a self, account: &'a Account) -> Result<LoggedChange<'a>> {
        let mut transaction = self.database().transaction().await?;
        transaction.lock_account(account).await?;
        Ok(LoggedChange { caller: self, account, transaction })
    }
}

impl LoggedChange<'_> {
    /// False if the record's id, or another unique value, is taken.
    pub async fn insert_within<R: Record>(&mut self, quota: Quota<'_, R>, record: &R) -> Result<bool> {
        let is_new = self.transaction.insert(record).await?;
        if is_new && self.transaction.count(&quota.counted).await? > quota.max {
            return Err(quota.reached());
        }
        Ok(is_new)
    }

    pub async fn commit(mut self, action: &str, subject: impl ToString) -> Result<()> {
        let now_ms = self.caller.now_ms();
        let change = self.caller.change(self.account, action, subject);
        self.transaction.insert(&ChangeRecord::new(ChangeId::new(now_ms), change, now_ms)).await?;
        self.transaction.commit().await
    }
}

impl Deref for LoggedChange<'_> {
    type Target = Transaction;

    fn deref(&self) -> &Transaction {
        &self.transaction
    }
}

impl DerefMut for LoggedChange<'_> {
    fn deref_mut(&mut self) -> &mut Transaction {
        &mut self.transaction
    }
}
