//! OAuth's clients, and what people have consented to.

use crate::database::record::{Expiring, record};
use crate::ids::{Account, ClientId, GrantId, TokenId};

record! {
    OAuthClient in "oauth_clients", called "OAuth client" {
        id: ClientId,
        name: String,
        redirect_uris: Vec<String>,
        expires_at_ms: i64,
    }
}

record! {
    /// What a person consented to: one pay token, for one client.
    OAuthGrant in "oauth_grants", called "OAuth grant" {
        id: GrantId,
        account: Account,
        /// A registered client's id, or the URL of a client's metadata document.
        client_id: String,
        token: TokenId,
        redirect_uri: String,
        code_challenge: String,
        /// Zero while the authorization code is unused, then one more for each refresh.
        generation: u64,
        rotated_at_ms: i64,
        expires_at_ms: i64,
    }
}

impl Expiring for OAuthClient {}
impl Expiring for OAuthGrant {}
