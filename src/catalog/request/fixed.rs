//! Keeps a buyer from changing what billing depends on: the fields that a manifest fixes, and the arguments that a price
//! follows.

use foldhash::HashSet;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::wrong;
use crate::catalog::manifest::ToolSpec;
use crate::catalog::shape::Shape;
use crate::error::Result;
use crate::json::json_text;
use crate::text::shortened;

/// As a server that ignores letter case sees a name. Going through upper case also folds letters such as `ſ`.
fn folded(name: &str) -> String {
    name.to_uppercase().to_lowercase()
}

/// Refuses a field that is not one of `known`, but that some servers would take for one.
pub fn check_letter_case<'a>(sent: &Map<String, Value>, known: impl Iterator<Item = &'a str>) -> Result<()> {
    let known: HashSet<&str> = known.collect();
    let mut others = sent.keys().filter(|name| !known.contains(name.as_str())).peekable();
    if others.peek().is_none() {
        return Ok(());
    }
    let known: HashSet<String> = known.iter().map(|name| folded(name)).collect();
    match others.find(|name| known.contains(&folded(name))) {
        Some(name) => Err(wrong(format_args!(
            "`{}` differs from one of the tool's arguments only in letter case. Spell it as the tool does",
            shortened(name, 80)
        ))),
        None => Ok(()),
    }
}

/// The same, at every level of objects that the schema describes.
pub fn check_nested_letter_case(sent: &Map<String, Value>, shape: Shape<'_>) -> Result<()> {
    for (name, inner) in shape.properties() {
        if let Some(Value::Object(members)) = sent.get(name) {
            check_letter_case(members, inner.properties().map(|(name, _)| name))?;
            check_nested_letter_case(members, inner)?;
        }
    }
    Ok(())
}

/// Refuses an undeclared argument that has the name by which the provider knows a declared one.
pub fn check_providers_names(sent: &Map<String, Value>, spec: &ToolSpec, shape: Shape<'_>) -> Result<()> {
    let renamed: HashSet<_> = spec.parameters.values().filter_map(|how| how.name.as_deref()).map(folded).collect();
    let is_disguised = |name: &&String| {
        !renamed.is_empty()
            && renamed.contains(&folded(name))
            && shape.property(name).is_none()
            && !spec.parameters.contains_key(*name)
    };
    match sent.keys().find(is_disguised) {
        Some(name) => Err(wrong(format_args!(
            "`{}` is not one of the tool's arguments. Use the schema's name",
            shortened(name, 80)
        ))),
        None => Ok(()),
    }
}

/// Adds a fixed field, or refuses a different value for it. A fixed object fixes only the members that it names.
pub fn apply(sent: &mut Map<String, Value>, name: &str, fixed: &Value) -> Result<()> {
    match (sent.entry(name).or_insert(Value::Null), fixed) {
        (slot @ Value::Null, _) => *slot = fixed.clone(),
        (Value::Object(members), Value::Object(fixed)) => {
            check_letter_case(members, fixed.keys().map(String::as_str))?;
            fixed.iter().try_for_each(|(name, fixed)| apply(members, name, fixed))?;
        }
        // A URL writes a number or a boolean as text.
        (slot, _) if slot == fixed || slot.as_str() == Some(&json_text(fixed)) => *slot = fixed.clone(),
        _ => {
            let value = shortened(&json_text(fixed), 200);
            return Err(wrong(format_args!("`{name}` is fixed by the provider at {value}. Leave it out")));
        }
    }
    Ok(())
}

/// Refuses JSON that has one key twice in an object. Parsers differ on which of the two they take.
pub fn check_unique_keys(json: &[u8]) -> Result<()> {
    serde_json::from_slice::<UniqueKeys>(json).map(drop).map_err(|cause| wrong(format_args!("In the body, {cause}")))
}

struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($visit:ident($($kind:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::default();
        while let Some((key, Self)) = members.next_entry::<String, Self>()? {
            if let Some(key) = keys.replace(key) {
                return Err(serde::de::Error::custom(format_args!("`{}` is given twice", shortened(&key, 80))));
            }
        }
        Ok(self)
    }
}
