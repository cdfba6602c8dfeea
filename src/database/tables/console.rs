//! What the console remembers between pages.

use crate::database::record::{Expiring, record};
use crate::ids::{Account, FormId};

record! {
    /// A form that was sent, so that sending it again does nothing.
    SentForm in "sent_forms", called "form" {
        id: FormId,
        /// Where the first sending led, once it is done.
        outcome: Option<String>,
        expires_at_ms: i64,
    }
}

record! {
    /// A description that a provider gave the console, while tools and prices are chosen.
    Draft in "drafts", called "draft" {
        id: Account,
        imported: String,
        expires_at_ms: i64,
    }
}

impl Expiring for SentForm {}
impl Expiring for Draft {}
