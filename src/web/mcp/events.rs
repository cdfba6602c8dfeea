//! A request that is being answered. Once it reports progress or takes long, its answer becomes an event stream.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::wire::Reply;
use crate::books::DeliveryGuard;
use crate::json::json_bytes;
use crate::memory::Memory;
use crate::upstream::mcp::progress_for;
use crate::web::connection::Connection;
use crate::web::paced;
use crate::web::response::inert;

/// A silent call is kept alive this often, for proxies that close idle connections.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub struct Answering {
    pub answer: LocalBoxFuture<'static, Answered>,
    /// The client's progress token, and the provider's reports.
    pub progress: Option<(Value, mpsc::Receiver<Value>)>,
}

pub struct Answered {
    pub reply: Reply,
    /// Set if the reply carries a paid result.
    pub result: Option<DeliveryGuard>,
}

impl From<Reply> for Answered {
    fn from(reply: Reply) -> Self {
        Self { reply, result: None }
    }
}

#[expect(clippy::large_enum_variant, reason = "nearly every event is the answer")]
pub enum Event {
    /// Progress, or a comment that says nothing.
    Meanwhile(Bytes),
    Answer(Answered),
}

/// Some clients drop an event that has no name.
fn message(json: &[u8]) -> Bytes {
    [b"event: message\ndata: ", json, b"\n\n"].concat().into()
}

impl Answering {
    pub async fn next(&mut self) -> Event {
        let report = async {
            let (token, reports) = self.progress.as_mut()?;
            loop {
                let Some(params) = progress_for(token, &reports.recv().await?) else { continue };
                return Some(json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": params }));
            }
        };
        // In this order, every report goes out before the result.
        tokio::select! {
            biased;
            Some(report) = report => Event::Meanwhile(message(&json_bytes(&report))),
            answer = &mut self.answer => Event::Answer(answer),
            () = tokio::time::sleep(HEARTBEAT) => Event::Meanwhile(Bytes::from_static(b": working\n\n")),
        }
    }

    pub fn into_stream(self, first: Bytes, connection: Rc<Connection>, memory: Arc<Memory>) -> HttpResponse {
        let rest = stream::unfold(Some((self, connection, memory)), async |state| {
            let (mut answering, connection, memory) = state?;
            match answering.next().await {
                Event::Meanwhile(event) => {
                    Some((stream::iter([Ok(event)]).left_stream(), Some((answering, connection, memory))))
                }
                Event::Answer(Answered { reply, result }) => {
                    connection.sending(result);
                    Some((paced::pieces(message(&reply.body), connection, memory).right_stream(), None))
                }
            }
        });
        inert(200)
            .content_type("text/event-stream")
            .insert_header(("x-accel-buffering", "no"))
            .streaming(stream::iter([Ok(first)]).chain(rest.flatten()))
    }
}
