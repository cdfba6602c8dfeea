//! Top-ups by card, and the disputes and refunds that take them back.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::may::Money;
use super::{AsMember, Caller};
use crate::database::Filter;
use crate::database::tables::Reversal;
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ids::{EntryId, EntryKind};
use crate::ledger::command::Command;
use crate::ledger::entry::{Source, Transfer};
use crate::ledger::{Entry, Event};
use crate::money::Amount;
use crate::rails::stripe::{CardEvent, Checkout, Stripe};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCheckout {
    /// In whole cents.
    pub amount: Amount,
}

#[derive(Serialize, JsonSchema)]
pub struct CheckoutView {
    /// Stripe's page. The balance rises when Stripe reports the payment.
    pub url: String,
}

fn stripe(caller: &Caller) -> Result<&Stripe> {
    let off = || Error::new(Code::NotFound, "This hub takes no cards. Ask its operator for credit.");
    caller.parts().rails.stripe.as_ref().ok_or_else(off)
}

pub async fn checkout(caller: &AsMember<Money>, new: NewCheckout) -> Result<CheckoutView> {
    let checkout = Checkout {
        hub_id: &caller.identity().hub_id,
        account: &caller.account,
        amount: new.amount,
        return_url: &format!("{}/account", caller.identity().url()),
        idempotency_key: &caller.entry_id(EntryKind::Checkout, &caller.account)?,
    };
    Ok(CheckoutView { url: stripe(caller)?.checkout(&checkout).await? })
}

/// Entries take their ids from Stripe's, so each is applied once for ever, however often it is told.
fn id_of(kind: EntryKind, stripe_id: &str) -> EntryId {
    EntryId::derived(kind, Digest::of_parts(&["stripe", stripe_id]))
}

async fn record_once(caller: &Caller, kind: EntryKind, stripe_id: &str, event: Event) -> Result<()> {
    caller.books().commit(&Command::unique(Entry::new(id_of(kind, stripe_id), caller.now_ms(), event))).await.map(drop)
}

/// Stripe sends events in any order. A reversal is therefore noted first, and applied once its payment is known.
pub async fn receive(caller: &Caller, signature: &str, body: &[u8]) -> Result<()> {
    let now_ms = caller.now_ms();
    let payment = match stripe(caller)?.event(&caller.identity().hub_id, signature, body, now_ms)? {
        CardEvent::Unrelated => return Ok(()),
        // Stripe shows a refusal to the operator, and sends the event again for three days.
        CardEvent::Unusable(cause) => {
            caller.parts().metrics.card_events_refused.inc();
            tracing::error!(cause, "an event from Stripe could not be applied");
            return Err(Error::invalid(format!("The hub cannot apply this event. {cause} Nothing moved.")));
        }
        CardEvent::Paid { payment, account, amount } => {
            let deposit = Transfer { account, amount, source: Source::Card, reference: payment.clone(), wallet: None };
            record_once(caller, EntryKind::Deposit, &payment, Event::Deposit(deposit)).await?;
            payment
        }
        CardEvent::Reversed { payment, cause, amount, is_undone, kept } => {
            let reversal =
                Reversal { id: cause, created_at_ms: now_ms, payment: payment.clone(), amount, is_undone, kept };
            if is_undone {
                caller.database().put(&reversal).await?;
            } else {
                caller.database().insert(&reversal).await?;
            }
            payment
        }
    };
    apply_reversals(caller, &payment).await
}

async fn apply_reversals(caller: &Caller, payment: &str) -> Result<()> {
    let paid = caller.books().entry(&id_of(EntryKind::Deposit, payment)).await?;
    let Some(Event::Deposit(deposit)) = paid.map(|entry| entry.event) else { return Ok(()) };
    for reversal in caller.database().all(&Filter::payment(payment)).await? {
        let taken = Transfer {
            amount: reversal.amount.min(deposit.amount),
            reference: reversal.id.to_string(),
            ..deposit.clone()
        };
        record_once(caller, EntryKind::Chargeback, &reversal.id, Event::Chargeback(taken.clone())).await?;
        if reversal.is_undone && reversal.kept < taken.amount {
            give_back(caller, Transfer { amount: taken.amount - reversal.kept, ..taken }).await?;
        }
    }
    Ok(())
}

/// Credits `due` in all. A dispute may return a part at first, and the rest when it is won.
async fn give_back(caller: &Caller, due: Transfer) -> Result<()> {
    record_once(caller, EntryKind::Deposit, &due.reference, Event::Deposit(due.clone())).await?;
    let first = caller.books().entry(&id_of(EntryKind::Deposit, &due.reference)).await?;
    if let Some(Event::Deposit(first)) = first.map(|entry| entry.event)
        && first.amount < due.amount
    {
        let name = format!("the rest of {}", due.reference);
        let rest = Transfer { amount: due.amount - first.amount, ..due };
        record_once(caller, EntryKind::Deposit, &name, Event::Deposit(rest)).await?;
    }
    Ok(())
}
