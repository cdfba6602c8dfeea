//! Finds the events in the archived journal, and queues them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use crate::books::Books;
use crate::books::events::WebhookEvent;
use crate::database::Filter;
use crate::database::columns::kind;
use crate::database::meta::Meta;
use crate::database::scope::{Grouping, Scope, Span};
use crate::database::tables::Webhook;
use crate::error::Result;
use crate::ids::{Account, RevisionId, ServiceId, TokenId};
use crate::ledger::allowance::Cap;
use crate::ledger::counter::Counter;
use crate::ledger::token::{Token, TokenState};
use crate::ledger::{Entry, Event};

const THRESHOLDS_PERCENT: [u64; 3] = [50, 80, 100];
const ENTRIES_PER_ROUND: i64 = 100_000;

pub struct Announcer {
    pub books: Arc<Books>,
}

impl Announcer {
    pub async fn follow_journal(&mut self) -> Result<()> {
        let database = &self.books.database;
        let seen: i64 = database.meta(Meta::WebhookCursor).await?.and_then(|seq| seq.parse().ok()).unwrap_or(0);
        let span = Span { first_seq: seen + 1, last_seq: self.books.archived_seq().min(seen + ENTRIES_PER_ROUND) };
        if span.last_seq <= seen {
            return Ok(());
        }
        if database.newest(&Filter::<Webhook>::all()).await?.is_some() {
            for archived in database.entries_other_than_charges(span).await? {
                self.announce(&archived.entry).await?;
            }
            let spenders = database.watched_spenders(span).await?;
            for (buyer, token) in &spenders {
                self.check_budgets(buyer, token).await?;
            }
            for buyer in spenders.iter().map(|(buyer, _)| buyer).collect::<BTreeSet<_>>() {
                self.check_balance(buyer).await?;
            }
        }
        Ok(database.set_meta(Meta::WebhookCursor, &span.last_seq.to_string()).await?)
    }

    /// Queues an entry's event for the account's webhooks that existed by then.
    async fn queue(&self, account: &Account, entry: &Entry, event: WebhookEvent) -> Result<()> {
        let mut webhooks = self.books.webhooks_of(account).await?;
        webhooks.retain(|webhook| webhook.created_at_ms <= entry.at_ms);
        self.books.queue_event(&webhooks, event).await
    }

    async fn announce(&self, entry: &Entry) -> Result<()> {
        match &entry.event {
            Event::Token { token, .. } if token.state == TokenState::Paused && token.braked_at_ms.is_some() => {
                let data = json!({ "tokenId": token.id, "name": token.name, "reason": token.paused_because });
                let cause = format!("{} {:?}", token.id, token.braked_at_ms);
                self.queue(&token.account, entry, WebhookEvent { name: "token.braked", cause, data }).await
            }
            Event::Payout(payout) | Event::PayoutReopened(payout) => {
                let data = json!({ "payoutId": payout.id, "state": payout.state, "amount": payout.amount, "reference": payout.reference });
                self.queue(
                    &payout.account,
                    entry,
                    WebhookEvent { name: "payout.updated", cause: entry.id.to_string(), data },
                )
                .await
            }
            Event::Service { id, revision } => self.announce_prices(entry, id, revision).await,
            Event::Chargeback(taken) | Event::Correction(taken) => self.check_balance(&taken.account).await,
            _ => Ok(()),
        }
    }

    /// Tells the provider, and everyone who has ever bought the service.
    async fn announce_prices(&self, entry: &Entry, service: &ServiceId, revision: &RevisionId) -> Result<()> {
        let database = &self.books.database;
        let revision = database.revision(revision).await?.filter(|revision| !revision.price_changes.is_empty());
        let Some(revision) = revision else { return Ok(()) };
        let sales =
            Scope { provider: Some(service.provider().into()), service: Some(service.to_string()), ..Scope::default() };
        let buyers: BTreeSet<_> =
            database.totals(&sales, Grouping::Buyer).await?.into_iter().map(|total| total.group).collect();
        let mut webhooks = database.all(&Filter::<Webhook>::all()).await?;
        webhooks.retain(|webhook| {
            webhook.created_at_ms <= entry.at_ms
                && (buyers.contains(&*webhook.account) || *webhook.account == *service.provider())
        });
        let data =
            json!({ "serviceId": service, "version": revision.version.number, "changes": revision.price_changes });
        self.books
            .queue_event(&webhooks, WebhookEvent { name: "price.changed", cause: entry.id.to_string(), data })
            .await
    }

    async fn check_budgets(&self, account: &Account, token: &TokenId) -> Result<()> {
        let Some(lineage) = self.books.lineage(account, token).await? else { return Ok(()) };
        let webhooks = self.books.webhooks_of(account).await?;
        let used = self.books.token_use(std::slice::from_ref(&lineage.ancestry)).await?.remove(0).used;
        for (token, used) in lineage.ancestry.iter().zip(used) {
            for event in thresholds_passed(token, used, self.books.now_ms()) {
                self.books.queue_event(&webhooks, event).await?;
            }
        }
        Ok(())
    }

    /// Tells of a low balance once after each deposit.
    async fn check_balance(&self, account: &Account) -> Result<()> {
        let balance = self.books.account(account).await?.funds.total();
        let mut webhooks = self.books.webhooks_of(account).await?;
        webhooks.retain(|webhook| webhook.low_balance.is_some_and(|threshold| balance < threshold));
        if webhooks.is_empty() {
            return Ok(());
        }
        let all_time = Scope { buyer: Some(account.to_string()), ..Scope::default() };
        let totals = self.books.database.totals(&all_time, Grouping::Whole).await?;
        let deposits: i64 = totals.iter().filter(|total| total.kind == kind::DEPOSIT).map(|total| total.entries).sum();
        let event =
            WebhookEvent { name: "balance.low", cause: deposits.to_string(), data: json!({ "balance": balance }) };
        self.books.queue_event(&webhooks, event).await
    }
}

fn thresholds_passed(token: &Token, counter: Counter, now_ms: i64) -> Vec<WebhookEvent> {
    let mut events = Vec::new();
    for cap in Cap::ALL {
        let Some(limit) = cap.of(token) else { continue };
        let used = cap.used(counter, now_ms);
        for percent in
            THRESHOLDS_PERCENT.into_iter().filter(|percent| !used.is_zero() && used >= limit.scale(*percent, 100))
        {
            events.push(WebhookEvent {
                name: "budget.threshold",
                cause: format!("{} {} {} {limit} {percent}", token.id, cap.name(), cap.window(now_ms)),
                data: json!({
                    "tokenId": token.id,
                    "name": token.name,
                    "limit": cap.name(),
                    "percent": percent,
                    "used": used,
                    "cap": limit,
                }),
            });
        }
    }
    events
}
