//! Notices when no wallet payment could settle, so that the hub stops offering one and no provider works unpaid.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, B256};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::books::Books;
use crate::clock::HOUR_MS;
use crate::error::{Code, Error, Result};
use crate::metrics::Metrics;
use crate::money::Amount;
use crate::rails::WalletSales;
use crate::rails::facilitator::NoVerdict;
use crate::x402::challenge::{Resource, Terms};
use crate::x402::payment::facilitator_request;
use crate::x402::settlement::{Authorization, SignedTransfer};

const CHECK_SETUP_EVERY: Duration = Duration::from_secs(30);
const FIRST_PROBE_AFTER: Duration = Duration::from_secs(2);
const PROBE_AT_LEAST_EVERY: Duration = Duration::from_secs(30);

pub struct Outage {
    wallets: WalletSales,
    books: Arc<Books>,
    metrics: Arc<Metrics>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The facilitator or the node is not for this hub's chain. Each replica finds that out for itself.
    wrong_setup: Option<String>,
    setup_checked_at: Option<Instant>,
    turned_away: Option<TurnedAway>,
}

/// The facilitator refused to work for the hub. Replicas share that through the store.
struct TurnedAway {
    cause: String,
    since: Instant,
    probed_at: Instant,
}

impl State {
    fn cause(&self) -> Option<&String> {
        self.turned_away.as_ref().map(|turned_away| &turned_away.cause).or(self.wrong_setup.as_ref())
    }
}

impl TurnedAway {
    fn new(cause: String) -> Self {
        Self { cause, since: Instant::now(), probed_at: Instant::now() }
    }

    fn is_probe_due(&self) -> bool {
        self.probed_at.elapsed() >= (self.since.elapsed() / 4).clamp(FIRST_PROBE_AFTER, PROBE_AT_LEAST_EVERY)
    }
}

fn refusal(cause: &str) -> Error {
    let message =
        format!("This hub cannot settle wallet payments just now: {cause}. Use a pay token, or tell the operator.");
    Error::uncharged(Code::Unavailable, message).retry_after_ms(PROBE_AT_LEAST_EVERY.as_millis() as i64)
}

impl Outage {
    pub fn new(wallets: WalletSales, books: Arc<Books>, metrics: Arc<Metrics>) -> Self {
        Self { wallets, books, metrics, state: Mutex::default() }
    }

    pub fn current(&self) -> Option<Error> {
        self.state.lock().cause().map(|cause| refusal(cause))
    }

    /// Changes the state, and logs if that turns wallet payments off or on.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        let was_off = state.cause().is_some();
        change(&mut state);
        self.metrics.wallet_payments_off.set(state.cause().is_some().into());
        match state.cause() {
            Some(cause) if !was_off => tracing::error!(cause, "wallet payments are off, because none could settle"),
            None if was_off => tracing::info!("wallet payments are on again"),
            _ => {}
        }
    }

    /// Gives what to tell the payer.
    pub async fn begin(&self, cause: String) -> Error {
        let _ = self.books.begin_wallet_outage(&cause, self.books.now_ms() + HOUR_MS).await;
        let refusal = refusal(&cause);
        self.update(|state| {
            state.turned_away.get_or_insert_with(|| TurnedAway::new(cause));
        });
        refusal
    }

    pub async fn watch(&self) -> Result<()> {
        let shared = self.books.wallet_outage().await?;
        self.update(|state| {
            state.turned_away = shared.map(|cause| state.turned_away.take().unwrap_or_else(|| TurnedAway::new(cause)))
        });
        if self.state.lock().turned_away.as_ref().is_some_and(TurnedAway::is_probe_due) {
            self.probe().await?;
        }
        let is_check_due = {
            let state = self.state.lock();
            let every = if state.wrong_setup.is_some() { FIRST_PROBE_AFTER } else { CHECK_SETUP_EVERY };
            state.setup_checked_at.is_none_or(|checked_at| checked_at.elapsed() >= every)
        };
        if is_check_due {
            let wrong_setup = self.check_setup().await;
            self.update(|state| {
                state.wrong_setup = wrong_setup;
                state.setup_checked_at = Some(Instant::now());
            });
        }
        Ok(())
    }

    /// What is certainly wrong. A service that gives no answer may be back for the next payment.
    async fn check_setup(&self) -> Option<String> {
        let WalletSales { asset, facilitator, chain, .. } = &self.wallets;
        match facilitator.supports_exact(asset.chain_id).await {
            Ok(false) => {
                return Some(format!("the facilitator does not settle `exact` payments on {}", asset.network()));
            }
            Err(NoVerdict::TurnedAway(cause)) => return Some(cause),
            _ => {}
        }
        let other_chain = chain.as_ref()?.id().await.ok().filter(|id| *id != asset.chain_id)?;
        Some(format!("the node at STALLAGE_X402_RPC_URL is on eip155:{other_chain}, and not on {}", asset.network()))
    }

    /// Asks the facilitator to settle a payment that cannot be valid. Any verdict shows that it works for us again.
    async fn probe(&self) -> Result<()> {
        let WalletSales { asset, pay_to, facilitator, .. } = &self.wallets;
        let terms = Terms { asset: asset.clone(), pay_to: *pay_to, amount: Amount::from_micros(10_000), work_s: 0 };
        let authorization = Authorization {
            from: Address::ZERO.to_string(),
            to: pay_to.to_string(),
            value: terms.amount.atomic(),
            valid_after: "0".into(),
            valid_before: "0".into(),
            nonce: B256::ZERO.to_string(),
        };
        let signed = SignedTransfer { signature: const_hex::encode_prefixed([0; 65]), authorization };
        let answer = facilitator.settle(&facilitator_request(signed, &terms, &Resource::default())).await;
        if matches!(answer, Ok(_) | Err(NoVerdict::BadRequest(_))) {
            self.books.end_wallet_outage().await?;
            self.update(|state| state.turned_away = None);
        } else if let Some(turned_away) = &mut self.state.lock().turned_away {
            turned_away.probed_at = Instant::now();
        }
        Ok(())
    }
}
