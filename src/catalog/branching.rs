//! Estimates how expensive a JSON Schema is to check, as the number of subschemas ("branches") that one value can be
//! checked against. With `$ref`, even a short schema can double that number at every step.

use foldhash::HashMap;
use serde_json::Value;

use crate::text::percent_decoded;

pub const BRANCHES_MAX: u64 = 20_000;
const NESTING_MAX: usize = 1000;

pub struct Branches {
    pub count: u64,
    /// A reference leads back to itself, so a deeper value can meet more branches.
    pub recurs: bool,
    /// It has an `anyOf` or a `oneOf`.
    pub has_alternatives: bool,
}

/// Counts the branches for a value that is nested `levels` deep. With `None` the depth is unknown, and a reference that
/// leads back to itself counts as one branch.
pub fn count(schema: &Value, levels: Option<usize>) -> Branches {
    let mut walk = Walk { root: schema, by_reference: HashMap::default(), recurs: false, has_alternatives: false };
    let count = walk.branches(schema, levels, 0);
    Branches { count, recurs: walk.recurs, has_alternatives: walk.has_alternatives }
}

struct Walk<'a> {
    root: &'a Value,
    /// The count for each reference at each depth. It is `None` while the reference is still being followed, which is
    /// how a cycle is noticed.
    by_reference: HashMap<(&'a str, Option<usize>), Option<u64>>,
    recurs: bool,
    has_alternatives: bool,
}

impl<'a> Walk<'a> {
    fn branches(&mut self, schema: &'a Value, levels: Option<usize>, nesting: usize) -> u64 {
        if nesting > NESTING_MAX {
            return u64::MAX;
        }
        // Subschemas for the value itself, as in `anyOf`, may all be checked, so their counts add up. A property or an
        // item is checked only against its own subschema, so among those the largest count is taken.
        let mut on_same = 1_u64;
        let mut on_part = 0_u64;
        for (keyword, inner) in schema.as_object().into_iter().flatten() {
            self.has_alternatives |= keyword == "anyOf" || keyword == "oneOf";
            let (same, parts): (Vec<_>, Vec<_>) = match (keyword.as_str(), inner) {
                ("$ref", Value::String(reference)) => {
                    on_same = on_same.saturating_add(self.follow(reference, levels, nesting + 1));
                    continue;
                }
                ("allOf" | "anyOf" | "oneOf", Value::Array(branches)) => (branches.iter().collect(), vec![]),
                ("not" | "if" | "then" | "else", _) => (vec![inner], vec![]),
                ("dependentSchemas" | "dependencies", Value::Object(named)) => (named.values().collect(), vec![]),
                ("properties" | "patternProperties", Value::Object(named)) => (vec![], named.values().collect()),
                ("items" | "prefixItems", Value::Array(items)) => (vec![], items.iter().collect()),
                ("items" | "contains" | "additionalProperties" | "propertyNames", _) => (vec![], vec![inner]),
                _ => continue,
            };
            for branch in same {
                on_same = on_same.saturating_add(self.branches(branch, levels, nesting + 1));
            }
            if levels != Some(0) {
                for part in parts {
                    on_part = on_part.max(self.branches(part, levels.map(|levels| levels - 1), nesting + 1));
                }
            }
        }
        on_same.saturating_add(on_part)
    }

    fn follow(&mut self, reference: &'a str, levels: Option<usize>, nesting: usize) -> u64 {
        if let Some(known) = self.by_reference.get(&(reference, levels)) {
            self.recurs |= known.is_none();
            return known.unwrap_or(1);
        }
        self.by_reference.insert((reference, levels), None);
        let target = self.root.pointer(&percent_decoded(reference.trim_start_matches('#')));
        let count = target.map_or(1, |target| self.branches(target, levels, nesting));
        self.by_reference.insert((reference, levels), Some(count));
        count
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    #[test]
    fn branches_that_double_pass_the_limit_and_properties_that_share_a_type_do_not() {
        let chain = |step: fn(Value) -> Value| {
            let link = |index: usize| (format!("d{index}"), step(json!({ "$ref": format!("#/$defs/d{}", index + 1) })));
            count(&json!({ "$ref": "#/$defs/d0", "$defs": (0..30).map(link).collect::<Map<_, _>>() }), None).count
        };
        assert!(chain(|next| json!({ "anyOf": [next, next] })) > BRANCHES_MAX);
        assert!(chain(|next| json!({ "properties": { "a": next, "b": next } })) < 100);
    }

    #[test]
    fn a_schema_that_recurs_doubles_with_the_depth_of_the_value() {
        let branch = json!({ "properties": { "a": { "$ref": "#" } } });
        let schema = json!({ "anyOf": [branch, branch] });
        assert!(count(&schema, None).recurs && !count(&json!({ "$ref": "#/$defs/a" }), None).recurs);
        assert!(count(&schema, Some(3)).count < 100 && count(&schema, Some(40)).count > 1 << 40);
    }
}
