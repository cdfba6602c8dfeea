"""Holds the reference pages to the product."""
