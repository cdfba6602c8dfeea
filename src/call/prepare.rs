//! The work on a request that grows with its size. A small one is done at once. A large one waits for its account's turn
//! on another thread, so that it holds up no one else's calls.

use std::sync::Arc;

use crate::catalog::Listing;
use crate::catalog::request::{BRIEF_STEPS_MAX, Occasion, Prepared, Target};
use crate::digest::Digest;
use crate::error::{Code, Error, Result};
use crate::ids::ServiceId;
use crate::memory::{LARGE_BYTES, Memory};

pub(super) struct Hashes {
    /// For the receipt.
    pub request: Digest,
    /// By which a repeat is told from another request.
    pub fingerprint: Digest,
}

/// Putting the members of objects in order takes a few times their text.
const HASHING_COPIES: usize = 12;

pub(super) async fn hashes(
    target: &Arc<Target>,
    service: &ServiceId,
    listing: Option<Arc<Listing>>,
    memory: &Memory,
) -> Result<Hashes> {
    let bytes = target.payload().len();
    let target = target.clone();
    let service = service.clone();
    let hash = move || {
        let request = target.hash(&service);
        Ok(Hashes { request, fingerprint: target.fingerprint(request, listing.as_deref()) })
    };
    if bytes <= LARGE_BYTES { hash() } else { Box::pin(memory.off_thread(HASHING_COPIES * bytes, hash)).await }
}

/// Finds the tool, checks the input, builds the request and prices it.
pub async fn prepare(
    target: &Arc<Target>,
    listing: &Arc<Listing>,
    occasion: Occasion,
    memory: &Memory,
) -> Result<Prepared> {
    if target.payload().len() <= LARGE_BYTES {
        match target.prepare(listing, Occasion { steps_max: BRIEF_STEPS_MAX, ..occasion }) {
            Err(refusal) if refusal.code == Code::TooLarge => {}
            prepared => return prepared,
        }
    }
    let needed_bytes = target.tree_bytes();
    let target = target.clone();
    let listing = listing.clone();
    Box::pin(memory.off_thread(needed_bytes, move || target.prepare(&listing, occasion)))
        .await
        .map_err(Error::into_uncharged)
}
