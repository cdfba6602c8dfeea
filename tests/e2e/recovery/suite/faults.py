"""The faults. Each strikes under load, and returns once what it broke has been put back."""

import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from harness.fault_proxy import FaultProxy
from harness.hub import Hub
from harness.waiting import wait_for
from recovery.redis_servers import take_snapshot
from recovery.resources import full_disk
from recovery.suite.load import Load
from recovery.suite.stack import EmbeddedStack, RedisStack, Stack

S = TypeVar("S", bound=Stack)
CALLS_TO_PROVE_SERVICE = 100
LATE_SECONDS = 2.2
# By then every buyer has come back for a result that a killed hub left in Redis alone. See ABANDONED_MS in load.mjs.
KILL_LASTS_SECONDS = 4


@dataclass
class Scene(Generic[S]):
    stack: S
    load: Load
    chance: random.Random
    snapshot: Path | None = None
    kill_is_over_at: float = 0

    def outlast_kill(self) -> None:
        """A hub that dies while Redis loses its data is a double fault, which may lose charges."""
        time.sleep(max(self.kill_is_over_at - time.monotonic(), 0))

    def linger(self, seconds_max: float = 1.0) -> None:
        time.sleep(self.chance.uniform(0.2, seconds_max))

    def await_service(self) -> None:
        for hub in self.stack.hubs:
            _await_ready(hub)
        wanted = self.load.ask().served + CALLS_TO_PROVE_SERVICE
        wait_for(lambda: self.load.ask().served >= wanted, "calls to be served again")


def _await_ready(hub: Hub) -> None:
    hub.wait_until(lambda: hub.ready)


@dataclass(frozen=True)
class Fault(Generic[S]):
    strike: Callable[[Scene[S]], None]
    prepare: Callable[[Scene[S]], None] = lambda _: None
    destroys_data: bool = False
    sheds_replies: bool = False
    """Replies that were delivered may go, but nothing else."""
    interrupts_calls: bool = True

    @property
    def name(self) -> str:
        return self.strike.__name__.replace("_", " ")


def kill_hub(scene: Scene[S]) -> None:
    hub = scene.chance.choice(scene.stack.hubs)
    hub.kill()
    scene.kill_is_over_at = time.monotonic() + KILL_LASTS_SECONDS
    scene.load.ask(f"drain {hub.port}")
    hub.start()
    scene.load.ask(f"admit {hub.port}")


def restart_in_turn(scene: Scene[S]) -> None:
    """As in Kubernetes, a replica leaves the balancer and gets SIGTERM together, with its calls still in flight."""
    for hub in scene.stack.hubs:
        scene.load.ask(f"drain {hub.port}")
        assert hub.stop() == 0, hub.log
        hub.start()
        scene.load.ask(f"admit {hub.port}")


def kill_redis(scene: Scene[RedisStack]) -> None:
    scene.stack.group.primary.kill()
    scene.stack.group.primary.start()


def fill_redis_disk(scene: Scene[RedisStack]) -> None:
    """Under `appendfsync always`, Redis exits sooner than acknowledge what it could not write."""
    redis = scene.stack.group.primary
    with full_disk(redis):
        redis.exit_code()
    redis.start()


def fill_redis_memory(scene: Scene[RedisStack]) -> None:
    scene.stack.group.primary.execute("CONFIG", "SET", "maxmemory", "1")
    scene.linger()
    scene.stack.group.primary.execute("CONFIG", "SET", "maxmemory", "0")


def drop_replies(scene: Scene[RedisStack]) -> None:
    proxy = scene.stack.proxies[scene.stack.group.primary.port]
    for _ in range(5):
        _lose_one_reply(proxy)
        time.sleep(scene.chance.uniform(0.05, 0.15))


def _lose_one_reply(proxy: FaultProxy) -> None:
    lost_before = proxy.lost_replies
    proxy.lose_replies(lambda request: b"{stallage}:wtr" in request)
    wait_for(lambda: proxy.lost_replies > lost_before, "a write whose reply can be dropped")


def delay_replies(scene: Scene[RedisStack]) -> None:
    """The hub waits two seconds for a reply, and resends for five."""
    scene.stack.reply_delay_seconds = LATE_SECONDS
    time.sleep(scene.chance.choice([0.1, 0.1, 5]))
    scene.stack.reply_delay_seconds = 0
    # Replies that are already on hold belong to this fault, not to the next.
    time.sleep(LATE_SECONDS)


def stop_postgres(scene: Scene[RedisStack]) -> None:
    scene.stack.postgres.stop(signal.SIGQUIT)
    scene.linger(2)
    scene.stack.postgres.start()


def _attach_standby(scene: Scene[RedisStack]) -> None:
    scene.stack.group.attach_standby()


def kill_primary_and_fail_over(scene: Scene[RedisStack]) -> None:
    scene.stack.group.primary.kill()
    scene.stack.group.order_failover()
    scene.stack.group.await_failover()


def fail_over_from_live_primary(scene: Scene[RedisStack]) -> None:
    """For a moment there are two primaries, and the hubs go on writing to the old one."""
    group = scene.stack.group
    group.order_failover()
    group.await_failover()
    group.await_demotion()
    group.standby.kill()


def _take_snapshot(scene: Scene[RedisStack]) -> None:
    if scene.snapshot is None or scene.chance.random() < 0.5:
        scene.snapshot = take_snapshot(scene.stack.group.primary)
        scene.linger()


def restore_old_snapshot(scene: Scene[RedisStack]) -> None:
    assert scene.snapshot
    scene.stack.restore(scene.snapshot)


def flush_redis(scene: Scene[RedisStack]) -> None:
    scene.stack.group.primary.execute("FLUSHALL", "ASYNC")


def fill_disk(scene: Scene[EmbeddedStack]) -> None:
    with full_disk(scene.stack.hubs[0]):
        scene.linger()


def fill_disk_and_kill_hub(scene: Scene[EmbeddedStack]) -> None:
    hub = scene.stack.hubs[0]
    with full_disk(hub):
        scene.linger()
        hub.kill()
    hub.start()


def redis_faults(append_only_file: bool) -> list[Fault[RedisStack]]:
    """Without that file, Redis needs no disk, and comes back empty from a kill."""
    return [
        Fault(kill_hub),
        Fault(restart_in_turn, interrupts_calls=False),
        Fault(kill_redis, destroys_data=not append_only_file),
        *([Fault(fill_redis_disk)] if append_only_file else []),
        Fault(fill_redis_memory, sheds_replies=True),
        Fault(drop_replies),
        Fault(delay_replies),
        Fault(stop_postgres),
        Fault(kill_primary_and_fail_over, prepare=_attach_standby, destroys_data=True),
        Fault(fail_over_from_live_primary, prepare=_attach_standby, destroys_data=True),
        Fault(restore_old_snapshot, prepare=_take_snapshot, destroys_data=True),
        Fault(flush_redis, destroys_data=True),
    ]


EMBEDDED_FAULTS: list[Fault[EmbeddedStack]] = [
    Fault(kill_hub),
    Fault(restart_in_turn),
    Fault(fill_disk),
    Fault(fill_disk_and_kill_hub),
]
