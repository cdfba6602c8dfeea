//! The flags that say where a hub's settings are, shared by every command that reads them.

use std::path::PathBuf;

use clap::Args;

use super::input::variable;
use crate::config::{Settings, Sources};
use crate::error::Result;

#[derive(Args, Default)]
pub struct SettingFlags {
    /// A TOML file of settings
    #[arg(long, env = "STALLAGE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder for embedded stores and generated secrets
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<String>,
}

impl SettingFlags {
    /// For a command that has no such flags, so that only `STALLAGE_CONFIG` can name the file.
    pub fn of_environment() -> Self {
        Self { config: variable("STALLAGE_CONFIG").map(Into::into), data_dir: None }
    }

    /// Reads the file, then the environment, then the flags. Each overrides the one before it. `more_flags` are the
    /// command's own, each under the name of its setting.
    pub fn load(self, more_flags: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Result<Settings> {
        let mut sources = Sources::default();
        if let Some(path) = &self.config {
            sources.file(path)?;
        }
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        sources.environment(variables)?;
        for (name, value) in more_flags.into_iter().chain([("data_dir", self.data_dir)]) {
            if let Some(value) = value {
                sources.set(name, value);
            }
        }
        Settings::load(&sources)
    }
}
