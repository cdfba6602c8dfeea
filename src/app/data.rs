//! Opening the two stores that the settings name, and the data folder in which the embedded ones live.

use std::path::Path;

use crate::config::Settings;
use crate::database::{Database, IfOlder};
use crate::error::{Error, Result};
use crate::store::{Embedded, RedisAddress, Store};

/// Marks a data folder whose books live on elsewhere, so that two hubs never pay out the same money.
pub const MOVED_FILE: &str = "MOVED";

/// Makes the data folder, readable only by its owner.
pub fn make_folder(folder: &Path) -> Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).map_err(|cause| {
        Error::invalid(format!(
            "Cannot make the data folder {}: {cause}. Choose another with `--data-dir`.",
            folder.display()
        ))
    })
}

pub fn open_store(settings: &Settings) -> Result<Store> {
    if let Some(url) = &settings.redis_url {
        return Ok(Store::redis(RedisAddress::new(url.expose(), settings)?));
    }
    let folder = settings.data_folder();
    make_folder(&folder)?;
    Ok(Store::Embedded(Embedded::open(&folder)?.into()))
}

pub async fn open_database(settings: &Settings, if_older: IfOlder) -> Result<Database> {
    if let Some(url) = &settings.database_url {
        return Database::postgres(url.expose(), if_older).await;
    }
    let folder = settings.data_folder();
    if folder.join(MOVED_FILE).exists() {
        return Err(Error::invalid(format!(
            "The books in {} were moved to another database. Use that one; or, if it is gone, delete the file {MOVED_FILE} \
             there.",
            folder.display()
        )));
    }
    make_folder(&folder)?;
    Database::embedded(&folder, if_older).await
}
