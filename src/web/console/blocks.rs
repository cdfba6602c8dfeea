//! What pages are made of.

use super::chart::Chart;
use super::form::{Button, Form};
use super::visit::{Fields, Visit};
use super::wording::{for_people, money};
use crate::error::Error;
use crate::json::json_value;
use crate::money::Amount;

#[derive(Default)]
pub struct Screen {
    pub title: String,
    pub lead: String,
    pub blocks: Vec<Block>,
    /// For a page that is one short form.
    pub is_narrow: bool,
    /// Where to send the browser instead.
    pub leave_for: Option<String>,
    /// Lets a form end in a redirect to another site.
    pub forms_lead_to_scheme: Option<String>,
}

pub enum Block {
    Notice {
        text: String,
        is_problem: bool,
    },
    Link {
        url: String,
        text: String,
    },
    Buttons(Vec<Button>),
    /// Links, with whether each is the chosen one.
    Tabs(Vec<(String, String, bool)>),
    Stats(Vec<(&'static str, String)>),
    Facts {
        title: String,
        rows: Vec<(&'static str, Cell)>,
    },
    Code {
        title: String,
        text: String,
    },
    Cards(Vec<Card>),
    Charts(Vec<Chart>),
    Table(Table),
    Form(Form),
}

pub struct Card {
    pub url: String,
    pub title: String,
    pub text: String,
    pub notes: Vec<String>,
}

pub struct Table {
    pub title: String,
    /// A heading that starts with `>` is over numbers, and aligned right.
    pub columns: &'static [&'static str],
    pub rows: Vec<Vec<Cell>>,
    /// What to do next, when there are no rows.
    pub when_empty: &'static str,
    pub next_url: Option<String>,
}

pub enum Cell {
    Text(String),
    Number(String),
    Code(String),
    Link {
        url: String,
        text: String,
        depth: usize,
    },
    Badge {
        text: String,
        tone: &'static str,
    },
    /// Spend against each of a token's limits: the label, and the share used in thousandths.
    Meters(Vec<(String, i64)>),
    Buttons(Vec<Button>),
}

/// An RFC 3339 time, to the minute.
pub fn time(at: &str) -> String {
    at.get(..16).unwrap_or(at).replace('T', " ")
}

/// How an enum is spelled in the API.
pub fn word(value: impl serde::Serialize) -> String {
    json_value(&value).as_str().unwrap_or_default().replace('_', " ")
}

pub fn percent(rate: Option<f64>) -> String {
    rate.map_or_else(|| "–".into(), |rate| format!("{}%", (rate * 1000.0).round() / 10.0))
}

pub fn milliseconds(latency_ms: Option<u64>) -> String {
    latency_ms.map_or_else(
        || "–".into(),
        |latency_ms| if latency_ms == 0 { "<1 ms".into() } else { format!("{latency_ms} ms") },
    )
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub fn code(text: impl ToString) -> Self {
        Self::Code(text.to_string())
    }

    pub fn number(number: impl ToString) -> Self {
        Self::Number(number.to_string())
    }

    pub fn money(amount: Amount) -> Self {
        Self::Number(money(amount))
    }

    pub fn time(at: &str) -> Self {
        Self::Badge { text: time(at), tone: "time" }
    }

    pub fn link(url: String, text: impl ToString) -> Self {
        Self::Link { url, text: text.to_string(), depth: 0 }
    }

    pub fn state(state: impl serde::Serialize) -> Self {
        let text = word(state);
        let tone = match text.as_str() {
            "active" | "live" | "paid" | "approved" => "badge good",
            "paused" | "in review" | "requested" | "waiting" | "unknown" => "badge waiting",
            "suspended" | "stopped" | "failed" | "rejected" => "badge bad",
            _ => "badge",
        };
        Self::Badge { text, tone }
    }
}

impl Block {
    pub fn notice(text: &str) -> Self {
        Self::Notice { text: text.into(), is_problem: false }
    }

    pub fn problem(text: &str) -> Self {
        Self::Notice { text: text.replace('`', ""), is_problem: true }
    }

    pub fn link(url: &str, text: &str) -> Self {
        Self::Link { url: url.into(), text: text.into() }
    }

    /// A link to a queue, if anything is in it.
    pub fn waiting(count: usize, url: &str, what: &str) -> Option<Self> {
        (count > 0).then(|| Self::link(url, &format!("{what}: {count}")))
    }

    pub fn code(title: &str, text: impl Into<String>) -> Self {
        Self::Code { title: title.into(), text: text.into() }
    }

    pub fn facts(title: &str, rows: impl IntoIterator<Item = (&'static str, Cell)>) -> Self {
        Self::Facts {
            title: title.into(),
            rows: rows
                .into_iter()
                .filter(|(_, cell)| !matches!(cell, Cell::Text(text) | Cell::Code(text) if text.is_empty()))
                .collect(),
        }
    }

    pub fn table(
        title: &str,
        columns: &'static [&'static str],
        when_empty: &'static str,
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Self {
        Self::Table(Table {
            title: title.into(),
            columns,
            rows: rows.into_iter().collect(),
            when_empty,
            next_url: None,
        })
    }

    pub fn paged(mut self, visit: &Visit, next_cursor: Option<String>) -> Self {
        if let Self::Table(table) = &mut self {
            table.next_url = next_cursor.map(|cursor| visit.url_with("cursor", &cursor));
        }
        self
    }

    /// Links that set one query value; the first is the default.
    pub fn tabs(visit: &Visit, name: &str, choices: &[(&str, &str)]) -> Self {
        let chosen = visit.query.text(name).unwrap_or_else(|| choices[0].0.into());
        Self::Tabs(
            choices
                .iter()
                .map(|(value, text)| (visit.url_with(name, value), (*text).into(), *value == chosen))
                .collect(),
        )
    }
}

impl Screen {
    pub fn new(title: impl Into<String>, lead: impl Into<String>, blocks: impl IntoIterator<Item = Block>) -> Self {
        Self { title: title.into(), lead: lead.into(), blocks: blocks.into_iter().collect(), ..Self::default() }
    }

    pub fn narrow(self) -> Self {
        Self { is_narrow: true, ..self }
    }

    pub fn and(mut self, more: impl IntoIterator<Item = Block>) -> Self {
        self.blocks.extend(more);
        self
    }

    /// Puts the error on the form that was sent, with what was typed into it; or else at the top.
    pub fn show_failure(&mut self, sent: &Fields, error: &Error) {
        let form = self.blocks.iter_mut().find_map(|block| match block {
            Block::Form(form) if form.was_sent_as(sent) => Some(form),
            _ => None,
        });
        match form {
            Some(form) => form.refill(sent, error, for_people(error)),
            None => self.blocks.insert(0, Block::problem(&for_people(error))),
        }
    }
}

impl Form {
    pub fn block(self) -> Block {
        Block::Form(self)
    }
}
