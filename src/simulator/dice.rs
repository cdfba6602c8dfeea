//! Random choices. They come from the same seeded source as the hub's own ids.

use std::ops::Range;
use std::time::Duration;

use crate::random;

pub fn chance(probability: f64) -> bool {
    random::value::<f64>() < probability
}

pub fn between(range: Range<i64>) -> i64 {
    range.start + (random::value::<u64>() % (range.end - range.start) as u64) as i64
}

/// Nothing if there are no choices.
pub fn pick<T: Clone>(choices: &[T]) -> Option<T> {
    (!choices.is_empty()).then(|| choices[between(0..choices.len() as i64) as usize].clone())
}

pub fn one_of<T: Clone, const N: usize>(choices: [T; N]) -> T {
    choices[between(0..N as i64) as usize].clone()
}

pub fn millis(range: Range<i64>) -> Duration {
    Duration::from_millis(between(range) as u64)
}

pub async fn pause(range_ms: Range<i64>) {
    tokio::time::sleep(millis(range_ms)).await;
}
