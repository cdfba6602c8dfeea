"""A hub with the chart's memory, on stores that the test can look into, and perhaps with a clock that it can move."""

import json
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from itertools import islice

from harness.accounts import unique_name
from harness.clock import Clock
from harness.hub import base_settings
from harness.launcher import Launcher, Store
from harness.market import Market
from harness.mcp import Agent, PendingCall
from harness.postgres import Postgres
from harness.redis import Redis
from harness.waiting import wait_for
from level.cgroup import memory_limit
from level.tables import Tables
from recovery.resources import memory_mb
from recovery.steps import lose_ledger_store

KB, MB = 1 << 10, 1 << 20
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
NOON = datetime(2031, 1, 15, 12, tzinfo=UTC)
HUB_MB = 1024
STATE, HOLDS = "{stallage}:state", "{stallage}:holds"
FILTER_BUCKETS = 16_384
CALLS_AT_ONCE = 50

SIZES_OF_KEYS = """
local sizes = {}
for _, key in ipairs(redis.call('KEYS', '*')) do sizes[key] = redis.call('MEMORY', 'USAGE', key, 'SAMPLES', 0) end
return cjson.encode(sizes)
"""


def buy_all(calls: Iterable[PendingCall]) -> list[str]:
    """Demands that every call of a generator succeeds, and returns the charges' ids."""
    unsent, charges = iter(calls), list[str]()
    while sent := list(islice(unsent, CALLS_AT_ONCE)):
        charges += [call.wait().ok()["chargeId"] for call in sent]
    return charges


def assert_honoured(token: Agent, service: str, key: str, charge_id: str) -> None:
    """The same request gets the first charge, with its reply if that is still kept. Another request conflicts."""
    repeat = token.call(service, idempotencyKey=key)
    assert repeat.outcome in ("ok", "reply_expired"), repeat
    assert (repeat.error if repeat.is_error else repeat.data)["chargeId"] == charge_id
    assert token.call(service, {"text": "another"}, idempotencyKey=key).outcome == "idempotency_conflict"


class Stage(Tables):
    def __init__(
        self,
        launcher: Launcher,
        postgres: Callable[[], Postgres],
        store: Store = "redis",
        at: datetime | None = None,
        redis_mb: int = 512,
        **env: str,
    ) -> None:
        """With `at`, the hub and Redis share a clock that starts then. `open` starts the hub."""
        self.launcher, self.store = launcher, store
        self.clock = Clock(launcher.folder("clock"), at or datetime.now(UTC))
        clock_env = self.clock.env if at else {}
        settings = base_settings() | clock_env
        if store == "redis":
            self.redis = launcher.own(Redis(launcher.folder("redis"), "--maxmemory", f"{redis_mb}mb"))
            self.redis.env |= clock_env
            self.redis.start()
            settings |= {"STALLAGE_REDIS_URL": self.redis.url, "STALLAGE_DATABASE_URL": postgres().create_database()}
        self.hub = launcher.unstarted_hub(settings | env)
        launcher.enter_context(memory_limit(self.hub, HUB_MB))
        super().__init__(self.hub, postgres)

    def open(self) -> "Stage":
        self.hub.start()
        self.quiet = self.market()
        return self

    def market(self, **manifest_fields: object) -> Market:
        """New accounts, on a provider of their own."""
        return Market.open(self.hub, self.launcher.provider(), **manifest_fields)

    def assert_others_are_served(self) -> None:
        """A quiet tenant buys, revokes and publishes, and the hub has never passed its limit."""
        quiet, token = self.quiet, self.quiet.buyer.token()
        token.call(quiet.service, idempotencyKey=unique_name("quiet")).ok()
        quiet.buyer.delete(f"/v1/tokens/{token.id}").ok()
        assert token.call(quiet.service).outcome == "token_revoked"
        quiet.publish(unique_name("quiet"))
        assert memory_mb(self.hub, "VmHWM") < HUB_MB

    def settle(self) -> None:
        """Waits until every result is known to be delivered, and every entry is archived."""
        wait_for(lambda: self.redis.execute("HLEN", HOLDS) == "0", "holds and delivery marks to go")
        wait_for(lambda: len(set(self.redis.execute("HMGET", STATE, "#seq", "#archived").split())) == 1, "the archive")

    def advance(self, by: timedelta, restart: bool = False) -> None:
        """A restart makes every background job run at once. The embedded store has no other way to settle."""
        if self.store == "redis":
            self.settle()
        if restart or self.store == "embedded":
            assert self.hub.stop() == 0, self.hub.log
            self.clock.advance(by)
            self.hub.start()
            return
        self.clock.advance(by)
        # A statement waits for a round of the archiver, which also reads Redis's time anew.
        wait_for(lambda: self.hub.admin.get("/v1/statement").status == 200 and self.hub.ready, "the hub to catch up")

    def rebuild(self) -> None:
        if self.store == "embedded":
            lose_ledger_store(self.hub)
            return
        self.settle()
        rebuilds = self.hub.metric("stallage_rebuilds_total")
        self.redis.execute("FLUSHALL")
        self.hub.wait_until(lambda: self.hub.metric("stallage_rebuilds_total") > rebuilds and self.hub.ready)

    def assert_both_audits_balance(self) -> None:
        for path in ("/v1/audit", "/v1/audit?full=true"):
            assert self.hub.admin.get(path).ok()["differences"] == [], path

    def redis_bytes(self, part_of_name: str = "") -> int:
        """The memory of the keys that have not expired, as Redis counts it."""
        sizes: dict[str, int] = json.loads(self.redis.execute("EVAL_RO", SIZES_OF_KEYS, "0"))
        return sum(size for key, size in sizes.items() if part_of_name in key)

    def state_names(self, *prefixes: str) -> list[str]:
        return [name for name in self.redis.execute("HKEYS", STATE).split() if name.startswith(prefixes)]

    def add_used_keys(self, count: int) -> None:
        """Spreads other buyers' keys over the filter's buckets, as a busy hub has them, by way of a rebuild."""
        item = f"lpad(to_hex(n % {FILTER_BUCKETS}), 4, '0') || left(md5(n::text), 8) || '00000000'"
        minute = int(self.clock.now().timestamp()) // 60
        items = f"decode(string_agg({item}, ''), 'hex') FROM generate_series(1, {count}) AS n"
        self.sql(f"INSERT INTO used_keys SELECT {minute}, 0, {items}")
        self.rebuild()
