//! Statements for a buyer, a provider or the operator, over any period.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::may::Read;
use super::{AsMemberOrOperator, AsOperator, Caller, accounts};
use crate::clock::{self, DAY_MS, rfc3339};
use crate::database::columns::kind;
use crate::database::scope::{Grouping, Scope, Total};
use crate::error::{Error, Result};
use crate::ids::TokenId;
use crate::ledger::token::Labels;
use crate::money::Amount;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Party {
    Buyer,
    Provider,
    Operator,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GroupBy {
    Day,
    Service,
    Token,
    Label,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Csv,
    Jsonl,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StatementQuery {
    /// `buyer` for an account and `operator` for the admin key, unless set.
    pub party: Option<Party>,
    /// For the operator: whose statement.
    pub account: Option<String>,
    /// Such as `2027-01`. The current month unless this, `from` or `to` is set.
    pub month: Option<String>,
    /// A date or an RFC 3339 time.
    pub from: Option<String>,
    /// Exclusive.
    pub to: Option<String>,
    pub group_by: Option<GroupBy>,
    /// With `groupBy=label`: group by this one label's values.
    pub label: Option<String>,
    /// For an export.
    pub format: Option<Format>,
    /// For an export: stop at the `throughSeq` of a signed statement.
    pub through_seq: Option<i64>,
}

#[derive(Clone, Copy)]
pub struct Period {
    pub from_ms: i64,
    pub to_ms: i64,
}

/// For a buyer, and over all buyers for the operator: `opening + deposits - charges + refunds = closing`.
/// For a provider: `opening + earnings - refunds - payouts = closing`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub calls: i64,
    /// Net of `withdrawals`, `chargebacks` and `corrections`.
    pub deposits: Amount,
    pub withdrawals: Amount,
    pub chargebacks: Amount,
    /// Taken back by the operator.
    pub corrections: Amount,
    pub charges: Amount,
    /// For a provider, only its own part of them.
    pub refunds: Amount,
    /// The operator's part of the charges, net of refunds. Zero for a buyer, as are `earnings` and `payouts`.
    pub fees: Amount,
    /// The providers' part of the charges.
    pub earnings: Amount,
    pub payouts: Amount,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    pub party: Party,
    pub account: Option<String>,
    pub from: String,
    pub to: String,
    pub opening: Amount,
    #[serde(flatten)]
    pub figures: Figures,
    pub closing: Amount,
    pub groups: Vec<Group>,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    /// The day, service id, token id or label.
    pub key: String,
    pub calls: i64,
    pub charges: Amount,
    pub refunds: Amount,
    pub earnings: Amount,
    /// For a token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_id: Option<TokenId>,
    /// The charges of the token and all below it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch_charges: Option<Amount>,
}

impl Party {
    /// Whose entries the caller is asking about.
    pub(super) async fn scope<P>(
        caller: &AsMemberOrOperator<P>,
        party: Option<Self>,
        account: Option<String>,
    ) -> Result<(Self, Scope)> {
        if party == Some(Self::Operator) || account.as_deref().is_some_and(|named| !caller.reaches(&named.into())) {
            caller.grant::<AsOperator>()?;
        }
        if let Some(named) = &account {
            accounts::record(caller, named).await?;
        }
        let account = caller.account.as_ref().map(ToString::to_string).or(account);
        Ok(match (party, account) {
            (Some(Self::Provider), Some(account)) => {
                (Self::Provider, Scope { provider: Some(account), ..Scope::default() })
            }
            (Some(Self::Buyer) | None, Some(account)) => {
                (Self::Buyer, Scope { buyer: Some(account), ..Scope::default() })
            }
            (Some(Self::Operator) | None, None) => (Self::Operator, Scope::default()),
            _ => {
                return Err(Error::invalid(
                    "Give `account` with the party `buyer` or `provider`, and not with `operator`.",
                ));
            }
        })
    }
}

impl Period {
    pub(super) fn all_time() -> Self {
        let Scope { from_ms, to_ms, .. } = Scope::default();
        Self { from_ms, to_ms }
    }

    fn month_of(at_ms: i64) -> Self {
        let month = clock::month_number(at_ms);
        Self { from_ms: clock::month_start_ms(month), to_ms: clock::month_start_ms(month + 1) }
    }

    /// An end that is not given is that of `default`.
    pub(super) fn between(from: Option<&str>, to: Option<&str>, default: Self) -> Result<Self> {
        let read = |field: &str, text: Option<&str>, default_ms| match text {
            None => Ok(default_ms),
            Some(text) => clock::parse(text).map(|at_ms| at_ms.clamp(0, Scope::default().to_ms)).ok_or_else(|| {
                Error::of_field(
                    field,
                    " must be a date such as 2027-01-31, or a time such as 2027-01-31T12:00:00Z.".to_string(),
                )
            }),
        };
        let period = Self { from_ms: read("from", from, default.from_ms)?, to_ms: read("to", to, default.to_ms)? };
        (period.from_ms <= period.to_ms).then_some(period).ok_or_else(|| Error::of_field("from", " is after `to`."))
    }
}

impl StatementQuery {
    pub(super) async fn scope<P>(&self, caller: &AsMemberOrOperator<P>) -> Result<(Party, Scope)> {
        let (party, scope) = Party::scope(caller, self.party, self.account.clone()).await?;
        let defaults = match (&self.month, self.from.is_some() || self.to.is_some()) {
            (None, false) => Period::month_of(caller.now_ms()),
            (None, true) => Period::all_time(),
            (Some(month), false) => {
                let start_ms =
                    clock::parse(&format!("{month}-01")).filter(|start_ms| (0..scope.to_ms).contains(start_ms));
                Period::month_of(start_ms.ok_or_else(|| Error::of_field("month", " must be written as 2027-01."))?)
            }
            (Some(_), true) => return Err(Error::invalid("Give either `month`, or `from` and `to`.")),
        };
        let Period { from_ms, to_ms } = Period::between(self.from.as_deref(), self.to.as_deref(), defaults)?;
        Ok((party, Scope { from_ms, to_ms, ..scope }))
    }
}

impl Figures {
    pub(super) fn add(&mut self, party: Party, total: &Total) {
        let Total { amount, fee, cost, .. } = *total;
        if total.is_charge() {
            self.calls += total.entries;
            self.charges += amount;
            self.fees += fee;
            self.earnings += amount - fee - cost;
        }
        match total.kind.as_str() {
            kind::DEPOSIT | kind::WALLET_CHARGE if party != Party::Provider => self.deposits += amount,
            kind::WITHDRAWAL => self.withdrawals += amount,
            kind::CHARGEBACK => self.chargebacks += amount,
            kind::CORRECTION => self.corrections += amount,
            kind::REFUND => {
                self.refunds += if party == Party::Provider { amount - fee } else { amount };
                self.fees = self.fees - fee;
            }
            kind::PAYOUT => self.payouts += amount,
            _ => {}
        }
        if [kind::WITHDRAWAL, kind::CHARGEBACK, kind::CORRECTION].contains(&total.kind.as_str()) {
            self.deposits = self.deposits - amount;
        }
        if party == Party::Buyer {
            // Who got which part of a charge is not the buyer's money.
            self.fees = Amount::ZERO;
            self.earnings = Amount::ZERO;
        }
    }

    pub(super) async fn of(caller: &Caller, party: Party, scope: &Scope) -> Result<Self> {
        let mut figures = Self::default();
        caller
            .report(caller.database().totals(scope, Grouping::Whole))
            .await?
            .iter()
            .for_each(|total| figures.add(party, total));
        Ok(figures)
    }

    fn movement(&self, party: Party) -> Amount {
        match party {
            Party::Provider => self.earnings - self.refunds - self.payouts,
            _ => self.deposits - self.charges + self.refunds,
        }
    }
}

pub(super) async fn assemble(
    caller: &Caller,
    party: Party,
    scope: &Scope,
    figures: Figures,
    groups: Vec<Group>,
) -> Result<Statement> {
    let opening =
        Figures::of(caller, party, &Scope { from_ms: 0, to_ms: scope.from_ms, ..scope.clone() }).await?.movement(party);
    let account = scope.buyer.clone().or(scope.provider.clone());
    let closing = opening + figures.movement(party);
    Ok(Statement {
        party,
        account,
        from: rfc3339(scope.from_ms),
        to: rfc3339(scope.to_ms),
        opening,
        figures,
        closing,
        groups,
    })
}

pub async fn statement(caller: &AsMemberOrOperator<Read>, query: StatementQuery) -> Result<Statement> {
    let (party, scope) = query.scope(caller).await?;
    let grouping = match query.group_by {
        Some(GroupBy::Token | GroupBy::Label) if party == Party::Provider => {
            return Err(Error::of_field(
                "groupBy",
                ": tokens and labels are the buyer's. A provider groups by `day` or `service`.",
            ));
        }
        Some(GroupBy::Day) => Grouping::Day,
        Some(GroupBy::Service) => Grouping::Service,
        Some(GroupBy::Token) => Grouping::Token,
        Some(GroupBy::Label) => Grouping::Labels,
        None => Grouping::Whole,
    };
    caller.books().flush().await?;
    let mut figures = Figures::default();
    let mut by_key = BTreeMap::<String, Figures>::new();
    for total in caller.report(caller.database().totals(&scope, grouping)).await? {
        figures.add(party, &total);
        if grouping != Grouping::Whole && (total.is_charge() || total.kind == kind::REFUND) {
            by_key.entry(group_key(&total.group, grouping, query.label.as_ref())).or_default().add(party, &total);
        }
    }
    let group = |(key, Figures { calls, charges, refunds, earnings, .. })| Group {
        key,
        calls,
        charges,
        refunds,
        earnings,
        ..Group::default()
    };
    let mut groups: Vec<_> = by_key.into_iter().map(group).collect();
    if grouping == Grouping::Token {
        groups = as_tree(caller, groups).await?;
    }
    assemble(caller, party, &scope, figures, groups).await
}

fn group_key(stored: &str, grouping: Grouping, label: Option<&String>) -> String {
    let labels = || serde_json::from_str::<Labels>(stored).unwrap_or_default();
    match (grouping, label) {
        (Grouping::Day, _) => clock::date(stored.parse::<i64>().unwrap_or(0) * DAY_MS),
        (Grouping::Labels, Some(label)) => labels().remove(label).unwrap_or_default(),
        (Grouping::Labels, None) => {
            labels().iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", ")
        }
        _ => stored.into(),
    }
}

/// Adds ancestors that spent nothing themselves, sums each branch, and puts every token after its parent.
async fn as_tree(caller: &Caller, groups: Vec<Group>) -> Result<Vec<Group>> {
    let tokens = caller
        .books()
        .tokens_with_ancestors(&groups.iter().map(|group| group.key.as_str().into()).collect::<Vec<_>>())
        .await?;
    let mut tree: BTreeMap<Vec<&TokenId>, Group> = BTreeMap::new();
    for group in groups {
        let token = tokens.get(group.key.as_str());
        let path: Vec<_> = token.iter().flat_map(|token| token.ancestors.iter().rev().chain([&token.id])).collect();
        for depth in 1..=path.len() {
            let node = tree.entry(path[..depth].to_vec()).or_default();
            node.key = path[depth - 1].to_string();
            node.name = tokens.get(path[depth - 1]).map(|token| token.name.clone());
            node.parent_id = depth.checked_sub(2).map(|parent| path[parent].clone());
            *node.branch_charges.get_or_insert_default() += group.charges;
        }
        let node = tree.entry(path).or_default();
        node.calls = group.calls;
        node.charges = group.charges;
        node.refunds = group.refunds;
        node.earnings = group.earnings;
    }
    Ok(tree.into_values().collect())
}
