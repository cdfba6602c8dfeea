//! A service's earnings and measured calls, day by day.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::existing;
use crate::clock::{DAY_MS, date, day_number};
use crate::database::Page;
use crate::database::scope::{Grouping, Scope};
use crate::error::Result;
use crate::money::Amount;
use crate::operations::AsMemberOrOperator;
use crate::operations::may::Read;

const DAYS_SHOWN: i64 = 30;

/// One day of a service.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceDay {
    pub day: String,
    pub earnings: Amount,
    pub succeeded: u64,
    pub failed: u64,
    pub latency_ms: Option<u64>,
}

/// The last thirty days, oldest first.
pub async fn days(caller: &AsMemberOrOperator<Read>, name: &str) -> Result<Page<ServiceDay>> {
    let listing = existing(caller, name).await?;
    let first_day = day_number(caller.now_ms()) + 1 - DAYS_SHOWN;
    let blank = |day: i64| (day, ServiceDay { day: date(day * DAY_MS), ..ServiceDay::default() });
    let mut days: BTreeMap<_, _> = (first_day..first_day + DAYS_SHOWN).map(blank).collect();
    caller.listings().save_counts(&listing).await?;
    for (day, counts) in caller.database().counts_by_day(listing.id(), first_day).await? {
        if let Some(day) = days.get_mut(&day) {
            day.succeeded = counts.succeeded;
            day.failed = counts.failed;
            day.latency_ms = counts.mean_latency_ms();
        }
    }
    caller.books().flush().await?;
    let sold = Scope {
        provider: Some(listing.provider.to_string()),
        service: Some(listing.id().to_string()),
        only_charges: true,
        from_ms: first_day * DAY_MS,
        ..Scope::default()
    };
    for total in caller.report(caller.database().totals(&sold, Grouping::Day)).await? {
        if let Some(day) = total.group.parse().ok().and_then(|day| days.get_mut(&day)) {
            day.earnings += total.amount - total.fee - total.cost;
        }
    }
    Ok(Page::whole(days.into_values().collect()))
}
