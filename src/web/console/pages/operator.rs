//! The operator's pages: the hub, its accounts, and the review queue.

use super::account::{by_day, ranked, recent};
use super::{paging, team, unknown_action};
use crate::auth::Role;
use crate::error::{Code, Error, Result};
use crate::ids::Account;
use crate::ledger::payout::PayoutState;
use crate::operations::accounts::{self, AccountChange, AccountView};
use crate::operations::payouts::{self, PayoutFilter};
use crate::operations::services::{self, Review, ReviewDecision};
use crate::operations::statements::{GroupBy, Party};
use crate::operations::transfers::{self, NewCorrection, NewCredit};
use crate::operations::{AsOperator, operator};
use crate::web::console::blocks::{Block, Cell, Screen, time};
use crate::web::console::done::Done;
use crate::web::console::form::{Button, Field, Form};
use crate::web::console::visit::Visit;
use crate::web::console::wording::{money, price};

const REVIEWS_SHOWN: usize = 20;
const TOOLS_SHOWN: usize = 200;

fn fee(fee_bps: u32) -> String {
    format!("{}%", f64::from(fee_bps) / 100.0)
}

pub async fn hub(visit: &Visit) -> Result<Screen> {
    let hub = operator::hub(&visit.grant()?).await?;
    let daily = recent(visit, Party::Operator, GroupBy::Day).await?;
    let stats = vec![
        ("Sales in 30 days", money(daily.figures.charges)),
        ("Calls in 30 days", daily.figures.calls.to_string()),
        ("Fees so far", money(hub.fees)),
        ("Buyers' balances", money(daily.closing)),
    ];
    let charts = vec![
        by_day(visit, "Sales by day", &daily, |group| group.charges),
        ranked("Sales by service", recent(visit, Party::Operator, GroupBy::Service).await?),
    ];
    let either = |is_on: bool, on, off| Cell::text(if is_on { on } else { off });
    let facts = [
        ("URL", Cell::Code(hub.url)),
        ("Fee", Cell::Text(fee(hub.fee_bps))),
        ("Sign-up", either(hub.open_signup, "Open, with review of listings", "By invitation")),
        ("Wallets", either(hub.takes_wallets, "Taken", "Not set up")),
        ("Cards", either(hub.takes_cards, "Taken", "Not set up")),
    ];
    let stop = if hub.stopped {
        Button::new("resume-hub", "Resume the hub", "")
    } else {
        Button::new("stop-hub", "Stop the hub", "").asking("Stop every call and payout?")
    };
    let requested = PayoutFilter { state: Some(PayoutState::Requested), ..PayoutFilter::default() };
    let first_step = (daily.closing.is_zero() && daily.figures.calls == 0).then(|| {
        [Block::notice("Start by making an account and giving it credit."), Block::link("/accounts", "Make an account")]
    });
    Ok(Screen::new(
        "Hub",
        "Amounts are USDC, and days are UTC.",
        hub.stopped.then(|| Block::problem("The hub is stopped. No call or payout can start.")),
    )
    .and(hub.restored_to.map(|moment| {
        Block::problem(&format!(
            "Its books were restored to {} UTC. Redo the revocations and payouts that were made since, then resume it.",
            time(&moment)
        ))
    }))
    .and(first_step.into_iter().flatten())
    .and(Block::waiting(services::reviews(&visit.grant()?).await?.items.len(), "/reviews", "Listings to review"))
    .and(Block::waiting(payouts::list(&visit.grant()?, requested).await?.items.len(), "/payouts", "Payouts to approve"))
    .and([
        Block::Stats(stats),
        Block::Charts(charts),
        Block::facts("Settings", facts),
        Block::Buttons(vec![Button::new("audit", "Audit the books", ""), stop]),
    ]))
}

fn state(account: &AccountView) -> Cell {
    Cell::state(if account.suspended {
        "suspended"
    } else if account.stopped {
        "stopped"
    } else {
        "active"
    })
}

pub async fn accounts(visit: &Visit) -> Result<Screen> {
    let page = accounts::list(&visit.grant()?, paging(visit)).await?;
    let row = |account: &AccountView| {
        vec![
            Cell::link(format!("/accounts/{}", account.name), &account.name),
            state(account),
            Cell::money(account.balance),
            Cell::money(account.earned),
            Cell::Number(fee(account.fee_bps)),
        ]
    };
    let table = Block::table(
        "",
        &["Account", "State", ">Balance", ">Earned", ">Fee"],
        "No accounts yet. Make the first one above.",
        page.items.iter().map(row),
    );
    let name = Field::text("name", "Name").required().hint("2 to 24 lower-case letters, digits or hyphens.");
    let form = Form::new("New account", ("create", "Make account"), [name]).folded(!page.items.is_empty()).block();
    Ok(Screen::new(
        "Accounts",
        "Each can both buy and sell. Amounts are USDC.",
        [form, table.paged(visit, page.next_cursor)],
    ))
}

pub async fn account(visit: &Visit) -> Result<Screen> {
    let account = accounts::get(&visit.grant()?, &visit.id).await?;
    let own_fee = Some(account.fee_bps).filter(|fee_bps| *fee_bps != visit.site.settings.fee_bps);
    let switch = if account.suspended {
        Button::new("unsuspend", "Lift the suspension", "")
    } else {
        Button::new("suspend", "Suspend", "").asking("Stop this account's buying and selling?")
    };
    let blocks = [
        Block::Stats(vec![
            ("Balance", money(account.balance)),
            ("Held for calls", money(account.held)),
            ("Earned, not paid out", money(account.earned)),
        ]),
        Block::facts(
            "",
            [
                ("State", state(&account)),
                ("Fee", Cell::Text(fee(account.fee_bps))),
                ("Wallet", Cell::code(account.wallet.as_deref().unwrap_or_default())),
            ],
        ),
        Form::new(
            "Add credit",
            ("credit", "Add credit"),
            [Field::amount("amount", "Amount (USDC)").required(), Field::text("note", "Note")],
        )
        .block(),
        Form::new(
            "Correct a mistake",
            ("correct", "Take back"),
            [
                Field::amount("amount", "Amount to take back (USDC)").required(),
                Field::text("reason", "Reason").required(),
            ],
        )
        .about("If the money has been spent, the account is left with a debt.")
        .folded(true)
        .block(),
        Form::new(
            "Set this provider's fee",
            ("fee", "Set fee"),
            [Field::text("feeBps", "Basis points").value_if(own_fee).hint("100 is 1%. Blank uses the hub's fee.")],
        )
        .folded(true)
        .block(),
        Form::new("Invite a member", ("invite", "Make link"), [team::role(Role::Owner)]).folded(true).block(),
        Block::Buttons(vec![switch]),
    ];
    Ok(Screen::new(&*account.name, "", blocks))
}

fn review(review: Review) -> [Block; 2] {
    let manifest = &review.manifest;
    let hosts: std::collections::BTreeSet<_> = manifest.urls().map(|url| format!("Calls {url}")).collect();
    let outside = manifest.auto_pay.map(|max| format!("Asks the hub's wallet to pay it up to {} a call", money(max)));
    let tools = manifest.tools.iter().take(TOOLS_SHOWN).map(|tool| {
        let pricing = manifest.pricing_of(tool);
        format!("{}, {} USDC: {}", tool.name, price(pricing.ceiling, &pricing.rates()), tool.description)
    });
    let lines: Vec<_> =
        hosts.into_iter().chain(outside).chain(review.difference.iter().cloned()).chain(tools).collect();
    let title = format!(
        "{}: {}",
        review.id,
        if review.is_new { "a new listing".into() } else { format!("version {}", review.version) }
    );
    let fields = [
        Field::new("hidden", "version", "").value(review.version),
        Field::text("reason", "Reason").hint("Told to the provider if you reject it."),
    ];
    [
        Block::code(&title, lines.join("\n")),
        Form::new("", ("approve", "Approve"), fields)
            .or("reject", "Reject")
            .about(&manifest.description)
            .on(&review.id)
            .block(),
    ]
}

pub async fn reviews(visit: &Visit) -> Result<Screen> {
    let waiting = services::reviews(&visit.grant()?).await?.items;
    let empty = waiting.is_empty().then(|| {
        Block::table(
            "",
            &[],
            "Nothing waits. With open sign-up, new listings and changes of host or price come here.",
            [],
        )
    });
    Ok(Screen::new("Reviews", "A version goes on sale only once you approve it.", empty)
        .and(waiting.into_iter().take(REVIEWS_SHOWN).flat_map(review)))
}

pub async fn act(visit: &Visit, action: &str) -> Result<Done> {
    let operator: &AsOperator = &visit.grant()?;
    let form = &visit.form;
    let name = visit.id.as_str();
    let decision =
        || Ok::<_, Error>(ReviewDecision { version: form.required("version")?, reason: form.text("reason") });
    Ok(match action {
        "stop-hub" => operator::stop(operator).await.map(|_| Done::saying("Stopped, on every replica."))?,
        "resume-hub" => operator::resume(operator).await.map(|_| Done::saying("The hub takes calls again."))?,
        "audit" => match operator::audit(operator, Default::default()).await? {
            audit if audit.balanced => {
                Done::saying(format!("The books balance, over {} journal entries.", audit.entries))
            }
            audit => {
                return Err(Error::new(
                    Code::Conflict,
                    format!("The books do not balance: {}.", audit.differences.join("; ")),
                ));
            }
        },
        "create" => {
            let account = Account::parse(form.raw("name").trim())?;
            accounts::open(operator, &account).await?.then_some(()).ok_or_else(|| accounts::name_taken(&account))?;
            Done::saying("Made. Give it credit, and invite its owner.").at(format!("/accounts/{account}"))
        }
        "credit" => {
            let credit = transfers::credit(
                operator,
                name,
                NewCredit { amount: form.required("amount")?, note: form.text("note") },
            )
            .await?;
            Done::saying(format!("Added {} USDC.", money(credit.amount)))
        }
        "correct" => {
            let wanted = NewCorrection { amount: form.required("amount")?, reason: form.required("reason")? };
            Done::saying(format!("Took back {} USDC.", money(transfers::correct(operator, name, wanted).await?.amount)))
        }
        "fee" => accounts::change(operator, name, AccountChange { fee_bps: Some(form.optional("feeBps")?) })
            .await
            .map(|_| Done::saying("The fee holds for new charges."))?,
        "invite" => team::invite(visit, Some(name.into())).await?,
        "suspend" => accounts::suspend(operator, name).await.map(|_| Done::saying("Suspended."))?,
        "unsuspend" => {
            accounts::lift_suspension(operator, name).await.map(|_| Done::saying("The suspension is lifted."))?
        }
        "approve" => Done::saying(format!(
            "{} is on sale.",
            services::approve(operator, form.raw("subject"), decision()?).await?.id
        )),
        "reject" => Done::saying(format!(
            "{} is turned down.",
            services::reject(operator, form.raw("subject"), decision()?).await?.id
        )),
        _ => return Err(unknown_action()),
    })
}
