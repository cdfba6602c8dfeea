//! Accounts, and the log of who changed what.

use crate::database::record::{Filter, owned, record};
use crate::ids::{Account, ChangeId};
use crate::ledger::entry::Change;

record! {
    /// An account's money and stops are in the ledger store.
    AccountRecord in "accounts", called "account" {
        id: Account,
        /// The operator's fee on this provider's sales, if it differs from the hub's.
        fee_bps: Option<u32>,
        wallet: Option<String>,
    }
}

record! {
    ChangeRecord in "changes", called "change" {
        id: ChangeId,
        account: Account,
        actor: String,
        action: String,
        subject: String,
    }
}

owned!(ChangeRecord);

impl Filter<AccountRecord> {
    pub fn with_own_fee() -> Self {
        Self::all().and_sql("fee_bps IS NOT NULL").narrow()
    }
}

impl ChangeRecord {
    pub fn new(id: ChangeId, change: Change, created_at_ms: i64) -> Self {
        let Change { account, actor, action, subject } = change;
        Self { id, created_at_ms, account, actor, action, subject }
    }
}
