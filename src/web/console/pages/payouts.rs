//! Asking for payouts, and the operator's queue of them.

use super::unknown_action;
use crate::auth::Permission;
use crate::error::Result;
use crate::ledger::payout::{PayoutRail, PayoutState};
use crate::operations::payouts::{self, NewPayout, PayoutFilter, PayoutView, Reference};
use crate::web::console::blocks::{Block, Cell, Screen, word};
use crate::web::console::done::Done;
use crate::web::console::form::{Field, Form};
use crate::web::console::visit::Visit;
use crate::web::console::wording::money;

fn row(payout: &PayoutView) -> Vec<Cell> {
    let how = Cell::text(&payout.destination);
    let reference = Cell::code(payout.reference.as_deref().unwrap_or_default());
    vec![
        Cell::time(&payout.created_at),
        Cell::text(&payout.account),
        Cell::money(payout.amount),
        Cell::text(word(payout.source)),
        how,
        Cell::state(payout.state),
        reference,
    ]
}

/// What the operator can do next with one that is waiting.
fn decision(payout: &PayoutView) -> Option<Block> {
    let (main, field) = match (payout.state, payout.rail) {
        (PayoutState::Requested, _) => (("approve", "Approve"), Field::text("reference", "Reason, if you reject it")),
        (PayoutState::Approved, PayoutRail::Manual) => (
            ("paid", "Mark as paid"),
            Field::text("reference", "Reference").hint("Pay it, then say how the payment can be found."),
        ),
        _ => return None,
    };
    let title = format!("{} USDC to {} ({})", money(payout.amount), payout.account, word(payout.source));
    let how = if payout.rail == PayoutRail::Usdc { "Approving sends USDC to" } else { "To be paid by hand to" };
    let about = format!("{how}: {}", if payout.destination.is_empty() { "not stated" } else { &payout.destination });
    Some(Form::new(&title, main, [field]).or("reject", "Reject").about(about).on(&payout.id).block())
}

pub async fn list(visit: &Visit) -> Result<Screen> {
    let page =
        payouts::list(&visit.grant()?, PayoutFilter { cursor: visit.query.text("cursor"), ..PayoutFilter::default() })
            .await?;
    let when_empty = if visit.caller.is_operator() {
        "No payouts yet. Providers' requests will wait here for you."
    } else {
        "No payouts yet. Ask for one above once you have earnings."
    };
    let history = Block::table(
        "History",
        &["Asked", "Account", ">Amount", "From", "To", "State", "Reference"],
        when_empty,
        page.items.iter().map(row),
    )
    .paged(visit, page.next_cursor);
    if visit.caller.is_operator() {
        let mut screen = Screen::new("Payouts", "The money is set aside from the moment that it is asked for.", []);
        for state in [PayoutState::Requested, PayoutState::Approved] {
            screen.blocks.extend(
                payouts::list(&visit.grant()?, PayoutFilter { state: Some(state), ..PayoutFilter::default() })
                    .await?
                    .items
                    .iter()
                    .filter_map(decision),
            );
        }
        return Ok(screen.and([history]));
    }
    let available = payouts::available(&visit.grant()?).await?;
    let stats = [
        ("Earnings ready", available.earned),
        ("Still clearing", available.too_recent),
        ("Unspent balance", available.balance),
    ];
    let debt = (!available.debt.is_zero()).then(|| {
        Block::problem(&format!("A debt of {} USDC blocks payouts until it is made up.", money(available.debt)))
    });
    let fields = [
        Field::select("source", "From", [("earned", "Earned"), ("balance", "Unspent balance")]),
        Field::amount("amount", "Amount (USDC)")
            .hint(format!("Blank takes all. Earnings are paid from {}.", money(available.minimum))),
        Field::select(
            "rail",
            "How",
            available.rails.iter().map(|rail| {
                (word(rail), if *rail == PayoutRail::Usdc { "USDC on chain" } else { "Bank or other transfer" })
            }),
        ),
        Field::text("destination", "Destination").hint("A wallet's address, or your bank details."),
    ];
    let form = visit
        .may(Permission::Money)
        .then(|| Form::new("Ask for a payout", ("request", "Ask for payout"), fields).block());
    Ok(Screen::new("Payouts", "Amounts are USDC.", debt)
        .and([Block::Stats(stats.map(|(label, amount)| (label, money(amount))).into())])
        .and(form)
        .and([history]))
}

pub async fn act(visit: &Visit, action: &str) -> Result<Done> {
    let form = &visit.form;
    let id = form.raw("subject");
    let reference = Reference { reference: form.text("reference") };
    let payout = match action {
        "request" => {
            payouts::request(
                &visit.grant()?,
                NewPayout {
                    amount: form.optional("amount")?,
                    source: form.choice("source"),
                    rail: form.choice("rail"),
                    destination: form.text("destination"),
                },
            )
            .await?
        }
        "approve" => payouts::approve(&visit.grant()?, id, reference).await?,
        "reject" => payouts::reject(&visit.grant()?, id, reference).await?,
        "paid" => payouts::mark_paid(&visit.grant()?, id, reference).await?,
        _ => return Err(unknown_action()),
    };
    Ok(Done::saying(format!("The payout of {} USDC is {}.", money(payout.amount), payout.state.name())))
}
