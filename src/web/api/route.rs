//! One route: how its input is read, which operation it runs, and the schemas of both ends.

use std::rc::Rc;

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::document;
use crate::error::{Error, Result};
use crate::operations::Caller;
use crate::web::request;
use crate::web::response::inert;

const BODY_MAX_BYTES: usize = 64 << 10;

pub struct Sent {
    /// The path's one placeholder.
    pub id: String,
    pub query: String,
    pub body: Bytes,
}

pub type Describe = fn(&mut SchemaGenerator) -> Schema;
type Run = Box<dyn Fn(Caller, Sent) -> LocalBoxFuture<'static, Result<HttpResponse>>>;

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    /// Starts with who may use it.
    pub summary: &'static str,
    pub status: u16,
    pub is_public: bool,
    pub takes_idempotency_key: bool,
    pub body_max_bytes: usize,
    /// The query of a GET, and the body otherwise.
    pub input: Option<Describe>,
    /// Nothing for a file.
    pub output: Option<Describe>,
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
        takes_idempotency_key: false,
        body_max_bytes: BODY_MAX_BYTES,
        input: None,
        output: None,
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

    pub fn creates(self) -> Self {
        Self { status: 201, ..self }
    }

    /// Creates once for each `Idempotency-Key`.
    pub fn creates_once(self) -> Self {
        Self { takes_idempotency_key: true, ..self.creates() }
    }

    pub fn body_up_to(self, body_max_bytes: usize) -> Self {
        Self { body_max_bytes, ..self }
    }

    pub fn responds(self, respond: impl AsyncFn(&Caller, Sent) -> Result<HttpResponse> + 'static) -> Self {
        let respond = Rc::new(respond);
        let run: Run = Box::new(move |caller, sent| {
            let respond = respond.clone();
            Box::pin(async move { respond(&caller, sent).await })
        });
        Self { run, ..self }
    }

    pub fn answers<O: Serialize + JsonSchema>(
        self,
        operation: impl AsyncFn(&Caller, Sent) -> Result<O> + 'static,
    ) -> Self {
        let status = self.status;
        Self { output: Some(schema_of::<O>), ..self }
            .responds(async move |caller, sent| Ok(inert(status).json(operation(caller, sent).await?)))
    }

    pub fn plain<O: Serialize + JsonSchema>(self, operation: impl AsyncFn(&Caller) -> Result<O> + 'static) -> Self {
        self.answers(async move |caller, _| operation(caller).await)
    }

    pub fn by_id<O: Serialize + JsonSchema>(
        self,
        operation: impl AsyncFn(&Caller, &str) -> Result<O> + 'static,
    ) -> Self {
        self.answers(async move |caller, sent| operation(caller, &sent.id).await)
    }

    pub fn with<I: DeserializeOwned + JsonSchema, O: Serialize + JsonSchema>(
        self,
        operation: impl AsyncFn(&Caller, I) -> Result<O> + 'static,
    ) -> Self {
        self.by_id_with(async move |caller, _, input| operation(caller, input).await)
    }

    pub fn by_id_with<I: DeserializeOwned + JsonSchema, O: Serialize + JsonSchema>(
        self,
        operation: impl AsyncFn(&Caller, &str, I) -> Result<O> + 'static,
    ) -> Self {
        let is_query = self.method == "GET";
        Self { input: Some(schema_of::<I>), ..self }.answers(async move |caller, sent| {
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
