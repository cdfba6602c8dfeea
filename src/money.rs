//! USDC amounts as integers.

use std::borrow::Cow;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Neg, Sub};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const DECIMALS: usize = 6;
const MICROS_PER_UNIT: u64 = 1_000_000;
pub const BASIS_POINTS: u32 = 10_000;

/// Millionths of a USDC. Negative only as a debt or as one side of a posting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(i64);

impl Amount {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(MICROS_PER_UNIT as i64);
    /// The largest integer that Lua, and so Redis, handles exactly.
    pub const MAX: Self = Self((1 << 53) - 1);

    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn micros(self) -> i64 {
        self.0
    }

    /// Reads the atomic-unit strings of x402 messages.
    pub fn from_atomic(text: &str) -> Option<Self> {
        if !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let micros: i64 = text.parse().ok()?;
        (micros <= Self::MAX.0).then_some(Self(micros))
    }

    pub fn atomic(self) -> String {
        self.0.to_string()
    }

    pub fn is_zero(&self) -> bool {
        self.0 == 0
    }

    /// `self * numerator / denominator`, rounded down and capped at [`Self::MAX`].
    pub fn scale(self, numerator: u64, denominator: u64) -> Self {
        let scaled = i128::from(self.0) * i128::from(numerator) / i128::from(denominator.max(1));
        Self(scaled.min(Self::MAX.0.into()) as i64)
    }

    pub fn basis_points(self, points: u32) -> Self {
        self.scale(points.into(), BASIS_POINTS.into())
    }
}

impl Add for Amount {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Amount {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Neg for Amount {
    type Output = Self;
    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let micros = self.0.unsigned_abs();
        write!(out, "{sign}{}.{:06}", micros / MICROS_PER_UNIT, micros % MICROS_PER_UNIT)
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
            return Err(format!("`{text}` is not an amount; write USDC with digits and a point, such as \"0.002\""));
        }
        if fraction.len() > DECIMALS {
            return Err(format!("`{text}` has more than six decimals; the smallest amount is 0.000001"));
        }
        digits()
            .chain(std::iter::repeat_n(b'0', DECIMALS - fraction.len()))
            .try_fold(0i64, |micros, digit| {
                Some(micros * 10 + i64::from(digit - b'0')).filter(|micros| *micros <= Self::MAX.0)
            })
            .map(Self)
            .ok_or_else(|| format!("`{text}` is above the largest amount, {}", Self::MAX))
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&compact_str::format_compact!("{self}"))
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AmountVisitor)
    }
}

struct AmountVisitor;

impl de::Visitor<'_> for AmountVisitor {
    type Value = Amount;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an amount of USDC, such as \"0.002\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Amount, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, units: u64) -> Result<Amount, E> {
        self.visit_str(&units.to_string())
    }

    fn visit_i64<E: de::Error>(self, units: i64) -> Result<Amount, E> {
        self.visit_str(&units.to_string())
    }

    /// An unquoted price. Up to 15 digits, a float prints back as exactly what was typed.
    fn visit_f64<E: de::Error>(self, units: f64) -> Result<Amount, E> {
        if units >= 1e9 {
            return Err(E::custom("an amount this large must be in quotes"));
        }
        self.visit_str(&units.to_string())
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^-?[0-9]{1,13}(\\.[0-9]{1,6})?$" })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn refuses_what_is_not_a_plain_decimal() {
        for text in ["", ".", "-1", "1e3", "0,5", "$1", "0.0000001", "9007199254.740992", "1.2.3"] {
            assert!(text.parse::<Amount>().is_err(), "{text}");
        }
        assert_eq!("9007199254.740991".parse(), Ok(Amount::MAX));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn text_round_trips(micros in 0..=Amount::MAX.0) {
            prop_assert_eq!(Amount(micros).to_string().parse(), Ok(Amount(micros)));
            prop_assert_eq!(Amount::from_atomic(&Amount(micros).atomic()), Some(Amount(micros)));
        }

        #[test]
        fn an_unquoted_amount_reads_as_typed(micros in 0..1_000_000_000_000_000i64) {
            prop_assert_eq!(serde_json::from_str::<Amount>(&Amount(micros).to_string()).unwrap(), Amount(micros));
        }

        #[test]
        fn the_fee_rounds_down(micros in 0..=Amount::MAX.0, points in 0..=BASIS_POINTS) {
            let fee = i128::from(Amount(micros).basis_points(points).0);
            let exact = i128::from(micros) * i128::from(points);
            prop_assert!(fee * 10_000 <= exact && exact < (fee + 1) * 10_000);
        }
    }
}
