//! Using a pass: a wallet that has paid for a tool signs in, and calls it again for nothing until the pass ends.

use std::rc::Rc;
use std::sync::Arc;

use alloy_primitives::Address;

use super::seam::{Backing, Item, Later, Method, Payment, Tender};
use super::sign_in::SignIn;
use crate::digest::Digest;
use crate::error::Result;
use crate::ids::Account;
use crate::ledger::idempotency::IdempotencyKey;
use crate::x402::challenge::Challenge;

pub struct Pass {
    pub sign_in: Arc<SignIn>,
}

/// A wallet that has signed in. Whether it has a pass is checked by the hold.
struct SignedIn {
    wallet: Address,
}

fn may_have_pass(item: &Item<'_>) -> bool {
    item.is_exact && item.gives_pass
}

impl Method for Pass {
    fn name(&self) -> &'static str {
        "pass"
    }

    fn offer(&self, item: &Item<'_>, challenge: &mut Challenge) {
        if may_have_pass(item) {
            self.sign_in.offer(challenge);
        }
    }

    /// A payment says who pays, so a proof that comes beside one is left to that payment's method.
    fn read<'a>(&'a self, tender: &'a Tender, path: &'a str) -> Option<Later<'a, Result<Rc<dyn Payment + 'a>>>> {
        let Tender::X402 { payment: None, sign_in: Some(proof) } = tender else { return None };
        Some(Box::pin(async move {
            let wallet = self.sign_in.wallet_of(proof, path).await?;
            Ok(Rc::new(SignedIn { wallet }) as Rc<dyn Payment>)
        }))
    }
}

impl Payment for SignedIn {
    fn buyer(&self) -> Account {
        Account::of_wallet(&self.wallet.to_string())
    }

    fn backing(&self) -> Backing<'_> {
        Backing::Pass
    }

    fn keys(&self, request: Digest, key: Option<&str>) -> Vec<IdempotencyKey> {
        key.map(|key| IdempotencyKey::new(&format!("pass {}", self.wallet), key, request)).into_iter().collect()
    }

    fn covers(&self, item: &Item<'_>) -> bool {
        may_have_pass(item)
    }
}
