//! Reads the payment challenges of other servers, standard or not.

use http::HeaderMap;
use serde_json::{Map, Value, json};

use super::{from_header, header};

/// A standard challenge, of either version.
pub fn is_challenge(value: &Value) -> bool {
    value["x402Version"].is_u64() && value["accepts"].is_array()
}

/// A standard challenge in an HTTP response's header or, failing that, its body, with the name of where it was found.
pub fn standard_in_http(headers: &HeaderMap, body: &[u8]) -> Option<(&'static str, Value)> {
    let in_header = headers.get(header::CHALLENGE).and_then(|value| from_header(value.as_bytes()));
    let in_body = || serde_json::from_slice(body).ok().filter(is_challenge);
    in_header.map(|challenge| ("payment-required-header", challenge)).or_else(|| Some(("v1-body", in_body()?)))
}

/// The challenge in a JSON-RPC answer to `tools/call`: its `result`, or its `error`.
pub fn standard_in_mcp(answer: &Result<Value, Value>) -> Option<Value> {
    let candidates = match answer {
        Ok(result) if result["isError"] == true => {
            let text = result["content"][0]["text"].as_str().and_then(|text| serde_json::from_str(text).ok());
            [Some(result["structuredContent"].clone()), text]
        }
        Err(error) if error["code"] == 402 || error["code"] == -32042 => {
            [Some(error["data"].clone()), Some(error["data"]["x402"].clone())]
        }
        _ => return None,
    };
    candidates.into_iter().flatten().find(is_challenge)
}

/// The `x402Challenge` for a provider's 402, from the first source that has one.
pub fn in_http(headers: &HeaderMap, body: &[u8]) -> Option<Value> {
    let in_body =
        || serde_json::from_slice::<Value>(body).ok()?.get("x402").filter(|challenge| challenge.is_object()).cloned();
    let (source, challenge) = standard_in_http(headers, body)
        .or_else(|| Some(("www-authenticate", in_authenticate(headers)?)))
        .or_else(|| Some(("x-402-headers", in_separate_headers(headers)?)))
        .or_else(|| Some(("body-x402", in_body()?)))?;
    Some(described(source, challenge))
}

/// Adds `source`, which says where the challenge was found. For a standard challenge, also copies its first offer to
/// the top level, under the field names that the non-standard forms use.
pub fn described(source: &str, mut challenge: Value) -> Value {
    let offer = challenge["accepts"][0].clone();
    let names = [
        ("chain", "network"),
        ("asset", "asset"),
        ("amount", "amount"),
        ("amount", "maxAmountRequired"),
        ("recipient", "payTo"),
    ];
    for (ours, theirs) in names.into_iter().filter(|(_, theirs)| !offer[theirs].is_null()) {
        challenge[ours] = offer[theirs].clone();
    }
    challenge["source"] = source.into();
    challenge
}

fn in_separate_headers(headers: &HeaderMap) -> Option<Value> {
    let field =
        |name: &str| Some((name.to_owned(), json!(headers.get(format!("x-402-{name}"))?.to_str().ok()?.trim())));
    let fields: Map<_, _> =
        ["chain", "asset", "amount", "recipient", "callback"].into_iter().filter_map(field).collect();
    (!fields.is_empty()).then(|| fields.into())
}

/// Reads a `WWW-Authenticate` challenge such as `x402 k=v k="v w"`. The header may list other schemes around it.
fn in_authenticate(headers: &HeaderMap) -> Option<Value> {
    headers.get_all("www-authenticate").iter().find_map(|value| {
        let words = words(value.to_str().ok()?);
        let scheme = (0..words.len())
            .find(|place| words[*place].eq_ignore_ascii_case("x402") && (*place == 0 || words[place - 1] == ","))?;
        let words = words[scheme + 1..].iter().filter(|word| *word != ",");
        let pairs =
            words.map_while(|word| word.split_once('=').map(|(name, value)| (name.to_lowercase(), json!(value))));
        Some(pairs.collect::<Map<_, _>>().into())
    })
}

/// Splits at spaces and commas outside quotes, and removes the quoting. A comma is a word of its own.
fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut quoted = false;
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '"' => quoted = !quoted,
            '\\' if quoted => word.extend(letters.next()),
            ',' if !quoted => words.extend([std::mem::take(&mut word), ",".into()]),
            ' ' | '\t' if !quoted => words.push(std::mem::take(&mut word)),
            _ => word.push(letter),
        }
    }
    words.into_iter().chain([word]).filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn authenticate(value: &str) -> Option<Value> {
        in_http(&[(http::header::WWW_AUTHENTICATE, value.parse().ok()?)].into_iter().collect(), b"")
    }

    #[test]
    fn other_schemes_are_no_challenge() {
        assert_eq!(authenticate(r#"Basic realm="x402 amount=1""#), None);
        assert_eq!(
            authenticate(r#"Bearer realm="a", X402 Amount=1, Basic realm=b"#),
            Some(json!({ "amount": "1", "source": "www-authenticate" }))
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quoted_value_survives(note in "[ -~]{0,30}") {
            let quoted = note.replace('\\', "\\\\").replace('"', "\\\"");
            prop_assert_eq!(&authenticate(&format!("x402 note=\"{quoted}\" chain=base")).unwrap()["note"], &note);
        }
    }
}
