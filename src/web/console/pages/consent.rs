//! OAuth's consent page, on which a person sets an application's budget.

use super::tokens;
use crate::error::{Error, Result};
use crate::operations::AsMember;
use crate::operations::catalog;
use crate::operations::may::Build;
use crate::operations::oauth::clients::is_loopback;
use crate::operations::oauth::{self, Authorization};
use crate::web::console::blocks::{Block, Cell, Screen};
use crate::web::console::done::Done;
use crate::web::console::form::{Field, Form};
use crate::web::console::visit::Visit;
use crate::web::request;

async fn authorization(visit: &Visit) -> Result<Authorization> {
    let query = oauth::tidy_parameters(&visit.caller, visit.url.split_once('?').unwrap_or_default().1);
    Authorization::new(&visit.grant()?, request::query(&query)?).await
}

pub async fn show(visit: &Visit) -> Result<Screen> {
    let asked = authorization(visit).await?;
    let account = visit.grant::<AsMember<Build>>()?.account;
    let is_local = is_loopback(&asked.redirect);
    let returns_to = &asked.redirect[..url::Position::AfterPort];
    if let Some(url) = asked.fault(&visit.caller) {
        // Anyone may register any site, so the person chooses whether to go there.
        let back = Block::link(&url, &format!("Tell the application at {returns_to}"));
        let screen = Screen::new(
            "This request cannot be granted",
            "The application asked in a way that this hub does not take.",
            [back],
        );
        return Ok(Screen { leave_for: is_local.then_some(url), ..screen.narrow() });
    }
    let vouched = match &asked.client.published_by {
        None => "No. The application chose this name itself".into(),
        Some(host) if is_local => format!("Published by {host}, but any program on your computer can use this name"),
        Some(host) => format!("Published by {host}"),
    };
    let facts = Block::facts(
        "",
        [
            ("Application", Cell::text(&asked.client.name)),
            ("Verified", Cell::Text(vouched)),
            ("Returns to", Cell::code(returns_to)),
        ],
    );
    let fields = [
        Field::amount("limit", "Budget (USDC)").required().value("5.00").hint("The most that it can ever spend."),
        tokens::per_call(),
        tokens::services(),
        tokens::expiry(),
    ];
    let lead = format!(
        "It will buy services with the balance of {account}, within this budget. You can pause or revoke it under Pay tokens."
    );
    let screen = Screen::new(
        "Give this application a budget?",
        lead,
        [facts, Form::new("", ("allow", "Allow"), fields).or("deny", "Deny").block()],
    );
    Ok(Screen { forms_lead_to_scheme: Some(asked.redirect.scheme().into()), ..screen.narrow() })
}

pub async fn act(visit: &Visit, action: &str) -> Result<Done> {
    let asked = authorization(visit).await?;
    for id in visit.form.list("services").into_iter().flatten().filter(|_| action == "allow") {
        catalog::visible_listing(&visit.caller, &id)
            .await
            .map_err(|_| Error::of_field("services", format!(": the catalog has no {id}.")))?;
    }
    Ok(Done::to(if action == "allow" {
        asked.grant(&visit.grant()?, tokens::new_token(&visit.form)?).await?
    } else {
        asked.deny(&visit.caller)
    }))
}
