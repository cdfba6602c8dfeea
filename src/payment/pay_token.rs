//! Paying with a pay token, from its account's balance. The hold is the whole check, and the capture the settlement.

use std::future::ready;
use std::rc::Rc;

use super::seam::{Backing, Item, Later, Method, Payment, Tender};
use crate::auth::pay_token::Claims;
use crate::digest::Digest;
use crate::error::Result;
use crate::ids::Account;
use crate::ledger::idempotency::IdempotencyKey;
use crate::x402::challenge::{Challenge, token_requirement};

pub struct PayToken {
    pub network: &'static str,
}

struct TokenPayment<'a> {
    claims: &'a Claims,
}

impl Method for PayToken {
    fn name(&self) -> &'static str {
        "pay_token"
    }

    fn offer(&self, item: &Item<'_>, challenge: &mut Challenge) {
        if let Some(tool) = item.tool {
            challenge.accepts.push(token_requirement(self.network, tool.service, item.price, item.work_s));
        }
    }

    fn read<'a>(&'a self, tender: &'a Tender, _path: &'a str) -> Option<Later<'a, Result<Rc<dyn Payment + 'a>>>> {
        let payment: Rc<dyn Payment> = Rc::new(TokenPayment { claims: tender.token()? });
        Some(Box::pin(ready(Ok(payment))))
    }
}

impl Payment for TokenPayment<'_> {
    fn buyer(&self) -> Account {
        self.claims.sub.clone()
    }

    fn backing(&self) -> Backing<'_> {
        Backing::Token(&self.claims.jti)
    }

    fn keys(&self, request: Digest, key: Option<&str>) -> Vec<IdempotencyKey> {
        key.map(|key| IdempotencyKey::new(&self.claims.jti, key, request)).into_iter().collect()
    }

    fn covers(&self, item: &Item<'_>) -> bool {
        item.tool.is_some()
    }
}
