"""Redis as it runs in production: with snapshots, behind Sentinel, and as a cluster."""

import shutil
from pathlib import Path

from harness.launcher import Launcher
from harness.ports import LOOPBACK, reserve_port
from harness.redis import Redis
from harness.waiting import wait_for

DURABLE = ("--appendfsync", "always", "--repl-diskless-sync-delay", "0")
PRIMARY_NAME = "ledger"
# Sentinel then never acts by itself, however busy the machine is.
NEVER_MS = 3_600_000
SLOTS = 16384


def take_snapshot(redis: Redis) -> Path:
    """The file stays as it is until the next snapshot of the same server."""
    dump = redis.log_path.with_name("dump.rdb")
    dump.unlink(missing_ok=True)
    redis.execute("BGSAVE", "SCHEDULE")
    wait_for(dump.exists, "the snapshot")
    return dump.replace(dump.with_name("snapshot.rdb"))


def restore_snapshot(redis: Redis, snapshot: Path) -> None:
    redis.kill()
    # A rewrite that outlives the server may still be writing beside this folder, but not in it.
    shutil.rmtree(redis.log_path.with_name("appendonlydir"))
    # Redis takes a lone append-only file as its base, and that may be a snapshot.
    shutil.copy(snapshot, redis.log_path.with_name("appendonly.aof"))
    redis.start()


class SentinelGroup:
    """One Sentinel and two servers. The standby runs only from `attach_standby` to the next failover."""

    def __init__(self, launcher: Launcher) -> None:
        self.primary = launcher.redis(*DURABLE)
        self.standby = launcher.own(Redis(launcher.folder("redis"), *DURABLE))
        folder = launcher.folder("sentinel")
        self.sentinel = launcher.own(Redis(folder))
        configuration = folder / "sentinel.conf"
        configuration.write_text(
            f"bind {LOOPBACK}\nport {self.sentinel.port}\n"
            f"sentinel monitor {PRIMARY_NAME} {LOOPBACK} {self.primary.port} 1\n"
            f"sentinel down-after-milliseconds {PRIMARY_NAME} {NEVER_MS}\n"
            f"sentinel failover-timeout {PRIMARY_NAME} 15000\n"
        )
        self.sentinel.command = ["redis-server", configuration, "--sentinel"]
        self.sentinel.start()
        quick = ["info-period", "300", "publish-period", "100", "tilt-trigger", str(NEVER_MS)]
        self.sentinel.execute("SENTINEL", "DEBUG", *quick)

    @property
    def settings(self) -> dict[str, str]:
        return {
            "STALLAGE_REDIS_URL": self.primary.url,
            "STALLAGE_REDIS_SENTINELS": self.sentinel.url,
            "STALLAGE_REDIS_SENTINEL_NAME": PRIMARY_NAME,
        }

    def attach_standby(self) -> None:
        if not self.standby.running:
            shutil.rmtree(self.standby.log_path.with_name("appendonlydir"), ignore_errors=True)
            _start_as_replica(self.standby, self.primary)
        wait_for(lambda: "master_link_status:up" in self.standby.execute("INFO", "replication"), "the first sync")
        # Its own append-only file is written after the sync; before that, a restart would come up empty.
        wait_for(lambda: _has_append_only_file(self.standby), "the standby's append-only file")
        wait_for(lambda: "master-link-status\nok" in self._ask("REPLICAS"), "Sentinel to see the standby")

    def order_failover(self) -> None:
        wait_for(self._accepts_failover, "Sentinel to begin the failover")

    def await_failover(self) -> None:
        wait_for(lambda: self._ask("GET-MASTER-ADDR-BY-NAME").endswith(f"\n{self.standby.port}"), "the promotion")
        self.primary, self.standby = self.standby, self.primary

    def await_demotion(self) -> None:
        wait_for(lambda: "role:slave" in _info_or_nothing(self.standby), "the old primary to step down")

    def _ask(self, question: str) -> str:
        return self.sentinel.execute("SENTINEL", question, PRIMARY_NAME)

    def _accepts_failover(self) -> bool:
        try:
            return self._ask("FAILOVER") == "OK"
        except AssertionError:
            return False


def _start_as_replica(replica: Redis, primary: Redis) -> None:
    own_command = replica.command
    replica.command = [*own_command, "--replicaof", LOOPBACK, str(primary.port)]
    replica.start()
    replica.command = own_command


def _has_append_only_file(redis: Redis) -> bool:
    state = redis.execute("INFO", "persistence")
    return "aof_rewrite_in_progress:0" in state and "aof_rewrite_scheduled:0" in state


def _info_or_nothing(redis: Redis) -> str:
    """Sentinel disconnects every client of a server that it reconfigures."""
    try:
        return redis.execute("INFO", "replication")
    except AssertionError:
        return ""


def start_cluster(launcher: Launcher, size: int = 3) -> list[Redis]:
    """Primaries only, with the slots shared evenly."""
    bus_ports = [str(reserve_port()) for _ in range(size)]
    nodes = [launcher.redis("--cluster-enabled", "yes", "--cluster-port", port) for port in bus_ports]
    for index, node in enumerate(nodes):
        node.execute("CLUSTER", "SET-CONFIG-EPOCH", str(index + 1))
        node.execute("CLUSTER", "ADDSLOTSRANGE", str(SLOTS * index // size), str(SLOTS * (index + 1) // size - 1))
    for node in nodes[1:]:
        node.execute("CLUSTER", "MEET", LOOPBACK, str(nodes[0].port), bus_ports[0])
    wait_for(lambda: all("cluster_state:ok" in node.execute("CLUSTER", "INFO") for node in nodes), "the cluster")
    return nodes
