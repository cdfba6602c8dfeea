//! A month's statement, and its downloads.

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};

use crate::error::Result;
use crate::operations::AsMemberOrOperator;
use crate::operations::export;
use crate::operations::may::Money;
use crate::operations::statements::{self, Group, GroupBy, Party, StatementQuery};
use crate::web::console::blocks::{Block, Cell, Screen, word};
use crate::web::console::form::{Field, Form};
use crate::web::console::visit::Visit;
use crate::web::console::wording::money;
use crate::web::site::Site;
use crate::web::{request, response};

const GROUPS_SHOWN: usize = 500;

pub async fn show(visit: &Visit) -> Result<Screen> {
    let party =
        if visit.caller.is_operator() { Party::Operator } else { visit.query.choice("party").unwrap_or(Party::Buyer) };
    let mut groupings = vec![("service", "Service"), ("day", "Day")];
    groupings.extend([("token", "Token"), ("label", "Label")].into_iter().filter(|_| party != Party::Provider));
    let group_by = visit
        .query
        .choice("groupBy")
        .filter(|by| party != Party::Provider || *by == GroupBy::Day)
        .unwrap_or(GroupBy::Service);
    let query = StatementQuery {
        party: Some(party),
        month: visit.query.text("month"),
        group_by: Some(group_by),
        ..StatementQuery::default()
    };
    let statement = statements::statement(&visit.grant()?, query).await?;
    let figures = &statement.figures;
    let month = &statement.from[..7];
    let lines = match party {
        Party::Provider => {
            [("+ Earnings", figures.earnings), ("− Refunds", figures.refunds), ("− Payouts", figures.payouts)]
        }
        _ => [("+ Deposits", figures.deposits), ("− Charges", figures.charges), ("+ Refunds", figures.refunds)],
    };
    let lines = [("Opening", statement.opening)].into_iter().chain(lines).chain([("= Closing", statement.closing)]);
    let lines = lines.chain((party == Party::Operator).then_some(("Your fees", figures.fees)));
    let filter = [
        Field::new("hidden", "party", "").value(word(party)),
        Field::new("month", "month", "Month").value(month),
        Field::select("groupBy", "By", groupings).value(visit.query.raw("groupBy")),
    ];
    let row = |group: &Group| {
        let name = group.name.as_ref().filter(|name| !name.is_empty()).unwrap_or(&group.key);
        vec![
            Cell::text(if name.is_empty() { "None" } else { name }),
            Cell::number(group.calls),
            Cell::money(group.charges),
            Cell::money(group.refunds),
        ]
    };
    let title = if statement.groups.len() > GROUPS_SHOWN { "The first 500; the export has every row" } else { "" };
    let columns: &[_] = match group_by {
        GroupBy::Day => &["Day", ">Calls", ">Charges", ">Refunds"],
        GroupBy::Service => &["Service", ">Calls", ">Charges", ">Refunds"],
        GroupBy::Token => &["Token", ">Calls", ">Charges", ">Refunds"],
        GroupBy::Label => &["Labels", ">Calls", ">Charges", ">Refunds"],
    };
    let table = Block::table(
        title,
        columns,
        "No charges in this month. Choose another above.",
        statement.groups.iter().take(GROUPS_SHOWN).map(row),
    );
    let link = |file: &str, more: &str, text| {
        Cell::link(format!("/statements/{file}?party={}&month={month}{more}", word(party)), text)
    };
    let downloads = [
        ("Rows", link("export", "", "CSV")),
        ("For programs", link("export", "&format=jsonl", "JSON Lines")),
        ("Signed", link("signed", "", "Statement to verify the rows against")),
    ];
    let tabs =
        (party != Party::Operator).then(|| Block::tabs(visit, "party", &[("buyer", "Bought"), ("provider", "Sold")]));
    Ok(Screen::new("Statements", "Amounts are USDC, and months are UTC.", tabs)
        .and([
            Form::new("", ("", "Show"), filter).block(),
            Block::Stats(lines.map(|(label, amount)| (label, money(amount))).collect()),
            table,
        ])
        .and(visit.grant::<AsMemberOrOperator<Money>>().is_ok().then(|| Block::facts("Download", downloads))))
}

pub async fn download(request: HttpRequest, site: Data<Site>) -> Result<HttpResponse> {
    let visit = Visit::read(&request, &site).await?;
    let query = request::query(request.query_string())?;
    let as_file = |signed| {
        response::inert(200).insert_header(("content-disposition", "attachment; filename=statement.json")).json(signed)
    };
    let file = match visit.grant() {
        Ok(grant) if visit.id == "signed" => export::signed(&grant, query).await.map(as_file),
        Ok(grant) => export::export(&grant, query).await.map(response::download),
        Err(refusal) => Err(refusal),
    };
    file.or_else(|error| crate::web::console::refuse(&visit, &error))
}
