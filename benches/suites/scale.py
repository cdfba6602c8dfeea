"""A large catalog and a long history: what must stay fast, and what must stay flat."""

import os
from collections import defaultdict
from functools import partial
from pathlib import Path

from benches import catalog, nginx, usage
from benches.bench import Bench
from benches.books import EXPORT, Books
from benches.load import Wrk
from benches.stall import EMBEDDED, REDIS_POSTGRES, SEARCH_TOOL, Stall, paid_call
from benches.tables import Cell, Target, print_table, print_targets
from benches.timing import median_ms
from harness.cli import Cli

STRIPE = "openapi/stripe-2023-09.yaml"
# Runs of one load differ by about this much.
SAME_COST = 1.15


def stripe_import(bench: Bench) -> list[Target]:
    if not bench.wants(name := "import the Stripe description"):
        return []
    with bench.row(name):
        if not (shared := os.environ.get("STALLAGE_SHARED")):
            print(f"\nThe import was not timed: set STALLAGE_SHARED to a folder that holds {STRIPE}.")
            return []
        arguments = ["import", str(Path(shared, STRIPE)), "--name", "stripe", "--price", "0.01"]
        return [Target(f"{name}, ms", median_ms(lambda: Cli().output(*arguments)), 1000)]
    return []


def large_catalog(bench: Bench, upstream_url: str) -> list[Target]:
    """Each row is measured with ten tools listed, and again with all."""
    if not bench.wants("catalog"):
        return []
    sizes, rows = bench.sizes, defaultdict[str, list[float]](list)
    with bench.row("catalog"), bench.launcher() as launcher:
        stall = Stall(launcher, EMBEDDED).open()
        others = [{**SEARCH_TOOL, "name": f"other_{n}", "path": f"/other/{n}"} for n in range(9)]
        service = stall.sell(upstream_url, tools=[SEARCH_TOOL, *others])
        tokens = [buyer.token for buyer in stall.buyers(sizes.buyers // 10)]
        calls = Wrk(bench, stall.load([paid_call("mcp", service, token) for token in tokens]))
        agent, more = tokens[0], [catalog.service(sizes.tools + n, upstream_url) for n in range(10)]
        for tools in (0, sizes.tools):
            catalog.publish(stall, upstream_url, 0, tools)
            rows["start, ms"].append(stall.restart_ms())
            rows["tools/list, kB"].append(len(agent.send_rpc("tools/list").wait().body) / 1000)
            for name, query in catalog.QUERIES.items():
                search = partial(agent.tool, "list_services", query=query)
                assert search().ok()["services"] or not tools, f"nothing was found for {name}"
                rows[f"search for {name}, ms"].append(median_ms(search, runs=25))
            rows["memory, MB"].append(usage.reset_peak(stall.hub))
            rows["paid call, CPU µs"].append(calls.measure(sizes).cpu_us)
            rows["one more service, ms"].append(median_ms(lambda: stall.seller.publish(more.pop())))

        print_table("Catalog", ["", "10 tools", f"{sizes.tools:,} tools"], [[name, *row] for name, row in rows.items()])
        calls_us, publish_ms = rows["paid call, CPU µs"], rows["one more service, ms"]
        return [
            Target("tools/list, kB", rows["tools/list, kB"][1], 8),
            *(Target(name, row[1], 5) for name, row in rows.items() if name.startswith("search")),
            Target("one more service / with ten tools", publish_ms[1] / publish_ms[0], 2),
            Target("paid call's CPU / with ten tools", calls_us[1] / calls_us[0], SAME_COST),
        ]
    return []


class History:
    """Each read is timed on a tenth of the data, on all of it, and on all of it in PostgreSQL."""

    def __init__(self, bench: Bench, books: Books) -> None:
        self.bench, self.books = bench, books
        self.reads = [read for read in books.reads() if bench.wants(f"books {read.name}")]
        self.columns: dict[str, dict[str, float]] = {}

    def measure(self, database: str) -> None:
        stall = self.books.stall
        title = f"{database}, {self.books.charges:,} charges"
        self.bench.say(f"reading {title}")
        # A new process also has no freed memory in which the export's growth could hide.
        column = self.columns[title] = {"start": stall.restart_ms()}
        for read in sorted(self.reads, key=lambda read: EXPORT not in read.name):
            with self.bench.row(f"{read.name} on {title}", quiet=True):
                before_mb = usage.reset_peak(stall.hub)
                column[read.name] = median_ms(read.action)
                if EXPORT in read.name:
                    column["the export's memory, MB"] = usage.peak_mb(stall.hub) - before_mb

    def report(self) -> None:
        limits = {"start": None, "the export's memory, MB": None} | {read.name: read.at_most_ms for read in self.reads}
        rows: list[list[Cell]] = []
        for name, limit in limits.items():
            cells = [column.get(name) for column in self.columns.values()]
            missed = limit and any(cell is None or cell > limit for cell in cells)
            rows.append([name, *cells, limit, limit and ("MISSED" if missed else "met")])
        print_table(f"Reads in ms, with up to {self.books.tools:,} tools", ["", *self.columns, "at most", ""], rows)


def long_history(bench: Bench, upstream_url: str) -> None:
    # Reads have names only once a hub is up, so a filter reaches them through the word "books".
    if bench.only.pattern and "books" not in bench.only.pattern:
        return
    sizes = bench.sizes
    with bench.row("books"), bench.launcher() as launcher:
        books = Books(bench, Stall(launcher, EMBEDDED).open(), upstream_url)
        history = History(bench, books)
        assert history.reads, "no read matches --only"
        try:
            for share in (10, 1):
                books.grow(sizes.tools // share, sizes.charges // share)
                history.measure("SQLite")
            bench.say("moving to PostgreSQL")
            books.stall = books.stall.moved_to(launcher, REDIS_POSTGRES)
            history.measure("PostgreSQL")
        finally:
            history.report()


def run(bench: Bench) -> None:
    with bench.launcher() as launcher:
        upstream_url = nginx.fixed(launcher).url
        print_targets("Targets of the catalog", stripe_import(bench) + large_catalog(bench, upstream_url))
        long_history(bench, upstream_url)
