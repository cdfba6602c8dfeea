//! What a call would reach and cost, and the challenge that asks for it.

use std::sync::Arc;

use super::prepare::prepare;
use super::types::Call;
use crate::books::Books;
use crate::catalog::Listing;
use crate::catalog::listing::Tool;
use crate::catalog::manifest::ToolSpec;
use crate::catalog::model::Api;
use crate::catalog::reading::Plan;
use crate::catalog::request::{Occasion, Outgoing, Prepared};
use crate::catalog::terms::Terms;
use crate::config::Settings;
use crate::error::{Code, Error, Fact, Result};
use crate::identity::Identity;
use crate::ledger::order::AutoPayLimits;
use crate::money::Amount;
use crate::payment::{Item, Methods, ToolName};
use crate::text::shortened;
use crate::usage::Rate;
use crate::x402::challenge::Challenge;

/// Puts prices on tools.
pub struct Quoter {
    books: Arc<Books>,
    identity: Arc<Identity>,
    methods: Arc<Methods>,
    auto_pay_per_call: Amount,
    auto_pay_per_day: Amount,
    auto_pay_markup_bps: u32,
}

/// One tool at its price of the moment.
#[derive(Clone)]
pub struct Quote {
    pub listing: Arc<Listing>,
    pub tool: usize,
    pub terms: Terms,
    /// The most that the hub would pay the provider from its hot wallet.
    pub auto_pay_max: Option<Amount>,
    /// The most that the buyer can be charged.
    pub ceiling: Amount,
}

/// A price that has been announced, and waits for its notice.
pub struct ComingPrice {
    pub ceiling: Amount,
    pub rates: Vec<Rate>,
    pub from_ms: i64,
}

pub fn unknown_service(id: &str) -> Error {
    let id = shortened(id, 80);
    let message =
        format!("There is no service `{id}`. Use an `id` from `list_services`, which has the form provider_name.");
    Error::uncharged(Code::UnknownService, message)
}

impl Quoter {
    pub fn new(settings: &Settings, books: Arc<Books>, identity: Arc<Identity>, methods: Arc<Methods>) -> Self {
        let Settings { auto_pay_per_call, auto_pay_per_day, auto_pay_markup_bps, .. } = *settings;
        Self { books, identity, methods, auto_pay_per_call, auto_pay_per_day, auto_pay_markup_bps }
    }

    pub fn quote(&self, listing: &Arc<Listing>, tool: usize) -> Quote {
        self.quote_at(listing, tool, self.books.now_ms())
    }

    fn quote_at(&self, listing: &Arc<Listing>, tool: usize, now_ms: i64) -> Quote {
        self.with_terms(listing, tool, Terms::of_any_request(listing.tools[tool].pricing(now_ms).clone()), now_ms)
    }

    pub(super) fn with_terms(&self, listing: &Arc<Listing>, tool: usize, terms: Terms, now_ms: i64) -> Quote {
        let auto_pay_max = listing.revision.auto_pay(now_ms).map(|max| max.min(self.auto_pay_per_call));
        let passed_on = auto_pay_max.map_or(Amount::ZERO, |max| max + self.markup_on(max));
        Quote { listing: listing.clone(), tool, ceiling: terms.ceiling + passed_on, terms, auto_pay_max }
    }

    pub fn coming_price(&self, quote: &Quote) -> Option<ComingPrice> {
        let now_ms = self.books.now_ms();
        let revision = &quote.listing.revision;
        let auto_pay_rises =
            revision.held_auto_pay.filter(|_| revision.auto_pay(now_ms) != quote.listing.manifest().auto_pay);
        let auto_pay_rises_at_ms = auto_pay_rises.map(|(_, until_ms)| until_ms);
        let from_ms = quote.tool().held_until_ms(now_ms).into_iter().chain(auto_pay_rises_at_ms).min()?;
        let coming = self.quote_at(&quote.listing, quote.tool, i64::MAX);
        Some(ComingPrice { ceiling: coming.ceiling, rates: coming.terms.pricing.rates(), from_ms })
    }

    /// Finds the tool that a call is for, and builds its request.
    pub(super) async fn resolve(
        &self,
        listing: &Arc<Listing>,
        call: &Call,
        budget: Option<Amount>,
    ) -> Result<(Quote, Outgoing)> {
        if !listing.is_visible_to(call.tender.token().map(|claims| &claims.sub)) {
            return Err(unknown_service(listing.id()));
        }
        if listing.revision.is_paused() {
            let message = format!("`{}` is paused. Choose another service, or try later.", listing.id());
            return Err(Error::uncharged(Code::ServicePaused, message));
        }
        let occasion = Occasion { budget, ..Occasion::at(self.books.now_ms()) };
        let Prepared { tool, outgoing, terms } = prepare(&call.target, listing, occasion, &call.memory).await?;
        Ok((self.with_terms(listing, tool, terms, occasion.now_ms), outgoing))
    }

    /// What the operator adds to a payment from the hot wallet.
    pub(super) fn markup_on(&self, cost: Amount) -> Amount {
        cost.basis_points(self.auto_pay_markup_bps)
    }

    pub(super) fn auto_pay_limits(&self, quote: &Quote) -> Option<AutoPayLimits> {
        quote.auto_pay_max.map(|this_call| AutoPayLimits { this_call, per_day: self.auto_pay_per_day })
    }

    /// Says how a call can be paid for.
    pub fn payment_required(&self, quote: &Quote) -> Error {
        let price = quote.ceiling;
        let message = match (self.methods.takes_wallets_now(), quote.is_exact()) {
            _ if quote.auto_pay_max.is_some() => format!(
                "This call costs up to {price} USDC. Send a pay token made with `autoPay` as `Authorization: Bearer`."
            ),
            (false, true) => format!("This call costs {price} USDC. Send a pay token as `Authorization: Bearer`."),
            (false, false) => {
                format!("This call costs up to {price} USDC. Send a pay token as `Authorization: Bearer`.")
            }
            (true, true) => format!(
                "This call costs {price} USDC. Pay from an x402 wallet, or send a pay token as `Authorization: Bearer`."
            ),
            (true, false) => format!(
                "This call is metered, up to {price} USDC, so a wallet cannot pay it exactly. Top up at {}/x402/top-up to \
                 get a pay token, and send that as `Authorization: Bearer`.",
                self.identity.url()
            ),
        };
        Error::uncharged(Code::PaymentRequired, message).because(Fact::NeedsPayment { price })
    }

    /// `reason` is why a payment that came with the call was refused, if one did.
    pub fn challenge(&self, quote: &Quote, path: &str, reason: Option<Error>) -> Challenge {
        self.methods.challenge(&quote.item(path), reason.unwrap_or_else(|| self.payment_required(quote)))
    }
}

impl Quote {
    pub fn tool(&self) -> &Tool {
        &self.listing.tools[self.tool]
    }

    pub fn spec(&self) -> &ToolSpec {
        self.listing.spec(self.tool())
    }

    pub fn is_exact(&self) -> bool {
        self.terms.is_exact && self.auto_pay_max.is_none()
    }

    /// The ceiling, unless that only follows from the limit on a request's size and so says nothing.
    pub fn stated_ceiling(&self) -> Option<Amount> {
        Some(self.ceiling).filter(|_| self.spec().model.is_none() || self.listing.manifest().ceiling.is_some())
    }

    /// For a refusal of the price. A model's buyer can usually ask for less.
    pub(super) fn with_advice_on_size(&self, mut refusal: Error) -> Error {
        if self.terms.model.is_some_and(|call| call.api != Api::Embeddings) {
            refusal.message += " A shorter prompt, or a lower limit such as `max_tokens`, needs less.";
        }
        refusal
    }

    /// What to look for in the reply.
    pub(super) fn plan(&self) -> Arc<Plan> {
        self.listing.plan(self.tool(), &self.terms)
    }

    /// Whether the provider limits its calls.
    pub(super) fn has_provider_limits(&self) -> bool {
        self.listing.manifest().rate_per_minute.is_some() || self.listing.manifest().concurrency.is_some()
    }

    pub(super) fn timeout_ms(&self) -> u32 {
        self.listing.manifest().timeout_ms()
    }

    pub(super) fn item<'a>(&'a self, path: &'a str) -> Item<'a> {
        Item {
            path,
            tool: Some(ToolName { service: self.listing.id(), tool: &self.spec().name }),
            price: self.ceiling,
            is_exact: self.is_exact(),
            work_s: self.timeout_ms().div_ceil(1000).into(),
            gives_pass: self.spec().pass_seconds.is_some(),
        }
    }
}
