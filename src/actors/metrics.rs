//! Prometheus metrics. No label holds a name that a tenant chose, so their number is fixed.

use prometheus::core::Collector;
use prometheus::{
    Counter, Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder,
};

use crate::error::Code;
use crate::money::Amount;

pub const OUTCOMES: [&str; 5] = ["charged", "free", "repeated", "pending", "unpaid"];

pub struct Metrics {
    registry: Registry,
    pub calls: IntCounterVec,
    pub call_seconds: Histogram,
    pub calls_in_flight: IntGauge,
    pub charged_usdc: Counter,
    pub fees_usdc: Counter,
    pub open_holds: IntGauge,
    pub held_usdc: Gauge,
    pub holds_expired: IntCounter,
    pub archive_lag_entries: IntGauge,
    pub archive_lag_seconds: Gauge,
    pub store_up: IntGauge,
    pub database_up: IntGauge,
    pub rebuilds: IntCounter,
    pub settlements_unknown: IntGauge,
    pub payouts_unknown: IntGauge,
    pub webhook_failures: IntCounter,
    pub wallet_balance_usdc: Gauge,
    pub wallet_low: IntGauge,
}

/// Only for display: the books never use floats.
pub fn usdc(amount: Amount) -> f64 {
    amount.micros() as f64 / 1e6
}

fn added<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("the metric's name is valid");
    registry.register(Box::new(metric.clone())).expect("the metric's name is unique");
    metric
}

impl Metrics {
    pub(super) fn new() -> Self {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        let _ = registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()));
        let seconds = HistogramOpts::new("stallage_call_seconds", "Time from a call's arrival to its answer.");
        let calls =
            Opts::new("stallage_calls_total", "Calls by outcome, which for a refusal or failure is its error code.");
        let all = &registry;
        let metrics = Self {
            calls: added(all, IntCounterVec::new(calls, &["outcome"])),
            call_seconds: added(
                all,
                Histogram::with_opts(seconds.buckets(vec![0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0])),
            ),
            calls_in_flight: added(
                all,
                IntGauge::new("stallage_calls_in_flight", "Calls that this replica is working on."),
            ),
            charged_usdc: added(
                all,
                Counter::new("stallage_charged_usdc_total", "USDC that this replica has charged."),
            ),
            fees_usdc: added(all, Counter::new("stallage_fees_usdc_total", "The operator's part of those charges.")),
            open_holds: added(all, IntGauge::new("stallage_open_holds", "Open holds, on all replicas.")),
            held_usdc: added(all, Gauge::new("stallage_held_usdc", "USDC in open holds, on all replicas.")),
            holds_expired: added(
                all,
                IntCounter::new(
                    "stallage_holds_expired_total",
                    "Holds that this replica released after their deadline.",
                ),
            ),
            archive_lag_entries: added(
                all,
                IntGauge::new("stallage_archive_lag_entries", "Journal entries that await the archive."),
            ),
            archive_lag_seconds: added(
                all,
                Gauge::new("stallage_archive_lag_seconds", "Time since the archive was last up to date."),
            ),
            store_up: added(all, IntGauge::new("stallage_store_up", "Whether the ledger store is usable.")),
            database_up: added(all, IntGauge::new("stallage_database_up", "Whether the database is usable.")),
            rebuilds: added(
                all,
                IntCounter::new(
                    "stallage_rebuilds_total",
                    "Times that this replica rebuilt the ledger store from the journal.",
                ),
            ),
            settlements_unknown: added(
                all,
                IntGauge::new("stallage_settlements_unknown", "Wallet payments whose outcome is unknown."),
            ),
            payouts_unknown: added(
                all,
                IntGauge::new("stallage_payouts_unknown", "USDC payouts whose outcome is unknown."),
            ),
            webhook_failures: added(
                all,
                IntCounter::new("stallage_webhook_failures_total", "Webhook attempts that failed."),
            ),
            wallet_balance_usdc: added(all, Gauge::new("stallage_wallet_balance_usdc", "The hot wallet's balance.")),
            wallet_low: added(
                all,
                IntGauge::new("stallage_wallet_low", "Whether the hot wallet holds less than one day's budget."),
            ),
            registry,
        };
        // A series that starts at zero lets `rate()` see its first event.
        for outcome in Code::ALL.iter().map(|code| code.name()).chain(OUTCOMES) {
            metrics.calls.with_label_values(&[outcome]);
        }
        metrics
    }

    pub fn text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
