//! How many of a schema's branches one value can be checked against. References let a short schema double that at
//! every step.

use foldhash::HashMap;
use serde_json::Value;

pub const BRANCHES_MAX: u64 = 20_000;
const NESTING_MAX: usize = 1000;

pub fn count(schema: &Value) -> u64 {
    Walk { root: schema, by_reference: HashMap::default() }.branches(schema, 0)
}

struct Walk<'a> {
    root: &'a Value,
    by_reference: HashMap<&'a str, u64>,
}

impl<'a> Walk<'a> {
    fn branches(&mut self, schema: &'a Value, nesting: usize) -> u64 {
        if nesting > NESTING_MAX {
            return u64::MAX;
        }
        // Branches on the same value add up. Of those on its parts, each part meets only one.
        let (mut on_same, mut on_part) = (1_u64, 0);
        for (keyword, inner) in schema.as_object().into_iter().flatten() {
            let (same, parts): (Vec<_>, Vec<_>) = match (keyword.as_str(), inner) {
                ("$ref", Value::String(reference)) => {
                    on_same = on_same.saturating_add(self.follow(reference, nesting + 1));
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
            on_same = same.iter().fold(on_same, |sum, branch| sum.saturating_add(self.branches(branch, nesting + 1)));
            on_part = parts.iter().fold(on_part, |most, part| most.max(self.branches(part, nesting + 1)));
        }
        on_same.saturating_add(on_part)
    }

    fn follow(&mut self, reference: &'a str, nesting: usize) -> u64 {
        if let Some(known) = self.by_reference.get(reference) {
            return *known;
        }
        // A reference back to one that is being followed counts once.
        self.by_reference.insert(reference, 1);
        let target = self.root.pointer(&super::route::decode(reference.trim_start_matches('#')));
        let count = target.map_or(1, |target| self.branches(target, nesting));
        self.by_reference.insert(reference, count);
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
            count(&json!({ "$ref": "#/$defs/d0", "$defs": (0..30).map(link).collect::<Map<_, _>>() }))
        };
        assert!(chain(|next| json!({ "anyOf": [next, next] })) > BRANCHES_MAX);
        assert!(chain(|next| json!({ "properties": { "a": next, "b": next } })) < 100);
    }
}
