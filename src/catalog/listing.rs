//! A service as calls see it: one revision, with its tools compiled and its credential decrypted.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde_json::Value;
use url::Url;

use super::checker::Checker;
use super::credential::{Auth, Credential, Redactor};
use super::manifest::{Manifest, ToolSpec, Visibility};
use super::meter::Meter;
use super::pricing::Pricing;
use super::reading::Plan;
use super::revision::{EarlierPrice, Revision};
use super::route::{Fit, Template};
use super::shape::Shape;
use super::terms::Terms;
use crate::auth::Vault;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::ids::{Account, ServiceId};

pub struct Listing {
    pub revision: Revision,
    pub provider: Account,
    pub tools: Vec<Tool>,
    pub credential: Option<Credential>,
    pub redactor: Redactor,
    pub fixed_headers: HeaderMap,
    /// The headers that carry arguments, in lower case.
    pub argument_headers: HashSet<String>,
    /// The provider's key for checking that a request came from the hub.
    pub signing_secret: String,
    pub stats: Arc<Stats>,
    by_name: HashMap<String, usize>,
    /// The indexes of the tools, grouped by the number of segments in their paths.
    by_length: HashMap<usize, Vec<usize>>,
}

pub struct Tool {
    /// The tool's index, both in the listing's `tools` and in the manifest's.
    pub place: usize,
    pub method: Method,
    pub template: Template,
    pub base: Url,
    pub gets_credential: bool,
    declared: Arc<Pricing>,
    /// Lower prices that still apply during a price notice, oldest first.
    earlier: Vec<EarlierPrice>,
    /// Compiled on first use: most tools of a large catalog are never called.
    checker: OnceLock<Result<Box<Checker>, String>>,
    schema: OnceLock<Box<Schema>>,
    /// How replies are read under the declared price.
    plan: OnceLock<Arc<Plan>>,
}

struct Schema {
    /// With its alternatives flattened into properties.
    plain: Value,
    has_constant: bool,
}

impl Listing {
    pub fn new(revision: Revision, vault: &Vault) -> Result<Self> {
        let manifest = &revision.version.manifest;
        let id = &revision.service;
        let auth = revision.version.open_auth(id, vault)?.unwrap_or_else(Auth::default);
        let compile = |(place, spec): (usize, &ToolSpec)| {
            let base = Url::parse(spec.url.as_ref().unwrap_or(&manifest.url)).ok()?;
            Some(Tool {
                place,
                method: spec.method(manifest.kind).parse().ok()?,
                template: Template::parse(&spec.path()).ok()?,
                gets_credential: spec.url.is_none() || manifest.sends_credential_to(&base),
                base,
                declared: manifest.pricing_of(spec).into(),
                earlier: Vec::new(),
                checker: OnceLock::new(),
                schema: OnceLock::new(),
                plan: OnceLock::new(),
            })
        };
        let tools: Option<Vec<_>> = manifest.tools.iter().enumerate().map(compile).collect();
        let mut tools = tools.ok_or_else(|| {
            Error::of_field("url", " is not a URL. If it holds a ${VARIABLE}, publish with the CLI, which fills it in.")
        })?;
        let mut by_length: HashMap<usize, Vec<usize>> = HashMap::default();
        for (tool, earlier) in tools.iter_mut().zip(revision.earlier_prices()) {
            tool.earlier = earlier;
            by_length.entry(tool.template.segments.len()).or_default().push(tool.place);
        }
        let header = |(name, value): (&String, &String)| {
            Some((name.parse::<HeaderName>().ok()?, value.parse::<HeaderValue>().ok()?))
        };
        let signing_key: Digest = vault.derive(&["request signing", id, &revision.signing_generation.to_string()]);
        Ok(Self {
            provider: id.account(),
            tools,
            credential: auth.credential(),
            redactor: Redactor::of(&auth),
            fixed_headers: manifest.headers.iter().filter_map(header).collect(),
            argument_headers: manifest
                .tools
                .iter()
                .flat_map(ToolSpec::argument_headers)
                .map(str::to_ascii_lowercase)
                .collect(),
            signing_secret: format!("sig_{}", &signing_key.hex()[..48]),
            stats: Arc::default(),
            by_name: manifest.tools.iter().enumerate().map(|(place, spec)| (spec.name.clone(), place)).collect(),
            by_length,
            revision,
        })
    }

    pub fn id(&self) -> &ServiceId {
        &self.revision.service
    }

    pub fn manifest(&self) -> &Manifest {
        &self.revision.version.manifest
    }

    pub fn spec(&self, tool: &Tool) -> &ToolSpec {
        &self.manifest().tools[tool.place]
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.by_name.get(name).map(|place| &self.tools[*place])
    }

    pub fn is_visible_to(&self, account: Option<&Account>) -> bool {
        let manifest = self.manifest();
        let named = |account: &Account| *account == self.provider || manifest.accounts.contains(account);
        self.revision.is_published() && (manifest.visibility == Visibility::Public || account.is_some_and(named))
    }

    pub fn is_on_sale_to(&self, account: Option<&Account>) -> bool {
        self.is_visible_to(account) && !self.revision.is_paused()
    }

    /// The tool whose path fits a request most closely. If several fit equally well, the most expensive one is chosen,
    /// so that no path can be bought for less than its price.
    pub fn route(&self, method: &Method, segments: &[&str], query: &[(String, String)]) -> Option<(&Tool, Fit)> {
        let candidates = self.by_length.get(&segments.len())?.iter().rev().map(|place| &self.tools[*place]);
        candidates
            .filter(|tool| tool.method == *method)
            .filter_map(|tool| Some((tool, tool.template.fit(segments, query)?)))
            .max_by_key(|(tool, fit)| (*fit, tool.declared.ceiling))
    }

    /// The other tools that fit a request as well as `tool` does, the most expensive first.
    pub fn twins(&self, tool: &Tool, fit: Fit, segments: &[&str], query: &[(String, String)]) -> Vec<&Tool> {
        let candidates = self.by_length.get(&segments.len()).into_iter().flatten().map(|place| &self.tools[*place]);
        let is_twin = |other: &&Tool| {
            other.place != tool.place && other.method == tool.method && other.template.fit(segments, query) == Some(fit)
        };
        let mut twins: Vec<_> = candidates.filter(is_twin).collect();
        twins.sort_by_key(|twin| std::cmp::Reverse(twin.declared.ceiling));
        twins
    }

    pub fn check_arguments(&self, tool: &Tool, arguments: &Value, steps_max: u64) -> Result<()> {
        let spec = self.spec(tool);
        let checker = tool.checker.get_or_init(|| spec.input.compile().map(Box::new));
        checker.as_ref().map_err(Error::internal)?.check(arguments, &spec.name, steps_max)
    }

    fn schema<'a>(&self, tool: &'a Tool) -> &'a Schema {
        tool.schema.get_or_init(|| {
            let plain = self.spec(tool).input.plain().into();
            let is_pinned =
                |shape: Shape<'_>| shape.is_constant() || shape.properties().any(|(_, it)| it.is_constant());
            let has_constant = Shape::of(&plain).properties().any(|(_, shape)| is_pinned(shape));
            Box::new(Schema { plain, has_constant })
        })
    }

    pub(super) fn shape<'a>(&self, tool: &'a Tool) -> Shape<'a> {
        Shape::of(&self.schema(tool).plain)
    }

    pub fn declares(&self, tool: &Tool, argument: &str) -> bool {
        self.shape(tool).property(argument).is_some()
    }

    /// Whether the tool allows just one value for some argument.
    pub(super) fn pins_a_field(&self, tool: &Tool) -> bool {
        !self.spec(tool).fixed.is_empty() || self.schema(tool).has_constant
    }

    /// Whether a buyer could gain if the provider read other arguments than the hub did.
    pub(super) fn bills_by_arguments(&self, tool: &Tool) -> bool {
        let mut pricings = tool.earlier.iter().map(|held| &held.pricing).chain([&tool.declared]);
        self.pins_a_field(tool) || pricings.any(|pricing| pricing.arguments().next().is_some())
    }

    /// What to look for in the reply to a request with these terms.
    pub fn plan(&self, tool: &Tool, terms: &Terms) -> Arc<Plan> {
        let rules = self.manifest().error_rules(self.spec(tool));
        let make = || Arc::new(Plan::new(terms.pricing.meters.iter().map(Meter::places), rules));
        match terms.model {
            Some(call) => call.api.plan(),
            None if Arc::ptr_eq(&terms.pricing, &tool.declared) => tool.plan.get_or_init(make).clone(),
            None => make(),
        }
    }
}

impl Tool {
    /// The earlier price that applies now, if a notice is still running.
    fn held_price(&self, now_ms: i64) -> Option<&EarlierPrice> {
        let running = self.earlier.iter().filter(|held| held.until_ms > now_ms);
        // Start from the oldest. A later price replaces it only if no call could cost more under the later one.
        running.reduce(|chosen, later| if later.pricing.rises_above(&chosen.pricing) { chosen } else { later })
    }

    /// What a call costs now, which during a notice period is less than the manifest says.
    pub fn pricing(&self, now_ms: i64) -> &Arc<Pricing> {
        self.held_price(now_ms).map_or(&self.declared, |held| &held.pricing)
    }

    pub fn held_until_ms(&self, now_ms: i64) -> Option<i64> {
        self.held_price(now_ms).map(|held| held.until_ms)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub succeeded: u64,
    pub failed: u64,
    /// Summed over the calls that succeeded.
    pub latency_ms: u64,
}

/// [`Counts`] that several threads can update.
#[derive(Default)]
struct AtomicCounts {
    succeeded: AtomicU64,
    failed: AtomicU64,
    latency_ms: AtomicU64,
}

impl AtomicCounts {
    fn load(&self) -> Counts {
        Counts {
            succeeded: self.succeeded.load(Relaxed),
            failed: self.failed.load(Relaxed),
            latency_ms: self.latency_ms.load(Relaxed),
        }
    }

    fn store(&self, counts: Counts) {
        self.succeeded.store(counts.succeeded, Relaxed);
        self.failed.store(counts.failed, Relaxed);
        self.latency_ms.store(counts.latency_ms, Relaxed);
    }

    fn add(&self, counts: Counts) {
        self.succeeded.fetch_add(counts.succeeded, Relaxed);
        self.failed.fetch_add(counts.failed, Relaxed);
        self.latency_ms.fetch_add(counts.latency_ms, Relaxed);
    }
}

/// A service's measured calls.
#[derive(Default)]
pub struct Stats {
    /// The calls of all replicas as last read from the database, plus those that this replica has saved since.
    shared: AtomicCounts,
    /// This replica's calls that are not in the database yet.
    unsaved: AtomicCounts,
}

impl Stats {
    pub fn record(&self, counts: Counts) {
        self.unsaved.add(counts);
    }

    pub fn has_unsaved(&self) -> bool {
        self.unsaved.load() != Counts::default()
    }

    /// Returns the counts for the caller to save. They move to `shared`, so the totals stay the same.
    pub fn take_unsaved(&self) -> Counts {
        let transfer = |unsaved: &AtomicU64, shared: &AtomicU64| {
            let count = unsaved.swap(0, Relaxed);
            shared.fetch_add(count, Relaxed);
            count
        };
        Counts {
            succeeded: transfer(&self.unsaved.succeeded, &self.shared.succeeded),
            failed: transfer(&self.unsaved.failed, &self.shared.failed),
            latency_ms: transfer(&self.unsaved.latency_ms, &self.shared.latency_ms),
        }
    }

    pub fn set_shared(&self, counts: Counts) {
        self.shared.store(counts);
    }

    pub fn counts(&self) -> Counts {
        let shared = self.shared.load();
        let unsaved = self.unsaved.load();
        Counts {
            succeeded: shared.succeeded + unsaved.succeeded,
            failed: shared.failed + unsaved.failed,
            latency_ms: shared.latency_ms + unsaved.latency_ms,
        }
    }
}

impl Counts {
    pub fn success_rate(self) -> Option<f64> {
        let calls = self.succeeded + self.failed;
        (calls > 0).then(|| (self.succeeded * 1000 / calls) as f64 / 1000.0)
    }

    pub fn mean_latency_ms(self) -> Option<u64> {
        self.latency_ms.checked_div(self.succeeded)
    }
}

#[cfg(test)]
mod tests {
    use super::{Counts, Stats};

    #[test]
    fn saving_counts_leaves_the_totals_unchanged() {
        let stats = Stats::default();
        stats.set_shared(Counts { succeeded: 10, failed: 20, latency_ms: 30 });
        let recorded = Counts { succeeded: 1, failed: 2, latency_ms: 3 };
        stats.record(recorded);
        assert!(stats.has_unsaved());
        assert_eq!(stats.take_unsaved(), recorded);
        assert!(!stats.has_unsaved());
        assert_eq!(stats.counts(), Counts { succeeded: 11, failed: 22, latency_ms: 33 });
    }
}
