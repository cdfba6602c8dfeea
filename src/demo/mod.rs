//! A sandbox hub with nine services and a funded token. It goes through the real billing path, with money that
//! belongs to a network of its own.

mod samples;
mod writer;

use std::fmt;

use actix_web::dev::ServerHandle;
use actix_web::web;
use serde::Serialize;
use tempfile::TempDir;

use crate::app::{Replica, Setup};
use crate::auth::Role;
use crate::catalog::Manifest;
use crate::config::{Settings, Sources};
use crate::error::{Error, Result};
use crate::ids::Account;
use crate::money::Amount;
use crate::operations::tokens::{self, NewToken};
use crate::operations::transfers::{self, NewCredit};
use crate::operations::{Principal, accounts, keys, members, services};
use crate::upstream::guard::Guard;
use crate::web::Listener;
use crate::x402::receipt::SANDBOX_NETWORK;

macro_rules! manifests {
    ($($name:literal),*) => { [$(include_str!(concat!("../../providers/", $name, ".yaml"))),*] };
}

const MANIFESTS: [&str; 9] =
    manifests!("search", "echo", "fx", "translate", "weather", "geocode", "time", "dictionary", "writer");
const CREDIT: Amount = Amount::from_micros(100_000_000);
const TOKEN_LIMIT: Amount = Amount::from_micros(10_000_000);

pub struct Demo {
    pub welcome: Welcome,
    replica: Replica,
    samples: ServerHandle,
    /// Deleted on drop, unless the data was asked to be kept.
    _scratch: Option<TempDir>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Welcome {
    pub url: String,
    pub mcp_url: String,
    pub token: String,
    pub api_key: String,
    pub admin_key: String,
    pub console_url: String,
    pub operator_console_url: String,
    pub live: bool,
}

/// Keeps what shapes a hub's behaviour, and drops every store, secret and rail that a real hub may be using.
fn sandboxed(given: Settings) -> Result<Settings> {
    let mut sources = Sources::default();
    sources.set("payout_delay_seconds", "0");
    sources.set("payout_minimum", "0.000001");
    let Settings {
        listen,
        public_url,
        admin_key,
        fee_bps,
        rate_limit,
        upstream_allow,
        allowed_origins,
        signup,
        workers,
        data_dir,
        ..
    } = given;
    let data_dir = data_dir.map(|folder| folder.join("demo"));
    Ok(Settings {
        listen,
        public_url,
        admin_key,
        fee_bps,
        rate_limit,
        upstream_allow,
        allowed_origins,
        signup,
        workers,
        data_dir,
        ..Settings::load(&sources)?
    })
}

impl Demo {
    pub async fn start(settings: Settings, live: bool) -> Result<Self> {
        let mut settings = sandboxed(settings)?;
        let scratch = settings
            .data_dir
            .is_none()
            .then(|| TempDir::with_prefix("stallage-demo-"))
            .transpose()
            .map_err(Error::internal)?;
        settings.data_dir = settings.data_dir.or(scratch.as_ref().map(|folder| folder.path().into()));
        let listener = Listener::bind(&settings)?;
        let (address, samples) = samples::start()?;
        let mut guard = Guard::new(&settings.upstream_allow);
        guard.exception = Some(address);
        let setup = Setup::open(settings, listener.url.clone(), SANDBOX_NETWORK, guard).await?;
        let admin_key = setup.secrets.admin_key.expose().to_owned();
        let mut replica = Replica::start(setup).await?;
        let operator = replica.operator()?;
        let account = Account::from("demo");
        for text in MANIFESTS {
            let manifest = Manifest::parse(text.as_bytes(), None)?;
            // No public model server answers without a key, so the model is a sample even when the rest is live.
            let is_live = live && manifest.models.is_empty();
            let url = if is_live { manifest.url.clone() } else { format!("http://{address}/{}", manifest.name) };
            services::publish_at_start(&operator, &account, Manifest { url, ..manifest }).await?;
        }
        let welcome = fund(&replica, &account, admin_key, live).await?;
        let token = welcome.token.clone();
        replica.serve(listener, move |routes| {
            let token = token.clone();
            routes.route("/demo/token", web::get().to(move || std::future::ready(token.clone())));
        })?;
        Ok(Self { welcome, replica, samples, _scratch: scratch })
    }

    pub async fn stop(self) {
        self.replica.stop().await;
        self.samples.stop(false).await;
    }
}

async fn fund(replica: &Replica, account: &Account, admin_key: String, live: bool) -> Result<Welcome> {
    let url = replica.site.url();
    let operator = replica.operator()?;
    let owner = replica.site.operations.caller(Principal::Member {
        account: account.clone(),
        role: Role::Owner,
        actor: "demo".into(),
    });
    transfers::credit(&operator, account, NewCredit { amount: CREDIT, note: Some("sandbox money".into()) }).await?;
    for earlier in keys::list(&owner.grant()?).await?.items {
        keys::revoke(&operator.grant()?, &earlier.id).await?;
    }
    let token =
        NewToken { limit: TOKEN_LIMIT, name: Some("demo agent".into()), delegate: Some(true), ..NewToken::default() };
    Ok(Welcome {
        url: url.into(),
        mcp_url: format!("{url}/mcp"),
        token: tokens::create(&owner.grant()?, token).await?.token,
        api_key: accounts::recover(&operator, account).await?.api_key,
        admin_key,
        console_url: members::sandbox_link(&operator, account).await?,
        operator_console_url: members::sandbox_link(&operator, &Account::hub()).await?,
        live,
    })
}

impl fmt::Display for Welcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { url, mcp_url, token, api_key, admin_key, console_url, operator_console_url, live } = self;
        let replies = if *live { "Calls go to the public APIs" } else { "Replies are built-in samples" };
        write!(
            out,
            r#"Stallage demo at {url}. {replies}, and no real money moves.

A pay token for 10 sandbox USDC, and the keys for the other commands:
  export STALLAGE_URL={url}
  export STALLAGE_PAY_TOKEN={token}
  export STALLAGE_API_KEY={api_key}
  export STALLAGE_ADMIN_KEY={admin_key}

Buy a call:
  curl -i -H "Authorization: Bearer {token}" {url}/proxy/demo_fx/rate/USD/EUR

Connect an MCP host:
  {{"mcpServers":{{"stallage":{{"type":"http","url":"{mcp_url}","headers":{{"Authorization":"Bearer {token}"}}}}}}}}

Open the console, already signed in:
  {console_url}
  {operator_console_url} (as the operator)
"#
        )
    }
}
