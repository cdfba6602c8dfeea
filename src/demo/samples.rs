//! A small upstream that stands in for the demo's public APIs. Every reply says that it is a sample.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};

use actix_web::dev::ServerHandle;
use actix_web::web::{self, Bytes, Query};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer};
use serde_json::{Value, json};

use crate::clock;
use crate::error::{Error, Result};
use crate::text::percent_decoded;

pub fn start() -> Result<(SocketAddr, ServerHandle)> {
    let start = || {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let server = HttpServer::new(|| App::new().default_service(web::to(answer)))
            .workers(1)
            .disable_signals()
            .listen(listener)?
            .run();
        let handle = server.handle();
        actix::spawn(server);
        Ok::<_, std::io::Error>((address, handle))
    };
    start().map_err(Error::internal)
}

async fn answer(request: HttpRequest, Query(query): Query<HashMap<String, String>>, body: Bytes) -> HttpResponse {
    let path: Vec<String> = request.path().split('/').skip(1).map(percent_decoded).collect();
    let asked = |name: &str| query.get(name).map_or("", String::as_str);
    let mut reply = match path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["search", ..] => {
            json!({ "pages": [{ "title": format!("Sample article about {}", asked("q")), "excerpt": "A made-up excerpt." }] })
        }
        ["writer", "chat", "completions"] => {
            return super::writer::chat(&serde_json::from_slice(&body).unwrap_or_default());
        }
        ["echo", ..] => json!({ "json": serde_json::from_slice::<Value>(&body).ok() }),
        ["fx", "rate", base, quote] => {
            json!({ "date": clock::date(clock::now_ms()), "base": base, "quote": quote, "rate": if base == quote { 1.0 } else { 1.25 } })
        }
        ["translate", ..] => {
            json!({ "responseData": { "translatedText": format!("[sample {}] {}", asked("langpair"), asked("q")) } })
        }
        ["weather", ..] => {
            json!({ "latitude": asked("latitude"), "longitude": asked("longitude"), "current": { "temperature_2m": 18.5, "wind_speed_10m": 9.0 } })
        }
        ["geocode", ..] => json!({ "results": [{ "name": asked("name"), "latitude": 10.0, "longitude": 20.0 }] }),
        ["time", ..] => json!({ "timeZone": asked("timeZone"), "dateTime": "2000-01-01T12:00:00" }),
        ["dictionary", .., word] => {
            json!({ "word": word, "meanings": [{ "definitions": [{ "definition": "A made-up definition." }] }] })
        }
        _ => return HttpResponse::NotFound().finish(),
    };
    reply["sample"] = "This is a sample reply, not real data. Run `stallage demo --live` for the public API.".into();
    HttpResponse::Ok().json(reply)
}
