"""Puts a server under load with wrk, and measures what a call costs it."""

import math
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benches import usage
from benches.bench import Bench, Sizes
from harness.ports import LOOPBACK
from harness.process import Process
from harness.waiting import DEADLINE_SECONDS

# load.lua puts 32 hex digits, new for each request, in place of this.
UNIQUE = "@unique@unique@unique@unique@uni"
ROUNDS_MAX = 20
ROUND_MAX_SECONDS = 30


@dataclass(frozen=True)
class Load:
    server: Process
    port: int
    requests: Sequence[bytes]
    reply_holds: str
    stores: Sequence[Process] = ()
    # Waits for the server's books, and returns how many calls they show so far with the expected outcome.
    settle: Callable[[], int] | None = None
    connections: int = 64
    # wrk hangs up on its last calls, so the hub takes the same requests in the next run for their retries.
    retries: Callable[[], int] = lambda: 0


class Figures(NamedTuple):
    cpu_us: float
    stores_cpu_us: float
    calls_per_second: float
    p50_ms: float
    p99_ms: float
    peak_mb: float


class Wrk:
    """Runs share one count, so they go on through the requests and never repeat a unique value."""

    sent = 0

    def __init__(self, bench: Bench, load: Load) -> None:
        self._bench, self._load = bench, load
        self.calls = 0
        with tempfile.NamedTemporaryFile(dir=bench.folder, prefix="requests-", delete=False) as file:
            file.write(b"\0".join(load.requests))
        self._requests_file = file.name

    def measure(self, sizes: Sizes) -> Figures:
        """A warm-up that sends each request and checks every reply, then the median of the timed runs."""
        bench = self._bench
        warm_up = self.run(sizes.warm_up_seconds, check_replies=True)
        self.run_until(len(self._load.requests), warm_up.calls_per_second, check_replies=True)
        if bench.hold_seconds:
            stores = " ".join(f"{Path(store.command[0]).name}={store.pid}" for store in self._load.stores)
            print(f"pid={self._load.server.pid} {stores}".strip(), flush=True)
            return self.run(bench.hold_seconds)
        runs = [self.run(sizes.run_seconds) for _ in range(sizes.runs)]
        median = Figures(*map(statistics.median, zip(*runs, strict=True)))
        return median._replace(peak_mb=max(run.peak_mb for run in runs))

    def run_until(self, calls: int, calls_per_second: float, check_replies: bool = False) -> None:
        """Goes on until this many calls have been made in all."""
        for _ in range(ROUNDS_MAX):
            if self.calls >= calls:
                return
            seconds = min(math.ceil((calls - self.calls) / calls_per_second * 0.9), ROUND_MAX_SECONDS)
            calls_per_second = self.run(seconds, check_replies=check_replies).calls_per_second
        raise AssertionError(f"only {self.calls} of {calls} calls were made in {ROUNDS_MAX} rounds")

    def run(self, seconds: int, connections: int | None = None, check_replies: bool = False) -> Figures:
        load = self._load
        processes, connections = [load.server, *load.stores], connections or load.connections
        booked_before, retries_before = load.settle() if load.settle else 0, load.retries()
        usage.reset_peak(load.server)
        cpu_before, stores_before = usage.cpu_seconds(processes), usage.cpu_seconds(load.stores)

        *numbers, example = self._wrk(seconds, connections, check_replies)
        calls, duration_us, p50_us, p99_us, broken, refused, wrong = map(int, numbers)
        Wrk.sent += calls + connections + 1
        assert not wrong, f"{wrong} of {calls} replies were wrong, such as: {example}"
        assert calls, "no call was answered"
        assert not broken, f"{broken} connections broke or timed out in {calls} calls"
        assert not refused, f"{refused} of {calls} calls were refused"
        served = calls
        if load.settle:
            # An MCP error is an HTTP 200, which wrk alone would count as a success.
            served = load.settle() - booked_before
            paid_for = served + load.retries() - retries_before
            assert paid_for >= calls, f"{calls} calls were answered, but only {paid_for} had the expected outcome"
        self.calls += served
        usage.wait_until_quiet(processes)

        return Figures(
            cpu_us=(usage.cpu_seconds(processes) - cpu_before) / served * 1e6,
            stores_cpu_us=(usage.cpu_seconds(load.stores) - stores_before) / served * 1e6,
            calls_per_second=calls / duration_us * 1e6,
            p50_ms=p50_us / 1000,
            p99_ms=p99_us / 1000,
            peak_mb=usage.peak_mb(load.server),
        )

    def _wrk(self, seconds: int, connections: int, check_replies: bool) -> list[str]:
        load = self._load
        options = ["-t1", f"-c{connections}", f"-d{seconds}", "--timeout=30", f"-s{Path(__file__).with_suffix('.lua')}"]
        script = [self._requests_file, str(Wrk.sent), *([load.reply_holds] if check_replies else [])]
        command = ["wrk", *options, f"http://{LOOPBACK}:{load.port}", "--", *script]
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=seconds + DEADLINE_SECONDS)
        assert "RESULT " in done.stdout, f"wrk failed: {done.stdout}{done.stderr}"
        return done.stdout.partition("RESULT ")[2].split(" ", 7)
