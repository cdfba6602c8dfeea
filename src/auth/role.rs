//! The roles of API keys and members.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Owner,
    Developer,
    Finance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    /// See balances, charges, tokens and services.
    Read,
    /// Publish services and manage tokens.
    Build,
    /// Statements, top-ups, refunds and payouts.
    Money,
    /// Keys, members, webhooks, approvals, and stopping the account.
    Govern,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Owner, Self::Developer, Self::Finance];

    pub fn name(self) -> &'static str {
        match self {
            Self::Owner => "owner",
            Self::Developer => "developer",
            Self::Finance => "finance",
        }
    }

    pub fn may(self, permission: Permission) -> bool {
        matches!(
            (self, permission),
            (Self::Owner, _)
                | (_, Permission::Read)
                | (Self::Developer, Permission::Build)
                | (Self::Finance, Permission::Money)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Permission::{Build, Govern, Money, Read};
    use super::Role;

    #[test]
    fn everyone_reads_and_only_an_owner_governs() {
        let granted = |role: Role| [Read, Build, Money, Govern].map(|permission| role.may(permission));
        assert_eq!(granted(Role::Owner), [true, true, true, true]);
        assert_eq!(granted(Role::Developer), [true, true, false, false]);
        assert_eq!(granted(Role::Finance), [true, false, true, false]);
    }
}
