//! The MCP connection through which `stallage call` and the bridge buy.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

use super::client::TIMEOUT;
use crate::catalog::import::mcp::header_marks;
use crate::catalog::manifest::Parameter;
use crate::catalog::request::marked_arguments;
use crate::error::{Code, Error, Result};
use crate::memory::Budget;
use crate::upstream::mcp::{Answer, OnProgress, Server, Session, argument_headers};
use crate::upstream::{Client, Failure, Request};
use crate::x402::payer::{PayError, Payer, Paywalled, Refusal, ToolAnswer};

/// A connection to one MCP server. It pays for tools with the pay token in its headers, or with the wallet in `payer`.
pub struct McpClient {
    server: Server<'static>,
    session: Mutex<Option<Session>>,
    /// For each tool that has been listed, the arguments that the server wants repeated in HTTP headers.
    header_marks: parking_lot::Mutex<HashMap<String, IndexMap<String, Parameter>>>,
    payer: Option<Payer>,
}

impl McpClient {
    pub fn new(url: Url, token: Option<String>, payer: Option<Payer>) -> Self {
        let mut request = Request::get(url);
        if let Some(token) = token {
            request = request.header("authorization", &format!("Bearer {token}"));
        }
        Self {
            server: Server {
                memory: Budget::of_machine().for_request(""),
                client: Client::danger_unguarded(),
                url: request.url,
                headers: request.headers,
                sign: &std::convert::identity,
            },
            session: Mutex::default(),
            header_marks: Default::default(),
            payer,
        }
    }

    pub async fn session(&self) -> Result<Session> {
        let mut session = self.session.lock().await;
        Ok(match &*session {
            Some(session) => session.clone(),
            None => session.insert(self.server.connect().await.map_err(|failure| self.failed(&failure))?).clone(),
        })
    }

    fn failed(&self, failure: &Failure) -> Error {
        let code = if failure.to_string().contains("HTTP 401") { Code::Unauthorized } else { Code::Unavailable };
        Error::new(
            code,
            format!("The MCP server at {} failed: {}.", self.server.url, failure.to_string().trim_end_matches('.')),
        )
    }

    async fn request(&self, method: &str, params: Value, on_progress: OnProgress<'_>) -> Result<ToolAnswer> {
        let mut server = Server { memory: self.server.memory.anew(), ..self.server.clone() };
        let mut may_reconnect = true;
        if let Some(marks) = self.header_marks.lock().get(params["name"].as_str().unwrap_or_default()) {
            server.headers.extend(argument_headers(&marked_arguments(marks, &params["arguments"])));
        }
        loop {
            let session = self.session().await?;
            let answer =
                tokio::time::timeout(TIMEOUT, server.request(&session, method, params.clone(), on_progress)).await;
            match answer.unwrap_or(Err(Failure::Timeout)) {
                Ok(answer) if answer.lost(&session) && may_reconnect => {
                    // The server forgot the session and did not run the request, so it is safe to send again.
                    may_reconnect = false;
                    *self.session.lock().await = None;
                }
                Err(failure @ (Failure::Timeout | Failure::CutOff)) if method == "tools/call" => {
                    let message = format!(
                        "The call may have been charged, because {failure}. Repeat it only with the same idempotency key."
                    );
                    return Err(Error::new(Code::OutcomeUnknown, message));
                }
                answer => return answer.and_then(Answer::into_rpc).map_err(|failure| self.failed(&failure)),
            }
        }
    }

    pub async fn list_tools(&self, params: Value) -> Result<ToolAnswer> {
        let page = self.request("tools/list", params, &drop).await?;
        let tools = page.iter().filter_map(|page| page["tools"].as_array()).flatten();
        let marks =
            tools.filter_map(|tool| Some((tool["name"].as_str()?.to_owned(), header_marks(&tool["inputSchema"]))));
        self.header_marks.lock().extend(marks);
        Ok(page)
    }

    pub async fn call(&self, params: Value, on_progress: OnProgress<'_>) -> Result<ToolAnswer> {
        let last_reason = parking_lot::Mutex::new(String::new());
        let send = async |params| {
            let answer = self.request("tools/call", params, on_progress).await?;
            *last_reason.lock() =
                answer.challenge().and_then(|challenge| Some(challenge["error"].as_str()?.into())).unwrap_or_default();
            Ok(answer)
        };
        let Some(payer) = &self.payer else { return send(params).await };
        let outcome = payer.call_tool(params, send).await.map_err(payment_error);
        outcome.map(|outcome| outcome.answer).map_err(|error| match (error.code, last_reason.into_inner()) {
            (Code::PaymentRequired, reason) if !reason.is_empty() => {
                Error { message: format!("{} The server says: {reason}", error.message), ..error }
            }
            _ => error,
        })
    }
}

/// Words a wallet's refusal to pay for the user, and passes on the call's own error unchanged.
pub fn payment_error(failure: PayError<Error>) -> Error {
    match failure {
        PayError::Call(error) => error,
        PayError::Refused(Refusal::NoSpendControl) => {
            Error::invalid("The wallet did not pay (no_spend_control). Set `--max-price` to say how much it may.")
        }
        PayError::Refused(refusal) => {
            Error::uncharged(Code::PaymentRequired, format!("The wallet did not pay ({refusal})."))
        }
    }
}
