//! Typed reads of the ledger store.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::Books;
use crate::error::{Code, Error, Result};
use crate::ids::{Account, EntryId, TokenId};
use crate::json::decode;
use crate::ledger::allowance::Allowance;
use crate::ledger::counter::Counter;
use crate::ledger::delivery::Mark;
use crate::ledger::funds::Funds;
use crate::ledger::retirement::has_ended;
use crate::ledger::token::{Ancestry, Lineage, Token};
use crate::ledger::{Entry, Hold, Key, keys};
use crate::money::Amount;

const KEYS_PER_READ: usize = 5000;

pub struct AccountState {
    pub funds: Funds,
    pub earned: Amount,
    /// Stopped by the operator.
    pub is_suspended: bool,
    pub has_stopped_itself: bool,
    /// The number of the journal's last entry when this was read.
    pub as_of_seq: i64,
}

/// What a token has spent, and can still spend.
pub struct TokenUse {
    /// By the token, and then by each of its ancestors.
    pub used: Vec<Counter>,
    pub allowance: Allowance,
}

/// All that is open on every replica.
#[derive(Default)]
pub struct HeldNow {
    pub holds: Vec<Hold>,
    /// Results that are not known to have reached their buyers.
    pub marks: Vec<Mark>,
}

impl HeldNow {
    /// A record that cannot be read is logged and left out, so that it does not keep the others from expiring.
    pub(super) fn read(stored: Vec<Bytes>) -> Self {
        let mut held = Self::default();
        for stored in stored {
            if Mark::is_mark(&stored) {
                held.marks.extend(Mark::read(stored).ok());
            } else {
                held.holds.extend(Hold::read(stored).ok());
            }
        }
        held
    }
}

impl Books {
    /// The values of several keys, at one instant.
    pub(super) async fn values<const N: usize>(&self, keys: [Key; N]) -> Result<[Option<Bytes>; N]> {
        let mut values = self.store.read(&keys).await?.values.into_iter();
        Ok(std::array::from_fn(|_| values.next().flatten()))
    }

    /// The entry with this id, if the store has taken one.
    pub async fn entry(&self, id: &EntryId) -> Result<Option<Entry>> {
        if let Some(entry) = self.database.entry(id).await? {
            return Ok(Some(entry));
        }
        self.flush().await?;
        self.database.entry(id).await
    }

    pub async fn accounts(&self, accounts: &[Account]) -> Result<Vec<AccountState>> {
        let keys_of = |account| {
            [keys::funds(account), keys::earned(account), keys::stopped(account), keys::self_stopped(account)]
        };
        let read = self.store.read(&accounts.iter().flat_map(keys_of).collect::<Vec<_>>()).await?;
        let (states, _) = read.values.as_chunks();
        let state = |[funds, earned, suspended, stopped]: &[Option<Bytes>; 4]| AccountState {
            funds: Funds::read(funds.as_ref()),
            earned: Counter::amount(earned.as_ref()),
            is_suspended: suspended.is_some(),
            has_stopped_itself: stopped.is_some(),
            as_of_seq: read.seq,
        };
        Ok(states.iter().map(state).collect())
    }

    pub async fn account(&self, account: &Account) -> Result<AccountState> {
        Ok(self.accounts(std::slice::from_ref(account)).await?.remove(0))
    }

    pub async fn is_hub_stopped(&self) -> Result<bool> {
        Ok(self.store.get(keys::stopped(Account::HUB)).await?.is_some())
    }

    /// Whether any stop keeps money from leaving the account.
    pub async fn is_stopped(&self, account: &Account) -> Result<bool> {
        Ok(self.values(keys::stops(account)).await?.iter().any(Option::is_some))
    }

    /// All fees so far, net of refunds.
    pub async fn fees(&self) -> Result<Amount> {
        Ok(Counter::amount(self.store.get(keys::fees()).await?.as_ref()))
    }

    /// What has been refunded of each charge.
    pub async fn refunded(&self, charges: impl IntoIterator<Item = &EntryId>) -> Result<Vec<Amount>> {
        let read = self.live_or_retired(&charges.into_iter().map(keys::refunded).collect::<Vec<_>>()).await?;
        Ok(read.iter().map(|refunded| Counter::amount(refunded.as_ref())).collect())
    }

    pub async fn hold(&self, id: &EntryId) -> Result<Option<Hold>> {
        let stored = self.store.get(keys::hold(id)).await?;
        stored.filter(|stored| !Mark::is_mark(stored)).map(Hold::read).transpose()
    }

    pub async fn held_now(&self) -> Result<HeldNow> {
        Ok(HeldNow::read(self.store.snapshot(&[]).await?.holds))
    }

    /// The request that a pending job was started with, if it was kept.
    pub async fn pending_request(&self, hold: &EntryId) -> Result<Option<Bytes>> {
        Ok(self.store.get(keys::pending_request(hold)).await?)
    }

    pub(super) async fn tokens(&self, ids: &[TokenId]) -> Result<Vec<Arc<Token>>> {
        let mut tokens = Vec::new();
        for page in ids.chunks(KEYS_PER_READ) {
            let read = self.live_or_retired(&page.iter().map(keys::token).collect::<Vec<_>>()).await?;
            for record in read.into_iter().flatten() {
                tokens.push(Arc::new(decode(&record)?));
            }
        }
        Ok(tokens)
    }

    /// Those of these tokens that exist, and their ancestors.
    pub async fn tokens_with_ancestors(&self, ids: &[TokenId]) -> Result<HashMap<TokenId, Arc<Token>>> {
        let by_id = |token: Arc<Token>| (token.id.clone(), token);
        let mut tokens: HashMap<_, _> = self.tokens(ids).await?.into_iter().map(by_id).collect();
        let ancestors = tokens.values().flat_map(|token| &token.ancestors);
        let mut missing: Vec<_> = ancestors.filter(|id| !tokens.contains_key(*id)).cloned().collect();
        missing.sort_unstable();
        missing.dedup();
        tokens.extend(self.tokens(&missing).await?.into_iter().map(by_id));
        Ok(tokens)
    }

    /// Nothing if there is no such token of this account.
    pub async fn lineage(&self, account: &Account, id: &TokenId) -> Result<Option<Lineage>> {
        let wanted =
            [keys::stopped(account), keys::self_stopped(account), keys::lineage_version(account), keys::token(id)];
        let [suspended, stopped, version, record] = self.values(wanted).await?;
        let token = match record {
            Some(record) => Some(Arc::new(decode::<Token>(&record)?)),
            None => {
                let _turn = self.lookups.turn(account).await?;
                self.tokens(std::slice::from_ref(id)).await?.pop()
            }
        };
        let Some(token) = token.filter(|token| token.account == *account) else { return Ok(None) };
        let ancestors = self.tokens(&token.ancestors).await?;
        if ancestors.len() != token.ancestors.len() {
            return Err(Error::internal(format_args!("an ancestor of {id} is missing")));
        }
        let ancestry = std::iter::once(token).chain(ancestors).collect();
        Ok(Some(Lineage { ancestry, is_stopped: suspended.is_some() || stopped.is_some(), version }))
    }

    /// The lineage of a token whose JWT is valid. If the store has no record of it, the token is refused.
    pub async fn lineage_of_bearer(&self, account: &Account, id: &TokenId) -> Result<Lineage> {
        let message = "This token has ended, or the hub has no budget for it. Ask the account's owner for a new one.";
        let lineage = match self.lineage(account, id).await {
            // Only a token that has ended is looked for in the database.
            Err(failure) if failure.is_database_away() => None,
            lineage => lineage?,
        };
        lineage.ok_or_else(|| Error::uncharged(Code::TokenRevoked, message))
    }

    /// One for each ancestry. None of them may be empty.
    pub async fn token_use(&self, ancestries: &[Arc<Ancestry>]) -> Result<Vec<TokenUse>> {
        let mut wanted = Vec::new();
        for ancestry in ancestries {
            wanted.push(keys::funds(&ancestry[0].account));
            wanted.extend(ancestry.iter().map(|token| keys::used(&token.id)));
        }
        let mut values = self.store.read(&wanted).await?.values;
        if self.has_any_retired(ancestries).await? {
            values = self.live_or_retired(&wanted).await?;
        }
        let mut counters = values.iter().map(|value| Counter::read(value.as_ref()));
        let use_of = |ancestry: &Arc<Ancestry>| {
            let funds = Funds::from(counters.next().unwrap_or_default());
            let used: Vec<_> = counters.by_ref().take(ancestry.len()).collect();
            TokenUse { allowance: Allowance::new(ancestry, funds, &used, self.now_ms()), used }
        };
        Ok(ancestries.iter().map(use_of).collect())
    }

    /// Asked after their counters were read, so that none can have retired unnoticed.
    async fn has_any_retired(&self, ancestries: &[Arc<Ancestry>]) -> Result<bool> {
        let has_ended = |ancestry: &&Arc<Ancestry>| ancestry.iter().any(|token| has_ended(token, self.now_ms()));
        let ended = ancestries.iter().filter(has_ended).flat_map(|ancestry| ancestry.iter());
        let records: Vec<_> = ended.map(|token| keys::token(&token.id)).collect();
        Ok(!records.is_empty() && self.store.read(&records).await?.values.contains(&None))
    }

    pub async fn allowance(&self, ancestry: Arc<Ancestry>) -> Result<Allowance> {
        Ok(self.token_use(&[ancestry]).await?.remove(0).allowance)
    }
}
