//! A line on the terminal that shows long work going on. Scripts and quick commands never see it.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

const REDRAW_EVERY: Duration = Duration::from_millis(500);

pub async fn waiting<T>(what: &str, work: impl Future<Output = T>) -> T {
    counting(what, (&AtomicU64::new(0), ""), work).await
}

/// Runs `work`, and shows its time so far. `work` counts its progress in `done`, which is shown with its `unit` once it
/// is above zero.
pub async fn counting<T>(what: &str, (done, unit): (&AtomicU64, &str), work: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let mut work = std::pin::pin!(work);
    // Each line is padded to the width of the one before it, which it must overwrite.
    let mut width = 0;
    if !std::io::stderr().is_terminal() {
        return work.await;
    }
    let mut draw = |line: &str| {
        let _ = write!(std::io::stderr(), "{line:width$}\r");
        width = line.chars().count();
    };
    loop {
        if let Ok(result) = tokio::time::timeout(REDRAW_EVERY, &mut work).await {
            draw("");
            return result;
        }
        let count = match done.load(Ordering::Relaxed) {
            0 => String::new(),
            count => format!("{count} {unit}, "),
        };
        draw(&format!("{what}: {count}{} s", started.elapsed().as_secs()));
    }
}
