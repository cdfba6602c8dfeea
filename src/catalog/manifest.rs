//! A provider's description of one service.

mod checks;

use std::collections::BTreeMap;

use http::HeaderName;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::credential::Auth;
use super::error_rule::ErrorRule;
use super::meter::Meter;
use super::model::Model;
use super::pricing::{PriceBy, Pricing};
use super::schema::InputSchema;
use super::shape::Shape;
use crate::document::{self, Fault};
use crate::error::Result;
use crate::ids::Account;
use crate::money::Amount;

pub const TOOLS_MAX: usize = 5000;
pub const TOOL_NAME_MAX: usize = 40;
pub const SERVICE_NAME_MAX: usize = 32;
pub const DESCRIPTION_MAX_CHARS: usize = 4000;
pub const TIMEOUT_DEFAULT_MS: u32 = 30_000;
pub const TIMEOUT_MAX_MS: u32 = 120_000;
pub const TAGS_MAX: usize = 50;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn are_models(tools: &[ToolSpec]) -> bool {
    tools.iter().all(|tool| tool.model.is_some())
}

fn blank_if_null<'de, D: serde::Deserializer<'de>>(reader: D) -> Result<String, D::Error> {
    Ok(Option::deserialize(reader)?.unwrap_or_default())
}

/// Enums that people may type in any letter case.
macro_rules! keywords {
    ($($(#[$doc:meta])* $name:ident { $default:ident = $first:literal $(, $variant:ident = $word:literal)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
        pub enum $name {
            #[default]
            #[serde(rename = $first)]
            $default,
            $(#[serde(rename = $word)] $variant,)*
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let words = [($first, Self::$default), $(($word, Self::$variant)),*];
                let known = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
                known.map(|(_, value)| *value).ok_or_else(|| format!("expected {}, found `{text}`", words.map(|(word, _)| word).join(" or ")))
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
                String::deserialize(reader)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

keywords! {
    Kind { Http = "http", Mcp = "mcp", Llm = "llm" }
    Visibility { Public = "public", Private = "private" }
    /// Where an argument goes.
    Place { Query = "query", Path = "path", Header = "header", Cookie = "cookie", Body = "body" }
    /// OpenAPI's parameter styles, Swagger's tabs, and `json` for a value sent as JSON text.
    Style {
        Form = "form", Simple = "simple", Label = "label", Matrix = "matrix", SpaceDelimited = "spaceDelimited",
        PipeDelimited = "pipeDelimited", TabDelimited = "tabDelimited", DeepObject = "deepObject", Json = "json"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Manifest {
    /// Lower-case letters, digits, `-` and `_`. Over REST it may be left to the URL.
    #[serde(default)]
    pub name: String,
    #[serde(default, deserialize_with = "blank_if_null")]
    pub description: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: Kind,
    pub url: String,
    /// Write-only. Left out, the stored credential stays; `{}` removes it.
    #[serde(skip_serializing_if = "is_default")]
    pub auth: Option<Auth>,
    /// Hosts of tools' own `url`s that may also receive the credential.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth_hosts: Vec<String>,
    /// Sent with every call. Not for secrets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    /// The price of a call, or the base of a metered one. `0` is free.
    #[serde(skip_serializing_if = "is_default")]
    pub price: Option<Amount>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub meters: Vec<Meter>,
    /// The most that a metered call costs.
    #[serde(skip_serializing_if = "is_default")]
    pub ceiling: Option<Amount>,
    /// A reply that one of these rules matches is an error, whatever its status.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error_if: Vec<ErrorRule>,
    /// Free calls for each account.
    #[serde(skip_serializing_if = "is_default")]
    pub trial_calls: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout_ms: Option<u32>,
    /// Calls a minute that the provider takes, over all replicas.
    #[serde(skip_serializing_if = "is_default")]
    pub rate_per_minute: Option<u32>,
    /// Calls at once that the provider takes, over all replicas.
    #[serde(skip_serializing_if = "is_default")]
    pub concurrency: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub visibility: Visibility,
    /// The accounts that see a private service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accounts: Vec<Account>,
    /// The upstream is an x402 service, and the hub pays it up to this for a call. Needs the operator's approval.
    #[serde(skip_serializing_if = "is_default")]
    pub auto_pay: Option<Amount>,
    /// What a service of `kind: llm` sells, in place of `tools`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub models: Vec<Model>,
    #[serde(default, skip_serializing_if = "are_models")]
    pub tools: Vec<ToolSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ToolSpec {
    pub name: String,
    #[serde(default, deserialize_with = "blank_if_null")]
    pub description: String,
    /// `GET` unless set.
    #[serde(skip_serializing_if = "is_default")]
    pub method: Option<String>,
    /// With `{argument}` placeholders, and optionally a fixed query.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// In place of the service's.
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// The name on an MCP server, where it differs.
    #[serde(skip_serializing_if = "is_default")]
    pub upstream_name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub price: Option<Amount>,
    #[serde(skip_serializing_if = "is_default")]
    pub price_by: Option<PriceBy>,
    #[serde(skip_serializing_if = "is_default")]
    pub meters: Option<Vec<Meter>>,
    #[serde(skip_serializing_if = "is_default")]
    pub ceiling: Option<Amount>,
    /// In place of the service's.
    #[serde(skip_serializing_if = "is_default")]
    pub error_if: Option<Vec<ErrorRule>>,
    /// Arguments that every call has, with these values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fixed: serde_json::Map<String, serde_json::Value>,
    /// MCP's hints, such as `readOnlyHint`, shown to hosts with the tool.
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Option<serde_json::Map<String, serde_json::Value>>,
    /// One wallet payment covers this tool for so long.
    #[serde(skip_serializing_if = "is_default")]
    pub pass_seconds: Option<u32>,
    /// Pass the reply on as it arrives, whatever its type.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stream: bool,
    /// Where arguments go, for those that do not follow the default.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub parameters: IndexMap<String, Parameter>,
    #[serde(skip_serializing_if = "is_default")]
    pub body: Option<BodySpec>,
    #[serde(default)]
    pub input: InputSchema,
    /// Set if the tool stands for one of the manifest's `models`.
    #[serde(skip)]
    pub model: Option<Box<Model>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    #[serde(rename = "in")]
    pub place: Place,
    /// The name that the provider knows, where it differs from the argument's.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub style: Option<Style>,
    #[serde(skip_serializing_if = "is_default")]
    pub explode: Option<bool>,
    /// The argument is a file, as base64 or a `data:` URL.
    #[serde(default, skip_serializing_if = "is_default")]
    pub file: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BodySpec {
    /// A media type, or `none`.
    #[serde(rename = "type")]
    pub media_type: String,
    /// The one argument that is the whole body. Otherwise the remaining arguments are its fields.
    #[serde(skip_serializing_if = "is_default")]
    pub argument: Option<String>,
}

impl ToolSpec {
    /// What `priceBy` asks for the value that a call has if it sends none.
    fn price_of_default_choice(&self) -> Option<Amount> {
        let by = self.price_by.as_ref()?;
        let schema = self.input.value();
        let value =
            self.fixed.get(&by.argument).or_else(|| Shape::of(&schema).argument(&by.argument)?.default_value())?;
        by.prices.get(&*super::style::scalar(value)).copied()
    }

    pub fn argument_headers(&self) -> impl Iterator<Item = &str> + Clone {
        let declared = self.parameters.iter().filter(|(_, how)| how.place == Place::Header);
        declared.map(|(argument, how)| how.name.as_ref().unwrap_or(argument).as_str())
    }

    pub fn method(&self, kind: Kind) -> String {
        let default = if kind == Kind::Mcp { "POST" } else { "GET" };
        self.method.as_deref().unwrap_or(default).trim().to_ascii_uppercase()
    }

    /// The declared path, or else `/<name>`. An MCP server's tool has none, so on `/proxy` it is reached by posting its
    /// arguments to its name.
    pub fn path(&self) -> String {
        self.path.clone().unwrap_or_else(|| format!("/{}", self.name))
    }
}

impl Manifest {
    /// Reads and checks a manifest. `name` fills in, or must match, the one inside.
    pub fn parse(bytes: &[u8], name: Option<&str>) -> Result<Self> {
        let text = document::text(bytes)?;
        let mut manifest: Self = document::parse(text)?;
        if let Some(name) = name {
            if !manifest.name.is_empty() && manifest.name != name {
                return Err(Fault::new("name", format!("it must be `{name}`, as in the URL")).located_in(text));
            }
            manifest.name = name.into();
        }
        manifest.check().map_err(|fault| fault.located_in(text))?;
        Ok(manifest.with_model_tools())
    }

    /// Gives each model its tool. Those tools are never written out, so this follows every read of a manifest.
    pub fn with_model_tools(self) -> Self {
        if self.models.is_empty() {
            self
        } else {
            Self { tools: self.models.iter().map(Model::tool).collect(), ..self }
        }
    }

    /// Reads a manifest that is part of a stored record.
    pub fn stored<'de, D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        Self::deserialize(reader).map(Self::with_model_tools)
    }

    pub fn pricing_of(&self, tool: &ToolSpec) -> Pricing {
        let base = tool.price.or(self.price).unwrap_or_default();
        if let Some(model) = &tool.model {
            return model.pricing(base, self.ceiling);
        }
        // A tool that sets its own price does not inherit meters, so `price: 0` always means free.
        let inherited = if tool.price.is_some() { &[][..] } else { &self.meters };
        let meters = tool.meters.as_deref().unwrap_or(inherited).to_vec();
        let base = tool.price_of_default_choice().unwrap_or(base);
        Pricing::new(base, tool.price_by.clone(), meters, tool.ceiling.or(self.ceiling).unwrap_or_default())
    }

    pub fn error_rules<'a>(&'a self, tool: &'a ToolSpec) -> &'a [ErrorRule] {
        tool.error_if.as_ref().unwrap_or(&self.error_if)
    }

    /// A model sends nothing until it has written an answer that is not streamed, so it is given the longest.
    pub fn timeout_ms(&self) -> u32 {
        self.timeout_ms.unwrap_or(if self.kind == Kind::Llm { TIMEOUT_MAX_MS } else { TIMEOUT_DEFAULT_MS })
    }

    pub fn urls(&self) -> impl Iterator<Item = Url> {
        let own = self.tools.iter().filter_map(|tool| tool.url.as_ref());
        std::iter::once(&self.url).chain(own).filter_map(|url| Url::parse(url).ok())
    }

    pub fn sends_credential_to(&self, url: &Url) -> bool {
        let named = |host: &String| [Some(url.authority()), url.host_str()].contains(&Some(&host.to_lowercase()));
        Url::parse(&self.url).is_ok_and(|own| own.origin() == url.origin()) || self.auth_hosts.iter().any(named)
    }
}

/// A manifest may not set headers that control the HTTP connection or body, that carry a credential, or that the hub
/// sets itself.
pub fn is_settable_header(name: &str) -> bool {
    const RESERVED: &str = "host content-length content-type transfer-encoding connection upgrade te expect accept-encoding \
        authorization cookie idempotency-key x-charge-id x-buyer-id x-stallage-signature payment-signature x-payment";
    HeaderName::try_from(name).is_ok_and(|name| !RESERVED.split(' ').any(|reserved| name == reserved))
}
