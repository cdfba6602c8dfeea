"""What a long history costs: the time and memory of a rebuild, and the database's bytes for each charge."""

import sqlite3
import statistics
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from benches import nginx, usage
from benches.bench import Bench
from benches.load import UNIQUE, Wrk
from benches.stall import REDIS, REDIS_POSTGRES, Stall, Stores, paid_call, search_on
from benches.tables import Cell, Target, print_table, print_targets
from harness.clock import Clock
from harness.launcher import Launcher
from harness.postgres import Postgres
from harness.redis import Redis
from harness.waiting import wait_for
from level.tables import Tables

REAL_CHARGES, ENTRIES_PER_PACK = 10_000, 1000
# A checkpoint is due after 50,000.
SINCE_CHECKPOINT = 40_000
UPKEEP_MAX_SECONDS = 3600
REBUILD_MAX_SECONDS, REBUILD_MAX_MB, PACKED_MAX_BYTES = 3, 200, 200

# An id begins with `chg_` and its time. Each copy gets a time of its own there, so that ids stay unique and sorted.
COPY_CHARGES = """
CREATE TEMP TABLE real AS SELECT ROW_NUMBER() OVER (ORDER BY seq) AS number, * FROM template;
WITH RECURSIVE copy (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM copy WHERE n + 1 < {copies}),
    start (seq, prefix) AS (SELECT seq + n * {size}, printf('chg_%05x', seq / {size} + n) FROM head, copy)
INSERT INTO journal
SELECT start.seq + number, epoch, prefix || substr(id, 10), at_ms, kind, buyer, provider, service, token, labels,
    amount, fee, cost, replace(body, id, prefix || substr(id, 10))
FROM start CROSS JOIN real;
UPDATE head SET seq = seq + {copies} * {size}, last_entry = '';
INSERT INTO daily
SELECT at_ms / 86400000, kind, buyer, provider, service, token, labels, {copies} * COUNT(*), {copies} * SUM(amount),
    {copies} * SUM(fee), {copies} * SUM(cost), 1, (SELECT seq FROM head)
FROM real WHERE TRUE GROUP BY 1, 2, 3, 4, 5, 6, 7
ON CONFLICT DO UPDATE SET entries = entries + excluded.entries, amount = amount + excluded.amount,
    fee = fee + excluded.fee, cost = cost + excluded.cost, last_seq = excluded.last_seq;
"""
# As the archiver writes them: two rows a second, with ten bytes for each key.
ADD_KEYS = """
WITH RECURSIVE round (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM round WHERE n + 1 < 2 * 86400)
INSERT INTO used_keys SELECT {minute} - n / 120, -n, randomblob({keys_a_second} * 5) FROM round
"""


class Rebuild(NamedTuple):
    seconds: float
    peak_mb: float
    redis_mb: float


class Past:
    """A hub that sold keyed calls to many buyers two days ago."""

    def __init__(self, bench: Bench, launcher: Launcher, stores: Stores) -> None:
        self.bench, self.stall = bench, Stall(launcher, stores)
        self.hub = self.stall.hub
        [self.redis] = [store for store in self.stall.stores if isinstance(store, Redis)]
        postgres = [store for store in self.stall.stores if isinstance(store, Postgres)]
        self.tables = Tables(self.hub, lambda: postgres[0])
        self._clock = Clock(launcher.folder("clock"), datetime.now(UTC) - timedelta(days=2))
        self.redis.stop()
        for process in (self.redis, self.hub):
            process.env |= self._clock.env
        self.redis.start()

        self.service = self.stall.open().sell(nginx.fixed(launcher).url)
        self.buyers = self.stall.buyers(bench.sizes.buyers)
        calls = Wrk(bench, self.stall.load([paid_call("mcp", self.service, one.token, UNIQUE) for one in self.buyers]))
        calls.run_until(REAL_CHARGES, calls.run(1, check_replies=True).calls_per_second)
        self.charges = calls.calls

    def return_to_the_present(self) -> None:
        for process in (self.hub, self.redis):
            process.stop()
            process.env = {name: value for name, value in process.env.items() if name not in self._clock.env}
        self._old_through = int(self.tables.sql("SELECT seq FROM head"))
        self.redis.start()
        self.hub.start()
        self.wait_for_upkeep()

    def wait_for_upkeep(self, checkpoint: bool = True) -> None:
        """Until all old charges are packed, and the hub has made its checkpoint."""
        last = self._old_through
        wait_for(lambda: self.tables.count(f"head WHERE packed_through >= {last}"), "packs", UPKEEP_MAX_SECONDS)
        if checkpoint:
            wait_for(lambda: self.tables.count(f"checkpoints WHERE seq >= {last}"), "a checkpoint", UPKEEP_MAX_SECONDS)
        usage.wait_until_quiet([self.hub])

    def bytes_for_each_charge(self) -> float:
        return self.tables.table_bytes("journal", "packs", "pack_ids") / self.charges

    def keep_template(self) -> None:
        self.tables.sql(f"CREATE TABLE template AS SELECT * FROM journal WHERE kind = 'charge' LIMIT {REAL_CHARGES}")

    def add_copies(self, charges: int, checkpoint: bool = True) -> None:
        copies = -(-charges // REAL_CHARGES)
        if copies <= 0:
            return
        self.hub.stop()
        self.redis.execute("FLUSHALL")
        with closing(sqlite3.connect(self.hub.data_dir / "hub.db")) as database:
            database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
            database.executescript(COPY_CHARGES.format(copies=copies, size=REAL_CHARGES))
            if checkpoint:
                database.executescript("DELETE FROM checkpoint_parts; DELETE FROM checkpoints")
            database.execute("PRAGMA journal_mode = WAL")
        # The last pack waits to be filled.
        self._old_through = int(self.tables.sql("SELECT seq FROM head")) - ENTRIES_PER_PACK
        self.charges += copies * REAL_CHARGES
        self.bench.say(f"{self.charges:,} charges are in the journal")
        self.bench.say(f"the hub replayed the new ones in {self.stall.restart_ms() / 1000:.1f} s")
        self.wait_for_upkeep(checkpoint)
        self.hub.admin.assert_books_balance()

    def add_a_days_keys(self) -> None:
        self.tables.sql(ADD_KEYS.format(minute=int(time.time()) // 60, keys_a_second=self.bench.sizes.keys_a_second))

    def rebuild(self) -> Rebuild:
        runs = [self._rebuild_once() for _ in range(self.bench.sizes.runs)]
        return Rebuild(*map(statistics.median, zip(*runs, strict=True)))

    def _rebuild_once(self) -> Rebuild:
        """On a new process, which holds no memory from earlier work."""
        self.stall.restart_ms()
        usage.wait_until_quiet([self.hub])
        usage.reset_peak(self.hub)
        self.redis.execute("FLUSHALL")
        started, token = time.monotonic(), self.buyers[0].token
        wait_for(lambda: not token.tool("call_service", **search_on(self.service)).is_error, "a call to succeed")
        seconds, peak_mb = time.monotonic() - started, usage.peak_mb(self.hub)
        assert self.hub.metric("stallage_rebuilds_total") == 1
        state_bytes = int(self.redis.execute("MEMORY", "USAGE", "{stallage}:state", "SAMPLES", "0"))
        return Rebuild(seconds, peak_mb, state_bytes / 1e6)


def measure_bytes(bench: Bench) -> None:
    rows: list[list[Cell]] = []
    targets = []
    for name, stores in [("bytes, sqlite", REDIS), ("bytes, postgres", REDIS_POSTGRES)]:
        if bench.wants(name):
            with bench.row(name), bench.launcher() as launcher:
                past = Past(bench, launcher, stores)
                as_row = past.bytes_for_each_charge()
                past.return_to_the_present()
                packed = past.bytes_for_each_charge()
                in_packs = past.tables.table_bytes("packs", "pack_ids") / past.charges
                rows.append([name, past.charges, as_row, packed, in_packs])
                targets.append(Target(f"packed {name}", packed, PACKED_MAX_BYTES))
    print_table("The journal's bytes for each charge", ["", "charges", "as a row", "packed", "of it in packs"], rows)
    print_targets("Targets for storage", targets)


def measure_rebuilds(bench: Bench) -> None:
    rows: list[list[Cell]] = []
    targets = []
    with bench.row("rebuild"), bench.launcher() as launcher:
        past, sizes = Past(bench, launcher, REDIS), bench.sizes
        past.keep_template()
        past.return_to_the_present()

        def measure(name: str) -> Rebuild:
            figures = past.rebuild()
            rows.append([name, past.charges, *figures])
            bench.say(f"{name}: {figures}")
            return figures

        past.add_copies(sizes.short_history - past.charges)
        measure("a short history")
        past.add_copies(sizes.long_history - past.charges)
        long = measure("a long history")
        targets += [Target("seconds", long.seconds, REBUILD_MAX_SECONDS), Target("MB", long.peak_mb, REBUILD_MAX_MB)]
        past.add_a_days_keys()
        measure(f"and a day's {sizes.keys_a_second * 86_400:,} keys")
        past.tables.sql("DELETE FROM used_keys")
        past.add_copies(SINCE_CHECKPOINT, checkpoint=False)
        measure(f"no keys, and {SINCE_CHECKPOINT:,} charges since the checkpoint")
    print_table("From FLUSHALL to the first call", ["", "charges", "seconds", "hub's peak MB", "Redis's MB"], rows)
    print_targets("Targets for a rebuild after a long history", targets)


def run(bench: Bench) -> None:
    measure_bytes(bench)
    if bench.wants("rebuild"):
        measure_rebuilds(bench)
