//! Who and what can act for an account, and what they changed.

use super::{paging, unknown_action};
use crate::auth::Role;
use crate::error::Result;
use crate::operations::accounts;
use crate::operations::keys::{self, KeyView, NewKey};
use crate::operations::members::{self, MemberView, NewInvitation};
use crate::operations::webhooks::{self, NewWebhook, WebhookView};
use crate::web::console::blocks::{Block, Cell, Screen};
use crate::web::console::done::Done;
use crate::web::console::form::{Button, Field, Form};
use crate::web::console::visit::Visit;

pub fn role(default: Role) -> Field {
    let roles = [
        ("owner", "Owner: everything"),
        ("developer", "Developer: tokens and services"),
        ("finance", "Finance: statements and money"),
    ];
    Field::select("role", "Role", roles).value(default.name())
}

pub async fn invite(visit: &Visit, account: Option<String>) -> Result<Done> {
    let invitation =
        members::invite(&visit.grant()?, NewInvitation { role: visit.form.choice("role"), account }).await?;
    Ok(Done::saying("Send this link to the person. It works once, for seven days.")
        .showing("Invitation link", invitation.url))
}

pub async fn show(visit: &Visit) -> Result<Screen> {
    let member = |member: MemberView| {
        let remove = Button::new("remove", "Remove", &member.id).asking("Remove this member?");
        vec![
            Cell::Text(member.email),
            Cell::text(member.role.name()),
            Cell::time(&member.created_at),
            Cell::Buttons(vec![remove]),
        ]
    };
    let people = Block::table(
        "Members",
        &["Email", "Role", "Joined", ""],
        "No members yet. Invite one below.",
        members::list(&visit.grant()?).await?.items.into_iter().map(member),
    );
    if visit.caller.is_operator() {
        return Ok(Screen::new(
            "Team",
            "Operators can do everything that the admin key can.",
            [people, Block::Buttons(vec![Button::new("invite", "Invite an operator", "")])],
        ));
    }
    let key = |key: KeyView| {
        let buttons = vec![
            Button::new("rotate", "Rotate", &key.id).asking("The old key stops working at once. Go on?"),
            Button::new("revoke", "Revoke", &key.id).asking("Revoke this key?"),
        ];
        vec![
            Cell::Text(key.name),
            Cell::code(format!("…{}", key.ends_with)),
            Cell::text(key.role.name()),
            Cell::time(&key.created_at),
            Cell::Buttons(buttons),
        ]
    };
    let webhook = |webhook: WebhookView| {
        vec![
            Cell::Code(webhook.url),
            Cell::text(webhook.events.join(", ")),
            Cell::Buttons(vec![Button::new("unhook", "Remove", &webhook.id).asking("Remove this webhook?")]),
        ]
    };
    let webhook_fields = [
        Field::new("url", "url", "URL").required(),
        Field::amount("lowBalance", "Tell of a balance below (USDC)").value("1.00"),
    ];
    let blocks = [
        people,
        Form::new("Invite a member", ("invite", "Make link"), [role(Role::Developer)]).folded(true).block(),
        Block::table(
            "API keys",
            &["Name", "Key", "Role", "Made", ""],
            "No keys yet. Make one for the CLI or the REST API.",
            keys::list(&visit.grant()?).await?.items.into_iter().map(key),
        ),
        Form::new("New API key", ("key", "Make key"), [Field::text("name", "Name"), role(Role::Developer)])
            .folded(true)
            .block(),
        Block::table(
            "Webhooks",
            &["URL", "Events", ""],
            "No webhooks yet. Add one to hear of budgets, brakes and payouts.",
            webhooks::list(&visit.grant()?).await?.items.into_iter().map(webhook),
        ),
        Form::new("New webhook", ("hook", "Add webhook"), webhook_fields).folded(true).block(),
    ];
    Ok(Screen::new("Team and keys", "Members and API keys have the same three roles.", blocks))
}

pub async fn act(visit: &Visit, action: &str) -> Result<Done> {
    let form = &visit.form;
    let id = visit.form.raw("subject");
    let secret =
        |title, secret: String| Done::saying("Copy it now. It will not be shown again.").showing(title, secret);
    Ok(match action {
        "invite" => invite(visit, None).await?,
        "remove" => {
            members::remove(&visit.grant()?, id).await.map(|_| Done::saying("Removed, and signed out everywhere."))?
        }
        "key" => secret(
            "API key",
            keys::create(&visit.grant()?, NewKey { name: form.text("name"), role: form.choice("role") }).await?.api_key,
        ),
        "rotate" => secret("API key", keys::rotate(&visit.grant()?, id).await?.api_key),
        "revoke" => keys::revoke(&visit.grant()?, id).await.map(|_| Done::saying("Revoked."))?,
        "hook" => {
            let webhook = webhooks::create(
                &visit.grant()?,
                NewWebhook { url: form.required("url")?, events: None, low_balance: form.optional("lowBalance")? },
            )
            .await?;
            secret("Signing secret", webhook.secret.unwrap_or_default())
        }
        "unhook" => webhooks::delete(&visit.grant()?, id).await.map(|_| Done::saying("Removed."))?,
        _ => return Err(unknown_action()),
    })
}

pub async fn changes(visit: &Visit) -> Result<Screen> {
    let page = accounts::changes(&visit.grant()?, paging(visit)).await?;
    let rows = page.items.into_iter().map(|change| {
        vec![
            Cell::time(&change.at),
            Cell::text(change.account),
            Cell::Text(change.actor),
            Cell::text(change.action.replace(['.', '_'], " ")),
            Cell::Code(change.subject),
        ]
    });
    let table = Block::table(
        "",
        &["Time (UTC)", "Account", "Who", "Did", "To"],
        "Nothing has changed yet. Tokens, keys and services will show here.",
        rows,
    );
    Ok(Screen::new("Changes", "Who changed what.", [table.paged(visit, page.next_cursor)]))
}
