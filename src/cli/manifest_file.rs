//! Reads a manifest file, and fills in its `${VARIABLE}`s from the environment.

use super::input::variable;
use crate::catalog::Manifest;
use crate::document;
use crate::error::{Error, Result};

/// Parses a manifest, and leaves its variables as they are. An API description given by mistake gets its own advice.
pub fn parse(bytes: &[u8]) -> Result<Manifest> {
    Manifest::parse(bytes, None).map_err(|error| {
        let tree = document::text(bytes).and_then(document::parse::<document::Tree>);
        let is_description = tree.is_ok_and(|document::Tree(root)| root.get("paths").is_some());
        if is_description {
            Error::invalid("This is an API description, not a manifest. Add `--name` and `--price` to publish it.")
        } else {
            error
        }
    })
}

/// Parses a manifest, fills in its variables, and checks it again with their values in place.
pub fn load(bytes: &[u8]) -> Result<Manifest> {
    let manifest = fill_variables(parse(bytes)?)?;
    manifest.check()?;
    Ok(manifest)
}

/// Fills in `${NAME}` in `auth`, `url` and `headers`. This happens after parsing, so a variable's value is always plain
/// text and cannot add fields to the manifest.
pub fn fill_variables(mut manifest: Manifest) -> Result<Manifest> {
    let auth = manifest
        .auth
        .iter_mut()
        .flat_map(|auth| [&mut auth.secret, &mut auth.bearer, &mut auth.username, &mut auth.password])
        .flatten();
    let tool_urls = manifest.tools.iter_mut().filter_map(|tool| tool.url.as_mut());
    for text in auth.chain([&mut manifest.url]).chain(tool_urls).chain(manifest.headers.values_mut()) {
        *text = with_variables_filled(text.as_str())?;
    }
    Ok(manifest)
}

fn with_variables_filled(text: &str) -> Result<String> {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, opened)) = rest.split_once("${")
        && let Some((name, after)) = opened.split_once('}')
    {
        let Some(value) = variable(name).filter(|_| !is_stallage_key(name)) else {
            return Err(Error::invalid(format!(
                "The manifest needs ${{{name}}}, which is not set. Export it, or, if the API needs no credential, add `--no-auth`."
            )));
        };
        filled.push_str(before);
        filled.push_str(&value);
        rest = after;
    }
    filled.push_str(rest);
    Ok(filled)
}

/// These variables are never filled in: a manifest from someone else could send this machine's own keys to its URL.
fn is_stallage_key(name: &str) -> bool {
    matches!(name, "STALLAGE_API_KEY" | "STALLAGE_ADMIN_KEY" | "STALLAGE_PAY_TOKEN" | "STALLAGE_SECRET")
        || name.contains("WALLET_KEY")
}
