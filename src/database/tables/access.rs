//! Who may act for an account: API keys for programs, and members for the console.

use crate::auth::Role;
use crate::database::record::{Expiring, Filter, owned, record};
use crate::database::value::named_columns;
use crate::ids::{Account, InvitationId, KeyId, LoginId, MemberId};

record! {
    ApiKey in "api_keys", called "key" {
        id: KeyId,
        account: Account,
        name: String,
        role: Role,
        hash: String,
        /// The key's last characters, by which a person can tell it from others.
        hint: String,
    }
}

record! {
    /// A person who signs in to the console. Its id follows from the email address.
    Member in "members", called "member" {
        id: MemberId,
        account: Account,
        email: String,
        role: Role,
        password_hash: String,
    }
}

record! {
    /// Its id follows from the secret in the link.
    Invitation in "invitations", called "invitation" {
        id: InvitationId,
        account: Account,
        role: Role,
        expires_at_ms: i64,
    }
}

record! {
    /// A signed-in browser. Its id follows from the cookie.
    Login in "logins", called "login" {
        id: LoginId,
        account: Account,
        member: MemberId,
        expires_at_ms: i64,
    }
}

named_columns!(Role);
owned!(ApiKey, Member, Invitation);
impl Expiring for Invitation {}
impl Expiring for Login {}

impl Filter<ApiKey> {
    pub fn hash(hash: &str) -> Self {
        Self::all().and("hash = ", hash).narrow()
    }

    pub fn owners(self) -> Self {
        self.and("role = ", &Role::Owner)
    }
}

impl Filter<Member> {
    pub fn owners(self) -> Self {
        self.and("role = ", &Role::Owner)
    }
}

impl Filter<Login> {
    pub fn member(member: &MemberId) -> Self {
        Self::all().and("member = ", member)
    }
}
