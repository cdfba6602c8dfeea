//! Forms and their fields. Each posts to its own page, and names the action that it asks for.

use super::visit::Fields;
use crate::error::{Error, Fact};

#[derive(Default)]
pub struct Form {
    pub title: String,
    pub about: String,
    pub fields: Vec<Field>,
    pub picks: Vec<Pick>,
    /// Actions and their labels; the first is the main one. With an empty action the form only sets the page's query.
    pub submits: Vec<(&'static str, &'static str)>,
    /// Which record it is about, where a page has several.
    pub subject: String,
    pub error: Option<String>,
    /// Shown as its title alone until it is opened.
    pub is_folded: bool,
    /// The fields from this one on are folded away.
    pub more_from: Option<usize>,
}

#[derive(Default)]
pub struct Field {
    pub name: &'static str,
    pub label: &'static str,
    /// An input's type, or `textarea`, `select` or `amount`.
    pub kind: &'static str,
    pub value: String,
    pub hint: String,
    /// Values and their labels.
    pub options: Vec<(String, String)>,
    /// For each option, the arguments to start from.
    pub examples: Vec<String>,
    pub autocomplete: &'static str,
    pub is_required: bool,
    pub is_wrong: bool,
}

/// A tool that may be sold, and its price.
pub struct Pick {
    pub name: String,
    pub about: String,
    pub is_chosen: bool,
    pub price: String,
}

/// A form of one button.
pub struct Button {
    pub action: &'static str,
    pub subject: String,
    pub label: &'static str,
    /// Asked before something that cannot be undone.
    pub question: &'static str,
}

impl Button {
    pub fn new(action: &'static str, label: &'static str, subject: &str) -> Self {
        Self { action, subject: subject.into(), label, question: "" }
    }

    pub fn asking(self, question: &'static str) -> Self {
        Self { question, ..self }
    }
}

impl Field {
    pub fn new(kind: &'static str, name: &'static str, label: &'static str) -> Self {
        Self { name, label, kind, autocomplete: "off", ..Self::default() }
    }

    pub fn text(name: &'static str, label: &'static str) -> Self {
        Self::new("text", name, label)
    }

    pub fn amount(name: &'static str, label: &'static str) -> Self {
        Self::new("amount", name, label)
    }

    pub fn select<A: ToString, B: ToString>(
        name: &'static str,
        label: &'static str,
        options: impl IntoIterator<Item = (A, B)>,
    ) -> Self {
        Self {
            options: options.into_iter().map(|(value, label)| (value.to_string(), label.to_string())).collect(),
            ..Self::new("select", name, label)
        }
    }

    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub fn value(self, value: impl ToString) -> Self {
        Self { value: value.to_string(), ..self }
    }

    pub fn value_if(self, value: Option<impl ToString>) -> Self {
        self.value(value.map(|value| value.to_string()).unwrap_or_default())
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    pub fn completes(self, autocomplete: &'static str) -> Self {
        Self { autocomplete, ..self }
    }
}

impl Form {
    pub fn new(
        title: &str,
        (action, label): (&'static str, &'static str),
        fields: impl IntoIterator<Item = Field>,
    ) -> Self {
        Self {
            title: title.into(),
            submits: vec![(action, label)],
            fields: fields.into_iter().collect(),
            ..Self::default()
        }
    }

    pub fn about(self, about: impl Into<String>) -> Self {
        Self { about: about.into(), ..self }
    }

    pub fn or(mut self, action: &'static str, label: &'static str) -> Self {
        self.submits.push((action, label));
        self
    }

    pub fn on(self, subject: &str) -> Self {
        Self { subject: subject.into(), ..self }
    }

    pub fn folded(self, is_folded: bool) -> Self {
        Self { is_folded, ..self }
    }

    pub fn with_more_from(self, field: usize) -> Self {
        Self { more_from: Some(field), ..self }
    }

    pub fn only_asks(&self) -> bool {
        self.submits[0].0.is_empty()
    }

    pub fn has_file(&self) -> bool {
        self.fields.iter().any(|field| field.kind == "file")
    }

    pub fn was_sent_as(&self, sent: &Fields) -> bool {
        !self.only_asks()
            && self.submits.iter().any(|(action, _)| *action == sent.raw("action"))
            && self.subject == sent.raw("subject")
    }

    /// Keeps what was typed, except passwords. An error about one field marks it, and calls it by its label.
    pub fn refill(&mut self, sent: &Fields, error: &Error, mut wording: String) {
        for field in &mut self.fields {
            if let Some(Fact::WrongField { name, problem }) = error.fact.as_deref()
                && name.rsplit('.').next() == Some(field.name)
            {
                field.is_wrong = true;
                wording = [field.label, problem].concat();
            }
            if field.kind != "password" {
                field.value = sent.raw(field.name).into();
            }
        }
        for pick in &mut self.picks {
            pick.is_chosen = sent.text(&format!("sell.{}", pick.name)).is_some();
            pick.price = sent.raw(&format!("price.{}", pick.name)).into();
        }
        self.error = Some(wording.replace('`', ""));
        self.is_folded = false;
    }
}
