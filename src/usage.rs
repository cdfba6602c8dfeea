//! Rates, the units that a call used, and the exact sum of the two.

use std::borrow::Cow;
use std::fmt;

use alloy_primitives::U512;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::money::Amount;

const DECIMALS: u32 = 18;
const PARTS_PER_UNIT: u128 = 10u128.pow(DECIMALS);
/// The unit of a price that every call pays once.
pub const CALL: &str = "call";

/// A number of units, exact to 18 decimals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Count(u128);

impl Count {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(PARTS_PER_UNIT);

    /// Reads a decimal number that is not negative, with or without an exponent. One that is too large becomes the
    /// largest count, and one that is too small the smallest above zero.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent: i32 = exponent.parse().ok()?;
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        if digits().all(|digit| digit == b'0') {
            return Some(Self::ZERO);
        }
        if mantissa.starts_with('-') {
            return None;
        }
        let written_digits = (whole.len() + fraction.len()) as i64;
        let kept_digits = whole.len() as i64 + i64::from(exponent) + i64::from(DECIMALS);
        let append = |parts: u128, digit: u8| parts.saturating_mul(10).saturating_add((digit - b'0').into());
        let written = digits().take(kept_digits.max(0) as usize).fold(0, append);
        let zeros = (kept_digits - written_digits).clamp(0, u32::MAX.into()) as u32;
        Some(Self(written.saturating_mul(10u128.saturating_pow(zeros)).max(1)))
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor.into()))
    }

    /// Never below zero.
    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl From<u64> for Count {
    fn from(units: u64) -> Self {
        Self::ONE.times(units)
    }
}

impl fmt::Display for Count {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.0 / PARTS_PER_UNIT;
        match self.0 % PARTS_PER_UNIT {
            0 => write!(out, "{whole}"),
            parts => write!(out, "{whole}.{}", format!("{parts:018}").trim_end_matches('0')),
        }
    }
}

impl Serialize for Count {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(reader)?).ok_or_else(|| de::Error::custom("expected a count"))
    }
}

impl JsonSchema for Count {
    fn schema_name() -> Cow<'static, str> {
        "Count".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "description": "A number of units, as a decimal." })
    }
}

/// `price` buys `per` of `unit`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rate {
    pub unit: String,
    pub price: Amount,
    pub per: u32,
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let price = self.price.to_string();
        let price = price.trim_end_matches('0').trim_end_matches('.');
        match self.per {
            1 => write!(out, "{price} per {}", self.unit),
            1_000_000 => write!(out, "{price} per 1M {}", self.unit),
            per => write!(out, "{price} per {per} {}", self.unit),
        }
    }
}

pub fn rates_text(rates: &[Rate]) -> String {
    rates.iter().map(Rate::to_string).collect::<Vec<_>>().join(", ")
}

/// One term of a charge's sum: `count` × `price` ÷ `per`.
// The fields stand in sorted order, as a signed receipt requires.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Used {
    pub count: Count,
    pub per: u32,
    pub price: Amount,
    pub unit: String,
}

/// The exact sum, rounded down once. Use that has a price never rounds down to nothing.
///
/// Nine terms fit: their common denominator takes 288 bits at most, a count 128 and a price 53.
pub fn total(usage: &[Used]) -> Amount {
    let mut numerator = U512::ZERO;
    let mut denominator = U512::ONE;
    for used in usage {
        let cost = U512::from(used.count.0) * U512::from(used.price.micros().unsigned_abs());
        let per = U512::from(used.per.max(1));
        numerator = numerator * per + cost * denominator;
        denominator *= per;
    }
    let micros: i64 = (numerator / (denominator * U512::from(PARTS_PER_UNIT))).saturating_to();
    Amount::from_micros(micros.max((!numerator.is_zero()).into())).min(Amount::MAX)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn used(count: &str, micros: i64, per: u32) -> Used {
        Used { count: Count::parse(count).unwrap(), per, price: Amount::from_micros(micros), unit: String::new() }
    }

    #[test]
    fn a_count_is_read_exactly_in_every_spelling() {
        for (text, read) in
            [("500", "500"), ("5e2", "500"), (" 0.0126 ", "0.0126"), ("1.26E-2", "0.0126"), ("-0.0", "0")]
        {
            assert_eq!(Count::parse(text).unwrap().to_string(), read);
        }
        assert!(Count::parse("1e-999").unwrap() > Count::ZERO);
        assert!(Count::parse("1e999").unwrap() > Count::from(u64::MAX));
        for text in ["", "-5", "NaN", "inf", "many", "1,000", "0x10", "."] {
            assert_eq!(Count::parse(text), None, "{text}");
        }
    }

    #[test]
    fn the_sum_is_rounded_down_once() {
        assert_eq!(total(&[used("0.0126", 1_000_000, 1)]).micros(), 12_600);
        assert_eq!(total(&[used("2", 1, 3), used("5", 1, 3)]).micros(), 2);
    }

    #[test]
    fn real_use_is_never_free() {
        assert_eq!(total(&[used("5", 150_000, 1_000_000)]).micros(), 1);
        assert_eq!(total(&[used("0", 150_000, 1), used("5", 0, 1)]).micros(), 0);
    }

    #[test]
    fn the_largest_sum_does_not_overflow() {
        assert_eq!(total(&vec![used("1e999", Amount::MAX.micros(), u32::MAX); 9]), Amount::MAX);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_count_reads_back_as_it_was_written(parts in any::<u128>()) {
            prop_assert_eq!(Count::parse(&Count(parts).to_string()), Some(Count(parts)));
        }

        #[test]
        fn splitting_use_between_meters_changes_no_price(
            first in 0..1_000_000u64, second in 0..1_000_000u64, micros in 0..5000i64, per in 1..2_000_000u32,
        ) {
            let split = [used(&first.to_string(), micros, per), used(&second.to_string(), micros, per)];
            prop_assert_eq!(total(&split), total(&[used(&(first + second).to_string(), micros, per)]));
        }
    }
}
