"""Recovery from faults, and the suite that looks for lost money."""
