//! What commands read beside their flags: environment variables, files and standard input.

use std::io::Read;
use std::path::Path;

use serde_json::Value;

use crate::document::{self, DOCUMENT_MAX_BYTES};
use crate::error::{Error, Result};

/// An environment variable, trimmed. One that is blank counts as not set.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A file's bytes, or standard input's for `-`, up to the size limit for documents.
pub fn read_input(path: &Path) -> Result<Vec<u8>> {
    let unreadable = |cause: std::io::Error| Error::invalid(format!("Cannot read {}: {cause}.", path.display()));
    let source: Box<dyn Read> = if path.as_os_str() == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).map_err(unreadable)?)
    };
    let mut bytes = Vec::new();
    source.take(DOCUMENT_MAX_BYTES as u64).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

/// A tool's arguments: the JSON object in `text`, the one on standard input for `-`, or `{}` if none was given.
pub fn json_arguments(text: Option<String>) -> Result<Value> {
    let bytes = match text {
        Some(dash) if dash == "-" => read_input(dash.as_ref())?,
        text => text.unwrap_or_else(|| "{}".into()).into_bytes(),
    };
    let arguments: Value = serde_json::from_str(document::text(&bytes)?)
        .map_err(|cause| Error::invalid(format!("The arguments are not JSON: {cause}.")))?;
    if !arguments.is_object() {
        return Err(Error::invalid("The arguments must be a JSON object, such as '{\"city\":\"Oslo\"}'."));
    }
    Ok(arguments)
}

pub fn name_and_value(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or_else(|| "write it as name=value".into())
}
