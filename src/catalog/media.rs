//! The kinds of body that need different handling.

use encoding_rs::{Encoding, UTF_8};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BodyKind {
    Json,
    Form,
    Multipart,
    Text,
    Binary,
}

/// The type without its parameters, in lower case.
pub fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// The type's `charset`, or else UTF-8.
pub fn encoding(media_type: &str) -> &'static Encoding {
    let parsed = media_type.parse::<mime::Mime>().ok();
    let charset = parsed.as_ref().and_then(|parsed| parsed.get_param(mime::CHARSET));
    charset.and_then(|label| Encoding::for_label_no_replacement(label.as_str().as_bytes())).unwrap_or(UTF_8)
}

pub fn is_event_stream(media_type: &str) -> bool {
    media_type.split(';').next().is_some_and(|essence| essence.trim().eq_ignore_ascii_case("text/event-stream"))
}

/// Whether this is a streaming type, such as server-sent events or JSON lines, where each piece is useful by itself.
pub fn is_stream(media_type: &str) -> bool {
    let essence = essence(media_type);
    is_event_stream(media_type)
        || ["ndjson", "jsonl", "json-seq", "stream+json"].iter().any(|end| essence.ends_with(end))
}

impl BodyKind {
    pub fn of(media_type: &str) -> Self {
        match essence(media_type).as_str() {
            "application/json" | "text/json" => Self::Json,
            "application/x-www-form-urlencoded" => Self::Form,
            "multipart/form-data" => Self::Multipart,
            other if other.starts_with("text/") || is_stream(other) => Self::Text,
            other if other.ends_with("+json") => Self::Json,
            other if other.starts_with("image/") || other.contains("openxmlformats") => Self::Binary,
            other
                if ["xml", "yaml", "sdp", "javascript", "graphql", "sql", "jwt"]
                    .iter()
                    .any(|end| other.ends_with(end)) =>
            {
                Self::Text
            }
            _ => Self::Binary,
        }
    }
}
