//! Notices a restore that was made with another tool, such as `pg_dump` or `cp`, so that it does not quietly lift stops.
//!
//! The database notes where it lies. If a hub finds it somewhere else, it is a copy, and may be older than the original.

use serde::{Deserialize, Serialize};

use super::Books;
use super::recovery::restore_mark;
use crate::database::driver::Origin;
use crate::database::meta::Meta;
use crate::json::json_text;

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LastRun {
    origin: Origin,
    /// Only for a data folder, which has one process.
    stopped_cleanly: bool,
}

impl LastRun {
    /// `is_vouched_for` if Redis has followed this database up to now, and so would have shown a gap.
    fn shows_restore(&self, found: &Origin, is_vouched_for: bool) -> bool {
        // A stopped hub's folder that turns up in another place has been moved, and lacks nothing.
        let is_moved = self.stopped_cleanly && self.origin.path != found.path;
        self.origin.identity != found.identity && !is_vouched_for && !is_moved
    }
}

impl Books {
    /// Makes the next recovery stop the hub, if the database may have gone back in time.
    pub(super) async fn check_origin(&self, is_in_step_with_store: bool) -> sqlx::Result<()> {
        let database = &self.database;
        let origin = database.origin().await?;
        let last_run = database.meta(Meta::Origin).await?.and_then(|text| serde_json::from_str::<LastRun>(&text).ok());
        // The embedded store lies beside a SQLite database, and was copied with it.
        let is_vouched_for = is_in_step_with_store && (self.store.shared().is_some() || origin.path.is_none());
        if last_run.as_ref().is_some_and(|last_run| last_run.shows_restore(&origin, is_vouched_for)) {
            database.hand_in(&[restore_mark(database.last_entry_at_ms().await?)]).await?;
        }
        let this_run = LastRun { origin, stopped_cleanly: false };
        if last_run.as_ref() == Some(&this_run) {
            Ok(())
        } else {
            database.set_meta(Meta::Origin, &json_text(&this_run)).await
        }
    }

    pub(super) async fn note_clean_stop(&self) -> sqlx::Result<()> {
        let origin = self.database.origin().await?;
        if origin.path.is_none() {
            return Ok(());
        }
        self.database.set_meta(Meta::Origin, &json_text(&LastRun { origin, stopped_cleanly: true })).await
    }
}
