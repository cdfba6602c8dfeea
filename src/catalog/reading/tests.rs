use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn plan(places: &[&str], rules: Value) -> Arc<Plan> {
    let rules: Vec<ErrorRule> = serde_json::from_value(rules).unwrap();
    Arc::new(Plan::new([places.iter().copied()].into_iter(), &rules))
}

fn count_in(body: impl AsRef<[u8]>) -> Option<String> {
    let reading = Reader::whole(plan(&["/usage/n", "/other"], json!([])), &HeaderMap::new(), body.as_ref());
    reading.counts[0].map(|count| count.to_string())
}

fn is_error(rule: Value, body: &str) -> bool {
    Reader::whole(plan(&[], json!([rule])), &HeaderMap::new(), body.as_bytes()).error.is_some()
}

#[test]
fn an_oddity_elsewhere_does_not_lose_the_count() {
    let deep = format!(r#"{{"a":{}{},"usage":{{"n":500}}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for body in [
        r#"{"a":1e999,"b":NaN,"c":-Infinity,"usage":{"n":500}}"#,
        r#"{"a":"\ud800 \q","usage":{"n":"500",},}"#,
        "{\"a\":\"two\nlines\",\"usage\"\n:\n{\"n\":500}}",
        "{\"a\":\"cut sh\n{\"usage\":{\"n\":500}}",
        "{\"a\":1,\n{\"usage\":{\"n\":500}}",
        "warning: \"x [\n\u{1e}{\"us\\u0061ge\":{\"n\":5e2}}\n[DONE]",
        "data: {\"cut\":[\n\ndata: {\"usage\":{\"n\":500}}",
        &deep,
    ] {
        assert_eq!(count_in(body).as_deref(), Some("500"), "{body:.80}");
    }
    assert_eq!(count_in(b"{\"a\":\"\xff\xc3\",\"usage\":{\"n\":500}}").as_deref(), Some("500"));
}

#[test]
fn what_only_looks_like_the_count_is_not_taken() {
    for body in [
        r#"{"text":"{\"usage\":{\"n\":1}}"}"#,
        r#"{"a":{"usage":{"n":1}}}"#,
        r#"{"usage":{"n":[1]}}"#,
        r#"{"usage":{"n":-1}}"#,
        r#"{"usage":{"n":null},"n":1}"#,
        r#"{"usage":{"n":50"#,
        ": {\"usage\":{\"n\":1}}\n\n",
    ] {
        assert_eq!(count_in(body), None, "{body}");
    }
}

#[test]
fn the_last_document_wins_and_within_it_the_preferred_place() {
    assert_eq!(count_in(r#"{"usage":{"n":1}} {"other":2} {"usage":null}"#).as_deref(), Some("2"));
    assert_eq!(count_in(r#"{"usage":{"n":1},"other":2}"#).as_deref(), Some("1"));
}

#[test]
fn a_rule_matches_its_value_however_that_is_typed() {
    let status = json!({ "pointer": "/status", "isNot": 200 });
    assert!(is_error(status.clone(), r#"{"status":"403"}"#));
    assert!(!is_error(status.clone(), r#"{"status":"200"}"#));
    assert!(!is_error(status, "{}"));
    assert!(is_error(json!({ "pointer": "/0/ok", "is": false }), r#"[{"ok":false}]"#));
}

#[test]
fn an_empty_error_field_is_no_error() {
    for (value, expected) in
        [("null", false), ("[]", false), ("{}", false), ("0", false), ("[1]", true), ("\"x\"", true)]
    {
        assert_eq!(is_error(json!({ "pointer": "/error" }), &format!(r#"{{"error":{value}}}"#)), expected, "{value}");
    }
}

#[test]
fn json_that_is_quoted_in_prose_is_no_error() {
    assert!(!is_error(json!({ "pointer": "/error" }), r#"You wrote: {"error":1}"#));
    assert!(!is_error(json!({ "pointer": "/error" }), "{\"error\":1}\nis what you wrote"));
}

#[test]
fn only_an_event_stream_has_error_events() {
    let rule = || json!({ "pointer": "/none" });
    assert!(is_error(rule(), "data: {}\n\nevent: error\ndata: {}\n\n"));
    assert!(!is_error(rule(), "A page about streams\nevent: error\n"));
}

fn framed(documents: &[Value], framing: usize, line_end: &str) -> String {
    let each = |write: &dyn Fn(&Value) -> String| documents.iter().map(write).collect::<String>();
    let text = match framing {
        0 => each(&|document| format!("{document}\n")),
        1 => each(&|document| format!("{document:#}")),
        2 => each(&|document| format!(": ping\nevent: part\nid: 1\ndata: {document}\n\n")) + "data: [DONE]\n\n",
        3 => each(&|document| format!("data:{}\n\n", format!("{document:#}").replace('\n', "\ndata:"))),
        4 => each(&|document| format!("\u{1e}{document}\n")),
        _ => format!("{:#}", json!(documents)),
    };
    text.replace('\n', line_end)
}

fn encoded(text: &str, encoding: usize) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match encoding {
        0 => text.into(),
        1 => marked.into(),
        2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_framing_and_encoding_split_anywhere_gives_one_count(
        texts in prop::collection::vec("[\"\\\\{}\\[\\]:,\r\n a-zé∢😀]{0,40}", 0..5),
        count in 0..1_000_000u64,
        framing in 0..6usize,
        line_end in prop::sample::select(&["\n", "\r\n", "\r"][..]),
        encoding in 0..4usize,
        piece_bytes in prop::collection::vec(1..30usize, 1..8),
    ) {
        let mut documents: Vec<_> =
            texts.iter().map(|text| json!({ "text": text, "usage": { "n": 1 }, "list": [{ text: [] }] })).collect();
        documents.extend([json!({ "before": texts, "usage": { "m": 7, "n": count } }), json!({ "usage": null })]);
        let body = encoded(&framed(&documents, framing, line_end), encoding);
        let mut reader = Reader::new(plan(&["/usage/n"], json!([])), &HeaderMap::new());
        let mut rest = &body[..];
        for bytes in piece_bytes.iter().cycle().take(body.len()) {
            let (piece, later) = rest.split_at(rest.len().min(*bytes));
            reader.push(piece);
            rest = later;
        }
        prop_assert_eq!(reader.finish().counts[0], Some(Count::from(count)));
    }

    #[test]
    fn any_bytes_are_read_without_a_panic(body in "([\"\\\\{}\\[\\]:,\r\n 1]|usage|n|data:|event:){0,80}") {
        let reading = Reader::whole(plan(&["/usage/n", "/0"], json!([])), &HeaderMap::new(), body.as_bytes());
        prop_assert!(reading.counts[0].is_none() || body.contains('1'));
    }
}
