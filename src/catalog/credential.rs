//! A provider's credential: how it is written, how it is sent, and how it is kept out of replies.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use memchr::memmem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::json::json_text;
use crate::text::percent_encoded;

/// Shown in place of a secret. A manifest that sends this text back as its secret keeps the stored secret.
pub const REDACTED: &str = "[redacted]";
/// Shorter secrets would match ordinary text in replies and corrupt them.
const REDACT_FROM_BYTES: usize = 6;

/// One of `{header, secret}`, `{query, secret}`, `{bearer}` and `{username, password}`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bearer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
}

impl std::fmt::Debug for Auth {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(REDACTED)
    }
}

#[derive(Clone)]
pub enum Credential {
    Header(HeaderName, HeaderValue),
    /// An encoded `name=value`.
    Query(String),
}

impl Auth {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn check(&self) -> Result<(), String> {
        if self.is_empty() || self.credential().is_some() {
            return Ok(());
        }
        Err("write one of {header, secret}, {query, secret}, {bearer} and {username, password}, each value on one line"
            .into())
    }

    pub fn credential(&self) -> Option<Credential> {
        let header = |name: &str, value: &str| {
            let mut value = HeaderValue::from_str(value.trim()).ok()?;
            value.set_sensitive(true);
            Some(Credential::Header(name.parse().ok()?, value))
        };
        match (&self.header, &self.query, &self.secret, &self.bearer, &self.username, &self.password) {
            (Some(name), None, Some(secret), None, None, None) => header(name, secret),
            (None, Some(name), Some(secret), None, None, None) => {
                Some(Credential::Query(format!("{}={}", percent_encoded(name), percent_encoded(secret))))
            }
            (None, None, None, Some(token), None, None) => header("authorization", &format!("Bearer {}", token.trim())),
            (None, None, None, None, Some(_), Some(_)) => header("authorization", &format!("Basic {}", self.basic()?)),
            _ => None,
        }
    }

    fn basic(&self) -> Option<String> {
        Some(BASE64_STANDARD.encode(format!("{}:{}", self.username.as_ref()?, self.password.as_ref()?)))
    }

    /// The field that holds the secret. With basic authentication and an empty password, that is the user name.
    pub fn secret_mut(&mut self) -> Option<&mut String> {
        let key_is_name = self.password.as_deref() == Some("");
        let basic = if key_is_name { &mut self.username } else { &mut self.password };
        self.secret.as_mut().or(self.bearer.as_mut()).or(basic.as_mut())
    }

    pub fn with_secret(mut self, secret: &str) -> Self {
        if let Some(slot) = self.secret_mut() {
            *slot = secret.into();
        }
        self
    }

    pub fn secret_text(&self) -> Option<String> {
        self.clone().secret_mut().cloned()
    }
}

/// Replaces a secret, in each form in which a reply may echo it.
#[derive(Clone, Default)]
pub struct Redactor(Vec<memmem::Finder<'static>>);

impl Redactor {
    pub fn of(auth: &Auth) -> Self {
        let secret = auth.secret_text().unwrap_or_default();
        let mut forms: Vec<String> = auth.basic().into_iter().collect();
        // `Token abc123` and `session=abc123` are also echoed without their first word.
        let bare = secret.trim().split_once([' ', '=']).map(|(_, bare)| bare).unwrap_or_default();
        for text in [secret.trim(), bare] {
            let in_json = json_text(&text);
            let in_json = &in_json[1..in_json.len() - 1];
            let in_form: String = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
            forms.extend([
                text.into(),
                in_json.into(),
                in_json.replace('/', "\\/"),
                percent_encoded(text).to_string(),
                in_form,
            ]);
        }
        forms.retain(|form| form.len() >= REDACT_FROM_BYTES);
        forms.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        forms.dedup();
        Self(forms.iter().map(|form| memmem::Finder::new(form).into_owned()).collect())
    }

    pub fn bytes(&self, mut bytes: Bytes) -> Bytes {
        for finder in &self.0 {
            let mut clean = Vec::new();
            let mut copied = 0;
            for start in finder.find_iter(&bytes) {
                clean.extend_from_slice(&bytes[copied..start]);
                clean.extend_from_slice(REDACTED.as_bytes());
                copied = start + finder.needle().len();
            }
            if copied > 0 {
                clean.extend_from_slice(&bytes[copied..]);
                bytes = clean.into();
            }
        }
        bytes
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.0.is_empty() {
            return text.into();
        }
        String::from_utf8_lossy(&self.bytes(Bytes::copy_from_slice(text.as_bytes()))).into_owned().into()
    }

    /// Redacts the next piece of a stream. A secret may be split between two pieces, so an ending that could be the
    /// start of one is kept in `held_back`, and goes out with the next piece.
    pub fn piece(&self, held_back: &mut Bytes, piece: Bytes) -> Bytes {
        let mut clean = self.bytes(if held_back.is_empty() { piece } else { [&held_back[..], &piece].concat().into() });
        let partial = |needle: &[u8]| (1..needle.len()).rev().find(|length| clean.ends_with(&needle[..*length]));
        let longest = self.0.iter().filter_map(|finder| partial(finder.needle())).max().unwrap_or(0);
        *held_back = clean.split_off(clean.len() - longest);
        clean
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_secret_is_redacted_wherever_a_stream_is_cut(size in 1..30usize, before in "[a-z ]{0,20}") {
            let redactor = Redactor::of(&Auth { bearer: Some("s3cret/key".into()), ..Auth::default() });
            let mut held_back = Bytes::new();
            let mut seen = Vec::new();
            for piece in format!("{before}s3cret/key and s3cret%2Fkey s3c").as_bytes().chunks(size) {
                seen.extend(redactor.piece(&mut held_back, Bytes::copy_from_slice(piece)));
            }
            seen.extend(held_back);
            prop_assert_eq!(String::from_utf8(seen).unwrap(), format!("{before}[redacted] and [redacted] s3c"));
        }
    }
}
