//! Pay tokens. An account manages all of its own; a token with `delegate` manages those below it.

mod types;

use std::collections::HashMap;
use std::sync::Arc;

pub use self::types::{IssuedToken, NewToken, TokenChange, TokenFilter, TokenView};
use super::may::{Build, Read};
use super::{AsMember, AsMemberOrToken, AsToken, Caller, May, page_size};
use crate::auth::Permission;
use crate::auth::pay_token::Claims;
use crate::books::{Quota, TokenUse};
use crate::clock::{DAY_MS, rfc3339};
use crate::database::tables::TokenRecord;
use crate::database::{Filter, Page};
use crate::error::{Code, Error, Result};
use crate::ids::{Account, TokenId};
use crate::json::json_value;
use crate::ledger::allowance::{Allowance, Cap};
use crate::ledger::command::{Command, Recorded};
use crate::ledger::idempotency;
use crate::ledger::token::{Ancestry, Token, TokenState, check_live};
use crate::money::Amount;

/// Tokens that are neither revoked nor expired.
pub const LIVE_TOKENS_MAX: usize = 50_000;
const LIFETIME_DEFAULT_MS: i64 = 30 * DAY_MS;

/// A calling token and its ancestors, if it may still act.
pub(super) async fn live_ancestry(caller: &Caller, claims: &Claims) -> Result<Arc<Ancestry>> {
    let ancestry = caller.books().lineage_of_bearer(&claims.sub, &claims.jti).await?.ancestry;
    check_live(&ancestry, caller.now_ms())?;
    Ok(ancestry)
}

pub async fn balance(caller: &AsToken) -> Result<Allowance> {
    caller.books().allowance(live_ancestry(caller, &caller.claims).await?).await
}

/// The calling token and its ancestors. It is empty for a member, who stands above all of the account's tokens.
async fn own_ancestry<P: May>(caller: &AsMemberOrToken<P>) -> Result<Arc<Ancestry>> {
    let Some(claims) = caller.token() else { return Ok(Arc::default()) };
    let ancestry = live_ancestry(caller, claims).await?;
    if P::PERMISSION != Permission::Read && !ancestry.iter().all(|token| token.delegate) {
        let message = "This token was not made with `delegate: true`, so it cannot make or change tokens.";
        return Err(Error::new(Code::Forbidden, message));
    }
    Ok(ancestry)
}

pub async fn create(caller: &AsMemberOrToken<Build>, new: NewToken) -> Result<IssuedToken> {
    let token = mint(caller, &caller.account, &own_ancestry(caller).await?, new).await?;
    let jwt = caller.identity().issue_jwt(&token, i64::MAX);
    Ok(IssuedToken { view: view(caller, token.id).await?, token: jwt })
}

/// Makes a token below `ancestry`, with no check of who is asking.
pub(super) async fn mint(caller: &Caller, account: &Account, ancestry: &Ancestry, new: NewToken) -> Result<Token> {
    let now_ms = caller.now_ms();
    let owner = ancestry.first().map_or(&**account, |parent| &parent.id);
    let id = caller.repeatable("token", owner)?.map_or_else(TokenId::random, TokenId::derived);
    let build = |created_at_ms: i64| {
        let mut token = Token {
            id: id.clone(),
            account: account.clone(),
            ancestors: ancestry.iter().map(|token| token.id.clone()).collect(),
            per_call: ancestry.iter().map(|token| token.per_call).min().unwrap_or(Amount::ONE),
            expires_at_ms: ancestry.first().map_or(created_at_ms + LIFETIME_DEFAULT_MS, |parent| parent.expires_at_ms),
            created_at_ms,
            brake_from_ms: created_at_ms,
            ..Token::default()
        };
        new.clone().apply(&mut token).map(|()| token)
    };
    let token = build(now_ms)?;
    ancestry.iter().try_for_each(|ancestor| token.check_within(ancestor))?;
    let quota = Quota { account, counted: Filter::<TokenRecord>::account(account).live(now_ms), max: LIVE_TOKENS_MAX };
    let change = caller.change(account, "token.created", format!("{id} limit {}", token.limit));
    if caller.books().commit_within(quota, Command::create_token(token.clone()).by(change)).await? == Recorded::Now {
        return Ok(token);
    }
    let lineage = caller.books().lineage(account, &id).await?.ok_or_else(idempotency::conflict)?;
    let first = &*lineage.ancestry[0];
    if build(first.created_at_ms)? == *first { Ok(first.clone()) } else { Err(idempotency::conflict()) }
}

/// The names of those of these tokens that are the account's.
pub async fn names(caller: &AsMember<Read>, ids: &[TokenId]) -> Result<HashMap<TokenId, String>> {
    let own =
        caller.books().tokens_with_ancestors(ids).await?.into_values().filter(|token| token.account == caller.account);
    Ok(own.map(|token| (token.id.clone(), token.name.clone())).collect())
}

async fn view(caller: &Caller, id: TokenId) -> Result<TokenView> {
    Ok(views(caller, &[id]).await?.remove(0))
}

async fn views(caller: &Caller, ids: &[TokenId]) -> Result<Vec<TokenView>> {
    let tokens = caller.books().tokens_with_ancestors(ids).await?;
    let now_ms = caller.now_ms();
    let ancestry_of = |id: &TokenId| {
        let token = tokens.get(id).ok_or_else(|| Error::not_found("token", id))?;
        Ok(std::iter::once(token).chain(token.ancestors.iter().filter_map(|id| tokens.get(id))).cloned().collect())
    };
    let ancestries: Vec<Arc<Ancestry>> = ids.iter().map(ancestry_of).collect::<Result<_>>()?;
    let uses = caller.books().token_use(&ancestries).await?;
    let view = |(ancestry, TokenUse { used, allowance }): (&Arc<Ancestry>, TokenUse)| {
        let token = &ancestry[0];
        let stopped = [TokenState::Revoked, TokenState::Paused]
            .into_iter()
            .find_map(|state| ancestry.iter().find(|token| token.state == state));
        TokenView {
            id: token.id.clone(),
            name: token.name.clone(),
            parent_id: token.ancestors.first().cloned(),
            depth: token.ancestors.len(),
            state: stopped.map_or(TokenState::Active, |token| token.state),
            expired: token.expires_at_ms <= now_ms,
            paused_because: stopped.and_then(|token| token.paused_because.clone()),
            limit: token.limit,
            per_call: token.per_call,
            per_day: token.per_day,
            per_month: token.per_month,
            spent: Cap::Total.used(used[0], now_ms),
            spent_today: Cap::Day.used(used[0], now_ms),
            spent_this_month: Cap::Month.used(used[0], now_ms),
            remaining_usdc: allowance.remaining_usdc,
            rate_per_minute: token.rate_per_minute,
            services: token.services.clone(),
            delegate: token.delegate,
            auto_pay: token.auto_pay,
            labels: token.labels.clone(),
            brake: token.brake,
            created_at: rfc3339(token.created_at_ms),
            expires_at: rfc3339(token.expires_at_ms),
        }
    };
    Ok(ancestries.iter().zip(uses).map(view).collect())
}

pub async fn list(caller: &AsMemberOrToken<Read>, wanted: TokenFilter) -> Result<Page<TokenView>> {
    let mut filter = Filter::<TokenRecord>::account(&caller.account);
    if let Some(own) = own_ancestry(caller).await?.first() {
        filter = filter.branch(own);
    }
    if wanted.live == Some(true) {
        filter = filter.live(caller.now_ms());
    }
    let page = caller
        .database()
        .list(&filter, wanted.cursor.as_deref(), page_size(wanted.limit)?)
        .await?
        .map(|token| token.id);
    Ok(Page { items: views(caller, &page.items).await?, next_cursor: page.next_cursor })
}

/// The token `id` and its ancestors, if it is the account's, or the calling token, or below that.
async fn within_reach<P: May>(caller: &AsMemberOrToken<P>, id: &str) -> Result<Arc<Ancestry>> {
    let own = own_ancestry(caller).await?;
    let ancestry = caller.books().lineage(&caller.account, &id.into()).await?.map(|lineage| lineage.ancestry);
    let reaches =
        |ancestry: &Arc<Ancestry>| own.first().is_none_or(|own| ancestry.iter().any(|token| token.id == own.id));
    ancestry.filter(reaches).ok_or_else(|| Error::not_found("token", id))
}

pub async fn get(caller: &AsMemberOrToken<Read>, id: &str) -> Result<TokenView> {
    within_reach(caller, id).await?;
    view(caller, id.into()).await
}

/// `change` is given the token and its ancestors.
async fn edit(
    caller: &AsMemberOrToken<Build>,
    id: &str,
    action: &str,
    change: impl Fn(&mut Token, &Ancestry) -> Result<()>,
) -> Result<TokenView> {
    let ancestry = within_reach(caller, id).await?;
    let describe = |before: &Token, after: &Token| {
        Some(caller.change(&caller.account, action, format!("{id}{}", changed_fields(before, after))))
    };
    let token = caller.books().change_token(&id.into(), |token| change(token, &ancestry[1..]), describe).await?;
    view(caller, token.id).await
}

fn changed_fields(before: &Token, after: &Token) -> String {
    let before = json_value(before);
    let after = json_value(after);
    let changed = after
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, value)| before[name] != **value && !name.ends_with("Ms"));
    changed.map(|(name, value)| format!(" {name}={value}")).collect()
}

pub async fn change(caller: &AsMemberOrToken<Build>, id: &str, change: TokenChange) -> Result<TokenView> {
    if caller.token().is_some_and(|claims| *claims.jti == *id) {
        return Err(Error::new(
            Code::Forbidden,
            "A token cannot change its own limits. Make a narrower child instead.",
        ));
    }
    edit(caller, id, "token.changed", |token, ancestors| {
        let before = token.clone();
        change.clone().apply(token)?;
        if caller.token().is_some() {
            // The account may have set these limits, and a token must not undo them.
            token.check_narrows(&before)?;
        }
        // A token that is already wider than a parent that was narrowed can still be changed; the parent binds anyway.
        ancestors
            .iter()
            .filter(|ancestor| before.check_within(ancestor).is_ok())
            .try_for_each(|ancestor| token.check_within(ancestor))
    })
    .await
}

pub async fn pause(caller: &AsMemberOrToken<Build>, id: &str) -> Result<TokenView> {
    edit(caller, id, "token.paused", |token, _| {
        token.paused_by_token =
            caller.token().is_some() && (token.state == TokenState::Active || token.paused_by_token);
        token.state = TokenState::Paused;
        Ok(())
    })
    .await
}

pub async fn resume(caller: &AsMemberOrToken<Build>, id: &str) -> Result<TokenView> {
    edit(caller, id, "token.resumed", |token, _| {
        if token.state == TokenState::Active {
            return Ok(());
        }
        if caller.token().is_some() && !token.paused_by_token {
            return Err(Error::new(
                Code::Forbidden,
                "The account or its brake paused this token, so only the account can resume it.",
            ));
        }
        if token.braked_at_ms.take().is_some() {
            token.brake_from_ms = caller.now_ms();
        }
        token.state = TokenState::Active;
        token.paused_because = None;
        token.paused_by_token = false;
        Ok(())
    })
    .await
}

pub async fn revoke(caller: &AsMemberOrToken<Build>, id: &str) -> Result<TokenView> {
    edit(caller, id, "token.revoked", |token, _| {
        token.state = TokenState::Revoked;
        Ok(())
    })
    .await
}
