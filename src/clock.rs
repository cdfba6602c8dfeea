//! Time as Unix milliseconds, and the UTC calendar.

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, SecondsFormat, Utc};

pub const SECOND_MS: i64 = 1000;
pub const MINUTE_MS: i64 = 60 * SECOND_MS;
pub const HOUR_MS: i64 = 60 * MINUTE_MS;
pub const DAY_MS: i64 = 24 * HOUR_MS;

pub fn now_ms() -> i64 {
    #[cfg(test)]
    if let Some(now_ms) = simulated::now_ms() {
        return now_ms;
    }
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

fn utc(at_ms: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(at_ms).unwrap_or_default()
}

fn midnight_ms(date: NaiveDate) -> i64 {
    date.and_time(NaiveTime::MIN).and_utc().timestamp_millis()
}

pub fn rfc3339(at_ms: i64) -> String {
    utc(at_ms).to_rfc3339_opts(SecondsFormat::Millis, true)
}

pub fn date(at_ms: i64) -> String {
    utc(at_ms).date_naive().to_string()
}

/// Reads `2027-01-31`, as its first instant, or an RFC 3339 time.
pub fn parse(text: &str) -> Option<i64> {
    let instant = DateTime::parse_from_rfc3339(text).map(|time| time.timestamp_millis());
    instant.or_else(|_| text.parse().map(midnight_ms)).ok()
}

pub fn day_number(at_ms: i64) -> i64 {
    at_ms.div_euclid(DAY_MS)
}

pub fn month_number(at_ms: i64) -> i64 {
    let time = utc(at_ms);
    i64::from(time.year()) * 12 + i64::from(time.month0())
}

pub fn month_start_ms(month_number: i64) -> i64 {
    NaiveDate::from_ymd_opt((month_number / 12) as i32, (month_number % 12) as u32 + 1, 1).map_or(0, midnight_ms)
}

/// Lets the simulator run this thread's wall clock off tokio's paused one.
#[cfg(test)]
pub mod simulated {
    use std::cell::Cell;

    use tokio::time::Instant;

    #[derive(Clone, Copy)]
    pub struct Clock {
        pub started: Instant,
        /// What the clock showed at `started`.
        pub origin_ms: i64,
    }

    impl Clock {
        pub fn now_ms(self) -> i64 {
            self.origin_ms + self.started.elapsed().as_millis() as i64
        }
    }

    thread_local! {
        static CLOCK: Cell<Option<Clock>> = const { Cell::new(None) };
    }

    /// Returns the clock that was in use.
    pub fn replace(clock: Option<Clock>) -> Option<Clock> {
        CLOCK.replace(clock)
    }

    pub(super) fn now_ms() -> Option<i64> {
        CLOCK.get().map(Clock::now_ms)
    }
}
