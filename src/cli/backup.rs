//! `stallage backup` and `stallage restore`. The database is all that is needed: the ledger store is rebuilt from it.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use clap::Args;
use serde_json::json;

use super::flags::SettingFlags;
use super::output::Output;
use super::progress;
use crate::actors::hub::{ADMIN_KEY_FILE, MOVED_FILE, SECRET_FILE, make_folder, open_database};
use crate::database::{self, Database};
use crate::error::{Error, Result};
use crate::store::{EMBEDDED_FILE_NAME, Embedded, Store};

#[derive(Args)]
#[command(after_help = "The hub's database is the one in the settings, as for `serve`.")]
pub struct BackupArguments {
    /// The backup's folder
    folder: PathBuf,
    #[command(flatten)]
    flags: SettingFlags,
}

pub async fn backup(BackupArguments { folder, flags }: BackupArguments, output: Output) -> Result<()> {
    let settings = flags.load([])?;
    if settings.database_url.is_none() {
        check_has_database(&settings.data_folder())?;
    }
    let source = holding_a_hub(open_database(&settings).await?).await?;
    make_folder(&folder)?;
    let generated = [(SECRET_FILE, &settings.secret), (ADMIN_KEY_FILE, &settings.admin_key)]
        .into_iter()
        .filter(|(_, set)| set.is_none());
    let secrets: Vec<_> = generated.map(|(name, _)| name).collect();
    copy((source, &settings.data_folder()), (Database::embedded(&folder).await?, &folder), &secrets, output).await
}

pub async fn restore(BackupArguments { folder, flags }: BackupArguments, output: Output) -> Result<()> {
    let settings = flags.load([])?;
    check_has_database(&folder)?;
    let source = holding_a_hub(Database::embedded(&folder).await?).await?;
    // A data folder must be at rest, or its last charges would be left behind in its ledger store.
    if folder.join(EMBEDDED_FILE_NAME).exists()
        && Store::Embedded(Embedded::open(&folder)?.into()).head().await?.seq > source.cursor().await?.seq
    {
        return Err(Error::invalid(
            "That hub did not shut down cleanly. Start and stop it once, so that its last entries are archived.",
        ));
    }
    copy(
        (source, &folder),
        (open_database(&settings).await?, &settings.data_folder()),
        &[SECRET_FILE, ADMIN_KEY_FILE],
        output,
    )
    .await?;
    if folder.join(EMBEDDED_FILE_NAME).exists() {
        std::fs::write(
            folder.join(MOVED_FILE),
            "This hub's books were copied to another database by `stallage restore`.\n",
        )
        .map_err(Error::internal)?;
    }
    Ok(())
}

/// Opening a database makes it, so this comes first.
fn check_has_database(folder: &Path) -> Result<()> {
    let missing = format!("{} is not a backup or a data folder: it has no {}.", folder.display(), database::FILE_NAME);
    folder.join(database::FILE_NAME).exists().then_some(()).ok_or(Error::invalid(missing))
}

async fn holding_a_hub(source: Database) -> Result<Database> {
    let empty = "The source database holds no hub. Give the same settings as for `stallage serve`.";
    source.meta("hub_id").await?.map(|_| source).ok_or(Error::invalid(empty))
}

async fn copy(
    (source, from): (Database, &Path),
    (target, to): (Database, &Path),
    secret_files: &[&str],
    output: Output,
) -> Result<()> {
    let rows = AtomicU64::new(0);
    progress::counting("Copying", (&rows, "rows"), source.copy_into(&target, &rows)).await?;
    let entries = target.cursor().await?.seq;
    target.close().await;
    let mut secrets = Vec::new();
    for name in secret_files.iter().filter(|name| from.join(name).exists() && !to.join(name).exists()) {
        make_folder(to)?;
        std::fs::copy(from.join(name), to.join(name))
            .map_err(|cause| Error::invalid(format!("Cannot copy `{name}` to {}: {cause}.", to.display())))?;
        secrets.push(to.join(name));
    }
    output.show(&json!({ "rows": rows.into_inner(), "journalEntries": entries, "secretsCopied": secrets }), &[]);
    Ok(())
}
