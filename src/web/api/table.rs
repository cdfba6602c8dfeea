//! Every REST route. Who may use one is decided by the grant that its operation takes; the summary only says so.

use super::route::{Answered, Route, route, schema_of};
use crate::catalog::Manifest;
use crate::catalog::request::REQUEST_MAX_BYTES;
use crate::document::DOCUMENT_MAX_BYTES;
use crate::operations::statements::{Format, StatementQuery};
use crate::operations::{
    accounts, approvals, cards, catalog, charges, export, history, import, keys, members, operator, payouts, services,
    statements, tokens, transfers, webhooks,
};
use crate::web::{proxy, request, response};

pub fn routes() -> Vec<Route> {
    [for_anyone(), for_accounts(), for_buyers(), for_providers(), for_books(), for_the_operator()]
        .into_iter()
        .flatten()
        .collect()
}

fn for_anyone() -> Vec<Route> {
    vec![
        route("GET /v1/catalog", "Anyone: search or list the services on sale").public().with(catalog::search),
        route("GET /v1/catalog/{id}", "Anyone: a service's tools, prices and schemas")
            .public()
            .by_id_with(catalog::describe),
        route("POST /v1/accounts", "Operator, or anyone if sign-up is open: make an account")
            .public()
            .creates()
            .with(accounts::create),
    ]
}

fn for_accounts() -> Vec<Route> {
    vec![
        route("GET /v1/account", "Any role: balance, held and earned").plain(accounts::own),
        route("POST /v1/account/stop", "Owner: stop all of the account's spending").sets_a_stop().plain(accounts::stop),
        route("POST /v1/account/resume", "Owner: lift the account's own stop").plain(accounts::resume),
        route("POST /v1/account/checkouts", "Owner, finance: top up by card").creates_once().with(cards::checkout),
        route("GET /v1/changes", "Any role, operator: who changed what").with(accounts::changes),
        route("GET /v1/keys", "Owner: list API keys").plain(keys::list),
        route("POST /v1/keys", "Owner: make an API key").creates().with(keys::create),
        route("POST /v1/keys/{id}/rotate", "Owner, operator: replace a key's secret").by_id(keys::rotate),
        route("DELETE /v1/keys/{id}", "Owner, operator: revoke a key").by_id(keys::revoke),
        route("GET /v1/members", "Owner, operator: list who can sign in to the console").plain(members::list),
        route("DELETE /v1/members/{id}", "Owner, operator: remove a member").by_id(members::remove),
        route("POST /v1/invitations", "Owner, operator: make an invitation link").creates().with(members::invite),
        route("GET /v1/webhooks", "Owner: list webhooks").plain(webhooks::list),
        route("POST /v1/webhooks", "Owner: add a webhook").creates_once().with(webhooks::create),
        route("DELETE /v1/webhooks/{id}", "Owner, operator: remove a webhook").by_id(webhooks::delete),
        route("GET /v1/webhooks/{id}/deliveries", "Owner, operator: what was sent to a webhook")
            .by_id_with(webhooks::deliveries),
    ]
}

fn for_buyers() -> Vec<Route> {
    vec![
        route("GET /v1/balance", "Pay token: what it can still spend, and which limit binds").plain(tokens::balance),
        route("GET /v1/tokens", "Any role, or a pay token for its branch: list tokens").with(tokens::list),
        route("POST /v1/tokens", "Owner, developer, or a delegating token for its child: make a token")
            .creates_once()
            .with(tokens::create),
        route("GET /v1/tokens/{id}", "Any role, or a pay token for its branch: limits and spend").by_id(tokens::get),
        route("PATCH /v1/tokens/{id}", "Owner, developer, or a delegating ancestor: change limits")
            .by_id_with(tokens::change),
        route("DELETE /v1/tokens/{id}", "Owner, developer, or a delegating ancestor: revoke a branch")
            .sets_a_stop()
            .by_id(tokens::revoke),
        route("POST /v1/tokens/{id}/pause", "Owner, developer, or a delegating ancestor: pause a branch")
            .sets_a_stop()
            .by_id(tokens::pause),
        route("POST /v1/tokens/{id}/resume", "Owner, developer, or the ancestor that paused it: resume")
            .by_id(tokens::resume),
        route("GET /v1/approvals", "Any role: calls above a token's perCall").plain(approvals::list),
        route("POST /v1/approvals/{id}/approve", "Owner: allow that one call").by_id(approvals::approve),
        route("POST /v1/approvals/{id}/reject", "Owner: refuse that call").by_id(approvals::reject),
    ]
}

fn for_providers() -> Vec<Route> {
    let publish = route("PUT /v1/services/{name}", "Owner, developer: publish a manifest, as JSON or YAML")
        .body_up_to(DOCUMENT_MAX_BYTES);
    vec![
        route("POST /v1/imports", "Owner, developer: make a manifest from a description or an MCP server")
            .body_up_to(DOCUMENT_MAX_BYTES)
            .with(import::import),
        route("GET /v1/services", "Any role, operator: list own services").plain(services::list),
        route("GET /v1/services/{name}", "Any role, operator: a service and its manifest").by_id(services::get),
        Route { input: Some(schema_of::<Manifest>), ..publish }
            .answers(async |caller, sent| services::publish(caller, &sent.id, sent.body).await),
        route("GET /v1/services/{name}/days", "Any role, operator: thirty days of earnings, failures and latency")
            .by_id(services::days),
        route("DELETE /v1/services/{name}", "Owner, developer, operator: delete a service").by_id(services::delete),
        route("POST /v1/services/{name}/pause", "Owner, developer, operator: pause")
            .sets_a_stop()
            .by_id(services::pause),
        route("POST /v1/services/{name}/resume", "Owner, developer, operator: resume").by_id(services::resume),
        route("PUT /v1/services/{name}/secret", "Owner, developer: replace the upstream's secret")
            .by_id_with(services::set_secret),
        route("POST /v1/services/{name}/signing-secret", "Owner, developer: rotate the request signing key")
            .by_id(services::rotate_signing_secret),
        route("POST /v1/services/{name}/test", "Owner, developer: try a tool, uncharged")
            .body_up_to(REQUEST_MAX_BYTES)
            .by_id_with(services::test),
    ]
}

fn for_books() -> Vec<Route> {
    let result =
        route("GET /v1/charges/{id}/result", "Its buyer or token: the result that a charge bought, while it is kept");
    let rows = route("GET /v1/statement/export", "Owner, finance, operator: a statement's rows, as CSV or JSON Lines");
    vec![
        route("GET /v1/charges", "Any role, operator, or a pay token for its own: list charges").with(charges::list),
        route("GET /v1/charges/{id}", "Its buyer, token or provider, operator: a charge and its receipt")
            .by_id(charges::get),
        Route { file_types: &["*/*"], ..result }.responds(async |reader, sent| {
            let (reply, guard) = charges::result(reader, &sent.id).await?;
            Ok(Answered { response: proxy::result(reply), result: Some(guard) })
        }),
        route("POST /v1/charges/{id}/refunds", "The provider's owner or finance, operator: refund")
            .creates_once()
            .by_id_with(charges::refund),
        route("GET /v1/statement", "Any role, operator: a statement for any period").with(statements::statement),
        route("GET /v1/statement/signed", "Owner, finance, operator: a statement signed over its rows")
            .with(export::signed),
        Route { input: Some(schema_of::<StatementQuery>), file_types: &["text/csv", "application/jsonl"], ..rows }
            .responds(async |caller, sent| {
                export::export(caller, request::query(&sent.query)?).await.map(|file| response::download(file).into())
            }),
        route("GET /v1/payouts", "Any role, operator: list payouts").with(payouts::list),
        route("GET /v1/payouts/available", "Any role: what can be paid out now").plain(payouts::available),
        route("POST /v1/payouts", "Owner, finance: ask for earnings or unspent deposits")
            .creates_once()
            .with(payouts::request),
        route("GET /v1/payouts/{id}", "Any role, operator: a payout").by_id(payouts::get),
    ]
}

fn for_the_operator() -> Vec<Route> {
    let month = route("GET /v1/history/{id}", "Operator: a month of the journal, such as 2027-01, as a signed file");
    vec![
        route("GET /v1/accounts", "Operator: list accounts").with(accounts::list),
        route("GET /v1/accounts/{name}", "Operator: an account").by_id(accounts::get),
        route("PATCH /v1/accounts/{name}", "Operator: set a provider's fee").by_id_with(accounts::change),
        route("POST /v1/accounts/{name}/credits", "Operator: add money").creates_once().by_id_with(transfers::credit),
        route("POST /v1/accounts/{name}/corrections", "Operator: take back money, with a reason")
            .creates_once()
            .by_id_with(transfers::correct),
        route("POST /v1/accounts/{name}/payouts", "Operator: record a payout that the books do not know of")
            .creates()
            .by_id_with(payouts::record),
        route("POST /v1/accounts/{name}/keys", "Operator: a new owner's key, for an account that lost its own")
            .creates()
            .by_id(accounts::recover),
        route("POST /v1/accounts/{name}/suspend", "Operator: stop its buying and selling")
            .sets_a_stop()
            .by_id(accounts::suspend),
        route("POST /v1/accounts/{name}/resume", "Operator: lift a suspension").by_id(accounts::lift_suspension),
        route("GET /v1/reviews", "Operator: services that wait for review").plain(services::reviews),
        route("POST /v1/reviews/{id}/approve", "Operator: put a version on sale").by_id_with(services::approve),
        route("POST /v1/reviews/{id}/reject", "Operator: turn a version down").by_id_with(services::reject),
        route("POST /v1/payouts/{id}/approve", "Operator: approve; USDC is then sent").by_id_with(payouts::approve),
        route("POST /v1/payouts/{id}/reject", "Operator: give the money back").by_id_with(payouts::reject),
        route("POST /v1/payouts/{id}/paid", "Operator: record a payment made by hand").by_id_with(payouts::mark_paid),
        route("GET /v1/settlements", "Operator: wallet payments whose outcome is unknown").plain(operator::settlements),
        route("POST /v1/settlements/{id}/resolve", "Operator: say what the chain shows").by_id_with(operator::resolve),
        route("GET /v1/hub", "Operator: the hub's state").plain(operator::hub),
        route("POST /v1/hub/stop", "Operator: stop every call and payout").sets_a_stop().plain(operator::stop),
        route("POST /v1/hub/resume", "Operator: lift the hub's stop").plain(operator::resume),
        route("GET /v1/audit", "Operator: check the live ledger against the journal").with(operator::audit),
        route("GET /v1/history", "Operator: the months that have ended").plain(history::months),
        Route { file_types: &["application/jsonl"], ..month }.responds(async |operator, sent| {
            Ok(response::download((Format::Jsonl, history::file(operator, &sent.id).await?)).into())
        }),
        route("POST /v1/history/{id}/move-out", "Operator: delete a month's entries, once its file is safe")
            .by_id_with(history::move_out),
    ]
}
