//! A meter: a rate, and where its count is found.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::money::Amount;
use crate::usage::{Count, Rate, Used};

pub const METERS_MAX: usize = 8;
pub const OTHER_PLACES_MAX: usize = 4;
const NAME_MAX_BYTES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Meter {
    /// What is counted, as buyers are told. Unless set, the last part of the place where the count is found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// The reply header that holds the count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// Or a JSON pointer to it in the reply, such as `/usage/total_tokens`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pointer: Option<String>,
    /// Or an argument of the request: a number, a list's items, or a text's characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub argument: Option<String>,
    /// More pointers or headers where a reply may have the count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<String>,
    pub price: Amount,
    /// How many units `price` buys; one unless set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per: Option<u32>,
    /// How the request bounds the count. The hold is sized from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_most: Option<Bound>,
}

/// The most that a count can be: the sum of the parts that are set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Bound {
    /// The value of this argument, such as `max_tokens`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub argument: Option<String>,
    /// So many units for each byte of the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_request_byte: Option<u32>,
}

impl Meter {
    fn own_place(&self) -> Option<&str> {
        self.pointer.as_deref().or(self.header.as_deref()).or(self.argument.as_deref())
    }

    pub fn unit(&self) -> &str {
        self.unit.as_deref().or_else(|| self.own_place()?.rsplit('/').next()).unwrap_or_default()
    }

    pub fn per(&self) -> u32 {
        self.per.unwrap_or(1)
    }

    pub fn reads_reply(&self) -> bool {
        self.argument.is_none()
    }

    /// Where a reply may have the count, the preferred place first.
    pub fn places(&self) -> impl Iterator<Item = &str> {
        self.pointer.iter().chain(&self.header).chain(&self.also).map(String::as_str)
    }

    pub fn rate(&self) -> Rate {
        Rate { unit: self.unit().into(), price: self.price, per: self.per() }
    }

    pub fn used(&self, count: Count) -> Used {
        Used { count, per: self.per(), price: self.price, unit: self.unit().into() }
    }

    /// Compares `price / per` by cross-multiplying, so that nothing is rounded.
    pub fn is_dearer_than(&self, other: &Self) -> bool {
        let cost = |meter: &Self, other: &Self| i128::from(meter.price.micros()) * i128::from(other.per());
        cost(self, other) > cost(other, self)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let is_header = |place: &str| place.parse::<http::HeaderName>().is_ok();
        let has_one_place = match (&self.header, &self.pointer, &self.argument) {
            (Some(header), None, None) => is_header(header),
            (None, Some(pointer), None) => is_pointer(pointer),
            (None, None, Some(_)) => true,
            _ => false,
        };
        let is_name = |name: &String| (1..=NAME_MAX_BYTES).contains(&name.len()) && !name.contains(char::is_control);
        if !has_one_place {
            Err("give it one of `header`, `argument`, or a `pointer` such as /usage/total_tokens".into())
        } else if self.also.len() > OTHER_PLACES_MAX || !self.also.iter().all(|it| is_pointer(it) || is_header(it)) {
            Err(format!("`also` lists at most {OTHER_PLACES_MAX} pointers or headers"))
        } else if !self.reads_reply() && (!self.also.is_empty() || self.at_most.is_some()) {
            Err("a meter of an `argument` has no `also` or `atMost`".into())
        } else if self.at_most.as_ref().is_some_and(|bound| *bound == Bound::default()) {
            Err("`atMost` needs an `argument`, `perRequestByte`, or both".into())
        } else if self.per == Some(0) {
            Err("`per` is 1 or more".into())
        } else if !self.unit.iter().all(is_name) {
            Err(format!("`unit` is one line of 1 to {NAME_MAX_BYTES} bytes"))
        } else {
            Ok(())
        }
    }
}

pub fn is_pointer(place: &str) -> bool {
    place.starts_with('/')
}
