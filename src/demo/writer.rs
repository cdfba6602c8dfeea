//! The demo's stand-in for a model server. It answers chat completions with one sentence, and counts words as tokens.

use actix_web::HttpResponse;
use serde_json::{Value, json};

const ANSWER: &str = "This is a sample reply, not a real model's. List your own model server to sell real ones.";

pub fn chat(request: &Value) -> HttpResponse {
    let limit = request["max_tokens"].as_u64().unwrap_or(u64::MAX) as usize;
    let words: Vec<_> = ANSWER.split_inclusive(' ').take(limit).collect();
    let finish_reason = if words.concat() == ANSWER { "stop" } else { "length" };
    let asked = request["messages"].as_array().into_iter().flatten();
    let input: usize = asked.map(|message| message["content"].to_string().split_whitespace().count()).sum();
    let usage =
        json!({ "prompt_tokens": input, "completion_tokens": words.len(), "total_tokens": input + words.len() });
    let reply = |object: &str, choices: Value, usage: &Value| {
        let created = crate::clock::now_ms() / 1000;
        let model = &request["model"];
        json!({ "id": "sample", "object": object, "created": created, "model": model, "choices": choices, "usage": usage })
    };
    if request["stream"] != true {
        let message = json!({ "role": "assistant", "content": words.concat() });
        let choices = json!([{ "index": 0, "message": message, "finish_reason": finish_reason }]);
        return HttpResponse::Ok().json(reply("chat.completion", choices, &usage));
    }
    let event = |choices: Value, usage: &Value| format!("data: {}\n\n", reply("chat.completion.chunk", choices, usage));
    let delta = |delta: Value, end: Option<&str>| {
        event(json!([{ "index": 0, "delta": delta, "finish_reason": end }]), &Value::Null)
    };
    let mut events = delta(json!({ "role": "assistant" }), None);
    events.extend(words.iter().map(|word| delta(json!({ "content": word }), None)));
    events.extend([delta(json!({}), Some(finish_reason)), event(json!([]), &usage), "data: [DONE]\n\n".into()]);
    HttpResponse::Ok().content_type("text/event-stream").body(events)
}
