//! Charges with their receipts and results, and refunds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::may::{Money, Read};
use super::statements::{Party, Period};
use super::{AsMemberOrOperator, Caller, Grant, number_in, page_size, short_text, tokens};
use crate::books::{DeliveryGuard, Refunded};
use crate::call::read_again;
use crate::clock::rfc3339;
use crate::database::Page;
use crate::database::scope::{Order, Scope, Span};
use crate::error::{Code, Error, Result};
use crate::ids::{Account, EntryId, EntryKind, ServiceId, TokenId};
use crate::json::json_value;
use crate::ledger::token::Labels;
use crate::ledger::{Charge, Entry, Event, idempotency};
use crate::money::Amount;
use crate::upstream::Reply;
use crate::usage::Used;

/// Whoever may see charges: a pay token sees its own, a member its account's, and the operator all.
pub enum AsReader {
    Token(super::AsToken),
    Other(AsMemberOrOperator<Read>),
}

impl Grant for AsReader {
    fn of(caller: &Caller) -> Result<Self> {
        if caller.token().is_some() { caller.grant().map(Self::Token) } else { caller.grant().map(Self::Other) }
    }
}

impl AsReader {
    fn caller(&self) -> &Caller {
        match self {
            Self::Token(token) => token,
            Self::Other(other) => other,
        }
    }

    /// Whether it may see what the buyer sees. The operator may.
    fn stands_for(&self, buyer: &Account, paid_by: Option<&TokenId>) -> bool {
        match self {
            Self::Token(token) => token.claims.sub == *buyer && Some(&token.claims.jti) == paid_by,
            Self::Other(other) => other.reaches(buyer),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChargeFilter {
    /// `provider` for what the account sold.
    pub party: Option<Party>,
    /// For the operator: only this account's.
    pub account: Option<String>,
    #[serde(rename = "serviceId", alias = "service")]
    pub service: Option<String>,
    #[serde(rename = "tokenId", alias = "token")]
    pub token: Option<String>,
    /// A date or an RFC 3339 time.
    pub from: Option<String>,
    /// Exclusive.
    pub to: Option<String>,
    pub cursor: Option<String>,
    #[schemars(range(min = 1, max = 1000))]
    pub limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChargeView {
    pub id: EntryId,
    pub created_at: String,
    /// To a provider, the pseudonym that its API was sent.
    pub buyer: String,
    pub token_id: Option<TokenId>,
    pub labels: Labels,
    pub service_id: ServiceId,
    pub tool: String,
    pub version: u32,
    pub amount: Amount,
    pub fee: Amount,
    pub refunded: Amount,
    /// Each unit that was counted, with its rate. Empty for a price with no meter.
    pub usage: Vec<Used>,
    /// The x402 settlement response, on a single charge, for its buyer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settlement: Option<Value>,
    #[serde(rename = "x402Receipt", skip_serializing_if = "Option::is_none")]
    pub x402_receipt: Option<Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRefund {
    /// All that is left, unless set.
    pub amount: Option<Amount>,
    pub reason: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RefundView {
    pub id: EntryId,
    pub charge_id: EntryId,
    pub amount: Amount,
    /// The part that the operator gave back.
    pub fee: Amount,
    pub reason: String,
    pub created_at: String,
}

fn view(caller: &Caller, entry: &Entry, charge: &Charge, refunded: Amount, to_provider: bool) -> ChargeView {
    ChargeView {
        id: entry.id.clone(),
        created_at: rfc3339(entry.at_ms),
        buyer: if to_provider {
            caller.identity().pseudonym(charge.service.provider(), &charge.buyer)
        } else {
            charge.buyer.to_string()
        },
        token_id: charge.tokens.first().filter(|_| !to_provider).cloned(),
        labels: if to_provider { Labels::new() } else { charge.labels.clone() },
        service_id: charge.service.clone(),
        tool: charge.tool.clone(),
        version: charge.version,
        amount: charge.amount,
        fee: charge.fee,
        refunded,
        usage: charge.usage.clone(),
        settlement: None,
        x402_receipt: None,
    }
}

pub async fn list(reader: &AsReader, filter: ChargeFilter) -> Result<Page<ChargeView>> {
    let caller = reader.caller();
    let limit = page_size(filter.limit)?;
    let (party, scope) = match reader {
        AsReader::Token(token) => {
            tokens::live_ancestry(caller, &token.claims).await?;
            let buyer = Some(token.claims.sub.to_string());
            (Party::Buyer, Scope { buyer, token: Some(token.claims.jti.to_string()), ..Scope::default() })
        }
        AsReader::Other(other) => {
            let (party, scope) = Party::scope(other, filter.party, filter.account).await?;
            (party, Scope { token: filter.token.filter(|_| party != Party::Provider), ..scope })
        }
    };
    let Period { from_ms, to_ms } = Period::between(filter.from.as_deref(), filter.to.as_deref(), Period::all_time())?;
    let scope = Scope { service: filter.service, only_charges: true, from_ms, to_ms, ..scope };
    caller.books().flush().await?;
    let span = caller.report(caller.database().span(&scope)).await?;
    let last_seq = number_in(filter.cursor.as_deref())?.map_or(span.last_seq, |cursor| span.last_seq.min(cursor - 1));
    let first_seq = span.first_seq.max(caller.database().moved_out_through().await? + 1);
    let newest = caller.database().entries(&scope, Span { first_seq, last_seq }, Order::NewestFirst, limit + 1);
    let found = caller.report(newest).await?;
    let page = Page::cut(found, limit, |archived| archived.seq.to_string()).map(|archived| archived.entry);
    let refunded = caller.books().refunded(page.items.iter().map(|entry| &entry.id)).await?;
    let to_provider = party == Party::Provider && !caller.is_operator();
    let views = page.items.iter().zip(refunded);
    let items = views
        .filter_map(|(entry, refunded)| Some(view(caller, entry, entry.charge()?, refunded, to_provider)))
        .collect();
    Ok(Page { items, next_cursor: page.next_cursor })
}

fn no_such_charge(id: &str) -> Error {
    Error::new(Code::NotFound, format!("There is no charge `{id}`: that call cost nothing, or is not yours."))
}

async fn finished_entry(reader: &AsReader, id: &str) -> Result<Entry> {
    let books = reader.caller().books();
    // The hold is read first: once it is gone, the journal has the last word.
    if books.hold(&id.into()).await?.is_some_and(|hold| reader.stands_for(&hold.buyer, hold.token.as_ref())) {
        let message = "This call is still open, and not charged so far. Ask again shortly.";
        return Err(Error::new(Code::CallInProgress, message).retry_after_ms(1000));
    }
    match books.entry(&id.into()).await? {
        Some(entry) => Ok(entry),
        None if books.database.moved_out_through().await? > 0 => {
            let missing = no_such_charge(id);
            Err(Error {
                message: missing.message + " If it is old, the operator may have moved it out to a file.",
                ..missing
            })
        }
        None => Err(no_such_charge(id)),
    }
}

pub async fn get(reader: &AsReader, id: &str) -> Result<ChargeView> {
    let caller = reader.caller();
    let entry = finished_entry(reader, id).await?;
    let charge = entry.charge().ok_or_else(|| no_such_charge(id))?;
    let refunded = caller.books().refunded([&entry.id]).await?.remove(0);
    if reader.stands_for(&charge.buyer, charge.tokens.first()) {
        let issuer = &caller.identity().issuer;
        return Ok(ChargeView {
            settlement: Some(json_value(&issuer.settlement(&entry, charge))),
            x402_receipt: Some(json_value(&issuer.short(&entry, charge))),
            ..view(caller, &entry, charge, refunded, false)
        });
    }
    match reader {
        AsReader::Other(other) if other.reaches(&charge.service.account()) => {
            Ok(view(caller, &entry, charge, refunded, true))
        }
        _ => Err(no_such_charge(id)),
    }
}

/// The result that a charge bought, if it is still kept. Only its buyer gets it: neither the provider nor the operator.
pub async fn result(reader: &AsReader, id: &str) -> Result<(Reply, DeliveryGuard)> {
    let caller = reader.caller();
    if let AsReader::Token(token) = reader {
        tokens::live_ancestry(caller, &token.claims).await?;
    }
    let entry = finished_entry(reader, id).await?;
    let is_buyer = |charge: &Charge| {
        // A wallet's own call has no token. The one that it gets by signing in stands for it.
        let is_wallets = charge.tokens.is_empty() && caller.own_account() == Some(&charge.buyer);
        !caller.is_operator() && (is_wallets || reader.stands_for(&charge.buyer, charge.tokens.first()))
    };
    let charge = entry.charge().filter(|charge| is_buyer(charge)).ok_or_else(|| no_such_charge(id))?;
    let stored = caller.books().stored_result(&entry.id, &charge.buyer).await?;
    let (reply, stored) = read_again(&entry.id, stored, &caller.memory)?;
    let mut guard = caller.books().outbox.guard(&entry, stored);
    guard.count_against(&caller.memory);
    Ok((reply, guard))
}

pub async fn refund(caller: &AsMemberOrOperator<Money>, charge_id: &str, new: NewRefund) -> Result<RefundView> {
    let charge_id = EntryId::from(charge_id);
    let sold = caller.books().entry(&charge_id).await?;
    if sold.is_none() && caller.database().moved_out_through().await? > 0 {
        let message =
            format!("There is no charge `{charge_id}`. One of a month that was moved out cannot be refunded.");
        return Err(Error::new(Code::NotFound, message));
    }
    let charge = sold.as_ref().and_then(Entry::charge).filter(|charge| caller.reaches(&charge.service.account()));
    let not_sold = format!("You sold no charge `{charge_id}`. Only its provider or the operator can refund it.");
    let charge = charge.ok_or_else(|| Error::new(Code::NotFound, not_sold))?;
    let id = caller.entry_id(EntryKind::Refund, caller.account.as_deref().unwrap_or(Account::HUB))?;
    let reason = short_text("reason", new.reason)?;
    let change =
        caller.change(&charge.service.account(), "charge.refunded", format!("{charge_id} by {id} {reason}").trim());
    let wanted = Refunded {
        charge_id: &charge_id,
        charge,
        id,
        amount: new.amount,
        by_operator: caller.is_operator(),
        reason,
        change,
    };
    let entry = caller.books().refund(wanted).await?;
    match entry.event {
        Event::Refund(refund)
            if refund.charge == charge_id && new.amount.is_none_or(|amount| amount == refund.amount) =>
        {
            let created_at = rfc3339(entry.at_ms);
            Ok(RefundView {
                id: entry.id,
                charge_id,
                amount: refund.amount,
                fee: refund.fee,
                reason: refund.reason,
                created_at,
            })
        }
        _ => Err(idempotency::conflict()),
    }
}
