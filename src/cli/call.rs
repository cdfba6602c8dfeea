//! `stallage call` and `stallage top-up`.

use std::sync::Arc;

use alloy_primitives::Address;
use clap::Args;
use serde_json::{Value, json};
use url::Url;

use super::client::{HubClient, TIMEOUT, error_in};
use super::input::{json_arguments, variable};
use super::mcp_client::{McpClient, payment_error};
use super::output::{self, Output};
use crate::catalog::style::scalar;
use crate::config::Secret;
use crate::error::{Code, Error, Result};
use crate::ids::random_secret;
use crate::money::Amount;
use crate::upstream::Request;
use crate::x402::network::{chain_id, parse_address};
use crate::x402::payer::{Budget, Payer, Policy, SignInPin};
use crate::x402::wallet::Wallet;
use crate::x402::{meta, sign_in};

#[derive(Args)]
#[command(after_help = "Pays with STALLAGE_PAY_TOKEN, or else from STALLAGE_WALLET_KEY, which needs --max-price.")]
pub struct CallArguments {
    /// The service's id
    service: String,
    /// The tool's name
    tool: String,
    /// A JSON object, or - for standard input
    arguments: Option<String>,
    /// Refuse the call if it could cost more
    #[arg(long)]
    max_price: Option<Amount>,
    /// Running the command again with the same key gives the first outcome, and pays once
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    policy: WalletPolicy,
}

#[derive(Args)]
#[command(after_help = "Pays from STALLAGE_WALLET_KEY.")]
pub struct TopUpArguments {
    /// How much; leave it out to sign in and get a new token for the balance that the wallet has
    amount: Option<Amount>,
    /// Print only the token
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    policy: WalletPolicy,
}

#[derive(Args)]
#[command(next_help_heading = "What a wallet may pay")]
pub struct WalletPolicy {
    /// Only on this network, such as base
    #[arg(long, value_parser = |text: &str| chain_id(text).ok_or("write base, base-sepolia or eip155:ID"))]
    network: Vec<u64>,
    /// Only in this six-decimal token [default: USDC]
    #[arg(long, value_parser = address, value_name = "ADDRESS")]
    asset: Vec<Address>,
    /// Only to this address
    #[arg(long, value_parser = address, value_name = "ADDRESS")]
    recipient: Vec<Address>,
}

fn address(text: &str) -> Result<Address, &'static str> {
    parse_address(text).ok_or("write a 0x address with a right checksum")
}

impl WalletPolicy {
    /// The payer for the wallet in `STALLAGE_WALLET_KEY`, or `None` if that is not set. It signs in only to `url`,
    /// which the user chose.
    pub fn payer(self, url: &Url, max_amount: Option<Amount>, budget: Option<Amount>) -> Result<Option<Payer>> {
        let Some(key) = variable("STALLAGE_WALLET_KEY") else { return Ok(None) };
        Ok(Some(Payer {
            max_amount,
            budget: budget.map(|total| Arc::new(Budget::new(total))),
            policy: Policy { chain_ids: self.network, assets: self.asset, recipients: self.recipient },
            sign_in: Some(SignInPin { domain: sign_in::domain_of(url.as_str()), uri: Some(url.to_string()) }),
            ..Payer::new(Wallet::new(&Secret::new(key))?)
        }))
    }
}

pub async fn run(arguments: CallArguments, output: Output) -> Result<()> {
    let url = HubClient::new()?.at("/mcp");
    let token = variable("STALLAGE_PAY_TOKEN");
    let payer = if token.is_some() { None } else { arguments.policy.payer(&url, arguments.max_price, None)? };
    let mut wanted = json!({
        "serviceId": arguments.service,
        "tool": arguments.tool,
        "arguments": json_arguments(arguments.arguments)?,
        "maxPrice": arguments.max_price,
        "idempotencyKey": arguments.idempotency_key.clone().unwrap_or_else(|| random_secret("cli")),
    });
    let advice = if payer.is_none() { " Set STALLAGE_PAY_TOKEN or STALLAGE_WALLET_KEY." } else { "" };
    let client = McpClient::new(url, token, payer);
    loop {
        // If the outcome is unknown and we made up the idempotency key, the error must name that key. Running the same
        // command again would make up another, and so could pay twice.
        let naming_key = |error: Error| match (error.code, &arguments.idempotency_key) {
            (Code::OutcomeUnknown, None) => {
                let key = scalar(&wanted["idempotencyKey"]);
                Error { message: format!("{error} Add `--idempotency-key {key}`."), ..error }
                    .with("retryable", false)
                    .with("idempotencyKey", key)
            }
            _ => error,
        };
        let answer =
            client.call(json!({ "name": "call_service", "arguments": wanted }), &drop).await.map_err(naming_key)?;
        let mut result = answer.map_err(|error| Error::new(Code::Unavailable, scalar(&error["message"])))?;
        let mut bought = result["structuredContent"].take();
        if result["isError"] == true {
            let challenge = || Error::new(Code::PaymentRequired, format!("{}{advice}", scalar(&bought["error"])));
            let mut error = error_in(&bought).map_or_else(challenge, naming_key);
            if let Some(response) = bought.get("response").filter(|_| !output.json) {
                output::note(&output::pretty(response));
            }
            for name in ["response", "x402Challenge"] {
                if let Some(detail) = bought.get(name) {
                    error = error.with(name, detail);
                }
            }
            return Err(error);
        }
        if let Some(wait_ms) = bought["retryAfterMs"].as_u64().filter(|_| bought["status"] == "PAYMENT_PENDING") {
            output::note(&format!("The provider is working on it; asking again in {wait_ms} ms."));
            wanted["idempotencyKey"] = bought["idempotencyKey"].take();
            tokio::time::sleep(std::time::Duration::from_millis(wait_ms.clamp(100, 60_000))).await;
            continue;
        }
        bought["settlement"] = result["_meta"][meta::SETTLEMENT].take();
        if let Some([_, files @ ..]) = result["content"].as_array().map(Vec::as_slice)
            && !files.is_empty()
        {
            bought["content"] = files.into();
        }
        output.either(&bought, || output::pretty(&bought["response"]));
        if let Some(charge) = bought["chargeId"].as_str().filter(|_| !output.json) {
            let left = bought["remainingUsdc"].as_str().map(|left| format!("; {left} left")).unwrap_or_default();
            output::note(&format!("Paid {} USDC as {charge}{left}.", scalar(&bought["amountUsdc"])));
        }
        return Ok(());
    }
}

pub async fn top_up(arguments: TopUpArguments, output: Output) -> Result<()> {
    let hub = HubClient::new()?;
    let mut url = hub.at(if arguments.amount.is_some() { "/x402/top-up" } else { "/x402/sign-in" });
    url.set_query(arguments.amount.map(|amount| format!("amount={amount}")).as_deref());
    let payer = arguments
        .policy
        .payer(&url, arguments.amount, None)?
        .ok_or_else(|| Error::invalid("Set STALLAGE_WALLET_KEY to the wallet's private key."))?;
    let headers = Request::get(url.clone()).header("idempotency-key", &random_secret("top")).headers;
    let send = async |headers| {
        let request = Request { method: http::Method::POST, headers, ..Request::get(url.clone()) };
        hub.client.fetch(request, 1 << 20, TIMEOUT).await.map_err(|cause| hub.unreachable(cause))
    };
    let answer = payer.call_http(headers, send).await.map_err(payment_error)?.answer;
    let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    if !answer.status.is_success() {
        return Err(error_in(&body).unwrap_or_else(|| Error::new(Code::PaymentInvalid, scalar(&body["error"]))));
    }
    output.field_or_all(&body, arguments.quiet.then_some("token"), &[]);
    Ok(())
}
