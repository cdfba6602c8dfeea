//! What a manifest must satisfy before it is published.

use std::collections::HashSet;

use http::HeaderValue;
use url::Url;

use super::{
    DESCRIPTION_MAX_CHARS, Kind, Manifest, Place, SERVICE_NAME_MAX, TAGS_MAX, TIMEOUT_MAX_MS, TOOL_NAME_MAX, TOOLS_MAX,
    ToolSpec, Visibility, are_models, is_settable_header,
};
use crate::catalog::error_rule;
use crate::catalog::model::tool_name;
use crate::catalog::route::Template;
use crate::catalog::shape::Shape;
use crate::document::Fault;
use crate::json::{depth, json_bytes, json_value};
use crate::money::Amount;

const FIXED_MAX_BYTES: usize = 64 << 10;
const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"];

macro_rules! require {
    ($holds:expr, $field:expr, $($problem:tt)+) => {
        if !$holds {
            return Err(Fault::new($field, format!($($problem)+)));
        }
    };
}

impl Manifest {
    pub fn check(&self) -> Result<(), Fault> {
        let legal = self.name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
        require!(
            legal && (1..=SERVICE_NAME_MAX).contains(&self.name.len()),
            "name",
            "use 1 to {SERVICE_NAME_MAX} lower-case letters, digits, `-` or `_`"
        );
        check_description(&self.description)?;
        require!(
            self.tags.len() <= TAGS_MAX && self.tags.iter().all(|tag| tag.len() <= 200),
            "tags",
            "use at most {TAGS_MAX} short tags"
        );
        check_url(&self.url, self.kind)?;
        if let Some(auth) = &self.auth {
            auth.check().map_err(|problem| Fault::new("auth", problem))?;
        }
        for (name, value) in &self.headers {
            require!(
                is_settable_header(name) && HeaderValue::from_str(value).is_ok(),
                "headers",
                "`{name}` cannot be set like this"
            );
        }
        require!((1..=TIMEOUT_MAX_MS).contains(&self.timeout_ms()), "timeoutMs", "use 1 to {TIMEOUT_MAX_MS}");
        require!(self.rate_per_minute != Some(0), "ratePerMinute", "use 1 or more, or pause the service");
        require!(self.concurrency != Some(0), "concurrency", "use 1 or more, or pause the service");
        require!(
            self.accounts.is_empty() || self.visibility == Visibility::Private,
            "accounts",
            "it needs `visibility: private`"
        );
        require!(
            self.auto_pay.is_none() || self.trial_calls.is_none(),
            "trialCalls",
            "a service with `autoPay` has no free trial"
        );
        error_rule::check(&self.error_if)?;
        if self.kind == Kind::Llm {
            return self.check_models();
        }
        require!(self.models.is_empty(), "models", "it needs `kind: llm`");
        require!((1..=TOOLS_MAX).contains(&self.tools.len()), "tools", "list 1 to {TOOLS_MAX} tools");
        let mut names = HashSet::new();
        for (index, tool) in self.tools.iter().enumerate() {
            let field = format!("tools[{index}]");
            require!(
                names.insert(&tool.name),
                &format!("{field}.name"),
                "another tool is named `{}` already",
                tool.name
            );
            self.check_tool(tool).map_err(|fault| fault.within(&field))?;
        }
        Ok(())
    }

    fn check_models(&self) -> Result<(), Fault> {
        require!(are_models(&self.tools), "tools", "a service of `kind: llm` lists `models` instead");
        require!(self.meters.is_empty(), "meters", "a model's rates go in its `perMillion`");
        require!(self.error_if.is_empty(), "errorIf", "the hub knows the errors of the model APIs; leave it out");
        require!(self.auto_pay.is_none(), "autoPay", "a service of `kind: llm` has none");
        require!(
            self.ceiling.is_none() || self.ceiling > self.price.or(Some(Amount::ZERO)),
            "ceiling",
            "set it above `price`"
        );
        require!((1..=TOOLS_MAX).contains(&self.models.len()), "models", "list 1 to {TOOLS_MAX} models");
        let mut names = HashSet::new();
        for (index, model) in self.models.iter().enumerate() {
            let field = format!("models[{index}]");
            model.check().and_then(|()| check_description(&model.description)).map_err(|fault| fault.within(&field))?;
            let is_new = names.insert(tool_name(&model.name));
            require!(is_new, &format!("{field}.name"), "another model has this name, but for its punctuation");
        }
        Ok(())
    }

    fn check_billing(&self, tool: &ToolSpec) -> Result<(), Fault> {
        require!(
            tool.price.or(self.price).is_some(),
            "price",
            "set a `price` on the service or on this tool; `0` is free"
        );
        let pricing = self.pricing_of(tool);
        pricing.check()?;
        require!(
            self.kind != Kind::Mcp || pricing.meters.iter().all(|meter| meter.header.is_none()),
            "meters",
            "a tool's result has no `header`; use a `pointer` such as /structuredContent/rows"
        );
        error_rule::check(self.error_rules(tool))?;
        let fixed = json_value(&tool.fixed);
        require!(
            json_bytes(&fixed).len() <= FIXED_MAX_BYTES && depth(&fixed) <= 16,
            "fixed",
            "keep it to {} kB and 16 levels",
            FIXED_MAX_BYTES >> 10
        );
        for name in pricing.arguments() {
            // Without a type, a buyer could send as text a number that the provider then reads as one.
            let schema = tool.input.value();
            let is_typed = |shape: Shape<'_>| {
                let is_number = shape.allows("integer") || shape.allows("number");
                if shape.allows("string") {
                    !is_number
                } else {
                    is_number || shape.allows("boolean") || shape.allows("array")
                }
            };
            require!(
                Shape::of(&schema).argument(name).is_some_and(is_typed),
                "input",
                "the price depends on `{name}`, so declare it here, with one `type`"
            );
            require!(tool.pass_seconds.is_none(), "passSeconds", "a price that follows an argument has no pass");
        }
        Ok(())
    }

    pub(in crate::catalog) fn check_tool(&self, tool: &ToolSpec) -> Result<(), Fault> {
        let legal = tool.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
        require!(
            legal && (1..=TOOL_NAME_MAX).contains(&tool.name.len()),
            "name",
            "use 1 to {TOOL_NAME_MAX} letters, digits, `-` or `_`"
        );
        check_description(&tool.description)?;
        let annotations = json_value(&tool.annotations);
        require!(
            json_bytes(&annotations).len() <= 1000 && depth(&annotations) <= 8,
            "annotations",
            "keep them to 1000 bytes and 8 levels"
        );
        tool.input.compile().map_err(|problem| Fault::new("input", problem))?;
        self.check_billing(tool)?;
        if self.kind == Kind::Mcp {
            let has_http_fields =
                tool.method.is_some() || tool.path.is_some() || tool.url.is_some() || tool.body.is_some();
            require!(!has_http_fields, "path", "a tool of an MCP server has no `method`, `path`, `url` or `body`");
            return Ok(());
        }
        require!(METHODS.contains(&tool.method(self.kind).as_str()), "method", "use one of {}", METHODS.join(", "));
        require!(tool.path.is_some(), "path", "it is missing; write one such as `/forecast/{{city}}`");
        Template::parse(&tool.path()).map_err(|problem| Fault::new("path", problem))?;
        if let Some(url) = &tool.url {
            check_url(url, self.kind)?;
        }
        for (argument, parameter) in tool.parameters.iter().filter(|(_, parameter)| parameter.place == Place::Header) {
            let name = parameter.name.as_ref().unwrap_or(argument);
            require!(
                is_settable_header(name),
                &format!("parameters.{argument}"),
                "an argument cannot set the header `{name}`"
            );
        }
        if let Some(body) = &tool.body {
            let is_type = body.media_type == "none" || body.media_type.parse::<mime::Mime>().is_ok();
            require!(is_type, "body.type", "use a media type such as application/json, or `none`");
        }
        Ok(())
    }
}

fn check_description(text: &str) -> Result<(), Fault> {
    require!(
        text.chars().count() <= DESCRIPTION_MAX_CHARS,
        "description",
        "keep it to {DESCRIPTION_MAX_CHARS} characters"
    );
    Ok(())
}

fn check_url(text: &str, kind: Kind) -> Result<(), Fault> {
    // The CLI fills in variables after this check, and the hub checks the result.
    if text.contains("${") {
        return Ok(());
    }
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let Some(url) = url else { return Err(Fault::new("url", "write a URL that starts with https:// or http://")) };
    require!(
        url.username().is_empty() && url.password().is_none(),
        "url",
        "put the credential in `auth`, where it is encrypted"
    );
    let has_query = url.query().is_some() && kind != Kind::Mcp;
    require!(
        !has_query && url.fragment().is_none(),
        "url",
        "move the query to a tool's `path`, or to `auth` if it is a key"
    );
    Ok(())
}
