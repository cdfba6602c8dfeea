"""Importing, publishing, pricing and finding services."""
