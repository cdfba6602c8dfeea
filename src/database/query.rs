//! sqlx's query builder, for whichever database the hub runs on. Only `'static` text becomes SQL; all else is bound.

use sqlx::{Postgres, QueryBuilder, Sqlite};

use super::value::{ToValue, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

pub enum Query {
    Postgres(QueryBuilder<Postgres>),
    Sqlite(QueryBuilder<Sqlite>),
}

/// Makes the same call on either builder.
macro_rules! on_builder {
    ($query:expr, $builder:ident => $call:expr) => {
        match $query {
            Query::Postgres($builder) => {
                $call;
            }
            Query::Sqlite($builder) => {
                $call;
            }
        }
    };
}

impl Query {
    pub fn new(dialect: Dialect, sql: &'static str) -> Self {
        match dialect {
            Dialect::Postgres => Self::Postgres(QueryBuilder::new(sql)),
            Dialect::Sqlite => Self::Sqlite(QueryBuilder::new(sql)),
        }
    }

    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Postgres(_) => Dialect::Postgres,
            Self::Sqlite(_) => Dialect::Sqlite,
        }
    }

    pub fn sql(mut self, sql: &'static str) -> Self {
        on_builder!(&mut self, builder => builder.push(sql));
        self
    }

    /// Appends SQL, and then a bound value: `.with(" WHERE id = ", id)`.
    pub fn with(self, sql: &'static str, value: &(impl ToValue + ?Sized)) -> Self {
        self.sql(sql).bind(value.to_value())
    }

    pub fn with_some(self, sql: &'static str, value: Option<&(impl ToValue + ?Sized)>) -> Self {
        match value {
            Some(value) => self.with(sql, value),
            None => self,
        }
    }

    /// Appends `(a, b, c)`.
    pub fn tuple<'a>(self, values: impl IntoIterator<Item = Value<'a>>) -> Self {
        let add = |query: Self, (index, value)| query.sql(if index == 0 { "(" } else { ", " }).bind(value);
        values.into_iter().enumerate().fold(self, add).sql(")")
    }

    /// Appends `a, b, c`.
    pub fn names(self, names: &[&'static str]) -> Self {
        names
            .iter()
            .enumerate()
            .fold(self, |query, (index, name)| query.sql(if index == 0 { "" } else { ", " }).sql(name))
    }

    fn bind(mut self, value: Value<'_>) -> Self {
        match value {
            Value::Number(number) => on_builder!(&mut self, builder => builder.push_bind(number)),
            // PostgreSQL's text cannot hold NUL.
            Value::Text(Some(text)) if text.contains('\0') => {
                on_builder!(&mut self, builder => builder.push_bind(text.replace('\0', "\u{fffd}")))
            }
            Value::Text(text) => on_builder!(&mut self, builder => builder.push_bind(text.as_deref())),
            Value::Flag(flag) => on_builder!(&mut self, builder => builder.push_bind(flag)),
            Value::Bytes(bytes) => on_builder!(&mut self, builder => builder.push_bind(&*bytes)),
        }
        self
    }
}
