//! Writes journal entries, their daily sums and the records that follow from them, together with the cursor.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::columns::{Columns, Dimensions, Sum, kind};
use super::driver::{Connection, Purpose};
use super::handle::Database;
use super::meta::Meta;
use super::query::{Dialect, Query};
use super::records::{insert_if_new, upsert};
use super::tables::{ChangeRecord, TokenRecord};
use super::value::{ToValue, Value};
use crate::digest::Digest;
use crate::ids::ChangeId;
use crate::ledger::entry::APPROVAL_VALID_MS;
use crate::ledger::token::TokenState;
use crate::ledger::{Entry, Event};

/// How far the archive has come, and which ledger store it follows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cursor {
    /// Counts recoveries, including one that is under way.
    pub epoch: i64,
    /// The last epoch whose recovery finished.
    pub opened_epoch: i64,
    /// The Redis process on which that epoch was opened.
    pub server: String,
    pub seq: i64,
    /// Names entry `seq` as the store has it. Empty right after a rebuild, when the store has no entry to compare.
    pub last_entry: String,
    /// The lease of the replica that is recovering the store; zero at other times.
    pub lease_until_ms: i64,
    /// Something was handed in, and waits for a recovery.
    pub has_handed_in: bool,
}

/// An entry on its way into the archive.
pub struct Numbered<'a> {
    pub seq: i64,
    pub entry: Entry,
    /// The entry as JSON.
    pub body: Cow<'a, str>,
    /// What the store calls this line, if that is not the entry's id.
    pub name_in_store: Option<String>,
}

#[derive(Default)]
struct DailySum {
    sum: Sum,
    first_seq: i64,
    last_seq: i64,
}

fn number(number: i64) -> Value<'static> {
    Value::Number(Some(number))
}

impl Database {
    pub async fn cursor(&self) -> sqlx::Result<Cursor> {
        let select = self.query("SELECT head.*, EXISTS (SELECT 1 FROM handed_in) AS has_handed_in FROM head");
        let row = self.row(select).await?.ok_or(sqlx::Error::RowNotFound)?;
        Ok(Cursor {
            epoch: row.get("epoch")?,
            opened_epoch: row.get("opened_epoch")?,
            server: row.get("server")?,
            seq: row.get("seq")?,
            last_entry: row.get("last_entry")?,
            lease_until_ms: row.get("rebuilding_until_ms")?,
            has_handed_in: row.get("has_handed_in")?,
        })
    }

    /// Archives the entries that follow `from`, and gives the new cursor. Nothing if another replica moved it first.
    pub async fn archive(&self, from: &Cursor, entries: &[Numbered<'_>]) -> sqlx::Result<Option<Cursor>> {
        let Some(last) = entries.last() else { return Ok(Some(from.clone())) };
        let last_entry = last.name_in_store.clone().unwrap_or_else(|| last.entry.id.to_string());
        let to = Cursor { seq: last.seq, last_entry, ..from.clone() };
        let mut transaction = self.begin(Purpose::Archive).await?;
        let advance = self
            .query("UPDATE head")
            .with(" SET seq = ", &to.seq)
            .with(", last_entry = ", &to.last_entry)
            .with(" WHERE epoch = ", &from.epoch)
            .with(" AND seq = ", &from.seq);
        if transaction.run(advance).await? == 0 {
            return Ok(None);
        }
        let rows: Vec<_> = entries.iter().map(|numbered| (numbered, Columns::of(&numbered.entry))).collect();
        self.add_to_journal(&mut *transaction, from.epoch, &rows).await?;
        self.add_to_daily(&mut *transaction, &rows).await?;
        let with_keys = entries.iter().filter(|numbered| !numbered.entry.keys.is_empty());
        self.add_used_keys(
            &mut *transaction,
            &with_keys.map(|numbered| (numbered.seq, &numbered.entry)).collect::<Vec<_>>(),
        )
        .await?;
        for numbered in entries {
            for query in self.projections(numbered) {
                transaction.run(query).await?;
            }
        }
        transaction.commit().await?;
        Ok(Some(to))
    }

    async fn add_to_journal(
        &self,
        connection: &mut dyn Connection,
        epoch: i64,
        rows: &[(&Numbered<'_>, Columns<'_>)],
    ) -> sqlx::Result<()> {
        // Any failure ends the whole transaction. `OR FAIL` tells SQLite so, which spares it copying pages in order to
        // be able to undo the one statement.
        let insert = match self.dialect() {
            Dialect::Sqlite => "INSERT OR FAIL INTO journal VALUES ",
            Dialect::Postgres => "INSERT INTO journal VALUES ",
        };
        self.insert_many(connection, [insert, ""], rows, |(numbered, Columns { by, amount, fee, cost })| {
            [
                number(numbered.seq),
                number(epoch),
                numbered.entry.id.to_value(),
                number(numbered.entry.at_ms),
                by.kind.to_value(),
                by.buyer.to_value(),
                by.provider.to_value(),
                by.service.to_value(),
                by.token.to_value(),
                by.labels.as_str().to_value(),
                amount.to_value(),
                fee.to_value(),
                cost.to_value(),
                str::to_value(&numbered.body),
            ]
        })
        .await
    }

    async fn add_to_daily(
        &self,
        connection: &mut dyn Connection,
        rows: &[(&Numbered<'_>, Columns<'_>)],
    ) -> sqlx::Result<()> {
        let mut sums: HashMap<&Dimensions<'_>, DailySum> = HashMap::default();
        for (numbered, columns) in rows.iter().filter(|(_, columns)| columns.by.kind != kind::CHANGE) {
            let day = sums.entry(&columns.by).or_insert(DailySum { first_seq: numbered.seq, ..DailySum::default() });
            day.sum += Sum::of(columns);
            day.last_seq = numbered.seq;
        }
        let in_key_order: Vec<_> = sums.into_iter().collect::<BTreeMap<_, _>>().into_iter().collect();
        let upsert = [
            "INSERT INTO daily VALUES ",
            " ON CONFLICT (buyer, day, kind, provider, service, token, labels) DO UPDATE SET \
             entries = daily.entries + excluded.entries, amount = daily.amount + excluded.amount, \
             fee = daily.fee + excluded.fee, cost = daily.cost + excluded.cost, last_seq = excluded.last_seq",
        ];
        self.insert_many(connection, upsert, &in_key_order, |(by, DailySum { sum, first_seq, last_seq })| {
            [
                number(by.day),
                by.kind.to_value(),
                by.buyer.to_value(),
                by.provider.to_value(),
                by.service.to_value(),
                by.token.to_value(),
                by.labels.as_str().to_value(),
                number(sum.entries),
                sum.amount.to_value(),
                sum.fee.to_value(),
                sum.cost.to_value(),
                number(*first_seq),
                number(*last_seq),
            ]
        })
        .await
    }

    /// The writes that keep other tables in step with one entry.
    fn projections(&self, Numbered { seq, entry, .. }: &Numbered<'_>) -> Vec<Query> {
        let dialect = self.dialect();
        let mut queries = Vec::new();
        if let Some(change) = &entry.change {
            let id = ChangeId::derived(Digest::of(entry.id.as_bytes()));
            queries.push(insert_if_new(dialect, &ChangeRecord::new(id, (**change).clone(), entry.at_ms)));
        }
        match &entry.event {
            Event::Token { token, .. } => {
                let record = TokenRecord::of(token);
                queries.push(upsert(dialect, &record));
                if token.state == TokenState::Revoked {
                    let in_branch = |query: Query| {
                        query.with(" WHERE path >= ", &record.path).with(" AND path < ", &record.end_of_branch())
                    };
                    queries.push(in_branch(self.query("UPDATE tokens SET live_until_ms = 0")));
                    let void = self
                        .query("UPDATE approvals SET decision = 'void' WHERE decision = 'wanted'")
                        .with(" AND account = ", &token.account)
                        .sql(" AND token IN (SELECT id FROM tokens");
                    queries.push(in_branch(void).sql(")"));
                }
            }
            Event::Payout(payout) | Event::PayoutReopened(payout) => queries.push(upsert(dialect, &**payout)),
            Event::Service { id, revision } => {
                let insert = self.query("INSERT INTO services VALUES ").tuple([
                    id.to_value(),
                    revision.to_value(),
                    number(*seq),
                ]);
                queries.push(
                    insert.sql(" ON CONFLICT (id) DO UPDATE SET revision = excluded.revision, seq = excluded.seq"),
                );
            }
            Event::Approval { id, request, .. } => queries.push(
                self.query("UPDATE approvals SET decision = 'approved'")
                    .with(", expires_at_ms = ", &(entry.at_ms + APPROVAL_VALID_MS))
                    .with(" WHERE id = ", request.as_ref().unwrap_or(id)),
            ),
            Event::Stop { scope, stopped: false, .. } if scope.is_hub() => {
                queries.push(self.delete_meta(Meta::RestoredTo))
            }
            _ => {}
        }
        queries
    }
}
