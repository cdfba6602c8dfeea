//! Sends approved USDC payouts. A payout's nonce comes from its id, so however often it is sent, it is paid once.

use std::sync::Arc;

use alloy_primitives::B256;

use crate::books::Books;
use crate::clock::{HOUR_MS, SECOND_MS};
use crate::database::Filter;
use crate::error::{Code, Error, Result};
use crate::identity::Identity;
use crate::ledger::command::Command;
use crate::ledger::payout::{Payout, PayoutState};
use crate::metrics::{Metrics, usdc};
use crate::money::Amount;
use crate::rails::HotWallet;
use crate::rails::chain::{AuthorizationStatus, Sought};
use crate::rails::facilitator::Facilitator;
use crate::upstream::Failure;
use crate::x402::challenge::{Resource, Terms};
use crate::x402::payment::facilitator_request;
use crate::x402::wallet::Transfer;

/// If the transfer has not landed by then, it never can, and the money goes back to the account.
const VALID_FOR_MS: i64 = HOUR_MS;
/// The replica that began a transfer has this long alone with it, so that others do not spend gas on the same one.
const HEAD_START_S: i64 = 5;
const PER_ROUND: usize = 100;

#[derive(Clone)]
pub struct Payouts {
    pub books: Arc<Books>,
    pub identity: Arc<Identity>,
    pub hot_wallet: HotWallet,
    pub low_below: Amount,
    pub metrics: Arc<Metrics>,
}

fn node_failed(cause: Failure) -> Error {
    Error::new(Code::Unavailable, format!("The chain's node failed: {cause}."))
}

/// A transfer is looked at every second for its first minute, and then twice a minute.
fn is_look_due(age_s: i64) -> bool {
    age_s <= 60 || age_s % 30 <= 1
}

impl Payouts {
    pub async fn send_due(&mut self) -> Result<()> {
        let Some(facilitator) = &self.hot_wallet.facilitator else { return Ok(()) };
        let due = self.books.database.list(&Filter::<Payout>::to_send(), None, PER_ROUND).await?.items;
        self.metrics
            .payouts_unknown
            .set(due.iter().filter(|payout| payout.state == PayoutState::Unknown).count() as i64);
        // One payout that fails must not hold up the others.
        let mut last_failure = Ok(());
        for payout in due {
            let id = payout.id.clone();
            match self.send(payout, facilitator).await {
                // Another replica has moved it, or a stop holds it back.
                Err(error) if !matches!(error.code, Code::Conflict | Code::AccountSuspended) => {
                    last_failure = Err(Error { message: format!("Payout {id}: {}", error.message), ..error });
                }
                _ => {}
            }
        }
        last_failure
    }

    async fn advance(&self, payout: &Payout, next: Payout) -> Result<Payout> {
        self.books.commit(&Command::advance_payout(payout, next.clone(), self.books.now_ms())?).await?;
        Ok(next)
    }

    async fn send(&self, mut payout: Payout, facilitator: &Facilitator) -> Result<()> {
        let now_ms = self.books.now_ms();
        let is_new = payout.state == PayoutState::Approved;
        if is_new {
            let sending =
                Payout { state: PayoutState::Unknown, valid_before_ms: now_ms + VALID_FOR_MS, ..payout.clone() };
            payout = self.advance(&payout, sending).await?;
        }
        let sent_at_ms = payout.valid_before_ms - VALID_FOR_MS;
        let age_s = (now_ms - sent_at_ms) / SECOND_MS;
        if !is_look_due(age_s) {
            return Ok(());
        }
        let sought = Sought {
            from: self.hot_wallet.wallet.address,
            nonce: B256::new(payout.nonce(&self.identity.hub_id)),
            valid_before_s: payout.valid_before_ms / 1000,
            sent_at_s: sent_at_ms / 1000,
            expected: None,
        };
        let (state, reference) = match self.hot_wallet.chain.status(&sought).await.map_err(node_failed)? {
            AuthorizationStatus::Used(transaction) => (PayoutState::Paid, transaction),
            AuthorizationStatus::Void => (PayoutState::Failed, "the transfer expired unused".into()),
            AuthorizationStatus::Unconfirmed => return Ok(()),
            AuthorizationStatus::Open if !is_new && age_s < HEAD_START_S => return Ok(()),
            AuthorizationStatus::Open if self.books.is_stopped(&payout.account).await? => return Ok(()),
            AuthorizationStatus::Open => (PayoutState::Paid, self.transfer(&payout, &sought, facilitator).await?),
        };
        self.advance(&payout, Payout { state, reference: Some(reference), ..payout.clone() }).await.map(drop)
    }

    /// Gives the transaction's hash.
    async fn transfer(&self, payout: &Payout, sought: &Sought, facilitator: &Facilitator) -> Result<String> {
        let HotWallet { asset, wallet, .. } = &self.hot_wallet;
        let to = payout.destination.parse().map_err(Error::internal)?;
        let transfer =
            Transfer { to, amount: payout.amount, nonce: sought.nonce, valid_before_s: sought.valid_before_s };
        let terms = Terms { asset: asset.clone(), pay_to: to, amount: payout.amount, work_s: VALID_FOR_MS / 1000 };
        let resource =
            Resource { url: format!("{}/v1/payouts/{}", self.identity.url(), payout.id), ..Resource::default() };
        match facilitator.settle(&facilitator_request(wallet.authorize(asset, &transfer), &terms, &resource)).await {
            Ok(answer) if answer.success => Ok(answer.transaction.unwrap_or_default()),
            other => Err(Error::new(Code::Unavailable, format!("It has not settled yet: {other:?}."))),
        }
    }

    pub async fn watch_wallet(&mut self) -> Result<()> {
        let balance = self.hot_wallet.chain.balance(self.hot_wallet.wallet.address).await.map_err(node_failed)?;
        self.metrics.wallet_balance_usdc.set(usdc(balance));
        self.metrics.wallet_low.set((balance < self.low_below).into());
        Ok(())
    }
}
