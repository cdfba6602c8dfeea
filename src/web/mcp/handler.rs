//! Lists the tools that a visitor sees, and turns a tool call into an operation or a paid call.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value, json};

use super::definitions::{self, CallArguments, DescribeArguments};
use super::{own_tools, results};
use crate::actors::Worker;
use crate::actors::call::{Call, Payer};
use crate::auth::pay_token::Claims;
use crate::catalog::request::Target;
use crate::catalog::style;
use crate::digest::{json_bytes, json_value};
use crate::error::{Code, Error, Result};
use crate::ids::ServiceId;
use crate::operations::catalog::{self, ToolChoice};
use crate::operations::{Caller, Principal, tokens};
use crate::upstream::is_reserved_meta;
use crate::web::request;
use crate::x402::meta;

/// Some clients read only the first page, so a page is as large as a service can be, within this size.
const PAGE_MAX_BYTES: usize = 2 << 20;

#[derive(Clone)]
pub struct Handler(pub Arc<Worker>);

/// What the HTTP request said.
#[derive(Clone, Default)]
pub struct Visitor {
    pub claims: Option<Claims>,
    /// Its address has made too many requests.
    pub throttled: Option<Error>,
    /// Set on one service's own endpoint.
    pub service: Option<ServiceId>,
    pub takes_streams: bool,
    pub idempotency_key: Option<String>,
    pub traceparent: Option<String>,
}

fn take_visitor(context: &mut RequestContext<RoleServer>) -> Visitor {
    context.extensions.get_mut::<http::request::Parts>().and_then(|parts| parts.extensions.remove()).unwrap_or_default()
}

fn arguments_as<T: serde::de::DeserializeOwned>(arguments: Map<String, Value>) -> Result<T> {
    request::typed(Value::Object(arguments)).map_err(|wrong| Error::uncharged(wrong.code, wrong.message))
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("stallage", env!("CARGO_PKG_VERSION")))
            .with_instructions(definitions::INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        mut context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let listed = self.tools(take_visitor(&mut context), page.and_then(|page| page.cursor)).await;
        listed.map_err(|error| ErrorData::invalid_params(error.message.clone(), Some(error.body())))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        mut context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result =
            Box::pin(self.run(take_visitor(&mut context), &call.name, call.arguments.unwrap_or_default(), context))
                .await;
        Ok(result.unwrap_or_else(|error| results::refusal(&error)).into())
    }
}

impl Handler {
    fn caller(&self, visitor: &Visitor) -> Result<Caller> {
        visitor.claims.as_ref().map_or(Ok(()), |claims| self.0.hub.limits.browsing.check(&claims.sub))?;
        Ok(Caller::new(&self.0, visitor.claims.clone().map_or(Principal::Anonymous, Principal::Token)))
    }

    async fn tools(&self, mut visitor: Visitor, cursor: Option<String>) -> Result<ListToolsResult> {
        visitor.throttled.take().map_or(Ok(()), Err)?;
        let (hub, caller) = (&*self.0.hub, self.caller(&visitor)?);
        let Some(service) = &visitor.service else {
            let ancestry = catalog::scope_of(&caller).await;
            let may_delegate = !ancestry.is_empty() && ancestry.iter().all(|token| token.delegate);
            let own = own_tools::of_token(hub, &ancestry).into_iter().map(|(name, listing, tool)| {
                own_tools::definition(hub, name, &listing, tool, listing.manifest().tools[tool].input.plain())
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
                    own_tools::definition(hub, spec.name.clone(), &listing, tool, spec.input.repaired())
                })
                .collect(),
        );
        page.next_cursor =
            Some(first + page.tools.len()).filter(|next| *next < listing.tools.len()).map(|next| next.to_string());
        Ok(page)
    }

    async fn run(
        &self,
        mut visitor: Visitor,
        name: &str,
        arguments: Map<String, Value>,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResult> {
        visitor.throttled.take().map_or(Ok(()), Err)?;
        let wanted = match (name, visitor.service.clone()) {
            (tool, Some(service)) => self.own_tool(service, tool, arguments)?,
            (definitions::CALL_SERVICE, _) => arguments_as(arguments)?,
            (name, _) => match own_tools::split(name) {
                Some((service, tool)) => self.own_tool(service.into(), tool, arguments)?,
                None => match Box::pin(self.free_tool(&visitor, name, &arguments)).await? {
                    Some(result) => return Ok(results::structured(result)),
                    None => Box::pin(self.marked_tool(&visitor, name, arguments)).await?,
                },
            },
        };
        self.buy(visitor, wanted, context).await
    }

    async fn free_tool(&self, visitor: &Visitor, name: &str, arguments: &Map<String, Value>) -> Result<Option<Value>> {
        let (caller, arguments) = (self.caller(visitor)?, arguments.clone());
        Ok(Some(match name {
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
            definitions::CHECK_BALANCE => json_value(&tokens::balance(&caller).await?),
            definitions::DELEGATE_BUDGET if caller.token().is_none() => return Err(caller.refusal("a pay token")),
            definitions::DELEGATE_BUDGET => json_value(&tokens::create(&caller, arguments_as(arguments)?).await?),
            _ => return Ok(None),
        }))
    }

    /// An own tool whose name does not spell out its service.
    async fn marked_tool(&self, visitor: &Visitor, name: &str, arguments: Map<String, Value>) -> Result<CallArguments> {
        let ancestry = catalog::scope_of(&self.caller(visitor)?).await;
        let found = own_tools::of_token(&self.0.hub, &ancestry).into_iter().find(|(shown, ..)| shown == name);
        let unknown = || {
            Error::uncharged(
                Code::UnknownTool,
                "There is no such tool here. Find one with `list_services`, and buy it with `call_service`.",
            )
        };
        let (_, listing, tool) = found.ok_or_else(unknown)?;
        self.own_tool(listing.id().clone(), &listing.manifest().tools[tool].name, arguments)
    }

    /// Takes the hub's two arguments out from among the tool's, unless the tool has its own of that name.
    fn own_tool(&self, service: ServiceId, tool: &str, mut arguments: Map<String, Value>) -> Result<CallArguments> {
        let listing = self.0.hub.catalog.get(&service);
        let is_tools_own = |name: &str| {
            listing.as_ref().is_some_and(|listing| listing.tool(tool).is_some_and(|tool| listing.declares(tool, name)))
        };
        let mut ours = Map::from_iter([("serviceId".into(), (*service).into()), ("tool".into(), tool.into())]);
        for name in ["idempotencyKey", "maxPrice"] {
            if arguments.contains_key(name) && !is_tools_own(name) {
                ours.extend(arguments.shift_remove_entry(name));
            }
        }
        Ok(CallArguments { arguments: Some(arguments), ..arguments_as(ours)? })
    }

    async fn buy(
        &self,
        visitor: Visitor,
        mut wanted: CallArguments,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResult> {
        let progress_token = context.meta.get_progress_token().filter(|_| visitor.takes_streams);
        let mut passed = context.meta.0.0;
        let mut take = |key: &str| passed.shift_remove(key).filter(|value| !value.is_null());
        let (payment, sign_in) =
            (take(meta::PAYMENT), take(meta::SIGN_IN).and_then(|proof| Some(proof.as_str()?.to_owned())));
        let traceparent =
            request::traceparent(passed.get("traceparent").and_then(Value::as_str)).or(visitor.traceparent);
        passed.retain(|key, _| !is_reserved_meta(key) && key != "progressToken");
        let (progress, reports) = progress_token.is_some().then(|| tokio::sync::mpsc::channel(16)).unzip();
        let (target, payer) = (
            self.target(&mut wanted, passed)?,
            visitor.claims.map_or(Payer::Visitor { payment, sign_in }, Payer::Token),
        );
        let call = Call {
            idempotency_key: wanted.idempotency_key.or(visitor.idempotency_key),
            max_price: wanted.max_price,
            resource_path: visitor
                .service
                .as_ref()
                .map_or_else(|| "/mcp".into(), |service| [super::SERVICE_PREFIX, service].concat()),
            progress,
            traceparent,
            ..Call::new(wanted.service_id, target, payer)
        };
        let answer = match reports {
            Some(reports) => {
                tokio::join!(self.0.call(call), forward_progress(&context.peer, json_value(&progress_token), reports)).0
            }
            None => self.0.call(call).await,
        };
        Ok(results::of_call(&self.0.hub, answer, visitor.service.is_some()))
    }

    fn target(&self, wanted: &mut CallArguments, meta: Map<String, Value>) -> Result<Target> {
        let only_tool =
            || match self.0.hub.catalog.get(&wanted.service_id).as_ref().map(|listing| &listing.manifest().tools[..]) {
                Some([only]) => only.name.clone(),
                _ => String::new(),
            };
        match (wanted.tool.take(), wanted.arguments.take(), wanted.path.take(), wanted.body.take()) {
            (name, arguments, None, None) => Ok(Target::Tool {
                name: name.unwrap_or_else(only_tool),
                arguments: arguments.unwrap_or_default().into(),
                meta,
            }),
            (None, None, Some(path), body) => route(wanted.method.as_deref(), path, body),
            _ => Err(Error::uncharged(
                Code::InvalidArguments,
                "Give either `tool` and `arguments`, or `path`, `method` and `body`.",
            )),
        }
    }
}

/// A method that takes no body gets the body's fields in its query.
fn route(method: Option<&str>, mut path: String, mut body: Option<Value>) -> Result<Target> {
    let method = method.unwrap_or(if body.is_some() { "POST" } else { "GET" }).to_ascii_uppercase();
    if !path.starts_with('/') {
        path.insert(0, '/');
    }
    if let Some(Value::Object(fields)) =
        body.take_if(|body| body.is_object() && ["GET", "HEAD"].contains(&method.as_str()))
    {
        let (mut pairs, mut budget) = (Vec::new(), style::PairBudget::default());
        for (name, value) in &fields {
            budget.spend(name.len(), value)?;
            style::pairs(name, value, &Default::default(), &mut pairs);
        }
        if !pairs.is_empty() {
            path =
                [path.as_str(), if path.contains('?') { "&" } else { "?" }, &style::query_string(&pairs, "&")].concat();
        }
    }
    let headers = body.iter().map(|_| ("content-type".into(), "application/json".into())).collect();
    Ok(Target::Route { method, path, headers, body: body.map(|body| json_bytes(&body).into()).unwrap_or_default() })
}

/// Ends when the call does and closes the channel, so every report goes out before the result.
pub async fn forward_progress(
    peer: &rmcp::Peer<RoleServer>,
    token: Value,
    mut reports: tokio::sync::mpsc::Receiver<Value>,
) {
    while let Some(report) = reports.recv().await {
        let Value::Object(mut report) = report else { continue };
        report.insert("progressToken".into(), token.clone());
        if let Ok(report) = serde_json::from_value(report.into()) {
            let _ = peer.notify_progress(report).await;
        }
    }
}
