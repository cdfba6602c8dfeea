//! The command line: running a hub, and acting as a client of one.

mod backup;
mod bridge;
mod call;
mod client;
mod flags;
mod help;
mod history;
mod import;
mod input;
mod logging;
mod manage;
mod manifest_file;
mod mcp_client;
mod output;
mod progress;
mod receipt;
mod run;
mod service;
mod statement;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::client::HubClient;
use self::output::Output;
use crate::config::SETTINGS;
use crate::error::{Code, Error, Result};
use crate::json::json_value;

const AFTER_HELP: &str = "\
Examples:
  stallage demo
  stallage service publish openapi.yaml --name weather --price 0.002
  stallage token create --limit 5 --per-day 1
  stallage call demo_fx rate '{\"base\":\"USD\",\"quote\":\"EUR\"}'

Environment for the client commands:
  STALLAGE_URL         the hub [default: http://127.0.0.1:8402]
  STALLAGE_API_KEY     an account's key
  STALLAGE_ADMIN_KEY   the operator's key; for a hub on this machine it is read from the data folder
  STALLAGE_PAY_TOKEN   a pay token
  STALLAGE_WALLET_KEY  a wallet's private key

Exit codes: 0 done, 1 refused or failed, 2 wrong input, 3 worth trying again.";

/// A marketplace hub where AI agents buy priced APIs over MCP and x402.
#[derive(Parser)]
#[command(name = "stallage", version, after_help = AFTER_HELP)]
struct Arguments {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a sandbox hub with nine services and a funded token
    Demo(run::DemoArguments),
    /// Run the hub
    Serve(run::ServeArguments),
    /// Print a manifest for an OpenAPI description or an MCP server
    Import(import::ImportArguments),
    /// Publish, test, find and manage services
    #[command(subcommand)]
    Service(service::Service),
    /// Buy one call, with a pay token or a wallet
    Call(call::CallArguments),
    /// Put money from a wallet on a hub, and get a pay token for it
    TopUp(call::TopUpArguments),
    /// Serve a hub, or any x402 MCP server, on stdio for a desktop host
    Bridge(bridge::BridgeArguments),
    #[command(flatten)]
    Manage(manage::Manage),
    /// Show, export or sign a statement
    Statement(statement::StatementArguments),
    /// Check receipts and signed statements, offline
    #[command(subcommand)]
    Receipt(receipt::Receipt),
    /// Check the live ledger against the journal; fails if they differ
    Audit {
        /// Read every entry, and not only those since the last checkpoint
        #[arg(long)]
        full: bool,
    },
    /// Move closed months of the journal out to signed files
    #[command(subcommand)]
    History(history::History),
    /// Copy a hub's database and generated secrets into a new folder, while it runs
    Backup(backup::BackupArguments),
    /// Fill an empty database from a backup, or from a stopped hub's data folder
    Restore(backup::BackupArguments),
    /// List the hub's settings
    Settings,
    /// Print a shell's completion script
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    let parsed = help::completed(Arguments::command(), "")
        .try_get_matches()
        .and_then(|matches| Arguments::from_arg_matches(&matches));
    let Arguments { json, command } = match parsed {
        Ok(arguments) => arguments,
        Err(misuse) if misuse.use_stderr() && std::env::args_os().any(|word| word == "--json") => {
            Output { json: true }.error(&Error::invalid(misuse.to_string().trim_start_matches("error: ").trim()));
            return ExitCode::from(2);
        }
        Err(misuse) => misuse.exit(),
    };
    let output = Output { json };
    let system = actix::System::new();
    // A task that is still running at the end may hold a database connection, which can be dropped only in a runtime.
    let runtime = system.runtime().tokio_runtime().handle().clone();
    let _in_runtime = runtime.enter();
    let outcome = system.block_on(dispatch(command, output));
    drop(system);
    logging::flush();
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    output.error(&error);
    ExitCode::from(match error.code {
        Code::InvalidArguments | Code::TooLarge => 2,
        _ if error.body()["error"]["retryable"] == true => 3,
        _ => 1,
    })
}

async fn dispatch(command: Command, output: Output) -> Result<()> {
    match command {
        Command::Demo(arguments) => run::demo(arguments, output).await,
        Command::Serve(arguments) => run::serve(arguments, output).await,
        Command::Import(arguments) => import::run(arguments, output).await,
        Command::Service(command) => service::run(command, output).await,
        Command::Call(arguments) => call::run(arguments, output).await,
        Command::TopUp(arguments) => call::top_up(arguments, output).await,
        Command::Bridge(arguments) => bridge::run(arguments).await,
        Command::Manage(command) => command.request().run(output).await,
        Command::Statement(arguments) => statement::run(arguments, output).await,
        Command::Receipt(command) => receipt::run(command, output),
        Command::History(command) => history::run(command, output).await,
        Command::Audit { full } => {
            let ask = client::Ask::new("GET /v1/audit").with(serde_json::json!({ "full": full.then_some(true) }));
            let audit = HubClient::new()?.ask(&ask.by_operator()).await?;
            output.show(&audit, &[]);
            if audit["balanced"] != true {
                return Err(Error::new(Code::Conflict, "The books do not balance."));
            }
            Ok(())
        }
        Command::Backup(arguments) => backup::backup(arguments, output).await,
        Command::Restore(arguments) => backup::restore(arguments, output).await,
        Command::Settings => {
            output.show(&serde_json::json!({ "items": json_value(&SETTINGS) }), &["name", "default", "meaning"]);
            Ok(())
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut help::completed(Arguments::command(), ""), "stallage", &mut script);
            output::print(&String::from_utf8_lossy(&script));
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example() {
        let mut waiting = vec![help::completed(Arguments::command(), "")];
        while let Some(command) = waiting.pop() {
            assert!(command.get_after_help().is_some_and(|help| help.to_string().contains("Examples:")), "{command}");
            waiting.extend(command.get_subcommands().cloned());
        }
    }

    #[test]
    fn every_example_is_a_valid_command() {
        for example in help::EXAMPLES.lines() {
            Arguments::try_parse_from(["stallage"].into_iter().chain(example.split(' '))).unwrap();
        }
        help::completed(Arguments::command(), "").debug_assert();
    }
}
