//! A tool's pricing, applied to one request: what is held for it, and what its reply then costs.

use std::sync::Arc;

use serde_json::Value;

use super::meter::{METERS_MAX, Meter};
use super::model::ModelCall;
use super::pricing::{PriceBy, Pricing};
use super::style::scalar;
use crate::error::{Code, Error, Result};
use crate::money::Amount;
use crate::text::shortened;
use crate::usage::{CALL, Count, Used, total};

/// Each meter's count, in the order of the meters, if it has one.
pub type Counts = [Option<Count>; METERS_MAX];

#[derive(Clone, Debug)]
pub struct Terms {
    pub pricing: Arc<Pricing>,
    /// The most that this request can cost.
    pub ceiling: Amount,
    /// The ceiling is the price, whatever the reply.
    pub is_exact: bool,
    pub model: Option<ModelCall>,
    base: Amount,
    /// What the meters of arguments counted.
    counted: Counts,
}

#[derive(Clone, Debug, Default)]
pub struct Bill {
    pub price: Amount,
    /// Empty if no meter was involved.
    pub usage: Vec<Used>,
}

fn wrong(message: String) -> Error {
    Error::uncharged(Code::InvalidArguments, message)
}

fn size_of_argument(name: &str, value: &Value) -> Result<Count> {
    let count = match value {
        Value::Number(number) => Count::parse(&number.to_string()),
        Value::String(text) => Some(Count::from(text.chars().count() as u64)),
        Value::Array(items) => Some(Count::from(items.len() as u64)),
        _ => None,
    };
    count.ok_or_else(|| wrong(format!("The price depends on `{name}`. Send a list, a text, or a number from 0 up.")))
}

/// Many servers take a limit of zero for no limit.
fn limit_in(name: &str, value: &Value) -> Result<Count> {
    let limit = size_of_argument(name, value).ok().filter(|limit| *limit >= Count::ONE);
    limit.ok_or_else(|| wrong(format!("`{name}` limits what the call can cost, so it must be 1 or more.")))
}

fn chosen_base(by: &PriceBy, value: &Value) -> Result<Amount> {
    by.prices.get(&*scalar(value)).copied().ok_or_else(|| {
        let known = shortened(&by.prices.keys().map(String::as_str).collect::<Vec<_>>().join(", "), 500);
        wrong(format!("The price depends on `{}`, which must be one of: {known}.", by.argument))
    })
}

impl Terms {
    /// For a request that is not known yet.
    pub fn of_any_request(pricing: Arc<Pricing>) -> Self {
        Self {
            ceiling: pricing.ceiling,
            is_exact: !pricing.varies(),
            model: None,
            base: pricing.base,
            counted: Counts::default(),
            pricing,
        }
    }

    /// `sent` gives the value of one of the request's arguments, and `default` the one that its schema states.
    pub fn of_request<'a>(
        pricing: Arc<Pricing>,
        request_bytes: usize,
        sent: impl Fn(&str) -> Option<&'a Value>,
        default: impl Fn(&str) -> Option<&'a Value>,
    ) -> Result<Self> {
        let mut terms = Self::of_any_request(pricing.clone());
        if !pricing.varies() {
            return Ok(terms);
        }
        if let Some(by) = &pricing.price_by
            && let Some(value) = sent(&by.argument)
        {
            terms.base = chosen_base(by, value)?;
        }
        let argument = |name: &str| sent(name).or_else(|| default(name));
        let mut bounds = Counts::default();
        for (place, meter) in pricing.meters.iter().enumerate() {
            if let Some(name) = &meter.argument {
                terms.counted[place] = Some(size_of_argument(name, argument(name).unwrap_or(&Value::Null))?);
            } else if let Some(bound) = &meter.at_most {
                let by_size = Count::from(request_bytes as u64).times(bound.per_request_byte.unwrap_or(0).into());
                bounds[place] = match &bound.argument {
                    Some(name) => argument(name).map(|value| limit_in(name, value)).transpose()?,
                    None => Some(Count::ZERO),
                }
                .map(|asked| asked.plus(by_size));
            }
        }
        terms.is_exact = !pricing.reads_reply();
        terms.bounded_by(&bounds)
    }

    /// Lowers the ceiling to what the request can cost if no count passes its bound. Refuses a request that asks for
    /// more than the tool's ceiling pays for.
    pub(super) fn bounded_by(self, bounds: &Counts) -> Result<Self> {
        let most = self.cost_of(bounds);
        if most > self.pricing.ceiling {
            let names: Vec<_> = self.pricing.arguments().map(|name| format!("`{name}`")).collect();
            let lower = if names.is_empty() { String::new() } else { format!(", with a lower {}", names.join(" or ")) };
            let ceiling = self.pricing.ceiling;
            return Err(wrong(format!(
                "The request can cost {most}, and one call sells at most {ceiling}. Ask for less{lower}."
            )));
        }
        let is_bounded = |(meter, bound): (&Meter, &Option<Count>)| bound.is_some() || !meter.reads_reply();
        let ceiling = if self.pricing.meters.iter().zip(bounds).all(is_bounded) { most } else { self.ceiling };
        Ok(Self { ceiling, ..self })
    }

    fn usage(&self, read: &Counts) -> Vec<Used> {
        let base = Used { count: Count::ONE, per: 1, price: self.base, unit: CALL.into() };
        let counts = self.counted.iter().zip(read).map(|(counted, read)| counted.or(*read));
        let metered = self.pricing.meters.iter().zip(counts).filter_map(|(meter, count)| Some(meter.used(count?)));
        Some(base).filter(|base| !base.price.is_zero()).into_iter().chain(metered).collect()
    }

    /// With no regard to any ceiling.
    pub(super) fn cost_of(&self, counts: &Counts) -> Amount {
        total(&self.usage(counts))
    }

    /// Whether the hub must take the chunk that reports usage out of the stream.
    pub fn hides_usage(&self) -> bool {
        self.model.is_some_and(|call| call.hides_usage)
    }

    /// Whether the price needs a count from the reply, and the reply had none.
    pub fn lacks_count(&self, read: &Counts) -> bool {
        match self.model {
            Some(call) => !call.api.is_complete(read),
            None => self.pricing.reads_reply() && read.iter().all(Option::is_none),
        }
    }

    /// `read` is what the reply reported.
    pub fn bill(&self, read: &Counts) -> Bill {
        if !self.pricing.is_metered() {
            return Bill { price: self.base, usage: Vec::new() };
        }
        let usage = self.usage(&self.model.map_or(*read, |call| call.api.each_token_once(*read)));
        Bill { price: total(&usage).min(self.ceiling), usage }
    }
}
