//! The ways that money enters and leaves, and the webhooks that tell of it.

pub mod chain;
pub mod facilitator;
pub mod stripe;
pub mod webhook;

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
#[derive(Default)]
pub struct Rails {
    pub asset: Option<Asset>,
    pub facilitator: Option<Facilitator>,
    pub pay_to: Option<Address>,
    pub chain: Option<Chain>,
    pub hot_wallet: Option<Wallet>,
    pub stripe: Option<Stripe>,
}

impl Rails {
    pub fn new(settings: &Settings, client: Client) -> Result<Self> {
        let asset = Asset::from_settings(settings)?;
        let facilitator = settings
            .x402_facilitator_url
            .clone()
            .map(|url| Facilitator::new(client.clone(), url, settings.x402_facilitator_auth.as_ref()));
        let rails = Self {
            facilitator: facilitator.transpose()?,
            pay_to: settings
                .x402_pay_to
                .as_ref()
                .map(|text| address_setting("STALLAGE_X402_PAY_TO", text))
                .transpose()?,
            chain: settings.x402_rpc_url.clone().zip(asset.as_ref()).map(|(url, asset)| Chain {
                client: client.clone(),
                url,
                token: asset.address,
            }),
            hot_wallet: settings.x402_wallet_key.as_ref().map(Wallet::new).transpose()?,
            stripe: Stripe::new(client, settings),
            asset,
        };
        let sells_halfway = rails.pay_to.is_some() && rails.wallet_sales().is_none()
            || rails.facilitator.is_some() && rails.pay_to.is_none() && rails.hot_wallet.is_none();
        if sells_halfway {
            return Err(Error::invalid(
                "Wallet payments need all of `STALLAGE_X402_FACILITATOR_URL`, `STALLAGE_X402_NETWORK` and `STALLAGE_X402_PAY_TO`.",
            ));
        }
        if rails.hot_wallet.is_some() && rails.chain.is_none() {
            return Err(Error::invalid(
                "`STALLAGE_X402_WALLET_KEY` needs `STALLAGE_X402_NETWORK` and `STALLAGE_X402_RPC_URL`: only the chain can say whether a signed payment was used.",
            ));
        }
        Ok(rails)
    }

    pub fn wallet_sales(&self) -> Option<(&Asset, Address, &Facilitator)> {
        Some((self.asset.as_ref()?, self.pay_to?, self.facilitator.as_ref()?))
    }

    pub fn spending(&self) -> Option<(&Asset, &Wallet, &Chain)> {
        Some((self.asset.as_ref()?, self.hot_wallet.as_ref()?, self.chain.as_ref()?))
    }

    pub fn moves_real_money(&self) -> bool {
        self.facilitator.is_some() || self.hot_wallet.is_some() || self.stripe.is_some()
    }
}
