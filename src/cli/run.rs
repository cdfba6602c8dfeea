//! `stallage serve` and `stallage demo`.

use std::path::Path;

use clap::Args;
use serde_json::json;

use super::flags::SettingFlags;
use super::input::read_input;
use super::output::Output;
use super::{logging, manifest_file};
use crate::app::{ADMIN_KEY_FILE, Replica, Setup};
use crate::demo::Demo;
use crate::error::{Error, Result};
use crate::ids::Account;
use crate::operations::{AsOperator, members, services};
use crate::upstream::guard::Guard;
use crate::web::Listener;
use crate::x402::receipt::MAIN_NETWORK;

#[derive(Args)]
#[command(after_help = "Every setting can be given in the file or as STALLAGE_<NAME>; `stallage settings` lists them.")]
pub struct ServeArguments {
    #[command(flatten)]
    flags: SettingFlags,
    /// The address to serve on [default: 127.0.0.1:8402]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// A folder of manifests to publish at start
    #[arg(long, alias = "providers", value_name = "FOLDER")]
    providers_dir: Option<String>,
}

#[derive(Args)]
pub struct DemoArguments {
    #[command(flatten)]
    flags: SettingFlags,
    /// The address to serve on [default: 127.0.0.1:8402]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Call the public APIs instead of the built-in samples
    #[arg(long)]
    live: bool,
}

/// Resolves on SIGTERM or Ctrl-C. It starts to listen at once, so a signal during start-up also ends in a clean stop.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;
        Ok(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        })
    }
    #[cfg(not(unix))]
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

pub async fn serve(arguments: ServeArguments, output: Output) -> Result<()> {
    let settings = arguments.flags.load([("listen", arguments.listen), ("providers_dir", arguments.providers_dir)])?;
    logging::start(&settings)?;
    let listener = Listener::bind(&settings)?;
    let stop = stop_signal()?;
    let guard = Guard::new(&settings.upstream_allow);
    let mut replica =
        Replica::start(Setup::open(settings.clone(), listener.url.clone(), MAIN_NETWORK, guard).await?).await?;
    let operator = replica.operator()?;
    if let Some(folder) = &settings.providers_dir {
        publish_folder(&operator, folder, &Account::parse(&settings.providers_account)?).await?;
    }
    let address = listener.address;
    let url = listener.url.clone();
    let link = members::first_operator_link(&operator).await?;
    replica.serve(listener, |_| {})?;
    let key_file = settings.admin_key.is_none().then(|| settings.data_folder().join(ADMIN_KEY_FILE));
    output.either(&json!({ "url": url, "adminKeyFile": key_file, "operatorLink": link }), || {
        let mut lines = vec![format!("Stallage is serving {url} on {address}, with MCP at {url}/mcp")];
        if let Some(path) = &key_file {
            lines.push(format!("The admin key is in {}", path.display()));
        }
        if let Some(link) = &link {
            lines.push(format!("Set up the operator's sign-in with this one-time link: {link}"));
        }
        lines.join("\n")
    });
    stop.await;
    replica.stop().await;
    Ok(())
}

async fn publish_folder(operator: &AsOperator, folder: &Path, account: &Account) -> Result<()> {
    let listed = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>());
    let mut paths = listed.map_err(|cause| {
        Error::invalid(format!("Cannot read the folder of manifests {}: {cause}.", folder.display()))
    })?;
    paths.retain(|path| {
        path.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)))
    });
    paths.sort();
    for path in paths {
        let in_file = |error: Error| Error { message: format!("{}: {}", path.display(), error.message), ..error };
        let manifest = manifest_file::load(&read_input(&path)?).map_err(in_file)?;
        services::publish_at_start(operator, account, manifest).await.map_err(in_file)?;
    }
    Ok(())
}

pub async fn demo(arguments: DemoArguments, output: Output) -> Result<()> {
    let settings = arguments.flags.load([("listen", arguments.listen)])?;
    logging::start(&settings)?;
    let stop = stop_signal()?;
    let demo = Demo::start(settings, arguments.live).await?;
    output.either(&crate::json::json_value(&demo.welcome), || demo.welcome.to_string());
    stop.await;
    demo.stop().await;
    Ok(())
}
