//! OpenAPI's ways of writing a value into a path, a query, a header or a form.

use std::borrow::Cow;

use serde_json::Value;

use super::manifest::{Parameter, Style};
use crate::error::{Code, Error, Result};
use crate::text::{percent_decoded, percent_encoded};

pub fn scalar(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "".into(),
        other => other.to_string().into(),
    }
}

fn escaped(value: &Value) -> String {
    percent_encoded(&scalar(value)).to_string()
}

/// Joins an array's items, or an object's names and values.
fn joined(value: &Value, between_items: &str, after_name: &str, write: fn(&Value) -> String) -> String {
    let items: Vec<_> = match value {
        Value::Array(items) => items.iter().map(write).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| format!("{}{after_name}{}", write(&name.as_str().into()), write(value)))
            .collect(),
        other => return write(other),
    };
    items.join(between_items)
}

/// Escaped name and value pairs, for a query, a form or cookies.
pub fn pairs(name: &str, value: &Value, how: &Parameter, out: &mut Vec<(String, String)>) {
    let style = how.style.unwrap_or(Style::Form);
    let explode = how.explode.unwrap_or(style == Style::Form);
    let name = percent_encoded(name).to_string();
    match (style, value) {
        (Style::Json, _) => out.push((name, percent_encoded(&value.to_string()).to_string())),
        (_, Value::Null) => {}
        (Style::DeepObject, _) => deep_pairs(name, value, out),
        (_, Value::Array(items)) if explode => out.extend(items.iter().map(|item| (name.clone(), escaped(item)))),
        (_, Value::Object(fields)) if explode => {
            out.extend(fields.iter().map(|(name, value)| (percent_encoded(name).to_string(), escaped(value))))
        }
        _ => {
            let delimiter = escaped_delimiter(how);
            out.push((name, joined(value, delimiter, delimiter, escaped)));
        }
    }
}

fn escaped_delimiter(how: &Parameter) -> &'static str {
    match how.style {
        Some(Style::SpaceDelimited) => "%20",
        Some(Style::PipeDelimited) => "%7C",
        Some(Style::TabDelimited) => "%09",
        _ => ",",
    }
}

/// What joins the items of a list that is not exploded.
pub fn delimiter(how: &Parameter) -> String {
    percent_decoded(escaped_delimiter(how))
}

/// The `deepObject` style: `name[key]=value`, with the brackets escaped.
fn deep_pairs(name: String, value: &Value, out: &mut Vec<(String, String)>) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                deep_pairs(format!("{name}%5B{}%5D", percent_encoded(key)), field, out);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                deep_pairs(format!("{name}%5B{index}%5D"), item, out);
            }
        }
        other => out.push((name, escaped(other))),
    }
}

pub fn query_string(pairs: &[(String, String)], separator: &str) -> String {
    pairs.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(separator)
}

/// The escaped text for a path's placeholder.
pub fn in_path(name: &str, value: &Value, how: &Parameter) -> String {
    let explode = how.explode.unwrap_or(false);
    let after_name = if explode { "=" } else { "," };
    match how.style {
        Some(Style::Label) => format!(".{}", joined(value, if explode { "." } else { "," }, after_name, escaped)),
        Some(Style::Matrix) => {
            let mut out = Vec::new();
            pairs(name, value, &Parameter { explode: Some(explode), ..Parameter::default() }, &mut out);
            format!(";{}", query_string(&out, ";"))
        }
        Some(Style::Json) => percent_encoded(&value.to_string()).to_string(),
        _ => joined(value, escaped_delimiter(how), after_name, escaped),
    }
}

pub fn in_header(value: &Value, how: &Parameter) -> String {
    match how.style {
        Some(Style::Json) => value.to_string(),
        _ => {
            let after_name = if how.explode == Some(true) { "=" } else { "," };
            joined(value, &delimiter(how), after_name, |value| scalar(value).into_owned())
        }
    }
}

/// Limits the size of arguments once they are written as `name=value` pairs. Each nested item repeats every name above
/// it, so small JSON can become a very large query or form.
#[derive(Default)]
pub struct PairBudget {
    spent_bytes: usize,
}

impl PairBudget {
    const MAX_BYTES: usize = 32 << 20;
    const BYTES_PER_PAIR: usize = 64;

    pub fn spend(&mut self, name_bytes: usize, value: &Value) -> Result<()> {
        self.spent_bytes += name_bytes + Self::BYTES_PER_PAIR + value.as_str().map_or(0, str::len);
        match value {
            _ if self.spent_bytes > Self::MAX_BYTES => Err(Error::uncharged(
                Code::TooLarge,
                format!("As a query or a form, the arguments pass {} MB. Send fewer items.", Self::MAX_BYTES >> 20),
            )),
            Value::Array(items) => items.iter().try_for_each(|item| self.spend(name_bytes + 8, item)),
            Value::Object(fields) => {
                fields.iter().try_for_each(|(name, field)| self.spend(name_bytes + name.len() + 8, field))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn query(style: Option<Style>, explode: Option<bool>, value: &Value) -> String {
        let mut out = Vec::new();
        pairs("id", value, &Parameter { style, explode, ..Parameter::default() }, &mut out);
        query_string(&out, "&")
    }

    #[test]
    fn a_list_repeats_its_name_unless_a_style_joins_it() {
        let list = json!([1, "a b"]);
        assert_eq!(query(None, None, &list), "id=1&id=a%20b");
        assert_eq!(query(None, Some(false), &list), "id=1,a%20b");
        assert_eq!(query(Some(Style::PipeDelimited), None, &list), "id=1%7Ca%20b");
    }

    #[test]
    fn a_deep_object_names_each_level_in_brackets() {
        assert_eq!(query(Some(Style::DeepObject), None, &json!({ "a": [true] })), "id%5Ba%5D%5B0%5D=true");
    }

    #[test]
    fn a_path_argument_cannot_add_a_segment_or_a_query() {
        assert_eq!(in_path("id", &json!("a/b?c"), &Parameter::default()), "a%2Fb%3Fc");
    }
}
