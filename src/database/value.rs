//! Values on their way into a query and out of a row, on either database.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Column as _, Row as _, TypeInfo};

use crate::ids::TextId;
use crate::json::json_text;
use crate::money::Amount;

/// A null has a type too, because PostgreSQL checks it.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Number(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Flag(bool),
    Bytes(Cow<'a, [u8]>),
}

impl Value<'_> {
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Number(number) => Value::Number(number),
            Self::Text(text) => Value::Text(text.map(|text| text.into_owned().into())),
            Self::Flag(flag) => Value::Flag(flag),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
        }
    }
}

pub enum Row {
    Postgres(PgRow),
    Sqlite(SqliteRow),
}

/// Makes the same call on either kind of row.
macro_rules! on_row {
    ($row:expr, $inner:ident => $call:expr) => {
        match $row {
            Row::Postgres($inner) => $call,
            Row::Sqlite($inner) => $call,
        }
    };
}

impl Row {
    pub fn get<T: FromColumn>(&self, column: &str) -> sqlx::Result<T> {
        T::from_column(self, column)
    }

    /// A column that holds JSON.
    pub fn json<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<T> {
        let text: &str = on_row!(self, row => row.try_get(column))?;
        serde_json::from_str(text).map_err(|cause| sqlx::Error::Decode(cause.into()))
    }

    /// Every column with its name, whatever the table.
    pub fn values(&self) -> sqlx::Result<Vec<(String, Value<'static>)>> {
        let columns: Vec<_> = on_row!(self, row => row.columns().iter().map(|column| (column.name(), column.type_info().name())).collect());
        let value = |(name, type_name): (&str, &str)| {
            let value = match type_name {
                "TEXT" => Value::Text(self.get::<Option<String>>(name)?.map(Cow::Owned)),
                "BOOL" | "BOOLEAN" => Value::Flag(self.get(name)?),
                "BYTEA" | "BLOB" => Value::Bytes(self.get::<Vec<u8>>(name)?.into()),
                _ => Value::Number(self.get(name)?),
            };
            Ok((name.to_owned(), value))
        };
        columns.into_iter().map(value).collect()
    }
}

pub trait ToValue {
    fn to_value(&self) -> Value<'_>;
}

pub trait FromColumn: Sized {
    fn from_column(row: &Row, column: &str) -> sqlx::Result<Self>;
}

/// Implements both traits for a type that is stored as `$stored`.
macro_rules! columns {
    ($($type:ty as $stored:ty: |$value:ident| $to:expr, |$read:ident| $from:expr;)*) => {$(
        impl ToValue for $type {
            fn to_value(&self) -> Value<'_> {
                let $value = self;
                $to
            }
        }

        impl FromColumn for $type {
            fn from_column(row: &Row, column: &str) -> sqlx::Result<Self> {
                let $read: $stored = on_row!(row, row => row.try_get(column))?;
                Ok($from)
            }
        }
    )*};
}

columns! {
    i64 as i64: |number| Value::Number(Some(*number)), |number| number;
    u32 as i64: |number| Value::Number(Some((*number).into())), |number| number as u32;
    u64 as i64: |number| Value::Number(Some(*number as i64)), |number| number as u64;
    Amount as i64: |amount| Value::Number(Some(amount.micros())), |micros| Amount::from_micros(micros);
    Option<i64> as Option<i64>: |number| Value::Number(*number), |number| number;
    Option<u32> as Option<i64>:
        |number| Value::Number(number.map(i64::from)), |number| number.map(|number| number as u32);
    Option<Amount> as Option<i64>:
        |amount| Value::Number(amount.map(Amount::micros)), |micros| micros.map(Amount::from_micros);
    bool as bool: |flag| Value::Flag(*flag), |flag| flag;
    String as String: |text| text.as_str().to_value(), |text| text;
    Option<String> as Option<String>: |text| Value::Text(text.as_deref().map(Cow::Borrowed)), |text| text;
    Vec<u8> as Vec<u8>: |bytes| Value::Bytes(Cow::Borrowed(bytes)), |bytes| bytes;
}

impl ToValue for str {
    fn to_value(&self) -> Value<'_> {
        Value::Text(Some(Cow::Borrowed(self)))
    }
}

impl ToValue for [u8] {
    fn to_value(&self) -> Value<'_> {
        Value::Bytes(Cow::Borrowed(self))
    }
}

impl ToValue for Value<'_> {
    fn to_value(&self) -> Value<'_> {
        self.clone()
    }
}

impl<T: TextId> ToValue for T {
    fn to_value(&self) -> Value<'_> {
        (**self).to_value()
    }
}

impl<T: TextId> FromColumn for T {
    fn from_column(row: &Row, column: &str) -> sqlx::Result<Self> {
        let text: &str = on_row!(row, row => row.try_get(column))?;
        Ok(text.into())
    }
}

impl ToValue for Vec<String> {
    fn to_value(&self) -> Value<'_> {
        Value::Text(Some(json_text(self).into()))
    }
}

impl FromColumn for Vec<String> {
    fn from_column(row: &Row, column: &str) -> sqlx::Result<Self> {
        row.json(column)
    }
}

/// Stores enums under the same names that they have in JSON.
macro_rules! named_columns {
    ($($type:ty),*) => {$(
        impl $crate::database::value::ToValue for $type {
            fn to_value(&self) -> $crate::database::value::Value<'_> {
                $crate::database::value::name_of(self)
            }
        }

        impl $crate::database::value::FromColumn for $type {
            fn from_column(row: &$crate::database::value::Row, column: &str) -> sqlx::Result<Self> {
                let name: String = row.get(column)?;
                serde_json::from_value(name.into()).map_err(|cause| sqlx::Error::Decode(cause.into()))
            }
        }
    )*};
}
pub(super) use named_columns;

pub(super) fn name_of(variant: &impl Serialize) -> Value<'static> {
    Value::Text(Some(json_text(variant).trim_matches('"').to_owned().into()))
}
