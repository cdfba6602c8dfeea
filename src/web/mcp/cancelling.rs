//! `notifications/cancelled`, with which a client gives up on a call while its connection stays open. The call goes on and
//! is charged, as after a hang-up, and the client's retry gets its result.
//!
//! The notification names only the request's id, so it has effect only on the replica that runs the call.

use foldhash::HashMap;
use parking_lot::Mutex;
use rmcp::model::RequestId;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::ids::TokenId;

type Name = (TokenId, RequestId);

#[derive(Default)]
pub struct RunningCalls {
    calls: Mutex<HashMap<Name, CancellationToken>>,
}

/// The call can be cancelled until this is dropped.
pub struct Cancellable<'a> {
    running: &'a RunningCalls,
    name: Name,
    given_up: CancellationToken,
}

#[derive(Deserialize)]
struct Notification<'a> {
    method: &'a str,
    params: Cancelled,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cancelled {
    request_id: RequestId,
}

impl RunningCalls {
    /// Of two running calls with one token and one id, the later can be cancelled.
    pub fn add(&self, token: &TokenId, id: &RequestId, given_up: &CancellationToken) -> Cancellable<'_> {
        let name = (token.clone(), id.clone());
        self.calls.lock().insert(name.clone(), given_up.clone());
        Cancellable { running: self, name, given_up: given_up.clone() }
    }

    /// Does nothing for any other message.
    pub fn cancel(&self, token: &TokenId, message: &[u8]) {
        if let Ok(Notification { method: "notifications/cancelled", params }) = serde_json::from_slice(message) {
            let given_up = self.calls.lock().remove(&(token.clone(), params.request_id));
            given_up.inspect(CancellationToken::cancel);
        }
    }
}

impl Drop for Cancellable<'_> {
    fn drop(&mut self) {
        let mut calls = self.running.calls.lock();
        if calls.get(&self.name) == Some(&self.given_up) {
            calls.remove(&self.name);
        }
    }
}
