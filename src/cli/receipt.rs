//! `stallage receipt verify`: offline, against a key that was saved beforehand.

use std::path::PathBuf;

use clap::Subcommand;
use serde_json::Value;

use super::input::read_input;
use super::output::{self, Output};
use crate::auth::keyring::{public_keys_in, verify};
use crate::digest::Digest;
use crate::document;
use crate::error::{Code, Error, Result};
use crate::money::Amount;
use crate::operations::export;
use crate::x402::{from_header, meta};

#[derive(Subcommand)]
pub enum Receipt {
    /// Check a receipt's or a statement's signature
    Verify {
        /// A tool result, a settlement response, its header value, a JWS or a signed statement; - for standard input
        file: PathBuf,
        /// The hub's saved JWKS, DID document or JWK
        #[arg(long, alias = "jwks", value_name = "FILE")]
        key: PathBuf,
        /// For a statement: its exported rows
        #[arg(long, value_name = "FILE")]
        export: Option<PathBuf>,
    },
}

pub fn run(Receipt::Verify { file, key, export }: Receipt, output: Output) -> Result<()> {
    let keys = public_keys_in(&document::parse(document::text(&read_input(&key)?)?)?);
    if keys.is_empty() {
        return Err(Error::invalid(format!(
            "{} holds no Ed25519 key. Save the hub's /.well-known/jwks.json.",
            key.display()
        )));
    }
    let bytes = read_input(&file)?;
    let text = document::text(&bytes)?.trim();
    let given =
        serde_json::from_str(text).ok().or_else(|| from_header(text.as_bytes())).unwrap_or_else(|| Value::from(text));
    // The signature may be wrapped: in a JSON-RPC answer, in a tool result, and in a settlement response.
    let outer = [&given["result"], &given].into_iter().find(|value| !value.is_null()).unwrap_or(&given);
    let signed = [&outer["_meta"][meta::SETTLEMENT], &outer["settlement"], outer]
        .into_iter()
        .find(|value| !value.is_null())
        .unwrap_or(outer);
    let jws = [&signed["extensions"]["offer-receipt"]["info"]["receipt"]["signature"], &signed["signature"], signed]
        .into_iter()
        .find_map(Value::as_str);
    let jws = jws.ok_or_else(|| {
        Error::invalid("The file holds no signature. Give the settlement response, not the short `x402Receipt`.")
    })?;
    let invalid = |error: Error| Error::new(Code::PaymentInvalid, error.message);
    let mut payload = verify(jws, &keys).map_err(invalid)?;
    if payload.get("transaction").or(payload.get("rowsHash")).is_none() {
        return Err(invalid(Error::invalid("The hub signed this, but it is neither a receipt nor a statement.")));
    }
    if payload.get("rowsHash").is_some() && signed.is_object() {
        let mut readable = signed.clone();
        if let Some(fields) = readable.as_object_mut() {
            fields.remove("signature");
        }
        if readable != payload {
            return Err(invalid(Error::invalid("The signature is valid, but the statement beside it was changed.")));
        }
    }
    check_response(&payload, outer).map_err(invalid)?;
    check_unsigned_copies(&payload, signed, outer.get("structuredContent").unwrap_or(outer)).map_err(invalid)?;
    match (export, payload.get("rowsHash")) {
        (Some(path), Some(_)) => {
            let rows = std::fs::File::open(&path)
                .map_err(|cause| Error::invalid(format!("Cannot read {}: {cause}.", path.display())))?;
            payload["rowsChecked"] = export::verify(&payload, std::io::BufReader::new(rows)).map_err(invalid)?.into();
        }
        (Some(_), None) => {
            return Err(Error::invalid("`--export` goes with a signed statement, and this is a receipt."));
        }
        (None, Some(_)) => output::note("The rows were not checked: add `--export FILE` for that."),
        (None, None) => {}
    }
    payload["valid"] = true.into();
    output.show(&payload, &[]);
    Ok(())
}

/// People read the unsigned fields beside a signature, so each must agree with the signed `payload`.
fn check_unsigned_copies(payload: &Value, beside: &Value, result: &Value) -> Result<()> {
    let changed = |name: &str| Error::invalid(format!("The signature is valid, but `{name}` beside it was changed."));
    for (name, signed) in payload.as_object().into_iter().flatten() {
        if beside.get(name).is_some_and(|copy| copy != signed) {
            return Err(changed(name.as_str()));
        }
    }
    if let Some(shown) = result["amountUsdc"].as_str() {
        let signed = payload["amount"].as_str().and_then(Amount::from_atomic);
        if shown.parse::<Amount>().ok() != signed {
            return Err(changed("amountUsdc"));
        }
    }
    Ok(())
}

/// A `response` that comes with its receipt must be the one that was paid for. Files beside it are not checked here.
fn check_response(payload: &Value, result: &Value) -> Result<()> {
    let has_files =
        result["content"].as_array().is_some_and(|content| content.iter().any(|block| block["type"] != "text"));
    let Some(response) = result.get("structuredContent").unwrap_or(result).get("response").filter(|_| !has_files)
    else {
        return Ok(());
    };
    let as_text = (response.is_string() || response.is_null())
        .then(|| Digest::of(response.as_str().unwrap_or_default().as_bytes()));
    let is_signed =
        as_text.into_iter().chain([Digest::of_json(response)]).any(|hash| payload["replyHash"] == hash.hex());
    if !is_signed {
        return Err(Error::invalid("The signature is valid, but `response` is not the reply that it covers."));
    }
    Ok(())
}
