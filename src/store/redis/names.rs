//! The ledger's keys in Redis. They share one hash tag, so that in a cluster one script can reach them all.

pub const STATE: &str = "{stallage}:state";
pub const HOLDS: &str = "{stallage}:holds";
pub const JOURNAL: &str = "{stallage}:journal";

pub fn timed_key(name: &str) -> String {
    ["{stallage}:", name].concat()
}

/// Where a rebuild writes the state and the holds before they replace the live ones.
pub fn staging_keys(epoch: i64) -> [String; 2] {
    [format!("{STATE}:{epoch}"), format!("{HOLDS}:{epoch}")]
}
