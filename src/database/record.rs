//! A record: a struct whose fields are the columns of one table.

use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::query::Query;
use super::value::{Row, ToValue, Value};
use crate::ids::{Account, TextId};

pub trait Record: Sized + Send + Sync {
    type Id: TextId + Sync;

    const TABLE: &'static str;
    /// What messages call it.
    const NAME: &'static str;
    /// The first is `id`.
    const COLUMNS: &'static [&'static str];
    /// The column that lists are sorted by.
    const CREATED_AT: &'static str;

    fn id(&self) -> &Self::Id;
    fn created_at_ms(&self) -> i64;
    /// One for each of [`Self::COLUMNS`].
    fn values(&self) -> Vec<Value<'_>>;
    fn from_row(row: &Row) -> sqlx::Result<Self>;
}

/// A record that belongs to one account, which its column `account` names.
pub trait Owned: Record {
    fn account(&self) -> &Account;
}

/// A record that is deleted once its column `expires_at_ms` has passed.
pub trait Expiring: Record {}

/// Declares a record's struct, and ties it to its table.
macro_rules! record {
    (
        $(#[$doc:meta])* $name:ident in $table:literal, called $called:literal {
            id: $id:ty,
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default)]
        pub struct $name {
            pub id: $id,
            pub created_at_ms: i64,
            $($(#[$field_doc])* pub $field: $type,)*
        }

        $crate::database::record::table!($name, $id, $table, $called, created_at_ms, [$($field),*]);
    };
}

/// Ties a struct to its table.
macro_rules! table {
    ($name:ident, $id:ty, $table:literal, $called:literal, $created_at:ident, [$($field:ident),*]) => {
        impl $crate::database::record::Record for $name {
            type Id = $id;

            const TABLE: &'static str = $table;
            const NAME: &'static str = $called;
            const COLUMNS: &'static [&'static str] = &["id", stringify!($created_at), $(stringify!($field)),*];
            const CREATED_AT: &'static str = stringify!($created_at);

            fn id(&self) -> &$id {
                &self.id
            }

            fn created_at_ms(&self) -> i64 {
                self.$created_at
            }

            fn values(&self) -> Vec<$crate::database::value::Value<'_>> {
                use $crate::database::value::ToValue;
                vec![self.id.to_value(), self.$created_at.to_value(), $(self.$field.to_value()),*]
            }

            fn from_row(row: &$crate::database::value::Row) -> sqlx::Result<Self> {
                Ok(Self {
                    id: row.get("id")?,
                    $created_at: row.get(stringify!($created_at))?,
                    $($field: row.get(stringify!($field))?,)*
                })
            }
        }
    };
}

/// Implements [`Owned`] for records that have a field `account`.
macro_rules! owned {
    ($($name:ident),*) => {$(
        impl $crate::database::record::Owned for $name {
            fn account(&self) -> &$crate::ids::Account {
                &self.account
            }
        }
    )*};
}
pub(super) use {owned, record, table};

/// Picks records. Each table adds the conditions that its indexes serve.
pub struct Filter<R> {
    conditions: Vec<Condition>,
    /// Whether it picks so few rows that its own index beats the one that is already in order.
    is_narrow: bool,
    record: PhantomData<fn() -> R>,
}

struct Condition {
    /// Such as `account = `.
    sql: &'static str,
    value: Option<Value<'static>>,
}

impl<R: Record> Filter<R> {
    pub fn all() -> Self {
        Self { conditions: Vec::new(), is_narrow: false, record: PhantomData }
    }

    pub(super) fn and(mut self, sql: &'static str, value: &(impl ToValue + ?Sized)) -> Self {
        self.conditions.push(Condition { sql, value: Some(value.to_value().into_owned()) });
        self
    }

    pub(super) fn and_sql(mut self, sql: &'static str) -> Self {
        self.conditions.push(Condition { sql, value: None });
        self
    }

    pub(super) fn narrow(self) -> Self {
        Self { is_narrow: true, ..self }
    }

    pub(super) fn is_narrow(&self) -> bool {
        self.is_narrow
    }

    /// Appends `FROM table WHERE ...`.
    pub(super) fn apply(&self, query: Query) -> Query {
        let start = query.sql(" FROM ").sql(R::TABLE).sql(" WHERE TRUE");
        self.conditions
            .iter()
            .fold(start, |query, Condition { sql, value }| query.sql(" AND ").sql(sql).with_some("", value.as_ref()))
    }
}

impl<R: Owned> Filter<R> {
    pub fn account(account: &Account) -> Self {
        Self::all().and("account = ", account)
    }

    /// One account's records, or with no account everyone's.
    pub fn within(account: Option<&Account>) -> Self {
        account.map_or_else(Self::all, Self::account)
    }
}

impl<R: Expiring> Filter<R> {
    pub fn expired(now_ms: i64) -> Self {
        Self::all().and("expires_at_ms <= ", &now_ms)
    }

    pub fn unexpired(self, now_ms: i64) -> Self {
        self.and("expires_at_ms > ", &now_ms)
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass as `cursor` for the next page; null on the last.
    pub next_cursor: Option<String>,
}

impl<T> Page<T> {
    pub fn whole(items: Vec<T>) -> Self {
        Self { items, next_cursor: None }
    }

    /// `items` holds one more than `limit` if there is a next page.
    pub fn cut(mut items: Vec<T>, limit: usize, cursor_after: impl Fn(&T) -> String) -> Self {
        let has_more = items.len() > limit;
        items.truncate(limit);
        Self { next_cursor: items.last().filter(|_| has_more).map(cursor_after), items }
    }

    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next_cursor: self.next_cursor }
    }
}
