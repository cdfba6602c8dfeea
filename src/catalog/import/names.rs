//! Names that every MCP host and model API accepts.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::catalog::manifest::TOOL_NAME_MAX;
use crate::digest::Digest;

const ARGUMENT_NAME_MAX: usize = 64;

/// `getPetByID` and `repos/get-content` become `get_pet_by_id` and `repos_get_content`.
pub fn snake_case(text: &str) -> String {
    let letters: Vec<char> = text.nfkd().filter(|letter| !is_combining_mark(*letter)).collect();
    let mut name = String::new();
    for (index, letter) in letters.iter().enumerate() {
        let before = index.checked_sub(1).map_or(' ', |index| letters[index]);
        let ends_acronym = before.is_ascii_uppercase() && letters.get(index + 1).is_some_and(char::is_ascii_lowercase);
        let starts_word =
            letter.is_ascii_uppercase() && (before.is_ascii_lowercase() || before.is_ascii_digit() || ends_acronym);
        if (starts_word || !letter.is_ascii_alphanumeric()) && !name.is_empty() && !name.ends_with('_') {
            name.push('_');
        }
        if letter.is_ascii_alphanumeric() {
            name.push(letter.to_ascii_lowercase());
        }
    }
    name.trim_end_matches('_').into()
}

/// Cuts an ASCII `name` to fit, and appends a short hash of `identity`. The hash depends on nothing else, so the name
/// stays the same when other tools change.
pub fn marked(name: &str, identity: &str, length_max: usize) -> String {
    let kept = name[..name.len().min(length_max - 7)].trim_end_matches('_');
    format!("{}_{}", if kept.is_empty() { "tool" } else { kept }, &Digest::of(identity.as_bytes()).hex()[..6])
}

/// A tool name for each pair of preferred name and unique identity. One tool's name depends on the others only if their
/// preferred names collide.
pub fn for_tools(wanted: impl Iterator<Item = (String, String)>) -> Vec<String> {
    make_unique(wanted.map(|(preferred, identity)| (snake_case(&preferred), identity)).collect())
}

/// Keeps an MCP server's names wherever they are legal already.
pub fn for_mcp_tools<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let is_legal = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    make_unique(names.map(|name| (if is_legal(name) { name.into() } else { snake_case(name) }, name.into())).collect())
}

/// Keeps each name that fits and is unique, or is its tool's own identity. Every other name gets a hash.
fn make_unique(wanted: Vec<(String, String)>) -> Vec<String> {
    let mut uses: HashMap<&str, usize> = HashMap::new();
    for (name, _) in &wanted {
        *uses.entry(name).or_default() += 1;
    }
    let unique_name = |(name, identity): &(String, String)| {
        let fits = (1..=TOOL_NAME_MAX).contains(&name.len()) && (uses[name.as_str()] == 1 || name == identity);
        if fits { name.clone() } else { marked(name, identity, TOOL_NAME_MAX) }
    };
    wanted.iter().map(unique_name).collect()
}

/// The parameter's own name if it is legal and free, and otherwise one that still reads like it.
pub fn for_argument(name: &str, place: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let spelled = name.replace("<=", "_lte").replace(">=", "_gte").replace('<', "_lt").replace('>', "_gt");
    let is_legal = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-' | '.');
    let legal =
        spelled.split(|letter| !is_legal(letter)).filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join("_");
    [legal.clone(), format!("{place}_{legal}")]
        .into_iter()
        .find(|candidate| !legal.is_empty() && candidate.len() <= ARGUMENT_NAME_MAX && !is_taken(candidate))
        .unwrap_or_else(|| {
            marked(if legal.is_empty() { place } else { &legal }, &format!("{place} {name}"), ARGUMENT_NAME_MAX)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_split_at_capitals_and_punctuation() {
        assert_eq!(snake_case("getPetByID"), "get_pet_by_id");
        assert_eq!(snake_case("HTTPStatus"), "http_status");
        assert_eq!(snake_case("repos/get-content"), "repos_get_content");
    }

    #[test]
    fn of_two_names_that_collide_the_legal_one_is_kept() {
        let names = for_mcp_tools(["get_pet", "get pet"].into_iter());
        assert_eq!(names[0], "get_pet");
        assert_eq!(names[1], marked("get_pet", "get pet", TOOL_NAME_MAX));
    }

    #[test]
    fn an_argument_is_renamed_only_if_its_name_is_illegal_or_taken() {
        assert_eq!(for_argument("id", "query", |_| false), "id");
        assert_eq!(for_argument("date>=", "query", |_| false), "date_gte");
        assert_eq!(for_argument("id", "query", |name| name == "id"), "query_id");
    }
}
