//! `stallage backup` and `stallage restore`. A backup is a copy of the database, together with the newest journal
//! entries from the ledger store. The store itself is rebuilt from it.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use clap::Args;
use serde_json::json;

use super::flags::SettingFlags;
use super::output::Output;
use super::progress;
use crate::app::{ADMIN_KEY_FILE, MOVED_FILE, SECRET_FILE, make_folder, open_database, open_store};
use crate::books::backup::{self, JournalTail};
use crate::clock;
use crate::config::Settings;
use crate::database::meta::Meta;
use crate::database::sqlite::FILE_NAME as DATABASE_FILE_NAME;
use crate::database::{Database, IfOlder};
use crate::error::{Code, Error, Result};
use crate::store::{EMBEDDED_FILE_NAME, Embedded};

#[derive(Args)]
#[command(after_help = "The hub's stores are the ones in the settings, as for `serve`.")]
pub struct BackupArguments {
    /// The backup's folder
    folder: PathBuf,
    #[command(flatten)]
    flags: SettingFlags,
}

/// One copy, from a database and the folder of its secrets to another pair.
struct Copy<'a> {
    source: Database,
    source_folder: &'a Path,
    target: Database,
    target_folder: &'a Path,
    rows: AtomicU64,
}

pub async fn backup(BackupArguments { folder, flags }: BackupArguments, output: Output) -> Result<()> {
    let settings = flags.load([])?;
    let data_folder = settings.data_folder();
    if settings.database_url.is_none() {
        check_has_database(&data_folder)?;
    }
    let source = holding_a_hub(open_database(&settings, IfOlder::Refuse).await?).await?;
    let moment_ms = clock::now_ms();
    let tail = journal_tail(&settings).await?;
    make_folder(&folder)?;
    let copy =
        Copy::make(source, &data_folder, Database::embedded(&folder, IfOlder::Migrate).await?, &folder, &tail).await?;
    backup::mark_as_restored(&copy.target, Some(moment_ms)).await?;
    let secrets = [(SECRET_FILE, &settings.secret), (ADMIN_KEY_FILE, &settings.admin_key)];
    let generated: Vec<_> = secrets.into_iter().filter(|(_, set)| set.is_none()).map(|(name, _)| name).collect();
    output.show(&copy.finish(&generated).await?, &[]);
    Ok(())
}

async fn journal_tail(settings: &Settings) -> Result<JournalTail> {
    let folder = settings.data_folder();
    match settings.redis_url {
        Some(_) => JournalTail::in_store(&open_store(settings)?).await,
        None if folder.join(EMBEDDED_FILE_NAME).exists() => JournalTail::in_folder(&folder),
        None => Ok(JournalTail::default()),
    }
}

/// From a backup, the hub starts stopped. A stopped hub's own data folder lacks nothing, so it is simply moved.
pub async fn restore(BackupArguments { folder, flags }: BackupArguments, output: Output) -> Result<()> {
    let settings = flags.load([])?;
    let data_folder = settings.data_folder();
    check_has_database(&folder)?;
    // Opening the ledger store fails while a hub is running on it.
    let ledger = folder.join(EMBEDDED_FILE_NAME).exists().then(|| Embedded::open(&folder)).transpose()?;
    let tail = if ledger.is_some() { JournalTail::in_folder(&folder)? } else { JournalTail::default() };
    let scratch = tempfile::tempdir().map_err(Error::internal)?;
    let source = holding_a_hub(open_unchanged(&folder, scratch.path()).await?).await?;
    let copy =
        Copy::make(source, &folder, open_database(&settings, IfOlder::Migrate).await?, &data_folder, &tail).await?;
    let restored_to_ms = match ledger.filter(|_| !folder.join(MOVED_FILE).exists()) {
        Some(ledger) => {
            backup::carry_over(ledger, &copy.target).await?;
            let note = "This hub's books were copied to another database by `stallage restore`.\n";
            std::fs::write(folder.join(MOVED_FILE), note).map_err(Error::internal)?;
            None
        }
        None => Some(backup::mark_as_restored(&copy.target, None).await?),
    };
    let mut report = copy.finish(&[SECRET_FILE, ADMIN_KEY_FILE]).await?;
    report["stopped"] = restored_to_ms.is_some().into();
    if let Some(moment_ms) = restored_to_ms {
        report["restoredTo"] = clock::rfc3339(moment_ms).into();
        report["next"] =
            "The hub will start stopped. Redo the revocations and payouts that were made after that moment, \
                          then run `stallage hub resume`."
                .into();
    }
    output.show(&report, &[]);
    Ok(())
}

/// A backup from an earlier version is migrated as a copy in `scratch`, so that it still serves that version too.
async fn open_unchanged(folder: &Path, scratch: &Path) -> Result<Database> {
    match Database::embedded(folder, IfOlder::Refuse).await {
        Err(older) if older.code == Code::Conflict => {}
        opened => return opened,
    }
    let failed = |cause| Error::invalid(format!("Cannot copy the database to {}: {cause}.", scratch.display()));
    let original = rusqlite::Connection::open(folder.join(DATABASE_FILE_NAME)).map_err(failed)?;
    original.backup(rusqlite::MAIN_DB, scratch.join(DATABASE_FILE_NAME), None::<fn(_)>).map_err(failed)?;
    Database::embedded(scratch, IfOlder::Migrate).await
}

/// Opening a database makes it, so this comes first.
fn check_has_database(folder: &Path) -> Result<()> {
    if !folder.join(DATABASE_FILE_NAME).exists() {
        return Err(Error::invalid(format!(
            "{} is not a backup or a data folder: it has no {DATABASE_FILE_NAME}.",
            folder.display()
        )));
    }
    Ok(())
}

async fn holding_a_hub(source: Database) -> Result<Database> {
    match source.meta(Meta::HubId).await? {
        Some(_) => Ok(source),
        None => {
            Err(Error::invalid("The source database holds no hub. Give the same settings as for `stallage serve`."))
        }
    }
}

impl<'a> Copy<'a> {
    async fn make(
        source: Database,
        source_folder: &'a Path,
        target: Database,
        target_folder: &'a Path,
        tail: &JournalTail,
    ) -> Result<Self> {
        let copy = Self { source, source_folder, target, target_folder, rows: AtomicU64::new(0) };
        progress::counting("Copying", (&copy.rows, "rows"), copy.source.copy_into(&copy.target, &copy.rows)).await?;
        tail.add_to(&copy.target).await?;
        Ok(copy)
    }

    /// Copies those of the secret files that the target lacks, and gives a report.
    async fn finish(self, secret_files: &[&str]) -> Result<serde_json::Value> {
        let entries = backup::entries_in_copy(&self.target).await?;
        self.target.close().await;
        let mut copied = Vec::new();
        for name in secret_files {
            let from = self.source_folder.join(name);
            let to = self.target_folder.join(name);
            if from.exists() && !to.exists() {
                make_folder(self.target_folder)?;
                let failed = |cause| {
                    Error::invalid(format!("Cannot copy `{name}` to {}: {cause}.", self.target_folder.display()))
                };
                std::fs::copy(from, &to).map_err(failed)?;
                copied.push(to);
            }
        }
        Ok(json!({ "rows": self.rows.into_inner(), "journalEntries": entries, "secretsCopied": copied }))
    }
}
