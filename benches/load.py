"""Puts a server under load with wrk, and measures what a call costs it."""

import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benches import usage
from benches.bench import Bench
from harness.ports import LOOPBACK
from harness.process import Process
from harness.waiting import DEADLINE_SECONDS

# load.lua puts 32 hex digits, new for each request, in place of this.
UNIQUE = "@unique@unique@unique@unique@uni"
CONNECTIONS = 64


@dataclass(frozen=True)
class Load:
    server: Process
    port: int
    requests: Sequence[bytes]
    reply_holds: str
    status: int = 200
    stores: Sequence[Process] = ()
    # Waits for the server's books, and returns how many calls they show so far with the expected outcome.
    settle: Callable[[], int] | None = None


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
        with tempfile.NamedTemporaryFile(dir=bench.folder, prefix="requests-", delete=False) as file:
            file.write(b"\0".join(load.requests))
        self._requests_file = file.name

    def measure(self, warm_up_seconds: int | None = None, connections: int = CONNECTIONS) -> Figures:
        """A warm-up that checks every reply, then the median of the timed runs."""
        bench, sizes = self._bench, self._bench.sizes
        self.run(warm_up_seconds or sizes.warm_up_seconds, connections, check_replies=True)
        if bench.hold_seconds:
            stores = " ".join(f"{Path(store.command[0]).name}={store.pid}" for store in self._load.stores)
            print(f"pid={self._load.server.pid} {stores}".strip(), flush=True)
            return self.run(bench.hold_seconds, connections)
        runs = [self.run(sizes.run_seconds, connections) for _ in range(sizes.runs)]
        median = Figures(*map(statistics.median, zip(*runs, strict=True)))
        return median._replace(peak_mb=max(run.peak_mb for run in runs))

    def run(self, seconds: int, connections: int, check_replies: bool = False) -> Figures:
        load = self._load
        processes = [load.server, *load.stores]
        booked_before = load.settle() if load.settle else 0
        usage.reset_peak(load.server)
        cpu_before, stores_before = usage.cpu_seconds(processes), usage.cpu_seconds(load.stores)

        *numbers, example = self._wrk(seconds, connections, check_replies)
        calls, duration_us, p50_us, p99_us, broken, refused, wrong = map(int, numbers)
        Wrk.sent += calls + connections + 1
        assert not wrong, f"{wrong} of {calls} replies were wrong, such as: {example}"
        assert calls, "no call was answered"
        assert not broken, f"{broken} connections broke or timed out in {calls} calls"
        assert refused == (calls if load.status >= 400 else 0), f"{refused} of {calls} calls were refused"
        if load.settle:
            # An MCP error is an HTTP 200, which wrk alone would count as a success.
            booked = load.settle() - booked_before
            assert booked >= calls, f"{calls} calls were answered, but only {booked} had the expected outcome"
            calls_served = booked
        else:
            calls_served = calls
        usage.wait_until_quiet(processes)

        return Figures(
            cpu_us=(usage.cpu_seconds(processes) - cpu_before) / calls_served * 1e6,
            stores_cpu_us=(usage.cpu_seconds(load.stores) - stores_before) / calls_served * 1e6,
            calls_per_second=calls / duration_us * 1e6,
            p50_ms=p50_us / 1000,
            p99_ms=p99_us / 1000,
            peak_mb=usage.peak_mb(load.server),
        )

    def _wrk(self, seconds: int, connections: int, check_replies: bool) -> list[str]:
        load = self._load
        options = ["-t1", f"-c{connections}", f"-d{seconds}", "--timeout=30", f"-s{Path(__file__).with_suffix('.lua')}"]
        script = [self._requests_file, str(Wrk.sent), *([str(load.status), load.reply_holds] if check_replies else [])]
        command = ["wrk", *options, f"http://{LOOPBACK}:{load.port}", "--", *script]
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=seconds + DEADLINE_SECONDS)
        assert "RESULT " in done.stdout, f"wrk failed: {done.stdout}{done.stderr}"
        return done.stdout.partition("RESULT ")[2].split(" ", 7)
