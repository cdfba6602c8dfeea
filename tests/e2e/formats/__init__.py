"""Data that each release stored, and the tests that every later version must open it."""
