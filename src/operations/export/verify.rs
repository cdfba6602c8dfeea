//! Checks an export against a signed statement, with no hub.

use std::io::BufRead;

use serde::Deserialize;
use serde_json::Value;

use super::{COLUMNS, Row, USAGE, json_line};
use crate::digest::Digest;
use crate::error::{Error, Result};

/// Checks an export, in either format, against the verified payload of a signed statement. Returns its number of rows.
pub fn verify(statement: &Value, mut export: impl BufRead) -> Result<u64> {
    let unreadable = |row: u64, cause: &dyn std::fmt::Display| {
        Error::invalid(format!("Row {} of the export cannot be read: {cause}.", row + 1))
    };
    let mut hash = Digest::hasher();
    let mut rows = 0;
    let mut take = |row: Result<Row, Box<dyn std::error::Error>>| {
        hash.update(&json_line(&row.map_err(|cause| unreadable(rows, &cause))?));
        rows += 1;
        Ok::<_, Error>(())
    };
    let start = export.fill_buf().map_err(|cause| unreadable(0, &cause))?;
    if start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start().starts_with(b"{") {
        for line in export.lines().filter(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty())) {
            take(line.map_err(Into::into).and_then(|line| {
                let mut named = std::collections::HashMap::<String, String>::deserialize(
                    serde_json::from_str::<Value>(line.trim_start_matches('\u{feff}'))?,
                )?;
                let row = COLUMNS.map(|column| named.remove(column).unwrap_or_default());
                if named.is_empty() { Ok(row) } else { Err("it has a field that exports do not".into()) }
            }))?;
        }
    } else {
        let mut reader = csv::Reader::from_reader(export);
        // An export from version 0.1.0 has no `usage`.
        if reader.headers().is_ok_and(|names| !names.is_empty() && *names != COLUMNS[..] && *names != COLUMNS[..USAGE])
        {
            return Err(Error::invalid(format!(
                "The export's columns must be {}, with commas between them.",
                COLUMNS.join(", ")
            )));
        }
        let unguarded = |cell: &str| cell.strip_prefix('\'').unwrap_or(cell).to_owned();
        for record in reader.records() {
            let row =
                record.map(|cells| std::array::from_fn(|column| unguarded(cells.get(column).unwrap_or_default())));
            take(row.map_err(Into::into))?;
        }
    }
    match statement["rows"].as_u64().unwrap_or(0) {
        signed if signed > rows => Err(Error::invalid(format!(
            "The export is missing rows: it has {rows}, and the statement was signed over {signed}."
        ))),
        signed if signed < rows => Err(Error::invalid(format!(
            "The export has added rows: it has {rows}, and the statement was signed over {signed}."
        ))),
        _ if statement["rowsHash"] != Digest::from(hash).hex() => {
            Err(Error::invalid("A row of the export was changed, replaced or moved."))
        }
        _ => Ok(rows),
    }
}
