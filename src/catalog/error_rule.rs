//! A manifest's rule for an error that comes with a successful status.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::meter::is_pointer;
use super::style::scalar;
use crate::document::Fault;
use crate::usage::Count;

pub const RULES_MAX: usize = 8;

/// With neither `is` nor `isNot`, any value is an error but null, false, zero, and an empty text, list or object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ErrorRule {
    /// A JSON pointer into the reply. A reply that has nothing there is no error.
    pub pointer: String,
    /// The reply is an error if it has this value there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is: Option<Value>,
    /// Or if it has any value there but this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_not: Option<Value>,
}

/// A value that a reply had at a pointer.
#[derive(Clone, Copy, Debug)]
pub enum Seen<'a> {
    /// A string's content, or a number or a word as it was written.
    Scalar(&'a str),
    Container {
        is_empty: bool,
    },
}

impl ErrorRule {
    pub fn matches(&self, seen: Seen<'_>) -> bool {
        // APIs write one status now as 200 and now as "200", so the type of a value does not count.
        let equals = |wanted: &Value| {
            let Seen::Scalar(text) = seen else { return false };
            text == scalar(wanted) || wanted.as_f64().is_some_and(|number| text.parse() == Ok(number))
        };
        match (&self.is, &self.is_not, seen) {
            (Some(wanted), ..) => equals(wanted),
            (_, Some(wanted), _) => !equals(wanted),
            (.., Seen::Container { is_empty }) => !is_empty,
            (.., Seen::Scalar(text)) => {
                !matches!(text, "" | "null" | "false") && Count::parse(text) != Some(Count::ZERO)
            }
        }
    }
}

pub(super) fn check(rules: &[ErrorRule]) -> Result<(), Fault> {
    let is_sound = |rule: &ErrorRule| {
        let values = || rule.is.iter().chain(&rule.is_not);
        is_pointer(&rule.pointer) && values().count() <= 1 && values().all(|it| !it.is_array() && !it.is_object())
    };
    if rules.len() <= RULES_MAX && rules.iter().all(is_sound) {
        return Ok(());
    }
    let problem = format!(
        "list at most {RULES_MAX} rules, each with a `pointer` such as /error, and at most one of `is` and `isNot`, which \
         take a text, a number, true or false"
    );
    Err(Fault::new("errorIf", problem))
}
