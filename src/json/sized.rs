//! Parses large JSON into a tree whose lists and objects have exactly the room that they need.
//!
//! A list that grows by doubling has up to twice its size allocated, and its earlier blocks stay resident for a while.
//! For a list of millions that is the difference between a third of the hub's memory and most of it.

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::text::outside_strings;

/// Below this, what is wasted does not matter.
const SIZED_FROM_BYTES: usize = 64 << 10;
/// The parser refuses what is nested deeper.
const DEPTH_MAX: usize = 128;

pub fn parse_tree(json: &[u8]) -> serde_json::Result<Value> {
    if json.len() < SIZED_FROM_BYTES {
        return serde_json::from_slice(json);
    }
    let mut reader = serde_json::Deserializer::from_slice(json);
    let tree = Tree { commas: &mut commas_in_containers(json).into_iter() }.deserialize(&mut reader)?;
    reader.end().map(|()| tree)
}

/// For each list and object, in the order in which they open.
fn commas_in_containers(json: &[u8]) -> Vec<u32> {
    let mut commas = Vec::new();
    let mut open = Vec::new();
    for byte in outside_strings(json).flatten() {
        match (byte, open.last()) {
            (b'[' | b'{', _) if open.len() > DEPTH_MAX => break,
            (b'[' | b'{', _) => {
                open.push(commas.len());
                commas.push(0);
            }
            (b']' | b'}', _) => open.truncate(open.len().saturating_sub(1)),
            (b',', Some(container)) => commas[*container] += 1,
            _ => {}
        }
    }
    commas
}

struct Tree<'a> {
    commas: &'a mut std::vec::IntoIter<u32>,
}

impl Tree<'_> {
    fn next_length(&mut self) -> usize {
        self.commas.next().unwrap_or(0) as usize + 1
    }
}

impl<'de> DeserializeSeed<'de> for Tree<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        reader.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($kind:ty)),*) => {$(
        fn $visit<E>(self, scalar: $kind) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Tree<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("JSON")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut reader: A) -> Result<Value, A::Error> {
        let mut items = Vec::with_capacity(self.next_length());
        while let Some(item) = reader.next_element_seed(Tree { commas: self.commas })? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut reader: A) -> Result<Value, A::Error> {
        let mut members = Map::with_capacity(self.next_length());
        while let Some(name) = reader.next_key()? {
            members.insert(name, reader.next_value_seed(Tree { commas: self.commas })?);
        }
        Ok(members.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::parse_tree;

    #[test]
    fn a_large_document_gives_the_same_tree_with_no_room_to_spare() {
        let document = json!({ "text": "[,{", "lists": vec![json!([1.5, { "a": null, "b": [] }, -2]); 5000] });
        let tree = parse_tree(document.to_string().as_bytes()).unwrap();
        assert_eq!(tree, document);
        assert_eq!(tree["lists"].as_array().unwrap().capacity(), 5000);
        assert_eq!(tree["lists"][4999].as_array().unwrap().capacity(), 3);
    }
}
