//! Flags that several commands take.

use clap::Args;
use serde::Serialize;

#[derive(Args, Serialize)]
pub struct Paging {
    /// How many to show
    #[arg(long)]
    pub limit: Option<usize>,
    /// Where the previous page ended
    #[arg(long)]
    pub cursor: Option<String>,
}

#[derive(Args)]
pub struct Once {
    /// Running the command again with the same key changes nothing
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<String>,
}

#[derive(Args)]
pub struct Quiet {
    /// Print only the new secret or link
    #[arg(long, short)]
    pub quiet: bool,
}
