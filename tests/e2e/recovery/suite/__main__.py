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
from recovery.suite.evidence import Strike, Verdict
from recovery.suite.faults import EMBEDDED_FAULTS, Fault, S, redis_faults
from recovery.suite.report import print_report
from recovery.suite.soak import run_soak
from recovery.suite.stack import EmbeddedStack, RedisStack
from recovery.suite.trial import Size, run_trial


def parse_options() -> argparse.Namespace:
    formatter = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__, formatter_class=formatter)
    parser.add_argument("--store", choices=STORES, default="redis", help="the ledger store")
    parser.add_argument("--no-append-only-file", action="store_true", help="so that a killed Redis comes back empty")
    parser.add_argument("--calls", type=int, default=1_000_000, help="distinct calls, at least")
    parser.add_argument("--faults", type=int, default=100, help="faults, at least")
    parser.add_argument("--only", nargs="+", metavar="FAULT", help="these kinds of fault alone, such as flush-redis")
    parser.add_argument("--rounds", type=int, default=4, help="new deployments that share the calls and faults")
    parser.add_argument("--seed", type=int, default=1, help="decides the faults' order, lengths and victims")
    parser.add_argument("--lanes", type=int, default=192, help="calls in flight")
    parser.add_argument("--minutes", type=int, default=30, help="stop waiting for more calls after this long")
    parser.add_argument("--soak", type=int, metavar="SECONDS", help="in place of faults, measure memory and latency")
    options = parser.parse_args()
    if options.no_append_only_file and (options.store != "redis" or options.soak):
        parser.error("--no-append-only-file is for faults on Redis")
    return options


def chosen(kinds: list[Fault[S]], names: list[str] | None) -> list[Fault[S]]:
    by_name = {fault.name.replace(" ", "-"): fault for fault in kinds}
    if unknown := set(names or []) - by_name.keys():
        sys.exit(f"--only takes {', '.join(by_name)}; not {', '.join(unknown)}")
    return [by_name[name] for name in names or by_name]


@contextmanager
def deployment(folder: Path) -> Iterator[tuple[Launcher, Callable[[], Postgres]]]:
    with ExitStack() as stack:
        postgres = cache(lambda: stack.enter_context(postgres_cluster()))
        with Launcher(folder, postgres) as launcher:
            yield launcher, postgres


def run_round(options: argparse.Namespace, folder: Path, seed: int) -> tuple[Verdict, list[Strike]]:
    def share(total: int) -> int:
        return int(-(-total // options.rounds))

    size = Size(
        calls=share(options.calls),
        faults=share(options.faults),
        lanes=options.lanes,
        seconds_max=share(options.minutes * 60),
    )
    with deployment(folder) as (launcher, postgres):
        if options.store == "embedded":
            return run_trial(launcher, EmbeddedStack(launcher), chosen(EMBEDDED_FAULTS, options.only), size, seed)
        append_only_file = not options.no_append_only_file
        kinds = chosen(redis_faults(append_only_file), options.only)
        return run_trial(launcher, RedisStack(launcher, postgres(), append_only_file), kinds, size, seed)


def run_faults(options: argparse.Namespace, root: Path) -> bool:
    started = time.monotonic()
    verdicts: list[Verdict] = []
    strikes: list[Strike] = []
    for number in range(options.rounds):
        folder = root / f"round-{number + 1}"
        seed = options.seed + number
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
    options = parse_options()
    root = Path(tempfile.mkdtemp(prefix="stallage-faults-"))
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
