//! What `--help` adds to the commands' own descriptions: examples, and the meaning of common arguments.

use clap::Command;

/// One example on each line. `token list` is a candidate for the help of both `token` and `token list`.
pub const EXAMPLES: &str = r#"demo
demo --listen 127.0.0.1:9000 --live
serve --config config/embedded.toml
import openapi.yaml --name weather --price 0.002
import https://mcp.example.com/mcp --name docs --price 0.01
service publish weather.yaml
service publish openapi.yaml --name weather --price 0.002 --tag forecasts
service publish http://localhost:8080/v1 --name writer --per-million input=0.15,output=0.60
service test weather forecast '{"city":"Oslo"}'
service search exchange rates
service describe demo_fx rate
service list
service show weather
service set-secret weather
service rotate-signing-secret weather
service pause weather
service resume weather
service delete weather
call demo_fx rate '{"base":"USD","quote":"EUR"}'
top-up 5 --quiet
bridge https://mcp.example.com/mcp --max-price 0.05 --budget 2
token create --limit 5 --per-day 1 --label team=research
token change tok_0123 --limit 10 --clear per-day
token list
token show tok_0123
token balance
token pause tok_0123
token resume tok_0123
token revoke tok_0123
approval list
approval approve apr_0123
approval reject apr_0123
account create acme --quiet
account credit acme 25 --idempotency-key invoice-1042
account correct acme 2475 --reason mistyped
account fee acme 250
account list
account show
account checkout 25
account changes
account stop
account suspend acme
account resume acme
key create --name ci --role developer
key list
key rotate key_0123
key revoke key_0123
key recover acme
member invite --role finance
member list
member remove mem_0123
webhook create https://example.com/hooks --event budget.threshold
webhook list
webhook deliveries whk_0123
webhook delete whk_0123
charge show chg_0123
charge result chg_0123
charge list --party provider --from 2027-01-01
charge refund chg_0123 --amount 0.01
payout available
payout list
payout show pay_0123
payout approve pay_0123
payout reject pay_0123
payout request --rail usdc --destination 0x0123
payout paid pay_0123 --reference wire-1042
payout record acme 120 --reference wire-1043
review list
review approve acme_weather 2
review reject acme_weather 2
hub show
hub stop
hub resume
hub settlements
hub resolve chg_0123 --transaction 0x0123
statement --month 2027-01 --group-by token
statement --party provider --export january.csv --signed january.json
receipt verify receipt.json --key hub-keys.json
receipt verify january.json --key hub-keys.json --export january.csv
audit --json
audit --full
history list
history move-out 2027-01 2027-01.jsonl
history verify 2027-01.jsonl --key hub-keys.json
backup backups/monday
restore backups/monday --data-dir restored
settings --json
completions bash"#;

const EXAMPLES_SHOWN: usize = 5;

fn meaning(command: &str, argument: &str) -> &'static str {
    match (command.split(' ').next().unwrap_or_default(), argument) {
        ("service", "name") => "The service's name or id",
        ("service" | "review", "id") => "The service's id, such as demo_fx",
        (_, "id") => "Its id, as the list shows it",
        (_, "name" | "account") => "The account's name",
        (_, "amount") => "In USDC, such as 25 or 0.50",
        (_, "version") => "The version that you reviewed",
        (_, "tool") => "The tool's name",
        (_, "query") => "What you need, in a few words",
        (_, "url") => "Where to send events",
        _ => "",
    }
}

/// Adds examples and the meanings of arguments to a command and its subcommands. `path` is the command's words after
/// `stallage`, such as `token list`.
pub fn completed(command: Command, path: &str) -> Command {
    let is_its =
        |example: &&str| example.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    let examples: String =
        EXAMPLES.lines().filter(is_its).take(EXAMPLES_SHOWN).map(|example| format!("\n  stallage {example}")).collect();
    let notes = command.get_after_help().map(|notes| format!("{notes}\n\n")).unwrap_or_default();
    let command = if examples.is_empty() { command } else { command.after_help(format!("{notes}Examples:{examples}")) };
    let positionals: Vec<_> = command
        .get_positionals()
        .filter(|argument| argument.get_help().is_none())
        .map(|argument| argument.get_id().to_string())
        .collect();
    command
        .mut_args(|argument| match positionals.iter().find(|name| argument.get_id() == name.as_str()) {
            Some(name) => argument.help(meaning(path, name)),
            None => argument,
        })
        .mut_subcommands(|below| {
            let path = format!("{path} {}", below.get_name());
            completed(below, path.trim())
        })
}
