//! People who sign in to the console: invitations, passwords and signed-in browsers.

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::may::Govern;
use super::{AsMemberOrOperator, AsOperator, Caller, Principal, accounts, in_turn, keys};
use crate::auth::Role;
use crate::books::Quota;
use crate::clock::{DAY_MS, HOUR_MS, rfc3339};
use crate::database::tables::{Invitation, Login, Member};
use crate::database::{Filter, Page};
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, InvitationId, LoginId, MemberId, random_secret};

pub const LOGIN_VALID_MS: i64 = 14 * DAY_MS;
const INVITATION_VALID_MS: i64 = 7 * DAY_MS;
const PASSWORD_CHARS: std::ops::RangeInclusive<usize> = 10..=200;
const MEMBERS_MAX: usize = 200;

/// Passwords have a queue of their own, so that large imports never hold up signing in.
static HASHING: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(2);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInvitation {
    /// `developer` unless set.
    pub role: Option<Role>,
    /// For the operator: the account to invite to. Without it, the invitation is for another operator.
    pub account: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InvitationView {
    /// Works once.
    pub url: String,
    pub role: Role,
    pub expires_at: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberView {
    pub id: MemberId,
    pub email: String,
    pub role: Role,
    pub created_at: String,
}

pub struct Credentials {
    pub email: String,
    pub password: String,
}

fn hash(text: &str) -> Digest {
    Digest::of(text.as_bytes())
}

fn view(member: Member) -> MemberView {
    MemberView { id: member.id, email: member.email, role: member.role, created_at: rfc3339(member.created_at_ms) }
}

/// Operators are the members of [`Account::HUB`].
fn team(caller: &AsMemberOrOperator<Govern>) -> Account {
    caller.account.clone().unwrap_or_else(Account::hub)
}

pub async fn invite(caller: &AsMemberOrOperator<Govern>, new: NewInvitation) -> Result<InvitationView> {
    let account = match &new.account {
        Some(name) => accounts::named(&caller.grant()?, name).await?,
        None => team(caller),
    };
    let role = if account.is_hub() { Role::Owner } else { new.role.unwrap_or(Role::Developer) };
    invite_for(caller, &account, role, INVITATION_VALID_MS).await
}

async fn invite_for(caller: &Caller, account: &Account, role: Role, valid_ms: i64) -> Result<InvitationView> {
    let secret = random_secret("inv");
    let now_ms = caller.now_ms();
    let expires_at_ms = now_ms + valid_ms;
    let invitation = Invitation {
        id: InvitationId::derived(hash(&secret)),
        account: account.clone(),
        created_at_ms: now_ms,
        role,
        expires_at_ms,
    };
    let mut change = caller.begin_change(account).await?;
    change.insert_within(Quota { account, counted: Filter::account(account), max: MEMBERS_MAX }, &invitation).await?;
    change.commit("member.invited", role.name()).await?;
    Ok(InvitationView {
        url: format!("{}/join/{secret}", caller.identity().url()),
        role,
        expires_at: rfc3339(expires_at_ms),
    })
}

/// A link for the first operator, while there is none. It is printed, so it lasts only an hour.
pub async fn first_operator_link(operator: &AsOperator) -> Result<Option<String>> {
    let hub = Account::hub();
    if !operator.settings().operator_link || operator.database().count(&Filter::<Member>::account(&hub)).await? > 0 {
        return Ok(None);
    }
    Ok(invite_for(operator, &hub, Role::Owner, HOUR_MS).await.ok().map(|invitation| invitation.url))
}

pub async fn invitation(caller: &Caller, secret: &str) -> Result<Invitation> {
    let invitation = caller.database().get::<Invitation>(&InvitationId::derived(hash(secret))).await?;
    invitation.filter(|invitation| invitation.expires_at_ms > caller.now_ms()).ok_or_else(used_up)
}

fn used_up() -> Error {
    Error::new(Code::NotFound, "This invitation has been used or has expired. Ask for a new one.")
}

async fn hashed(password: String) -> Result<String> {
    if !PASSWORD_CHARS.contains(&password.chars().count()) {
        return Err(Error::of_field(
            "password",
            format!(" takes {} to {} characters.", PASSWORD_CHARS.start(), PASSWORD_CHARS.end()),
        ));
    }
    in_turn(&HASHING, move || {
        Ok(Argon2::default().hash_password(password.as_bytes()).map_err(Error::internal)?.to_string())
    })
    .await
}

/// A member that is checked and hashed, but belongs to no account yet.
async fn candidate(caller: &Caller, Credentials { email, password }: Credentials) -> Result<Member> {
    let email = email.trim().to_lowercase();
    if email.len() > 254
        || email.contains(char::is_whitespace)
        || email.split_once('@').is_none_or(|(name, host)| name.is_empty() || host.is_empty())
    {
        return Err(Error::of_field("email", " must be an email address."));
    }
    let id = MemberId::derived(hash(&email));
    if caller.database().get::<Member>(&id).await?.is_some() {
        return Err(email_taken());
    }
    let password_hash = hashed(password).await?;
    Ok(Member { id, email, password_hash, created_at_ms: caller.now_ms(), ..Member::default() })
}

fn email_taken() -> Error {
    Error {
        code: Code::Conflict,
        ..Error::of_field("email", " belongs to a member already. Sign in, or use another address.")
    }
}

/// Adds the member, and uses up its invitation if it came by one. Returns the cookie of a signed-in browser.
async fn admit(anonymous: &Caller, member: Member, invitation: Option<&InvitationId>) -> Result<String> {
    let caller = anonymous.acting_as(principal_of(&member));
    let account = &member.account;
    let mut change = caller.begin_change(account).await?;
    if let Some(invitation) = invitation {
        change.take::<Invitation>(invitation).await?.ok_or_else(used_up)?;
    }
    if account.is_hub() && change.count(&Filter::<Member>::account(account)).await? == 0 {
        // Other starts printed links too, which must not outlive their purpose.
        change.delete_all(&Filter::<Invitation>::account(account)).await?;
    }
    if !change.insert_within(Quota { account, counted: Filter::account(account), max: MEMBERS_MAX }, &member).await? {
        return Err(email_taken());
    }
    change.commit("member.joined", member.role.name()).await?;
    start_login(&caller, &member).await
}

pub async fn join(caller: &Caller, secret: &str, credentials: Credentials) -> Result<String> {
    let Invitation { id, account, role, .. } = invitation(caller, secret).await?;
    admit(caller, Member { account, role, ..candidate(caller, credentials).await? }, Some(&id)).await
}

pub async fn sign_up(caller: &Caller, account: &str, credentials: Credentials) -> Result<String> {
    let account = Account::parse(account.trim())?;
    let member = candidate(caller, credentials).await?;
    if !accounts::open(caller, &account).await? {
        return Err(accounts::name_taken(&account));
    }
    admit(caller, Member { account, role: Role::Owner, ..member }, None).await
}

pub async fn sign_in(caller: &Caller, credentials: Credentials) -> Result<String> {
    start_login(caller, &proven(caller, credentials).await?).await
}

/// Signs the member out everywhere else, and returns this browser's new cookie.
pub async fn change_password(caller: &Caller, current: Credentials, new: String) -> Result<String> {
    let member = proven(caller, current).await?;
    let password_hash = hashed(new).await?;
    let replace = |member: &mut Member| {
        member.password_hash.clone_from(&password_hash);
        true
    };
    caller.database().update(&member.id, replace).await?;
    caller.database().delete_all(&Filter::<Login>::member(&member.id)).await?;
    start_login(caller, &member).await
}

async fn proven(caller: &Caller, Credentials { email, password }: Credentials) -> Result<Member> {
    let id = MemberId::derived(hash(&email.trim().to_lowercase()));
    caller.parts().sign_ins.check(&id)?;
    let member = caller.database().get::<Member>(&id).await?;
    let checked = in_turn(&HASHING, move || {
        let Some(member) = member else {
            // Takes as long as a real check, so that timing does not tell who is a member.
            return Ok(Argon2::default().hash_password(password.as_bytes()).ok().and(None));
        };
        Ok(Argon2::default()
            .verify_password(password.as_bytes(), member.password_hash.as_str())
            .is_ok()
            .then_some(member))
    });
    checked.await?.ok_or_else(|| Error::new(Code::Unauthorized, "That email and password do not match."))
}

async fn start_login(caller: &Caller, member: &Member) -> Result<String> {
    let cookie = random_secret("ses");
    let now_ms = caller.now_ms();
    let login = Login {
        id: LoginId::derived(hash(&cookie)),
        account: member.account.clone(),
        created_at_ms: now_ms,
        member: member.id.clone(),
        expires_at_ms: now_ms + LOGIN_VALID_MS,
    };
    caller.database().insert(&login).await.map(|_| cookie)
}

/// A link that signs a browser in as the account's owner, with no password. Only a sandbox honours it.
pub async fn sandbox_link(caller: &AsOperator, account: &Account) -> Result<String> {
    let email = format!("{}@sandbox.invalid", if account.is_hub() { "operator" } else { account });
    let member = Member {
        id: MemberId::derived(hash(&email)),
        account: account.clone(),
        created_at_ms: caller.now_ms(),
        email,
        ..Member::default()
    };
    caller.database().insert(&member).await?;
    Ok(format!("{}/sandbox/{}", caller.identity().url(), start_login(caller, &member).await?))
}

pub async fn sign_out(caller: &Caller, cookie: &str) -> Result<()> {
    caller.database().delete::<Login>(&LoginId::derived(hash(cookie))).await
}

fn principal_of(member: &Member) -> Principal {
    match member.email.clone() {
        actor if member.account.is_hub() => Principal::Operator { actor },
        actor => Principal::Member { account: member.account.clone(), role: member.role, actor },
    }
}

pub async fn signed_in(caller: &Caller, cookie: &str) -> Result<Principal> {
    let login = caller
        .database()
        .get::<Login>(&LoginId::derived(hash(cookie)))
        .await?
        .filter(|login| login.expires_at_ms > caller.now_ms());
    let Some(login) = login else { return Ok(Principal::Anonymous) };
    let member = caller.database().get::<Member>(&login.member).await?.filter(|member| member.account == login.account);
    Ok(member.as_ref().map_or(Principal::Anonymous, principal_of))
}

pub async fn list(caller: &AsMemberOrOperator<Govern>) -> Result<Page<MemberView>> {
    Ok(Page::whole(caller.database().all(&Filter::account(&team(caller))).await?).map(view))
}

/// The member's logins go with it.
pub async fn remove(caller: &AsMemberOrOperator<Govern>, id: &str) -> Result<MemberView> {
    let Member { id, account, .. } = caller.record(id).await?;
    let mut change = caller.begin_change(&account).await?;
    let member: Member = change.take(&id).await?.ok_or_else(|| Error::not_found("member", &id))?;
    keys::after_removal(caller, &mut change, &account, member.role).await?;
    change.commit("member.removed", &member.email).await?;
    Ok(view(member))
}
