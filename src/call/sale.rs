//! A sale: a call whose price is held.

use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::context::WorkerContext;
use super::invoke::{self, Invoked};
use super::quote::Quote;
use super::types::Call;
use crate::actors::{Opened, OwnedHold, SessionAddress};
use crate::catalog::request::Outgoing;
use crate::catalog::terms::Bill;
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ledger::hold::Move;
use crate::ledger::token::merged_labels;
use crate::ledger::{Charge, Entry, Event, Hold};
use crate::money::Amount;
use crate::payment::{Backing, Payment};
use crate::upstream::call::{CallHeaders, UpstreamCall};
use crate::x402::payer::Attempt;

/// A call that has been priced and checked, and has no hold yet.
pub(super) struct Purchase<'a> {
    pub context: &'a WorkerContext,
    pub call: &'a Call,
    pub quote: Quote,
    pub outgoing: Arc<Outgoing>,
    /// Nothing for a free call without a token.
    pub payment: Option<Rc<dyn Payment + 'a>>,
}

pub(super) struct Sale<'a> {
    purchase: Purchase<'a>,
    pub hold: Hold,
    /// The charge so far. Its amount and reply are filled in at the end.
    pub charge: Charge,
    /// What the token can spend beside this hold, where that is known.
    pub remaining: Option<Amount>,
    /// The provider says that it took the hot wallet's payment.
    pub provider_took_payment: bool,
    /// When the sale is dropped, the session wakes the repeats that wait for it.
    _owned: OwnedHold,
    _session: SessionAddress,
}

impl<'a> Deref for Sale<'a> {
    type Target = Purchase<'a>;

    fn deref(&self) -> &Purchase<'a> {
        &self.purchase
    }
}

impl Purchase<'_> {
    pub fn backing(&self) -> Option<Backing<'_>> {
        self.payment.as_ref().map(|payment| payment.backing())
    }

    pub fn is_paid_outside(&self) -> bool {
        self.backing() == Some(Backing::Outside)
    }

    pub async fn verify_outside_payment(&self) -> Result<()> {
        match self.payment.as_ref().filter(|_| self.is_paid_outside()) {
            Some(payment) => payment.verify(&self.quote.item(&self.call.resource_path)).await,
            None => Ok(()),
        }
    }
}

pub(super) fn hold_is_lost() -> Error {
    Error::uncharged(Code::Unavailable, "The ledger no longer has this call's hold. Try again.").retry_after_ms(1000)
}

impl<'a> Sale<'a> {
    pub fn open(purchase: Purchase<'a>, opened: Opened, session: SessionAddress, request: Digest) -> Box<Self> {
        let Opened { held, owned, ancestry, is_trial } = opened;
        let charge = Charge {
            buyer: held.hold.buyer.clone(),
            tokens: ancestry.iter().map(|token| token.id.clone()).collect(),
            labels: merged_labels(&ancestry),
            service: purchase.call.service.clone(),
            version: purchase.quote.listing.revision.version.number,
            tool: purchase.quote.spec().name.clone(),
            held_at_ms: held.held_at_ms,
            request_hash: request,
            trial: is_trial,
            approval: held.approval,
            ..Charge::default()
        };
        let mut sale = Self::resume(purchase, held.hold, charge, owned, session);
        sale.remaining = held.remaining;
        sale
    }

    /// Goes on with a hold that is open already.
    pub fn resume(
        purchase: Purchase<'a>,
        hold: Hold,
        charge: Charge,
        owned: OwnedHold,
        session: SessionAddress,
    ) -> Box<Self> {
        Box::new(Self {
            purchase,
            hold,
            charge,
            remaining: None,
            provider_took_payment: false,
            _owned: owned,
            _session: session,
        })
    }

    /// The payment for a rationed service was verified before its hold.
    pub async fn verify_payment(&self) -> Result<()> {
        if self.quote.has_provider_limits() { Ok(()) } else { self.verify_outside_payment().await }
    }

    /// Moves the hold to another stage, and fails if it is no longer ours.
    pub async fn advance(&mut self, next: Move) -> Result<()> {
        self.hold = self.context.holds.advance(next).await?.ok_or_else(hold_is_lost)?;
        Ok(())
    }

    pub fn deadline(&self) -> Instant {
        Instant::now() + Duration::from_millis(self.quote.timeout_ms().into())
    }

    pub async fn invoke(&self) -> Result<Invoked> {
        self.invoke_with(Attempt::default(), self.deadline()).await
    }

    pub async fn invoke_with(&self, attempt: Attempt, deadline: Instant) -> Result<Invoked> {
        // A wallet gets nothing, not even progress, until its payment has settled.
        let is_settled_later = self.is_paid_outside();
        let call = UpstreamCall {
            listing: self.quote.listing.clone(),
            tool: self.quote.tool,
            outgoing: self.outgoing.clone(),
            headers: self.headers(),
            attempt,
            deadline,
            may_stream: self.call.may_stream && !is_settled_later && self.quote.auto_pay_max.is_none(),
            memory: self.call.memory.clone(),
            progress: self.call.progress.clone().filter(|_| !is_settled_later),
        };
        invoke::invoke(self.context, &call, &self.hold.buyer, Some(&self.quote.listing.stats)).await
    }

    fn headers(&self) -> CallHeaders {
        let identity = &self.context.identity;
        let hold = &self.hold;
        // A pending job whose key the hub made keeps the charge id that it was first sent with.
        let has_own_key = self.call.idempotency_key.as_deref().map_or(hold.token.is_none(), |key| key != &*hold.id);
        let idempotency_key = match hold.idempotency_keys().last().filter(|_| has_own_key) {
            Some(key) => identity.vault.derive(&["key", &key.hash.hex(), &key.request.hex()]).hex()[..32].to_owned(),
            None => hold.id.to_string(),
        };
        CallHeaders {
            charge: hold.id.clone(),
            buyer: (!hold.buyer.is_empty()).then(|| identity.pseudonym(&self.quote.listing.provider, &hold.buyer)),
            idempotency_key,
            traceparent: self.call.traceparent.clone(),
            now_ms: self.context.now_ms(),
        }
    }

    /// The charge for the provider's bill and whatever the hot wallet paid, within the hold.
    pub fn charge_for(&self, Bill { price, usage }: Bill, reply_hash: Digest) -> Charge {
        let cost = self.charge.cost;
        let markup = self.context.quoter.markup_on(cost);
        let price = price.min(self.hold.amount - cost - markup).max(Amount::ZERO);
        let usage = if self.charge.trial { Vec::new() } else { usage };
        let fee = price.basis_points(self.context.listings.fee_bps(&self.quote.listing.provider)) + markup;
        Charge { amount: price + cost + markup, fee, usage, reply_hash, ..self.charge.clone() }
    }

    /// The entry that records `charge` for this hold, and answers its keys.
    pub fn entry(&self, charge: Charge) -> Entry {
        let entry = Entry::new(self.hold.id.clone(), self.context.now_ms(), Event::Charge(Box::new(charge)));
        Entry { keys: self.hold.idempotency_keys().to_vec(), ..entry }
    }
}
