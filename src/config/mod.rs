//! Settings: defaults, then a TOML file, then the environment, then flags.

mod settings;
mod value;

use std::collections::BTreeMap;
use std::path::Path;

pub use settings::{SETTINGS, Settings};
pub use value::{LogFormat, Secret, Signup};

use crate::error::{Error, Result, suggestion};

const PREFIX: &str = "STALLAGE_";
/// `STALLAGE_` variables that are not settings, and are not refused as unknown ones. The CLI reads them, and often
/// shares a shell with a hub.
const CLIENT_VARIABLES: [&str; 5] = ["url", "api_key", "pay_token", "wallet_key", "config"];

/// A setting as it was written, and where.
struct Written {
    text: String,
    source: String,
}

#[derive(Default)]
pub struct Sources(BTreeMap<String, Written>);

impl Sources {
    pub fn file(&mut self, path: &Path) -> Result<()> {
        let unreadable =
            |cause: String| Error::invalid(format!("Cannot read settings from {}: {cause}", path.display()));
        let text = std::fs::read_to_string(path).map_err(|cause| unreadable(cause.to_string()))?;
        // The parser's full error quotes the line, which may hold a secret, so only its message and line number are
        // used.
        let table: toml::Table = toml::from_str(&text).map_err(|cause| {
            let line = text[..cause.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            unreadable(format!("line {line}: {}", cause.message()))
        })?;
        for (name, value) in table {
            let source = format!("`{name}` in {}", path.display());
            self.insert(&name.replace('-', "_"), toml_text(&value), source, str::to_owned)?;
        }
        Ok(())
    }

    pub fn environment(&mut self, variables: impl Iterator<Item = (String, String)>) -> Result<()> {
        for (variable, text) in variables {
            let Some(name) = variable.strip_prefix(PREFIX).map(str::to_lowercase) else { continue };
            if !CLIENT_VARIABLES.contains(&name.as_str()) && !is_kubernetes_link(&name) {
                self.insert(&name, text, format!("`{variable}`"), |name| format!("{PREFIX}{}", name.to_uppercase()))?;
            }
        }
        Ok(())
    }

    pub fn set(&mut self, name: &str, text: impl Into<String>) {
        self.0.insert(name.into(), Written { text: text.into(), source: format!("`--{}`", name.replace('_', "-")) });
    }

    /// Refuses an unknown name, and ignores a blank value. `spell` writes a setting's name as this source would, for
    /// the suggestion in the error.
    fn insert(&mut self, name: &str, text: String, source: String, spell: fn(&str) -> String) -> Result<()> {
        let name = name.to_lowercase();
        if !SETTINGS.iter().any(|setting| setting.name == name) {
            let known: Vec<_> = SETTINGS.iter().map(|setting| spell(setting.name)).collect();
            let hint = suggestion(&spell(&name), known.iter().map(String::as_str));
            return Err(Error::invalid(format!("{source} is not a setting.{hint} `stallage settings` lists them.")));
        }
        if !text.trim().is_empty() {
            self.0.insert(name, Written { text, source });
        }
        Ok(())
    }

    fn parse<T: value::FromSetting>(&self, name: &str, default: &str) -> Result<T> {
        let (text, source) = self.0.get(name).map_or((default, name), |written| (written.text.trim(), &written.source));
        T::from_setting(text).map_err(|cause| Error::invalid(format!("{source} is wrong: {cause}.")))
    }
}

fn toml_text(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Array(items) => items.iter().map(toml_text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// Kubernetes adds `STALLAGE_PORT`, `STALLAGE_SERVICE_HOST` and the like for a Service named `stallage`.
fn is_kubernetes_link(name: &str) -> bool {
    name.ends_with("service_host") || name.split('_').any(|word| word == "port")
}
