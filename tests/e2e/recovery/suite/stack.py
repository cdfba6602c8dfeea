"""The deployments that the suite strikes."""

import json
import re
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from harness.http import Json
from harness.hub import Hub, base_settings
from harness.launcher import Launcher
from harness.postgres import Postgres
from recovery.redis_servers import SentinelGroup, restore_snapshot
from recovery.resources import outlive_failed_writes
from recovery.suite.chain import Chain

FEE_BPS = 250
REPLICAS = 3
# Redis would start from the snapshot that its last sync with a standby left behind. It gets none but a restored one.
START_EMPTY = 'rm -f dump.rdb; [ ! -e restored.rdb ] || mv restored.rdb dump.rdb; exec "$@" --appendonly no'


class Stack:
    hubs: list[Hub]

    def __init__(self, launcher: Launcher) -> None:
        self.chain = Chain(launcher)
        own = {"STALLAGE_FEE_BPS": str(FEE_BPS), "STALLAGE_LOG": "warn"}
        self._settings = base_settings() | self.chain.settings | own

    def query(self, sql: str) -> list[str]:
        """One text column, straight from the database."""
        raise NotImplementedError

    def journal(self) -> list[tuple[int, Json]]:
        rows = (row.split(" ", 1) for row in self.query("SELECT seq || ' ' || body FROM journal ORDER BY seq"))
        return [(int(seq), json.loads(body)) for seq, body in rows]

    def entries_handed_in(self) -> dict[int, int]:
        """By the id of each hub's process, since a restart begins the count again."""
        return {hub.pid: _entries_handed_in(hub) for hub in self.hubs}


def _entries_handed_in(hub: Hub) -> int:
    sample = re.search(r"^stallage_entries_handed_in_total (\d+)", hub.admin.get("/metrics").text, re.MULTILINE)
    return int(sample[1]) if sample else 0


class EmbeddedStack(Stack):
    def __init__(self, launcher: Launcher) -> None:
        super().__init__(launcher)
        hub = launcher.unstarted_hub(self._settings)
        outlive_failed_writes(hub)
        hub.start()
        self.hubs = [hub]

    def query(self, sql: str) -> list[str]:
        with closing(sqlite3.connect(self.hubs[0].data_dir / "hub.db", timeout=30)) as database:
            return [str(value) for (value,) in database.execute(sql)]


class RedisStack(Stack):
    """Replicas on Redis behind Sentinel, and PostgreSQL. The first replica reaches Redis through proxies."""

    def __init__(self, launcher: Launcher, postgres: Postgres, append_only_file: bool) -> None:
        super().__init__(launcher)
        self._append_only_file = append_only_file
        self.postgres = postgres
        self.database_url = postgres.create_database()
        self.group = SentinelGroup(launcher)
        servers = (self.group.primary, self.group.standby)
        for server in servers:
            if append_only_file:
                outlive_failed_writes(server)
            else:
                server.command = ["sh", "-c", START_EMPTY, "sh", *server.command]
        self.group.primary.kill()
        self.group.primary.start()
        self.proxies = {server.port: launcher.fault_proxy(server) for server in servers}
        self.reply_delay_seconds = 0.0
        for proxy in self.proxies.values():
            proxy.on_reply = self._delayed
        sentinel = launcher.fault_proxy(self.group.sentinel)
        sentinel.on_reply = self._pointing_at_proxies

        shared = self._settings | self.group.settings | {"STALLAGE_DATABASE_URL": self.database_url}
        shared |= {"STALLAGE_SHUTDOWN_DELAY_SECONDS": "1", "STALLAGE_WORKERS": "1"}
        proxied = launcher.hub("redis", **shared | {"STALLAGE_REDIS_SENTINELS": sentinel.url})
        self.hubs = [proxied, *(launcher.replica_of(proxied, **shared) for _ in range(REPLICAS - 1))]

    def query(self, sql: str) -> list[str]:
        return self.postgres.query(self.database_url, sql).splitlines()

    def restore(self, snapshot: Path) -> None:
        redis = self.group.primary
        if self._append_only_file:
            restore_snapshot(redis, snapshot)
        else:
            shutil.copy(snapshot, redis.log_path.with_name("restored.rdb"))
            redis.kill()
            redis.start()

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
