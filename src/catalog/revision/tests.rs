//! The price notice, review and stored secrets, tested without a store or a clock.

use serde_json::{Value, json};

use super::{AUTO_PAY_CHANGE, PriceChange, Revision, ServiceState, Version};
use crate::auth::Vault;
use crate::catalog::credential::{Auth, REDACTED};
use crate::catalog::{Listing, Manifest};
use crate::clock::rfc3339;
use crate::error::Result;
use crate::ids::ServiceId;
use crate::money::Amount;

const NOTICE_MS: i64 = 1000;
/// When each test makes its first change to a service that is already on sale.
const CHANGED_MS: i64 = 5000;
const NOTICE_ENDS_MS: i64 = CHANGED_MS + NOTICE_MS;

fn usdc(text: &str) -> Amount {
    text.parse().unwrap()
}

fn vault() -> Vault {
    Vault::new(b"a key for tests")
}

fn service_id() -> ServiceId {
    ServiceId::from("acme_weather")
}

fn tool(name: &str, path: &str, price: &str) -> Value {
    json!({ "name": name, "path": path, "price": price })
}

fn manifest(tools: &[Value]) -> Manifest {
    serde_json::from_value(json!({ "name": "weather", "url": "https://api.example.com", "tools": tools })).unwrap()
}

fn forecast_at(price: &str) -> Manifest {
    manifest(&[tool("forecast", "/forecast/{city}", price)])
}

fn with_auto_pay(amount: &str) -> Manifest {
    Manifest { auto_pay: Some(usdc(amount)), ..forecast_at("1") }
}

fn change(tool: &str, from: &str, to: &str, effective_ms: i64) -> PriceChange {
    PriceChange {
        tool: tool.into(),
        from: usdc(from),
        to: usdc(to),
        from_rates: Vec::new(),
        to_rates: Vec::new(),
        effective_at: rfc3339(effective_ms),
    }
}

/// Takes a revision through its changes as the hub does.
struct Service {
    revision: Revision,
    review_all: bool,
    notice_ms: i64,
}

impl Service {
    fn unlisted() -> Self {
        Self { revision: Revision { service: service_id(), ..Revision::default() }, review_all: false, notice_ms: 0 }
    }

    /// A service on sale that another account has bought, so that the notice applies.
    fn bought(manifest: Manifest) -> Self {
        let mut service = Self::unlisted();
        service.publish(manifest, 0);
        service.notice_ms = NOTICE_MS;
        service
    }

    fn submit(&mut self, manifest: Manifest, now_ms: i64) -> bool {
        self.revision.price_changes.clear();
        let version = Version { manifest, ..Version::default() };
        let is_changed = self.revision.submit(version, self.review_all, self.notice_ms, now_ms);
        if is_changed {
            self.revision.number += 1;
        }
        is_changed
    }

    /// Submits a version and, if it waits for review, approves it.
    fn publish(&mut self, manifest: Manifest, now_ms: i64) {
        assert!(self.submit(manifest, now_ms));
        if let Some(version) = self.revision.proposed.take() {
            self.revision.adopt(version, self.notice_ms, now_ms);
        }
    }

    /// What a buyer pays for a call.
    fn price(&self, tool: &str, now_ms: i64) -> Amount {
        let listing = Listing::new(self.revision.clone(), &vault()).unwrap();
        listing.tool(tool).unwrap().pricing(now_ms).ceiling
    }

    #[track_caller]
    fn assert_rise_waits(&self, tool: &str, from: &str, to: &str) {
        assert_eq!(self.price(tool, NOTICE_ENDS_MS - 1), usdc(from));
        assert_eq!(self.price(tool, NOTICE_ENDS_MS), usdc(to));
    }
}

#[test]
fn a_rise_waits_for_the_notice() {
    let mut service = Service::bought(forecast_at("1"));
    service.publish(forecast_at("2"), CHANGED_MS);
    service.assert_rise_waits("forecast", "1", "2");
    assert_eq!(service.revision.price_changes, [change("forecast", "1", "2", NOTICE_ENDS_MS)]);
}

#[test]
fn a_cut_applies_at_once() {
    let mut service = Service::bought(forecast_at("2"));
    service.publish(forecast_at("1"), CHANGED_MS);
    assert_eq!(service.price("forecast", CHANGED_MS), usdc("1"));
    assert_eq!(service.revision.price_changes, [change("forecast", "2", "1", CHANGED_MS)]);
}

#[test]
fn a_rise_applies_at_once_if_nobody_has_bought_the_service() {
    let mut service = Service::unlisted();
    service.publish(forecast_at("1"), 0);
    service.publish(forecast_at("2"), CHANGED_MS);
    assert_eq!(service.price("forecast", CHANGED_MS), usdc("2"));
}

#[test]
fn a_second_rise_waits_for_its_own_notice() {
    let mut service = Service::bought(forecast_at("1"));
    service.publish(forecast_at("2"), CHANGED_MS);
    service.publish(forecast_at("3"), CHANGED_MS + 400);
    service.assert_rise_waits("forecast", "1", "2");
    assert_eq!(service.price("forecast", NOTICE_ENDS_MS + 400), usdc("3"));
}

#[test]
fn a_cut_below_the_held_price_applies_during_the_notice() {
    let mut service = Service::bought(forecast_at("2"));
    service.publish(forecast_at("3"), CHANGED_MS);
    service.publish(forecast_at("1"), CHANGED_MS + 1);
    assert_eq!(service.price("forecast", CHANGED_MS + 1), usdc("1"));
}

#[test]
fn deleting_and_listing_again_does_not_skip_the_notice() {
    let mut service = Service::bought(forecast_at("1"));
    service.revision.deleted = true;
    service.publish(forecast_at("2"), CHANGED_MS);
    assert_eq!(service.revision.state(), ServiceState::Live);
    service.assert_rise_waits("forecast", "1", "2");
}

#[test]
fn renaming_a_tool_and_its_placeholder_does_not_skip_the_notice() {
    let mut service = Service::bought(forecast_at("1"));
    service.publish(manifest(&[tool("outlook", "/forecast/{town}", "2")]), CHANGED_MS);
    service.assert_rise_waits("outlook", "1", "2");
    assert_eq!(service.revision.price_changes, [change("forecast", "1", "2", NOTICE_ENDS_MS)]);
}

#[test]
fn removing_a_tool_and_adding_it_back_does_not_skip_the_notice() {
    let mut service = Service::bought(forecast_at("1"));
    service.publish(manifest(&[tool("alerts", "/alerts", "1")]), CHANGED_MS);
    service.publish(forecast_at("2"), CHANGED_MS + 1);
    service.assert_rise_waits("forecast", "1", "2");
}

#[test]
fn a_new_tool_waits_only_if_it_takes_paths_from_a_cheaper_one() {
    let mut service = Service::bought(forecast_at("1"));
    let tools = [
        tool("forecast", "/forecast/{city}", "1"),
        tool("oslo", "/forecast/oslo", "5"),
        tool("alerts", "/alerts/oslo", "5"),
    ];
    service.publish(manifest(&tools), CHANGED_MS);
    service.assert_rise_waits("oslo", "1", "5");
    assert_eq!(service.price("alerts", CHANGED_MS), usdc("5"));
    assert_eq!(service.revision.price_changes, [change("oslo", "1", "5", NOTICE_ENDS_MS)]);
}

#[test]
fn a_higher_auto_pay_waits_for_the_notice() {
    let mut service = Service::bought(with_auto_pay("1"));
    service.publish(with_auto_pay("2"), CHANGED_MS);
    assert_eq!(service.revision.auto_pay(NOTICE_ENDS_MS - 1), Some(usdc("1")));
    assert_eq!(service.revision.auto_pay(NOTICE_ENDS_MS), Some(usdc("2")));
    assert_eq!(service.revision.price_changes, [change(AUTO_PAY_CHANGE, "1", "2", NOTICE_ENDS_MS)]);
}

#[test]
fn a_new_auto_pay_waits_for_the_notice() {
    let mut service = Service::bought(forecast_at("1"));
    service.publish(with_auto_pay("2"), CHANGED_MS);
    assert_eq!(service.revision.auto_pay(NOTICE_ENDS_MS - 1), None);
    assert_eq!(service.revision.auto_pay(NOTICE_ENDS_MS), Some(usdc("2")));
}

#[test]
fn a_lower_auto_pay_applies_at_once() {
    let mut service = Service::bought(with_auto_pay("2"));
    service.publish(with_auto_pay("1"), CHANGED_MS);
    assert_eq!(service.revision.auto_pay(CHANGED_MS), Some(usdc("1")));
}

#[test]
fn auto_pay_is_reviewed_even_where_other_listings_are_not() {
    let mut service = Service::unlisted();
    assert!(service.submit(with_auto_pay("1"), 0));
    assert_eq!(service.revision.state(), ServiceState::InReview);
}

#[test]
fn the_old_version_stays_on_sale_while_a_new_price_is_reviewed() {
    let mut service = Service::bought(forecast_at("1"));
    service.review_all = true;
    assert!(service.submit(forecast_at("2"), CHANGED_MS));
    assert_eq!(service.revision.state(), ServiceState::Live);
    assert_eq!(service.revision.latest().number, 2);
    assert_eq!(service.price("forecast", NOTICE_ENDS_MS), usdc("1"));
}

#[test]
fn a_new_description_needs_no_review() {
    let mut service = Service::bought(forecast_at("1"));
    service.review_all = true;
    assert!(service.submit(Manifest { description: "Forecasts.".into(), ..forecast_at("1") }, CHANGED_MS));
    assert_eq!(service.revision.version.number, 2);
}

#[test]
fn the_same_manifest_again_changes_nothing() {
    let mut service = Service::bought(forecast_at("1"));
    assert!(!service.submit(forecast_at("1"), CHANGED_MS));
    assert_eq!(service.revision.versions_sent, 1);
}

fn bearer(token: &str) -> Auth {
    Auth { bearer: Some(token.into()), ..Auth::default() }
}

fn sealed(url: &str, auth: Option<Auth>, previous: Option<&Version>) -> Result<Version> {
    Version::sealed(Manifest { url: url.into(), auth, ..forecast_at("1") }, previous, &service_id(), &vault())
}

#[test]
fn a_secret_leaves_the_manifest_and_is_kept_until_it_is_removed() {
    let url = "https://api.example.com";
    let first = sealed(url, Some(bearer("s3cret")), None).unwrap();
    assert_eq!(first.manifest.auth, Some(bearer(REDACTED)));
    for auth in [None, Some(bearer(REDACTED))] {
        let next = sealed(url, auth, Some(&first)).unwrap();
        assert_eq!(next.open_auth(&service_id(), &vault()).unwrap(), Some(bearer("s3cret")));
    }
    assert!(sealed(url, Some(Auth::default()), Some(&first)).unwrap().sealed_auth.is_none());
}

#[test]
fn a_stored_secret_does_not_move_to_another_host() {
    let first = sealed("https://api.example.com", Some(bearer("s3cret")), None).unwrap();
    assert!(sealed("https://other.example.com", None, Some(&first)).is_err());
    assert!(sealed("https://other.example.com", Some(bearer("s3cret")), Some(&first)).is_ok());
}
