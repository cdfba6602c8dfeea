//! What was bought and sold, with receipts and refunds.

use super::account::{by_day, ranked, recent};
use super::tokens;
use crate::error::Result;
use crate::operations::charges::{self, ChargeFilter, ChargeView, NewRefund};
use crate::operations::may::{Money, Read};
use crate::operations::statements::{GroupBy, Party};
use crate::operations::{AsMember, AsMemberOrOperator};
use crate::usage::Used;
use crate::web::console::blocks::{Block, Cell, Screen};
use crate::web::console::done::Done;
use crate::web::console::form::{Field, Form};
use crate::web::console::visit::Visit;
use crate::web::console::wording::money;

async fn table(visit: &Visit, party: Option<Party>, when_empty: &'static str) -> Result<Block> {
    let [service, token, cursor] = ["service", "token", "cursor"].map(|name| visit.query.text(name));
    let page =
        charges::list(&visit.grant()?, ChargeFilter { party, service, token, cursor, ..ChargeFilter::default() })
            .await?;
    let shows_buyer = party.is_some() || visit.caller.is_operator();
    let token_link = tokens::links(visit, page.items.iter().filter_map(|charge| charge.token_id.as_ref())).await?;
    let row = |charge: &ChargeView| {
        let who = match charge.token_id.as_ref().filter(|_| !shows_buyer) {
            Some(id) => token_link(id),
            None => Cell::code(charge.buyer.get(..24).unwrap_or(&charge.buyer)),
        };
        let refunded = if charge.refunded.is_zero() { Cell::number("") } else { Cell::money(charge.refunded) };
        let what = Cell::link(format!("/charges/{}", charge.id), format!("{} · {}", charge.service_id, charge.tool));
        vec![what, Cell::time(&charge.created_at), who, Cell::money(charge.amount), refunded]
    };
    Ok(Block::table(
        if party.is_some() { "Latest sales" } else { "" },
        &["Call", "Time (UTC)", "Paid by", ">Amount", ">Refunded"],
        when_empty,
        page.items.iter().map(row),
    )
    .paged(visit, page.next_cursor.clone()))
}

pub async fn bought(visit: &Visit) -> Result<Screen> {
    let table =
        table(visit, None, "No charges yet. Try a service in the catalog, or give an agent a pay token.").await?;
    let lead = visit.query.text("token").map_or_else(
        || "Each has a signed receipt. Calls that failed cost nothing, and are not here.".into(),
        |id| format!("Only those of {id}."),
    );
    Ok(Screen::new("Charges", lead, [table]))
}

pub async fn sold(visit: &Visit) -> Result<Screen> {
    visit.grant::<AsMember<Read>>()?;
    let daily = recent(visit, Party::Provider, GroupBy::Day).await?;
    let stats = vec![
        ("Earned in 30 days", money(daily.figures.earnings)),
        ("Calls sold", daily.figures.calls.to_string()),
        ("Fees", money(daily.figures.fees)),
        ("Refunded", money(daily.figures.refunds)),
    ];
    let charts = vec![
        by_day(visit, "Revenue by day", &daily, |group| group.earnings),
        ranked("Sales by service", recent(visit, Party::Provider, GroupBy::Service).await?),
    ];
    let table = table(visit, Some(Party::Provider), "Nothing sold yet. Publish an API under Services.").await?;
    Ok(Screen::new(
        "Sales",
        "Amounts are USDC. Open a sale to refund it.",
        [Block::Stats(stats), Block::Charts(charts), table],
    ))
}

pub async fn one(visit: &Visit) -> Result<Screen> {
    let charge = charges::get(&visit.grant()?, &visit.id).await?;
    let labels = charge.labels.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", ");
    let facts = [
        ("Id", Cell::code(&charge.id)),
        ("Time (UTC)", Cell::time(&charge.created_at)),
        ("Service", Cell::link(format!("/catalog/{}", charge.service_id), &charge.service_id)),
        ("Tool", Cell::text(format!("{}, version {}", charge.tool, charge.version))),
        ("Buyer", Cell::code(&charge.buyer)),
        ("Token", charge.token_id.as_ref().map_or(Cell::text(""), tokens::links(visit, charge.token_id.iter()).await?)),
        ("Labels", Cell::Text(labels)),
        ("Operator's fee", Cell::money(charge.fee)),
        ("Refunded", Cell::money(charge.refunded)),
    ];
    let counted = |used: &Used| {
        vec![Cell::text(&used.unit), Cell::number(used.count), Cell::money(used.price), Cell::number(used.per)]
    };
    let usage = (!charge.usage.is_empty()).then(|| {
        Block::table("What was counted", &["Unit", ">Count", ">Price", ">Per"], "", charge.usage.iter().map(counted))
    });
    let receipt = charge
        .settlement
        .map(|settlement| Block::code("Signed receipt, for stallage receipt verify", format!("{settlement:#}")));
    let may_refund =
        visit.grant::<AsMemberOrOperator<Money>>().is_ok_and(|grant| grant.reaches(&charge.service_id.account()));
    let fields = [
        Field::amount("amount", "Amount (USDC)").required().value(money(charge.amount - charge.refunded)),
        Field::text("reason", "Reason"),
    ];
    let refund = (may_refund && charge.refunded < charge.amount)
        .then(|| Form::new("Refund", ("refund", "Refund"), fields).block());
    Ok(Screen::new(format!("Charge of {} USDC", money(charge.amount)), "", [Block::facts("", facts)])
        .and(usage)
        .and(receipt)
        .and(refund))
}

pub async fn refund(visit: &Visit, _: &str) -> Result<Done> {
    let refund = charges::refund(
        &visit.grant()?,
        &visit.id,
        NewRefund { amount: Some(visit.form.required("amount")?), reason: visit.form.text("reason") },
    )
    .await?;
    Ok(Done::saying(format!("Refunded {} USDC.", money(refund.amount))))
}
