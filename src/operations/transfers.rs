//! The operator puts money into an account, or takes back what was put there by mistake.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AsOperator, accounts, short_text};
use crate::clock::rfc3339;
use crate::error::{Error, Result};
use crate::ids::{Account, EntryId, EntryKind};
use crate::ledger::command::Command;
use crate::ledger::entry::{Source, Transfer};
use crate::ledger::{Entry, Event, idempotency};
use crate::money::Amount;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCredit {
    pub amount: Amount,
    pub note: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreditView {
    pub id: EntryId,
    pub account: Account,
    pub amount: Amount,
    pub note: String,
    pub created_at: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCorrection {
    /// How much to take from the balance. If that has been spent, the account is left with a debt.
    pub amount: Amount,
    /// Shown on the account's statement.
    pub reason: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CorrectionView {
    pub id: EntryId,
    pub account: Account,
    pub amount: Amount,
    pub reason: String,
    pub created_at: String,
}

pub async fn credit(operator: &AsOperator, name: &str, NewCredit { amount, note }: NewCredit) -> Result<CreditView> {
    let account = accounts::named(operator, name).await?;
    let note = short_text("note", note)?;
    let event = Event::Deposit(transfer(&account, amount, &note)?);
    let entry = record(operator, &account, EntryKind::Deposit, event, "account.credited", amount).await?;
    Ok(CreditView { id: entry.id, account, amount, note, created_at: rfc3339(entry.at_ms) })
}

pub async fn correct(
    operator: &AsOperator,
    name: &str,
    NewCorrection { amount, reason }: NewCorrection,
) -> Result<CorrectionView> {
    let account = accounts::named(operator, name).await?;
    let reason = short_text("reason", Some(reason))?;
    if reason.trim().is_empty() {
        return Err(Error::of_field("reason", " is missing. Say why the money is taken back."));
    }
    let event = Event::Correction(transfer(&account, amount, &reason)?);
    let entry = record(operator, &account, EntryKind::Correction, event, "account.corrected", amount).await?;
    Ok(CorrectionView { id: entry.id, account, amount, reason, created_at: rfc3339(entry.at_ms) })
}

fn transfer(account: &Account, amount: Amount, reference: &str) -> Result<Transfer> {
    if amount.is_zero() {
        return Err(Error::of_field("amount", " must be above zero."));
    }
    Ok(Transfer {
        account: account.clone(),
        amount,
        source: Source::Operator,
        reference: reference.into(),
        wallet: None,
    })
}

/// Records the event once for each idempotency key.
async fn record(
    operator: &AsOperator,
    account: &Account,
    kind: EntryKind,
    event: Event,
    action: &str,
    amount: Amount,
) -> Result<Entry> {
    let id = operator.entry_id(kind, account)?;
    let change = operator.change(account, action, format!("{id} {amount}"));
    let wanted = Entry::new(id, operator.now_ms(), event.clone()).by(change);
    let entry = operator.books().commit_once(Command::unique(wanted)).await?;
    if entry.event == event { Ok(entry) } else { Err(idempotency::conflict()) }
}
