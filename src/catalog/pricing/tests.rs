use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::catalog::terms::{Counts, Terms};
use crate::error::Result;
use crate::usage::Count;

fn micros(micros: i64) -> Amount {
    Amount::from_micros(micros)
}

fn meter(pointer: &str, price: i64, per: u32) -> Meter {
    Meter { pointer: Some(pointer.into()), price: micros(price), per: Some(per), ..Meter::default() }
}

fn pricing() -> impl Strategy<Value = Pricing> {
    let meters = prop::option::of((0..5i64, 1..4u32));
    (0..20i64, prop::option::of(0..20i64), 0..20i64, meters).prop_map(|(base, choice, room, rate)| {
        let price_by =
            choice.map(|price| PriceBy { argument: "size".into(), prices: [("l".into(), micros(price))].into() });
        let meters = rate.map(|(price, per)| meter("/n", price, per)).into_iter().collect();
        Pricing::new(micros(base), price_by, meters, micros(base.max(choice.unwrap_or(0)) + room + 1))
    })
}

fn terms(pricing: &Pricing, arguments: &Value) -> Result<Terms> {
    Terms::of_request(Arc::new(pricing.clone()), 100, |name| arguments.get(name), |_| None)
}

/// In millionths, for a reply in which the first meter counts `units`.
fn price(pricing: &Pricing, arguments: &Value, units: u64) -> i64 {
    let mut counts = Counts::default();
    counts[0] = Some(Count::from(units));
    terms(pricing, arguments).unwrap().bill(&counts).price.micros()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_price_stays_between_base_and_ceiling(pricing in pricing(), units in any::<u64>()) {
        let price = micros(price(&pricing, &json!({}), units));
        prop_assert!((pricing.base..=pricing.ceiling).contains(&price));
    }

    #[test]
    fn what_is_not_a_rise_never_costs_more(new in pricing(), old in pricing(), units in 0..50u64, is_large: bool) {
        let arguments = if is_large { json!({ "size": "l" }) } else { json!({}) };
        prop_assert!(new.rises_above(&old) || price(&new, &arguments, units) <= price(&old, &arguments, units));
    }
}

fn flat(price: i64) -> Pricing {
    Pricing::new(micros(price), None, Vec::new(), Amount::ZERO)
}

/// A base of 10 millionths, plus these meters, up to 100.
fn with_meters(meters: Vec<Meter>) -> Pricing {
    Pricing::new(micros(10), None, meters, micros(100))
}

fn metered(price: i64, per: u32) -> Pricing {
    with_meters(vec![meter("/tokens", price, per)])
}

#[test]
fn metered_use_is_rounded_down_and_stops_at_the_ceiling() {
    assert_eq!(price(&metered(3, 2), &json!({}), 5), 17);
    assert_eq!(price(&metered(3, 2), &json!({}), 5000), 100);
}

#[test]
fn the_hold_follows_a_bound_and_a_request_above_the_ceiling_is_refused() {
    let mut pricing = metered(1, 1);
    pricing.meters[0].at_most = serde_json::from_value(json!({ "argument": "max_tokens" })).ok();
    let held = |arguments: Value| terms(&pricing, &arguments).map(|terms| terms.ceiling.micros());
    assert_eq!(held(json!({ "max_tokens": 5 })), Ok(15));
    assert_eq!(held(json!({})), Ok(100));
    assert!(held(json!({ "max_tokens": 91 })).unwrap_err().message.contains("a lower `max_tokens`"));
}

#[test]
fn a_price_that_follows_only_arguments_is_exact() {
    let pricing = with_meters(vec![Meter { argument: Some("text".into()), price: micros(2), ..Meter::default() }]);
    let terms = terms(&pricing, &json!({ "text": "né" })).unwrap();
    assert!(terms.is_exact && !terms.lacks_count(&Counts::default()));
    assert_eq!(terms.ceiling, micros(14));
}

#[test]
fn meters_are_compared_by_their_price_for_one_unit() {
    assert!(!metered(20, 10).rises_above(&metered(2, 1)));
    assert!(metered(21, 10).rises_above(&metered(2, 1)));
}

#[test]
fn a_mended_pointer_is_no_rise_and_applies_to_a_held_price() {
    assert!(!with_meters(vec![meter("/usage/n", 2, 1)]).rises_above(&metered(2, 1)));
    let held = metered(2, 1).with_places_of(&with_meters(vec![meter("/usage/n", 9, 1)]));
    assert_eq!(held.meters, [meter("/usage/n", 2, 1)]);
}

#[test]
fn swapping_two_meters_rates_is_a_rise() {
    let old = with_meters(vec![meter("/in", 1, 1), meter("/out", 5, 1)]);
    assert!(with_meters(vec![meter("/out", 1, 1), meter("/in", 5, 1)]).rises_above(&old));
}

#[test]
fn a_new_meter_is_a_rise_unless_the_ceiling_is_within_the_old_price() {
    assert!(metered(1, 1).rises_above(&flat(99)));
    assert!(!metered(1, 1).rises_above(&flat(100)));
}

#[test]
fn a_meter_needs_one_source_and_a_ceiling_of_at_least_the_base() {
    assert!(metered(1, 1).check().is_ok());
    let mut two_sources = metered(1, 1);
    two_sources.meters[0].header = Some("x-tokens".into());
    assert_eq!(two_sources.check().unwrap_err().field, "meters");
    let low_ceiling = Pricing { ceiling: micros(9), ..metered(1, 1) };
    assert_eq!(low_ceiling.check().unwrap_err().field, "ceiling");
}
