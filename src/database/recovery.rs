//! What replicas agree on through the database while they recover the ledger store. `books::recovery` has the steps.

use serde::{Deserialize, Serialize};

use super::archive::Cursor;
use super::driver::Purpose;
use super::handle::Database;
use super::query::Query;
use super::record::Record;
use super::value::{ToValue, named_columns};
use crate::ids::{EntryId, ReplicaId};
use crate::ledger::payout::Payout;

/// Something that the next recovery must take into account.
#[derive(Clone, Debug)]
pub struct HandedIn {
    pub kind: HandedInKind,
    pub id: EntryId,
    /// The epoch in which it was written, and its number there.
    pub epoch: i64,
    pub seq: i64,
    pub body: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HandedInKind {
    /// A journal entry that the store acknowledged.
    Entry,
    /// A hold that the journal does not have, and that must not be lost.
    Hold,
    /// The store's state must be made anew from the journal.
    Rebuild,
    /// The database has gone back in time, to the moment in `body`.
    Restore,
}

named_columns!(HandedInKind);

pub struct Replica {
    pub id: ReplicaId,
    /// It has handed in all that it knew before this epoch.
    pub epoch: i64,
    pub beats: i64,
}

impl Database {
    /// Makes the caller the one replica that recovers the store, and stops the others' archiving.
    pub async fn begin_epoch(&self, from: &Cursor, lease_until_ms: i64) -> sqlx::Result<Option<Cursor>> {
        let begin = self
            .query("UPDATE head SET epoch = epoch + 1")
            .with(", rebuilding_until_ms = ", &lease_until_ms)
            .with(" WHERE epoch = ", &from.epoch)
            .with(" AND seq = ", &from.seq);
        let is_ours = self.run(begin).await? == 1;
        Ok(is_ours.then(|| Cursor { epoch: from.epoch + 1, lease_until_ms, ..from.clone() }))
    }

    /// False if another replica has taken the recovery over.
    pub async fn renew_lease(&self, epoch: i64, until_ms: i64) -> sqlx::Result<bool> {
        let renew =
            self.query("UPDATE head").with(" SET rebuilding_until_ms = ", &until_ms).with(" WHERE epoch = ", &epoch);
        Ok(self.run(renew).await? == 1)
    }

    /// Ends a recovery, and forgets what it has dealt with.
    pub async fn open_epoch(&self, cursor: &Cursor, dealt_with: &[HandedIn]) -> sqlx::Result<()> {
        let mut transaction = self.begin(Purpose::Archive).await?;
        let open = self
            .query("UPDATE head SET opened_epoch = epoch, rebuilding_until_ms = 0")
            .with(", server = ", &cursor.server)
            .with(", last_entry = ", &cursor.last_entry)
            .with(" WHERE epoch = ", &cursor.epoch)
            .with(" AND seq = ", &cursor.seq);
        if transaction.run(open).await? == 0 {
            return Ok(());
        }
        transaction.run(self.delete_archived()).await?;
        for item in dealt_with {
            let delete =
                self.query("DELETE FROM handed_in").with(" WHERE kind = ", &item.kind).with(" AND id = ", &item.id);
            transaction.run(delete).await?;
        }
        transaction.commit().await
    }

    pub async fn hand_in(&self, items: &[HandedIn]) -> sqlx::Result<()> {
        let mut transaction = self.begin(Purpose::Archive).await?;
        let insert = ["INSERT INTO handed_in VALUES ", " ON CONFLICT DO NOTHING"];
        self.insert_many(&mut *transaction, insert, items, |HandedIn { kind, id, epoch, seq, body }| {
            [kind.to_value(), id.to_value(), epoch.to_value(), seq.to_value(), body.to_value()]
        })
        .await?;
        transaction.run(self.delete_archived()).await?;
        transaction.commit().await
    }

    fn delete_archived(&self) -> Query {
        self.query("DELETE FROM handed_in WHERE EXISTS (SELECT 1 FROM journal WHERE journal.id = handed_in.id)")
    }

    /// What was handed in and is not in the journal, in the order in which it was written.
    pub async fn handed_in(&self) -> sqlx::Result<Vec<HandedIn>> {
        let select = self.query(
            "SELECT * FROM handed_in WHERE NOT EXISTS (SELECT 1 FROM journal WHERE journal.id = handed_in.id) \
             ORDER BY epoch, seq, id",
        );
        let mut items = Vec::new();
        for row in self.rows(select).await? {
            items.push(HandedIn {
                kind: row.get("kind")?,
                id: row.get("id")?,
                epoch: row.get("epoch")?,
                seq: row.get("seq")?,
                body: row.get("body")?,
            });
        }
        self.without_packed(items).await
    }

    /// A replica that was frozen for long may hand in an entry that has since lost its row.
    async fn without_packed(&self, items: Vec<HandedIn>) -> sqlx::Result<Vec<HandedIn>> {
        let mut unarchived = Vec::new();
        let has_packs = !items.is_empty() && self.packed_through().await? > 0;
        for item in items {
            if has_packs && self.packed_entry(&item.id).await?.is_some() {
                self.run(self.query("DELETE FROM handed_in").with(" WHERE id = ", &item.id)).await?;
            } else {
                unarchived.push(item);
            }
        }
        Ok(unarchived)
    }

    /// Payouts for which no money is known to have been sent.
    pub async fn open_payouts(&self) -> sqlx::Result<Vec<Payout>> {
        let open = self.query("SELECT * FROM payouts WHERE state IN ('requested', 'approved') ORDER BY id");
        self.rows(open).await?.iter().map(Payout::from_row).collect()
    }

    /// Shows that the replica is alive, and that it has handed in all that it knew before `epoch`.
    pub async fn beat(&self, replica: &ReplicaId, epoch: i64) -> sqlx::Result<()> {
        let insert =
            self.query("INSERT INTO replicas VALUES ").tuple([replica.to_value(), epoch.to_value(), 0_i64.to_value()]);
        let upsert = insert.sql(
            " ON CONFLICT (id) DO UPDATE SET beats = replicas.beats + 1, \
             epoch = CASE WHEN excluded.epoch > replicas.epoch THEN excluded.epoch ELSE replicas.epoch END",
        );
        self.run(upsert).await?;
        Ok(())
    }

    pub async fn replicas(&self) -> sqlx::Result<Vec<Replica>> {
        let rows = self.rows(self.query("SELECT * FROM replicas ORDER BY id")).await?;
        rows.iter()
            .map(|row| Ok(Replica { id: row.get("id")?, epoch: row.get("epoch")?, beats: row.get("beats")? }))
            .collect()
    }

    /// With `beats`, only if the replica has not beaten since.
    pub async fn forget_replica(&self, replica: &ReplicaId, beats: Option<i64>) -> sqlx::Result<()> {
        let delete = self.query("DELETE FROM replicas").with(" WHERE id = ", replica);
        self.run(delete.with_some(" AND beats = ", beats.as_ref())).await?;
        Ok(())
    }
}
