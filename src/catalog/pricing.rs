//! What a call costs: a base, plus metered use, under a ceiling.

#[cfg(test)]
mod tests;

use http::HeaderMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::document::Fault;
use crate::money::Amount;

const METERS_MAX: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Meter {
    /// The reply header that holds the count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// Or a JSON pointer to it in the reply, such as `/usage/total_tokens`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pointer: Option<String>,
    pub price: Amount,
    /// How many units `price` buys; one unless set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pricing {
    pub base: Amount,
    pub meters: Vec<Meter>,
    pub ceiling: Amount,
}

/// The last count that each meter read, in the order of the meters. A count that is absent, negative or not a number is
/// ignored, so with no usable count the buyer pays only the base.
#[derive(Default)]
pub struct Usage([f64; METERS_MAX]);

impl Pricing {
    pub fn is_metered(&self) -> bool {
        !self.meters.is_empty()
    }

    /// Whether a meter takes its count from the JSON in the reply's body.
    pub fn reads_body(&self) -> bool {
        self.meters.iter().any(|meter| meter.pointer.is_some())
    }

    pub(super) fn check(&self) -> Result<(), Fault> {
        let names_one_source = |meter: &Meter| match (&meter.header, &meter.pointer) {
            (Some(header), None) => header.parse::<http::HeaderName>().is_ok(),
            (None, Some(pointer)) => pointer.starts_with('/'),
            _ => false,
        };
        if self.meters.len() > METERS_MAX
            || !self.meters.iter().all(|meter| names_one_source(meter) && meter.per != Some(0))
        {
            let problem =
                format!("list at most {METERS_MAX}, each with a `header` or a `pointer` such as /usage/total_tokens");
            return Err(Fault::new("meters", problem));
        }
        if self.is_metered() && (self.ceiling.is_zero() || self.ceiling < self.base) {
            return Err(Fault::new("ceiling", "a metered price needs a `ceiling` above zero and at least its `price`"));
        }
        Ok(())
    }

    pub fn read_headers(&self, headers: &HeaderMap, usage: &mut Usage) {
        self.read(usage, |meter| headers.get(meter.header.as_ref()?)?.to_str().ok()?.trim().parse().ok());
    }

    pub fn read_json(&self, reply: &Value, usage: &mut Usage) {
        self.read(usage, |meter| {
            let count = reply.pointer(meter.pointer.as_ref()?)?;
            count.as_f64().or_else(|| count.as_str()?.parse().ok())
        });
    }

    fn read(&self, usage: &mut Usage, count_of: impl Fn(&Meter) -> Option<f64>) {
        for (meter, units) in self.meters.iter().zip(&mut usage.0) {
            if let Some(count) = count_of(meter).filter(|count| count.is_finite() && *count >= 0.0) {
                *units = count;
            }
        }
    }

    /// The base plus each meter's cost, and at most the ceiling. Each meter's cost is rounded down, in the buyer's
    /// favour.
    pub fn price(&self, usage: &Usage) -> Amount {
        let used = self.meters.iter().zip(usage.0).map(|(meter, units)| {
            let thousandths = (units * 1000.0).round() as u64;
            meter.price.scale(thousandths, 1000 * u64::from(meter.per.unwrap_or(1)))
        });
        (self.base + used.sum()).min(self.ceiling)
    }

    /// Whether some call could cost more under this pricing than under `earlier`.
    pub fn rises_above(&self, earlier: &Self) -> bool {
        let no_dearer = |(new, old): (&Meter, &Meter)| {
            // Compares `price / per` by cross-multiplying, so that nothing is rounded.
            let cost =
                |meter: &Meter, other: &Meter| i128::from(meter.price.micros()) * i128::from(other.per.unwrap_or(1));
            let same_source = new.header == old.header && new.pointer == old.pointer;
            same_source && cost(new, old) <= cost(old, new)
        };
        let same_or_cheaper = self.base <= earlier.base
            && self.ceiling <= earlier.ceiling
            && self.meters.len() <= earlier.meters.len()
            && self.meters.iter().zip(&earlier.meters).all(no_dearer);
        let never_above_earlier_base = self.ceiling <= earlier.base;
        !(same_or_cheaper || never_above_earlier_base)
    }
}
