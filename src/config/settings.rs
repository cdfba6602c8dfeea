//! Every setting, with its default and its meaning.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use ipnet::IpNet;
use url::Url;

use super::{LogFormat, Secret, Signup, Sources};
use crate::error::{Error, Result};
use crate::money::{Amount, BASIS_POINTS};

const SECRET_MIN_CHARS: usize = 32;

#[derive(serde::Serialize)]
pub struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    pub meaning: &'static str,
}

macro_rules! settings {
    ($(#[doc = $meaning:literal] $name:ident: $kind:ty = $default:literal,)*) => {
        #[derive(Clone, Debug)]
        pub struct Settings {
            $(#[doc = $meaning] pub $name: $kind,)*
        }

        pub const SETTINGS: &[Setting] =
            &[$(Setting { name: stringify!($name), default: $default, meaning: $meaning.trim_ascii() }),*];

        impl Settings {
            pub fn load(sources: &Sources) -> Result<Self> {
                Self { $($name: sources.parse(stringify!($name), $default)?),* }.checked()
            }
        }
    };
}

settings! {
    /// The address to serve on.
    listen: SocketAddr = "127.0.0.1:8402",
    /// The URL in challenges, tokens and receipts. From the address if unset; never from request headers.
    public_url: Option<Url> = "",
    /// The folder for embedded stores and generated secrets. The platform's data folder if unset.
    data_dir: Option<PathBuf> = "",
    /// The ledger store, as `redis://` or `rediss://`, on a primary or any cluster node. Embedded if unset.
    redis_url: Option<Secret> = "",
    /// Sentinel URLs. The primary that they name replaces the host of `redis_url`.
    redis_sentinels: Vec<Secret> = "",
    /// The primary's name in Sentinel.
    redis_sentinel_name: String = "mymaster",
    /// A PEM file with the authority that signed Redis's certificate. The system's roots if unset.
    redis_ca_file: Option<PathBuf> = "",
    /// The database, as `postgres://`. Embedded if unset.
    database_url: Option<Secret> = "",
    /// The root of the signing and encryption keys; 32 characters or more. Generated if unset.
    secret: Option<Secret> = "",
    /// Other secrets that are still accepted while `secret` is rotated.
    previous_secrets: Vec<Secret> = "",
    /// The operator's key; 32 characters or more. Generated if unset.
    admin_key: Option<Secret> = "",
    /// The operator's fee, in basis points of each price.
    fee_bps: u32 = "0",
    /// Calls a second for one account, on one replica.
    rate_limit: NonZeroU32 = "200",
    /// Requests a second without a valid credential from one address, on one replica. `rate_limit` if unset.
    address_rate_limit: Option<NonZeroU32> = "",
    /// Calls a second to one service, on one replica. Fifty times `rate_limit` if unset.
    service_rate_limit: Option<NonZeroU32> = "",
    /// Calls in flight to one provider, on one replica.
    provider_concurrency: NonZeroU32 = "2048",
    /// The memory that this replica may use, in MB. Its cgroup's limit, or else the machine's memory, if unset.
    memory_mb: Option<NonZeroU32> = "",
    /// The delivered replies that all replicas keep for retries, in MB. A quarter of Redis's `maxmemory`, or else 256, if unset.
    kept_replies_mb: Option<u32> = "",
    /// The results that one account has paid for and not read, in MB. Past this, its new calls are refused.
    undelivered_results_mb: NonZeroU32 = "2048",
    /// Private ranges that upstreams and webhooks may be in.
    upstream_allow: Vec<IpNet> = "",
    /// Ranges of proxies whose `X-Forwarded-For` is believed.
    trusted_proxies: Vec<IpNet> = "",
    /// Other web origins whose pages may call the MCP endpoint.
    allowed_origins: Vec<String> = "",
    /// `open` lets anyone make an account; services, and changes of host or price, then wait for review.
    signup: Signup = "closed",
    /// Whether a start prints a one-hour link for the first operator. Turn it off where others can read the output.
    operator_link: bool = "true",
    /// How long an OAuth access token lasts before its client refreshes it.
    oauth_access_seconds: NonZeroU32 = "3600",
    /// How long a price rise waits once another account has bought the service.
    price_notice_seconds: u32 = "604800",
    /// A folder of manifests to publish at start.
    providers_dir: Option<PathBuf> = "",
    /// The account that owns the services in `providers_dir`.
    providers_account: String = "hub",
    /// A second address that serves `/metrics` to anyone.
    metrics_listen: Option<SocketAddr> = "",
    /// Worker threads. One for each core if unset.
    workers: Option<NonZeroU32> = "",
    /// How long to keep serving after readiness fails at shutdown, so that a load balancer can notice.
    shutdown_delay_seconds: u32 = "0",
    /// The log level, or a filter such as `info,stallage=debug`.
    log: String = "info",
    /// `json`, `text`, or `auto` for text on a terminal and JSON elsewhere.
    log_format: LogFormat = "auto",
    /// The x402 facilitator that verifies and settles wallet payments.
    x402_facilitator_url: Option<Url> = "",
    /// The facilitator's credential: `Header-Name: value`, or `cdp:KEY_ID:KEY_SECRET` for an Ed25519 CDP key.
    x402_facilitator_auth: Option<Secret> = "",
    /// The chain for wallet payments: `base`, `base-sepolia`, or a CAIP-2 id such as `eip155:8453`.
    x402_network: Option<String> = "",
    /// The address that receives wallet payments.
    x402_pay_to: Option<String> = "",
    /// The address of an EIP-3009 token with six decimals, in place of the built-in USDC.
    x402_asset: Option<String> = "",
    /// The name in that token's EIP-712 domain.
    x402_asset_name: Option<String> = "",
    /// The version in that token's EIP-712 domain.
    x402_asset_version: Option<String> = "",
    /// A JSON-RPC node of the chain, which decides unknown outcomes and checks contract wallets. Needed with `x402_wallet_key`.
    x402_rpc_url: Option<Url> = "",
    /// How many blocks must follow one before the hub believes what it shows.
    x402_confirmations: u32 = "3",
    /// The private key of the hot wallet that pays outside services and USDC payouts.
    x402_wallet_key: Option<Secret> = "",
    /// The most that the hot wallet pays for one call.
    auto_pay_per_call: Amount = "0.10",
    /// The most that the hot wallet pays outside services in a UTC day.
    auto_pay_per_day: Amount = "10",
    /// The operator's markup on what the hot wallet pays, in basis points.
    auto_pay_markup_bps: u32 = "0",
    /// How old earnings must be before they can be paid out.
    payout_delay_seconds: u32 = "604800",
    /// The smallest payout of earnings.
    payout_minimum: Amount = "10",
    /// Whether a payout waits for the operator's approval.
    payout_approval: bool = "true",
    /// The Stripe secret key, which turns on card top-ups.
    stripe_key: Option<Secret> = "",
    /// The signing secret of the Stripe webhook endpoint.
    stripe_webhook_secret: Option<Secret> = "",
    /// Where Stripe's API is.
    stripe_url: Url = "https://api.stripe.com",
}

impl Settings {
    fn checked(self) -> Result<Self> {
        for (name, secret) in [("STALLAGE_SECRET", &self.secret), ("STALLAGE_ADMIN_KEY", &self.admin_key)] {
            if secret.as_ref().is_some_and(|secret| secret.expose().len() < SECRET_MIN_CHARS) {
                return Err(Error::invalid(format!(
                    "`{name}` needs {SECRET_MIN_CHARS} characters or more. Make one with `openssl rand -hex 32`."
                )));
            }
        }
        if self.fee_bps > BASIS_POINTS {
            return Err(Error::invalid("`STALLAGE_FEE_BPS` is above 10000, which is the whole price."));
        }
        if self.public_url.as_ref().is_some_and(|url| url.path() != "/" || url.query().is_some()) {
            return Err(Error::invalid(
                "`STALLAGE_PUBLIC_URL` must be an origin with no path, such as https://hub.example.com.",
            ));
        }
        if self.stripe_key.is_some() != self.stripe_webhook_secret.is_some() {
            return Err(Error::invalid(
                "Card top-ups need both `STALLAGE_STRIPE_KEY` and `STALLAGE_STRIPE_WEBHOOK_SECRET`.",
            ));
        }
        Ok(self)
    }

    pub fn data_folder(&self) -> PathBuf {
        self.data_dir.clone().unwrap_or_else(|| dirs::data_dir().unwrap_or_default().join("stallage"))
    }
}
