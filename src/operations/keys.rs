//! API keys. Only their hashes are stored.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::logged::LoggedChange;
use super::may::Govern;
use super::{AsMember, AsMemberOrOperator, Caller, short_text};
use crate::auth::Role;
use crate::books::Quota;
use crate::clock::rfc3339;
use crate::database::tables::{ApiKey, Invitation, Member};
use crate::database::{Filter, Page};
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, KeyId, random_secret};

const KEYS_MAX: usize = 100;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    pub name: Option<String>,
    /// `developer` unless set.
    pub role: Option<Role>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyView {
    pub id: KeyId,
    pub name: String,
    pub role: Role,
    pub ends_with: String,
    pub created_at: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IssuedKey {
    #[serde(flatten)]
    pub key: KeyView,
    /// Shown only now.
    pub api_key: String,
}

fn view(key: ApiKey) -> KeyView {
    KeyView { id: key.id, name: key.name, role: key.role, ends_with: key.hint, created_at: rfc3339(key.created_at_ms) }
}

fn give_new_secret(key: &mut ApiKey) -> String {
    let secret = random_secret("key");
    key.hash = Digest::of(secret.as_bytes()).hex();
    key.hint = secret[secret.len() - 4..].into();
    secret
}

pub(super) async fn issue(caller: &Caller, account: &Account, name: String, role: Role) -> Result<IssuedKey> {
    let now_ms = caller.now_ms();
    let mut key = ApiKey {
        id: KeyId::new(now_ms),
        account: account.clone(),
        created_at_ms: now_ms,
        name,
        role,
        ..ApiKey::default()
    };
    let api_key = give_new_secret(&mut key);
    let mut change = caller.begin_change(account).await?;
    change.insert_within(Quota { account, counted: Filter::account(account), max: KEYS_MAX }, &key).await?;
    change.commit("key.created", format!("{} {}", key.id, role.name())).await?;
    caller.books().copy_api_key(&key).await;
    Ok(IssuedKey { key: view(key), api_key })
}

pub async fn create(caller: &AsMember<Govern>, new: NewKey) -> Result<IssuedKey> {
    issue(caller, &caller.account, short_text("name", new.name)?, new.role.unwrap_or(Role::Developer)).await
}

pub async fn list(caller: &AsMember<Govern>) -> Result<Page<KeyView>> {
    Ok(Page::whole(caller.database().all(&Filter::account(&caller.account)).await?).map(view))
}

pub async fn rotate(caller: &AsMemberOrOperator<Govern>, id: &str) -> Result<IssuedKey> {
    let ApiKey { id, account, .. } = caller.record(id).await?;
    let mut old_hash = String::new();
    let mut api_key = String::new();
    let rotate = |key: &mut ApiKey| {
        old_hash = key.hash.clone();
        api_key = give_new_secret(key);
        true
    };
    let mut change = caller.begin_change(&account).await?;
    let key = change.update(&id, rotate).await?.ok_or_else(|| Error::not_found("key", &id))?;
    change.commit("key.rotated", id).await?;
    caller.books().forget_api_key(&old_hash).await;
    caller.books().copy_api_key(&key).await;
    Ok(IssuedKey { key: view(key), api_key })
}

pub async fn revoke(caller: &AsMemberOrOperator<Govern>, id: &str) -> Result<KeyView> {
    let ApiKey { id, account, .. } = caller.record(id).await?;
    let mut change = caller.begin_change(&account).await?;
    let key: ApiKey = change.take(&id).await?.ok_or_else(|| Error::not_found("key", &id))?;
    after_removal(caller, &mut change, &account, key.role).await?;
    change.commit("key.revoked", id).await?;
    caller.books().forget_api_key(&key.hash).await;
    Ok(view(key))
}

/// What must follow when a key or a member with the role `removed` has gone.
pub(super) async fn after_removal(
    caller: &Caller,
    change: &mut LoggedChange<'_>,
    account: &Account,
    removed: Role,
) -> Result<()> {
    let owner_keys = change.count(&Filter::<ApiKey>::account(account).owners()).await?;
    let owner_members = change.count(&Filter::<Member>::account(account).owners()).await?;
    // An account must not lock itself out.
    if !caller.is_operator() && owner_keys + owner_members == 0 {
        return Err(Error::new(
            Code::Conflict,
            "This is the account's last owner. Add another first, or rotate the key instead.",
        ));
    }
    // An owner who is removed could otherwise come back by a link made earlier.
    if removed == Role::Owner {
        change.delete_all(&Filter::<Invitation>::account(account)).await?;
    }
    Ok(())
}
