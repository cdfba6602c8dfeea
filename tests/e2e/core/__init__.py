"""The rules of a call: its price, its arguments, its key, and who may make it."""
