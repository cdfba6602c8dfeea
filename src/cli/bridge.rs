//! `stallage bridge`: an MCP server on stdio that forwards to one over HTTP, and pays for its tools.

use clap::Args;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ErrorCode, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use url::Url;

use super::call::WalletPolicy;
use super::client::HubClient;
use super::flags::SettingFlags;
use super::input::variable;
use super::mcp_client::McpClient;
use super::output;
use crate::catalog::style::scalar;
use crate::demo::Demo;
use crate::error::{Error, Result};
use crate::json::json_value;
use crate::money::Amount;
use crate::x402::payer::ToolAnswer;

#[derive(Args)]
#[command(
    after_help = "Pays with STALLAGE_PAY_TOKEN, which goes only to STALLAGE_URL, or from STALLAGE_WALLET_KEY.\nWith none of these and no URL, it runs the demo."
)]
pub struct BridgeArguments {
    /// Any MCP server's URL [default: the hub's]
    url: Option<Url>,
    /// The most that the wallet pays for one call
    #[arg(long)]
    max_price: Option<Amount>,
    /// The most that the wallet pays while the bridge runs
    #[arg(long)]
    budget: Option<Amount>,
    #[command(flatten)]
    policy: WalletPolicy,
}

struct Bridge {
    client: McpClient,
    instructions: Option<String>,
}

/// Turns the server's answer into the one for the host. The protocol's own `_meta` keys are dropped, and the error code
/// -32042, which some servers use to ask for payment, becomes an internal error.
fn relayed<T: serde::de::DeserializeOwned>(answer: ToolAnswer) -> Result<T, ErrorData> {
    let mut result = answer.map_err(|mut error| {
        let code = error["code"]
            .as_i64()
            .filter(|code| *code != -32042)
            .map_or(ErrorCode::INTERNAL_ERROR, |code| ErrorCode(code as i32));
        ErrorData::new(code, scalar(&error["message"]).into_owned(), error.get_mut("data").map(Value::take))
    })?;
    if let Some(Value::Object(meta)) = result.get_mut("_meta") {
        meta.retain(|key, _| !key.starts_with("io.modelcontextprotocol/"));
    }
    serde_json::from_value(result)
        .map_err(|cause| ErrorData::internal_error(format!("The server's answer is malformed: {cause}."), None))
}

impl ServerHandler for Bridge {
    fn get_info(&self) -> ServerConfig {
        let mut info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        info.server_info = Implementation::new("stallage-bridge", env!("CARGO_PKG_VERSION"));
        info.instructions = self.instructions.clone();
        info
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let params = page.and_then(|page| page.cursor).map_or_else(|| json!({}), |cursor| json!({ "cursor": cursor }));
        let answer = self.client.list_tools(params).await;
        let mut listed: ListToolsResult =
            relayed(answer.map_err(|error| ErrorData::internal_error(error.to_string(), None))?)?;
        // A strict host would check a refusal against the tool's output schema too, and then hide the refusal.
        for tool in &mut listed.tools {
            tool.output_schema = None;
        }
        Ok(listed)
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        // The SDK wraps the map of `_meta` in two newtypes.
        let mut meta = context.meta.0.0.clone();
        meta.retain(|key, _| !key.starts_with("io.modelcontextprotocol/"));
        let params = json!({ "name": call.name, "arguments": call.arguments.unwrap_or_default(), "_meta": meta });
        let (reports, waiting) = tokio::sync::mpsc::channel(16);
        let paid = async move { self.client.call(params, &move |report| drop(reports.try_send(report))).await };
        let token = json_value(&context.meta.get_progress_token());
        let (outcome, ()) = tokio::join!(paid, forward_progress(&context.peer, token, waiting));
        Ok(match outcome {
            Ok(answer) => relayed(answer)?,
            Err(error) => CallToolResult::structured_error(error.body()),
        }
        .into())
    }
}

/// Passes progress reports on to the host. It returns only after the call has ended and closed the channel, so every
/// report goes out before the result.
async fn forward_progress(
    peer: &rmcp::Peer<RoleServer>,
    token: Value,
    mut reports: tokio::sync::mpsc::Receiver<Value>,
) {
    while let Some(report) = reports.recv().await {
        let Some(report) = crate::upstream::mcp::progress_for(&token, &report) else { continue };
        if let Ok(report) = serde_json::from_value(report) {
            let _ = peer.notify_progress(report).await;
        }
    }
}

pub async fn run(arguments: BridgeArguments) -> Result<()> {
    let is_configured = arguments.url.is_some()
        || ["STALLAGE_URL", "STALLAGE_PAY_TOKEN", "STALLAGE_WALLET_KEY"]
            .into_iter()
            .any(|name| variable(name).is_some());
    let mut demo = None;
    let client = if is_configured {
        let hub = HubClient::new()?;
        let url = arguments.url.unwrap_or_else(|| hub.at("/mcp"));
        let token = variable("STALLAGE_PAY_TOKEN").filter(|_| url.origin() == hub.url.origin());
        let payer =
            if token.is_some() { None } else { arguments.policy.payer(&url, arguments.max_price, arguments.budget)? };
        McpClient::new(url, token, payer)
    } else {
        let mut settings = SettingFlags::default().load([("listen", Some("127.0.0.1:0".into()))])?;
        settings.data_dir = None;
        settings.public_url = None;
        let welcome = &demo.insert(Demo::start(settings, false).await?).welcome;
        output::note(&format!(
            "No hub is set, so this is the demo, with sandbox money. Its console: {}",
            welcome.console_url
        ));
        McpClient::new(welcome.mcp_url.parse().map_err(Error::internal)?, Some(welcome.token.clone()), None)
    };
    let instructions = client.session().await?.about.instructions.as_str().map(str::to_owned);
    // Failing to start means that the host closed stdin before it said anything.
    if let Ok(serving) = (Bridge { client, instructions }).serve(rmcp::transport::stdio()).await {
        serving.waiting().await.map_err(Error::internal)?;
    }
    if let Some(demo) = demo {
        demo.stop().await;
    }
    Ok(())
}
