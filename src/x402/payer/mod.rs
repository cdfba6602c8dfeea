//! Pays for a call to any x402 server, at most once, within limits that the server cannot influence.
//!
//! ```no_run
//! # async fn send(_: serde_json::Value) -> Result<stallage::x402::payer::ToolAnswer, std::io::Error> { todo!() }
//! # async fn example(key: stallage::config::Secret) -> Result<(), Box<dyn std::error::Error>> {
//! use stallage::x402::{payer::Payer, wallet::Wallet};
//!
//! let payer = Payer { max_amount: Some("0.05".parse()?), ..Payer::new(Wallet::new(&key)?) };
//! let outcome = payer.call_tool(serde_json::json!({ "name": "forecast", "arguments": {} }), send).await?;
//! println!("paid: {}", outcome.paid);
//! # Ok(()) }
//! ```

mod offer;
mod transports;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

pub use self::offer::{Budget, Offer, Policy, SignedPayment};
pub use self::transports::{HttpAnswer, ToolAnswer};
use super::sign_in;
use super::wallet::Wallet;
use crate::money::Amount;

/// An answer that may ask for payment, or report one.
pub trait Paywalled {
    fn challenge(&self) -> Option<Value>;
    fn receipt(&self) -> Option<Value>;
}

/// What one attempt of the call must carry.
#[derive(Clone, Default)]
pub struct Attempt {
    pub payment: Option<SignedPayment>,
    pub sign_in: Option<String>,
}

/// Whom the wallet may sign in to. Both come from the user, never from a challenge.
#[derive(Clone, Default)]
pub struct SignInPin {
    pub domain: Option<String>,
    pub uri: Option<String>,
}

/// What is about to be signed: a payment if there is an `offer`, and a sign-in if `signs_in`.
pub struct ConsentRequest {
    pub challenge: Value,
    pub offer: Option<Offer>,
    pub signs_in: bool,
}

pub type Consent = Arc<dyn Fn(ConsentRequest) -> BoxFuture<'static, bool> + Send + Sync>;

#[derive(Clone)]
pub struct Payer {
    pub wallet: Wallet,
    /// The most for one call. Without this or a budget, no payment is signed.
    pub max_amount: Option<Amount>,
    pub budget: Option<Arc<Budget>>,
    pub policy: Policy,
    pub sign_in: Option<SignInPin>,
    /// Asked once for each fresh challenge, and may veto.
    pub consent: Option<Consent>,
}

#[derive(Debug)]
pub struct Outcome<A> {
    pub answer: A,
    pub receipt: Option<Value>,
    /// A payment was sent, and the server did not answer it with a new challenge and no receipt.
    pub paid: bool,
    /// Signing in was enough.
    pub served_by_sign_in: bool,
}

#[derive(Debug, PartialEq)]
pub enum PayError<E> {
    /// The call itself failed. If it carried a payment, the reservation stays: the payment may have gone through.
    Call(E),
    Refused(Refusal),
}

/// Why the payer signed nothing, or nothing more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    AlreadyCarriesPayment,
    DomainMismatch,
    UriMismatch,
    ConsentDenied,
    NoSpendControl,
    NoAcceptableOffer,
    BudgetExceeded,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Self::AlreadyCarriesPayment => "payment_already_attached: the request carries a payment of its own",
            Self::DomainMismatch => "domain_mismatch: the sign-in challenge is not for the pinned domain",
            Self::UriMismatch => "uri_mismatch: the sign-in challenge is not for the pinned URI",
            Self::ConsentDenied => "consent_denied: signing was declined",
            Self::NoSpendControl => "no_spend_control: set a maximum amount or a budget before paying",
            Self::NoAcceptableOffer => "no_acceptable_offer: no offer is within the maximum amount and the policy",
            Self::BudgetExceeded => "budget_exceeded: the wallet's budget does not cover this call",
        })
    }
}

impl<E: std::fmt::Display> std::fmt::Display for PayError<E> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Call(cause) => cause.fmt(out),
            Self::Refused(refusal) => refusal.fmt(out),
        }
    }
}

impl<E: std::fmt::Display + std::fmt::Debug> std::error::Error for PayError<E> {}

impl<E> From<Refusal> for PayError<E> {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Payer {
    pub fn new(wallet: Wallet) -> Self {
        Self { wallet, max_amount: None, budget: None, policy: Policy::default(), sign_in: None, consent: None }
    }

    /// Makes the call, and then at most one attempt with a sign-in and one with a payment.
    pub async fn pay<A: Paywalled, E, F: Future<Output = Result<A, E>>>(
        &self,
        mut call: impl FnMut(Attempt) -> F,
    ) -> Result<Outcome<A>, PayError<E>> {
        let unpaid = |answer: A, served_by_sign_in| Outcome {
            receipt: answer.receipt(),
            answer,
            paid: false,
            served_by_sign_in,
        };
        let answer = call(Attempt::default()).await.map_err(PayError::Call)?;
        let Some(mut challenge) = answer.challenge() else { return Ok(unpaid(answer, false)) };

        if self.signs_in_to(&challenge)? {
            self.ask_consent(&challenge, None, true).await?;
            if let Some(proof) = self.prove(&challenge) {
                let answer = call(Attempt { payment: None, sign_in: Some(proof) }).await.map_err(PayError::Call)?;
                let Some(fresh) = answer.challenge() else { return Ok(unpaid(answer, true)) };
                challenge = fresh;
            }
        }

        let signs_in = self.signs_in_to(&challenge)?;
        if self.max_amount.is_none() && self.budget.is_none() {
            return Err(Refusal::NoSpendControl.into());
        }
        let offer = self.policy.choose(&challenge, self.max_amount).ok_or(Refusal::NoAcceptableOffer)?;
        self.ask_consent(&challenge, Some(offer.clone()), signs_in).await?;
        if self.budget.as_ref().is_some_and(|budget| !budget.reserve(offer.amount)) {
            return Err(Refusal::BudgetExceeded.into());
        }
        let payment = offer.sign(&challenge, &self.wallet, crate::clock::now_ms());
        let attempt = Attempt { payment: Some(payment), sign_in: signs_in.then(|| self.prove(&challenge)).flatten() };
        let answer = call(attempt).await.map_err(PayError::Call)?;

        let receipt = answer.receipt();
        // A failed settlement comes as a new challenge, even when its transaction is already on its way.
        let may_be_moving = |receipt: &Value| {
            super::settlement::SettleAnswer::deserialize(receipt).is_ok_and(|settled| !settled.is_certain_refusal())
        };
        let paid = answer.challenge().is_none_or(|challenge| challenge["error"] == "settlement_pending")
            || receipt.as_ref().is_some_and(may_be_moving);
        if let Some(budget) = self.budget.as_ref().filter(|_| !paid) {
            budget.release(offer.amount);
        }
        Ok(Outcome { answer, receipt, paid, served_by_sign_in: false })
    }

    /// Whether sign-in is both configured and offered. A challenge for anyone but the pinned server is an error.
    fn signs_in_to(&self, challenge: &Value) -> Result<bool, Refusal> {
        let info = &challenge["extensions"][sign_in::EXTENSION]["info"];
        let Some(pin) = self.sign_in.as_ref().filter(|_| info.is_object()) else { return Ok(false) };
        if pin.domain.as_ref().is_none_or(|domain| info["domain"] != **domain) {
            return Err(Refusal::DomainMismatch);
        }
        if pin.uri.as_ref().is_none_or(|uri| info["uri"] != **uri || sign_in::domain_of(uri).is_none()) {
            return Err(Refusal::UriMismatch);
        }
        Ok(true)
    }

    fn prove(&self, challenge: &Value) -> Option<String> {
        sign_in::prove(&challenge["extensions"][sign_in::EXTENSION], &self.wallet)
    }

    async fn ask_consent(&self, challenge: &Value, offer: Option<Offer>, signs_in: bool) -> Result<(), Refusal> {
        let Some(consent) = &self.consent else { return Ok(()) };
        consent(ConsentRequest { challenge: challenge.clone(), offer, signs_in })
            .await
            .then_some(())
            .ok_or(Refusal::ConsentDenied)
    }
}
