"""Strikes a hub with faults under load, and checks that no money was lost. Everything runs on loopback."""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from harness.launcher import STORES, Launcher
from harness.postgres import Postgres, postgres_cluster
from recovery.suite.checker import Strike, Verdict
from recovery.suite.faults import EMBEDDED_FAULTS, REDIS_FAULTS
from recovery.suite.report import print_report
from recovery.suite.soak import run_soak
from recovery.suite.stack import EmbeddedStack, RedisStack
from recovery.suite.trial import Size, run_trial


def parse_options() -> argparse.Namespace:
    formatter = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__, formatter_class=formatter)
    parser.add_argument("--store", choices=STORES, default="redis", help="the ledger store")
    parser.add_argument("--calls", type=int, default=1_000_000, help="distinct keyed calls, at least")
    parser.add_argument("--faults", type=int, default=100, help="faults, at least")
    parser.add_argument("--rounds", type=int, default=4, help="new deployments that share the calls and faults")
    parser.add_argument("--seed", type=int, default=1, help="decides the faults' order, lengths and victims")
    parser.add_argument("--lanes", type=int, default=192, help="calls in flight")
    parser.add_argument("--minutes", type=int, default=30, help="stop waiting for more calls after this long")
    parser.add_argument("--soak", type=int, metavar="SECONDS", help="in place of faults, measure memory and latency")
    return parser.parse_args()


@contextmanager
def deployment(folder: Path) -> Iterator[tuple[Launcher, Callable[[], Postgres]]]:
    with ExitStack() as stack:
        postgres = cache(lambda: stack.enter_context(postgres_cluster()))
        with Launcher(folder, postgres) as launcher:
            yield launcher, postgres


def run_round(options: argparse.Namespace, folder: Path, seed: int) -> tuple[Verdict, list[Strike]]:
    def share(total: int) -> int:
        return int(-(-total // options.rounds))

    size = Size(share(options.calls), share(options.faults), options.lanes, share(options.minutes * 60))
    with deployment(folder) as (launcher, postgres):
        if options.store == "embedded":
            return run_trial(launcher, EmbeddedStack(launcher), EMBEDDED_FAULTS, size, seed)
        return run_trial(launcher, RedisStack(launcher, postgres()), REDIS_FAULTS, size, seed)


def run_faults(options: argparse.Namespace, root: Path) -> bool:
    started, verdicts, strikes = time.monotonic(), [], []
    for number in range(options.rounds):
        folder, seed = root / f"round-{number + 1}", options.seed + number
        print(f"round {number + 1}, seed {seed}")
        folder.mkdir()
        verdict, struck = run_round(options, folder, seed)
        verdicts.append(verdict)
        strikes += struck
        if not verdict.violations:
            shutil.rmtree(folder)
    print_report(verdicts, strikes, time.monotonic() - started)
    return not any(verdict.violations for verdict in verdicts)


def main() -> int:
    options, root = parse_options(), Path(tempfile.mkdtemp(prefix="stallage-faults-"))
    print(f"If this fails, its logs stay in {root}")
    if options.soak:
        with deployment(root) as (launcher, _):
            passed = run_soak(launcher, options.store, options.soak)
    else:
        passed = run_faults(options, root)
    print("PASSED" if passed else "FAILED")
    if passed:
        shutil.rmtree(root)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
