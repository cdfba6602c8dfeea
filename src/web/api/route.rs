//! One route: how its input is read, which operation it runs, and the schemas of both ends.

use std::rc::Rc;
use std::sync::Arc;

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::books::DeliveryGuard;
use crate::document;
use crate::error::{Error, Result};
use crate::json::tree_bytes;
use crate::memory::{Memory, UNCOUNTED_BYTES};
use crate::operations::{Caller, Grant, Purpose};
use crate::web::request;
use crate::web::response::inert;

const BODY_MAX_BYTES: usize = 64 << 10;

pub struct Sent {
    /// The path's one placeholder.
    pub id: String,
    pub query: String,
    pub body: Bytes,
    pub memory: Arc<Memory>,
}

pub struct Answered {
    pub response: HttpResponse,
    /// Set if the response carries a paid result.
    pub result: Option<DeliveryGuard>,
}

impl From<HttpResponse> for Answered {
    fn from(response: HttpResponse) -> Self {
        Self { response, result: None }
    }
}

pub type Describe = fn(&mut SchemaGenerator) -> Schema;
type Run = Box<dyn Fn(Caller, Sent) -> LocalBoxFuture<'static, Result<Answered>>>;

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    /// Starts with who may use it.
    pub summary: &'static str,
    pub status: u16,
    pub is_public: bool,
    pub purpose: Purpose,
    pub takes_idempotency_key: bool,
    pub body_max_bytes: usize,
    /// The query of a GET, and the body otherwise.
    pub input: Option<Describe>,
    /// Nothing for a file.
    pub output: Option<Describe>,
    /// The media types that a file may have.
    pub file_types: &'static [&'static str],
    pub run: Run,
}

/// `line` is a method and a path.
pub fn route(line: &'static str, summary: &'static str) -> Route {
    let (method, path) = line.split_once(' ').expect("the table has a method before each path");
    let run: Run = Box::new(|_, _| Box::pin(async { Err(Error::internal("a route has no operation")) }));
    Route {
        method,
        path,
        summary,
        status: 200,
        is_public: false,
        purpose: Purpose::Any,
        takes_idempotency_key: false,
        body_max_bytes: BODY_MAX_BYTES,
        input: None,
        output: None,
        file_types: &[],
        run,
    }
}

pub fn schema_of<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    generator.subschema_for::<T>()
}

impl Route {
    pub fn public(self) -> Self {
        Self { is_public: true, ..self }
    }

    /// It only stops something, so its API key is checked even while the database is away.
    pub fn sets_a_stop(self) -> Self {
        Self { purpose: Purpose::Stop, ..self }
    }

    pub fn creates(self) -> Self {
        Self { status: 201, ..self }
    }

    /// As [`Self::creates`], and documents the `Idempotency-Key` header. The operation itself must honour the key.
    pub fn creates_once(self) -> Self {
        Self { takes_idempotency_key: true, ..self.creates() }
    }

    pub fn body_up_to(self, body_max_bytes: usize) -> Self {
        Self { body_max_bytes, ..self }
    }

    /// The caller must have the grant `G`, which is the type of the operation's first parameter.
    pub fn responds<G: Grant>(self, respond: impl AsyncFn(&G, Sent) -> Result<Answered> + 'static) -> Self {
        let respond = Rc::new(respond);
        let run: Run = Box::new(move |caller, sent| {
            let respond = respond.clone();
            Box::pin(async move { respond(&caller.grant()?, sent).await })
        });
        Self { run, ..self }
    }

    pub fn answers<G: Grant, O: Serialize + JsonSchema>(
        self,
        operation: impl AsyncFn(&G, Sent) -> Result<O> + 'static,
    ) -> Self {
        let status = self.status;
        Self { output: Some(schema_of::<O>), ..self }
            .responds(async move |caller: &G, sent| Ok(inert(status).json(operation(caller, sent).await?).into()))
    }

    pub fn plain<G: Grant, O: Serialize + JsonSchema>(
        self,
        operation: impl AsyncFn(&G) -> Result<O> + 'static,
    ) -> Self {
        self.answers(async move |caller: &G, _| operation(caller).await)
    }

    pub fn by_id<G: Grant, O: Serialize + JsonSchema>(
        self,
        operation: impl AsyncFn(&G, &str) -> Result<O> + 'static,
    ) -> Self {
        self.answers(async move |caller: &G, sent| operation(caller, &sent.id).await)
    }

    pub fn with<G: Grant, I: DeserializeOwned + JsonSchema, O: Serialize + JsonSchema>(
        self,
        operation: impl AsyncFn(&G, I) -> Result<O> + 'static,
    ) -> Self {
        self.by_id_with(async move |caller: &G, _, input| operation(caller, input).await)
    }

    pub fn by_id_with<G: Grant, I: DeserializeOwned + JsonSchema, O: Serialize + JsonSchema>(
        self,
        operation: impl AsyncFn(&G, &str, I) -> Result<O> + 'static,
    ) -> Self {
        let is_query = self.method == "GET";
        Self { input: Some(schema_of::<I>), ..self }.answers(async move |caller: &G, sent| {
            if sent.body.len() > UNCOUNTED_BYTES {
                sent.memory.reserve(tree_bytes(&sent.body)).await?;
            }
            let input = if is_query { request::query(&sent.query) } else { json_object(&sent.body) };
            operation(caller, &sent.id, input?).await
        })
    }
}

/// No body at all is an empty object.
fn json_object<I: DeserializeOwned>(body: &[u8]) -> Result<I> {
    match document::text(body)?.trim() {
        "" => document::parse("{}"),
        text if text.starts_with('{') => document::parse(text),
        _ => Err(Error::invalid("The body must be a JSON object.")),
    }
}
