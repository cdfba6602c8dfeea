//! Prometheus metrics. No label holds a name that a tenant chose, so their number is fixed.

use prometheus::core::Collector;
use prometheus::{
    Counter, Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

use crate::error::Code;
use crate::money::Amount;

/// How a call can end, other than with an error code.
const OUTCOMES: [&str; 5] = ["charged", "free", "repeated", "pending", "unpaid"];
const CALL_SECONDS_BUCKETS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0];

/// Declares each metric once, as a field and the expression that makes it.
macro_rules! metrics {
    ($($field:ident: $kind:ty = $made:expr;)*) => {
        pub struct Metrics {
            registry: Registry,
            $(pub $field: $kind,)*
        }

        impl Metrics {
            fn registered_in(registry: Registry) -> Self {
                Self { $($field: register(&registry, $made),)* registry }
            }
        }
    };
}

metrics! {
    calls: IntCounterVec = IntCounterVec::new(
        Opts::new("stallage_calls_total", "Calls by outcome, which for a refusal or failure is its error code."),
        &["outcome"],
    );
    call_seconds: Histogram = Histogram::with_opts(
        HistogramOpts::new("stallage_call_seconds", "Time from a call's arrival to its answer.")
            .buckets(CALL_SECONDS_BUCKETS.into()),
    );
    calls_in_flight: IntGauge = IntGauge::new("stallage_calls_in_flight", "Calls that this replica is working on.");
    charged_usdc: Counter = Counter::new("stallage_charged_usdc_total", "USDC that this replica has charged.");
    fees_usdc: Counter = Counter::new("stallage_fees_usdc_total", "The operator's part of those charges.");
    open_holds: IntGauge = IntGauge::new("stallage_open_holds", "Open holds, on all replicas.");
    held_usdc: Gauge = Gauge::new("stallage_held_usdc", "USDC in open holds, on all replicas.");
    holds_expired: IntCounter =
        IntCounter::new("stallage_holds_expired_total", "Holds that this replica released after their deadline.");
    results_refunded: IntCounter =
        IntCounter::new("stallage_results_refunded_total", "Charges refunded because their result was lost.");
    archive_lag_entries: IntGauge =
        IntGauge::new("stallage_archive_lag_entries", "Journal entries that await the archive.");
    archive_lag_seconds: Gauge =
        Gauge::new("stallage_archive_lag_seconds", "Time since the archive was last up to date.");
    archive_blocked: IntGaugeVec = IntGaugeVec::new(
        Opts::new("stallage_archive_blocked", "1 for the cause that keeps the archive from advancing."),
        &["cause"],
    );
    entries_set_aside: IntCounter =
        IntCounter::new("stallage_entries_set_aside_total", "Journal lines that the archive could not take as they were.");
    entries_handed_in: IntCounter =
        IntCounter::new("stallage_entries_handed_in_total", "Entries that Redis lost and a replica supplied again.");
    store_up: IntGauge = IntGauge::new("stallage_store_up", "Whether the ledger store is usable.");
    store_full: IntGauge = IntGauge::new("stallage_store_full", "Whether Redis refuses new calls for lack of memory.");
    store_memory_bytes: IntGauge = IntGauge::new("stallage_store_memory_bytes", "The memory that Redis uses.");
    store_memory_max_bytes: IntGauge =
        IntGauge::new("stallage_store_memory_max_bytes", "Redis's `maxmemory`; 0 if it has none, or does not tell.");
    kept_replies_bytes: IntGauge =
        IntGauge::new("stallage_kept_replies_bytes", "Delivered replies that this replica keeps in the ledger store.");
    replies_dropped: IntCounter =
        IntCounter::new("stallage_replies_dropped_total", "Delivered replies that were dropped early to make room.");
    memory_budget_bytes: IntGauge =
        IntGauge::new("stallage_memory_budget_bytes", "The memory that requests and replies may take on this replica.");
    memory_in_use_bytes: IntGauge = IntGauge::new("stallage_memory_in_use_bytes", "The part of that which is taken.");
    shares_refused: IntCounterVec = IntCounterVec::new(
        Opts::new("stallage_shares_refused_total", "Requests refused because their account had used its fair share."),
        &["limit"],
    );
    database_bytes: IntGauge = IntGauge::new("stallage_database_bytes", "The size of the database.");
    entries_since_checkpoint: IntGauge =
        IntGauge::new("stallage_entries_since_checkpoint", "Archived entries that a rebuild would have to read.");
    database_up: IntGauge = IntGauge::new("stallage_database_up", "Whether the database is usable.");
    rebuilds: IntCounter =
        IntCounter::new("stallage_rebuilds_total", "Times that this replica rebuilt the ledger store from the journal.");
    job_failures: IntCounterVec =
        IntCounterVec::new(Opts::new("stallage_job_failures_total", "Runs of a background job that failed."), &["task"]);
    settlements_unknown: IntGauge =
        IntGauge::new("stallage_settlements_unknown", "Wallet payments whose outcome is unknown.");
    wallet_payments_off: IntGauge =
        IntGauge::new("stallage_wallet_payments_off", "Whether wallets are turned away because no payment could settle.");
    card_events_refused: IntCounter =
        IntCounter::new("stallage_card_events_refused_total", "Genuine Stripe events that the hub could not apply.");
    payouts_unknown: IntGauge = IntGauge::new("stallage_payouts_unknown", "USDC payouts whose outcome is unknown.");
    webhook_failures: IntCounter = IntCounter::new("stallage_webhook_failures_total", "Webhook attempts that failed.");
    wallet_balance_usdc: Gauge = Gauge::new("stallage_wallet_balance_usdc", "The hot wallet's balance.");
    wallet_low: IntGauge =
        IntGauge::new("stallage_wallet_low", "Whether the hot wallet holds less than one day's budget.");
}

/// Only for display: the books never use floats.
pub fn usdc(amount: Amount) -> f64 {
    amount.micros() as f64 / 1e6
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("the metric's name is valid");
    registry.register(Box::new(metric.clone())).expect("the metric's name is unique");
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        let _ = registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()));
        let metrics = Self::registered_in(registry);
        // A series that starts at zero lets `rate()` see its first event.
        for outcome in Code::ALL.iter().map(|code| code.name()).chain(OUTCOMES) {
            metrics.calls.with_label_values(&[outcome]);
        }
        metrics
    }
}

impl Metrics {
    pub fn text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
