//! A wallet shows who it is by signing a challenge, with a key of its own or as a contract.

use std::sync::Arc;

use alloy_primitives::{Address, eip191_hash_message};

use crate::books::Books;
use crate::error::{Code, Error, Result};
use crate::identity::Identity;
use crate::rails::WalletSales;
use crate::rails::chain::Chain;
use crate::x402::challenge::Challenge;
use crate::x402::sign_in::{self, Proof};

/// Where a wallet signs in to reach its balance. A proof for this path also opens a result that the wallet has paid for.
pub const SIGN_IN_PATH: &str = "/x402/sign-in";

pub struct SignIn {
    books: Arc<Books>,
    identity: Arc<Identity>,
    network: String,
    chain: Option<Arc<Chain>>,
}

impl SignIn {
    pub(super) fn new(books: Arc<Books>, identity: Arc<Identity>, wallets: &WalletSales) -> Self {
        Self { books, identity, network: wallets.asset.network(), chain: wallets.chain.clone() }
    }

    /// Adds something to sign to a challenge.
    pub fn offer(&self, challenge: &mut Challenge) {
        let extension =
            sign_in::challenge(&challenge.resource.url, &self.network, &self.identity.vault, self.books.now_ms());
        challenge.extensions.insert(sign_in::EXTENSION.into(), extension);
    }

    /// Checks a proof that was made for `path`, and uses up its nonce on every replica.
    pub async fn wallet_of(&self, proof: &str, path: &str) -> Result<Address> {
        let now_ms = self.books.now_ms();
        let proof = sign_in::read(proof, &[self.identity.url(), path].concat(), &self.identity.vault, now_ms)?;
        if !proof.is_signed_by_its_key() && !self.is_signed_by_its_contract(&proof).await? {
            return Err(sign_in::wrong_signature());
        }
        if !self.books.use_sign_in_nonce(&proof.nonce, now_ms + 2 * sign_in::VALID_FOR_MS).await? {
            return Err(sign_in::refused("its nonce was used before"));
        }
        Ok(proof.address)
    }

    async fn is_signed_by_its_contract(&self, proof: &Proof) -> Result<bool> {
        let Some(chain) = &self.chain else { return Ok(false) };
        chain.is_signed_by(proof.address, eip191_hash_message(&proof.message), &proof.signature).await.map_err(|cause| {
            tracing::warn!(%cause, "the chain's node failed");
            let message = "The signature is not that of the address's key, and the chain cannot be asked just now whether \
                           a contract signed it. Send the same proof again shortly.";
            Error::uncharged(Code::Unavailable, message).retry_after_ms(2000)
        })
    }
}
