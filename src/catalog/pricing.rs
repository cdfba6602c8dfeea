//! What a tool costs: a base, plus metered use, under a ceiling. `terms.rs` applies it to one request.

#[cfg(test)]
mod tests;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::meter::{METERS_MAX, Meter};
use crate::document::Fault;
use crate::money::Amount;
use crate::usage::{CALL, Rate};

const CHOICES_MAX: usize = 100;

/// A base price that follows one argument.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PriceBy {
    pub argument: String,
    /// The base for each value. Any other value is refused.
    pub prices: IndexMap<String, Amount>,
}

impl PriceBy {
    /// Whether it is about the same choice as `earlier`, though maybe under a new name.
    fn succeeds(&self, earlier: &Self) -> bool {
        self.argument == earlier.argument || earlier.prices.keys().all(|value| self.prices.contains_key(value))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pricing {
    pub base: Amount,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price_by: Option<PriceBy>,
    pub meters: Vec<Meter>,
    pub ceiling: Amount,
}

impl Pricing {
    /// Without meters, the ceiling is the highest base.
    pub fn new(base: Amount, price_by: Option<PriceBy>, meters: Vec<Meter>, ceiling: Amount) -> Self {
        let pricing = Self { base, price_by, meters, ceiling };
        if pricing.is_metered() { pricing } else { Self { ceiling: pricing.highest_base(), ..pricing } }
    }

    pub fn is_metered(&self) -> bool {
        !self.meters.is_empty()
    }

    /// Whether two calls can cost different amounts.
    pub fn varies(&self) -> bool {
        self.is_metered() || self.price_by.is_some()
    }

    /// Whether the price is known only once the reply has come.
    pub fn reads_reply(&self) -> bool {
        self.meters.iter().any(Meter::reads_reply)
    }

    /// The arguments that the price or the hold depends on.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        let of_meters = self
            .meters
            .iter()
            .filter_map(|meter| meter.argument.as_ref().or_else(|| meter.at_most.as_ref()?.argument.as_ref()));
        self.price_by.iter().map(|by| &by.argument).chain(of_meters).map(String::as_str)
    }

    fn bases(&self) -> impl Iterator<Item = Amount> {
        self.price_by.iter().flat_map(|by| by.prices.values().copied())
    }

    fn highest_base(&self) -> Amount {
        self.bases().fold(self.base, Amount::max)
    }

    fn lowest_base(&self) -> Amount {
        self.bases().fold(self.base, Amount::min)
    }

    /// Every rate, for a buyer to read. Empty for a flat price.
    pub fn rates(&self) -> Vec<Rate> {
        let per_call = |unit: String, price: Amount| Rate { unit, price, per: 1 };
        let base = (self.varies() && !self.base.is_zero()).then(|| per_call(CALL.into(), self.base));
        let choices = self.price_by.iter().flat_map(|PriceBy { argument, prices }| {
            prices.iter().map(move |(value, price)| per_call(format!("{CALL} with {argument}={value}"), *price))
        });
        base.into_iter().chain(choices).chain(self.meters.iter().map(Meter::rate)).collect()
    }

    pub(super) fn check(&self) -> Result<(), Fault> {
        if self.meters.len() > METERS_MAX {
            return Err(Fault::new("meters", format!("list at most {METERS_MAX}")));
        }
        self.meters.iter().try_for_each(Meter::check).map_err(|problem| Fault::new("meters", problem))?;
        if self.price_by.as_ref().is_some_and(|by| !(1..=CHOICES_MAX).contains(&by.prices.len())) {
            return Err(Fault::new("priceBy", format!("list 1 to {CHOICES_MAX} `prices`")));
        }
        if self.is_metered() && (self.ceiling.is_zero() || self.ceiling < self.highest_base()) {
            return Err(Fault::new("ceiling", "a metered price needs a `ceiling` above zero and at least its `price`"));
        }
        Ok(())
    }

    /// For each meter, the meter of `other` that counts the same thing. That is the one with its unit or else, where a
    /// place was mended, the next one that is left.
    fn counterparts<'a>(&self, other: &'a Self) -> Vec<Option<&'a Meter>> {
        let mut left: Vec<&Meter> = other.meters.iter().collect();
        let mut take = |meter: &Meter, fits: fn(&Meter, &Meter) -> bool| {
            let place =
                left.iter().position(|other| other.reads_reply() == meter.reads_reply() && fits(meter, other))?;
            Some(left.remove(place))
        };
        let mut found: Vec<_> =
            self.meters.iter().map(|meter| take(meter, |own, other| own.unit() == other.unit())).collect();
        for (meter, found) in self.meters.iter().zip(&mut found).filter(|(_, found)| found.is_none()) {
            *found = take(meter, |own, other| own.unit.is_none() || other.unit.is_none());
        }
        found
    }

    /// These rates, with their counts found where `current` finds them. A provider can then mend a pointer while an
    /// earlier price still applies.
    pub(super) fn with_places_of(&self, current: &Self) -> Self {
        let moved = |(held, current): (&Meter, Option<&Meter>)| Meter {
            price: held.price,
            per: held.per,
            ..current.unwrap_or(held).clone()
        };
        let mut price_by = self.price_by.clone();
        if let Some((held, current)) =
            price_by.as_mut().zip(current.price_by.as_ref()).filter(|(held, it)| it.succeeds(held))
        {
            held.argument.clone_from(&current.argument);
        }
        Self { price_by, meters: self.meters.iter().zip(self.counterparts(current)).map(moved).collect(), ..*self }
    }

    fn has_higher_base_than(&self, earlier: &Self) -> bool {
        match (&self.price_by, &earlier.price_by) {
            (Some(new), Some(old)) if new.succeeds(old) => {
                let rises = |(value, price): (&String, &Amount)| old.prices.get(value).is_some_and(|old| price > old);
                self.base > earlier.base || new.prices.iter().any(rises)
            }
            _ => self.highest_base() > earlier.lowest_base(),
        }
    }

    /// Whether some call could cost more under this pricing than under `earlier`.
    pub fn rises_above(&self, earlier: &Self) -> bool {
        let is_dearer = |(new, old): (&Meter, Option<&Meter>)| old.is_none_or(|old| new.is_dearer_than(old));
        let something_rises = self.has_higher_base_than(earlier)
            || self.ceiling > earlier.ceiling
            || self.meters.iter().zip(self.counterparts(earlier)).any(is_dearer);
        something_rises && self.ceiling > earlier.lowest_base()
    }
}
