"""A wall clock that a test can move, for the processes that are started with its `env`. Timers keep to real time."""

import mmap
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness.process import output_of


class Clock:
    """It runs on from `start` at the usual speed."""

    def __init__(self, folder: Path, start: datetime) -> None:
        library, offset_file = folder / "clock.so", folder / "offset"
        output_of(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c")])
        offset_file.write_bytes(bytes(8))
        with offset_file.open("r+b") as file:
            self._offset_seconds = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self.env = {"LD_PRELOAD": str(library), "CLOCK_OFFSET_FILE": str(offset_file)}
        self.advance(start - self.now())

    def now(self) -> datetime:
        return datetime.fromtimestamp(time.time() + self._offset_seconds[0], UTC)

    def advance(self, by: timedelta) -> None:
        self._offset_seconds[0] += round(by.total_seconds())
