//! What can be told about JSON from its text, with no tree.

/// What a parsed value takes, with the slack of a list that grows.
const VALUE_BYTES: usize = 100;
/// A member has its name too, and a place in its object's index.
const MEMBER_BYTES: usize = 90;
/// The first allocation of an array or an object.
const CONTAINER_BYTES: usize = 300;

/// The parts of the text that lie between its strings.
pub(super) fn outside_strings(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (outside, string) = rest.split_at(memchr::memchr(b'"', rest).unwrap_or(rest.len()));
        let mut end = 1;
        while let Some(found) = string.get(end..).and_then(|unread| memchr::memchr2(b'"', b'\\', unread)) {
            end += found + 1;
            if string[end - 1] == b'"' {
                rest = &string[end..];
                return Some(outside);
            }
            end += 1;
        }
        rest = &[];
        Some(outside).filter(|outside| !outside.is_empty())
    })
}

/// Roughly the memory that the text takes once parsed into a `Value`, and rather too much than too little.
pub fn tree_bytes(json: &[u8]) -> usize {
    json.len() + outside_strings(json).flatten().map(|byte| cost_of(*byte)).sum::<usize>()
}

/// As [`tree_bytes`], for a document that may be YAML, where each line may be a value.
pub fn document_tree_bytes(text: &[u8]) -> usize {
    if serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok() {
        return tree_bytes(text);
    }
    text.len() + text.iter().map(|byte| cost_of(if *byte == b'\n' { b',' } else { *byte })).sum::<usize>()
}

fn cost_of(byte: u8) -> usize {
    match byte {
        b',' => VALUE_BYTES,
        b':' => MEMBER_BYTES,
        b'[' | b'{' => CONTAINER_BYTES,
        _ => 0,
    }
}

/// The integers of more than fifteen digits, which a double may not hold exactly.
pub fn long_integers(json: &[u8]) -> impl Iterator<Item = &str> {
    let words =
        outside_strings(json).flat_map(|part| part.split(|byte| b":,[]{}".contains(byte))).map(<[u8]>::trim_ascii);
    let is_long =
        |word: &&[u8]| word.len() > 15 && word.strip_prefix(b"-").unwrap_or(word).iter().all(u8::is_ascii_digit);
    words.filter(is_long).filter_map(|word| str::from_utf8(word).ok())
}

/// An integer past 64 bits is parsed as a double, so a provider would get a different number than the buyer sent, and
/// charge for it.
pub fn check_integers(json: &[u8]) -> Result<(), &'static str> {
    let is_too_long = |word: &str| word.parse::<u64>().is_err() && word.parse::<i64>().is_err();
    if long_integers(json).any(is_too_long) {
        return Err("an integer past 64 bits would lose its last digits. Send it as text");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_inside_strings_counts_only_as_text() {
        let json = br#"{"a\\":"1,2,[{\",12345678901234567890", "b": [ -12345678901234567 ,1.2345678901234567,""]}"#;
        assert_eq!(long_integers(json).collect::<Vec<_>>(), ["-12345678901234567"]);
        assert_eq!(tree_bytes(json), json.len() + 2 * CONTAINER_BYTES + 2 * MEMBER_BYTES + 3 * VALUE_BYTES);
    }
}
