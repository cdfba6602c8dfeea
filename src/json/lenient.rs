//! Reads JSON that other languages write and a strict parser refuses, so that one odd value does not lose a result.

use std::fmt::Write;

use serde_json::Value;

/// A byte order mark is followed. Bad bytes and halves of surrogate pairs become U+FFFD, and numbers that no double can
/// hold become null.
pub fn parse_leniently(json: &[u8]) -> Option<Value> {
    let repaired = || serde_json::from_str(&repaired(&encoding_rs::UTF_8.decode(json).0));
    serde_json::from_slice(json).or_else(|_| repaired()).ok()
}

fn repaired(mut text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut is_in_string = false;
    while let Some(letter) = text.chars().next() {
        let length = match letter {
            '\\' if escaped_unit(text).is_some() => repair_escapes(text, &mut out),
            '\\' => copy(text, text.ceil_char_boundary(2), &mut out),
            '-' | '0'..='9' | 'N' | 'I' if !is_in_string => {
                let length =
                    text.find(|it: char| !it.is_ascii_alphanumeric() && !"+-.".contains(it)).unwrap_or(text.len());
                let word = &text[..length];
                out.push_str(if word.parse::<f64>().is_ok_and(|number| !number.is_finite()) { "null" } else { word });
                length
            }
            _ => {
                is_in_string ^= letter == '"';
                copy(text, letter.len_utf8(), &mut out)
            }
        };
        text = &text[length..];
    }
    out
}

fn copy(text: &str, length: usize, out: &mut String) -> usize {
    out.push_str(&text[..length]);
    length
}

const ESCAPE_BYTES: usize = r"\u0000".len();

fn escaped_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.get(..ESCAPE_BYTES)?.strip_prefix(r"\u")?, 16).ok()
}

/// Writes the run of `\u` escapes at the start of `text` again, and gives its length.
fn repair_escapes(text: &str, out: &mut String) -> usize {
    let units: Vec<u16> = (0..).map_while(|index| escaped_unit(text.get(index * ESCAPE_BYTES..)?)).collect();
    for unit in String::from_utf16_lossy(&units).encode_utf16() {
        let _ = write!(out, r"\u{unit:04x}");
    }
    units.len() * ESCAPE_BYTES
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::parse_leniently;

    #[test]
    fn only_the_odd_values_change() {
        let odd = "\u{feff}[1e999, NaN, -Infinity, -2.5, true, \"NaN \\\\ud800 \\\" \\ud800 \\ud83d\\ude00\"]";
        let expected = json!([null, null, null, -2.5, true, "NaN \\ud800 \" \u{fffd} 😀"]);
        assert_eq!(parse_leniently(odd.as_bytes()), Some(expected));
        assert_eq!(parse_leniently(b"{\"cut\":\"\\"), None);
    }
}
