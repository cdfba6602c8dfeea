"""Each module has a `run` that measures its rows and prints their tables."""
