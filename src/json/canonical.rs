//! The RFC 8785 form in which JSON is hashed. It is written as the input is read, so a large reply needs no tree.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// Past this, an integer is not exactly a double.
const EXACT_MAX: u64 = 1 << 53;

pub fn canonical_json(value: &Value) -> Vec<u8> {
    let mut writer = Writer { out: Vec::with_capacity(256), ..Writer::default() };
    writer.deserialize(value).expect("the writer takes every kind of value");
    writer.out
}

/// The canonical form of an object with these members.
pub fn canonical_object<'a>(members: impl Iterator<Item = (&'a str, &'a Value)>) -> Vec<u8> {
    let mut writer = Writer::default();
    let object = serde::de::value::MapDeserializer::<_, serde_json::Error>::new(members);
    writer.deserialize(object).expect("the writer takes every kind of value");
    writer.out
}

/// The canonical form of JSON text, or `None` if `text` is not JSON.
pub fn canonical_text(text: &[u8]) -> Option<Vec<u8>> {
    let mut reader = serde_json::Deserializer::from_str(str::from_utf8(text).ok()?);
    let mut writer = Writer { out: Vec::with_capacity(text.len() + 16), reads_text: true, ..Writer::default() };
    writer.deserialize(&mut reader).ok()?;
    reader.end().ok()?;
    Some(writer.out)
}

#[derive(Default)]
struct Writer<'de> {
    out: Vec<u8>,
    /// The input is JSON text. A string that is borrowed from it had no escapes, so it can be copied out as it is.
    reads_text: bool,
    /// The members of every object that is still open, outermost first.
    members: Vec<Member<'de>>,
    /// Scratch space, which holds an object's bytes while its members are written back in order.
    unsorted: Vec<u8>,
}

struct Member<'de> {
    name: Cow<'de, str>,
    /// Where the member is in `out`, with the comma that follows it.
    span: Range<usize>,
}

fn utf16_order(a: &str, b: &str) -> Ordering {
    if a.is_ascii() || b.is_ascii() { a.cmp(b) } else { a.encode_utf16().cmp(b.encode_utf16()) }
}

impl<'de> Writer<'de> {
    fn scalar<E: Error>(&mut self, value: impl serde::Serialize) -> Result<(), E> {
        serde_json::to_writer(&mut self.out, &value).map_err(E::custom)
    }

    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    /// Sorts the innermost object, whose members start at index `first`. If several members have the same name, only
    /// the last is kept, as in JavaScript.
    fn sort_members(&mut self, first: usize) {
        let members = &mut self.members[first..];
        if members.is_sorted_by(|a, b| utf16_order(&a.name, &b.name).is_lt()) {
            return;
        }
        let start = members[0].span.start;
        members.sort_by(|a, b| utf16_order(&a.name, &b.name));
        self.unsorted.clear();
        self.unsorted.extend_from_slice(&self.out[start..]);
        self.out.truncate(start);
        for Member { span, .. } in members.chunk_by(|a, b| a.name == b.name).filter_map(<[_]>::last) {
            self.out.extend_from_slice(&self.unsorted[span.start - start..span.end - start]);
        }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Writer<'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

#[derive(serde::Deserialize)]
#[serde(transparent)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for &mut Writer<'de> {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        if number <= EXACT_MAX { self.scalar(number) } else { self.visit_f64(number as f64) }
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        self.out.extend_from_slice(ryu_js::Buffer::new().format(number).as_bytes());
        Ok(())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.scalar(text)
    }

    fn visit_borrowed_str<E: Error>(self, text: &'de str) -> Result<(), E> {
        if !self.reads_text {
            return self.scalar(text);
        }
        self.out.push(b'"');
        self.out.extend_from_slice(text.as_bytes());
        self.out.push(b'"');
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.out.push(b'[');
        while items.next_element_seed(&mut *self)?.is_some() {
            self.out.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        self.out.push(b'{');
        let first = self.members.len();
        while let Some(Name(name)) = fields.next_key()? {
            let start = self.out.len();
            match &name {
                Cow::Borrowed(name) => self.visit_borrowed_str(name),
                Cow::Owned(name) => self.visit_str(name),
            }?;
            self.out.push(b':');
            fields.next_value_seed(&mut *self)?;
            self.out.push(b',');
            self.members.push(Member { name, span: start..self.out.len() });
        }
        self.sort_members(first);
        self.members.truncate(first);
        self.close(b'}');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn canonical(text: &str) -> Option<String> {
        canonical_text(text.as_bytes()).map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn names_sort_by_utf16_and_numbers_print_as_in_javascript() {
        let text = r#"{"\ufb33":1.0,"😀":[1e21,0.10,-0.0,1e-7,-3,9007199254740993],"a":"\u000f\n\/","b":{},"":[]}"#;
        let expected =
            "{\"\":[],\"a\":\"\\u000f\\n/\",\"b\":{},\"😀\":[1e+21,0.1,0,1e-7,-3,9007199254740992],\"\u{fb33}\":1}";
        assert_eq!(canonical(text).unwrap(), expected);
    }

    #[test]
    fn the_last_of_two_names_stays_and_only_whole_json_is_taken() {
        assert_eq!(canonical(r#"{"a":1, "b":{"y":",","x":0}, "a":2}"#).unwrap(), r#"{"a":2,"b":{"x":0,"y":","}}"#);
        for text in ["", "{} x", "[1,]", "1e999", r#""\ud800""#, &"[".repeat(200)] {
            assert_eq!(canonical(text), None, "{text}");
        }
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let text = "[a-c,\"\\\\\n😀\u{fb33}]{0,3}";
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<i32>().prop_map(Value::from),
            (-1000..1000i32).prop_map(|whole| Value::from(f64::from(whole) + 0.25)),
            text.prop_map(Value::from)
        ];
        leaf.prop_recursive(4, 40, 6, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
                prop::collection::vec((text, inner), 0..6).prop_map(Value::from_iter)
            ]
        })
    }

    fn is_in_order(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().all(is_in_order),
            Value::Object(fields) => {
                fields.keys().is_sorted_by_key(|name| name.encode_utf16().collect::<Vec<_>>())
                    && fields.values().all(is_in_order)
            }
            _ => true,
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn text_and_tree_give_one_sorted_form_of_the_same_value(value in any_json()) {
            let form = canonical_json(&value);
            prop_assert_eq!(canonical_text(format!("{value:#}").as_bytes()), Some(form.clone()));
            let read: Value = serde_json::from_slice(&form).unwrap();
            prop_assert!(is_in_order(&read));
            prop_assert_eq!(read, value);
        }
    }
}
