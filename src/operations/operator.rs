//! What only the operator does to the hub as a whole.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AsOperator, accounts, short_text, unless_database_is_away};
use crate::books::Audit;
use crate::clock::rfc3339;
use crate::config::Signup;
use crate::database::Page;
use crate::database::meta::Meta;
use crate::error::{Error, Result};
use crate::ids::{Account, EntryId};
use crate::ledger::Hold;
use crate::ledger::hold::Stage;
use crate::money::Amount;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HubView {
    pub url: String,
    pub network: &'static str,
    pub stopped: bool,
    /// After a restore, until the hub is resumed: the moment that its books went back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored_to: Option<String>,
    pub fee_bps: u32,
    /// All fees so far, net of refunds.
    pub fees: Amount,
    pub open_signup: bool,
    pub takes_wallets: bool,
    pub takes_cards: bool,
    pub hot_wallet: Option<String>,
}

/// A wallet payment that was sent to the facilitator, with no word yet of what became of it.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnknownSettlement {
    pub id: EntryId,
    pub amount: Amount,
    /// The EIP-3009 authorization, by whose `from` and `nonce` it can be found on the chain.
    pub authorization: Value,
    pub since: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resolution {
    pub paid: bool,
    /// Needed if it was paid.
    pub transaction: Option<String>,
}

pub async fn hub(operator: &AsOperator) -> Result<HubView> {
    let rails = &operator.parts().rails;
    let stopped = operator.books().is_hub_stopped().await?;
    let restored_to = if stopped {
        unless_database_is_away(async { Ok(operator.database().meta(Meta::RestoredTo).await?) }).await?
    } else {
        None
    };
    Ok(HubView {
        url: operator.identity().url().into(),
        network: operator.identity().issuer.network,
        stopped,
        restored_to: restored_to.flatten().and_then(|moment_ms| moment_ms.parse().ok()).map(rfc3339),
        fee_bps: operator.settings().fee_bps,
        fees: operator.books().fees().await?,
        open_signup: operator.settings().signup == Signup::Open,
        takes_wallets: rails.wallet_sales.is_some(),
        takes_cards: rails.stripe.is_some(),
        hot_wallet: rails.hot_wallet.as_ref().map(|hot_wallet| hot_wallet.wallet.address.to_string()),
    })
}

/// Stops every call and every payout, on all replicas.
pub async fn stop(operator: &AsOperator) -> Result<HubView> {
    accounts::set_stop(operator, &Account::hub(), true).await?;
    hub(operator).await
}

pub async fn resume(operator: &AsOperator) -> Result<HubView> {
    accounts::set_stop(operator, &Account::hub(), false).await?;
    hub(operator).await
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditDepth {
    /// Read every entry, and not only those since the last checkpoint.
    #[serde(default)]
    pub full: bool,
}

pub async fn audit(operator: &AsOperator, depth: AuditDepth) -> Result<Audit> {
    operator.books().audit(depth.full).await
}

pub async fn settlements(operator: &AsOperator) -> Result<Page<UnknownSettlement>> {
    let unknown = |hold: &Hold| {
        let Stage::Settling { entry, intent } = hold.stage() else { return None };
        let authorization =
            operator.parts().methods.of_intent(intent).map(|method| method.describe(intent)).unwrap_or_default();
        Some(UnknownSettlement { id: hold.id.clone(), amount: hold.amount, authorization, since: rfc3339(entry.at_ms) })
    };
    Ok(Page::whole(operator.books().held_now().await?.holds.iter().filter_map(unknown).collect()))
}

pub async fn resolve(operator: &AsOperator, id: &str, resolution: Resolution) -> Result<Page<UnknownSettlement>> {
    let transaction = short_text("transaction", resolution.transaction)?;
    if resolution.paid == transaction.is_empty() {
        return Err(Error::of_field("transaction", " goes with `paid: true`, and only with that."));
    }
    let change =
        operator.change(&Account::hub(), if resolution.paid { "settlement.found" } else { "settlement.dropped" }, id);
    operator.worker().resolve_settlement(&id.into(), resolution.paid.then_some(transaction), change).await?;
    settlements(operator).await
}
