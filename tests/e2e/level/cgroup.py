"""A real memory limit for one process, in a cgroup below the one that the tests run in."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.hub import Hub

ROOT = Path("/sys/fs/cgroup")


def _own_groups() -> Iterator[tuple[Path, str]]:
    """Each with the name of its file for the limit."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers == "memory":
            yield ROOT / f"memory{path}", "memory.limit_in_bytes"
        elif not controllers:
            yield ROOT / path.lstrip("/"), "memory.max"


def _new_group(megabytes: int) -> Path | None:
    for parent, limit_file in _own_groups():
        group = parent / f"stallage-test-{secrets.token_hex(4)}"
        with suppress(OSError):
            group.mkdir()
            if (group / limit_file).exists():
                (group / limit_file).write_text(str(megabytes << 20))
                return group
            group.rmdir()
    return None


@contextmanager
def memory_limit(hub: Hub, megabytes: int) -> Iterator[None]:
    """For a hub that has yet to start. Where no cgroup can be made, the hub is only told of the limit."""
    group = _new_group(megabytes)
    if group:
        hub.command = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs", *hub.command]
    else:
        hub.env["STALLAGE_MEMORY_MB"] = str(megabytes)
    try:
        yield
    finally:
        hub.kill()
        if group:
            group.rmdir()
