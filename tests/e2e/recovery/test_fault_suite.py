"""A short seeded run of the fault suite on each store. `scripts/faults` runs the long one."""

import os
import signal
import subprocess
import sys

import pytest

from harness.paths import BINARY, E2E
from harness.process import child_environment
from recovery.suite.faults import EMBEDDED_FAULTS, REDIS_FAULTS

FAULTS = {"redis": REDIS_FAULTS, "embedded": EMBEDDED_FAULTS}
SEED = 1
SECONDS_MAX = 280


@pytest.fixture(scope="module")
def runs():
    """Both go at once, since each spends most of its time waiting."""
    environment = child_environment({"STALLAGE_BIN": str(BINARY), "PYTHONPATH": str(E2E)})

    def start(store):
        options = f"--store {store} --calls 1000 --faults {len(FAULTS[store])} --rounds 1 --lanes 8 --seed {SEED}"
        command = [sys.executable, "-um", "recovery.suite", *options.split()]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, env=environment, text=True, start_new_session=True, **pipes)

    started = {store: start(store) for store in FAULTS}
    yield started
    for run in started.values():
        with run:
            if run.poll() is None:
                os.killpg(run.pid, signal.SIGKILL)


@pytest.mark.parametrize("store", FAULTS)
def test_no_fault_loses_money(runs, store):
    report, _ = runs[store].communicate(timeout=SECONDS_MAX)
    assert runs[store].returncode == 0, report
    assert all(f"calls  {fault.name}: " in report for fault in FAULTS[store]), report
