//! A wallet's own balance: topping it up, and getting a pay token for it.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::Caller;
use super::tokens::{self, NewToken};
use crate::call::{TopUp, ToppedUp};
use crate::error::{Code, Error, Result};
use crate::ids::{Account, EntryId, TokenId};
use crate::ledger::Event;
use crate::money::Amount;
use crate::x402::challenge::Challenge;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WalletToken {
    pub account: Account,
    pub deposit_id: Option<EntryId>,
    pub balance: Amount,
    pub id: Option<TokenId>,
    /// A pay token. Null when a payment is repeated with nothing that shows who sent it.
    pub token: Option<String>,
    pub note: &'static str,
}

pub enum WalletAnswer {
    Unpaid(Box<Challenge>),
    /// With the x402 settlement response, if money moved.
    Done(WalletToken, Option<Value>),
}

pub async fn top_up(caller: &Caller, top_up: TopUp) -> Result<WalletAnswer> {
    if matches!(top_up, TopUp::Pay { amount, .. } if amount.is_zero()) {
        return Err(Error::of_field("amount", " must be above zero."));
    }
    let (account, deposit, gets_token) = match caller.worker().top_up(top_up).await? {
        ToppedUp::Unpaid(challenge) => return Ok(WalletAnswer::Unpaid(challenge)),
        ToppedUp::SignedIn(account) => (account, None, true),
        ToppedUp::Paid { entry, is_payer } => match entry.event {
            Event::Deposit(deposit) => (deposit.account.clone(), Some((entry.id, deposit)), is_payer),
            _ => return Err(crate::ledger::idempotency::conflict()),
        },
    };
    let funds = caller.books().account(&account).await?.funds;
    let limit = deposit.as_ref().map_or(funds.total(), |(_, deposit)| deposit.amount);
    if limit <= Amount::ZERO {
        return Err(Error::new(
            Code::InsufficientBalance,
            format!("This wallet has no balance here. Top up at {}/x402/top-up.", caller.identity().url()),
        ));
    }
    // A deposit has one token, however often it is repeated.
    let mut minter = caller.clone();
    minter.idempotency_key = deposit.as_ref().map(|(id, _)| id.to_string());
    let new = NewToken { limit, name: Some("wallet".into()), delegate: Some(true), ..NewToken::default() };
    let token = if gets_token { Some(tokens::mint(&minter, &account, &[], new).await?) } else { None };
    let settlement = deposit.as_ref().and_then(|(_, deposit)| {
        let paid = deposit.wallet.as_ref()?;
        Some(json!({
            "success": true,
            "transaction": paid.transaction,
            "network": paid.network,
            "payer": paid.payer,
            "amount": deposit.amount.atomic(),
        }))
    });
    let answer = WalletToken {
        account,
        deposit_id: deposit.map(|(id, _)| id),
        balance: funds.free,
        id: token.as_ref().map(|token| token.id.clone()),
        token: token.as_ref().map(|token| caller.identity().issue_jwt(token, i64::MAX)),
        note: if gets_token {
            "Send the token as `Authorization: Bearer`."
        } else {
            "This payment was credited before. Sign in at /x402/sign-in for a token."
        },
    };
    Ok(WalletAnswer::Done(answer, settlement))
}
