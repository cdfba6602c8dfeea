use proptest::prelude::*;
use serde_json::json;

use super::*;

fn pricing() -> impl Strategy<Value = Pricing> {
    (0..20i64, 0..20i64, prop::option::of((0..5i64, 1..4u32))).prop_map(|(base, room, meter)| {
        let meters: Vec<_> = meter
            .map(|(price, per)| Meter {
                header: None,
                pointer: Some("/n".into()),
                price: Amount::from_micros(price),
                per: Some(per),
            })
            .into_iter()
            .collect();
        let ceiling = Amount::from_micros(if meters.is_empty() { base } else { base + room });
        Pricing { base: Amount::from_micros(base), meters, ceiling }
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_price_stays_between_base_and_ceiling(pricing in pricing(), count in any::<f64>()) {
        let mut usage = Usage::default();
        pricing.read_json(&json!({ "n": count }), &mut usage);
        prop_assert!((pricing.base..=pricing.ceiling).contains(&pricing.price(&usage)));
    }

    #[test]
    fn what_is_not_a_rise_never_costs_more(new in pricing(), old in pricing(), units in 0..50u8) {
        let usage = Usage([units.into(); METERS_MAX]);
        prop_assert!(new.rises_above(&old) || new.price(&usage) <= old.price(&usage));
    }
}

fn flat(micros: i64) -> Pricing {
    Pricing { base: Amount::from_micros(micros), meters: Vec::new(), ceiling: Amount::from_micros(micros) }
}

/// A base of 10 millionths, plus `micros` for each `per` tokens, up to 100.
fn metered(micros: i64, per: u32) -> Pricing {
    let meter =
        Meter { header: None, pointer: Some("/tokens".into()), price: Amount::from_micros(micros), per: Some(per) };
    Pricing { base: Amount::from_micros(10), meters: vec![meter], ceiling: Amount::from_micros(100) }
}

/// The price, in millionths, of a call whose replies report these counts of tokens in turn.
fn price_after(pricing: &Pricing, counts: &[Value]) -> i64 {
    let mut usage = Usage::default();
    for count in counts {
        pricing.read_json(&json!({ "tokens": count }), &mut usage);
    }
    pricing.price(&usage).micros()
}

#[test]
fn metered_use_is_rounded_down_and_stops_at_the_ceiling() {
    assert_eq!(price_after(&metered(3, 2), &[json!(5)]), 17);
    assert_eq!(price_after(&metered(3, 2), &[json!(5000)]), 100);
}

#[test]
fn an_unusable_count_costs_only_the_base() {
    for count in [Value::Null, json!("many"), json!(-5), json!("inf")] {
        assert_eq!(price_after(&metered(1, 1), &[count]), 10);
    }
}

#[test]
fn the_last_usable_count_is_charged() {
    assert_eq!(price_after(&metered(1, 1), &[json!(3), json!("7"), Value::Null]), 17);
}

#[test]
fn a_count_can_come_from_a_header() {
    let mut pricing = metered(1, 1);
    pricing.meters[0].pointer = None;
    pricing.meters[0].header = Some("x-tokens".into());
    let mut headers = HeaderMap::new();
    headers.insert("x-tokens", http::HeaderValue::from_static("4"));
    let mut usage = Usage::default();
    pricing.read_headers(&headers, &mut usage);
    assert_eq!(pricing.price(&usage).micros(), 14);
}

#[test]
fn meters_are_compared_by_their_price_for_one_unit() {
    assert!(!metered(20, 10).rises_above(&metered(2, 1)));
    assert!(metered(21, 10).rises_above(&metered(2, 1)));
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
    let low_ceiling = Pricing { ceiling: Amount::from_micros(9), ..metered(1, 1) };
    assert_eq!(low_ceiling.check().unwrap_err().field, "ceiling");
}
