//! Deletes what has expired from the database. None of it is money.

use crate::books::Books;
use crate::clock::{DAY_MS, day_number};
use crate::database::Filter;
use crate::database::tables::{
    Approval, ChangeRecord, Delivery, Draft, Invitation, Login, OAuthClient, OAuthGrant, SentForm,
};
use crate::error::Result;

/// Long enough for a yearly review.
const LOGS_KEPT_MS: i64 = 400 * DAY_MS;
/// Longer than a month, because a delivery's row also keeps a monthly threshold from being announced twice.
const DELIVERIES_KEPT_MS: i64 = 35 * DAY_MS;

pub async fn forget_expired(books: &Books) -> Result<()> {
    let database = &books.database;
    let now_ms = books.now_ms();
    database.delete_all(&Filter::<Approval>::expired(now_ms)).await?;
    database.delete_all(&Filter::<Draft>::expired(now_ms)).await?;
    database.delete_all(&Filter::<Invitation>::expired(now_ms)).await?;
    database.delete_all(&Filter::<Login>::expired(now_ms)).await?;
    database.delete_all(&Filter::<OAuthClient>::expired(now_ms)).await?;
    database.delete_all(&Filter::<OAuthGrant>::expired(now_ms)).await?;
    database.delete_all(&Filter::<SentForm>::expired(now_ms)).await?;
    database.delete_older::<ChangeRecord>(now_ms - LOGS_KEPT_MS).await?;
    database.delete_older::<Delivery>(now_ms - DELIVERIES_KEPT_MS).await?;
    database.delete_counts_before(day_number(now_ms - LOGS_KEPT_MS)).await?;
    database.delete_old_keys(now_ms).await?;
    database.delete_expired_results(now_ms).await
}
