//! A service's earnings and measured calls, day by day.

use schemars::JsonSchema;
use serde::Serialize;

use super::existing;
use crate::auth::Permission;
use crate::clock::{DAY_MS, date, day_number};
use crate::database::Page;
use crate::database::reports::{Grouping, Scope};
use crate::error::Result;
use crate::money::Amount;
use crate::operations::Caller;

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
pub async fn days(caller: &Caller, name: &str) -> Result<Page<ServiceDay>> {
    let (listing, first_day) =
        (existing(caller, Permission::Read, name).await?, day_number(caller.hub().now_ms()) - 29);
    let mut days: Vec<_> = (first_day..first_day + 30)
        .map(|day| ServiceDay { day: date(day * DAY_MS), ..ServiceDay::default() })
        .collect();
    let place = |day: &str| {
        day.parse::<i64>().ok().and_then(|day| usize::try_from(day - first_day).ok()).filter(|place| *place < 30)
    };
    caller.hub().save_counts(&listing).await?;
    for (place, counts) in caller
        .database()
        .counts(first_day, Some(listing.id()))
        .await?
        .into_iter()
        .filter_map(|(day, counts)| Some((place(&day)?, counts)))
    {
        (days[place].succeeded, days[place].failed, days[place].latency_ms) =
            (counts.succeeded, counts.failed, counts.mean_latency_ms());
    }
    caller.hub().books.flush().await?;
    let sold = Scope {
        provider: Some(listing.provider.to_string()),
        service: Some(listing.id().to_string()),
        only_charges: true,
        from_ms: first_day * DAY_MS,
        ..Scope::default()
    };
    for (place, total) in caller
        .database()
        .totals(&sold, Grouping::Day)
        .await?
        .into_iter()
        .filter_map(|total| Some((place(&total.group)?, total)))
    {
        days[place].earnings += total.amount - total.fee - total.cost;
    }
    Ok(Page::whole(days))
}
