//! Why a query failed, as far as that decides what to do next.

use crate::error::{Code, Error, Fact};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// It is down, restarting or busy. The same query may work later.
    Unreachable,
    /// It will never take these values, such as a second row with a unique id.
    BadValues,
    /// It answers, but something must be mended first: a right, a full disk, a damaged table.
    Refused,
}

impl Failure {
    pub fn of(cause: &sqlx::Error) -> Self {
        let sqlx::Error::Database(answer) = cause else {
            let is_ours = matches!(
                cause,
                sqlx::Error::Decode(_) | sqlx::Error::ColumnDecode { .. } | sqlx::Error::ColumnNotFound(_)
            );
            return if is_ours { Self::Refused } else { Self::Unreachable };
        };
        let code = answer.code().unwrap_or_default();
        if answer.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some() {
            return Self::of_sqlite(code.parse().unwrap_or_default());
        }
        // The first two characters of an SQLSTATE are its class. See "PostgreSQL Error Codes" in its manual.
        match (code.get(..2).unwrap_or_default(), &*code) {
            ("08" | "40" | "57", _) | (_, "53300" | "55P03" | "25P03") => Self::Unreachable,
            ("22" | "23" | "54", _) => Self::BadValues,
            _ => Self::Refused,
        }
    }

    fn of_sqlite(extended_code: u32) -> Self {
        const BUSY: u32 = 5;
        const LOCKED: u32 = 6;
        const TOO_BIG: u32 = 18;
        const CONSTRAINT: u32 = 19;
        const RAISED_BY_TRIGGER: u32 = 1811;
        match extended_code % 256 {
            BUSY | LOCKED => Self::Unreachable,
            TOO_BIG | CONSTRAINT if extended_code != RAISED_BY_TRIGGER => Self::BadValues,
            _ => Self::Refused,
        }
    }
}

/// A tenant is not told the database's own words. The log has them.
impl From<sqlx::Error> for Error {
    fn from(cause: sqlx::Error) -> Self {
        tracing::warn!(%cause, "the database failed");
        let error = match Failure::of(&cause) {
            Failure::Unreachable => database_is_away(),
            _ => Self::new(
                Code::Unavailable,
                "The database refused the hub's request. The operator's log has the cause.",
            ),
        };
        error.retry_after_ms(1000)
    }
}

pub fn database_is_away() -> Error {
    Error::new(Code::Unavailable, "The database cannot be reached. Try again shortly.").because(Fact::DatabaseIsAway)
}
