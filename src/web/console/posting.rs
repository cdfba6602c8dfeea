//! Takes a form: checks that this browser's own page sent it, acts once however often it is sent, and leaves the
//! outcome for the page that follows.

use std::collections::BTreeMap;

use actix_web::HttpRequest;
use actix_web::web::Payload;

use super::blocks::{Block, Screen};
use super::done::Done;
use super::pages::Page;
use super::visit::Visit;
use crate::auth::same_secret;
use crate::digest::Digest;
use crate::document::DOCUMENT_MAX_BYTES;
use crate::error::{Code, Error, Result};
use crate::ids::FormId;
use crate::json::{json_bytes, json_text};
use crate::operations::{Principal, forms, members};
use crate::web::request::{self, header};

const ANONYMOUS_MAX_BYTES: usize = 256 << 10;
const FIELDS_MAX: usize = 20_000;

async fn read_form(visit: &mut Visit, request: &HttpRequest, payload: Payload) -> Result<()> {
    let is_anonymous = matches!(visit.caller.principal, Principal::Anonymous);
    let body = request::body(
        request,
        payload,
        if is_anonymous { ANONYMOUS_MAX_BYTES } else { DOCUMENT_MAX_BYTES + ANONYMOUS_MAX_BYTES },
        &visit.caller.memory,
    )
    .await?;
    let Some(boundary) = header(request, "content-type").and_then(|media_type| multer::parse_boundary(media_type).ok())
    else {
        visit.form.0.extend(url::form_urlencoded::parse(&body).into_owned().take(FIELDS_MAX));
        return Ok(());
    };
    let unreadable = |_| Error::invalid("The form did not arrive whole. Send it again.");
    let mut parts = multer::Multipart::new(futures_util::stream::iter([Ok::<_, Error>(body)]), boundary);
    while let Some(part) = parts.next_field().await.map_err(unreadable)?.filter(|_| visit.form.0.len() < FIELDS_MAX) {
        match part.name().map(str::to_owned).filter(|_| part.file_name().is_none()) {
            Some(name) => drop(visit.form.0.insert(name, part.text().await.map_err(unreadable)?)),
            None => visit.file = part.bytes().await.map_err(unreadable)?,
        }
    }
    Ok(())
}

pub async fn submit(page: Page, visit: &mut Visit, request: &HttpRequest, payload: Payload) -> Result<Done> {
    read_form(visit, request, payload).await?;
    let is_cross_site = header(request, "sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
    if is_cross_site || !same_secret(visit.form.raw("csrf"), &visit.csrf_token()) {
        if is_cross_site {
            // Another site must not be able to fill in a form that a person then only has to confirm.
            visit.form.0.clear();
        }
        return Err(Error::new(
            Code::Forbidden,
            "This form has expired or came from another site, so nothing was done. Check it and send it again.",
        ));
    }
    if matches!(visit.caller.principal, Principal::Anonymous) {
        visit.site.limits.entry.check(&visit.address)?;
    }
    let mut visit = visit.clone();
    // A form that was changed and sent again is a new request.
    let fields: BTreeMap<_, _> = visit.form.0.iter().collect();
    let form_key: String = visit.form.required("key")?;
    let id = FormId::derived(visit.site.identity.vault.derive(&[
        "form",
        &form_key,
        &json_text(&fields),
        &Digest::of(&visit.file).hex(),
    ]));
    visit.caller.idempotency_key = Some(id.to_string());
    // Once begun, it finishes and leaves its outcome, even if a second click has cancelled this request.
    let worker = visit.site.worker.clone();
    worker.finish(async move { act_once(page, &visit, &id).await }).await
}

async fn act_once(page: Page, visit: &Visit, id: &FormId) -> Result<Done> {
    let caller = &visit.caller;
    if !forms::is_first_sending(caller, id).await? {
        return Ok(outcome(visit, id).await.unwrap_or_else(|| Done::to(&visit.url)));
    }
    let acted = match visit.form.raw("action") {
        "sign-out" => members::sign_out(caller, &visit.login).await.map(|()| Done::to("/").signed_in(String::new())),
        action => page.act(visit, action).await,
    };
    let Ok(mut done) = acted else { return forms::forget(caller, id).await.and(acted) };
    if done.location.is_empty() {
        done.location = visit.url.clone();
    }
    if !done.notice.is_empty() {
        done.location = format!("{}{}done={id}", done.location, if done.location.contains('?') { '&' } else { '?' });
    }
    forms::finish(caller, id, &visit.csrf_token(), &json_bytes(&done)).await?;
    Ok(done)
}

async fn outcome(visit: &Visit, id: &FormId) -> Option<Done> {
    serde_json::from_slice(&forms::outcome(&visit.caller, id, &visit.csrf_token()).await?).ok()
}

/// Adds what the form that led here has to show.
pub async fn show_outcome(visit: &Visit, screen: &mut Screen) -> Option<()> {
    let done = outcome(visit, &visit.query.text("done")?.as_str().into()).await?;
    let forms =
        screen.blocks.iter_mut().filter_map(|block| if let Block::Form(form) = block { Some(form) } else { None });
    for field in forms.filter(|form| form.error.is_none()).flat_map(|form| &mut form.fields) {
        done.kept.iter().filter(|(name, _)| name == field.name).for_each(|(_, value)| field.value.clone_from(value));
    }
    let texts = done.texts.iter().map(|(title, text)| Block::code(title, text));
    screen.blocks.splice(
        0..0,
        std::iter::once(Block::notice(&done.notice))
            .chain(texts)
            .chain(done.link.map(|(url, text)| Block::link(&url, &text))),
    );
    Some(())
}
