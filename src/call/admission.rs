//! From a call to an open hold, or to the answer that makes one needless.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;

use super::context::WorkerContext;
use super::fitting::Fitting;
use super::prepare::{self, Hashes};
use super::quote::{Quote, unknown_service};
use super::repeat::{self, Earlier, FirstOutcome, Repeat};
use super::retry::{self, HangUpWatch, Joined};
use super::sale::{Purchase, Sale};
use super::types::{Answer, Call};
use super::{ending, pending};
use crate::actors::{Open, ask};
use crate::catalog::Listing;
use crate::catalog::manifest::TIMEOUT_DEFAULT_MS;
use crate::catalog::request::Target;
use crate::clock::DAY_MS;
use crate::database::tables::Approval;
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, EntryId};
use crate::ledger::abandoned::{Abandoned, Listed, RETRY_WITHIN_MS};
use crate::ledger::idempotency::{self, WantedKey};
use crate::ledger::order::{AbovePerCall, Order, Refusal, ServiceGuard};
use crate::ledger::token::check_live;
use crate::ledger::{Key, keys};
use crate::money::Amount;
use crate::payment::{Backing, Payment};
use crate::rails::facilitator::VERIFY_TIMEOUT;
use crate::text::shortened;

const ATTEMPTS_MAX: usize = 8;
/// A call never waits longer than this for the database to note its request for approval.
const AWAIT_APPROVAL_REQUEST: Duration = Duration::from_secs(1);
const ARGUMENTS_SHOWN_CHARS: usize = 2000;

pub(super) enum Admitted<'a> {
    Held(Box<Sale<'a>>),
    Answered(Answer),
}

/// One call on its way to a hold.
struct Admission<'a, 'id> {
    context: &'a WorkerContext,
    call: &'a Call,
    id: &'id EntryId,
    watch: &'id HangUpWatch<'id>,
    /// The hash of the request, for the receipt.
    request: Digest,
    /// The hash by which a repeat is told from another request.
    fingerprint: Digest,
    payment: Option<Rc<dyn Payment + 'a>>,
    /// Why there is no payment, if the caller brought one that could not be read.
    unreadable_payment: Option<Error>,
    keys: Vec<WantedKey>,
    fitting: Fitting,
}

/// What one attempt to open the hold came to.
enum Attempt<'a> {
    Done(Admitted<'a>),
    Again,
    /// This replica's copy of the service is out of date.
    WithCurrentListing,
}

pub(super) async fn admit<'a>(
    context: &'a WorkerContext,
    call: &'a Call,
    id: &EntryId,
    watch: &HangUpWatch<'_>,
) -> Result<Admitted<'a>> {
    call.idempotency_key.as_deref().map_or(Ok(()), idempotency::check_key)?;
    let listing = context.listings.catalog.get(&call.service);
    let Hashes { request, fingerprint } =
        prepare::hashes(&call.target, &call.service, listing.clone(), &call.memory).await?;
    let (payment, unreadable_payment) = match context.methods.read(&call.tender, &call.resource_path).await {
        Err(refusal) if refusal.code == Code::PaymentInvalid => (None, Some(refusal)),
        payment => (payment?, None),
    };
    let keys = payment.iter().flat_map(|payment| payment.keys(fingerprint, call.idempotency_key.as_deref()));
    let keys = keys.map(WantedKey::from).collect();
    let mut admission = Admission {
        context,
        call,
        id,
        watch,
        request,
        fingerprint,
        payment,
        unreadable_payment,
        keys,
        fitting: Fitting::default(),
    };
    match admission.hold(listing).await {
        // The service, its price or the payment's validity may have changed since a first call that was charged.
        Err(refusal) if !admission.keys.is_empty() && !is_about_the_caller(&refusal) => {
            Box::pin(admission.replay_or_refuse(refusal)).await.map(Admitted::Answered)
        }
        admitted => admitted,
    }
}

fn is_about_the_caller(refusal: &Error) -> bool {
    matches!(
        refusal.code,
        Code::Unauthorized
            | Code::TokenRevoked
            | Code::TokenPaused
            | Code::AccountSuspended
            | Code::IdempotencyConflict
            | Code::CallInProgress
            | Code::OutcomeUnknown
    )
}

fn is_about_the_price(refusal: &Refusal) -> bool {
    match refusal {
        Refusal::Denied(error) => matches!(error.code, Code::BudgetExceeded | Code::InsufficientBalance),
        other => matches!(other, Refusal::NeedsApproval(_)),
    }
}

impl<'a> Admission<'a, '_> {
    async fn hold(&mut self, mut listing: Option<Arc<Listing>>) -> Result<Admitted<'a>> {
        let mut is_current = false;
        for _ in 0..ATTEMPTS_MAX {
            let attempt = match self.purchase(listing.as_ref()).await {
                Ok(purchase) => self.try_to_hold(purchase).await?,
                // This replica's catalog may be a moment behind.
                Err(refusal) if !is_current => {
                    let current = Box::pin(self.context.listings.current(&self.call.service)).await?;
                    let revision_of =
                        |listing: &Option<Arc<Listing>>| listing.as_ref().map(|known| known.revision.id.clone());
                    if revision_of(&current) == revision_of(&listing) {
                        return Err(refusal);
                    }
                    Attempt::WithCurrentListing
                }
                Err(refusal) => return Err(refusal),
            };
            match attempt {
                Attempt::Done(admitted) => return Ok(admitted),
                Attempt::Again => {}
                Attempt::WithCurrentListing => {
                    listing = Box::pin(self.context.listings.current(&self.call.service)).await?;
                    is_current = true;
                }
            }
        }
        let message = "Other calls keep taking this key or changing this service. Try again.";
        Err(Error::uncharged(Code::CallInProgress, message).retry_after_ms(500))
    }

    /// Prices the call, and checks all that needs no store.
    async fn purchase(&self, listing: Option<&Arc<Listing>>) -> Result<Purchase<'a>> {
        let Self { context, call, .. } = *self;
        let listing = listing.ok_or_else(|| unknown_service(&call.service))?;
        let (quote, outgoing) = context
            .quoter
            .resolve(listing, call, self.fitting.affordable.into_iter().chain(call.max_price).min())
            .await?;
        if let Some(max) = call.max_price.filter(|max| quote.ceiling > *max) {
            let message = format!(
                "The call can cost {}, above its `maxPrice` of {max}. Raise that, or choose a cheaper service.",
                quote.ceiling
            );
            return Err(
                quote.with_advice_on_size(Error::uncharged(Code::PriceTooHigh, message).with("limit", "maxPrice"))
            );
        }
        if quote.auto_pay_max.is_some() && context.hot_wallet.is_none() {
            let message = "This service is paid from the hub's wallet, and the operator has set none.";
            return Err(Error::uncharged(Code::ServicePaused, message));
        }
        let item = quote.item(&call.resource_path);
        // A token's limits and its log apply to a free call too. Any other payment is left untouched by one.
        let is_used = |payment: &Rc<dyn Payment + 'a>| {
            payment.covers(&item) && (!item.price.is_zero() || matches!(payment.backing(), Backing::Token(_)))
        };
        let payment = self.payment.clone().filter(is_used);
        payment.as_ref().map_or(Ok(()), |payment| payment.check(&item, context.now_ms()))?;
        Ok(Purchase { context, call, quote, outgoing: outgoing.into(), payment })
    }

    async fn try_to_hold(&mut self, purchase: Purchase<'a>) -> Result<Attempt<'a>> {
        if purchase.payment.is_none() && !purchase.quote.ceiling.is_zero() {
            return Ok(self.challenge(&purchase.quote, self.unreadable_payment.clone()));
        }
        let order = self.order(&purchase);
        self.context.books.room.check_buyer(&order.buyer)?;
        let session = self.context.session(order.buyer.clone(), Some(self.call.service.clone())).await?;
        // A forged payment must not use up the provider's limits.
        if purchase.quote.has_provider_limits() {
            purchase.verify_outside_payment().await?;
        }
        let abandoned_list = order.abandoned_list.clone();
        let opened = ask(&session, Open { order }).await?;
        let is_too_dear = opened.as_ref().is_err_and(is_about_the_price);
        let advised = |refusal| if is_too_dear { purchase.quote.with_advice_on_size(refusal) } else { refusal };
        if is_too_dear && Box::pin(self.fit_to_budget(&purchase.quote)).await? {
            return Ok(Attempt::Again);
        }
        match opened {
            Ok(opened) => {
                let hold = &opened.held.hold;
                let awaited = |list| {
                    let until_ms = hold.expires_at_ms() + RETRY_WITHIN_MS;
                    Abandoned { list, call: Listed { hold: hold.id.clone(), until_ms } }
                };
                self.watch.follow(abandoned_list.map(awaited));
                let sale = Sale::open(purchase, opened, session, self.request);
                Ok(Attempt::Done(match self.call.resumes {
                    Some(_) => Admitted::Answered(Box::pin(ending::fail(sale, pending::ended().into())).await),
                    None => Admitted::Held(sale),
                }))
            }
            Err(Refusal::StaleService) => Ok(Attempt::WithCurrentListing),
            Err(Refusal::NoPass) => Ok(self.challenge(&purchase.quote, self.unreadable_payment.clone())),
            Err(Refusal::KeyTaken { index, record }) => Box::pin(self.repeat(purchase, index, record)).await,
            Err(Refusal::KeyTraced { index, bucket }) => Box::pin(self.follow_trace(purchase, index, bucket)).await,
            Err(Refusal::Abandoned(stored)) => {
                let list = abandoned_list.ok_or_else(|| Error::internal("an order with no list found one"))?;
                Box::pin(self.retry(&list, stored, purchase.quote.timeout_ms())).await
            }
            Err(Refusal::NeedsApproval(above)) => {
                Err(advised(Box::pin(self.ask_for_approval(&above, &purchase.quote)).await))
            }
            Err(Refusal::Denied(refusal)) => Err(advised(refusal)),
            Err(other) => Err(Error::internal(format_args!("the session passed on {other:?}"))),
        }
    }

    fn order(&self, purchase: &Purchase<'_>) -> Order {
        let quote = &purchase.quote;
        let manifest = quote.listing.manifest();
        let backing = purchase.backing();
        let token = if let Some(Backing::Token(token)) = backing { Some(token.clone()) } else { None };
        let is_outside = backing == Some(Backing::Outside);
        let verify_ms = if is_outside { VERIFY_TIMEOUT.as_millis() as i64 } else { 0 };
        Order {
            id: self.id.clone(),
            buyer: purchase.payment.as_ref().map(|payment| payment.buyer()).unwrap_or_default(),
            amount: if token.is_some() || is_outside { quote.ceiling } else { Amount::ZERO },
            timeout_ms: i64::from(quote.timeout_ms()) + verify_ms,
            request: self.fingerprint,
            keys: if backing.is_some() { self.keys.clone() } else { Vec::new() },
            abandoned_list: token
                .as_ref()
                .filter(|_| self.keys.is_empty() && !quote.ceiling.is_zero())
                .map(|token| keys::abandoned_calls(token, &self.call.target.variant(self.fingerprint))),
            service: Some(ServiceGuard {
                id: self.call.service.clone(),
                revision: quote.listing.revision.id.clone(),
                rate_per_minute: manifest.rate_per_minute,
                concurrency: manifest.concurrency,
            }),
            trial_calls: manifest.trial_calls.filter(|_| token.is_some() && !quote.ceiling.is_zero()),
            pass_for: (backing == Some(Backing::Pass)).then(|| quote.spec().name.clone()),
            auto_pay: self.context.quoter.auto_pay_limits(quote),
            token,
        }
    }

    fn challenge(&self, quote: &Quote, refusal: Option<Error>) -> Attempt<'a> {
        let challenge = self.context.quoter.challenge(quote, &self.call.resource_path, refusal);
        Attempt::Done(Admitted::Answered(Answer::Unpaid(Box::new(challenge))))
    }

    fn buyer(&self) -> Account {
        self.payment.as_ref().map(|payment| payment.buyer()).unwrap_or_default()
    }

    /// Finds what the token can afford, if the request leaves its size to the hub. True if that is worth another try.
    async fn fit_to_budget(&mut self, quote: &Quote) -> Result<bool> {
        let may_shrink = quote.terms.model.is_some_and(|call| call.fits_any_budget);
        let Some(claims) = self.call.tender.token().filter(|_| may_shrink) else { return Ok(false) };
        self.fitting.look(&self.context.books, claims).await
    }

    /// The token abandoned this same request a moment ago. `stored` is the list of such calls.
    async fn retry(&mut self, list: &Key, stored: Option<Bytes>, timeout_ms: u32) -> Result<Attempt<'a>> {
        let Self { context, call, .. } = *self;
        let mut next = context.books.take_abandoned(list, stored).await?;
        while let Some(abandoned) = next {
            let id = abandoned.call.hold.clone();
            self.watch.follow(Some(abandoned));
            match retry::join(context, &id, &self.buyer(), timeout_ms).await? {
                Joined::Result(first) => {
                    return Ok(Attempt::Done(Admitted::Answered(repeat::answer(context, *first, &call.memory).await)));
                }
                Joined::Pending => {
                    let keys = self.payment.iter().flat_map(|payment| payment.keys(self.fingerprint, Some(&id)));
                    self.keys = keys.map(WantedKey::from).collect();
                    return Ok(Attempt::Again);
                }
                Joined::Nothing => self.watch.follow(None),
            }
            // A retry that has been given up on itself must not buy anew, beside the retry that follows it.
            if call.hung_up.get() {
                return Err(Error::uncharged(Code::Unavailable, "The call that this one repeats failed. Try again."));
            }
            next = context.books.take_abandoned(list, None).await?;
        }
        Ok(Attempt::Again)
    }

    /// The key at `index` seems to have been used, some time ago.
    async fn follow_trace(&mut self, purchase: Purchase<'a>, index: usize, bucket: Bytes) -> Result<Attempt<'a>> {
        match self.context.books.traced_use(&self.keys[index].key, &bucket, &self.buyer()).await? {
            Some(record) => self.repeat(purchase, index, Some(record)).await,
            None => {
                self.keys[index].cleared_bucket = Some(bucket).filter(|bucket| !bucket.is_empty());
                Ok(Attempt::Again)
            }
        }
    }

    /// The key at `index` is taken by an earlier call.
    async fn repeat(&mut self, purchase: Purchase<'a>, index: usize, record: Option<Bytes>) -> Result<Attempt<'a>> {
        // Key 0 names the payment itself, and the others were chosen by a payer. Those may be repeated only once the
        // payment has shown whose wallet it is.
        if index > 0 {
            purchase.verify_outside_payment().await?;
        }
        let buyer = &self.buyer();
        let repeat = Repeat {
            context: self.context,
            key: &self.keys[index].key,
            buyer,
            timeout_ms: purchase.quote.timeout_ms(),
        };
        let answered = |answer| Attempt::Done(Admitted::Answered(answer));
        Ok(match repeat.follow(record).await? {
            Earlier::Free(record) => {
                self.keys[index].replaces = record;
                Attempt::Again
            }
            Earlier::Done(first) => answered(self.replay(*first, index > 0).await?),
            Earlier::Failed(error) if error.code == Code::PaymentInvalid => {
                self.challenge(&purchase.quote, Some(error))
            }
            Earlier::Failed(error) => answered(error.into()),
            Earlier::Pending(hold) => match pending::take_turn(purchase, &hold, self.id).await? {
                Some(sale) => Attempt::Done(Admitted::Held(sale)),
                None => Attempt::Again,
            },
        })
    }

    /// Gives the first call's result, but only to whoever paid for it.
    async fn replay(&self, first: FirstOutcome, is_payer_known: bool) -> Result<Answer> {
        let Some(payment) = &self.payment else { return Err(idempotency::conflict()) };
        if !is_payer_known && !first.is_for(&**payment, self.call.idempotency_key.as_deref()).await {
            return Err(repeat::payer_unproven());
        }
        Ok(repeat::answer(self.context, first, &self.call.memory).await)
    }

    async fn replay_or_refuse(&self, refusal: Error) -> Result<Answer> {
        let context = self.context;
        let key = &self.keys[0].key;
        let buyer = &self.buyer();
        let record = match context.books.key_use(key, buyer).await {
            Ok(key_use) => key_use.record,
            Err(unknown) if unknown.code == Code::OutcomeUnknown => return Err(unknown),
            Err(_) => return Err(refusal),
        };
        if let Some(claims) = self.call.tender.token().filter(|_| record.is_some()) {
            check_live(&context.books.lineage_of_bearer(&claims.sub, &claims.jti).await?.ancestry, context.now_ms())?;
        }
        match (Repeat { context, key, buyer, timeout_ms: TIMEOUT_DEFAULT_MS }).follow(record).await? {
            Earlier::Done(first) => self.replay(*first, false).await,
            Earlier::Failed(error) => Err(error),
            Earlier::Free(_) | Earlier::Pending(_) => Ok(self.refuse(refusal).await),
        }
    }

    /// A refused payment is answered with a new challenge.
    async fn refuse(&self, refusal: Error) -> Answer {
        let Self { context, call, .. } = *self;
        if let Some(listing) =
            context.listings.catalog.get(&call.service).filter(|_| refusal.code == Code::PaymentInvalid)
            && let Ok((quote, _)) = context.quoter.resolve(&listing, call, call.max_price).await
        {
            return Answer::Unpaid(Box::new(context.quoter.challenge(&quote, &call.resource_path, Some(refusal))));
        }
        refusal.into()
    }

    /// Lists the call for the account's owner, and gives the refusal that says so.
    async fn ask_for_approval(&self, above: &AbovePerCall, quote: &Quote) -> Error {
        let Some(claims) = self.call.tender.token() else { return above.refusal(&above.call_id) };
        let now_ms = self.context.now_ms();
        let payload = self.call.target.payload();
        let start = String::from_utf8_lossy(&payload[..payload.len().min(4 * ARGUMENTS_SHOWN_CHARS)]);
        let arguments = match &*self.call.target {
            Target::Tool { .. } => {
                serde_json::from_str::<Value>(&start).map_or_else(|_| start.to_string(), |whole| whole.to_string())
            }
            Target::Route { method, path, .. } => format!("{method} {path} {start}"),
        };
        let wanted = Approval {
            account: claims.sub.clone(),
            created_at_ms: now_ms,
            call_id: above.call_id.clone(),
            token: claims.jti.clone(),
            service: self.call.service.clone(),
            tool: quote.spec().name.clone(),
            arguments: shortened(arguments.trim(), ARGUMENTS_SHOWN_CHARS),
            price: quote.ceiling,
            expires_at_ms: now_ms + DAY_MS,
            ..Approval::default()
        };
        let books = self.context.books.clone();
        let asking = self.context.shutdown.in_flight.spawn_local(async move { books.ask_for_approval(wanted).await });
        match tokio::time::timeout(AWAIT_APPROVAL_REQUEST, asking).await {
            Ok(Ok(Ok(asked))) if asked.is_rejected => above.rejected(&asked.id),
            Ok(Ok(Ok(asked))) => above.refusal(&asked.id),
            _ => above.refusal(&above.call_id),
        }
    }
}
