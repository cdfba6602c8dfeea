//! MCP's methods: who the hub is, the tools that a visitor sees, and those of them that cost nothing.

use rmcp::ErrorData;
use rmcp::model::{
    DiscoverResult, ErrorCode, Implementation, ListToolsResult, ProtocolVersion, ServerCapabilities, ServerConfig,
    ServerResult,
};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::definitions::{self, CallArguments, DescribeArguments, arguments_as};
use super::events::{Answered, Answering};
use super::visitor::Visitor;
use super::wire::{Params, Reply, Request, Responder};
use super::{own_tools, purchase, results};
use crate::call::{Answer, Call, HungUp};
use crate::error::{Code, Error, Result};
use crate::json::{json_raw, json_value};
use crate::ledger::token::check_live;
use crate::memory::UNCOUNTED_BYTES;
use crate::operations::catalog::{self, ToolChoice};
use crate::operations::{Caller, Principal, tokens};
use crate::text::shortened;

/// Some clients read only the first page, so a page is as large as a service can be, within this size.
const PAGE_MAX_BYTES: usize = 2 << 20;
const PROGRESS_WAITING_MAX: usize = 16;

enum Wanted {
    Free(Value),
    Paid(CallArguments),
}

fn about() -> ServerConfig {
    ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        .with_server_info(Implementation::new("stallage", env!("CARGO_PKG_VERSION")))
        .with_instructions(definitions::INSTRUCTIONS)
}

impl Visitor {
    pub fn answer(self, Request { method, mut params, responder }: Request<'_>, takes_streams: bool) -> Answering {
        if method != "tools/call" {
            let method = method.into_owned();
            let answer = Box::pin(async move { self.describe(method, params, responder).await.into() });
            return Answering { answer, progress: None };
        }
        let token = params.meta.as_mut().and_then(|meta| meta.shift_remove("progressToken"));
        let token = token.filter(|token| takes_streams && !token.is_null());
        let (progress, reports) = token.is_some().then(|| tokio::sync::mpsc::channel(PROGRESS_WAITING_MAX)).unzip();
        let answer = async move {
            let Some(name) = params.name else {
                return responder.error(ErrorData::invalid_params("`params` needs the tool's `name`.", None)).into();
            };
            // The provider's client copies `_meta` a few times.
            if params.meta_bytes > UNCOUNTED_BYTES
                && let Err(refusal) = self.memory.reserve(4 * params.meta_bytes).await
            {
                return results::plain(&responder, &refusal.body(), true).into();
            }
            let arguments = params.arguments.unwrap_or_else(|| json_raw(&Map::new()));
            let wanted = self.wanted(&name, &arguments).await;
            drop(arguments);
            let call = match wanted {
                Ok(Wanted::Free(result)) => return results::plain(&responder, &result, false).into(),
                Ok(Wanted::Paid(wanted)) => purchase::call(&self, wanted, params.meta.unwrap_or_default()),
                Err(refusal) => Err(refusal),
            };
            let given_up = self.closed.child_token();
            let name = self.claims.as_ref().zip(responder.id.as_ref());
            let _cancellable = name.map(|(claims, id)| self.site.running_calls.add(&claims.jti, id, &given_up));
            let mut answer = match call {
                Ok(call) => {
                    self.site.worker.call(Call { progress, hung_up: HungUp::when(given_up.clone()), ..call }).await
                }
                Err(refusal) => refusal.into(),
            };
            let result = if let Answer::Served(served) = &mut answer { served.guard.take() } else { None };
            // A client ignores the answer to a call that it has cancelled, so that result stays undelivered.
            let result = result.filter(|_| !given_up.is_cancelled());
            let reply = match answer {
                Answer::Failed(failed) if self.must_sign_in && failed.error.code == Code::TokenRevoked => {
                    responder.revoked()
                }
                answer => results::of_call(&self.site, &responder, answer, self.service.is_some()),
            };
            Answered { reply, result }
        };
        Answering { answer: Box::pin(answer), progress: token.zip(reports) }
    }

    async fn is_revoked(&self) -> bool {
        let Ok(caller) = self.caller() else { return false };
        let stop = check_live(&catalog::scope_of(&caller).await, self.site.now_ms());
        stop.is_err_and(|stop| stop.code == Code::TokenRevoked)
    }

    /// Every method but `tools/call`.
    async fn describe(self, method: String, params: Params, responder: Responder) -> Reply {
        if self.must_sign_in && self.is_revoked().await {
            return responder.revoked();
        }
        let result = match method.as_str() {
            "initialize" if !responder.is_stateless() => {
                let is_known =
                    |asked: &ProtocolVersion| asked.has_initialize() && ProtocolVersion::KNOWN_VERSIONS.contains(asked);
                let version =
                    params.protocol_version.filter(is_known).unwrap_or(ProtocolVersion::LATEST_WITH_INITIALIZE);
                Ok(ServerResult::InitializeResult(about().with_protocol_version(version)))
            }
            "server/discover" => {
                let versions = ProtocolVersion::KNOWN_VERSIONS.to_vec();
                Ok(ServerResult::DiscoverResult(DiscoverResult::from_server_info(versions, about())))
            }
            "ping" if !responder.is_stateless() => Ok(ServerResult::empty(())),
            "tools/list" => (self.tools(params.cursor).await.map(ServerResult::ListToolsResult))
                .map_err(|error| ErrorData::invalid_params(error.to_string(), Some(error.body()))),
            _ => {
                let message = format!("There is no method `{}` here. The hub serves tools.", shortened(&method, 80));
                Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, message, None))
            }
        };
        result.map_or_else(|fault| responder.error(fault), |result| responder.standard(result))
    }

    fn caller(&self) -> Result<Caller> {
        self.claims.as_ref().map_or(Ok(()), |claims| self.site.limits.browsing.check(&claims.sub))?;
        Ok(self.site.operations.caller(self.claims.clone().map_or(Principal::Anonymous, Principal::Token)))
    }

    fn check_throttle(&self) -> Result<()> {
        self.throttled.as_deref().cloned().map_or(Ok(()), Err)
    }

    async fn tools(&self, cursor: Option<String>) -> Result<ListToolsResult> {
        self.check_throttle()?;
        let site = &self.site;
        let caller = self.caller()?;
        let Some(service) = &self.service else {
            let ancestry = catalog::scope_of(&caller).await;
            let may_delegate = !ancestry.is_empty() && ancestry.iter().all(|token| token.delegate);
            let own = own_tools::of_token(site, &ancestry).into_iter().map(|(name, listing, tool)| {
                own_tools::definition(site, name, &listing, tool, listing.manifest().tools[tool].input.plain())
            });
            let tools =
                definitions::TOOLS.iter().chain(may_delegate.then(|| &*definitions::DELEGATE)).cloned().chain(own);
            return Ok(ListToolsResult::with_all_items(tools.collect()));
        };
        let listing = catalog::visible_listing(&caller, service).await?;
        let first: usize = cursor
            .map_or(Ok(0), |cursor| cursor.parse())
            .map_err(|_| Error::invalid("`cursor` is not one that this hub gave."))?;
        let mut bytes = 0;
        let specs = listing.manifest().tools.iter().enumerate().skip(first).take_while(|(_, spec)| {
            bytes += spec.input.size_bytes() + spec.description.len();
            bytes <= PAGE_MAX_BYTES
        });
        let mut page = ListToolsResult::with_all_items(
            specs
                .map(|(tool, spec)| {
                    own_tools::definition(site, spec.name.clone(), &listing, tool, spec.input.repaired())
                })
                .collect(),
        );
        page.next_cursor =
            Some(first + page.tools.len()).filter(|next| *next < listing.tools.len()).map(|next| next.to_string());
        Ok(page)
    }

    async fn wanted(&self, name: &str, arguments: &RawValue) -> Result<Wanted> {
        self.check_throttle()?;
        let site = &self.site;
        let paid = match (name, self.service.clone()) {
            (tool, Some(service)) => own_tools::call_arguments(site, service, tool, arguments),
            (definitions::CALL_SERVICE, _) => CallArguments::read(arguments),
            (name, _) => match own_tools::split(name) {
                Some((service, tool)) => own_tools::call_arguments(site, service.into(), tool, arguments),
                None => return Box::pin(self.other_tool(name, arguments)).await,
            },
        };
        paid.map(Wanted::Paid)
    }

    /// A free tool, or an own tool whose name does not spell out its service.
    async fn other_tool(&self, name: &str, arguments: &RawValue) -> Result<Wanted> {
        let site = &self.site;
        let caller = self.caller()?;
        Ok(Wanted::Free(match name {
            definitions::LIST_SERVICES => {
                let page = catalog::search(&caller, arguments_as(arguments)?).await?;
                let mut found = json!({ "services": page.items, "nextCursor": page.next_cursor });
                if page.items.is_empty() {
                    found["hint"] =
                        "Nothing that you may buy matches. Try other or fewer words, or leave the query out.".into();
                }
                found
            }
            definitions::DESCRIBE_SERVICE => {
                let DescribeArguments { service_id, tool, cursor } = arguments_as(arguments)?;
                json_value(&catalog::describe(&caller, &service_id, ToolChoice { tool, cursor }).await?)
            }
            definitions::CHECK_BALANCE => json_value(&tokens::balance(&caller.grant()?).await?),
            definitions::DELEGATE_BUDGET if caller.token().is_none() => return Err(caller.refusal("a pay token")),
            definitions::DELEGATE_BUDGET => {
                json_value(&tokens::create(&caller.grant()?, arguments_as(arguments)?).await?)
            }
            _ => {
                let shown = own_tools::of_token(site, &catalog::scope_of(&caller).await);
                let advice =
                    "There is no such tool here. Find one with `list_services`, and buy it with `call_service`.";
                let found = shown.into_iter().find(|(shown, ..)| shown == name);
                let (_, listing, tool) = found.ok_or_else(|| Error::uncharged(Code::UnknownTool, advice))?;
                let tool = &listing.manifest().tools[tool].name;
                return own_tools::call_arguments(site, listing.id().clone(), tool, arguments).map(Wanted::Paid);
            }
        }))
    }
}
