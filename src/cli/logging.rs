//! Logs on standard error, written in batches so that a call never waits for them.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use parking_lot::Mutex;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::input::variable;
use crate::config::{LogFormat, Settings};
use crate::error::{Error, Result};

const FLUSH_EVERY: Duration = Duration::from_millis(100);
/// If nothing reads the log, lines past this are dropped rather than stall the hub.
const WAITING_MAX_BYTES: usize = 16 << 20;
/// At the `info` level these libraries log every request or thread, so they are turned down.
const QUIET_LIBRARIES: &str = "rmcp=off,actix_server=warn,sqlx=error";

static WAITING: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Batched;

impl Write for Batched {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let mut waiting = WAITING.lock();
        if waiting.len() < WAITING_MAX_BYTES {
            waiting.extend_from_slice(line);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn flush() {
    // Standard error is locked before the batch is taken, so two flushes cannot write their batches out of order.
    let mut stderr = std::io::stderr().lock();
    let lines = std::mem::take(&mut *WAITING.lock());
    let _ = stderr.write_all(&lines);
}

pub fn start(settings: &Settings) -> Result<()> {
    let is_level_or_pair =
        |part: &str| part.contains('=') || part.parse::<tracing::level_filters::LevelFilter>().is_ok();
    let filter = format!("{QUIET_LIBRARIES},{}", settings.log)
        .parse::<Targets>()
        .ok()
        .filter(|_| settings.log.split(',').all(is_level_or_pair));
    let filter = filter.ok_or_else(|| {
        Error::invalid("`STALLAGE_LOG` must be a level such as `info`, or a filter such as `info,stallage=debug`.")
    })?;
    let is_terminal = std::io::stderr().is_terminal();
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Batched).with_target(false);
    let lines = if settings.log_format == LogFormat::Json || settings.log_format == LogFormat::Auto && !is_terminal {
        lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
    } else {
        lines.with_ansi(is_terminal && variable("NO_COLOR").is_none()).boxed()
    };
    tracing_subscriber::registry().with(filter).with(lines).try_init().map_err(Error::internal)?;
    let flush_for_ever = || {
        loop {
            std::thread::sleep(FLUSH_EVERY);
            flush();
        }
    };
    std::thread::Builder::new().name("log".into()).spawn(flush_for_ever).map(drop).map_err(Error::internal)
}
