//! This replica's copy of the catalog and of providers' fees, and how it is kept in step with the books.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::Books;
use crate::catalog::{Catalog, Listing, Revision, pause};
use crate::clock::day_number;
use crate::database::Filter;
use crate::database::tables::AccountRecord;
use crate::error::{Error, Result};
use crate::identity::Identity;
use crate::ids::{Account, RevisionId, ServiceId};
use crate::ledger::command::Command;
use crate::ledger::entry::Change;
use crate::ledger::keys;

/// A success rate covers this many days.
const MEASURED_DAYS: i64 = 7;

pub struct Listings {
    /// It may be a moment behind. A hold checks the revision, so that buys nothing at an old price.
    pub catalog: Catalog,
    books: Arc<Books>,
    identity: Arc<Identity>,
    hub_fee_bps: u32,
    /// For the providers whose fee differs from the hub's.
    own_fees_bps: RwLock<HashMap<Account, u32>>,
}

impl Listings {
    pub fn new(books: Arc<Books>, identity: Arc<Identity>, hub_fee_bps: u32) -> Self {
        Self { catalog: Catalog::default(), books, identity, hub_fee_bps, own_fees_bps: RwLock::default() }
    }

    pub fn now_ms(&self) -> i64 {
        self.books.now_ms()
    }

    pub fn fee_bps(&self, provider: &Account) -> u32 {
        self.own_fees_bps.read().get(provider).copied().unwrap_or(self.hub_fee_bps)
    }

    /// Other replicas learn of it with their next [`Self::refresh`].
    pub fn set_fee_bps(&self, provider: Account, fee_bps: u32) {
        self.own_fees_bps.write().insert(provider, fee_bps);
    }

    /// The service as the store has it now.
    pub async fn current(&self, id: &ServiceId) -> Result<Option<Arc<Listing>>> {
        let mut ahead_of_store = None;
        loop {
            let Some(stored) = self.books.store.get(keys::service_revision(id)).await? else { return Ok(None) };
            let revision = RevisionId::from(&*String::from_utf8_lossy(&stored));
            let listing = self.load(id, &revision, ahead_of_store.as_ref()).await?;
            // This replica may know a later revision than the one it just read. If a second read still does not show that
            // one, a recovery has lost it, and the store's replaces it.
            if listing.revision.id == revision || ahead_of_store.replace(listing.revision.id.clone()).is_some() {
                return Ok(Some(listing));
            }
        }
    }

    async fn load(&self, service: &ServiceId, id: &RevisionId, lost: Option<&RevisionId>) -> Result<Arc<Listing>> {
        let stored_id = pause::stored_id(id);
        let stored = match self.catalog.get(service) {
            Some(known) if known.revision.id == *id => return Ok(known),
            Some(known) if stored_id != *id && pause::stored_id(&known.revision.id) == stored_id => {
                known.revision.clone()
            }
            _ => {
                let missing = || Error::internal(format_args!("revision {id} of {service} is not in the database"));
                self.books.database.revision(&stored_id).await?.ok_or_else(missing)?
            }
        };
        Ok(self.catalog.insert(Listing::new(stored.as_of(id), &self.identity.vault)?, lost))
    }

    /// Puts `next` in the place of `current`, unless someone else has replaced that first.
    pub async fn replace(&self, current: Option<&Listing>, next: Revision, change: Change) -> Result<Arc<Listing>> {
        let listing = Listing::new(next, &self.identity.vault)?;
        let next = &listing.revision;
        let from = current.map(|listing| &listing.revision);
        let from_id = from.map(|from| &from.id);
        let command = Command::revise_service(next.service.clone(), from_id, next.id.clone(), self.now_ms()).by(change);
        if pause::stored_id(&next.id) == next.id {
            self.books.database.save_revision(next).await?;
            self.books.commit(&command).await?;
        } else if from
            .is_some_and(|from| next.paused >= from.paused && next.paused_by_operator >= from.paused_by_operator)
        {
            self.books.commit_stop(&command).await?;
        } else {
            self.books.commit(&command).await?;
        }
        Ok(self.catalog.insert(listing, None))
    }

    /// Loads the services that changed after the journal entry `seen_seq`, which it advances, and all fees.
    pub async fn refresh(&self, seen_seq: &mut i64) -> Result<()> {
        let database = &self.books.database;
        for changed in database.services_changed_after(*seen_seq).await? {
            self.load(&changed.service, &changed.revision, None).await?;
            *seen_seq = changed.seq;
        }
        let accounts = database.all(&Filter::<AccountRecord>::with_own_fee()).await?;
        *self.own_fees_bps.write() =
            accounts.into_iter().filter_map(|account| Some((account.id, account.fee_bps?))).collect();
        Ok(())
    }

    /// Adds this replica's latest calls of a service to the database's counts.
    pub async fn save_counts(&self, listing: &Listing) -> Result<()> {
        if !listing.stats.has_unsaved() {
            return Ok(());
        }
        self.books.database.add_counts(listing.id(), day_number(self.now_ms()), listing.stats.take_unsaved()).await
    }

    pub async fn save_all_counts(&self) -> Result<()> {
        for listing in self.catalog.browse(0, usize::MAX, |listing| listing.stats.has_unsaved()) {
            self.save_counts(&listing).await?;
        }
        Ok(())
    }

    /// Saves this replica's counts, and loads those of all replicas.
    pub async fn share_counts(&self) -> Result<()> {
        self.save_all_counts().await?;
        let first_day = day_number(self.now_ms()) + 1 - MEASURED_DAYS;
        for (service, counts) in self.books.database.counts_by_service(first_day).await? {
            if let Some(listing) = self.catalog.get(&service) {
                listing.stats.set_shared(counts);
            }
        }
        Ok(())
    }
}
