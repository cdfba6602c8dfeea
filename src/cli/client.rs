//! The CLI's client for a hub's REST API.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use url::Url;

use super::flags::SettingFlags;
use super::input::variable;
use super::output::{self, Output};
use super::progress;
use crate::app::ADMIN_KEY_FILE;
use crate::catalog::style::scalar;
use crate::error::{Code, Error, Result};
use crate::json::{json_bytes, json_value};
use crate::text::percent_encoded;
use crate::upstream::{Client, Request, Response};

const DEFAULT_URL: &str = "http://127.0.0.1:8402";
pub const TIMEOUT: Duration = Duration::from_secs(600);

/// Which credential a request uses first, of those that are set.
#[derive(Clone, Copy, PartialEq)]
enum Prefer {
    Account,
    Operator,
    Token,
}

/// One REST request, and how to print its answer.
pub struct Ask {
    method: &'static str,
    path: String,
    input: Value,
    idempotency_key: Option<String>,
    prefer: Prefer,
    columns: &'static [&'static str],
    only: Option<&'static str>,
    is_printed_as_it_comes: bool,
}

impl Ask {
    /// `line` is a method and a path, such as `GET /v1/services`.
    pub fn new(line: &'static str) -> Self {
        let (method, path) = line.split_once(' ').unwrap_or_default();
        Self {
            method,
            path: path.into(),
            input: Value::Null,
            idempotency_key: None,
            prefer: Prefer::Account,
            columns: &[],
            only: None,
            is_printed_as_it_comes: false,
        }
    }

    /// Like [`Self::new`], with `id` escaped and put in place of the `{}` in the path.
    pub fn of(line: &'static str, id: &str) -> Self {
        let ask = Self::new(line);
        Self { path: ask.path.replace("{}", &percent_encoded(id).to_string()), ..ask }
    }

    /// Sends `flags` as the request's input, without the null fields, which are the flags that the user left out.
    pub fn with(self, flags: impl Serialize) -> Self {
        let mut input = json_value(&flags);
        if let Some(fields) = input.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        self.with_exactly(input)
    }

    pub fn with_exactly(self, input: Value) -> Self {
        Self { input, ..self }
    }

    pub fn once(self, idempotency_key: Option<String>) -> Self {
        Self { idempotency_key, ..self }
    }

    pub fn by_operator(self) -> Self {
        Self { prefer: Prefer::Operator, ..self }
    }

    pub fn by_token(self) -> Self {
        Self { prefer: Prefer::Token, ..self }
    }

    pub fn columns(self, columns: &'static [&'static str]) -> Self {
        Self { columns, ..self }
    }

    /// If `is_quiet`, prints nothing but this field, so that a shell can capture it with `$(...)`.
    pub fn only(self, field: &'static str, is_quiet: bool) -> Self {
        Self { only: is_quiet.then_some(field), ..self }
    }

    /// Prints the answer's bytes unchanged, because a provider's reply need not be JSON.
    pub fn printed_as_it_comes(self) -> Self {
        Self { is_printed_as_it_comes: true, ..self }
    }

    pub async fn run(self, output: Output) -> Result<()> {
        let hub = HubClient::new()?;
        if self.is_printed_as_it_comes {
            let print = |piece: &[u8]| std::io::stdout().write_all(piece).map_err(Error::internal);
            return hub.download(hub.open(&self).await?, print).await;
        }
        let answer = hub.ask(&self).await?;
        output.field_or_all(&answer, self.only, self.columns);
        Ok(())
    }
}

pub struct HubClient {
    pub url: Url,
    pub client: Client,
}

impl HubClient {
    pub fn new() -> Result<Self> {
        let url = variable("STALLAGE_URL").as_deref().unwrap_or(DEFAULT_URL).parse().ok().filter(Url::has_host);
        Ok(Self {
            url: url.ok_or_else(|| Error::invalid("`STALLAGE_URL` must be a URL such as https://hub.example.com."))?,
            client: Client::danger_unguarded(),
        })
    }

    pub fn at(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(path);
        url
    }

    /// The operator's key: from the environment or else, for a hub on this machine only, from its settings or its data
    /// folder. A key found on this machine is never sent to a hub on another.
    fn admin_key(&self) -> Option<String> {
        variable("STALLAGE_ADMIN_KEY").or_else(|| {
            if !matches!(self.url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
                return None;
            }
            let settings = SettingFlags::of_environment().load([]).ok()?;
            let generated = || {
                let path = settings.data_folder().join(ADMIN_KEY_FILE);
                let key = std::fs::read_to_string(&path).ok()?;
                if std::io::stderr().is_terminal() {
                    output::note(&format!("As the operator, with {}.", path.display()));
                }
                Some(key.trim().to_owned())
            };
            settings.admin_key.as_ref().map(|key| key.expose().into()).or_else(generated)
        })
    }

    fn credential(&self, prefer: Prefer) -> Option<String> {
        let account = || variable("STALLAGE_API_KEY");
        let token = || variable("STALLAGE_PAY_TOKEN");
        match prefer {
            Prefer::Account => account().or_else(token).or_else(|| self.admin_key()),
            Prefer::Token => token().or_else(account),
            Prefer::Operator => variable("STALLAGE_ADMIN_KEY")
                .or_else(|| account().filter(|key| !key.starts_with("key_")))
                .or_else(|| self.admin_key())
                .or_else(account),
        }
    }

    pub fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(
            Code::Unavailable,
            format!("No answer from the hub at {}: {cause}. Start it, or set STALLAGE_URL.", self.url),
        )
    }

    /// Sends the request, and returns a successful response with its body unread, so that the caller can stream it.
    pub async fn open(&self, ask: &Ask) -> Result<Response> {
        let mut request = Request::post(self.at(&ask.path), "application/json", Vec::new());
        request.method = ask.method.parse().map_err(Error::internal)?;
        match &ask.input {
            Value::Object(fields) if ask.method == "GET" => {
                request.url.query_pairs_mut().extend_pairs(fields.iter().map(|(name, value)| (name, scalar(value))));
            }
            Value::Null => {}
            input => request.body = json_bytes(input).into(),
        }
        let bearer = self.credential(ask.prefer).map(|credential| format!("Bearer {credential}"));
        for (name, value) in [("authorization", &bearer), ("idempotency-key", &ask.idempotency_key)] {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        let sent =
            tokio::time::timeout(TIMEOUT, self.client.send(request)).await.map_err(|cause| self.unreachable(cause))?;
        let response = sent.map_err(|cause| self.unreachable(cause))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status();
        let body = response.json().await.unwrap_or_default();
        let mut error = error_in(&body).unwrap_or_else(|| self.unreachable(format_args!("HTTP {status}")));
        if bearer.is_none() && error.code == Code::Unauthorized {
            error.message = "Set STALLAGE_API_KEY to an account's key, or STALLAGE_ADMIN_KEY to the operator's.".into();
        }
        Err(error)
    }

    /// Passes the body of `response` to `write`, piece by piece.
    pub async fn download(&self, mut response: Response, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let cut_off = |_| self.unreachable("the download was cut off, and is incomplete");
        while let Some(piece) = response.chunk().await.map_err(cut_off)? {
            write(&piece)?;
        }
        Ok(())
    }

    pub async fn ask(&self, ask: &Ask) -> Result<Value> {
        let answer = async { self.open(ask).await?.json().await.map_err(|cause| self.unreachable(cause)) };
        progress::waiting("Waiting for the hub", answer).await
    }
}

pub fn error_in(body: &Value) -> Option<Error> {
    serde_json::from_value(body["error"].clone()).ok()
}
