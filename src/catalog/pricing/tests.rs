use proptest::prelude::*;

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
        pricing.read_json(&serde_json::json!({ "n": count }), &mut usage);
        prop_assert!((pricing.base..=pricing.ceiling).contains(&pricing.price(&usage)));
    }

    #[test]
    fn what_is_not_a_rise_never_costs_more(new in pricing(), old in pricing(), units in 0..50u8) {
        let usage = Usage([units.into(); METERS_MAX]);
        prop_assert!(new.rises_above(&old) || new.price(&usage) <= old.price(&usage));
    }
}
