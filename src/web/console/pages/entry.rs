//! Signing in, signing up, and joining by invitation.

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};

use super::unknown_action;
use crate::config::Signup;
use crate::error::{Code, Error, Result};
use crate::ids::Account;
use crate::operations::Principal;
use crate::operations::members::{self, Credentials};
use crate::web::console::blocks::{Block, Screen};
use crate::web::console::done::Done;
use crate::web::console::form::{Field, Form};
use crate::web::console::visit::Visit;
use crate::web::site::Site;

fn email() -> Field {
    Field::new("email", "email", "Email").required().completes("username")
}

fn new_password() -> Field {
    Field::new("password", "password", "Password").required().completes("new-password").hint("Ten characters or more.")
}

/// Only a path on this hub, so that a link cannot send a person elsewhere after signing in.
fn next(visit: &Visit) -> Option<String> {
    visit.query.text("next").filter(|next| {
        next.starts_with('/')
            && !next.starts_with("//")
            && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
    })
}

fn home(principal: &Principal) -> &'static str {
    if matches!(principal, Principal::Operator { .. }) { "/hub" } else { "/account" }
}

pub async fn sign_in(visit: &Visit) -> Result<Screen> {
    let password = Field::new("password", "password", "Password").required().completes("current-password");
    let form = Form::new("", ("sign-in", "Sign in"), [email(), password]).block();
    Ok(if visit.site.settings.signup == Signup::Open {
        let sign_up = visit.url.replacen("/sign-in", "/sign-up", 1);
        Screen::new("Sign in", "", [form, Block::link(&sign_up, "Make an account")]).narrow()
    } else {
        Screen::new("Sign in", "New here? Ask your account's owner, or the operator, for an invitation link.", [form])
            .narrow()
    })
}

pub async fn sign_up(visit: &Visit) -> Result<Screen> {
    if visit.site.settings.signup == Signup::Closed {
        return Err(Error::new(
            Code::Forbidden,
            "Sign-up is closed on this hub. Ask the operator for an invitation link.",
        ));
    }
    let name = Field::text("name", "Account name")
        .required()
        .hint("2 to 24 lower-case letters, digits or hyphens. It starts the ids of your services.");
    Ok(Screen::new(
        "Make an account",
        "An account can both buy and sell.",
        [Form::new("", ("sign-up", "Sign up"), [name, email(), new_password()]).block()],
    )
    .narrow())
}

pub async fn join(visit: &Visit) -> Result<Screen> {
    let invitation = members::invitation(&visit.caller, &visit.id).await?;
    let (title, lead) = match &*invitation.account {
        Account::HUB => {
            ("Join as an operator".into(), "You will manage this hub's accounts, listings and payouts.".into())
        }
        account => (format!("Join {account}"), format!("Your role will be {}.", invitation.role.name())),
    };
    Ok(Screen::new(title, lead, [Form::new("", ("join", "Join"), [email(), new_password()]).block()]).narrow())
}

pub async fn password(_: &Visit) -> Result<Screen> {
    let current = Field::new("password", "current", "Current password").required().completes("current-password");
    let form = Form::new(
        "",
        ("password", "Change password"),
        [email(), current, Field { label: "New password", ..new_password() }],
    );
    Ok(Screen::new("Change your password", "Your other browsers will be signed out.", [form.block()]).narrow())
}

pub async fn act(visit: &Visit, action: &str) -> Result<Done> {
    let credentials =
        Credentials { email: visit.form.raw("email").into(), password: visit.form.raw("password").into() };
    let cookie = match action {
        "sign-in" => members::sign_in(&visit.caller, credentials).await?,
        "password" => {
            let current = Credentials { password: visit.form.raw("current").into(), email: credentials.email };
            members::change_password(&visit.caller, current, credentials.password).await?
        }
        "sign-up" => members::sign_up(&visit.caller, visit.form.raw("name"), credentials).await?,
        "join" => members::join(&visit.caller, &visit.id, credentials).await?,
        _ => return Err(unknown_action()),
    };
    members::sign_out(&visit.caller, &visit.login).await?;
    let home = home(&members::signed_in(&visit.caller, &cookie).await?);
    Ok(Done::to(next(visit).unwrap_or_else(|| home.into())).signed_in(cookie))
}

/// The demo's link, which holds a sign-in that was made for it.
pub async fn enter_sandbox(request: HttpRequest, site: Data<Site>) -> Result<HttpResponse> {
    let visit = Visit::read(&request, &site).await?;
    let done = match members::signed_in(&visit.caller, &visit.id).await? {
        principal if site.identity.is_sandbox() && !matches!(principal, Principal::Anonymous) => {
            Done::to(home(&principal)).signed_in(visit.id.clone())
        }
        _ => Done::to("/sign-in"),
    };
    Ok(crate::web::console::redirect(&visit, &done))
}
