//! A statement's rows as CSV or JSON Lines, and a statement signed over them.

mod verify;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;

pub use self::verify::verify;
use super::may::Money;
use super::statements::{self, Figures, Format, Party, Statement, StatementQuery};
use super::{AsMemberOrOperator, Caller};
use crate::clock::rfc3339;
use crate::database::columns::Columns;
use crate::database::scope::{Order, Scope, Span, Total};
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::json::{canonical_json, json_bytes, json_text, json_value};
use crate::ledger::{Entry, Event};

const ROWS_PER_PAGE: usize = 1000;
const COLUMNS: [&str; 13] = [
    "id",
    "time",
    "kind",
    "buyer",
    "service",
    "tool",
    "token",
    "labels",
    "reference",
    "amount",
    "fee",
    "cost",
    "usage",
];
/// JSON, for a metered charge. JSON Lines leave it out where it is empty, so such a row hashes as it did in 0.1.0.
const USAGE: usize = COLUMNS.len() - 1;
/// The columns before this one hold users' text.
const FIRST_AMOUNT: usize = 9;
/// A spreadsheet runs a cell that starts with one of these. The quote is here so that the guard can be undone.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '\t', '\r', '\n', '\''];

type Row = [String; COLUMNS.len()];

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SignedStatement {
    #[serde(flatten)]
    pub statement: Statement,
    pub issuer: String,
    /// If this is before `to`, the period had not ended.
    pub signed_at: String,
    pub rows: u64,
    /// SHA-256 of the export as JSON Lines.
    pub rows_hash: String,
    /// The last journal entry that it covers; give it to the export.
    pub through_seq: i64,
    /// A JWS over all the other fields.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub signature: String,
}

fn row(caller: &Caller, party: Party, entry: &Entry) -> (Row, Total) {
    let Columns { by, amount, fee, cost } = Columns::of(entry);
    let (tool, reference) = match &entry.event {
        Event::Charge(charge) => (charge.tool.as_str(), charge.wallet.as_ref().map_or("", |paid| &paid.transaction)),
        Event::Deposit(transfer) | Event::Chargeback(transfer) | Event::Correction(transfer) => {
            ("", transfer.wallet.as_ref().map_or(&transfer.reference, |paid| &paid.transaction).as_str())
        }
        Event::Refund(refund) => ("", &*refund.charge),
        Event::Payout(payout) => ("", &*payout.id),
        _ => ("", ""),
    };
    let (buyer, token, labels) = match party {
        Party::Provider if !by.buyer.is_empty() => (caller.identity().pseudonym(by.provider, by.buyer), "", ""),
        Party::Operator if by.buyer.is_empty() => (by.provider.into(), "", ""),
        _ => (by.buyer.into(), by.token, by.labels.as_str()),
    };
    let [id, kind, service, tool, token, labels, reference] =
        [&entry.id, by.kind, by.service, tool, token, labels, reference].map(str::to_owned);
    let usage = entry.charge().filter(|charge| !charge.usage.is_empty());
    let total = Total { group: String::new(), kind: kind.clone(), entries: 1, amount, fee, cost };
    (
        [
            id,
            rfc3339(entry.at_ms),
            kind,
            buyer,
            service,
            tool,
            token,
            labels,
            reference,
            amount.to_string(),
            fee.to_string(),
            cost.to_string(),
            usage.map(|charge| json_text(&charge.usage)).unwrap_or_default(),
        ],
        total,
    )
}

/// Pages of rows, oldest first, up to the entry `through_seq`.
async fn pages(
    caller: Caller,
    party: Party,
    scope: Scope,
    through_seq: i64,
) -> Result<impl Stream<Item = Result<Vec<(Row, Total)>>>> {
    let span = caller.report(caller.database().span(&scope)).await?;
    caller.database().check_not_moved_out(span).await?;
    let last_seq = span.last_seq.min(through_seq);
    Ok(stream::try_unfold((caller, scope, span.first_seq), move |(caller, scope, first_seq)| async move {
        let span = Span { first_seq, last_seq };
        let page = caller.report(caller.database().entries(&scope, span, Order::OldestFirst, ROWS_PER_PAGE)).await?;
        caller.database().check_not_moved_out(span).await?;
        let rows = page.iter().map(|archived| row(&caller, party, &archived.entry)).collect();
        Ok(page.last().map(|last| (rows, (caller, scope, last.seq + 1))))
    }))
}

fn json_line(row: &Row) -> Vec<u8> {
    struct Named<'a>(&'a Row);
    impl Serialize for Named<'_> {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let columns = if self.0[USAGE].is_empty() { &COLUMNS[..USAGE] } else { &COLUMNS };
            serializer.collect_map(columns.iter().zip(self.0))
        }
    }
    let mut line = json_bytes(&Named(row));
    line.push(b'\n');
    line
}

fn csv_lines<'a>(rows: impl Iterator<Item = &'a Row>) -> Result<Vec<u8>> {
    let mut lines = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    for row in rows {
        let guarded = |(column, cell): (usize, &String)| {
            if column < FIRST_AMOUNT && cell.starts_with(FORMULA_STARTS) { format!("'{cell}") } else { cell.clone() }
        };
        lines.write_record(row.iter().enumerate().map(guarded)).map_err(Error::internal)?;
    }
    lines.into_inner().map_err(Error::internal)
}

/// The export, a page at a time, however long it is.
pub async fn export(
    caller: &AsMemberOrOperator<Money>,
    query: StatementQuery,
) -> Result<(Format, impl Stream<Item = Result<Bytes>> + use<>)> {
    let (party, scope) = query.scope(caller).await?;
    let format = query.format.unwrap_or_default();
    caller.books().flush().await?;
    let header = (format == Format::Csv).then(|| csv_lines([COLUMNS.map(str::to_owned)].iter()).map(Bytes::from));
    let rows = pages(Caller::clone(caller), party, scope, query.through_seq.unwrap_or(i64::MAX)).await?.and_then(
        move |page| async move {
            let rows = page.iter().map(|(row, _)| row);
            Ok(Bytes::from(if format == Format::Csv {
                csv_lines(rows)?
            } else {
                rows.map(json_line).collect::<Vec<_>>().concat()
            }))
        },
    );
    Ok((format, futures_util::StreamExt::chain(stream::iter(header), rows)))
}

/// The figures are summed from the very rows that are hashed, so the two cannot differ.
pub async fn signed(caller: &AsMemberOrOperator<Money>, query: StatementQuery) -> Result<SignedStatement> {
    let (party, scope) = query.scope(caller).await?;
    caller.books().flush().await?;
    if query.through_seq.is_some() || query.group_by.is_some() {
        return Err(Error::invalid(
            "A signed statement covers its whole period, so it takes no `throughSeq` and no `groupBy`.",
        ));
    }
    let through_seq = caller.report(caller.database().span(&scope)).await?.last_seq;
    let mut figures = Figures::default();
    let mut hash = Digest::hasher();
    let mut rows = 0;
    let mut pages = std::pin::pin!(pages(Caller::clone(caller), party, scope.clone(), through_seq).await?);
    while let Some(page) = pages.try_next().await? {
        for (row, total) in page {
            hash.update(&json_line(&row));
            figures.add(party, &total);
            rows += 1;
        }
    }
    let statement = statements::assemble(caller, party, &scope, figures, Vec::new()).await?;
    let unsigned = SignedStatement {
        statement,
        issuer: caller.identity().url().into(),
        signed_at: rfc3339(caller.now_ms()),
        rows,
        rows_hash: Digest::from(hash).hex(),
        through_seq,
        signature: String::new(),
    };
    Ok(SignedStatement {
        signature: caller.identity().issuer.keyring.sign(&canonical_json(&json_value(&unsigned))),
        ..unsigned
    })
}
