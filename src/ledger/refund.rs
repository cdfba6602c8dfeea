//! Refunds: how much of a charge may go back, and who gives which part.

use super::batch::Op;
use super::command::{Command, at_least, raced};
use super::counter::Step;
use super::entry::{Charge, Entry, Event, Refund};
use super::keys;
use crate::error::{Code, Error, Result};
use crate::ids::EntryId;
use crate::money::Amount;

pub struct RefundTerms {
    /// The id of the refund's own entry.
    pub id: EntryId,
    /// All that is left, unless set.
    pub amount: Option<Amount>,
    /// The operator may refund more than the provider has, and what the hub paid to an outside service.
    pub by_operator: bool,
    /// What was refunded of this charge before.
    pub earlier: Amount,
    pub reason: String,
}

impl Command {
    pub fn refund(charge_id: &EntryId, charge: &Charge, terms: RefundTerms, now_ms: i64) -> Result<Self> {
        let RefundTerms { id, amount, earlier, reason, by_operator } = terms;
        let refundable = if by_operator { charge.amount } else { charge.amount - charge.cost };
        let left = refundable - earlier;
        if left <= Amount::ZERO {
            return Err(Error::of_field("amount", ": nothing of this charge is left to refund."));
        }
        let amount = amount.unwrap_or(left);
        if amount.is_zero() || amount > left {
            let problem = format!(" must be above zero and at most {left}, which is what is left to refund.");
            return Err(Error::of_field("amount", problem));
        }
        let total = earlier + amount;
        let refund = Refund {
            charge: charge_id.clone(),
            buyer: charge.buyer.clone(),
            token: charge.tokens.first().cloned(),
            labels: charge.labels.clone(),
            service: charge.service.clone(),
            amount,
            fee: operators_part(charge, total) - operators_part(charge, earlier),
            reason,
        };
        let short = format!(
            "This refund takes {} from the account's earnings, which are less than that: they were paid out, or set \
             aside for a payout. Refund less, wait for more sales, or ask the operator to refund it. Nothing moved.",
            refund.provider_share()
        );
        let no_other_refund = Step::by(0).at_most(total.micros()).on(keys::refunded(charge_id));
        let entry = Entry::new(id, now_ms, Event::Refund(Box::new(refund)));
        let command = Self::unique(entry).then(Op::Add(no_other_refund), raced("charge"));
        if by_operator {
            return Ok(command);
        }
        // Without this guard, a provider could buy from itself, take the payout, and refund itself the same money.
        let provider = charge.service.account();
        let is_covered = at_least(keys::earned(&provider), Amount::ZERO);
        Ok(command.unless_stopped(&provider).then(is_covered, Error::new(Code::InsufficientBalance, short)))
    }
}

/// What the operator gives back of the first `refunded` of a charge.
///
/// Rounding the running total means that refunds in parts return exactly the whole fee. What the hub paid to an outside
/// service comes last, and out of the operator's pocket.
fn operators_part(charge: &Charge, refunded: Amount) -> Amount {
    let price = charge.amount - charge.cost;
    let of_fee = charge.fee.scale(refunded.min(price).micros() as u64, price.micros() as u64);
    of_fee + (refunded - price).max(Amount::ZERO)
}
