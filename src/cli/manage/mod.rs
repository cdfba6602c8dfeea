//! Commands that are each one REST request.

mod account;
mod books;
mod common_flags;
mod token;

use clap::Subcommand;

use super::client::Ask;

#[derive(Subcommand)]
pub enum Manage {
    /// Make and manage pay tokens
    #[command(subcommand)]
    Token(token::Token),
    /// Decide on calls above a token's per-call limit
    #[command(subcommand)]
    Approval(token::Approval),
    /// Make, fund, show and stop accounts
    #[command(subcommand)]
    Account(account::Account),
    /// Manage API keys
    #[command(subcommand)]
    Key(account::Key),
    /// Manage who can sign in to the console
    #[command(subcommand)]
    Member(account::Member),
    /// Manage webhooks
    #[command(subcommand)]
    Webhook(account::Webhook),
    /// List, show and refund charges
    #[command(subcommand)]
    Charge(books::Charge),
    /// Ask for and approve payouts
    #[command(subcommand)]
    Payout(books::Payout),
    /// Review listings, as the operator
    #[command(subcommand)]
    Review(books::Review),
    /// Show, stop and resume the hub, as the operator
    #[command(subcommand)]
    Hub(books::Hub),
}

impl Manage {
    pub fn request(self) -> Ask {
        match self {
            Self::Token(command) => command.request(),
            Self::Approval(command) => command.request(),
            Self::Account(command) => command.request(),
            Self::Key(command) => command.request(),
            Self::Member(command) => command.request(),
            Self::Webhook(command) => command.request(),
            Self::Charge(command) => command.request(),
            Self::Payout(command) => command.request(),
            Self::Review(command) => command.request(),
            Self::Hub(command) => command.request(),
        }
    }
}
