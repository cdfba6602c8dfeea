"""Benchmarks that drive the binary from outside, on loopback. `scripts/bench` runs them."""
