"""Billing for what was used."""
