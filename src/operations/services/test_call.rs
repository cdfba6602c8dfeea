//! A provider's test call: what was sent, what came back, and what it would cost.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::existing;
use crate::call::TestCall;
use crate::catalog::credential::{Credential, REDACTED};
use crate::catalog::request::Target;
use crate::catalog::revision::Version;
use crate::catalog::{Listing, Manifest, Revision};
use crate::error::{Code, Error, Result};
use crate::ids::ServiceId;
use crate::money::Amount;
use crate::operations::may::Build;
use crate::operations::{AsMember, AsMemberOrOperator};
use crate::text::shortened;
use crate::upstream::Reply;

const SHOWN_MAX_CHARS: usize = 20_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "TestCall")]
pub struct TestRequest {
    pub tool: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TestResult {
    pub sent: Sent,
    pub status: Option<u16>,
    pub response: Value,
    /// What a buyer would be told instead of a result.
    pub problem: Option<String>,
    pub would_cost: Amount,
    pub would_earn: Amount,
    pub latency_ms: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Sent {
    pub method: String,
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

/// Tests the latest version, even while it is paused or in review.
pub async fn test(caller: &AsMember<Build>, name: &str, test: TestRequest) -> Result<TestResult> {
    let listing = existing(&caller.grant::<AsMemberOrOperator<Build>>()?, name).await?;
    match listing.revision.proposed.clone() {
        Some(version) => try_version(caller, Revision { version, ..listing.revision.clone() }, test).await,
        None => try_listing(caller, listing, test).await,
    }
}

/// Tests a checked manifest that is not published yet.
pub async fn test_manifest(caller: &AsMember<Build>, manifest: Manifest, test: TestRequest) -> Result<TestResult> {
    let service = ServiceId::new(&caller.account, &manifest.name);
    let version = Version::sealed(manifest, None, &service, &caller.identity().vault)?;
    try_version(caller, Revision { service, version, ..Revision::default() }, test).await
}

async fn try_version(caller: &AsMember<Build>, revision: Revision, test: TestRequest) -> Result<TestResult> {
    try_listing(caller, Arc::new(Listing::new(revision, &caller.identity().vault)?), test).await
}

async fn try_listing(caller: &AsMember<Build>, listing: Arc<Listing>, test: TestRequest) -> Result<TestResult> {
    let account = &caller.account;
    if caller.books().account(account).await?.is_suspended {
        return Err(Error::new(Code::AccountSuspended, "The account is suspended. Ask the operator."));
    }
    let target = Target::Tool { name: test.tool, arguments: test.arguments.into(), meta: Map::new() };
    let TestCall { sent, outcome, latency_ms } =
        caller.worker().test_call(listing.clone(), target, caller.memory.clone()).await?;
    let text = |bytes: &[u8]| shortened(&String::from_utf8_lossy(bytes), SHOWN_MAX_CHARS);
    let mut url = sent.url.to_string();
    let mut headers: BTreeMap<_, _> =
        sent.headers.iter().map(|(name, value)| (name.to_string(), text(value.as_bytes()))).collect();
    match &listing.credential {
        Some(Credential::Query(pair)) => {
            url = url.replace(pair, &format!("{}={REDACTED}", pair.split('=').next().unwrap_or_default()))
        }
        Some(Credential::Header(name, _)) => {
            headers.get_mut(name.as_str()).into_iter().for_each(|value| *value = REDACTED.into())
        }
        None => {}
    }
    let (reply, would_cost, problem) = match outcome {
        Ok((reply, price)) => (Some(reply), price, None),
        Err(failed) => (failed.reply.or(failed.withheld), Amount::ZERO, Some(failed.error.to_string())),
    };
    let (status, response) = match reply {
        Some(Reply::Http(reply)) => {
            (Some(reply.status.as_u16()), reply.json().unwrap_or_else(|| text(&reply.body).into()))
        }
        Some(Reply::Mcp(result)) => (Some(200), result),
        None => (None, Value::Null),
    };
    let sent = Sent { method: sent.method.to_string(), url, headers, body: text(&sent.body) };
    Ok(TestResult {
        sent,
        status,
        response,
        problem,
        would_cost,
        would_earn: would_cost - would_cost.basis_points(caller.listings().fee_bps(account)),
        latency_ms,
    })
}
