"""Wallet payments in both directions, on a local chain."""
