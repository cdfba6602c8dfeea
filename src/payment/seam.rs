//! What a way to pay must provide: it offers, reads, verifies, settles and looks up.

use std::future::ready;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use serde_json::Value;

use crate::auth::pay_token::Claims;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::ids::{Account, TokenId};
use crate::ledger::Entry;
use crate::ledger::entry::OnChain;
use crate::ledger::idempotency::IdempotencyKey;
use crate::ledger::intent::Intent;
use crate::money::Amount;
use crate::x402::challenge::{Challenge, Resource};

/// What an `async fn` gives, in a form that a trait object can return.
pub type Later<'a, T> = LocalBoxFuture<'a, T>;

/// What a caller brought to pay with.
pub enum Tender {
    /// A pay token whose signature has been checked.
    Token(Claims),
    /// No token. It may have brought an x402 payment, a sign-in proof, both or neither.
    X402 { payment: Option<Value>, sign_in: Option<String> },
}

impl Tender {
    pub const NOTHING: Self = Self::X402 { payment: None, sign_in: None };

    pub fn token(&self) -> Option<&Claims> {
        if let Self::Token(claims) = self { Some(claims) } else { None }
    }
}

/// What is for sale: one call, or a top-up.
pub struct Item<'a> {
    /// The path on this hub at which it was asked for.
    pub path: &'a str,
    /// Nothing for a top-up.
    pub tool: Option<ToolName<'a>>,
    /// The most that it can cost.
    pub price: Amount,
    /// Whether it costs exactly that. A metered call may cost less.
    pub is_exact: bool,
    /// How long the work may take.
    pub work_s: i64,
    /// Whether one payment covers further calls for a while.
    pub gives_pass: bool,
}

#[derive(Clone, Copy)]
pub struct ToolName<'a> {
    pub service: &'a str,
    pub tool: &'a str,
}

impl Item<'_> {
    pub fn resource(&self, hub_url: &str) -> Resource {
        let description = match self.tool {
            Some(ToolName { service, tool }) => format!("{tool} of {service}"),
            None => "A balance on this hub, and a pay token to spend it".into(),
        };
        Resource { url: [hub_url, self.path].concat(), description }
    }
}

/// One way to pay. The methods with defaults matter only if its money is outside the ledger.
pub trait Method: Send + Sync {
    /// Names it in the journal, so it must never change.
    fn name(&self) -> &'static str;

    /// Adds to a challenge what a caller needs in order to pay for the item this way, if it can.
    fn offer(&self, item: &Item<'_>, challenge: &mut Challenge);

    /// Nothing if the caller did not try to pay this way.
    fn read<'a>(&'a self, tender: &'a Tender, path: &'a str) -> Option<Later<'a, Result<Rc<dyn Payment + 'a>>>>;

    /// Moves the money. It is called once, after the intent is in the archive.
    fn settle<'a>(&'a self, _intent: &'a Intent) -> Later<'a, Settlement> {
        Box::pin(ready(Settlement::Unknown))
    }

    /// Finds out what became of a settlement that was left unknown at `since_ms`. It may try to settle it again.
    fn look_up<'a>(&'a self, _intent: &'a Intent, _since_ms: i64) -> Later<'a, Settlement> {
        Box::pin(ready(Settlement::Unknown))
    }

    /// What the operator needs in order to find an unknown settlement by hand.
    fn describe(&self, _intent: &Intent) -> Value {
        Value::Null
    }

    /// Why it takes no payment just now.
    fn outage(&self) -> Option<Error> {
        None
    }

    /// Checks on the outside services that it depends on. It is called every second.
    fn watch(&self) -> Later<'_, Result<()>> {
        Box::pin(ready(Ok(())))
    }
}

/// One caller's payment, as its method has read it.
pub trait Payment {
    fn buyer(&self) -> Account;

    fn backing(&self) -> Backing<'_>;

    /// The keys by which a repeat is known. `key` is the idempotency key that came with the request.
    ///
    /// The first names the payment itself, such as its nonce. Any others are keys that the payer chose, and a repeat of
    /// one of those is served once [`Self::verify`] has passed, without [`Self::is_from_payer`].
    fn keys(&self, request: Digest, key: Option<&str>) -> Vec<IdempotencyKey>;

    /// Whether it is the kind of payment that can pay for the item.
    fn covers(&self, item: &Item<'_>) -> bool;

    /// Refuses it for anything that can be seen without asking anyone.
    fn check(&self, _item: &Item<'_>, _now_ms: i64) -> Result<()> {
        Ok(())
    }

    /// Asks whether the money is there. It is called only for [`Backing::Outside`].
    fn verify<'a>(&'a self, _item: &'a Item<'a>) -> Later<'a, Result<()>> {
        Box::pin(ready(Ok(())))
    }

    /// What to journal before settling. Every payment with [`Backing::Outside`] must give one.
    fn outside_payment(&self, _item: &Item<'_>) -> Option<OutsidePayment> {
        None
    }

    /// Whether this repeat of `first` comes from whoever paid. A payment from outside the ledger may be public once it
    /// has settled, so by default its repeat gets no result.
    fn is_from_payer<'a>(&'a self, _first: &'a Entry, _key: Option<&'a str>) -> Later<'a, bool> {
        Box::pin(ready(self.backing() != Backing::Outside))
    }
}

/// Where the money for a call comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Backing<'a> {
    /// The account's balance, within this token's limits.
    Token(&'a TokenId),
    /// Outside the ledger. It is settled once the provider has answered, and before the buyer gets anything.
    Outside,
    /// An earlier payment, which gave the buyer a pass.
    Pass,
}

pub struct OutsidePayment {
    pub intent: Intent,
    /// Its transaction is filled in once it is known.
    pub on_chain: OnChain,
    /// Names the payment on a statement.
    pub reference: String,
}

/// What is known of a settlement. Only what is certain counts as paid or unpaid.
#[derive(Debug, PartialEq)]
pub enum Settlement {
    Paid {
        transaction: String,
    },
    /// No money moved, and none will.
    Unpaid(Error),
    Unknown,
}
