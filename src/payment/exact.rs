//! Paying from a wallet with x402's `exact` scheme: a signed transfer of the price, which a facilitator submits.

use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;

use super::outage::Outage;
use super::seam::{Backing, Item, Later, Method, OutsidePayment, Payment, Settlement, Tender};
use super::sign_in::{SIGN_IN_PATH, SignIn};
use crate::books::Books;
use crate::digest::Digest;
use crate::error::{Code, Error, Fact, Result};
use crate::identity::Identity;
use crate::ids::Account;
use crate::ledger::Entry;
use crate::ledger::entry::OnChain;
use crate::ledger::idempotency::IdempotencyKey;
use crate::ledger::intent::Intent;
use crate::metrics::Metrics;
use crate::rails::WalletSales;
use crate::rails::chain::{AuthorizationStatus, ExpectedTransfer, Sought};
use crate::rails::facilitator::{NoVerdict, Verified, quoted_reason};
use crate::x402::challenge::{self, Challenge, Terms};
use crate::x402::payment::{ExactPayment, UNGUESSABLE_MIN_CHARS, refused, scheme_of};
use crate::x402::settlement::{FacilitatorRequest, SettleAnswer};

const NAME: &str = "exact";

pub struct Exact {
    wallets: WalletSales,
    books: Arc<Books>,
    identity: Arc<Identity>,
    sign_in: Arc<SignIn>,
    outage: Outage,
}

struct WalletPayment<'a> {
    method: &'a Exact,
    signed: ExactPayment,
    /// A sign-in proof that came with it. It is checked only if a repeat needs it.
    proof: Option<&'a str>,
}

fn facilitator_is_away() -> Error {
    let message = "The payment facilitator cannot be reached. Send the same payment again shortly.";
    Error::uncharged(Code::Unavailable, message).retry_after_ms(2000)
}

impl Exact {
    pub fn new(
        wallets: WalletSales,
        books: Arc<Books>,
        identity: Arc<Identity>,
        sign_in: Arc<SignIn>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self { outage: Outage::new(wallets.clone(), books.clone(), metrics), wallets, books, identity, sign_in }
    }

    fn terms(&self, item: &Item<'_>) -> Terms {
        Terms {
            asset: self.wallets.asset.clone(),
            pay_to: self.wallets.pay_to,
            amount: item.price,
            work_s: item.work_s,
        }
    }

    /// Nothing without a node, and an error if the node fails.
    async fn on_chain(&self, request: &FacilitatorRequest, sent_at_ms: i64) -> Option<Result<AuthorizationStatus, ()>> {
        let authorization = request.payment_payload.payload.authorization.parse()?;
        let sought = Sought {
            from: authorization.from,
            nonce: authorization.nonce,
            valid_before_s: authorization.valid_before_s,
            sent_at_s: sent_at_ms / 1000,
            expected: Some(ExpectedTransfer { to: authorization.to, amount: authorization.value? }),
        };
        Some(self.wallets.chain.as_ref()?.status(&sought).await.map_err(drop))
    }

    async fn settle_first_time(&self, request: &FacilitatorRequest) -> Settlement {
        match self.wallets.facilitator.settle(request).await {
            Ok(SettleAnswer { success: true, transaction, .. }) => {
                Settlement::Paid { transaction: transaction.unwrap_or_default() }
            }
            Ok(failure) => self.judge_failure(request, &failure).await,
            Err(NoVerdict::NotRead) => Settlement::Unpaid(facilitator_is_away()),
            Err(NoVerdict::TurnedAway(cause)) => Settlement::Unpaid(self.outage.begin(cause).await),
            Err(NoVerdict::BadRequest(_) | NoVerdict::Lost) => Settlement::Unknown,
        }
    }

    /// The facilitator's own retry, or someone else, may have made the very transfer that it says has failed.
    async fn judge_failure(&self, request: &FacilitatorRequest, failure: &SettleAnswer) -> Settlement {
        let reason = failure.error_reason.as_deref();
        if reason == Some("settlement_pending") {
            return Settlement::Unknown;
        }
        let is_unpaid = match self.on_chain(request, self.books.now_ms()).await {
            Some(Ok(AuthorizationStatus::Used(transaction))) => return Settlement::Paid { transaction },
            Some(Ok(AuthorizationStatus::Void)) => true,
            Some(Ok(AuthorizationStatus::Open)) => {
                failure.is_certain_refusal() || self.chain_confirms(request, failure).await
            }
            Some(Ok(AuthorizationStatus::Unconfirmed) | Err(())) => false,
            None => failure.is_certain_refusal(),
        };
        if is_unpaid {
            let refusal = refused(format_args!("its settlement failed with `{}`", quoted_reason(reason)));
            Settlement::Unpaid(if failure.sent().is_some() { refusal.because(Fact::PaymentIsPublic) } else { refusal })
        } else {
            Settlement::Unknown
        }
    }

    /// Whether the chain shows why the settlement failed: its transaction reverted, or the wallet has too little.
    async fn chain_confirms(&self, request: &FacilitatorRequest, failure: &SettleAnswer) -> bool {
        let authorization = request.payment_payload.payload.authorization.parse();
        let Some((chain, authorization)) = self.wallets.chain.as_ref().zip(authorization) else { return false };
        let shows_why = match failure.sent() {
            Some(transaction) => chain.has_reverted(transaction).await,
            None if failure.says_the_wallet_is_short() => {
                chain.balance(authorization.from).await.is_ok_and(|balance| Some(balance) < authorization.value)
            }
            None => false,
        };
        // Either may be because this very payment has gone through since the chain was last asked.
        shows_why && self.on_chain(request, self.books.now_ms()).await == Some(Ok(AuthorizationStatus::Open))
    }

    /// With a node, the chain decides. A later refusal says nothing of the first attempt, so only a success counts.
    async fn look_up_or_settle(&self, request: &FacilitatorRequest, since_ms: i64) -> Settlement {
        match self.on_chain(request, since_ms).await {
            Some(Ok(AuthorizationStatus::Used(transaction))) => Settlement::Paid { transaction },
            Some(Ok(AuthorizationStatus::Void)) => Settlement::Unpaid(refused("it never settled")),
            Some(Ok(AuthorizationStatus::Unconfirmed)) => Settlement::Unknown,
            _ => match self.wallets.facilitator.settle(request).await {
                Ok(SettleAnswer { success: true, transaction, .. }) => {
                    Settlement::Paid { transaction: transaction.unwrap_or_default() }
                }
                _ => Settlement::Unknown,
            },
        }
    }
}

impl Method for Exact {
    fn name(&self) -> &'static str {
        NAME
    }

    fn offer(&self, item: &Item<'_>, challenge: &mut Challenge) {
        if !item.is_exact || self.outage.current().is_some() {
            return;
        }
        let terms = self.terms(item);
        challenge.accepts.push(terms.requirement());
        challenge.v1_accepts.extend(terms.v1_requirement(&challenge.resource));
        challenge.extensions.insert(challenge::PAYMENT_IDENTIFIER.into(), challenge::payment_identifier_extension());
        challenge.extensions.insert(challenge::PAYER_SECRET.into(), challenge::payer_secret_extension());
    }

    fn read<'a>(&'a self, tender: &'a Tender, _path: &'a str) -> Option<Later<'a, Result<Rc<dyn Payment + 'a>>>> {
        let Tender::X402 { payment: Some(sent), sign_in } = tender else { return None };
        let payment =
            |signed| Rc::new(WalletPayment { method: self, signed, proof: sign_in.as_deref() }) as Rc<dyn Payment>;
        (scheme_of(sent) == Some(NAME)).then(|| Box::pin(ready(ExactPayment::parse(sent).map(payment))) as Later<'_, _>)
    }

    fn settle<'a>(&'a self, intent: &'a Intent) -> Later<'a, Settlement> {
        Box::pin(async move {
            let Ok(request) = intent.details() else { return Settlement::Unknown };
            self.settle_first_time(&request).await
        })
    }

    fn look_up<'a>(&'a self, intent: &'a Intent, since_ms: i64) -> Later<'a, Settlement> {
        Box::pin(async move {
            let Ok(request) = intent.details() else { return Settlement::Unknown };
            self.look_up_or_settle(&request, since_ms).await
        })
    }

    fn describe(&self, intent: &Intent) -> serde_json::Value {
        let request = intent.details::<FacilitatorRequest>();
        request
            .map(|request| crate::json::json_value(&request.payment_payload.payload.authorization))
            .unwrap_or_default()
    }

    fn outage(&self) -> Option<Error> {
        self.outage.current()
    }

    fn watch(&self) -> Later<'_, Result<()>> {
        Box::pin(self.outage.watch())
    }
}

impl WalletPayment<'_> {
    fn request(&self, item: &Item<'_>) -> FacilitatorRequest {
        self.signed.for_facilitator(&self.method.terms(item), &item.resource(self.method.identity.url()))
    }

    /// Whether it carries the key that `first` was sent with, and no one could have guessed that key.
    fn has_key_of(&self, first: &Entry, requests_key: Option<&str>) -> bool {
        let is_unguessable = self.signed.own_key(requests_key).is_some_and(|key| key.len() >= UNGUESSABLE_MIN_CHARS);
        let own_key = self.signed.keys(Digest::default(), requests_key).pop();
        is_unguessable && own_key.is_some_and(|own| first.keys.iter().any(|key| key.hash == own.hash))
    }
}

impl Payment for WalletPayment<'_> {
    fn buyer(&self) -> Account {
        Account::of_wallet(&self.signed.authorization.from.to_string())
    }

    fn backing(&self) -> Backing<'_> {
        Backing::Outside
    }

    fn keys(&self, request: Digest, key: Option<&str>) -> Vec<IdempotencyKey> {
        self.signed.keys(request, key)
    }

    fn covers(&self, item: &Item<'_>) -> bool {
        item.is_exact
    }

    fn check(&self, item: &Item<'_>, now_ms: i64) -> Result<()> {
        self.method.outage.current().map_or(Ok(()), Err)?;
        self.signed.check(&self.method.terms(item), now_ms)
    }

    fn verify<'a>(&'a self, item: &'a Item<'a>) -> Later<'a, Result<()>> {
        Box::pin(async move {
            match self.method.wallets.facilitator.verify(&self.request(item)).await {
                Ok(Verified::Valid) => Ok(()),
                Ok(Verified::Invalid { reason }) | Err(NoVerdict::BadRequest(reason)) => Err(refused(reason)),
                Err(NoVerdict::TurnedAway(cause)) => Err(self.method.outage.begin(cause).await),
                Err(NoVerdict::NotRead | NoVerdict::Lost) => Err(facilitator_is_away()),
            }
        })
    }

    fn outside_payment(&self, item: &Item<'_>) -> Option<OutsidePayment> {
        let authorization = &self.signed.authorization;
        let network = self.method.wallets.asset.network();
        Some(OutsidePayment {
            intent: Intent::new(NAME, &self.request(item)),
            on_chain: OnChain { network, payer: authorization.from.to_string(), transaction: String::new() },
            reference: authorization.nonce.to_string(),
        })
    }

    /// The challenge's secret is hashed into the payment's first key. So a repeat with a wrong secret has already been
    /// refused as a conflict, and here it is enough that there is one.
    fn is_from_payer<'a>(&'a self, first: &'a Entry, key: Option<&'a str>) -> Later<'a, bool> {
        Box::pin(async move {
            if self.signed.has_secret() || self.has_key_of(first, key) {
                return true;
            }
            let Some(proof) = self.proof else { return false };
            self.method.sign_in.wallet_of(proof, SIGN_IN_PATH).await == Ok(self.signed.authorization.from)
        })
    }
}
