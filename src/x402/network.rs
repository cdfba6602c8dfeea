//! The chain and the token that wallets pay in.

use alloy_primitives::{Address, address};

use crate::config::Settings;
use crate::error::{Error, Result};

/// An EIP-3009 token with six decimals on one EVM chain.
#[derive(Clone, Debug, PartialEq)]
pub struct Asset {
    pub chain_id: u64,
    pub address: Address,
    /// The token's EIP-712 domain, which differs from chain to chain.
    pub name: String,
    pub version: String,
}

/// The chain's id, its x402 v1 name, and USDC's address and domain name there.
const BUILT_IN: [(u64, &str, Address, &str); 2] = [
    (8453, "base", address!("833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"), "USD Coin"),
    (84532, "base-sepolia", address!("036CbD53842c5426634e7929541eC2318f3dCF7e"), "USDC"),
];

/// Reads `eip155:8453` or `base`.
pub fn chain_id(network: &str) -> Option<u64> {
    let named = || BUILT_IN.iter().find(|(_, name, ..)| name.eq_ignore_ascii_case(network)).map(|(id, ..)| *id);
    network.strip_prefix("eip155:").and_then(|id| id.parse().ok()).or_else(named)
}

/// Refuses mixed case with a wrong checksum, which is how a mistyped address shows.
pub fn parse_address(text: &str) -> Option<Address> {
    let digits = text.strip_prefix("0x")?;
    let has_checksum = digits.contains(char::is_uppercase) && digits.contains(char::is_lowercase);
    if has_checksum { Address::parse_checksummed(text, None).ok() } else { text.parse().ok() }
}

pub fn address_setting(variable: &str, text: &str) -> Result<Address> {
    parse_address(text).ok_or_else(|| {
        Error::invalid(format!("`{variable}` is not a 0x address, or its checksum is wrong. Copy it again."))
    })
}

impl Asset {
    pub fn usdc(chain_id: u64) -> Option<Self> {
        let (_, _, address, name) = BUILT_IN.iter().find(|(id, ..)| *id == chain_id)?;
        Some(Self { chain_id, address: *address, name: (*name).into(), version: "2".into() })
    }

    pub fn from_settings(settings: &Settings) -> Result<Option<Self>> {
        let Some(network) = &settings.x402_network else { return Ok(None) };
        let chain_id = chain_id(network).ok_or_else(|| {
            Error::invalid("`STALLAGE_X402_NETWORK` must be `base`, `base-sepolia` or an id such as `eip155:8453`.")
        })?;
        let address =
            settings.x402_asset.as_ref().map(|text| address_setting("STALLAGE_X402_ASSET", text)).transpose()?;
        let built_in = Self::usdc(chain_id).filter(|usdc| address.is_none_or(|address| address == usdc.address));
        match (address, &settings.x402_asset_name, &settings.x402_asset_version, built_in) {
            (Some(address), Some(name), Some(version), _) => {
                Ok(Some(Self { chain_id, address, name: name.clone(), version: version.clone() }))
            }
            (.., Some(usdc)) => Ok(Some(usdc)),
            _ => Err(Error::invalid(
                "This token is not built in. Set `STALLAGE_X402_ASSET`, and its EIP-712 domain in `STALLAGE_X402_ASSET_NAME` and \
                 `STALLAGE_X402_ASSET_VERSION`; without them every signature would be invalid.",
            )),
        }
    }

    pub fn network(&self) -> String {
        format!("eip155:{}", self.chain_id)
    }

    pub fn v1_network(&self) -> Option<&'static str> {
        BUILT_IN.iter().find(|(id, ..)| *id == self.chain_id).map(|(_, name, ..)| *name)
    }
}
