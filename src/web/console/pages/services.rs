//! A provider's services: how each is doing, and changing it.

use super::account::point;
use super::catalog::{arguments_in, example_arguments};
use super::unknown_action;
use crate::auth::Permission;
use crate::catalog::Manifest;
use crate::catalog::revision::ServiceState;
use crate::document;
use crate::error::Result;
use crate::json::json_value;
use crate::operations::AsMemberOrOperator;
use crate::operations::may::Build;
use crate::operations::services::{self, NewSecret, Published, ServiceDay, ServiceView, TestRequest, TestResult};
use crate::web::console::blocks::{Block, Cell, Screen, milliseconds, percent, time};
use crate::web::console::chart::Chart;
use crate::web::console::done::Done;
use crate::web::console::form::{Button, Field, Form};
use crate::web::console::visit::Visit;
use crate::web::console::wording::{money, price};

const SERVICES_PER_PAGE: usize = 100;
/// A larger manifest is edited as a file.
const EDITED_MAX_TOOLS: usize = 100;

pub async fn list(visit: &Visit) -> Result<Screen> {
    let all = services::list(&visit.grant()?).await?.items;
    let first = visit.query.optional::<u32>("cursor")?.unwrap_or(0) as usize;
    let next_cursor = (all.len() > first + SERVICES_PER_PAGE).then(|| (first + SERVICES_PER_PAGE).to_string());
    let row = |service: ServiceView| {
        let numbers = [
            service.version.to_string(),
            service.tool_count.to_string(),
            percent(service.success_rate),
            milliseconds(service.latency_ms),
        ];
        [Cell::link(format!("/services/{}", service.id), &service.id), Cell::state(service.state)]
            .into_iter()
            .chain(numbers.map(Cell::Number))
            .collect()
    };
    let columns = &["Service", "State", ">Version", ">Tools", ">Success", ">Latency"];
    let table = Block::table(
        "",
        columns,
        "No services yet. An OpenAPI file or an MCP server's URL is all that it takes.",
        all.into_iter().skip(first).take(SERVICES_PER_PAGE).map(row),
    );
    let publish = visit.may(Permission::Build).then(|| Block::link("/publish", "Publish an API"));
    Ok(Screen::new("Services", "APIs on sale through this hub.", publish).and([table.paged(visit, next_cursor)]))
}

fn charts(days: &[ServiceDay]) -> Block {
    Block::Charts(vec![
        Chart::over_time("Revenue by day", days.iter().map(|day| point(day.day.clone(), day.earnings))),
        Chart::over_time(
            "Errors by day",
            days.iter().map(|day| {
                (day.day.clone(), day.failed as i64, format!("{} of {} calls", day.failed, day.failed + day.succeeded))
            }),
        ),
        Chart::over_time(
            "Latency by day",
            days.iter().map(|day| {
                (
                    day.day.clone(),
                    day.latency_ms.map_or(0, |latency_ms| latency_ms as i64 + 1),
                    milliseconds(day.latency_ms),
                )
            }),
        ),
    ])
}

pub fn test_fields(manifest: &Manifest) -> [Field; 2] {
    let examples: Vec<_> = manifest
        .tools
        .iter()
        .take(EDITED_MAX_TOOLS)
        .map(|tool| format!("{:#}", example_arguments(&tool.input.plain())))
        .collect();
    let arguments = Field::new("textarea", "arguments", "Arguments for the test").value_if(examples.first());
    [
        Field {
            examples,
            ..Field::select("tool", "Tool to test", manifest.tools.iter().map(|tool| (&tool.name, &tool.name)))
        },
        arguments,
    ]
}

pub fn test_call(visit: &Visit) -> Result<TestRequest> {
    Ok(TestRequest { tool: visit.form.required("tool")?, arguments: arguments_in(&visit.form)? })
}

pub fn tested(result: TestResult) -> Done {
    let worked = || {
        format!(
            "It works. A buyer would pay {} USDC, of which you would earn {}.",
            money(result.would_cost),
            money(result.would_earn)
        )
    };
    Done::saying(
        result
            .problem
            .clone()
            .map_or_else(worked, |problem| format!("A buyer would be told: {}", problem.replace('`', ""))),
    )
    .showing("What was sent", format!("{:#}", json_value(&result.sent)))
    .showing(&format!("What came back, in {} ms", result.latency_ms), format!("{:#}", result.response))
}

pub fn published(published: Published) -> Done {
    let service = &published.service;
    let mut done = Done::saying(match service.version_in_review {
        Some(version) => format!("Version {version} waits for the operator's review."),
        None if published.changed => format!("{} version {} is published.", service.id, service.version),
        None => "Nothing changed.".into(),
    });
    let prices = published.price_changes.iter().map(|change| {
        let new = price(change.to, &change.to_rates);
        let old = price(change.from, &change.from_rates);
        format!("{} costs {new} from {} UTC, in place of {old}", change.tool, time(&change.effective_at))
    });
    let changes: Vec<_> = published.difference.iter().cloned().chain(prices).collect();
    if !changes.is_empty() {
        done = done.showing("What changed", changes.join("\n"));
    }
    done.at(format!("/services/{}", service.id))
}

pub async fn one(visit: &Visit) -> Result<Screen> {
    let detail = services::get(&visit.grant()?, &visit.id).await?;
    let days = services::days(&visit.grant()?, &visit.id).await?.items;
    let service = &detail.service;
    let manifest = &detail.manifest;
    let in_review = service
        .version_in_review
        .map(|version| Block::notice(&format!("Version {version} is in the operator's review queue.")));
    let rejected = service
        .rejected_because
        .as_ref()
        .map(|reason| Block::problem(&format!("The operator turned the last version down. {reason}")));
    let uncounted = detail.missing_count.as_ref().map(|missing| {
        Block::problem(&format!(
            "A call of {} could not be charged. {}",
            missing.tool,
            missing.message.replace('`', "")
        ))
    });
    let offer = (service.state == ServiceState::Live)
        .then(|| ("In the catalog", Cell::link(format!("/catalog/{}", service.id), "See it as a buyer does")));
    let facts = [
        ("State", Cell::state(service.state)),
        ("Version", Cell::text(service.version)),
        ("Upstream", Cell::code(&service.url)),
    ];
    let switch = if service.state == ServiceState::Paused {
        Button::new("resume", "Resume", "")
    } else {
        Button::new("pause", "Pause", "")
    };
    let buttons = Block::Buttons(vec![
        switch,
        Button::new("delete", "Delete", "").asking("Take this service out of the catalog?"),
    ]);
    let mut screen =
        Screen::new(&*service.id, &manifest.description, in_review.into_iter().chain(rejected).chain(uncounted))
            .and([Block::facts("", facts.into_iter().chain(offer)), charts(&days)]);
    if visit.may(Permission::Build) {
        screen.blocks.push(
            Form::new("Test a tool", ("test", "Test"), test_fields(manifest))
                .about("A real request to your API, with nothing charged.")
                .block(),
        );
        screen.blocks.push(if manifest.tools.len() <= EDITED_MAX_TOOLS {
            let text = Field::new("textarea", "manifest", "Manifest")
                .value(document::yaml(manifest)?)
                .hint("The stored secret stays unless you write a new one.");
            Form::new("Change prices and tools", ("publish", "Publish"), [text]).on(&manifest.name).folded(true).block()
        } else {
            Block::code("Change a manifest of this size as a file", format!("stallage service show {}", manifest.name))
        });
        let secret = Form::new(
            "Replace the API's secret",
            ("secret", "Replace"),
            [Field::new("password", "secret", "New secret").required()],
        )
        .folded(true);
        screen.blocks.extend(manifest.auth.is_some().then(|| secret.block()));
    }
    Ok(screen.and(visit.grant::<AsMemberOrOperator<Build>>().is_ok().then_some(buttons)))
}

pub async fn act(visit: &Visit, action: &str) -> Result<Done> {
    let id = visit.id.as_str();
    Ok(match action {
        "test" => tested(services::test(&visit.grant()?, id, test_call(visit)?).await?).keeping_call(visit),
        "publish" => published(
            services::publish(&visit.grant()?, visit.form.raw("subject"), visit.form.raw("manifest").to_owned().into())
                .await?,
        ),
        "secret" => services::set_secret(&visit.grant()?, id, NewSecret { secret: visit.form.required("secret")? })
            .await
            .map(|_| Done::saying("The secret is replaced."))?,
        "pause" => {
            services::pause(&visit.grant()?, id).await.map(|_| Done::saying("Paused. No new call reaches it."))?
        }
        "resume" => services::resume(&visit.grant()?, id).await.map(|_| Done::saying("Resumed."))?,
        "delete" => services::delete(&visit.grant()?, id).await.map(|_| Done::saying("Deleted.").at("/services"))?,
        _ => return Err(unknown_action()),
    })
}
