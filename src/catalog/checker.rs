//! Checks arguments against a tool's input schema, in bounded time.

use foldhash::HashMap;
use jsonschema::Validator;
use parking_lot::Mutex;
use serde_json::Value;

use super::branching::{self, Branches};
use crate::error::{Code, Error, Result};
use crate::json::{depth, json_text};
use crate::text::shortened;

/// The limit on the work of one check: the number of values in the arguments, multiplied by the schema's branches.
pub const STEPS_MAX: u64 = 100_000_000;
/// As much as takes about a millisecond, and so may block a thread that serves calls.
pub const BRIEF_STEPS_MAX: u64 = 200_000;
/// The fault of an `anyOf` or a `oneOf` holds every fault of every alternative, at about 500 bytes each. So past this
/// much work, wrong arguments are refused without saying where they are wrong.
const EXPLAINED_STEPS_MAX: u64 = 50_000;
const ALL_FAULTS_UP_TO_BYTES: usize = 4 << 10;

pub struct Checker {
    validator: Validator,
    branches: u64,
    has_alternatives: bool,
    /// The schema, kept only if it refers to itself. Its branches must then be counted for each depth of arguments.
    recurring: Option<Box<Value>>,
    branches_by_depth: Mutex<HashMap<usize, u64>>,
}

impl Checker {
    pub(super) fn new(validator: Validator, branches: Branches, schema: Value) -> Self {
        let recurring = branches.recurs.then(|| schema.into());
        Self {
            validator,
            branches: branches.count,
            has_alternatives: branches.has_alternatives,
            recurring,
            branches_by_depth: Mutex::default(),
        }
    }

    fn branches_for(&self, arguments: &Value) -> u64 {
        let Some(schema) = &self.recurring else { return self.branches };
        let count = |levels: &usize| branching::count(schema, Some(*levels)).count;
        *self.branches_by_depth.lock().entry(depth(arguments)).or_insert_with_key(count)
    }

    pub fn check(&self, arguments: &Value, tool: &str, steps_max: u64) -> Result<()> {
        let steps = self.branches_for(arguments).saturating_mul(count_values(arguments));
        if steps > steps_max {
            let message = format!(
                "The arguments are too large or too deeply nested to check against the input schema of `{tool}`. Send less."
            );
            return Err(Error::uncharged(Code::TooLarge, message));
        }
        if self.validator.is_valid(arguments) {
            return Ok(());
        }
        let describe = |fault: jsonschema::ValidationError<'_>| {
            let argument = shortened(&fault.instance_path().to_string().trim_start_matches('/').replace('/', "."), 100);
            let subject = if argument.is_empty() {
                "The arguments are wrong".into()
            } else {
                format!("The argument `{argument}` is wrong")
            };
            format!("{subject}: {}. ", shortened(&fault.masked_with("its value").to_string(), 300))
        };
        // Listing every fault takes memory for each, so a large input is told only its first.
        let faults: String = match json_text(arguments).len() {
            _ if self.has_alternatives && steps > EXPLAINED_STEPS_MAX => {
                "The arguments are wrong, and too many to say where. Send fewer values to be told. ".into()
            }
            ..=ALL_FAULTS_UP_TO_BYTES => self.validator.iter_errors(arguments).take(4).map(describe).collect(),
            _ => self.validator.validate(arguments).err().map(describe).unwrap_or_default(),
        };
        Err(Error::uncharged(
            Code::InvalidArguments,
            format!("{faults}`describe_service` shows the input schema of `{tool}`."),
        ))
    }
}

fn count_values(value: &Value) -> u64 {
    1 + match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(fields) => fields.values().map(count_values).sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::catalog::schema::InputSchema;

    #[test]
    fn many_values_that_miss_many_alternatives_are_refused_without_listing_each_fault() {
        let codes: Vec<_> = (0..250).map(|code| json!({ "const": code })).collect();
        let list_or_null = json!({ "anyOf": [{ "type": "array", "items": { "oneOf": codes } }, { "type": "null" }] });
        let checker = InputSchema::new(&json!({ "properties": { "codes": list_or_null } })).compile().unwrap();
        let check =
            |code: i32, times: usize| checker.check(&json!({ "codes": vec![code; times] }), "tool", super::STEPS_MAX);

        assert_eq!(check(7, 10_000), Ok(()));
        assert!(check(-1, 10).unwrap_err().message.contains("The argument `codes` is wrong"));
        assert!(check(-1, 10_000).unwrap_err().message.contains("too many to say where"));
    }
}
