"""A short seeded run of the fault suite on each store. `scripts/faults` runs the long one."""

import os
import re
import signal
import subprocess
import sys
from typing import NamedTuple

import pytest

from harness.paths import BINARY, E2E
from harness.process import child_environment
from recovery.suite.faults import EMBEDDED_FAULTS, redis_faults

SEED = 1
SECONDS_MAX = 280


class Run(NamedTuple):
    options: str
    faults: list[str]


RUNS = {
    "redis": Run(options="--store redis", faults=[fault.name for fault in redis_faults(append_only_file=True)]),
    # The faults that differ without the file.
    "no append-only file": Run(
        options="--no-append-only-file --only kill-redis restore-old-snapshot",
        faults=["kill redis", "restore old snapshot"],
    ),
    "embedded": Run(options="--store embedded", faults=[fault.name for fault in EMBEDDED_FAULTS]),
}


@pytest.fixture(scope="module")
def children():
    """All go at once, since each spends most of its time waiting."""
    environment = child_environment({"STALLAGE_BIN": str(BINARY), "PYTHONPATH": str(E2E)})

    def start(run: Run) -> subprocess.Popen[str]:
        options = f"{run.options} --calls 1000 --faults {len(run.faults)} --rounds 1 --lanes 8 --seed {SEED}"
        command = [sys.executable, "-um", "recovery.suite", *options.split()]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, env=environment, text=True, start_new_session=True, **pipes)

    started = {name: start(run) for name, run in RUNS.items()}
    yield started
    for child in started.values():
        with child:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)


@pytest.mark.parametrize("name", RUNS)
def test_no_fault_loses_money(children, name):
    report, _ = children[name].communicate(timeout=SECONDS_MAX)
    assert children[name].returncode == 0, report
    for fault in RUNS[name].faults:
        assert f"calls  {fault}: " in report, report
    for figure in ("wallet payments", "streams", "abandoned calls", "refunds"):
        assert re.search(rf"^ *[1-9]\d* {figure}$", report, re.MULTILINE), report
