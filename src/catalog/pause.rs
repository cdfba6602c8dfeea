//! A pause or a resume, written into a revision's id. It stores no manifest, so it works while the database is away.
//!
//! The id `rev_abc~2~po~1700000000000` is the stored revision `rev_abc`, two changes later, paused by its provider (`p`)
//! and by the operator (`o`) at that time.

use super::revision::Revision;
use crate::ids::RevisionId;

const SEPARATOR: char = '~';

/// Who has paused a service.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pauses {
    pub by_provider: bool,
    pub by_operator: bool,
}

/// What an id adds to its stored revision.
struct Suffix {
    changes: u64,
    pauses: Pauses,
    at_ms: i64,
}

impl Suffix {
    fn of(id: &RevisionId) -> Option<Self> {
        let mut parts = id.split(SEPARATOR).skip(1);
        let changes = parts.next()?.parse().ok()?;
        let letters = parts.next()?;
        let pauses = Pauses { by_provider: letters.contains('p'), by_operator: letters.contains('o') };
        Some(Self { changes, pauses, at_ms: parts.next()?.parse().ok()? })
    }
}

fn changes_in(id: &RevisionId) -> u64 {
    Suffix::of(id).map_or(0, |suffix| suffix.changes)
}

/// The revision in the database that `id` builds on.
pub fn stored_id(id: &RevisionId) -> RevisionId {
    id.split(SEPARATOR).next().unwrap_or_default().into()
}

impl Revision {
    pub fn pauses(&self) -> Pauses {
        Pauses { by_provider: self.paused, by_operator: self.paused_by_operator }
    }

    /// The next revision, which differs only in its pauses.
    pub fn with_pauses(self, pauses: Pauses, now_ms: i64) -> Self {
        let letters = [(pauses.by_provider, 'p'), (pauses.by_operator, 'o')];
        let letters: String = letters.into_iter().filter_map(|(is_set, letter)| is_set.then_some(letter)).collect();
        let id = format!("{}~{}~{letters}~{now_ms}", stored_id(&self.id), changes_in(&self.id) + 1);
        self.as_of(&id.as_str().into())
    }

    /// The revision `id`, from this one, which must build on the same stored revision.
    pub fn as_of(self, id: &RevisionId) -> Self {
        let Some(Suffix { changes, pauses, at_ms }) = Suffix::of(id) else { return self };
        Self {
            id: id.clone(),
            number: self.number - changes_in(&self.id) + changes,
            paused: pauses.by_provider,
            paused_by_operator: pauses.by_operator,
            price_changes: Vec::new(),
            at_ms,
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_replica_gets_the_same_revision_from_the_id_alone() {
        let stored = Revision { id: "rev_abc".into(), number: 7, ..Revision::default() };
        let paused = stored.clone().with_pauses(Pauses { by_provider: true, by_operator: true }, 10);
        let resumed = paused.clone().with_pauses(Pauses { by_provider: false, by_operator: true }, 20);

        assert_eq!((resumed.number, resumed.paused, resumed.paused_by_operator, resumed.at_ms), (9, false, true, 20));
        assert_eq!(stored_id(&resumed.id), stored.id);
        assert_eq!(stored.as_of(&resumed.id), resumed);
        assert_eq!(resumed.as_of(&paused.id), paused);
    }
}
