//! What is for sale: manifests, prices, how arguments become requests, and search. No I/O.

mod branching;
mod checker;
pub mod credential;
pub mod diff;
pub mod error_rule;
pub mod import;
pub mod listing;
pub mod manifest;
pub mod media;
pub mod meter;
pub mod model;
pub mod pause;
pub mod pricing;
pub mod reading;
pub mod request;
pub mod revision;
pub mod route;
pub mod schema;
mod search;
mod shape;
pub mod style;
pub mod terms;
mod words;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

pub use self::listing::Listing;
pub use self::manifest::Manifest;
pub use self::revision::Revision;
use self::search::Index;
pub use self::search::TOOLS_SHOWN;
use crate::ids::{Account, RevisionId, ServiceId};

/// One replica's copy of every published service.
#[derive(Default)]
pub struct Catalog {
    listings: RwLock<BTreeMap<ServiceId, Arc<Listing>>>,
    /// The search index has its own lock, so that a call, which reads only `listings`, never waits for indexing.
    index: RwLock<Index>,
}

/// A service that a search found, with the indexes of its best tools.
pub struct Found {
    pub listing: Arc<Listing>,
    pub tools: Vec<usize>,
}

impl Catalog {
    pub fn get(&self, id: &str) -> Option<Arc<Listing>> {
        self.listings.read().get(id).cloned()
    }

    /// Adds a listing, and returns the one that the catalog now has. A known revision that is the same or later is
    /// kept, unless it is `lost`: the id of a revision that the store lost in a rollback.
    pub fn insert(&self, mut listing: Listing, lost: Option<&RevisionId>) -> Arc<Listing> {
        let mut index = self.index.write();
        if let Some(known) = self.get(&listing.revision.service) {
            if known.revision.number >= listing.revision.number && Some(&known.revision.id) != lost {
                return known;
            }
            listing.stats = known.stats.clone();
        }
        let listing = Arc::new(listing);
        self.listings.write().insert(listing.revision.service.clone(), listing.clone());
        index.replace(&listing);
        listing
    }

    /// Up to `limit` listings that pass `wanted`, in order of id, after skipping `skip` of them.
    pub fn browse(&self, skip: usize, limit: usize, wanted: impl Fn(&Listing) -> bool) -> Vec<Arc<Listing>> {
        self.listings.read().values().filter(|listing| wanted(listing)).skip(skip).take(limit).cloned().collect()
    }

    pub fn owned_by(&self, account: &Account) -> Vec<Arc<Listing>> {
        self.ever_owned_by(account).into_iter().filter(|listing| !listing.revision.deleted).collect()
    }

    /// An account's services, including deleted ones, which are kept so that their last prices are remembered.
    pub fn ever_owned_by(&self, account: &Account) -> Vec<Arc<Listing>> {
        let prefix = ServiceId::new(account, "");
        let listings = self.listings.read();
        let owned = listings.range(prefix.clone()..).take_while(|(id, _)| id.starts_with(&*prefix));
        owned.map(|(_, listing)| listing.clone()).collect()
    }

    pub fn search(&self, query: &str, skip: usize, limit: usize, wanted: impl Fn(&Listing) -> bool) -> Vec<Found> {
        self.index.read().search(query, skip, limit, wanted)
    }
}
