//! The console: pages rendered on the server, over the same operations as REST. A page is a list of blocks, and the
//! templates escape all of its text.

mod blocks;
mod chart;
mod done;
mod form;
mod navigation;
mod pages;
mod posting;
mod visit;
mod wording;

use actix_web::web::{self, Data, Payload, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder};
use askama::Template;

use self::blocks::{Block, Screen};
use self::done::Done;
use self::pages::Page;
use self::visit::Visit;
use super::connection::Connection;
use super::paced;
use super::response::inert;
use crate::error::{Code, Error, Fact, Result};
use crate::text::percent_encoded;
use crate::web::site::Site;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/console.css", "text/css", include_str!("assets/console.css")),
    ("/assets/console.js", "text/javascript", include_str!("assets/console.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub fn routes(config: &mut ServiceConfig) {
    for (path, page) in pages::ALL {
        config.route(path, web::route().to(move |request, payload, site| handle(page, request, payload, site)));
    }
    config
        .route("/statements/{file}", web::get().to(pages::download))
        .route("/sandbox/{cookie}", web::get().to(pages::enter_sandbox));
    for (path, media_type, text) in ASSETS {
        let asset = move || {
            HttpResponse::Ok().content_type(media_type).insert_header(("cache-control", "max-age=300")).body(text)
        };
        config.route(path, web::get().to(move || std::future::ready(asset())));
    }
}

async fn handle(page: Page, request: HttpRequest, payload: Payload, site: Data<Site>) -> Result<HttpResponse> {
    let mut visit = Visit::read(&request, &site).await?;
    let mut failure = None;
    if request.method() == "POST" {
        match posting::submit(page, &mut visit, &request, payload).await {
            Ok(done) => return Ok(redirect(&visit, &done)),
            Err(error) => failure = Some(error),
        }
    }
    let (mut screen, mut status) = match page.show(&visit).await {
        Ok(Screen { leave_for: Some(url), .. }) => return Ok(redirect(&visit, &Done::to(url))),
        Ok(screen) => (screen, 200),
        Err(error) => return refuse(&visit, &error),
    };
    if let Some(error) = failure {
        status = if error.code == Code::Unauthorized { 403 } else { error.code.http_status() };
        screen.show_failure(&visit.form, &error);
    }
    posting::show_outcome(&visit, &mut screen).await;
    let page = render(&visit, &screen, status)?;
    paced::check_room(&page, &visit.caller.memory)?;
    Ok(paced::response(page, Connection::of(&request), visit.caller.memory.clone()))
}

fn problem(visit: &Visit, error: &Error) -> Screen {
    let title = match error.code {
        Code::Forbidden => "Not allowed",
        Code::NotFound | Code::UnknownService | Code::UnknownTool => "Not found",
        _ => "That did not work",
    };
    let way_on = match error.fact.as_deref() {
        Some(Fact::NeedsOperator | Fact::NeedsRole(_)) => Block::link(&sign_in_url(visit), "Sign in as someone else"),
        _ => Block::link("/", "Back to the catalog"),
    };
    Screen::new(title, "", [Block::problem(&wording::for_people(error)), way_on])
}

fn sign_in_url(visit: &Visit) -> String {
    format!("/sign-in?next={}", percent_encoded(&visit.url))
}

/// An error as a page, or for someone who is not signed in, the way to do so.
fn refuse(visit: &Visit, error: &Error) -> Result<HttpResponse> {
    if error.code == Code::Unauthorized {
        return Ok(redirect(visit, &Done::to(sign_in_url(visit))));
    }
    render(visit, &problem(visit, error), error.code.http_status())
}

/// A page for a browser, and JSON for anything else.
pub async fn no_such_route(request: HttpRequest, site: Data<Site>) -> Result<HttpResponse> {
    if !super::request::header(&request, "accept").is_some_and(|accept| accept.contains("text/html")) {
        return Err(Error::new(Code::NotFound, "There is no such route. /openapi.json lists them."));
    }
    refuse(&Visit::read(&request, &site).await?, &Error::new(Code::NotFound, "There is no such page."))
}

fn head(visit: &Visit, status: u16, login: Option<&str>) -> HttpResponseBuilder {
    let mut response = inert(status);
    for cookie in visit.cookies(login) {
        response.append_header(("set-cookie", cookie));
    }
    // Links hold one-time secrets, which must not reach other sites.
    response.insert_header(("referrer-policy", "same-origin"));
    response
}

fn redirect(visit: &Visit, done: &Done) -> HttpResponse {
    head(visit, 303, done.login.as_deref()).insert_header(("location", done.location.as_str())).finish()
}

#[derive(Template)]
#[template(path = "page.html")]
struct Document<'a> {
    screen: &'a Screen,
    visit: &'a Visit,
    navigation: navigation::Navigation,
}

fn render(visit: &Visit, screen: &Screen, status: u16) -> Result<HttpResponse> {
    let html = Document { screen, visit, navigation: navigation::of(visit) }.render().map_err(Error::internal)?;
    let policy = format!(
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; base-uri 'none'; frame-ancestors 'none'; form-action 'self'{}",
        screen.forms_lead_to_scheme.as_ref().map(|scheme| format!(" {scheme}:")).unwrap_or_default()
    );
    Ok(head(visit, status, None)
        .insert_header(("content-security-policy", policy))
        .content_type("text/html; charset=utf-8")
        .body(html))
}
