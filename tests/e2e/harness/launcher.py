"""Starts servers, each in a folder of its own, and stops them all at the end."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, TypeVar

from harness.fault_proxy import FaultProxy
from harness.hub import Hub, base_settings
from harness.pgbouncer import PgBouncer, PoolMode
from harness.postgres import Postgres
from harness.process import Env, Process
from harness.provider import MockProvider
from harness.redis import Redis

Store = Literal["embedded", "redis"]
STORES: tuple[Store, ...] = ("embedded", "redis")

P = TypeVar("P", bound=Process)


class Launcher(ExitStack):
    def __init__(self, root: Path, postgres: Callable[[], Postgres]) -> None:
        super().__init__()
        self.processes: list[Process] = []
        self._root = root
        self._postgres = postgres

    def folder(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self._root))

    def own(self, process: P) -> P:
        """The process is killed at the end, and its log is shown if a test fails."""
        self.processes.append(process)
        self.callback(process.kill)
        return process

    def provider(self, port: int = 0) -> MockProvider:
        provider = MockProvider(port)
        self.callback(provider.close)
        return provider

    def redis(self, *options: str) -> Redis:
        redis = self.own(Redis(self.folder("redis"), *options))
        redis.start()
        return redis

    def fault_proxy(self, redis: Redis) -> FaultProxy:
        proxy = FaultProxy(redis.port)
        self.callback(proxy.close)
        return proxy

    def pgbouncer(self, mode: PoolMode) -> PgBouncer:
        pooler = self.own(PgBouncer(self.folder("pgbouncer"), self._postgres(), mode))
        pooler.start()
        return pooler

    def unstarted_hub(self, env: Env, *arguments: str) -> Hub:
        """A hub with an address, a data folder and no other setting than `env`."""
        return self.own(Hub(self.folder("hub"), env, *arguments))

    def hub(self, store: Store = "embedded", **env: str) -> Hub:
        """A ready hub. On "redis" it gets a new Redis and a new PostgreSQL database, unless `env` names them."""
        settings = base_settings() | env
        if store == "redis" and "STALLAGE_REDIS_URL" not in settings:
            settings["STALLAGE_REDIS_URL"] = self.redis().url
        if store == "redis" and "STALLAGE_DATABASE_URL" not in settings:
            settings["STALLAGE_DATABASE_URL"] = self._postgres().create_database()
        hub = self.unstarted_hub(settings)
        hub.start()
        return hub

    def replica_of(self, hub: Hub, **env: str) -> Hub:
        """Another process on the stores of a hub that runs on "redis"."""
        return self.hub("redis", **hub.replica_settings() | env)
