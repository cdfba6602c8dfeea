//! Clients of the outside services through which money enters and leaves, and of the webhooks that tell of it.

pub mod chain;
pub mod facilitator;
mod node;
pub mod stripe;
pub mod webhook;

use std::sync::Arc;

use alloy_primitives::Address;

use self::chain::Chain;
use self::facilitator::Facilitator;
use self::stripe::Stripe;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::upstream::Client;
use crate::x402::network::{Asset, address_setting};
use crate::x402::wallet::Wallet;

/// Each is off until the operator configures it.
pub struct Rails {
    pub wallet_sales: Option<WalletSales>,
    pub hot_wallet: Option<HotWallet>,
    pub stripe: Option<Stripe>,
}

/// What it takes to be paid by wallets.
#[derive(Clone)]
pub struct WalletSales {
    pub asset: Asset,
    pub pay_to: Address,
    pub facilitator: Arc<Facilitator>,
    pub chain: Option<Arc<Chain>>,
}

/// The hub's own wallet, which pays outside services and USDC payouts.
#[derive(Clone)]
pub struct HotWallet {
    pub asset: Asset,
    pub wallet: Wallet,
    pub chain: Arc<Chain>,
    /// Only payouts need one.
    pub facilitator: Option<Arc<Facilitator>>,
}

impl Rails {
    pub fn new(settings: &Settings, client: Client) -> Result<Self> {
        let asset = Asset::from_settings(settings)?;
        let credential = settings.x402_facilitator_auth.as_ref();
        let facilitator =
            settings.x402_facilitator_url.clone().map(|url| Facilitator::new(client.clone(), url, credential));
        let facilitator = facilitator.transpose()?.map(Arc::new);
        let pay_to =
            settings.x402_pay_to.as_ref().map(|text| address_setting("STALLAGE_X402_PAY_TO", text)).transpose()?;
        let wallet = settings.x402_wallet_key.as_ref().map(Wallet::new).transpose()?;
        let chain = settings.x402_rpc_url.clone().zip(asset.as_ref()).map(|(url, asset)| {
            Arc::new(Chain::new(client.clone(), url, asset.address, settings.x402_confirmations.into()))
        });
        let wallet_sales = match (pay_to, &asset, &facilitator) {
            (Some(pay_to), Some(asset), Some(facilitator)) => Some(WalletSales {
                asset: asset.clone(),
                pay_to,
                facilitator: facilitator.clone(),
                chain: chain.clone(),
            }),
            (None, ..) if facilitator.is_none() || wallet.is_some() => None,
            _ => {
                return Err(Error::invalid(
                    "Wallet payments need all of `STALLAGE_X402_FACILITATOR_URL`, `STALLAGE_X402_NETWORK` and \
                     `STALLAGE_X402_PAY_TO`.",
                ));
            }
        };
        let hot_wallet = match (wallet, asset.zip(chain)) {
            (None, _) => None,
            (Some(wallet), Some((asset, chain))) => Some(HotWallet { asset, wallet, chain, facilitator }),
            (Some(_), None) => {
                return Err(Error::invalid(
                    "`STALLAGE_X402_WALLET_KEY` needs `STALLAGE_X402_NETWORK` and `STALLAGE_X402_RPC_URL`: only the \
                     chain can say whether a signed payment was used.",
                ));
            }
        };
        Ok(Self { wallet_sales, hot_wallet, stripe: Stripe::new(client, settings) })
    }

    pub fn sends_usdc_payouts(&self) -> bool {
        self.hot_wallet.as_ref().is_some_and(|hot_wallet| hot_wallet.facilitator.is_some())
    }

    pub fn moves_real_money(&self) -> bool {
        self.wallet_sales.is_some() || self.hot_wallet.is_some() || self.stripe.is_some()
    }
}
