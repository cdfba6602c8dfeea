//! The REST API. One table gives both the routes and their OpenAPI document, so the two cannot differ.

mod openapi;
mod route;
mod table;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;

use actix_web::web::{self, Data, Payload, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};

use self::route::{Answered, Route, Sent};
use super::connection::Connection;
use super::response::error_head;
use super::{discovery, paced, request};
use crate::error::{Code, Error, Result};
use crate::operations::Principal;
use crate::web::site::Site;

static DOCUMENT: LazyLock<serde_json::Value> = LazyLock::new(|| openapi::document(&table::routes()));

pub fn routes(config: &mut ServiceConfig) {
    let mut by_path: BTreeMap<&str, Vec<Route>> = BTreeMap::new();
    for route in table::routes() {
        by_path.entry(route.path).or_default().push(route);
    }
    // In this order a literal segment is tried before a placeholder in its place.
    for (path, routes) in by_path {
        let routes = Rc::new(routes);
        config
            .route(path, web::route().to(move |request, payload, site| handle(routes.clone(), request, payload, site)));
    }
    config.route("/openapi.json", web::get().to(async || discovery::public(&DOCUMENT)));
}

async fn handle(
    routes: Rc<Vec<Route>>,
    request: HttpRequest,
    payload: Payload,
    site: Data<Site>,
) -> Result<HttpResponse> {
    let Some(route) = routes.iter().find(|route| route.method == request.method().as_str()) else {
        let allowed = routes.iter().map(|route| route.method).collect::<Vec<_>>().join(", ");
        let refusal = Error::new(Code::MethodNotAllowed, format!("This route takes {allowed}."));
        return Ok(error_head(&refusal).insert_header(("allow", allowed)).json(refusal.body()));
    };
    let caller = request::caller(&request, &site, route.purpose).await?;
    match caller.principal {
        Principal::Anonymous if !route.is_public => {
            return Err(caller.refusal("an API key, the admin key or a pay token"));
        }
        Principal::Anonymous if route.method != "GET" => {
            site.limits.entry.check(&request::client_address(&request, &site))?
        }
        _ => {}
    }
    let memory = caller.memory.clone();
    let sent = Sent {
        memory: memory.clone(),
        id: request::placeholder(&request),
        query: request.query_string().into(),
        body: request::body(&request, payload, route.body_max_bytes, &memory).await?,
    };
    // A change that has begun is finished and logged, even if its client leaves.
    let Answered { response, result } = site.worker.finish((route.run)(caller, sent)).await?;
    if route.method == "GET" {
        paced::check_room(&response, &memory)?;
    }
    let connection = Connection::of(&request);
    connection.sending(result);
    Ok(paced::response(response, connection, memory))
}
