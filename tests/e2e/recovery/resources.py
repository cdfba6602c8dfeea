"""A process's memory, and a disk that is full for that process alone. Linux only."""

import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.process import Process


def memory_mb(process: Process, field: str = "VmRSS") -> float:
    """Resident memory, or with "VmHWM" its peak."""
    found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    assert found, f"{process.command[0]} has exited"
    return int(found[1]) / 1024


def cap_memory(process: Process, megabytes: int) -> None:
    """The cap counts from what the allocator has already reserved, so check the peak as well."""
    size = int(memory_mb(process, "VmData") + megabytes) << 20
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (size, size))


def outlive_failed_writes(process: Process) -> None:
    """From its next start, a write past the size limit fails as on a full disk, and no longer ends the process."""
    process.command = ["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh", *process.command]


@contextmanager
def full_disk(process: Process) -> Iterator[None]:
    pid = process.pid
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, before[1]))
    try:
        yield
    finally:
        if process.running and process.pid == pid:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
