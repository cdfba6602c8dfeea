//! A service's stored state, and the rules for changing it: versions, review, secrets and price notice.
//!
//! The price notice protects buyers. A lower price applies at once, but a higher one waits for the notice period. The
//! new manifest goes on sale straight away, and the old price is kept beside it as a [`HeldPrice`], which buyers pay
//! until the notice ends. Renaming a tool, adding a dearer tool on its paths, or deleting the service and listing it
//! again does not shorten the wait.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::credential::{Auth, REDACTED};
use super::manifest::{Manifest, ToolSpec};
use super::pricing::Pricing;
use super::route::Template;
use crate::auth::Vault;
use crate::clock::rfc3339;
use crate::error::{Error, Result};
use crate::ids::{RevisionId, ServiceId};
use crate::json::json_bytes;
use crate::money::Amount;
use crate::usage::Rate;

/// The `tool` of a [`PriceChange`] that is about `autoPay`, which affects every tool. No real tool can have this name.
const AUTO_PAY_CHANGE: &str = "(autoPay)";

/// Everything about a service at one time. Any change makes a new revision with a new id. The ledger store keeps the
/// current id, and checks changes against it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub id: RevisionId,
    pub service: ServiceId,
    pub number: u64,
    pub version: Version,
    /// How many versions the provider has sent. Rejected ones count too, so that no version number is used twice.
    pub versions_sent: u32,
    /// False until a first review has passed.
    pub approved: bool,
    /// A version that waits for review while `version` stays on sale.
    pub proposed: Option<Version>,
    pub rejected_because: Option<String>,
    pub paused: bool,
    pub paused_by_operator: bool,
    /// A deleted service keeps its last prices, so that listing it again does not skip the notice.
    pub deleted: bool,
    pub held_prices: Vec<HeldPrice>,
    /// While a rise in `autoPay` waits: the amount that buyers were shown, and the time in milliseconds when the wait
    /// ends.
    #[serde(default)]
    pub held_auto_pay: Option<(Option<Amount>, i64)>,
    /// What this revision did to prices.
    pub price_changes: Vec<PriceChange>,
    pub signing_generation: u32,
    pub at_ms: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub number: u32,
    /// Its `auth` holds a placeholder for the secret.
    #[serde(deserialize_with = "Manifest::stored")]
    pub manifest: Manifest,
    pub sealed_auth: Option<String>,
}

/// A price that buyers were shown. Until the notice ends, it is charged in place of a higher price for the tool with
/// this name or, if no tool has the name, this route.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldPrice {
    tool: String,
    route: String,
    pricing: Pricing,
    until_ms: i64,
}

/// A held price, once it has been matched to a tool of the version on sale.
#[derive(Clone)]
pub(super) struct EarlierPrice {
    pub pricing: Arc<Pricing>,
    pub until_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PriceChange {
    pub tool: String,
    /// The most that a call cost before.
    pub from: Amount,
    pub to: Amount,
    /// Each rate before, unless the price was flat.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub from_rates: Vec<Rate>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub to_rates: Vec<Rate>,
    pub effective_at: String,
}

impl PriceChange {
    /// Nothing if buyers would see no difference, as when only a pointer was mended.
    fn between(tool: &str, old: &Pricing, new: &Pricing, effective_ms: i64) -> Option<Self> {
        let from_rates = old.rates();
        let to_rates = new.rates();
        let same_price = |(old, new): (&Rate, &Rate)| (old.price, old.per) == (new.price, new.per);
        let is_same = old.ceiling == new.ceiling
            && from_rates.len() == to_rates.len()
            && from_rates.iter().zip(&to_rates).all(same_price)
            && !new.rises_above(old);
        let effective_at = rfc3339(effective_ms);
        (!is_same).then(|| Self {
            tool: tool.into(),
            from: old.ceiling,
            to: new.ceiling,
            from_rates,
            to_rates,
            effective_at,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ServiceState {
    Live,
    Paused,
    InReview,
    Rejected,
    Deleted,
}

impl Version {
    /// Makes a version whose secret is encrypted, with a placeholder left in `manifest`. If the manifest brings no
    /// secret, the one in `previous` is carried over, unless that would send it to a new host.
    pub fn sealed(mut manifest: Manifest, previous: Option<&Self>, id: &ServiceId, vault: &Vault) -> Result<Self> {
        let stored = previous.map(|version| version.open_auth(id, vault)).transpose()?.flatten();
        let sent_secret = manifest.auth.as_ref().and_then(Auth::secret_text).filter(|secret| secret != REDACTED);
        if sent_secret.as_ref().is_some_and(|secret| secret.contains("${") && secret.ends_with('}')) {
            return Err(Error::of_field(
                "auth",
                " still holds a ${VARIABLE}. Put the secret there, or publish with the CLI, which fills it in.",
            ));
        }
        let auth = match (manifest.auth.take(), sent_secret, previous.zip(stored.as_ref())) {
            (Some(auth), ..) if auth.is_empty() => None,
            (Some(auth), Some(_), _) => Some(auth),
            (None, _, None) => None,
            (Some(_), None, None) => return Err(Error::of_field("auth", " needs its secret, since none is stored.")),
            (shape, _, Some((previous, stored))) => {
                if !credential_origins(&manifest).is_subset(&credential_origins(&previous.manifest)) {
                    return Err(Error::of_field(
                        "auth",
                        ": the stored secret does not move to another host. Send the secret again, or `auth: {}` for none.",
                    ));
                }
                Some(shape.unwrap_or_else(|| stored.clone()).with_secret(&stored.secret_text().unwrap_or_default()))
            }
        };
        let sealed_auth = match (&auth, previous) {
            (_, Some(previous)) if auth == stored => previous.sealed_auth.clone(),
            _ => auth.as_ref().map(|auth| vault.seal(id, &json_bytes(auth))),
        };
        manifest.auth = auth.map(|auth| auth.with_secret(REDACTED));
        Ok(Self { number: 0, manifest: manifest.with_model_tools(), sealed_auth })
    }

    pub fn open_auth(&self, id: &ServiceId, vault: &Vault) -> Result<Option<Auth>> {
        let open = |sealed: &String| serde_json::from_slice(&vault.open(id, sealed)?).ok();
        let unreadable = || Error::internal(format_args!("the secret of {id} does not open"));
        self.sealed_auth.as_ref().map(|sealed| open(sealed).ok_or_else(unreadable)).transpose()
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.manifest == other.manifest && self.sealed_auth == other.sealed_auth
    }
}

fn origins(manifest: &Manifest, wanted: impl Fn(&url::Url) -> bool) -> BTreeSet<String> {
    manifest.urls().filter(wanted).map(|url| url.origin().ascii_serialization()).collect()
}

fn credential_origins(manifest: &Manifest) -> BTreeSet<String> {
    origins(manifest, |url| manifest.sends_credential_to(url))
}

/// A tool's method and path, such as `GET /forecast/{}`. It identifies the tool when its name changes.
fn route_of(manifest: &Manifest, tool: &ToolSpec) -> String {
    let path = tool.upstream_name.as_ref().map_or_else(|| tool.path(), |name| format!("/{name}"));
    // Placeholders are blanked, so that renaming one does not make a new route.
    let unnamed: Vec<_> = path.split('{').map(|piece| piece.split_once('}').map_or(piece, |(_, rest)| rest)).collect();
    format!("{} {}", tool.method(manifest.kind), unnamed.join("{}").to_ascii_lowercase())
}

/// For each tool name and each route, the indexes in `manifest.tools` of the tools that have it.
fn indexes_by_name_and_route(manifest: &Manifest) -> HashMap<String, Vec<usize>> {
    let mut indexes: HashMap<_, Vec<_>> = HashMap::new();
    for (index, tool) in manifest.tools.iter().enumerate() {
        indexes.entry(tool.name.clone()).or_default().push(index);
        indexes.entry(route_of(manifest, tool)).or_default().push(index);
    }
    indexes
}

/// A tool of the old manifest, whose paths a new tool may take over.
struct OldTool {
    template: Template,
    pricing: Pricing,
    /// The new manifest has no tool with both its name and its route.
    is_gone: bool,
}

/// Finds the tools of `new` that are new or have moved, and that take over paths which a cheaper tool served in `old`.
/// For example, a dear `/forecast/oslo` takes one path from a cheap `/forecast/{city}`. Each comes with the lowest of
/// the prices that it displaces.
fn dearer_newcomers<'a>(old: &Manifest, new: &'a Manifest) -> Vec<(&'a ToolSpec, Pricing)> {
    let named_routes = |manifest: &Manifest| -> HashSet<_> {
        manifest.tools.iter().map(|tool| (tool.name.clone(), route_of(manifest, tool))).collect()
    };
    let before = named_routes(old);
    let after = named_routes(new);
    // Two tools can share a path only if they have the same method and the same number of segments.
    let mut old_by_shape: HashMap<(String, usize), Vec<OldTool>> = HashMap::new();
    for tool in &old.tools {
        let template = template_of(tool);
        let is_gone = !after.contains(&(tool.name.clone(), route_of(old, tool)));
        let shape = (tool.method(old.kind), template.segments.len());
        old_by_shape.entry(shape).or_default().push(OldTool { template, pricing: old.pricing_of(tool), is_gone });
    }
    let mut newcomers = Vec::new();
    for tool in &new.tools {
        // Models share their paths, but a request reaches only the one that it names.
        let is_another_model = tool.model.is_some() && !old.models.is_empty();
        if is_another_model || before.contains(&(tool.name.clone(), route_of(new, tool))) {
            continue;
        }
        let template = template_of(tool);
        let pricing = new.pricing_of(tool);
        let Some(rivals) = old_by_shape.get(&(tool.method(new.kind), template.segments.len())) else { continue };
        let displaced = rivals.iter().filter(|rival| {
            pricing.rises_above(&rival.pricing)
                && (rival.template.covers(&template) || rival.is_gone && template.covers(&rival.template))
        });
        if let Some(cheapest) = displaced.min_by_key(|rival| rival.pricing.ceiling) {
            newcomers.push((tool, cheapest.pricing.clone()));
        }
    }
    newcomers
}

fn template_of(tool: &ToolSpec) -> Template {
    Template::parse(&tool.path()).unwrap_or_default()
}

impl Revision {
    pub fn is_published(&self) -> bool {
        self.approved && !self.deleted
    }

    pub fn is_paused(&self) -> bool {
        self.paused || self.paused_by_operator
    }

    pub fn state(&self) -> ServiceState {
        match self {
            Self { deleted: true, .. } => ServiceState::Deleted,
            Self { approved: false, proposed: None, .. } => ServiceState::Rejected,
            Self { approved: false, .. } => ServiceState::InReview,
            _ if self.is_paused() => ServiceState::Paused,
            _ => ServiceState::Live,
        }
    }

    /// What the hub's wallet may pay the provider now. Buyers pay that too, so a rise waits for the notice.
    pub fn auto_pay(&self, now_ms: i64) -> Option<Amount> {
        let declared = self.version.manifest.auto_pay;
        match self.held_auto_pay {
            Some((held, until_ms)) if until_ms > now_ms => held.min(declared),
            _ => declared,
        }
    }

    /// The version that the provider last sent.
    pub fn latest(&self) -> &Version {
        self.proposed.as_ref().unwrap_or(&self.version)
    }

    /// Takes a new version from the provider, and either puts it on sale or keeps it for review. Returns false if it is
    /// the same as the last one, and so changes nothing.
    ///
    /// Only a first listing, or a change of host, price or `autoPay`, is ever reviewed: always if the version has
    /// `autoPay`, and otherwise only under `review_all`.
    pub fn submit(&mut self, mut version: Version, review_all: bool, notice_ms: i64, now_ms: i64) -> bool {
        let is_current = !self.deleted && self.state() != ServiceState::Rejected && self.number > 0;
        if is_current && version.is_same_as(self.latest()) {
            return false;
        }
        self.versions_sent += 1;
        version.number = self.versions_sent;
        let old = &self.version.manifest;
        let new = &version.manifest;
        let prices = |manifest: &Manifest| -> Vec<_> {
            manifest.tools.iter().map(|tool| (tool.name.clone(), manifest.pricing_of(tool))).collect()
        };
        let is_reviewable = !self.is_published()
            || origins(old, |_| true) != origins(new, |_| true)
            || prices(old) != prices(new)
            || old.auto_pay != new.auto_pay;
        self.rejected_because = None;
        if is_reviewable && (review_all || new.auto_pay.is_some()) {
            if self.number == 0 {
                self.version = version.clone();
            }
            self.approved = self.is_published();
            self.proposed = Some(version);
            self.deleted = false;
        } else {
            self.adopt(version, notice_ms, now_ms);
        }
        true
    }

    /// Puts a version on sale, and holds each price that it raises for `notice_ms`. That is zero if no other account
    /// has bought the service.
    pub fn adopt(&mut self, version: Version, notice_ms: i64, now_ms: i64) {
        let new = &version.manifest;
        let successors = indexes_by_name_and_route(new);
        self.hold_auto_pay(new, notice_ms, now_ms);
        self.held_prices.retain(|held| held.until_ms > now_ms);
        self.hold_prices_of_old_tools(new, &successors, notice_ms, now_ms);
        if notice_ms > 0 {
            self.hold_prices_for_newcomers(new, &successors, now_ms + notice_ms);
        }
        self.version = version;
        self.proposed = None;
        self.approved = true;
        self.deleted = false;
    }

    /// Makes a new or higher `autoPay` wait for the notice.
    fn hold_auto_pay(&mut self, new: &Manifest, notice_ms: i64, now_ms: i64) {
        let old = &self.version.manifest;
        if new.auto_pay <= old.auto_pay {
            return;
        }
        if notice_ms > 0 {
            let until_ms = now_ms + notice_ms;
            self.price_changes.push(PriceChange {
                tool: AUTO_PAY_CHANGE.into(),
                from: old.auto_pay.unwrap_or_default(),
                to: new.auto_pay.unwrap_or_default(),
                from_rates: Vec::new(),
                to_rates: Vec::new(),
                effective_at: rfc3339(until_ms),
            });
            self.held_auto_pay = Some((self.auto_pay(now_ms), until_ms));
        } else {
            self.held_auto_pay = None;
        }
    }

    /// Compares each tool on sale with its successor in `new`, which has its name or else its route. Records every
    /// change of price, and holds the old price if it rises. The price of a tool that is removed is held too, in
    /// case the tool comes back dearer.
    fn hold_prices_of_old_tools(
        &mut self,
        new: &Manifest,
        successors: &HashMap<String, Vec<usize>>,
        notice_ms: i64,
        now_ms: i64,
    ) {
        let old = &self.version.manifest;
        for tool in &old.tools {
            let pricing = old.pricing_of(tool);
            let route = route_of(old, tool);
            let successor = successors.get(&tool.name).or_else(|| successors.get(&route));
            let next = successor.map(|indexes| new.pricing_of(&new.tools[indexes[0]]));
            let is_held = notice_ms > 0 && next.as_ref().is_none_or(|next| next.rises_above(&pricing));
            let effective_ms = if is_held { now_ms + notice_ms } else { now_ms };
            let change = next.and_then(|next| PriceChange::between(&tool.name, &pricing, &next, effective_ms));
            self.price_changes.extend(change);
            if is_held {
                self.held_prices.push(HeldPrice { tool: tool.name.clone(), route, pricing, until_ms: effective_ms });
            }
        }
    }

    /// Holds a new tool at the price of the cheaper tool whose paths it takes over.
    fn hold_prices_for_newcomers(&mut self, new: &Manifest, successors: &HashMap<String, Vec<usize>>, until_ms: i64) {
        let old = &self.version.manifest;
        // A tool that only moved, or was only renamed, has had its change recorded under its old name already.
        let announced: HashSet<_> =
            self.held_prices.iter().filter(|held| held.until_ms == until_ms).map(|held| held.tool.clone()).collect();
        let removed_tools = old.tools.iter().filter(|tool| !successors.contains_key(&tool.name));
        let vacated_routes: HashSet<_> = removed_tools.map(|tool| route_of(old, tool)).collect();
        for (tool, pricing) in dearer_newcomers(old, new) {
            let route = route_of(new, tool);
            if !announced.contains(&tool.name) && !vacated_routes.contains(&route) {
                self.price_changes.extend(PriceChange::between(&tool.name, &pricing, &new.pricing_of(tool), until_ms));
            }
            self.held_prices.push(HeldPrice { tool: tool.name.clone(), route, pricing, until_ms });
        }
    }

    /// For each tool, in the manifest's order, the held prices that are lower than its declared one, oldest first.
    pub(super) fn earlier_prices(&self) -> Vec<Vec<EarlierPrice>> {
        let manifest = &self.version.manifest;
        let mut earlier = vec![Vec::new(); manifest.tools.len()];
        if self.held_prices.is_empty() {
            return earlier;
        }
        let indexes = indexes_by_name_and_route(manifest);
        for held in &self.held_prices {
            for index in indexes.get(&held.tool).or_else(|| indexes.get(&held.route)).into_iter().flatten() {
                let declared = manifest.pricing_of(&manifest.tools[*index]);
                if declared.rises_above(&held.pricing) {
                    let pricing = held.pricing.with_places_of(&declared).into();
                    earlier[*index].push(EarlierPrice { pricing, until_ms: held.until_ms });
                }
            }
        }
        earlier
    }
}
