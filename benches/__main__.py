"""The command line."""

import argparse
import os
import re
import resource
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benches.bench import FULL, QUICK, Bench
from benches.suites import buyers, history, models, peers, scale, stores, wide
from harness.paths import BINARY

SUITES = {
    "peers": peers.run,
    "wide": wide.run,
    "scale": scale.run,
    "buyers": buyers.run,
    "stores": stores.run,
    "history": history.run,
    "models": models.run,
}
HOLD_MAX_SECONDS = 600


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Measures the hub and prints Markdown tables.")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; peers if none is named")
    parser.add_argument("--quick", action="store_true", help="short runs on little data: a check, not a measurement")
    parser.add_argument("--only", metavar="REGEX", type=re.compile, default="", help="only the rows that match")
    parser.add_argument(
        "--hold", metavar="SECONDS", type=int, help="print each row's pid, then keep it under load for this long"
    )
    parser.add_argument("--history", metavar="CHARGES", type=int, help="the long history's size; ten million if unset")
    arguments = parser.parse_args()
    if arguments.history is not None and arguments.history <= 0:
        parser.error("--history needs a number above zero")
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite is named {min(unknown)}; choose from {', '.join(SUITES)}")
    if arguments.hold is not None and not (arguments.only.pattern and 0 < arguments.hold <= HOLD_MAX_SECONDS):
        parser.error(f"--hold needs --only, and 1 to {HOLD_MAX_SECONDS} seconds")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    # Leaving by an exception stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    print(f"Measuring {BINARY} on {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="stallage-bench-") as folder:
        sizes = QUICK if arguments.quick else FULL
        sizes = replace(sizes, long_history=arguments.history or sizes.long_history)
        bench = Bench(Path(folder), sizes, arguments.only, arguments.hold)
        for name in arguments.suites or ["peers"]:
            SUITES[name](bench)
    if not bench.rows_tried:
        print("No row matches --only.", file=sys.stderr)
    for failure in bench.failures:
        print(f"\n**Failed:** {failure}")
    return int(bool(bench.failures) or not bench.rows_tried)


if __name__ == "__main__":
    sys.exit(main())
