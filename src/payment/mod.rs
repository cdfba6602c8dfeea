//! The ways to pay. The call path knows them only through the two traits here.
//!
//! To add one, write a file with a [`Method`] and its [`Payment`], and list it in [`Methods::new`].

mod exact;
mod outage;
mod pass;
mod pay_token;
mod seam;
mod sign_in;

use std::rc::Rc;
use std::sync::Arc;

use self::exact::Exact;
use self::pass::Pass;
use self::pay_token::PayToken;
pub use self::seam::{Backing, Item, Method, OutsidePayment, Payment, Settlement, Tender, ToolName};
pub use self::sign_in::{SIGN_IN_PATH, SignIn};
use crate::books::Books;
use crate::error::{Error, Result};
use crate::identity::Identity;
use crate::ledger::intent::Intent;
use crate::metrics::Metrics;
use crate::rails::WalletSales;
use crate::x402::TOKEN_SCHEME;
use crate::x402::challenge::Challenge;
use crate::x402::payment::{refused, scheme_of};

/// Every way to pay that this hub is set up for.
pub struct Methods {
    all: Vec<Box<dyn Method>>,
    identity: Arc<Identity>,
    /// Nothing if the hub takes no wallets.
    pub sign_in: Option<Arc<SignIn>>,
}

impl Methods {
    pub fn new(
        books: &Arc<Books>,
        identity: &Arc<Identity>,
        metrics: &Arc<Metrics>,
        wallets: Option<&WalletSales>,
    ) -> Self {
        let mut all: Vec<Box<dyn Method>> = Vec::new();
        let sign_in = wallets.map(|wallets| Arc::new(SignIn::new(books.clone(), identity.clone(), wallets)));
        // Wallets are offered first: some clients look no further, and a token's holder never sees a challenge.
        if let Some((wallets, sign_in)) = wallets.zip(sign_in.as_ref()) {
            all.push(Box::new(Exact::new(
                wallets.clone(),
                books.clone(),
                identity.clone(),
                sign_in.clone(),
                metrics.clone(),
            )));
            all.push(Box::new(Pass { sign_in: sign_in.clone() }));
        }
        all.push(Box::new(PayToken { network: identity.issuer.network }));
        Self { all, identity: identity.clone(), sign_in }
    }

    /// Asks for payment, in every way that could pay for the item.
    pub fn challenge(&self, item: &Item<'_>, reason: Error) -> Challenge {
        let mut challenge = Challenge::new(reason, item.resource(self.identity.url()));
        for method in &self.all {
            method.offer(item, &mut challenge);
        }
        challenge
    }

    /// The payment in what a caller brought to `path`. Nothing if it brought none.
    pub async fn read<'a>(&'a self, tender: &'a Tender, path: &'a str) -> Result<Option<Rc<dyn Payment + 'a>>> {
        if let Some(reading) = self.all.iter().find_map(|method| method.read(tender, path)) {
            return reading.await.map(Some);
        }
        let Tender::X402 { payment: Some(sent), .. } = tender else { return Ok(None) };
        Err(refused(if scheme_of(sent) == Some(TOKEN_SCHEME) {
            "a pay token goes in `Authorization: Bearer`, not in the payment"
        } else if self.sign_in.is_none() {
            "this hub takes pay tokens only"
        } else {
            "only the `exact` scheme of x402 v1 and v2 is taken"
        }))
    }

    /// The method that wrote the intent, if the hub is still set up for it.
    pub fn of_intent(&self, intent: &Intent) -> Option<&dyn Method> {
        self.all.iter().map(|method| &**method).find(|method| method.name() == intent.method)
    }

    /// Why a method that the hub is set up for takes no payment just now.
    pub fn outage(&self) -> Option<Error> {
        self.all.iter().find_map(|method| method.outage())
    }

    pub fn takes_wallets_now(&self) -> bool {
        self.sign_in.is_some() && self.outage().is_none()
    }

    /// Run it every second.
    pub async fn watch(&self) -> Result<()> {
        for method in &self.all {
            method.watch().await?;
        }
        Ok(())
    }
}
