"""CPU time and memory of running processes, from /proc."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harness.process import Process

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
QUIET_WINDOW_SECONDS = 0.2
QUIET_WINDOWS_MAX = 50


def _ticks(pid: int) -> int:
    """User and system time of a process and of its children, living or dead."""
    folder = Path(f"/proc/{pid}")
    ticks = sum(map(int, (folder / "stat").read_text().rpartition(")")[2].split()[11:15]))
    for child in (folder / f"task/{pid}/children").read_text().split():
        with suppress(FileNotFoundError, ProcessLookupError):
            ticks += _ticks(int(child))
    return ticks


def cpu_seconds(processes: Sequence[Process]) -> float:
    return sum(_ticks(process.pid) for process in processes) / TICKS_PER_SECOND


def percent_of_a_core(processes: Sequence[Process], seconds: float) -> float:
    before = cpu_seconds(processes)
    time.sleep(seconds)
    return (cpu_seconds(processes) - before) / seconds * 100


def wait_until_quiet(processes: Sequence[Process]) -> None:
    """Lets work that was put off, such as a checkpoint, run to its end."""
    for _ in range(QUIET_WINDOWS_MAX):
        if percent_of_a_core(processes, QUIET_WINDOW_SECONDS) < 9:
            return


def peak_mb(process: Process) -> float:
    """The most resident memory since `reset_peak`."""
    (kilobytes,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def reset_peak(process: Process) -> float:
    """Returns the resident memory now, in MB."""
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    return peak_mb(process)
