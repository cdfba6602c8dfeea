//! The accounts of wallets.

use super::Books;
use crate::database::tables::AccountRecord;
use crate::error::Result;
use crate::ids::Account;

impl Books {
    /// Gives a wallet that has paid its account, so that the operator can see it.
    pub async fn register_wallet(&self, account: &Account, address: Option<String>) -> Result<()> {
        if self.known_wallets.get(account).is_none() {
            let record =
                AccountRecord { id: account.clone(), created_at_ms: self.now_ms(), fee_bps: None, wallet: address };
            self.database.insert(&record).await?;
            self.known_wallets.insert(account.clone(), ());
        }
        Ok(())
    }
}
