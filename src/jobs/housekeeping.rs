//! Deletes what has expired from the database.

use crate::books::Books;
use crate::database::Filter;
use crate::database::tables::{Approval, Draft, Invitation, Login, OAuthClient, OAuthGrant, SentForm};
use crate::error::Result;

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
    database.delete_expired_results(now_ms).await
}
