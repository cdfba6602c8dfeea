"""Wall time of one action."""

import statistics
import time
from collections.abc import Callable

SLOW_MS = 1000


def median_ms(action: Callable[[], object], runs: int = 5) -> float:
    """Stops repeating a slow action, so that it cannot hold up the suite."""
    times: list[float] = []
    while len(times) < runs and sum(times) < SLOW_MS:
        started = time.perf_counter()
        action()
        times.append((time.perf_counter() - started) * 1000)
    return statistics.median_low(times)
