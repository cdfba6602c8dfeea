//! The kinds of record, each with the filters that find it. Secrets are stored only as hashes, or not at all.

mod access;
mod accounts;
mod console;
mod money;
mod oauth;
mod webhooks;

pub use self::access::{ApiKey, Invitation, Login, Member};
pub use self::accounts::{AccountRecord, ChangeRecord};
pub use self::console::{Draft, SentForm};
pub use self::money::{Approval, Decision, Reversal, TokenRecord};
pub use self::oauth::{OAuthClient, OAuthGrant};
pub use self::webhooks::{Delivery, Webhook};
