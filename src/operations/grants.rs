//! Grants: proof that a caller may do something. An operation names the grant that it needs as its first parameter, so
//! it cannot be called without one, and the grant gives it only the account that it may touch.

use std::marker::PhantomData;
use std::ops::Deref;

use super::caller::{Caller, Principal};
use crate::auth::pay_token::Claims;
use crate::auth::{Permission, Role};
use crate::database::{Filter, Owned};
use crate::error::{Code, Error, Fact, Result};
use crate::ids::Account;

pub trait Grant: Sized {
    fn of(caller: &Caller) -> Result<Self>;
}

/// A [`Permission`] as a type.
pub trait May {
    const PERMISSION: Permission;
}

pub mod may {
    use super::{May, Permission};

    macro_rules! permissions {
        ($($name:ident),*) => {$(
            pub struct $name;

            impl May for $name {
                const PERMISSION: Permission = Permission::$name;
            }
        )*};
    }

    permissions!(Read, Build, Money, Govern);
}

pub struct AsOperator {
    caller: Caller,
}

/// A member or an API key of an account, whose role has the permission `P`.
pub struct AsMember<P> {
    caller: Caller,
    pub account: Account,
    permission: PhantomData<P>,
}

pub struct AsMemberOrOperator<P> {
    caller: Caller,
    /// The one account that it may act on. Nothing for the operator, who may act on all.
    pub account: Option<Account>,
    permission: PhantomData<P>,
}

/// A pay token's reach within its account is decided by its own record, which the operation reads.
pub struct AsMemberOrToken<P> {
    caller: Caller,
    pub account: Account,
    permission: PhantomData<P>,
}

pub struct AsToken {
    caller: Caller,
    pub claims: Claims,
}

impl Caller {
    pub fn grant<G: Grant>(&self) -> Result<G> {
        G::of(self)
    }

    pub fn may(&self, permission: Permission) -> bool {
        matches!(&self.principal, Principal::Member { role, .. } if role.may(permission))
    }

    /// `needed` names the credential that would do.
    pub fn refusal(&self, needed: &str) -> Error {
        match &self.principal {
            Principal::Anonymous => {
                Error::new(Code::Unauthorized, format!("Send {needed} as `Authorization: Bearer`."))
            }
            Principal::Operator { .. } => {
                Error::new(Code::Forbidden, format!("This needs {needed}, not the operator's."))
            }
            Principal::Member { role, .. } => {
                Error::new(Code::Forbidden, format!("This needs {needed}; your role is {}.", role.name()))
            }
            Principal::Token(_) => {
                Error::new(Code::Forbidden, format!("A pay token cannot do this. It needs {needed}."))
            }
        }
    }

    fn members_account(&self, permission: Permission) -> Result<Account> {
        if let Some(account) = self.own_account().filter(|_| self.may(permission)) {
            return Ok(account.clone());
        }
        let roles: Vec<_> = Role::ALL.into_iter().filter(|role| role.may(permission)).map(Role::name).collect();
        Err(self
            .refusal(&format!("an account's API key with the role {}", roles.join(" or ")))
            .because(Fact::NeedsRole(roles)))
    }
}

/// An operation that takes a plain caller is open to anyone.
impl Grant for Caller {
    fn of(caller: &Caller) -> Result<Self> {
        Ok(caller.clone())
    }
}

impl Grant for AsOperator {
    fn of(caller: &Caller) -> Result<Self> {
        if !caller.is_operator() {
            return Err(caller.refusal("the operator's admin key").because(Fact::NeedsOperator));
        }
        Ok(Self { caller: caller.clone() })
    }
}

impl<P: May> Grant for AsMember<P> {
    fn of(caller: &Caller) -> Result<Self> {
        Ok(Self { account: caller.members_account(P::PERMISSION)?, caller: caller.clone(), permission: PhantomData })
    }
}

impl<P: May> Grant for AsMemberOrOperator<P> {
    fn of(caller: &Caller) -> Result<Self> {
        let account = if caller.is_operator() { None } else { Some(caller.members_account(P::PERMISSION)?) };
        Ok(Self { account, caller: caller.clone(), permission: PhantomData })
    }
}

impl<P: May> Grant for AsMemberOrToken<P> {
    fn of(caller: &Caller) -> Result<Self> {
        let account = match caller.token() {
            Some(claims) => claims.sub.clone(),
            None => caller.members_account(P::PERMISSION)?,
        };
        Ok(Self { account, caller: caller.clone(), permission: PhantomData })
    }
}

impl Grant for AsToken {
    fn of(caller: &Caller) -> Result<Self> {
        Ok(Self {
            claims: caller.token().ok_or_else(|| caller.refusal("a pay token"))?.clone(),
            caller: caller.clone(),
        })
    }
}

impl<P> AsMemberOrOperator<P> {
    pub fn reaches(&self, account: &Account) -> bool {
        self.account.as_ref().is_none_or(|own| own == account)
    }

    /// The records that it may see.
    pub(super) fn filter<R: Owned>(&self) -> Filter<R> {
        Filter::within(self.account.as_ref())
    }

    /// Another tenant's record does not exist, as far as the caller can tell.
    pub(super) async fn record<R: Owned>(&self, id: &str) -> Result<R> {
        let record = self.database().get::<R>(&id.into()).await?.filter(|record| self.reaches(record.account()));
        record.ok_or_else(|| Error::not_found(R::NAME, id))
    }
}

macro_rules! deref_to_caller {
    ($($grant:ident $(<$permission:ident>)?),*) => {$(
        impl $(<$permission>)? Deref for $grant $(<$permission>)? {
            type Target = Caller;

            fn deref(&self) -> &Caller {
                &self.caller
            }
        }
    )*};
}

deref_to_caller!(AsOperator, AsMember<P>, AsMemberOrOperator<P>, AsMemberOrToken<P>, AsToken);
