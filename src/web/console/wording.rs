//! Errors in a person's terms. An error's own message is written for programs and agents, so where it carries a fact,
//! the console says that instead.

use crate::error::{Code, Error, Fact};
use crate::money::Amount;
use crate::usage::{Rate, rates_text};

pub fn for_people(error: &Error) -> String {
    match error.fact.as_deref() {
        Some(Fact::NeedsOperator) => "This page is for an operator.".into(),
        Some(Fact::NeedsRole(roles)) => {
            format!("This page is for a member of an account with the role {}.", roles.join(" or "))
        }
        Some(Fact::NeedsPayment { price }) => {
            format!(
                "This call costs up to {} USDC. Paste a pay token, or sign in to pay from your account.",
                money(*price)
            )
        }
        Some(Fact::EarningsTooRecent { ready, too_recent, delay_seconds }) => format!(
            "{} USDC can be paid out now. Another {} is still clearing, which takes {} from each sale.",
            money(*ready),
            money(*too_recent),
            duration(*delay_seconds)
        ),
        _ if matches!(error.code, Code::UnknownService | Code::UnknownTool) => {
            "The catalog has no such service or tool.".into()
        }
        _ => error.to_string(),
    }
}

/// In the largest unit that fits exactly.
fn duration(seconds: u32) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds.is_multiple_of(*size)).unwrap_or((1, "second"));
    let count = seconds / size;
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

/// Two decimals, and more only where they are needed.
pub fn money(amount: Amount) -> String {
    let text = amount.to_string();
    text[..text.trim_end_matches('0').len().max(text.len() - 4)].into()
}

/// A flat price, or else its rates and its ceiling.
pub fn price(ceiling: Amount, all_rates: &[Rate]) -> String {
    if all_rates.is_empty() { money(ceiling) } else { format!("{}, at most {}", rates_text(all_rates), money(ceiling)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_person_is_told_of_days_where_an_agent_is_told_of_seconds() {
        let fact = Fact::EarningsTooRecent { ready: Amount::ZERO, too_recent: Amount::ONE, delay_seconds: 604_800 };
        let error = Error::new(Code::InsufficientBalance, "not yet 604800 seconds old").because(fact);

        assert_eq!(
            for_people(&error),
            "0.00 USDC can be paid out now. Another 1.00 is still clearing, which takes 7 days from each sale."
        );
    }
}
