//! Sizing a model call to what its token can afford, when the buyer has set no limit on the output.

use std::hash::BuildHasher;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};

use crate::auth::pay_token::Claims;
use crate::books::Books;
use crate::error::Result;
use crate::money::Amount;

/// Two calls that looked at a budget together would each take half of it, and leave none. So on one replica an account's
/// calls take turns. Accounts share these locks, and so no call waits long for one.
static TURNS: [Mutex<()>; 256] = [const { Mutex::const_new(()) }; 256];
const AWAIT_TURN: Duration = Duration::from_secs(2);

/// Keep it until the call's hold is open.
#[derive(Default)]
pub(super) struct Fitting {
    /// What the call may cost, once a hold for more has been refused.
    pub affordable: Option<Amount>,
    turn: Option<MutexGuard<'static, ()>>,
}

impl Fitting {
    /// True if the call is worth trying again with the new amount.
    pub async fn look(&mut self, books: &Books, claims: &Claims) -> Result<bool> {
        if self.affordable.is_none() {
            let place = foldhash::fast::FixedState::default().hash_one(&claims.sub) as usize % TURNS.len();
            self.turn = tokio::time::timeout(AWAIT_TURN, TURNS[place].lock()).await.ok();
        }
        let allowance = books.allowance(books.lineage_of_bearer(&claims.sub, &claims.jti).await?.ancestry).await?;
        // Half is left for the calls that run beside this one.
        let affordable = allowance.remaining_usdc.scale(1, 2).min(allowance.per_call);
        // Calls on other replicas may have taken theirs since the last look.
        Ok(self.affordable.replace(affordable).is_none_or(|earlier| affordable < earlier))
    }
}
