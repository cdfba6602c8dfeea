"""One run of the benchmarks: its sizes, its choice of rows, and the rows that failed."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from harness.launcher import Launcher


@dataclass(frozen=True)
class Sizes:
    runs: int = 3
    run_seconds: int = 3
    warm_up_seconds: int = 1
    node_warm_up_seconds: int = 5
    idle_seconds: int = 5
    buyers: int = 1000
    many_buyers: int = 100_000
    waiting_calls: int = 5000
    streams: int = 1000
    tools: int = 100_000
    charges: int = 1_000_000
    short_history: int = 100_000
    long_history: int = 10_000_000
    keys_a_second: int = 200


FULL = Sizes()
QUICK = Sizes(
    runs=1,
    run_seconds=1,
    node_warm_up_seconds=1,
    idle_seconds=1,
    buyers=64,
    many_buyers=500,
    waiting_calls=200,
    streams=100,
    tools=2000,
    charges=5000,
    short_history=20_000,
    long_history=100_000,
    keys_a_second=2,
)


@dataclass
class Bench:
    folder: Path
    sizes: Sizes
    only: re.Pattern[str]
    hold_seconds: int | None
    rows_tried: int = 0
    failures: list[str] = field(default_factory=list)
    started: float = field(default_factory=time.monotonic)

    def wants(self, *rows: str) -> bool:
        return any(self.only.search(row) for row in rows)

    def say(self, progress: str) -> None:
        print(f"[{time.monotonic() - self.started:4.0f} s] {progress}", file=sys.stderr, flush=True)

    @contextmanager
    def row(self, name: str, quiet: bool = False) -> Iterator[None]:
        """A row that fails is reported at the end, and the others still run."""
        self.rows_tried += 1
        if not quiet:
            self.say(name)
        try:
            yield
        except (AssertionError, EOFError, LookupError, OSError, subprocess.TimeoutExpired) as cause:
            self.failures.append(f"{name}: {str(cause)[:1500] or repr(cause)}")
            self.say(f"FAILED {self.failures[-1]}")

    def launcher(self) -> Launcher:
        """Stops its servers when its block ends."""
        return Launcher(self.folder, _no_shared_postgres)


def _no_shared_postgres() -> NoReturn:
    raise AssertionError("each hub gets a PostgreSQL of its own, so that its CPU can be counted")
