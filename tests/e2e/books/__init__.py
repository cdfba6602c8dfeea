"""Budgets, money in and out, statements, and who may do what."""
