//! Moving closed months of the journal out to signed files.
//!
//! A file has one entry on each line, and then a line with the hub's signature over them. The operator downloads it, and
//! sends that signature back to show that it arrived whole. Only then does the hub let the entries go.

use std::io::BufRead;

use bytes::Bytes;
use futures_util::{Stream, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AsOperator, Caller};
use crate::auth::keyring::{PublicKey, public_keys_in, verify};
use crate::clock::{self, DAY_MS, SECOND_MS};
use crate::database::Page;
use crate::database::scope::Span;
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ids::Account;
use crate::json::{canonical_json, json_bytes, json_value};

const ENTRIES_PER_PAGE: i64 = 1000;
/// Beyond the payout delay, within which sales are still read. By then a month has been packed, too.
const STAYS_MS: i64 = 2 * DAY_MS;

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MonthState {
    /// Payouts still depend on its sales.
    TooRecent,
    Ready,
    MovedOut,
}

/// A month that has ended.
#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MonthView {
    /// Such as `2027-01`.
    pub month: String,
    pub state: MonthState,
    pub entries: i64,
    pub first_seq: i64,
    pub last_seq: i64,
}

/// What the last line of a file signs.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Signed {
    issuer: String,
    month: String,
    first_seq: i64,
    last_seq: i64,
    /// SHA-256 of all the lines before it.
    entries_hash: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSignature {
    /// From the last line of the month's file.
    pub signature: String,
}

/// Oldest first.
pub async fn months(operator: &AsOperator) -> Result<Page<MonthView>> {
    let moved_out_through = operator.database().moved_out_through().await?;
    let stays_ms = i64::from(operator.settings().payout_delay_seconds) * SECOND_MS + STAYS_MS;
    let mut months: Vec<MonthView> = Vec::new();
    for checkpoint in operator.database().checkpoints().await?.into_iter().rev() {
        let Some(number) = checkpoint.ends_month else { continue };
        let month = clock::date(clock::month_start_ms(number))[..7].to_owned();
        // An entry that was archived very late ends its month once more.
        let earlier = months.pop_if(|last| last.month == month && last.state != MonthState::MovedOut);
        let first_seq =
            earlier.map_or_else(|| months.last().map_or(1, |last| last.last_seq + 1), |same| same.first_seq);
        let state = if checkpoint.seq <= moved_out_through {
            MonthState::MovedOut
        } else if clock::month_start_ms(number + 1) + stays_ms <= operator.now_ms() {
            MonthState::Ready
        } else {
            MonthState::TooRecent
        };
        let last_seq = checkpoint.seq;
        months.push(MonthView { month, state, entries: last_seq + 1 - first_seq, first_seq, last_seq });
    }
    Ok(Page::whole(months))
}

async fn named(operator: &AsOperator, month: &str) -> Result<MonthView> {
    let found = months(operator).await?.items.into_iter().rfind(|ended| ended.month == month);
    found.ok_or_else(|| Error::not_found("month that has ended", month))
}

/// The month's file, a page at a time.
pub async fn file(operator: &AsOperator, month: &str) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
    let month = named(operator, month).await?;
    if month.state == MonthState::MovedOut {
        return Err(Error::new(
            Code::Conflict,
            "This month has been moved out. Its entries are in the file made then.",
        ));
    }
    let start = Some((Caller::clone(operator), Digest::hasher(), month.first_seq));
    Ok(stream::try_unfold((month, start), async |(month, progress)| {
        let Some((caller, mut hash, first_seq)) = progress else { return Ok(None) };
        if first_seq > month.last_seq {
            return Ok(Some((last_line(&caller, &month, hash.into()), (month, None))));
        }
        let span = Span { first_seq, last_seq: month.last_seq };
        let lines = caller.report(async { Ok(caller.database().lines_in(span, ENTRIES_PER_PAGE).await?) }).await?;
        let next_seq = first_seq + lines.len() as i64;
        if lines.last().is_none_or(|last| last.seq + 1 != next_seq) {
            return Err(Error::internal(format_args!("an entry from {first_seq} on is missing from the journal")));
        }
        let page: String = lines.iter().flat_map(|line| [line.body.as_str(), "\n"]).collect();
        hash.update(page.as_bytes());
        Ok(Some((page.into(), (month, Some((caller, hash, next_seq))))))
    }))
}

fn last_line(caller: &Caller, month: &MonthView, hash: Digest) -> Bytes {
    let MonthView { month, first_seq, last_seq, .. } = month.clone();
    let signed =
        Signed { issuer: caller.identity().url().into(), month, first_seq, last_seq, entries_hash: hash.hex() };
    let mut line = json_value(&signed);
    line["signature"] = caller.identity().issuer.keyring.sign(&canonical_json(&line)).into();
    [json_bytes(&line), b"\n".into()].concat().into()
}

/// Lets the month's entries go. Their daily sums, and the checkpoint at the month's end, stay.
pub async fn move_out(operator: &AsOperator, month: &str, file: FileSignature) -> Result<MonthView> {
    let month = named(operator, month).await?;
    let signed = read_signature(&file.signature, &operator.identity().published_keys)?;
    if (signed.first_seq, signed.last_seq) != (month.first_seq, month.last_seq) {
        return Err(Error::of_field("signature", " is not that of this month's file. Download the file again."));
    }
    let conflict = |message: &str| Err(Error::new(Code::Conflict, message));
    let span = Span { first_seq: month.first_seq, last_seq: month.last_seq };
    match month.state {
        MonthState::MovedOut => return Ok(month),
        MonthState::TooRecent => {
            return conflict("Payouts still depend on this month. Wait for the payout delay and two days.");
        }
        MonthState::Ready if !operator.database().move_out(span).await? => {
            return conflict("An earlier month is still here. Move months out in order.");
        }
        MonthState::Ready => {}
    }
    operator.begin_change(&Account::hub()).await?.commit("history.moved_out", &month.month).await?;
    Ok(MonthView { state: MonthState::MovedOut, ..month })
}

fn read_signature(signature: &str, keys: &[PublicKey]) -> Result<Signed> {
    let payload = verify(signature, keys)?;
    Signed::deserialize(payload).map_err(|_| Error::invalid("The hub signed this, but it is not a month of history."))
}

/// Checks a file against the hub's public `keys`, with no hub. Gives its last line.
pub fn verify_file(mut file: impl BufRead, keys: &Value) -> Result<Value> {
    let mut hash = Digest::hasher();
    let mut entries = -1;
    let mut last = Vec::new();
    let mut next = Vec::new();
    while file
        .read_until(b'\n', &mut next)
        .map_err(|cause| Error::invalid(format!("Cannot read the file: {cause}.")))?
        > 0
    {
        let line = next.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&next).trim_ascii();
        if !line.is_empty() {
            hash.update(&last);
            entries += 1;
            last = [line, b"\n"].concat();
        }
        next.clear();
    }
    let shown: Value = serde_json::from_slice(&last).unwrap_or_default();
    let signature = shown["signature"].as_str();
    let signature =
        signature.ok_or_else(|| Error::invalid("The file does not end with a signature. It may be cut short."))?;
    let signed = read_signature(signature, &public_keys_in(keys))?;
    if entries != signed.last_seq + 1 - signed.first_seq || Digest::from(hash).hex() != signed.entries_hash {
        return Err(Error::invalid("The signature is valid, but an entry was changed, added, removed or moved."));
    }
    let mut checked = json_value(&signed);
    checked["entries"] = entries.into();
    checked["signature"] = signature.into();
    Ok(checked)
}
