//! Money out: earnings that are old enough, and deposits that were not spent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::may::{Money, Read};
use super::statements::{Figures, Party};
use super::{AsMember, AsMemberOrOperator, AsOperator, Caller, accounts, page_size, short_text};
use crate::books::{AccountState, Quota};
use crate::clock::{SECOND_MS, rfc3339};
use crate::database::scope::Scope;
use crate::database::{Filter, Page};
use crate::digest::Digest;
use crate::error::{Code, Error, Fact, Result};
use crate::ids::{Account, PayoutId};
use crate::ledger::command::Command;
use crate::ledger::entry::Change;
use crate::ledger::idempotency;
use crate::ledger::payout::{Payout, PayoutRail, PayoutSource, PayoutState};
use crate::money::Amount;
use crate::x402::network::parse_address;

const REQUESTED_MAX: usize = 20;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPayout {
    /// All that is available, unless set.
    pub amount: Option<Amount>,
    pub source: Option<PayoutSource>,
    pub rail: Option<PayoutRail>,
    /// An address for `usdc`; for `manual`, whatever the operator needs in order to pay.
    pub destination: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PayoutFilter {
    pub state: Option<PayoutState>,
    pub cursor: Option<String>,
    #[schemars(range(min = 1, max = 1000))]
    pub limit: Option<usize>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    /// The bank's or the chain's reference, or the reason for a rejection.
    pub reference: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PayoutView {
    pub id: PayoutId,
    pub account: Account,
    pub amount: Amount,
    pub source: PayoutSource,
    pub rail: PayoutRail,
    pub destination: String,
    pub state: PayoutState,
    pub reference: Option<String>,
    pub created_at: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Available {
    /// The part of the account's `earned` that is old enough to pay out.
    pub earned: Amount,
    /// The part that is not.
    pub too_recent: Amount,
    /// Unspent deposits.
    pub balance: Amount,
    pub debt: Amount,
    pub minimum: Amount,
    pub delay_seconds: u32,
    pub rails: Vec<PayoutRail>,
}

fn view(payout: Payout) -> PayoutView {
    let Payout { id, account, amount, source, rail, destination, state, reference, requested_at_ms, .. } = payout;
    PayoutView {
        id,
        account,
        amount,
        source,
        rail,
        destination,
        state,
        reference,
        created_at: rfc3339(requested_at_ms),
    }
}

/// Earnings are read before the recent sales, and only refunds up to then are counted. So whatever happens in between
/// can only lower the result.
pub async fn available(caller: &AsMember<Read>) -> Result<Available> {
    let account = &caller.account;
    let settings = caller.settings();
    let AccountState { funds, earned, as_of_seq, .. } = caller.books().account(account).await?;
    caller.books().flush().await?;
    let from_ms = (caller.now_ms() + 1 - i64::from(settings.payout_delay_seconds) * SECOND_MS).max(0);
    let recent = Scope { provider: Some(account.to_string()), from_ms, only_charges: true, ..Scope::default() };
    let recent_sales = Figures::of(caller, Party::Provider, &recent).await?.earnings;
    let refunded = caller.report(caller.database().refunded_of_sales_since(account, from_ms, as_of_seq)).await?;
    let too_recent = (recent_sales - refunded).min(earned).max(Amount::ZERO);
    let usdc = caller.parts().rails.sends_usdc_payouts().then_some(PayoutRail::Usdc);
    Ok(Available {
        earned: (earned - too_recent).max(Amount::ZERO),
        too_recent,
        balance: funds.free.max(Amount::ZERO),
        debt: -(earned.min(Amount::ZERO) + funds.free.min(Amount::ZERO)),
        minimum: settings.payout_minimum,
        delay_seconds: settings.payout_delay_seconds,
        rails: std::iter::once(PayoutRail::Manual).chain(usdc).collect(),
    })
}

pub async fn request(caller: &AsMember<Money>, new: NewPayout) -> Result<PayoutView> {
    let account = &caller.account;
    let id = caller.repeatable("pay", account)?.map_or_else(|| PayoutId::new(caller.now_ms()), PayoutId::derived);
    let source = new.source.unwrap_or_default();
    let rail = new.rail.unwrap_or_default();
    let destination = short_text("destination", new.destination)?.trim().to_owned();
    let available = available(&caller.grant()?).await?;
    if caller.database().get::<Payout>(&id).await?.is_none() {
        let most = if source == PayoutSource::Earned { available.earned } else { available.balance };
        let payout = Payout {
            id: id.clone(),
            account: account.clone(),
            source,
            amount: new.amount.unwrap_or(most),
            rail,
            destination: destination.clone(),
            requested_at_ms: caller.now_ms(),
            ..Payout::default()
        };
        check(&payout, most, &available)?;
        let change = caller.change(account, "payout.requested", format!("{id} {} to {destination}", payout.amount));
        let quota =
            Quota { account, counted: Filter::account(account).state(PayoutState::Requested), max: REQUESTED_MAX };
        caller.books().commit_within(quota, Command::request_payout(payout, available.too_recent).by(change)).await?;
    }
    let mut payout: Payout = caller.grant::<AsMemberOrOperator<Money>>()?.record(&id).await?;
    let is_same = payout.source == source && payout.rail == rail && payout.destination == destination;
    if !is_same || new.amount.is_some_and(|amount| amount != payout.amount) {
        return Err(idempotency::conflict());
    }
    // A balance may be the operator's own credit or a card payment, so taking it out always needs approval.
    let needs_approval =
        caller.settings().payout_approval || payout.source == PayoutSource::Balance || payout.is_restored;
    if payout.state == PayoutState::Requested && !needs_approval {
        payout = advance(caller, &payout, Payout { state: PayoutState::Approved, ..payout.clone() }, None).await?;
    }
    Ok(view(payout))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MadePayout {
    pub amount: Amount,
    pub source: Option<PayoutSource>,
    /// How the payment can be found. The same reference is recorded only once for an account.
    pub reference: String,
}

/// Records a payment that the books do not know of, such as one made after the backup that they were restored from.
pub async fn record(operator: &AsOperator, name: &str, made: MadePayout) -> Result<PayoutView> {
    let account = accounts::named(operator, name).await?;
    let reference = short_text("reference", Some(made.reference))?.trim().to_owned();
    if reference.is_empty() || made.amount.is_zero() {
        return Err(Error::invalid(
            "Give an `amount` above zero, and a `reference` by which the payment can be found.",
        ));
    }
    let id = PayoutId::derived(Digest::of_parts(&["made payout", &account, &reference]));
    let source = made.source.unwrap_or_default();
    let change = operator.change(&account, "payout.recorded", format!("{id} {}", made.amount));
    let requested_at_ms = operator.now_ms();
    let payout = Payout {
        id: id.clone(),
        account,
        source,
        amount: made.amount,
        requested_at_ms,
        is_restored: true,
        ..Payout::default()
    };
    operator.books().commit(&Command::record_payout(payout).by(change)).await?;
    let recorded: Payout = operator.grant::<AsMemberOrOperator<Money>>()?.record(&id).await?;
    if (recorded.amount, recorded.source) != (made.amount, source) {
        return Err(Error::new(
            Code::Conflict,
            format!("Payout `{id}` has this reference, and another amount or source."),
        ));
    }
    decide(operator, &id, PayoutState::Paid, Reference { reference: Some(reference) }).await
}

async fn advance(caller: &Caller, payout: &Payout, next: Payout, change: Option<Change>) -> Result<Payout> {
    caller.books().commit(&Command::advance_payout(payout, next.clone(), caller.now_ms())?.by(change)).await?;
    Ok(next)
}

fn check(payout: &Payout, most: Amount, available: &Available) -> Result<()> {
    let short = |message: String| Err(Error::new(Code::InsufficientBalance, format!("{message} Nothing moved.")));
    let Available { debt, too_recent, minimum, delay_seconds, .. } = available;
    match payout {
        _ if !available.rails.contains(&payout.rail) => {
            Err(Error::of_field("rail", ": this hub has no wallet to send USDC from. Use `manual`."))
        }
        Payout { rail: PayoutRail::Usdc, destination, .. }
            if parse_address(destination).is_none_or(|address| address.is_zero()) =>
        {
            Err(Error::of_field("destination", " must be a 0x address with a right checksum."))
        }
        _ if !debt.is_zero() => {
            short(format!("The account has a debt of {debt}, which blocks payouts until it is made up."))
        }
        _ if payout.amount > most || payout.amount.is_zero() => {
            match payout.source {
                PayoutSource::Earned if !too_recent.is_zero() => {
                    let fact =
                        Fact::EarningsTooRecent { ready: most, too_recent: *too_recent, delay_seconds: *delay_seconds };
                    short(format!("{most} can be paid out now; {too_recent} of the earnings are not yet {delay_seconds} seconds old."))
                    .map_err(|refusal| refusal.because(fact))
                }
                _ => short(format!("{most} can be paid out now.")),
            }
        }
        Payout { source: PayoutSource::Earned, amount, .. } if amount < minimum => {
            Err(Error::of_field("amount", format!(" is below the minimum payout of {minimum}.")))
        }
        _ => Ok(()),
    }
}

pub async fn list(caller: &AsMemberOrOperator<Read>, filter: PayoutFilter) -> Result<Page<PayoutView>> {
    let wanted = filter.state.into_iter().fold(caller.filter(), Filter::state);
    Ok(caller.database().list(&wanted, filter.cursor.as_deref(), page_size(filter.limit)?).await?.map(view))
}

pub async fn get(caller: &AsMemberOrOperator<Read>, id: &str) -> Result<PayoutView> {
    caller.record(id).await.map(view)
}

pub async fn approve(operator: &AsOperator, id: &str, given: Reference) -> Result<PayoutView> {
    decide(operator, id, PayoutState::Approved, given).await
}

pub async fn reject(operator: &AsOperator, id: &str, given: Reference) -> Result<PayoutView> {
    decide(operator, id, PayoutState::Rejected, given).await
}

/// Records a payment that the operator made by hand.
pub async fn mark_paid(operator: &AsOperator, id: &str, given: Reference) -> Result<PayoutView> {
    decide(operator, id, PayoutState::Paid, given).await
}

/// Deciding the same again changes nothing.
async fn decide(operator: &AsOperator, id: &str, state: PayoutState, given: Reference) -> Result<PayoutView> {
    let reference = Some(short_text("reference", given.reference)?).filter(|text| !text.trim().is_empty());
    operator.books().flush().await?;
    let payout: Payout = operator.grant::<AsMemberOrOperator<Money>>()?.record(id).await?;
    if payout.state == PayoutState::Paid && state == PayoutState::Paid && reference != payout.reference {
        let first = payout.reference.unwrap_or_default();
        return Err(Error::new(
            Code::Conflict,
            format!("This payout was already paid, with the reference `{first}`. Check that it was not paid twice."),
        ));
    }
    if payout.state == state {
        return Ok(view(payout));
    }
    if payout.state == PayoutState::Unknown {
        let message = "A signed transfer for this payout may still land, so only the chain can end it. That takes at most an hour.";
        return Err(Error::new(Code::Conflict, message));
    }
    if state == PayoutState::Rejected && payout.is_restored && payout.rail == PayoutRail::Usdc {
        check_never_sent(operator, &payout).await?;
    }
    if state == PayoutState::Paid && reference.is_none() {
        return Err(Error::of_field("reference", " is missing. Say how the payment can be found."));
    }
    let change = operator.change(&payout.account, &format!("payout.{}", state.name()), id);
    advance(operator, &payout, Payout { state, reference, ..payout.clone() }, Some(change)).await.map(view)
}

/// A payout from a backup may have been sent since. Rejecting it would then give its money back to be paid again.
async fn check_never_sent(operator: &AsOperator, payout: &Payout) -> Result<()> {
    let cannot_tell = |cause: &dyn std::fmt::Display| {
        let message =
            format!("This payout may have been sent after the backup, and the chain cannot be asked: {cause}.");
        Error::new(Code::Unavailable, message)
    };
    let hot_wallet = operator.parts().rails.hot_wallet.as_ref();
    let hot_wallet = hot_wallet.ok_or_else(|| cannot_tell(&"set `STALLAGE_X402_WALLET_KEY` as it was"))?;
    let nonce = payout.nonce(&operator.identity().hub_id).into();
    let was_sent = hot_wallet.chain.is_nonce_spent(hot_wallet.wallet.address, nonce, None).await;
    if was_sent.map_err(|cause| cannot_tell(&cause))? {
        let message =
            "This payout was sent after the backup. Approve it, which records it as paid and sends nothing more.";
        return Err(Error::new(Code::Conflict, message));
    }
    Ok(())
}
