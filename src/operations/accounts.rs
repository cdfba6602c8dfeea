//! Accounts: making them, reading them, their fee and their stop.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::may::{Govern, Read};
use super::{
    AsMember, AsMemberOrOperator, AsOperator, Caller, Paging, keys, nullable, page_size, unless_database_is_away,
};
use crate::auth::Role;
use crate::books::AccountState;
use crate::clock::rfc3339;
use crate::config::Signup;
use crate::database::tables::{AccountRecord, ChangeRecord};
use crate::database::{Filter, Page};
use crate::error::{Code, Error, Result};
use crate::ids::Account;
use crate::ledger::command::Command;
use crate::ledger::{Entry, Event};
use crate::money::{Amount, BASIS_POINTS};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAccount {
    #[schemars(regex(pattern = "^[a-z0-9-]{2,24}$"))]
    pub name: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreatedAccount {
    pub name: Account,
    /// An owner's key, shown only now.
    pub api_key: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccountView {
    pub name: Account,
    /// Free to spend; negative for a debt.
    pub balance: Amount,
    pub held: Amount,
    /// Net of fees, and not yet paid out; negative for a debt.
    pub earned: Amount,
    /// By the operator.
    pub suspended: bool,
    /// By the account itself.
    pub stopped: bool,
    pub fee_bps: u32,
    pub wallet: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AccountChange {
    /// This provider's fee; null for the hub's.
    #[serde(default, deserialize_with = "nullable")]
    #[schemars(range(max = 10000))]
    pub fee_bps: Option<Option<u32>>,
}

#[derive(Serialize, JsonSchema)]
pub struct ChangeView {
    pub at: String,
    pub account: Account,
    pub actor: String,
    pub action: String,
    pub subject: String,
}

/// Makes the account with no way in yet. False if it exists. It takes the operator, unless sign-up is open.
pub async fn open(caller: &Caller, name: &Account) -> Result<bool> {
    if caller.settings().signup == Signup::Closed {
        caller.grant::<AsOperator>()?;
    }
    if name.is_wallet() {
        return Err(Error::of_field("name", ": names of this form are kept for wallets. Choose another."));
    }
    let record = AccountRecord { id: name.clone(), created_at_ms: caller.now_ms(), ..AccountRecord::default() };
    let mut change = caller.begin_change(name).await?;
    let is_new = change.insert(&record).await?;
    if is_new {
        change.commit("account.created", name).await?;
    }
    Ok(is_new)
}

pub fn name_taken(name: &Account) -> Error {
    Error::new(Code::Conflict, format!("An account named `{name}` exists already. Choose another name."))
}

pub async fn create(caller: &Caller, new: NewAccount) -> Result<CreatedAccount> {
    let name = Account::parse(&new.name)?;
    if !open(caller, &name).await? {
        return Err(name_taken(&name));
    }
    let key = keys::issue(caller, &name, "first key".into(), Role::Owner).await?;
    Ok(CreatedAccount { name, api_key: key.api_key })
}

pub(super) async fn record(caller: &Caller, name: &str) -> Result<AccountRecord> {
    caller.database().get(&name.into()).await?.ok_or_else(|| Error::not_found("account", name))
}

/// A new owner's key, for an account that has lost its own.
pub async fn recover(operator: &AsOperator, name: &str) -> Result<keys::IssuedKey> {
    keys::issue(operator, &named(operator, name).await?, "from the operator".into(), Role::Owner).await
}

/// An account that exists.
pub(super) async fn named(operator: &AsOperator, name: &str) -> Result<Account> {
    Ok(record(operator, name).await?.id)
}

fn view_of(caller: &Caller, record: AccountRecord, state: AccountState) -> AccountView {
    AccountView {
        name: record.id,
        balance: state.funds.free,
        held: state.funds.held,
        earned: state.earned,
        suspended: state.is_suspended,
        stopped: state.has_stopped_itself,
        fee_bps: record.fee_bps.unwrap_or(caller.settings().fee_bps),
        wallet: record.wallet,
    }
}

async fn view(caller: &Caller, record: AccountRecord) -> Result<AccountView> {
    let state = caller.books().account(&record.id).await?;
    Ok(view_of(caller, record, state))
}

pub async fn own(caller: &AsMember<Read>) -> Result<AccountView> {
    view(caller, record(caller, &caller.account).await?).await
}

pub async fn get(operator: &AsOperator, name: &str) -> Result<AccountView> {
    view(operator, record(operator, name).await?).await
}

pub async fn list(operator: &AsOperator, paging: Paging) -> Result<Page<AccountView>> {
    let all = Filter::<AccountRecord>::all();
    let page = operator.database().list(&all, paging.cursor.as_deref(), page_size(paging.limit)?).await?;
    let states =
        operator.books().accounts(&page.items.iter().map(|record| record.id.clone()).collect::<Vec<_>>()).await?;
    let items = page.items.into_iter().zip(states).map(|(record, state)| view_of(operator, record, state)).collect();
    Ok(Page { items, next_cursor: page.next_cursor })
}

pub async fn change(operator: &AsOperator, name: &str, wanted: AccountChange) -> Result<AccountView> {
    let account = named(operator, name).await?;
    if let Some(own_fee_bps) = wanted.fee_bps {
        if own_fee_bps.is_some_and(|fee_bps| fee_bps > BASIS_POINTS) {
            return Err(Error::of_field("feeBps", " must be from 0 to 10000."));
        }
        let set_fee = |record: &mut AccountRecord| {
            record.fee_bps = own_fee_bps;
            true
        };
        let fee_bps = own_fee_bps.unwrap_or(operator.settings().fee_bps);
        let mut change = operator.begin_change(&account).await?;
        change.update(&account, set_fee).await?;
        change.commit("account.fee_set", fee_bps).await?;
        operator.listings().set_fee_bps(account, fee_bps);
    }
    get(operator, name).await
}

/// `scope` is an account, or the whole hub.
pub(super) async fn set_stop(caller: &Caller, scope: &Account, stopped: bool) -> Result<()> {
    let event = Event::Stop { scope: scope.clone(), by_operator: caller.is_operator(), stopped };
    let change = caller.change(scope, if stopped { "stop.set" } else { "stop.lifted" }, scope);
    let command = Command::unguarded(Entry::event(caller.now_ms(), event).by(change));
    let committed =
        if stopped { caller.books().commit_stop(&command).await } else { caller.books().commit(&command).await };
    committed.map(drop)
}

/// While the database is away, any well-formed name can be stopped.
async fn stop_account(caller: &Caller, name: &str, stopped: bool) -> Result<AccountView> {
    let known =
        if stopped { unless_database_is_away(record(caller, name)).await? } else { Some(record(caller, name).await?) };
    let record = match known {
        Some(record) => record,
        None => {
            let id = Account::parse(name)?;
            AccountRecord { fee_bps: Some(caller.listings().fee_bps(&id)), id, ..AccountRecord::default() }
        }
    };
    set_stop(caller, &record.id, stopped).await?;
    view(caller, record).await
}

/// The operator's stop: the account neither buys nor sells, and cannot lift it.
pub async fn suspend(operator: &AsOperator, name: &str) -> Result<AccountView> {
    stop_account(operator, name, true).await
}

pub async fn lift_suspension(operator: &AsOperator, name: &str) -> Result<AccountView> {
    stop_account(operator, name, false).await
}

/// The account's own stop on its spending.
pub async fn stop(caller: &AsMember<Govern>) -> Result<AccountView> {
    stop_account(caller, &caller.account, true).await
}

pub async fn resume(caller: &AsMember<Govern>) -> Result<AccountView> {
    stop_account(caller, &caller.account, false).await
}

pub async fn changes(caller: &AsMemberOrOperator<Read>, paging: Paging) -> Result<Page<ChangeView>> {
    let page = caller.database().list(&caller.filter(), paging.cursor.as_deref(), page_size(paging.limit)?).await?;
    Ok(page.map(|ChangeRecord { account, created_at_ms, actor, action, subject, .. }| ChangeView {
        at: rfc3339(created_at_ms),
        account,
        actor,
        action,
        subject,
    }))
}
