//! From a description or an MCP server to a listing: import, choose tools and prices, test, publish.

use super::services::{published, test_call, test_fields, tested};
use crate::catalog::credential::Auth;
use crate::catalog::import::Options;
use crate::error::{Error, Result};
use crate::operations::AsMember;
use crate::operations::drafts::{self, Choices};
use crate::operations::import::{self, ImportRequest};
use crate::operations::may::Build;
use crate::operations::services;
use crate::text::shortened;
use crate::web::console::blocks::{Block, Cell, Screen};
use crate::web::console::done::Done;
use crate::web::console::form::{Field, Form, Pick};
use crate::web::console::visit::{Fields, Visit};
use crate::web::console::wording::money;

pub async fn source(visit: &Visit) -> Result<Screen> {
    let account = visit.grant::<AsMember<Build>>()?.account;
    let fields = [
        Field::new("file", "file", "OpenAPI or Swagger file").hint("JSON or YAML, under 16 MB."),
        Field::new("url", "source", "Or a URL").hint("Of such a file, or of an MCP server."),
        Field::text("name", "Service name").required().hint(format!("Its id will be {account}_name.")),
        Field::amount("price", "Price of a call (USDC)")
            .required()
            .value("0.002")
            .hint("You can price each tool next."),
        Field::new("url", "url", "Base URL").hint("Only if the file does not say where the API is."),
        Field::new("password", "bearer", "The MCP server's bearer token").hint("If it needs one."),
    ];
    Ok(Screen::new(
        "Publish an API",
        "Your API needs no change. Nothing goes on sale until you have chosen its tools.",
        [Form::new("", ("import", "Import"), fields).with_more_from(4).block()],
    ))
}

pub async fn import(visit: &Visit, _: &str) -> Result<Done> {
    let form = &visit.form;
    let options = Options {
        name: form.required("name")?,
        price: form.required("price")?,
        url: form.text("url"),
        ..Options::default()
    };
    let (document, source) = match (visit.file.is_empty(), form.text("source")) {
        (false, None) => (Some(crate::document::text(&visit.file)?.into()), None),
        (true, Some(source)) => (None, Some(source)),
        _ => return Err(Error::invalid("Give either a file or a URL.")),
    };
    let auth = form.text("bearer").map(|token| Auth { bearer: Some(token), ..Auth::default() });
    let mut imported =
        import::import(&visit.grant()?, ImportRequest { document, source, kind: None, auth: auth.clone(), options })
            .await?;
    imported.manifest.auth = auth.or(imported.manifest.auth);
    drafts::save(&visit.grant()?, &Choices { imported, left_out: Vec::new() }).await?;
    Ok(Done::to("/publish/tools"))
}

fn lacks_secret(auth: &Auth) -> bool {
    auth.secret_text().is_some_and(|secret| secret.contains("${"))
}

pub async fn tools(visit: &Visit) -> Result<Screen> {
    let Choices { imported, left_out } = drafts::load(&visit.grant()?).await?;
    let manifest = &imported.manifest;
    let mut fields = vec![Field::new("url", "url", "Base URL").required().value(&manifest.url)];
    if let Some(auth) = &manifest.auth {
        fields.extend(auth.username.as_ref().map(|name| {
            Field::text("username", "Your API's user name").value_if(Some(name).filter(|name| !name.contains("${")))
        }));
        let hint = if lacks_secret(auth) {
            "Stored encrypted, and never shown to buyers. Blank sends none."
        } else {
            "Blank keeps the one that you gave."
        };
        fields.push(Field::new("password", "secret", "Your API's key or password").hint(hint));
    }
    fields.extend(test_fields(manifest));
    let pick = |tool: &crate::catalog::manifest::ToolSpec| Pick {
        name: tool.name.clone(),
        about: shortened(&tool.description, 120),
        is_chosen: !left_out.contains(&tool.name),
        price: money(manifest.pricing_of(tool).base),
    };
    let form = Form {
        picks: manifest.tools.iter().map(pick).collect(),
        ..Form::new("", ("publish", "Publish"), fields).or("test", "Test first")
    };
    let rows = imported.skipped.iter().map(|skipped| vec![Cell::code(&skipped.operation), Cell::text(&skipped.reason)]);
    let skipped = (!imported.skipped.is_empty()).then(|| Block::table("Left out", &["Operation", "Why"], "", rows));
    let replaced = services::get(&visit.grant()?, &manifest.name).await.ok();
    let warning = replaced
        .map(|old| Block::problem(&format!("{} exists. Publishing replaces its tools and prices.", old.service.id)));
    Ok(Screen::new(
        format!("Choose what {} sells", manifest.name),
        "Untick what agents should not reach. A price of 0 is free.",
        warning,
    )
    .and([form.block()])
    .and(skipped))
}

fn apply(form: &Fields, Choices { imported, left_out }: &mut Choices) -> Result<()> {
    let manifest = &mut imported.manifest;
    manifest.url = form.required("url")?;
    if let Some((auth, secret)) = manifest.auth.as_mut().zip(form.text("secret")) {
        auth.username = auth.username.as_ref().and(form.text("username"));
        // A cookie's name stands before the placeholder.
        let before = auth.secret_text().and_then(|old| Some(old.split_once("${")?.0.to_owned())).unwrap_or_default();
        *auth = auth.clone().with_secret(&(before + &secret));
    }
    left_out.clear();
    for tool in &mut manifest.tools {
        left_out.extend(form.text(&format!("sell.{}", tool.name)).is_none().then(|| tool.name.clone()));
        let price = form
            .raw(&format!("price.{}", tool.name))
            .parse()
            .map_err(|cause| Error::invalid(format!("The price of {}: {cause}.", tool.name)))?;
        tool.price = Some(price).filter(|price| Some(*price) != manifest.price);
    }
    if left_out.len() == manifest.tools.len() {
        return Err(Error::invalid("Tick at least one tool."));
    }
    Ok(())
}

pub async fn act(visit: &Visit, action: &str) -> Result<Done> {
    let mut choices = drafts::load(&visit.grant()?).await?;
    apply(&visit.form, &mut choices)?;
    drafts::save(&visit.grant()?, &choices).await?;
    let mut manifest = choices.manifest(&visit.caller).await?;
    manifest.auth.take_if(|auth| lacks_secret(auth));
    if action == "test" {
        return Ok(
            tested(services::test_manifest(&visit.grant()?, manifest, test_call(visit)?).await?).keeping_call(visit)
        );
    }
    let done = published(services::publish_manifest(&visit.grant()?, manifest).await?);
    drafts::discard(&visit.grant()?).await.map(|()| done)
}
