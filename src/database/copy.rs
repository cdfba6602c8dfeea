//! Copies a whole database into an empty one, of either kind: backup, restore and moving to PostgreSQL.

use std::sync::atomic::{AtomicU64, Ordering};

use super::driver::{Connection, Purpose};
use super::handle::Database;
use super::meta::Meta;
use super::query::Dialect;
use super::value::{ToValue, Value};
use crate::error::{Error, Result};

struct Table {
    name: &'static str,
    /// The columns of its primary key, by which it is read a page at a time.
    key: &'static [&'static str],
    rows_per_page: i64,
}

const fn by_id(name: &'static str) -> Table {
    Table { name, key: &["id"], rows_per_page: 128 }
}

/// A table comes after those that it refers to. `replicas` is left out, since no replica runs on the copy yet.
const TABLES: [Table; 31] = [
    Table { key: &["name"], ..by_id("meta") },
    Table { key: &["epoch"], ..by_id("head") },
    Table { key: &["kind", "id"], ..by_id("handed_in") },
    Table { key: &["seq"], rows_per_page: 1024, ..by_id("journal") },
    Table { key: &["buyer", "day", "kind", "provider", "service", "token", "labels"], ..by_id("daily") },
    Table { key: &["first_seq"], rows_per_page: 16, ..by_id("packs") },
    Table { key: &["prefix", "pack"], ..by_id("pack_ids") },
    Table { key: &["seq"], ..by_id("checkpoints") },
    Table { key: &["seq", "number"], rows_per_page: 4, ..by_id("checkpoint_parts") },
    Table { key: &["minute", "first_seq"], ..by_id("used_keys") },
    Table { key: &["name"], ..by_id("retired") },
    Table { key: &["charge"], rows_per_page: 4, ..by_id("results") },
    Table { rows_per_page: 16, ..by_id("revisions") },
    by_id("services"),
    Table { key: &["day", "service"], ..by_id("service_days") },
    by_id("accounts"),
    by_id("api_keys"),
    by_id("members"),
    by_id("invitations"),
    by_id("logins"),
    by_id("sent_forms"),
    Table { rows_per_page: 4, ..by_id("drafts") },
    by_id("changes"),
    by_id("approvals"),
    by_id("webhooks"),
    by_id("deliveries"),
    by_id("reversals"),
    by_id("oauth_clients"),
    by_id("oauth_grants"),
    by_id("tokens"),
    by_id("payouts"),
];

impl Database {
    /// Reads one consistent snapshot, so a hub may keep running on `self`. Counts the rows in `copied`.
    pub async fn copy_into(&self, target: &Self, copied: &AtomicU64) -> Result<()> {
        if target.meta(Meta::HubId).await?.is_some() {
            return Err(Error::invalid(
                "The target database holds a hub already. Use a new, empty one; nothing was changed.",
            ));
        }
        let mut from = self.begin(Purpose::Snapshot).await?;
        let mut to = target.begin(Purpose::Transaction).await?;
        to.run(target.query("DELETE FROM head")).await?;
        for table in &TABLES {
            let mut last_key = None;
            loop {
                let page = self.page_of(&mut *from, table, last_key).await?;
                let Some(last_row) = page.last() else { break };
                let key_value =
                    |column: &&str| last_row.iter().find(|(name, _)| name == column).map(|(_, value)| value.clone());
                last_key = table.key.iter().map(key_value).collect();
                let mut insert = target.query("INSERT INTO ").sql(table.name).sql(" VALUES ");
                for (index, row) in page.iter().enumerate() {
                    insert = insert
                        .sql(if index == 0 { "" } else { ", " })
                        .tuple(row.iter().map(|(_, value)| value.to_value()));
                }
                copied.fetch_add(to.run(insert).await?, Ordering::Relaxed);
            }
        }
        // Whoever asked for the copy knows whether it is a restore or a move.
        to.run(target.delete_meta(Meta::Origin)).await?;
        if target.dialect() == Dialect::Postgres {
            // Until it has statistics, the planner passes over the indexes.
            to.run(target.query("ANALYZE")).await?;
        }
        Ok(to.commit().await?)
    }

    /// The rows after `last_key`, each as its columns' names and values.
    async fn page_of(
        &self,
        connection: &mut dyn Connection,
        table: &Table,
        last_key: Option<Vec<Value<'static>>>,
    ) -> Result<Vec<Vec<(String, Value<'static>)>>> {
        let mut select = self.query("SELECT * FROM ").sql(table.name);
        if let Some(last_key) = last_key {
            select = select.sql(" WHERE (").names(table.key).sql(") > ").tuple(last_key);
        }
        let rows =
            connection.rows(select.sql(" ORDER BY ").names(table.key).with(" LIMIT ", &table.rows_per_page)).await?;
        Ok(rows.iter().map(|row| row.values()).collect::<sqlx::Result<_>>()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_copy_leaves_out_no_table_that_holds_data() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::embedded(folder.path(), crate::database::IfOlder::Migrate).await.unwrap();
        let rows = database.rows(database.query("SELECT name FROM sqlite_schema WHERE type = 'table'")).await.unwrap();
        let mut left_out: Vec<String> = rows.iter().map(|row| row.get("name").unwrap()).collect();
        left_out.retain(|name| TABLES.iter().all(|table| table.name != name));
        left_out.sort();
        assert_eq!(left_out, ["_sqlx_migrations", "format", "replicas"]);
    }
}
