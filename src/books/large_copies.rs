//! The large replies of this replica that lie in the store under a mark, where nothing can shed them.

use foldhash::HashMap;

use crate::ids::{Account, EntryId};

#[derive(Default)]
pub(super) struct LargeCopies {
    by_charge: HashMap<EntryId, (Account, usize)>,
    bytes_by_buyer: HashMap<Account, usize>,
    bytes: usize,
}

impl LargeCopies {
    /// False if the reply does not fit. A buyer's further replies may never take more than is then left free, so one
    /// slow reader leaves room for the others.
    pub fn add(&mut self, charge: &EntryId, buyer: &Account, bytes: usize, budget_bytes: usize) -> bool {
        let own_bytes = self.bytes_by_buyer.get(buyer).copied().unwrap_or(0);
        if self.bytes + bytes + own_bytes > budget_bytes {
            return false;
        }
        self.bytes += bytes;
        self.bytes_by_buyer.insert(buyer.clone(), own_bytes + bytes);
        self.by_charge.insert(charge.clone(), (buyer.clone(), bytes));
        true
    }

    pub fn remove(&mut self, charge: &EntryId) {
        let Some((buyer, bytes)) = self.by_charge.remove(charge) else { return };
        self.bytes -= bytes;
        let own_bytes = self.bytes_by_buyer.remove(&buyer).unwrap_or(bytes) - bytes;
        if own_bytes > 0 {
            self.bytes_by_buyer.insert(buyer, own_bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::LargeCopies;

    #[test]
    fn one_buyer_cannot_take_the_whole_budget() {
        let mut copies = LargeCopies::default();
        let mut add = |charge: &str, buyer: &str| copies.add(&charge.into(), &buyer.into(), 10, 60);
        assert_eq!(["1", "2", "3", "4"].map(|charge| add(charge, "slow")), [true, true, true, false]);
        assert!(add("5", "other"));
        copies.remove(&"1".into());
        copies.remove(&"5".into());
        assert!(copies.add(&"4".into(), &"slow".into(), 10, 60));
    }
}
