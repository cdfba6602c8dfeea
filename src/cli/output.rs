//! Tables for people, JSON for scripts.

use std::io::Write;

use serde_json::Value;

use crate::error::Error;
use crate::text::shortened;

const CELL_MAX_CHARS: usize = 80;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

/// A closed pipe, as after `| head`, is not an error.
pub fn print(text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", text.trim_end_matches('\n'));
}

pub fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", text.lines().map(printable).collect::<Vec<_>>().join("\n"));
}

/// Replaces control characters with spaces, so that text from a provider or a hub cannot send commands to the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}

pub fn pretty(value: &Value) -> String {
    format!("{value:#}").lines().map(printable).collect::<Vec<_>>().join("\n")
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => printable(text),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            items.iter().map(cell).collect::<Vec<_>>().join(", ")
        }
        other => printable(&other.to_string()),
    }
}

fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let padded: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        padded.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn table(items: &[Value], columns: &[&str]) -> String {
    let cut =
        |column: usize, text: String| if column + 1 == columns.len() { text } else { shortened(&text, CELL_MAX_CHARS) };
    let row = |item: &Value| columns.iter().enumerate().map(|(column, name)| cut(column, cell(&item[name]))).collect();
    let header = columns.iter().map(|name| crate::catalog::import::names::snake_case(name).to_uppercase()).collect();
    aligned(&std::iter::once(header).chain(items.iter().map(row)).collect::<Vec<_>>())
}

pub fn fields(object: &Value) -> String {
    let is_empty = |value: &Value| {
        value.is_null()
            || *value == ""
            || value.as_array().is_some_and(Vec::is_empty)
            || value.as_object().is_some_and(|fields| fields.is_empty())
    };
    let shown = object.as_object().into_iter().flatten().filter(|(_, value)| !is_empty(value));
    aligned(&shown.map(|(name, value)| vec![name.clone(), cell(value)]).collect::<Vec<_>>())
}

impl Output {
    /// Prints a page of `items` as a table of `columns`, and any other value as a list of its fields.
    pub fn show(self, value: &Value, columns: &[&str]) {
        self.either(value, || match value["items"].as_array() {
            Some(items) if items.is_empty() => "None.".into(),
            Some(items) => table(items, columns),
            None => fields(value),
        });
        if let Some(cursor) = value["nextCursor"].as_str().filter(|_| !self.json) {
            note(&format!("There are more: add --cursor {cursor}"));
        }
    }

    /// Prints only `field` if one is named, and otherwise the whole value.
    pub fn field_or_all(self, value: &Value, field: Option<&str>, columns: &[&str]) {
        match field {
            Some(field) => self.either(&value[field], || cell(&value[field])),
            None => self.show(value, columns),
        }
    }

    /// Prints `value` under `--json`, and otherwise the text that `for_people` makes.
    pub fn either(self, value: &Value, for_people: impl FnOnce() -> String) {
        print(&if self.json { value.to_string() } else { for_people() });
    }

    pub fn error(self, error: &Error) {
        if self.json {
            let _ = writeln!(std::io::stderr(), "{}", error.body());
        } else {
            note(&format!("error: {error} [{}]", error.code.name()));
        }
    }
}
