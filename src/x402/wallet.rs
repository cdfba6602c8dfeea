//! An EVM key that signs EIP-3009 transfers and sign-in messages.

use alloy_primitives::{Address, B256, Signature, U256, eip191_hash_message};
use alloy_sol_types::{SolStruct, eip712_domain, sol};
use k256::ecdsa::SigningKey;

use super::network::Asset;
use super::settlement::{Authorization, SignedTransfer};
use crate::config::Secret;
use crate::error::{Error, Result};
use crate::money::Amount;

sol! {
    struct TransferWithAuthorization {
        address from;
        address to;
        uint256 value;
        uint256 validAfter;
        uint256 validBefore;
        bytes32 nonce;
    }
}

#[derive(Clone)]
pub struct Wallet {
    key: SigningKey,
    pub address: Address,
}

/// One transfer, which the token contract lets happen at most once.
#[derive(Clone, Debug, PartialEq)]
pub struct Transfer {
    pub to: Address,
    pub amount: Amount,
    pub nonce: B256,
    pub valid_before_s: i64,
}

impl Wallet {
    pub fn new(private_key: &Secret) -> Result<Self> {
        let bytes = private_key.expose().trim().parse::<B256>().ok();
        let key = bytes.and_then(|bytes| SigningKey::from_slice(&bytes.0).ok());
        let key = key.ok_or_else(|| Error::invalid("The wallet key must be a private key of 64 hex digits."))?;
        Ok(Self { address: Address::from_private_key(&key), key })
    }

    fn sign_hash(&self, hash: B256) -> String {
        let signed = self.key.sign_prehash_recoverable(&hash.0).expect("a 32-byte hash can be signed");
        const_hex::encode_prefixed(Signature::from(signed).as_bytes())
    }

    pub fn sign_message(&self, message: &str) -> String {
        self.sign_hash(eip191_hash_message(message))
    }

    /// The `payload` of an `exact` payment.
    pub fn authorize(&self, asset: &Asset, transfer: &Transfer) -> SignedTransfer {
        let domain = eip712_domain! {
            name: asset.name.clone(),
            version: asset.version.clone(),
            chain_id: asset.chain_id,
            verifying_contract: asset.address,
        };
        let message = TransferWithAuthorization {
            from: self.address,
            to: transfer.to,
            value: U256::from(transfer.amount.micros().unsigned_abs()),
            validAfter: U256::ZERO,
            validBefore: U256::from(transfer.valid_before_s.unsigned_abs()),
            nonce: transfer.nonce,
        };
        let authorization = Authorization {
            from: self.address.to_string(),
            to: transfer.to.to_string(),
            value: transfer.amount.atomic(),
            valid_after: "0".into(),
            valid_before: transfer.valid_before_s.to_string(),
            nonce: transfer.nonce.to_string(),
        };
        SignedTransfer { signature: self.sign_hash(message.eip712_signing_hash(&domain)), authorization }
    }
}

/// Who signed a message. Of a signature's two forms, only the canonical one is taken.
pub fn signer_of(message: &str, signature: &[u8]) -> Option<Address> {
    let signature = Signature::from_raw(signature).ok()?;
    signature.normalize_s().is_none().then(|| signature.recover_address_from_msg(message).ok())?
}
