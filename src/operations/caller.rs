//! Who is asking, and what the operations work with. Only the operations can reach the books through it.

use std::rc::Rc;
use std::sync::Arc;

use crate::auth::pay_token::Claims;
use crate::auth::{Role, same_secret};
use crate::books::{Books, KeyHolder, Listings, Readiness};
use crate::call::{Quoter, Worker};
use crate::config::{Secret, Settings};
use crate::database::Database;
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::identity::Identity;
use crate::ids::{Account, EntryId, EntryKind, MemberId};
use crate::ledger::entry::Change;
use crate::ledger::idempotency;
use crate::memory::{Budget, Memory};
use crate::metrics::Metrics;
use crate::payment::Methods;
use crate::rails::Rails;
use crate::rate_limit::RateLimit;
use crate::upstream::Client;
use crate::upstream::guard::Guard;

/// The part that every thread of a replica shares.
pub struct OperationParts {
    pub settings: Arc<Settings>,
    pub books: Arc<Books>,
    pub listings: Arc<Listings>,
    pub identity: Arc<Identity>,
    pub quoter: Arc<Quoter>,
    pub methods: Arc<Methods>,
    pub rails: Rails,
    pub guard: Guard,
    pub admin_key: Secret,
    pub memory: Arc<Budget>,
    pub metrics: Arc<Metrics>,
    /// Attempts to sign in with one email address.
    pub sign_ins: RateLimit<MemberId>,
}

/// Makes [`Caller`]s on one thread.
#[derive(Clone)]
pub struct Operations {
    thread: Rc<ThreadParts>,
}

struct ThreadParts {
    shared: Arc<OperationParts>,
    worker: Worker,
    /// For URLs that tenants chose.
    client: Client,
}

#[derive(Clone, Debug)]
pub enum Principal {
    Anonymous,
    /// `actor` names the key or the person in the log of changes.
    Operator {
        actor: String,
    },
    Member {
        account: Account,
        role: Role,
        actor: String,
    },
    Token(Claims),
}

impl Principal {
    fn memory_owner(&self) -> &str {
        match self {
            Self::Anonymous => "",
            Self::Operator { .. } => Account::HUB,
            Self::Member { account, .. } => account,
            Self::Token(claims) => &claims.sub,
        }
    }
}

/// What a credential is about to be used for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Any,
    /// Only to set a stop, which must work while the database is away.
    Stop,
}

#[derive(Clone)]
pub struct Caller {
    operations: Operations,
    pub principal: Principal,
    pub idempotency_key: Option<String>,
    pub memory: Arc<Memory>,
}

impl Operations {
    pub fn new(shared: Arc<OperationParts>, worker: Worker, client: Client) -> Self {
        Self { thread: Rc::new(ThreadParts { shared, worker, client }) }
    }

    pub fn caller(&self, principal: Principal) -> Caller {
        let memory = self.thread.shared.memory.for_request(principal.memory_owner());
        Caller { operations: self.clone(), principal, idempotency_key: None, memory }
    }

    pub fn anonymous(&self) -> Caller {
        self.caller(Principal::Anonymous)
    }

    /// Whoever holds the admin key, a pay token or an API key.
    pub async fn authenticate(&self, bearer: Option<&str>, purpose: Purpose) -> Result<Caller> {
        let OperationParts { books, identity, admin_key, .. } = &*self.thread.shared;
        Ok(self.caller(match bearer {
            None => Principal::Anonymous,
            Some(bearer) if same_secret(bearer, admin_key.expose()) => {
                Principal::Operator { actor: "admin key".into() }
            }
            Some(jwt) if jwt.contains('.') => Principal::Token(identity.verify_jwt(jwt, books.now_ms())?),
            Some(key) => {
                let hash = Digest::of(key.as_bytes()).hex();
                let holder = match purpose {
                    Purpose::Any => books.key_holder(&hash).await?,
                    Purpose::Stop => books.key_holder_for_a_stop(&hash).await?,
                };
                let unknown =
                    || Error::new(Code::Unauthorized, "This hub has no such key. It may have been rotated or revoked.");
                let KeyHolder { account, role, actor } = holder.ok_or_else(unknown)?;
                Principal::Member { account, role, actor }
            }
        }))
    }

    /// Whether the stores allow this replica to be sent calls. If not, gives the cause.
    pub async fn readiness(&self) -> Result<Readiness, String> {
        self.thread.shared.books.readiness().await
    }
}

/// Who it is.
impl Caller {
    pub fn is_operator(&self) -> bool {
        matches!(self.principal, Principal::Operator { .. })
    }

    /// The account behind a key, a member or a pay token.
    pub fn own_account(&self) -> Option<&Account> {
        match &self.principal {
            Principal::Member { account, .. } => Some(account),
            Principal::Token(claims) => Some(&claims.sub),
            _ => None,
        }
    }

    pub fn token(&self) -> Option<&Claims> {
        if let Principal::Token(claims) = &self.principal { Some(claims) } else { None }
    }

    /// The same request, made by someone else.
    pub(super) fn acting_as(&self, principal: Principal) -> Self {
        self.operations.caller(principal)
    }

    /// A line for the log of who changed what.
    pub(super) fn change(&self, account: &Account, action: &str, subject: impl ToString) -> Change {
        let actor = match &self.principal {
            Principal::Anonymous => "sign-up".into(),
            Principal::Operator { actor } => format!("operator: {actor}"),
            Principal::Member { actor, .. } => actor.clone(),
            Principal::Token(claims) => claims.jti.to_string(),
        };
        Change { account: account.clone(), actor, action: action.into(), subject: subject.to_string() }
    }

    /// What the request's idempotency key stands for, within one purpose and one owner.
    pub(super) fn repeatable(&self, purpose: &str, owner: &str) -> Result<Option<Digest>> {
        let Some(key) = &self.idempotency_key else { return Ok(None) };
        idempotency::check_key(key)?;
        Ok(Some(self.identity().vault.derive(&[purpose, owner, key])))
    }

    /// A new id, or the same one again for the same idempotency key.
    pub(super) fn entry_id(&self, kind: EntryKind, owner: &str) -> Result<EntryId> {
        let repeatable = self.repeatable(kind.prefix(), owner)?;
        Ok(repeatable.map_or_else(|| EntryId::new(kind, self.now_ms()), |cause| EntryId::derived(kind, cause)))
    }
}

/// What an operation works with.
impl Caller {
    pub(super) fn parts(&self) -> &OperationParts {
        &self.operations.thread.shared
    }

    pub(super) fn books(&self) -> &Books {
        &self.parts().books
    }

    pub(super) fn database(&self) -> &Database {
        &self.books().database
    }

    /// Runs a query that may read much of the journal, in its account's turn, so that it keeps no one else waiting.
    pub(super) async fn report<T>(&self, query: impl Future<Output = Result<T>>) -> Result<T> {
        let _turn = self.books().reports.turn(self.own_account().map_or(Account::HUB, |account| account)).await?;
        query.await
    }

    pub(super) fn listings(&self) -> &Listings {
        &self.parts().listings
    }

    pub(super) fn identity(&self) -> &Arc<Identity> {
        &self.parts().identity
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.parts().settings
    }

    pub(super) fn worker(&self) -> &Worker {
        &self.operations.thread.worker
    }

    pub(super) fn client(&self) -> &Client {
        &self.operations.thread.client
    }

    pub(super) fn now_ms(&self) -> i64 {
        self.books().now_ms()
    }
}
