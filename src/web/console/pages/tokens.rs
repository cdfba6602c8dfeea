//! The token tree, and one token's limits.

use serde_json::json;

use super::unknown_action;
use crate::auth::Permission;
use crate::error::{Error, Result};
use crate::ids::{ServiceId, TokenId};
use crate::ledger::token::{Brake, Labels, TokenState};
use crate::money::Amount;
use crate::operations::tokens::{self, NewToken, TokenChange, TokenFilter, TokenView};
use crate::web::console::blocks::{Block, Cell, Screen};
use crate::web::console::done::Done;
use crate::web::console::form::{Button, Field, Form};
use crate::web::console::visit::{Fields, Visit};
use crate::web::console::wording::money;

const TOKENS_PER_PAGE: usize = 200;

pub fn per_call() -> Field {
    Field::amount("perCall", "Most for one call").value("1.00")
}

pub fn services() -> Field {
    Field::text("services", "Services").hint("Ids, with commas between them. Blank allows all.")
}

pub fn expiry() -> Field {
    Field::select(
        "expiresInSeconds",
        "Expires in",
        [(3600, "1 hour"), (86_400, "1 day"), (604_800, "7 days"), (2_592_000, "30 days"), (31_536_000, "1 year")],
    )
    .value(2_592_000)
}

fn limit_fields(token: Option<&TokenView>) -> Vec<Field> {
    let amount = |name, label, of: fn(&TokenView) -> Option<Amount>| {
        Field::amount(name, label).value_if(token.and_then(of).map(money))
    };
    let check = |name, label, of: fn(&TokenView) -> bool| {
        Field::new("checkbox", name, label).value_if(token.filter(|token| of(token)).map(|_| "on"))
    };
    let labels = token
        .map(|token| token.labels.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", "));
    vec![
        Field::text("name", "Name").value_if(token.map(|token| &token.name)),
        amount("limit", "Budget (USDC)", |token| Some(token.limit)).required(),
        per_call().value(money(token.map_or(Amount::ONE, |token| token.per_call))),
        amount("perDay", "Most in a day", |token| token.per_day),
        amount("perMonth", "Most in a month", |token| token.per_month),
        Field::text("ratePerMinute", "Calls a minute").value_if(token.and_then(|token| token.rate_per_minute)),
        services().value_if(
            token
                .and_then(|token| token.services.as_ref())
                .map(|ids| ids.iter().map(|id| &**id).collect::<Vec<_>>().join(", ")),
        ),
        Field::text("labels", "Labels").value_if(labels).hint("Such as team=research. They reach the statement."),
        Field::text("repeatsPerMinute", "Brake: repeats a minute")
            .value_if(token.and_then(|token| token.brake.repeats_per_minute))
            .hint("Pauses it when one call repeats more often."),
        amount("spendPerMinute", "Brake: spend a minute", |token| token.brake.spend_per_minute)
            .hint("Pauses it when it spends faster."),
        check("delegate", "It may give part of its budget to sub-agents", |token| token.delegate),
        check("autoPay", "It may buy outside x402 services, whose cost is passed on even if they fail", |token| {
            token.auto_pay
        }),
    ]
}

pub fn new_token(form: &Fields) -> Result<NewToken> {
    let label = |pair: &String| pair.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into()));
    let labels: Option<Labels> = form.list("labels").unwrap_or_default().iter().map(label).collect();
    Ok(NewToken {
        limit: form.required("limit")?,
        name: Some(form.text("name").unwrap_or_default()),
        per_call: form.optional("perCall")?,
        per_day: form.optional("perDay")?,
        per_month: form.optional("perMonth")?,
        rate_per_minute: form.optional("ratePerMinute")?,
        services: form.list("services").map(|ids| ids.iter().map(|id| ServiceId::from(id.as_str())).collect()),
        expires_in_seconds: form.optional("expiresInSeconds")?,
        delegate: Some(form.text("delegate").is_some()),
        auto_pay: Some(form.text("autoPay").is_some()),
        labels: Some(labels.ok_or_else(|| Error::of_field("labels", ": write each as name=value."))?),
        brake: Some(Brake {
            repeats_per_minute: form.optional("repeatsPerMinute")?,
            spend_per_minute: form.optional("spendPerMinute")?,
        }),
    })
}

fn meters(token: &TokenView) -> Cell {
    let caps = [
        ("", token.spent, Some(token.limit)),
        (" today", token.spent_today, token.per_day),
        (" this month", token.spent_this_month, token.per_month),
    ];
    let meter = |(when, spent, cap): (&str, Amount, Option<Amount>)| {
        Some((
            format!("{} of {}{when}", money(spent), money(cap?)),
            spent.scale(1000, cap?.micros().unsigned_abs()).micros().min(1000),
        ))
    };
    Cell::Meters(caps.into_iter().filter_map(meter).collect())
}

fn is_over(token: &TokenView) -> bool {
    token.expired || token.state == TokenState::Revoked
}

fn state(token: &TokenView) -> Cell {
    if token.expired && token.state != TokenState::Revoked { Cell::state("expired") } else { Cell::state(token.state) }
}

fn buttons(visit: &Visit, token: &TokenView) -> Vec<Button> {
    let switch = if token.state == TokenState::Paused {
        Button::new("resume", "Resume", &token.id)
    } else {
        Button::new("pause", "Pause", &token.id)
    };
    let revoke = Button::new("revoke", "Revoke", &token.id).asking("Revoke this token and all below it, for good?");
    [switch, revoke].into_iter().filter(|_| visit.may(Permission::Build) && !is_over(token)).collect()
}

/// Each token, then those below it.
fn as_tree<'a>(all: &'a [TokenView], parent: Option<&'a TokenView>, tree: &mut Vec<&'a TokenView>) {
    let parent_here = |token: &TokenView| {
        all.iter().find(|other| Some(&other.id) == token.parent_id.as_ref()).map(|parent| &parent.id)
    };
    let is_next = |token: &&TokenView| {
        parent.map_or_else(|| parent_here(token).is_none(), |parent| token.parent_id.as_ref() == Some(&parent.id))
    };
    for token in all.iter().filter(is_next) {
        tree.push(token);
        as_tree(all, Some(token), tree);
    }
}

pub async fn list(visit: &Visit) -> Result<Screen> {
    let live = Some(visit.query.raw("show") != "all");
    let cursor = visit.query.text("cursor");
    let page = tokens::list(&visit.grant()?, TokenFilter { live, cursor, limit: Some(TOKENS_PER_PAGE) }).await?;
    let mut tree = Vec::new();
    as_tree(&page.items, None, &mut tree);
    let row = |token: &TokenView| {
        let name = Cell::Link {
            url: format!("/tokens/{}", token.id),
            text: if token.name.is_empty() { token.id.to_string() } else { token.name.clone() },
            depth: token.depth,
        };
        vec![name, state(token), meters(token), Cell::time(&token.expires_at), Cell::Buttons(buttons(visit, token))]
    };
    let table = Block::table(
        "",
        &["Token", "State", "Spent (USDC)", "Expires", ""],
        "No tokens in use. Make one, and give it to an agent.",
        tree.into_iter().map(row),
    );
    let mut fields = limit_fields(None);
    fields.insert(2, expiry());
    let form = visit.may(Permission::Build).then(|| {
        Form::new("New token", ("create", "Make token"), fields)
            .with_more_from(3)
            .folded(!page.items.is_empty())
            .block()
    });
    let lead = "A token caps what an agent can spend. What its sub-agents spend counts against it too.";
    Ok(Screen::new("Pay tokens", lead, form).and([
        Block::tabs(visit, "show", &[("live", "In use"), ("all", "All")]),
        table.paged(visit, page.next_cursor.clone()),
    ]))
}

pub async fn one(visit: &Visit) -> Result<Screen> {
    let token = tokens::get(&visit.grant()?, &visit.id).await?;
    let parent = token.parent_id.as_ref().map(|id| ("Parent", Cell::link(format!("/tokens/{id}"), id)));
    let facts = [
        ("Id", Cell::code(&token.id)),
        ("State", state(&token)),
        ("Paused because", Cell::text(token.paused_because.as_deref().unwrap_or_default())),
        ("Spent (USDC)", meters(&token)),
        ("Made", Cell::time(&token.created_at)),
        ("Expires", Cell::time(&token.expires_at)),
        ("Charges", Cell::link(format!("/charges?token={}", token.id), "See what it bought")),
    ];
    let form = Form::new("Limits", ("change", "Save"), limit_fields(Some(&token)))
        .about("Changes hold at once, and the agent keeps its token.")
        .on(&token.id);
    let blocks = [Block::facts("", facts.into_iter().chain(parent)), Block::Buttons(buttons(visit, &token))];
    Ok(Screen::new(if token.name.is_empty() { "Pay token" } else { &token.name }, "", blocks)
        .and((visit.may(Permission::Build) && !is_over(&token)).then(|| form.block())))
}

pub async fn act(visit: &Visit, action: &str) -> Result<Done> {
    let id = visit.form.raw("subject");
    Ok(match action {
        "create" => {
            let jwt = tokens::create(&visit.grant()?, new_token(&visit.form)?).await?.token;
            let server = json!({ "type": "http", "url": format!("{}/mcp", visit.site.url()), "headers": { "Authorization": format!("Bearer {jwt}") } });
            Done::saying("Copy the token now. It will not be shown again.")
                .showing("Pay token", jwt)
                .showing("For an MCP host", json!({ "mcpServers": { "stallage": server } }).to_string())
        }
        "change" => tokens::change(&visit.grant()?, id, TokenChange::from(new_token(&visit.form)?))
            .await
            .map(|_| Done::saying("Saved."))?,
        "pause" => {
            tokens::pause(&visit.grant()?, id).await.map(|_| Done::saying("Paused, with every token below it."))?
        }
        "resume" => match tokens::resume(&visit.grant()?, id).await?.state {
            TokenState::Active => Done::saying("Resumed."),
            _ => Done::saying("A token above it is paused. Resume that one."),
        },
        "revoke" => tokens::revoke(&visit.grant()?, id)
            .await
            .map(|_| Done::saying("Revoked, with every token below it.").at(visit.url_with("show", "all")))?,
        _ => return Err(unknown_action()),
    })
}

/// Links to tokens under their names.
pub async fn links(visit: &Visit, ids: impl Iterator<Item = &TokenId>) -> Result<impl Fn(&TokenId) -> Cell> {
    let names = match visit.grant() {
        Ok(member) => tokens::names(&member, &ids.cloned().collect::<Vec<_>>()).await?,
        Err(_) => Default::default(),
    };
    Ok(move |id: &TokenId| {
        names.get(id).map_or_else(
            || Cell::code(id),
            |name| Cell::link(format!("/tokens/{id}"), if name.is_empty() { id } else { name.as_str() }),
        )
    })
}
