//! A buyer's overview, and the calls that wait for approval.

use super::unknown_action;
use crate::auth::Permission;
use crate::clock::{DAY_MS, date, day_number};
use crate::error::Result;
use crate::money::Amount;
use crate::operations::approvals::ApprovalState;
use crate::operations::cards::{self, NewCheckout};
use crate::operations::statements::{self, Group, GroupBy, Party, Statement, StatementQuery};
use crate::operations::{accounts, approvals};
use crate::web::console::blocks::{Block, Cell, Screen};
use crate::web::console::chart::Chart;
use crate::web::console::done::Done;
use crate::web::console::form::{Button, Field, Form};
use crate::web::console::visit::Visit;
use crate::web::console::wording::money;

const DAYS_SHOWN: i64 = 30;

fn days(visit: &Visit) -> impl Iterator<Item = String> {
    let today = day_number(visit.site.now_ms());
    (today + 1 - DAYS_SHOWN..=today).map(|day| date(day * DAY_MS))
}

pub async fn recent(visit: &Visit, party: Party, group_by: GroupBy) -> Result<Statement> {
    statements::statement(
        &visit.grant()?,
        StatementQuery {
            party: Some(party),
            from: days(visit).next(),
            group_by: Some(group_by),
            ..StatementQuery::default()
        },
    )
    .await
}

pub fn point(label: String, amount: Amount) -> (String, i64, String) {
    (label, amount.micros(), format!("{} USDC", money(amount)))
}

pub fn by_day(visit: &Visit, title: &'static str, statement: &Statement, figure: fn(&Group) -> Amount) -> Chart {
    let on = |day: &str| statement.groups.iter().find(|group| group.key == day).map(figure).unwrap_or_default();
    Chart::over_time(title, days(visit).map(|day| point(day.clone(), on(&day))))
}

pub fn ranked(title: &'static str, statement: Statement) -> Chart {
    Chart::ranked(
        title,
        statement
            .groups
            .into_iter()
            .map(|group| point(group.name.filter(|name| !name.is_empty()).unwrap_or(group.key), group.charges)),
    )
}

pub async fn overview(visit: &Visit) -> Result<Screen> {
    let account = accounts::own(&visit.grant()?).await?;
    let daily = recent(visit, Party::Buyer, GroupBy::Day).await?;
    let mut screen = Screen::new("Overview", "Amounts are USDC, and days are UTC.", []);
    screen.blocks.extend(
        account
            .suspended
            .then(|| Block::problem("The operator has suspended this account. It can neither buy nor sell.")),
    );
    screen.blocks.extend(account.stopped.then(|| Block::problem("This account's spending is stopped.")));
    let waiting = approvals::list(&visit.grant()?)
        .await?
        .items
        .iter()
        .filter(|asked| asked.state == ApprovalState::Wanted)
        .count();
    screen.blocks.extend(Block::waiting(waiting, "/approvals", "Calls to approve"));
    let figures = [
        ("Balance", account.balance),
        ("Held for calls", account.held),
        ("Spent in 30 days", daily.figures.charges),
        ("Earned, not paid out", account.earned),
    ];
    screen.blocks.push(Block::Stats(figures.map(|(label, amount)| (label, money(amount))).into()));
    if daily.figures.calls == 0 {
        let next = if account.balance > Amount::ZERO {
            "Make a pay token and give it to an agent; its spending will show here."
        } else {
            "Add money, then make a pay token for an agent."
        };
        screen.blocks.extend([Block::notice(next), Block::link("/tokens", "Make a pay token")]);
    }
    let by_service = ranked("By service", recent(visit, Party::Buyer, GroupBy::Service).await?);
    let by_token = ranked("By token", recent(visit, Party::Buyer, GroupBy::Token).await?);
    screen.blocks.push(Block::Charts(vec![
        by_day(visit, "Spend by day", &daily, |group| group.charges),
        by_service,
        by_token,
    ]));
    screen.blocks.push(if visit.site.settings.stripe_key.is_some() && visit.may(Permission::Money) {
        Form::new(
            "Top up",
            ("checkout", "Pay by card"),
            [Field::amount("amount", "Amount (USD)").required().value("20.00")],
        )
        .block()
    } else {
        let who = if visit.site.settings.stripe_key.is_some() {
            "An owner, or someone in finance, can top up by card.".into()
        } else {
            format!("To top up, ask the operator to credit the account {}.", account.name)
        };
        Block::notice(&who)
    });
    let stop = if account.stopped {
        Button::new("resume", "Resume spending", "")
    } else {
        Button::new("stop", "Stop all spending", "").asking("Stop every token of this account?")
    };
    Ok(screen.and(visit.may(Permission::Govern).then(|| Block::Buttons(vec![stop]))))
}

pub async fn approvals(visit: &Visit) -> Result<Screen> {
    let all = approvals::list(&visit.grant()?).await?.items;
    let token_link = super::tokens::links(visit, all.iter().map(|asked| &asked.token_id)).await?;
    let row = |asked: &approvals::ApprovalView| {
        let buttons = [Button::new("approve", "Approve", &asked.id), Button::new("reject", "Reject", &asked.id)];
        let buttons = buttons
            .into_iter()
            .filter(|_| asked.state == ApprovalState::Wanted && visit.may(Permission::Govern))
            .collect();
        let token = token_link(&asked.token_id);
        let call = format!("{} {} {}", asked.service_id, asked.tool, asked.arguments);
        vec![
            Cell::time(&asked.created_at),
            token,
            Cell::Code(call),
            Cell::money(asked.price),
            if asked.state == ApprovalState::Wanted { Cell::state("waiting") } else { Cell::state(asked.state) },
            Cell::Buttons(buttons),
        ]
    };
    let rows = all.iter().map(row);
    let table = Block::table(
        "",
        &["Asked", "Token", "Call", ">Price", "State", ""],
        "Nothing waits. A call above a token's per-call limit will show here.",
        rows,
    );
    Ok(Screen::new("Approvals", "An owner can let one exact call through. The agent then makes it again.", [table]))
}

pub async fn act(visit: &Visit, action: &str) -> Result<Done> {
    let subject = visit.form.raw("subject");
    Ok(match action {
        "stop" => {
            accounts::stop(&visit.grant()?).await.map(|_| Done::saying("No token of this account can start a call."))?
        }
        "resume" => accounts::resume(&visit.grant()?).await.map(|_| Done::saying("Spending has resumed."))?,
        "approve" => {
            approvals::approve(&visit.grant()?, subject).await.map(|_| Done::saying("Approved for one call."))?
        }
        "reject" => approvals::reject(&visit.grant()?, subject).await.map(|_| Done::saying("Rejected."))?,
        "checkout" => {
            let checkout =
                cards::checkout(&visit.grant()?, NewCheckout { amount: visit.form.required("amount")? }).await?;
            Done::saying("The balance rises once Stripe reports the payment.")
                .linking(checkout.url, "Continue to Stripe")
        }
        _ => return Err(unknown_action()),
    })
}
