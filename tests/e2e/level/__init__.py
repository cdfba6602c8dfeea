"""Memory, storage and fair shares: what keeps a hub level."""
