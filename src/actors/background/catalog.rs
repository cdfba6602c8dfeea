//! Keeps this replica's catalog, fees and success rates in step with the others'.

use crate::actors::Hub;
use crate::clock::day_number;
use crate::database::Filter;
use crate::database::models::{HAS_OWN_FEE, Tenant};
use crate::error::Result;

/// A success rate covers this many days.
const MEASURED_DAYS: i64 = 7;

pub async fn refresh(hub: &Hub, seen_seq: &mut i64) -> Result<()> {
    let database = &hub.books.database;
    for (service, revision, seq) in database.services_changed_after(*seen_seq).await? {
        hub.load_listing(&service, &revision, None).await?;
        *seen_seq = seq;
    }
    let tenants = database.all::<Tenant>(Filter::tag(HAS_OWN_FEE)).await?;
    *hub.fees.write() = tenants.into_iter().filter_map(|tenant| Some((tenant.account, tenant.fee_bps?))).collect();
    Ok(())
}

pub async fn save_counts(hub: &Hub) -> Result<()> {
    for listing in hub.catalog.browse(0, usize::MAX, |listing| listing.stats.has_unsaved()) {
        hub.save_counts(&listing).await?;
    }
    Ok(())
}

pub async fn share_counts(hub: &Hub) -> Result<()> {
    save_counts(hub).await?;
    for (service, counts) in hub.books.database.counts(day_number(hub.now_ms()) + 1 - MEASURED_DAYS, None).await? {
        hub.catalog.get(&service).inspect(|listing| listing.stats.set_shared(counts));
    }
    Ok(())
}
