"""The deployments that the suite strikes."""

import json
import sqlite3
import time
from contextlib import closing

from harness.http import Json
from harness.hub import Hub, base_settings
from harness.launcher import Launcher
from harness.postgres import Postgres
from recovery.redis_servers import SentinelGroup
from recovery.resources import outlive_failed_writes

FEE_BPS = 250
REPLICAS = 3


class Stack:
    hubs: list[Hub]

    def query(self, sql: str) -> list[str]:
        """One text column, straight from the database."""
        raise NotImplementedError

    def journal(self) -> list[tuple[int, Json]]:
        rows = (row.split(" ", 1) for row in self.query("SELECT seq || ' ' || body FROM journal ORDER BY seq"))
        return [(int(seq), json.loads(body)) for seq, body in rows]

    def archived_until_ms(self) -> int:
        return int(self.query("SELECT at_ms FROM journal ORDER BY seq DESC LIMIT 1")[0])


def _settings() -> dict[str, str]:
    return base_settings() | {"STALLAGE_FEE_BPS": str(FEE_BPS), "STALLAGE_LOG": "warn"}


class EmbeddedStack(Stack):
    def __init__(self, launcher: Launcher) -> None:
        hub = launcher.unstarted_hub(_settings())
        outlive_failed_writes(hub)
        hub.start()
        self.hubs = [hub]

    def query(self, sql: str) -> list[str]:
        with closing(sqlite3.connect(self.hubs[0].data_dir / "hub.db", timeout=30)) as database:
            return [str(value) for (value,) in database.execute(sql)]


class RedisStack(Stack):
    """Replicas on Redis behind Sentinel, and PostgreSQL. The first replica reaches Redis through proxies."""

    def __init__(self, launcher: Launcher, postgres: Postgres) -> None:
        self.postgres, self.database_url = postgres, postgres.create_database()
        self.group = SentinelGroup(launcher)
        servers = (self.group.primary, self.group.standby)
        for server in servers:
            outlive_failed_writes(server)
        self.group.primary.kill()
        self.group.primary.start()
        self.proxies = {server.port: launcher.fault_proxy(server) for server in servers}
        self.reply_delay_seconds = 0.0
        for proxy in self.proxies.values():
            proxy.on_reply = self._delayed
        sentinel = launcher.fault_proxy(self.group.sentinel)
        sentinel.on_reply = self._pointing_at_proxies

        shared = _settings() | self.group.settings | {"STALLAGE_DATABASE_URL": self.database_url}
        shared |= {"STALLAGE_SHUTDOWN_DELAY_SECONDS": "1", "STALLAGE_WORKERS": "1"}
        proxied = launcher.hub("redis", **shared | {"STALLAGE_REDIS_SENTINELS": sentinel.url})
        self.hubs = [proxied, *(launcher.replica_of(proxied, **shared) for _ in range(REPLICAS - 1))]

    def query(self, sql: str) -> list[str]:
        return self.postgres.query(self.database_url, sql).splitlines()

    def _delayed(self, reply: bytes) -> bytes:
        if self.reply_delay_seconds:
            time.sleep(self.reply_delay_seconds)
        return reply

    def _pointing_at_proxies(self, reply: bytes) -> bytes:
        def encoded(port: int) -> bytes:
            return f"${len(str(port))}\r\n{port}\r\n".encode()

        for port, proxy in self.proxies.items():
            reply = reply.replace(encoded(port), encoded(proxy.port))
        return reply
