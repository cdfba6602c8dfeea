//! The servers that a hub calls over HTTP. Nothing here touches a real network.

pub mod chain;
mod facilitator;
pub mod providers;

use std::sync::Arc;

use serde_json::Value;

use self::chain::Chain;
use self::providers::Providers;
use super::world::{Lost, Wire, World};
use crate::upstream::{Client, Failure, Request, Response};

pub const NODE_URL: &str = "https://node.test/";
pub const FACILITATOR_URL: &str = "https://facilitator.test/";
pub const PROVIDER_URL: &str = "https://provider.test/";

pub struct Outside {
    pub chain: Arc<Chain>,
    pub providers: Providers,
}

fn json_response(status: u16, body: &Value) -> http::Response<reqwest::Body> {
    let head = http::Response::builder().status(status).header("content-type", "application/json");
    head.body(body.to_string().into()).unwrap()
}

impl Outside {
    pub fn new(world: &Arc<World>) -> Arc<Self> {
        let chain = Arc::new(Chain::new(world.clone()));
        Arc::new(Self { providers: Providers::new(world.clone(), chain.clone()), chain })
    }

    async fn answer(&self, request: Request) -> Response {
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let response = match request.url.join("/").unwrap().as_str() {
            NODE_URL => json_response(200, &self.chain.answer(&body)),
            FACILITATOR_URL => facilitator::answer(&self.chain, request.url.path(), &body).await,
            PROVIDER_URL => self.providers.answer(&request, &body).await,
            other => panic!("the hub called {other}, which no one gave it"),
        };
        response.into()
    }

    pub fn client(self: &Arc<Self>, wire: Arc<Wire>) -> Client {
        let outside = self.clone();
        Client::simulated(Arc::new(move |request| {
            let outside = outside.clone();
            let wire = wire.clone();
            // A server finishes its work even if the hub has stopped waiting.
            let work = async move { tokio::spawn(async move { outside.answer(request).await }).await.unwrap() };
            Box::pin(async move {
                wire.ask(work).await.map_err(|lost| match lost {
                    Lost::Unsent => Failure::Unreachable("the connection was refused".into()),
                    Lost::Unanswered => Failure::CutOff,
                })
            })
        }))
    }
}
