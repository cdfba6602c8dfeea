//! Values that have ended and left the ledger store. `ledger/retirement.rs` has the rules.

use bytes::Bytes;
use foldhash::HashMap;

use super::driver::Purpose;
use super::handle::Database;
use super::value::ToValue;
use crate::ledger::retirement::Stored;
use crate::ledger::{Key, Space};

const NAMES_PER_QUERY: usize = 500;

impl Database {
    /// `as_of_seq` is the journal's position when the values were read. A slow replica cannot overwrite a later value.
    pub async fn save_retired(&self, values: &[Stored], as_of_seq: i64) -> sqlx::Result<()> {
        let mut transaction = self.begin(Purpose::Transaction).await?;
        let upsert = [
            "INSERT INTO retired VALUES ",
            " ON CONFLICT (name) DO UPDATE SET seq = excluded.seq, value = excluded.value WHERE excluded.seq > retired.seq",
        ];
        self.insert_many(&mut *transaction, upsert, values, |Stored { key, value }| {
            [key.name.as_str().to_value(), as_of_seq.to_value().into_owned(), value[..].to_value()]
        })
        .await?;
        transaction.commit().await
    }

    pub async fn retired(&self, keys: &[&Key]) -> sqlx::Result<HashMap<Key, Bytes>> {
        let mut found = HashMap::default();
        for keys in keys.chunks(NAMES_PER_QUERY) {
            let select = self.query("SELECT name, value FROM retired WHERE name IN ");
            for row in self.rows(select.tuple(keys.iter().map(|key| key.name.as_str().to_value()))).await? {
                found.insert(Key::new(Space::State, &row.get::<String>("name")?), row.get::<Vec<u8>>("value")?.into());
            }
        }
        Ok(found)
    }
}
